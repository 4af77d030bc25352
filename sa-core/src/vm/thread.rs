use super::{Monitor, Object, Snapshot};
use crate::layout::thread::{ThreadList, Threads};
use crate::memory::{Addr, Fault, MemoryExt, Read, ensure};
use crate::target::{OsThread, Register};
use rustc_hash::FxHashSet;
use std::ops::Range;
use std::sync::Arc;

/// The kernel's largest `pid_max`.
const MAX_THREADS: u32 = 1 << 22;
const MAX_STACK_BYTES: u64 = 1 << 36;
const LOCK_STACK_SLOTS: u64 = 8;
/// How much of a thread's control block is searched for the JVM's pointer to its own `Thread`.
const CONTROL_BLOCK_WORDS: u64 = 320;
const MAX_NAME_BYTES: usize = 128;

/// What a thread's `JavaThread` says it is running.
#[derive(Debug, Clone, Copy, PartialEq, Eq, serde::Serialize)]
#[serde(rename_all = "kebab-case")]
#[allow(missing_docs)]
pub enum ThreadState {
    New,
    InNative,
    InVm,
    InJava,
    Blocked,
}

/// What the JVM keeps for any thread of its own, Java or not.
#[derive(Clone, Copy)]
pub struct VmThread<'s> {
    pub(crate) vm: &'s Snapshot<'s>,
    /// The address of the JVM's `Thread`.
    pub address: Addr,
    /// The kernel's thread, if it was found.
    pub os: Option<&'s OsThread>,
}

/// A platform thread that can run Java code.
#[derive(Clone, Copy)]
pub struct JavaThread<'s>(VmThread<'s>);

/// A `java.lang.Thread`, platform or virtual.
#[derive(Clone, Copy, PartialEq)]
pub struct ThreadObject<'s>(pub Object<'s>);

impl<'s> Snapshot<'s> {
    /// The platform threads, in the order of the JVM's own dump. A list that cannot be followed is recorded as a gap.
    pub(crate) fn java_threads(&'s self) -> Vec<JavaThread<'s>> {
        let (layout, memory) = (&self.layout.thread, &self.memory);
        let lost = || "the list of threads is cut short".to_owned();
        let mut addresses: Vec<Addr> = match layout.list {
            ThreadList::Linked { head, next } => {
                let first = self.salvage(memory.ptr(head), lost).unwrap_or_default();
                memory.list(first, next).filter_map(|thread| self.salvage(thread, lost)).collect()
            }
            ThreadList::Array { list, length, threads } => {
                let read = || {
                    let list = memory.ptr(list)?;
                    let length = memory.u32(list + length)?;
                    ensure(length <= MAX_THREADS, list, "thread list")?;
                    memory.ptrs(memory.ptr(list + threads)?, length.into())
                };
                self.salvage(read(), lost).unwrap_or_default()
            }
        };
        let mut seen = FxHashSet::default();
        addresses.retain(|&address| seen.insert(address));
        if layout.dump_is_reversed {
            addresses.reverse();
        }
        // Ids differ between PID namespaces, so a thread is joined with its registers by its stack.
        let mut by_sp: Vec<(Addr, &OsThread)> =
            self.os_threads().iter().filter_map(|os| Some((os.registers.as_ref()?.sp(), os))).collect();
        by_sp.sort_unstable_by_key(|&(sp, _)| sp);
        let join = |address: Addr| {
            let thread = VmThread { vm: self, address, os: None };
            let on_stack = thread.stack().ok().and_then(|stack| {
                by_sp.get(by_sp.partition_point(|(sp, _)| *sp < stack.start)).filter(|(sp, _)| *sp < stack.end)
            });
            // A signal handler can run on another stack.
            let by_control_block = || {
                self.os_threads().iter().find(|os| {
                    os.registers.is_some_and(|registers| Ok(registers.get(Register::FsBase)) == thread.control_block())
                })
            };
            JavaThread(VmThread { os: on_stack.map(|&(_, os)| os).or_else(by_control_block), ..thread })
        };
        addresses.into_iter().map(join).collect()
    }

    /// The JVM's own record of a thread that runs no Java code, such as a collector's worker.
    ///
    /// No exported list has these. The C library keeps the argument of a thread's start routine in its control
    /// block, and the JVM passes its `Thread` there.
    pub(crate) fn vm_thread(&'s self, os: &'s OsThread) -> Option<VmThread<'s>> {
        let registers = os.registers?;
        let is_owner = |thread: &VmThread| {
            thread.address.is_word_aligned()
                && thread.address.0 >> 16 != 0
                && thread.stack().is_ok_and(|stack| stack.contains(&registers.sp()))
                && thread
                    .control_block()
                    .is_ok_and(|block| registers.get(Register::FsBase).non_null().is_none_or(|own| own == block))
        };
        // Without the control block's address, the stack has to do: the outermost frames hold the pointer too.
        let (start, words) = registers
            .get(Register::FsBase)
            .non_null()
            .map_or((registers.sp(), 8 * CONTROL_BLOCK_WORDS), |block| (block, CONTROL_BLOCK_WORDS));
        let candidates = (0..words).map_while(|index| self.memory.ptr(start + 8 * index).ok());
        candidates.map(|address| VmThread { vm: self, address, os: Some(os) }).find(is_owner)
    }
}

