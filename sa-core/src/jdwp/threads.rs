//! The command sets `ThreadReference` and `ThreadGroupReference`, and who holds or awaits each monitor.

use super::Debuggee;
use super::frames::FrameId;
use super::objects::part;
use super::packet::{Answer, Code, Input, Reply, require};
use super::values::id_of;
use crate::Result;
use crate::analysis::threads::{LockState, Request, Thread, ThreadDump, WaitKind};
use crate::memory::{Addr, Read};
use crate::stack::{Activation, Stacks, Step, VirtualState, VirtualThreads};
use crate::vm::{JavaThread, Object, Snapshot, ThreadObject};
use rustc_hash::{FxHashMap, FxHashSet};
use std::collections::BTreeSet;

// The protocol's thread statuses. It has none for a thread that is not started, for which debuggers expect -1.
const NOT_STARTED: i32 = -1;
const ZOMBIE: i32 = 0;
const RUNNING: i32 = 1;
const SLEEPING: i32 = 2;
const MONITOR: i32 = 3;
const WAIT: i32 = 4;
/// No real tree of groups is this deep, and a damaged one may be a cycle.
const MAX_GROUP_DEPTH: usize = 1000;

/// A thread that has been started and has not ended.
struct LiveThread<'s> {
    object: ThreadObject<'s>,
    is_virtual: bool,
    /// The platform thread on whose stack its frames are.
    runs_on: Option<JavaThread<'s>>,
    status: i32,
    /// Each entry into a monitor that it holds, with the depth of the frame, the newest first.
    entered: Vec<(Addr, usize)>,
    /// The object whose monitor it tries to enter.
    entering: Option<Addr>,
    /// The object on which it waits to be notified.
    waiting: Option<Addr>,
}

/// The live threads, platform and virtual. A thread's number is its index here, and its id that of its object.
pub(super) struct Threads<'s> {
    all: Vec<LiveThread<'s>>,
    numbers: FxHashMap<Addr, usize>,
}

impl<'s> LiveThread<'s> {
    fn new(vm: &'s Snapshot<'s>, thread: &Thread, runs_on: Option<JavaThread<'s>>) -> Option<Self> {
        let frames = thread.frames.iter().filter(|frame| frame.java().is_some()).enumerate();
        let locks = frames.flat_map(|(depth, frame)| {
            frame.locks.iter().filter_map(move |lock| Some((lock.state, lock.object.address?, depth)))
        });
        let waiting = locks.clone().find(|&(state, ..)| state == LockState::WaitingOn).map(|(_, object, _)| object);
        let wait = thread.waits_for.as_ref().filter(|wait| wait.kind == WaitKind::Monitor);
        let entering = wait.and_then(|wait| wait.object.address);
        // A `wait` gives the monitor up, though the frames still show it.
        let entered = locks.filter(|&(state, object, _)| {
            matches!(state, LockState::Locked | LockState::Eliminated) && ![waiting, entering].contains(&Some(object))
        });
        let status = match thread.status.map(|status| (status.state, status.reason)) {
            _ if thread.mounted.is_some() => WAIT,
            Some(("TERMINATED", _)) => ZOMBIE,
            Some((_, Some("sleeping"))) => SLEEPING,
            Some(("BLOCKED", _)) => MONITOR,
            Some(("WAITING" | "TIMED_WAITING", _)) => WAIT,
            _ => RUNNING,
        };
        Some(Self {
            object: ThreadObject(Object { vm, address: thread.object? }),
            is_virtual: thread.is_virtual,
            runs_on,
            status,
            entered: entered.map(|(_, object, depth)| (object, depth)).collect(),
            entering,
            waiting,
        })
    }

    /// Each monitor that it holds, with the depth of the newest frame that has entered it.
    fn owned(&self) -> impl Iterator<Item = (Addr, usize)> {
        let mut seen = FxHashSet::default();
        self.entered.iter().copied().filter(move |&(object, _)| seen.insert(object))
    }
}

