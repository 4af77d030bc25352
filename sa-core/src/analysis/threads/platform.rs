//! The entry of a platform thread, and what a thread waits for.

use super::os::Clock;
use super::{Lock, LockState, ObjectName, Reader, Status, Thread, Wait, WaitKind};
use crate::memory::{Addr, Fault, MemoryExt, Read};
use crate::stack::Step;
use crate::vm::{Collection, JavaThread, LockOwner, Monitor, Object, ThreadObject, ThreadState};

/// What may keep the newest frame of a thread from going on.
#[derive(Default)]
pub(super) struct Obstacles<'s> {
    /// The object whose monitor it tries to enter.
    pub entering: Option<(Object<'s>, Option<Monitor<'s>>)>,
    /// The object in whose `wait` it is.
    pub waiting: Option<(Object<'s>, Option<Monitor<'s>>)>,
}

impl Thread {
    /// Fills in what the `java.lang.Thread` says.
    pub(super) fn describe(&mut self, object: ThreadObject) -> Read<()> {
        self.name = object.name()?;
        (self.id, self.object) = (Some(object.id()?), Some(object.0.address));
        (self.daemon, self.priority) = (object.is_daemon()?, Some(object.priority()?));
        self.status = Some(Status::from_bits(object.status()?));
        self.container = object.container()?;
        Ok(())
    }

    pub(super) fn has_status(&self, bits: u32) -> bool {
        self.status.is_some_and(|status| status.bits == bits)
    }

    /// The index of the newest Java frame.
    pub(super) fn top(&self) -> Option<usize> {
        self.frames.iter().position(|frame| frame.java().is_some())
    }

    pub(super) fn is_in_wait(&self) -> bool {
        self.top().and_then(|top| self.frames[top].java()).is_some_and(|place| {
            &*place.class == "java.lang.Object" && place.method.starts_with("wait") && place.native
        })
    }

    /// Notes in the newest frame, and for the search for deadlocks, what the thread waits for.
    pub(super) fn add_waits(&mut self, object: ThreadObject, obstacles: Obstacles) -> Read<()> {
        let monitor_wait = |(object, monitor): (Object, Option<Monitor>)| -> Read<Box<Wait>> {
            let clue = monitor.map_or_else(|| object.lock_owner(), Monitor::owner)?;
            Ok(Box::new(Wait {
                kind: WaitKind::Monitor,
                object: ObjectName::of(object)?,
                monitor: monitor.map(|monitor| monitor.address),
                owner_id: None,
                owner: None,
                clue,
            }))
        };
        let mut first_line = None;
        if self.is_in_wait() {
            let is_notified = self.has_status(Status::BLOCKED);
            first_line = obstacles.waiting.map(|(object, _)| {
                (if is_notified { LockState::WaitingToRelock } else { LockState::WaitingOn }, object)
            });
            self.waits_for = obstacles.waiting.filter(|_| is_notified).map(monitor_wait).transpose()?;
        } else if let Some(blocker) = object.park_blocker()? {
            first_line = Some((LockState::Parking, blocker));
            let is_parked = self.status.is_some_and(|status| status.reason == Some("parking"));
            if let Some(owner) = (is_parked && blocker.has("exclusiveOwnerThread")?)
                .then(|| blocker.reference("exclusiveOwnerThread"))
                .transpose()?
                .flatten()
            {
                let owner = ThreadObject(owner);
                self.waits_for = Some(Box::new(Wait {
                    kind: WaitKind::Synchronizer,
                    object: ObjectName::of(blocker)?,
                    monitor: None,
                    owner_id: Some(owner.id()?),
                    owner: Some(owner.name()?),
                    clue: LockOwner::Nobody,
                }));
            }
        }
        let top_locks = self.top().map(|top| &mut self.frames[top].locks);
        if let Some(locks) = top_locks {
            let newest = locks.iter_mut().find(|lock| lock.state == LockState::Locked);
            newest
                .filter(|lock| lock.object.address == obstacles.entering.map(|(object, _)| object.address))
                .into_iter()
                .for_each(|lock| lock.state = LockState::WaitingToLock);
            if let Some((state, object)) = first_line {
                locks.insert(0, Lock { state, object: ObjectName::of(object)? });
            }
        }
        if let Some(entering) = obstacles.entering {
            self.waits_for = Some(monitor_wait(entering)?);
        }
        Ok(())
    }

    /// The object of the newest lock of the newest frame.
    pub(super) fn newest_lock(&self) -> Option<Addr> {
        self.frames[self.top()?].locks.iter().find(|lock| lock.state == LockState::Locked)?.object.address
    }
}