impl<'s> VmThread<'s> {
    pub(crate) fn layout(self) -> &'s Threads {
        &self.vm.layout.thread
    }

    pub(crate) fn pointer(self, offset: u64) -> Read<Addr> {
        self.vm.memory.ptr(self.address + offset)
    }

    /// The addresses of the whole stack.
    pub fn stack(self) -> Read<Range<Addr>> {
        let (base, size) = (self.pointer(self.layout().stack_base)?, self.pointer(self.layout().stack_size)?.0);
        ensure(size <= MAX_STACK_BYTES.min(base.0), self.address, "thread").map(|()| base - size..base)
    }

    fn os_field(self, offset: u64) -> Read<Addr> {
        Ok(self.pointer(self.layout().os_thread)?.non_null().ok_or(Fault::Invalid(self.address, "OS thread"))? + offset)
    }

    fn control_block(self) -> Read<Addr> {
        self.vm
            .memory
            .ptr(self.os_field(self.layout().pthread)?)?
            .non_null()
            .ok_or(Fault::Invalid(self.address, "OS thread"))
    }

    /// The kernel's id for the thread, in the JVM's own PID namespace.
    pub fn native_id(self) -> Read<i32> {
        self.vm.memory.i32(self.os_field(self.layout().os_thread_id)?)
    }

    /// The JVM's words for what the thread is doing, such as `waiting on condition`.
    pub fn activity(self) -> Read<&'static str> {
        const PHRASES: [&str; 9] = [
            "allocated",
            "initialized",
            "runnable",
            "waiting for monitor entry",
            "waiting on condition",
            "in Object.wait()",
            "at breakpoint",
            "sleeping",
            "zombie",
        ];
        let state = self.vm.memory.u32(self.os_field(self.layout().os_state)?)?;
        PHRASES.get(state as usize).copied().ok_or(Fault::Invalid(self.address, "thread state"))
    }

    /// The name of a thread that runs no Java code. The thread of periodic tasks has none.
    pub fn vm_name(self) -> Option<String> {
        let name = self.vm.memory.c_bytes(self.pointer(self.layout().vm_thread_name).ok()?).ok()?;
        let is_name = (2..MAX_NAME_BYTES).contains(&name.len())
            && name[0].is_ascii_alphabetic()
            && name.iter().all(|byte| (b' '..=b'~').contains(byte));
        String::from_utf8(name).ok().filter(|_| is_name)
    }
}

impl<'s> std::ops::Deref for JavaThread<'s> {
    type Target = VmThread<'s>;
    fn deref(&self) -> &VmThread<'s> {
        &self.0
    }
}