impl<'s> Threads<'s> {
    pub fn read(vm: &'s Snapshot<'s>) -> Result<Self> {
        let jvm = vm.jvm().identity()?;
        let read =
            |virtual_threads| ThreadDump::read(vm, jvm.clone(), Request { virtual_threads, ..Request::default() });
        // Finding the virtual threads can take the whole heap, which the core may lack.
        let dump = vm.salvage(read(true), || "some virtual threads are lost".into()).map_or_else(|| read(false), Ok)?;
        let platform: FxHashMap<Addr, JavaThread> =
            vm.java_threads().into_iter().map(|thread| (thread.address, thread)).collect();
        let runs_on = |thread: &Thread| platform.get(&thread.address?).copied();
        let own = dump.threads.iter().map(|thread| (thread, runs_on(thread)));
        let mounted = dump.threads.iter().filter_map(|thread| Some((thread.mounted.as_deref()?, runs_on(thread))));
        let all: Vec<LiveThread> = own
            .chain(mounted)
            .chain(dump.virtual_threads.iter().map(|thread| (thread, None)))
            .filter_map(|(thread, runs_on)| LiveThread::new(vm, thread, runs_on))
            .collect();
        let numbers = all.iter().enumerate().map(|(number, thread)| (thread.object.0.address, number)).collect();
        Ok(Self { all, numbers })
    }

    pub fn objects(&self) -> impl Iterator<Item = ThreadObject<'s>> {
        self.all.iter().map(|thread| thread.object)
    }

    /// The number of the live thread with this id.
    pub fn number(&self, id: u64) -> Answer<usize> {
        Ok(*self.numbers.get(&Addr(id)).ok_or(Code::InvalidThread)?)
    }

    /// The frames of one thread. A carrier and its virtual thread each get their own part of the stack.
    pub fn walk(&self, number: usize, stacks: &Stacks<'s>) -> Vec<Step<'s>> {
        let thread = &self.all[number];
        let Some(platform) = thread.runs_on else { return stacks.walk_unmounted(thread.object) };
        let mut steps = stacks.walk(platform);
        let carriers_part = steps.split_off(steps.iter().position(|step| matches!(step, Step::Carrier)).unwrap_or(0));
        if thread.is_virtual { steps } else { carriers_part }
    }

    /// The ids of the groups that have no parent.
    pub fn top_groups(&self) -> BTreeSet<u64> {
        let top = |thread: ThreadObject<'s>| {
            let groups = std::iter::successors(thread.group().ok()?, |group| group.reference("parent").ok()?);
            groups.take(MAX_GROUP_DEPTH).last().map(|group| group.address.0)
        };
        self.objects().filter_map(top).collect()
    }

    /// Writes the owner of an object's monitor, how often it has entered, and the threads that wait for the monitor.
    pub fn monitor_info(&self, id: u64, reply: &mut Reply) -> Answer {
        let entries = |thread: &LiveThread| thread.entered.iter().filter(|(object, _)| object.0 == id).count();
        let owner = self.all.iter().find(|thread| entries(thread) > 0);
        let waiters = self.all.iter().filter(|thread| [thread.entering, thread.waiting].contains(&Some(Addr(id))));
        reply.id(id_of(owner.map(|owner| owner.object.0))).int(owner.map_or(0, entries) as i32);
        reply.ids(waiters.map(|thread| thread.object.0.address.0))
    }
}

/// The subgroups, which a group holds strongly or, in JDKs with virtual threads, mostly by weak references.
fn subgroups(group: Object) -> Read<Vec<Object>> {
    let listed = |array: &'static str, count: &'static str| -> Read<Vec<Object>> {
        let Some(array) = (if group.has(array)? { group.reference(array)? } else { None }) else {
            return Ok(Vec::new());
        };
        let elements = array.elements(0)?.take(group.integer(count)? as usize);
        elements.filter_map(|element| element.map(|element| element.object()).transpose()).collect()
    };
    let mut groups = listed("groups", "ngroups")?;
    for weak in listed("weaks", "nweaks")? {
        groups.extend(weak.reference("referent")?);
    }
    Ok(groups)
}