impl<'s> Reader<'s> {
    /// `None` for a thread that is attaching or ending and has nothing to show.
    pub(super) fn platform_thread(&mut self, thread: JavaThread<'s>, clock: &Clock) -> Option<Thread> {
        let vm = self.vm;
        let mut entry = Thread { running: thread.state().ok(), ..Thread::of_vm(*thread, clock) };
        let object = thread.object().and_then(|object| {
            // In a full collection the handle can name another thread's object, or none.
            let belongs = |object: ThreadObject| {
                vm.collection() != Collection::Compacting || object.0.integer("eetop") == Ok(thread.address.0 as i64)
            };
            object
                .map(|object| {
                    if belongs(object) {
                        entry.describe(object).map(|()| object)
                    } else {
                        Err(Fault::Invalid(object.0.address, "thread object"))
                    }
                })
                .transpose()
        });
        let object = vm.salvage(object, || {
            if vm.check_held().is_ok() {
                format!("the name and state of thread {} are lost", thread.address)
            } else {
                "some threads were not read".into()
            }
        });
        let steps = self.stacks.walk(thread);
        if object == Some(None) && steps.is_empty() {
            // Even a thread that is still attaching has its id, which one that was wiped has not.
            vm.salvage(thread.native_id(), || format!("thread {} is lost", thread.address));
            return None;
        }
        entry.last_java_sp =
            thread.pointer(thread.layout().anchor + thread.layout().anchor_fields.sp).ok().and_then(Addr::non_null);
        let label = if entry.id.is_some() { entry.name.clone() } else { thread.address.to_string() };

        let split = steps.iter().position(|step| matches!(step, Step::Carrier));
        let mounted = vm.salvage(thread.mounted(), || format!("the virtual thread on \"{label}\" is lost")).flatten();
        let (newest_steps, carrier_steps) = steps.split_at(split.filter(|_| mounted.is_some()).unwrap_or(steps.len()));
        let mut newest_frames = Vec::new();
        if let Some(registers) = thread.os.and_then(|os| os.registers).filter(|_| self.request.native_frames) {
            self.add_native(registers, 0, &mut newest_frames);
        }
        self.add_frames(&label, newest_steps, &mut newest_frames);
        let mut carried = mounted.and_then(|object| {
            vm.salvage(self.mounted_thread(object, &entry), || format!("the virtual thread on \"{label}\" is lost"))
        });
        // While a thread mounts or unmounts, the frames on the stack are all the carrier's.
        let (newest, newest_object) = match carried.as_mut().filter(|_| split.is_some()) {
            Some(carried) => {
                self.add_frames(&label, carrier_steps, &mut entry.frames);
                (carried, mounted)
            }
            None => (&mut entry, object.flatten()),
        };
        newest.frames = newest_frames;
        if let Some(object) = newest_object {
            let waits = self
                .obstacles(thread, newest)
                .and_then(|obstacles| newest.add_waits(object, obstacles))
                .and_then(|()| self.add_class_wait(thread, newest));
            vm.salvage(waits, || format!("what thread \"{label}\" waits for is lost"));
        }
        entry.mounted = carried.map(Box::new);
        if steps.is_empty() && entry.name.contains("CompilerThread") {
            entry.compiling = Some(compile_task(thread).ok().flatten().unwrap_or_default());
        }
        let is_lost = entry.running.is_none() && !steps.iter().any(|step| matches!(step, Step::Gap(_)));
        entry.frames.extend(is_lost.then(|| self.gap(&label, Fault::Invalid(thread.address, "thread"))));
        Some(entry)
    }

    fn obstacles(&self, thread: JavaThread<'s>, entry: &Thread) -> Read<Obstacles<'s>> {
        let with_object = |monitor: Option<Monitor<'s>>| {
            Ok::<_, Fault>(monitor.map(Monitor::object).transpose()?.flatten().map(|object| (object, monitor)))
        };
        let mut obstacles = Obstacles {
            entering: with_object(thread.pending_monitor()?)?,
            waiting: with_object(thread.waiting_monitor()?)?,
        };
        // A thread spins for a lock before it notes the monitor as pending.
        let is_at_rest = matches!(thread.state()?, ThreadState::Blocked | ThreadState::InNative)
            && !entry.has_status(Status::BLOCKED);
        if let Some(object) = entry
            .newest_lock()
            .filter(|_| obstacles.entering.is_none() && !is_at_rest)
            .map(|address| self.vm.object_at(address))
            .transpose()?
            .flatten()
        {
            let is_foreign = match object.lock_owner().unwrap_or(LockOwner::Nobody) {
                LockOwner::Nobody => object.has_monitor()?,
                LockOwner::Address(owner) => owner != thread.address && !thread.stack()?.contains(&owner),
                LockOwner::ThreadId(id) => Some(id) != thread.monitor_owner_id(),
                LockOwner::Unnamed => !self.stacks.lock_stack(thread)?.contains(&object),
            };
            // A frame that is leaving a lock looks the same, but only one that enters it has called the JVM.
            obstacles.entering = (is_foreign && thread.state()? != ThreadState::InJava)
                .then(|| (object, object.monitor().ok().flatten()));
        }
        Ok(obstacles)
    }
}

/// The compilation as `-XX:+PrintCompilation` words it.
fn compile_task(thread: JavaThread) -> Read<Option<String>> {
    let (vm, Some(layout)) = (thread.vm, thread.layout().compile_task) else { return Ok(None) };
    let Some(environment) = thread.pointer(layout.environment)?.non_null() else { return Ok(None) };
    let task = vm.memory.ptr(environment + layout.task)?;
    let (method, osr_bci) =
        (vm.method_at(vm.memory.ptr(task + layout.method)?)?, vm.memory.i32(task + layout.osr_bci)?);
    let (id, level) = (vm.memory.i32(task + layout.id)?, vm.memory.u8(task + layout.level)?);
    let (osr_mark, entry) = if osr_bci < 0 { (' ', String::new()) } else { ('%', format!(" @ {osr_bci}")) };
    Ok(Some(format!(
        "{id:4} {osr_mark}     {level}       {}::{}{entry} ({} bytes)",
        method.class()?.name()?,
        method.name()?,
        method.code_size()?
    )))
}