impl<'s> JavaThread<'s> {
    /// The kernel's thread, if it was found.
    pub fn os_thread(&self) -> Option<&'s OsThread> {
        self.os
    }

    /// The `java.lang.Thread`, which a thread that is attaching does not have yet.
    pub fn object(self) -> Read<Option<ThreadObject<'s>>> {
        Ok(self.vm.object_in(self.address, self.layout().object)?.map(ThreadObject))
    }

    /// The virtual thread that this one carries.
    pub fn mounted(self) -> Read<Option<ThreadObject<'s>>> {
        let Some(field) = self.layout().virtual_thread else { return Ok(None) };
        let current = self.vm.object_in(self.address, field)?.map(ThreadObject);
        Ok(if current == self.object()? { None } else { current })
    }

    /// What the thread is running. A transition counts as the state that it leaves.
    pub fn state(self) -> Read<ThreadState> {
        Ok(match self.vm.memory.u32(self.address + self.layout().state)? & !1 {
            0 | 2 => ThreadState::New,
            4 => ThreadState::InNative,
            6 => ThreadState::InVm,
            8 => ThreadState::InJava,
            10 => ThreadState::Blocked,
            _ => return Err(Fault::Invalid(self.address, "thread")),
        })
    }

    /// The monitor that the thread is trying to enter.
    pub fn pending_monitor(self) -> Read<Option<Monitor<'s>>> {
        Ok(self.vm.monitor_at(self.pointer(self.layout().pending_monitor)?))
    }

    /// The monitor in whose `wait` the thread is.
    pub fn waiting_monitor(self) -> Read<Option<Monitor<'s>>> {
        Ok(self.vm.monitor_at(self.pointer(self.layout().waiting_monitor)?))
    }

    /// The id that stands in the monitors that this thread, or the virtual thread on it, owns.
    pub(crate) fn monitor_owner_id(self) -> Option<i64> {
        self.pointer(self.layout().monitor_owner_id?).ok().map(|id| id.0 as i64)
    }

    /// The slots of the objects that the thread holds by lightweight locking.
    pub(crate) fn lock_stack(self) -> Read<impl Iterator<Item = Addr>> {
        let (top, base) = match self.layout().lock_stack {
            Some((top, base)) => (self.vm.memory.u32(self.address + top)?.into(), base),
            None => (0, 0),
        };
        let address = self.address;
        Ok((base..top.min(base + 8 * LOCK_STACK_SLOTS)).step_by(8).map(move |offset| address + offset))
    }

    /// The part of the thread's allocation buffer that is used, and the end of the whole buffer.
    pub(crate) fn allocation_buffer(self) -> Read<Option<(Range<Addr>, Addr)>> {
        let layout = self.layout();
        let (start, top, end) =
            (self.pointer(layout.buffer_start)?, self.pointer(layout.buffer_top)?, self.pointer(layout.buffer_end)?);
        Ok((!start.is_null() && start <= top && top <= end)
            .then_some((start..top, end + self.vm.layout.gc.buffer_reserve)))
    }
}

impl<'s> ThreadObject<'s> {
    /// The name.
    pub fn name(self) -> Read<String> {
        Ok(self.0.string("name")?.unwrap_or_default())
    }

    /// The Java id, as `Thread.getId` gives it.
    pub fn id(self) -> Read<i64> {
        self.0.integer("tid")
    }

    /// The object with the fields that a virtual thread does not need.
    fn platform_fields(self) -> Read<Option<Object<'s>>> {
        let thread_class = self.0.vm.well_known(self.0.vm.layout.class.thread_class)?;
        if thread_class.inherited_field("holder")?.is_some() { self.0.reference("holder") } else { Ok(Some(self.0)) }
    }

    fn platform_integer(self, name: &'static str, when_virtual: i64) -> Read<i64> {
        self.platform_fields()?.map_or(Ok(when_virtual), |fields| fields.integer(name))
    }

    /// Whether the thread does not keep the JVM running.
    pub fn is_daemon(self) -> Read<bool> {
        Ok(self.platform_integer("daemon", 1)? != 0)
    }

    /// The Java priority.
    pub fn priority(self) -> Read<i64> {
        self.platform_integer("priority", 5)
    }

    /// The JVMTI state bits of a platform thread.
    pub fn status(self) -> Read<u32> {
        Ok(self.platform_integer("threadStatus", 0)? as u32)
    }

    /// The `ThreadGroup` of a platform thread.
    pub fn group(self) -> Read<Option<Object<'s>>> {
        self.platform_fields()?.map_or(Ok(None), |fields| fields.reference("group"))
    }

    /// The executor or scope that the thread belongs to, as its class and its address.
    pub fn container(self) -> Read<Option<Arc<str>>> {
        let vm = self.0.vm;
        let has_field = vm.well_known(vm.layout.class.thread_class)?.inherited_field("container")?.is_some();
        let Some(container) = has_field.then(|| self.0.reference("container")).transpose()?.flatten() else {
            return Ok(None);
        };
        if let Some(known) = vm.caches.borrow().containers.get(&container.address) {
            return Ok(known.clone());
        }
        let class = container.class()?.name()?;
        let name = (!class.contains("RootContainer")).then(|| format!("{class}@{:x}", container.address.0).into());
        vm.caches.borrow_mut().containers.insert(container.address, name.clone());
        Ok(name)
    }

    /// What the thread gave to `LockSupport.park`.
    pub fn park_blocker(self) -> Read<Option<Object<'s>>> {
        self.0.reference("parkBlocker")
    }
}