impl<'s> Debuggee<'s> {
    pub(super) fn thread_reference(&self, number: u8, input: &mut Input, reply: &mut Reply) -> Answer {
        require(matches!(number, 1 | 2 | 4..=9 | 12 | 13 | 15), Code::NotImplemented)?;
        let id = input.id()?;
        let object = ThreadObject(self.instance_of(id, "java/lang/Thread", Code::InvalidThread)?);
        let live = self.threads.number(id);
        let is_virtual = || object.0.class()?.extends("java/lang/BaseVirtualThread");
        match number {
            // Name
            1 => reply.string(&object.name()?).done(),
            // Suspend
            2 => Ok(()),
            // Status
            4 => match live {
                Ok(thread) => reply.int(self.threads.all[thread].status).int(1).done(),
                Err(_) => reply.int(if self.is_new(object)? { NOT_STARTED } else { ZOMBIE }).int(0).done(),
            },
            // ThreadGroup
            5 if live.is_err() && !self.is_new(object)? => reply.id(0).done(),
            5 if is_virtual()? => {
                let constants = self.vm.boot_class("java/lang/Thread$Constants");
                let group = constants.map(|class| class.static_value("VTHREAD_GROUP")).transpose()?;
                reply.id(id_of(group.and_then(|group| group.object()))).done()
            }
            5 => reply.id(id_of(object.group()?)).done(),
            // SuspendCount
            12 => reply.int(live.is_ok().into()).done(),
            // IsVirtual
            15 => reply.boolean(is_virtual()?).done(),
            _ => self.live_thread(number, live?, input, reply),
        }
    }

    /// Whether a thread that is not alive has yet to be started.
    fn is_new(&self, thread: ThreadObject<'s>) -> Read<bool> {
        match VirtualThreads::find(self.vm)? {
            Some(all) if thread.0.class()? == all.class => Ok(all.state(thread)? == VirtualState::New),
            _ => Ok(thread.status()? == 0),
        }
    }

    /// The commands that need a stack.
    fn live_thread(&self, number: u8, thread: usize, input: &mut Input, reply: &mut Reply) -> Answer {
        let live = &self.threads.all[thread];
        let object = |address| Object { vm: self.vm, address };
        match number {
            // Frames
            6 => {
                let stack = self.stack(thread);
                reply.list(part(input, stack.depth())?, |reply, depth| {
                    let Activation { method, bci, .. } = stack.activation(depth)?;
                    reply.id(FrameId { thread, depth }.encode()).location(method, bci)?.done()
                })
            }
            // FrameCount
            7 => reply.int(self.stack(thread).depth() as i32).done(),
            // CurrentContendedMonitor
            9 => {
                let contended = live.entering.or(live.waiting.filter(|_| self.layout.waiting_is_contention));
                self.write_object(reply, contended.map(object))
            }
            // OwnedMonitors, OwnedMonitorsStackDepthInfo
            _ => reply.list(live.owned(), |reply, (monitor, depth)| {
                self.write_object(reply, Some(object(monitor)))?;
                if number == 13 {
                    reply.int(depth as i32);
                }
                Ok(())
            }),
        }
    }

    pub(super) fn thread_group_reference(&self, number: u8, input: &mut Input, reply: &mut Reply) -> Answer {
        let group = self.instance_of(input.id()?, "java/lang/ThreadGroup", Code::InvalidThreadGroup)?;
        match number {
            // Name
            1 => reply.string(&group.string("name")?.unwrap_or_default()).done(),
            // Parent
            2 => reply.id(id_of(group.reference("parent")?)).done(),
            // Children
            3 => {
                let members = self.threads.objects().filter(|thread| thread.group() == Ok(Some(group)));
                reply.ids(members.map(|thread| thread.0.address.0))?;
                reply.ids(subgroups(group)?.into_iter().map(|subgroup| subgroup.address.0))
            }
            _ => Err(Code::NotImplemented.into()),
        }
    }
}
