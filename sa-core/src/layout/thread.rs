//! Threads and monitors.

use super::Flags;
use super::probe::{OopField, Probe};
use crate::memory::{Addr, Memory, Read};

#[derive(Debug, Clone, Copy)]
pub enum ThreadList {
    /// Newest first.
    Linked { head: Addr, next: u64 },
    /// Oldest first.
    Array { list: Addr, length: u64, threads: u64 },
}

/// When a thread started.
#[derive(Debug, Clone, Copy)]
pub enum StartTime {
    UnixMillis(u64),
    MonotonicNanos(u64),
}

#[derive(Debug, Clone, Copy)]
pub struct Anchor {
    pub sp: u64,
    pub pc: u64,
    pub fp: u64,
}

#[derive(Debug, Clone, Copy)]
pub struct CompileTask {
    pub environment: u64,
    pub task: u64,
    pub method: u64,
    pub id: u64,
    pub level: u64,
    pub osr_bci: u64,
}

#[derive(Debug, Clone, Copy)]
pub struct Threads {
    pub list: ThreadList,
    /// Whether the JVM's own dump has the reverse of the list's order.
    pub dump_is_reversed: bool,
    pub size: u64,
    pub object: OopField,
    pub virtual_thread: Option<OopField>,
    pub state: u64,
    pub anchor: u64,
    pub anchor_fields: Anchor,
    pub stack_base: u64,
    pub stack_size: u64,
    pub os_thread: u64,
    pub os_thread_id: u64,
    pub os_state: u64,
    pub pthread: u64,
    pub vm_thread_name: u64,
    pub start_time: Option<StartTime>,
    pub pending_monitor: u64,
    pub waiting_monitor: u64,
    /// Whether the thread has a field for the class whose initialisation it waits for.
    pub names_awaited_class: bool,
    /// The offsets of the lock stack's top and of its first slot.
    pub lock_stack: Option<(u64, u64)>,
    pub monitor_owner_id: Option<u64>,
    pub saved_exception_pc: u64,
    pub safepoint_state: u64,
    /// Where the search for the unexported innermost `ContinuationEntry` starts.
    pub near_continuation_entry: u64,
    pub deoptimizing: Option<u64>,
    pub compile_task: Option<CompileTask>,
    pub buffer_start: u64,
    pub buffer_top: u64,
    /// The end of the allocation buffer, which allocation sampling does not lower.
    pub buffer_end: u64,
}

impl Threads {
    pub(super) fn resolve(probe: Probe) -> Read<Self> {
        let list = match probe.address("ThreadsSMRSupport::_java_thread_list") {
            Ok(list) => ThreadList::Array {
                list,
                length: probe.offset("ThreadsList::_length")?,
                threads: probe.offset("ThreadsList::_threads")?,
            },
            Err(_) => ThreadList::Linked {
                head: probe.address("Threads::_thread_list")?,
                next: probe.offset("JavaThread::_next")?,
            },
        };
        // The start time follows the allocation sampler, whose size has changed.
        let after_allocated = |distance: i64| probe.near("Thread::_allocated_bytes", distance).ok();
        let start_time = match probe.release {
            ..=10 => None,
            11..=12 => after_allocated(24).map(StartTime::UnixMillis),
            13..=24 => after_allocated(16).map(StartTime::MonotonicNanos),
            _ => after_allocated(40).map(StartTime::MonotonicNanos),
        };
        let lock_stack = || -> Read<_> {
            let stack = probe.offset("JavaThread::_lock_stack")?;
            Ok((stack + probe.offset("LockStack::_top")?, stack + probe.offset("LockStack::_base[0]")?))
        };
        let compile_task = || -> Read<_> {
            Ok(CompileTask {
                environment: probe.offset("CompilerThread::_env")?,
                task: probe.offset("ciEnv::_task")?,
                method: probe.offset("CompileTask::_method")?,
                id: probe.offset("CompileTask::_compile_id")?,
                level: probe.offset("CompileTask::_comp_level")?,
                osr_bci: probe.offset("CompileTask::_osr_bci")?,
            })
        };
        let buffer = probe.offset("Thread::_tlab")?;
        let end = probe.offset("ThreadLocalAllocBuffer::_end")?;
        let has_allocation_end = probe.offset("ThreadLocalAllocBuffer::_desired_size")? == end + 16;
        Ok(Self {
            dump_is_reversed: matches!(list, ThreadList::Linked { .. }) && probe.release >= 10,
            list,
            size: probe.size("JavaThread")?,
            object: probe.oop("JavaThread::_threadObj")?,
            virtual_thread: probe.oop("JavaThread::_vthread").ok(),
            state: probe.offset("JavaThread::_thread_state")?,
            anchor: probe.offset("JavaThread::_anchor")?,
            anchor_fields: Anchor {
                sp: probe.offset("JavaFrameAnchor::_last_Java_sp")?,
                pc: probe.offset("JavaFrameAnchor::_last_Java_pc")?,
                fp: probe.offset("JavaFrameAnchor::_last_Java_fp")?,
            },
            stack_base: probe.offset("JavaThread::_stack_base")?,
            stack_size: probe.offset("JavaThread::_stack_size")?,
            os_thread: probe.offset("JavaThread::_osthread")?,
            os_thread_id: probe.offset("OSThread::_thread_id")?,
            os_state: probe.offset("OSThread::_state").or_else(|_| probe.near("OSThread::_interrupted", -4))?,
            pthread: probe.offset("OSThread::_pthread_id")?,
            vm_thread_name: probe.offset("NamedThread::_name")?,
            start_time,
            pending_monitor: probe.offset("JavaThread::_current_pending_monitor")?,
            waiting_monitor: probe.offset("JavaThread::_current_waiting_monitor")?,
            names_awaited_class: probe.release >= 15,
            lock_stack: lock_stack().ok(),
            monitor_owner_id: probe.offset("JavaThread::_monitor_owner_id").ok(),
            saved_exception_pc: probe.offset("JavaThread::_saved_exception_pc")?,
            safepoint_state: probe.near("JavaThread::_saved_exception_pc", -8)?,
            near_continuation_entry: probe
                .near("JavaThread::_is_method_handle_return", 16)
                .or_else(|_| probe.near("JavaThread::_exception_pc", 16))?,
            deoptimizing: probe.offset("JavaThread::_vframe_array_head").ok(),
            compile_task: compile_task().ok(),
            buffer_start: buffer + probe.offset("ThreadLocalAllocBuffer::_start")?,
            buffer_top: buffer + probe.offset("ThreadLocalAllocBuffer::_top")?,
            buffer_end: buffer + end + if has_allocation_end { 8 } else { 0 },
        })
    }
}

#[derive(Debug, Clone, Copy)]
pub struct Monitors {
    pub object: OopField,
    pub owner: u64,
    /// With thread ids as owners, the `BasicLock` of an owner that has not claimed the monitor yet.
    pub stack_locker: Option<u64>,
    /// The variable that holds the first monitor in use, and the offset of the link.
    pub in_use: Option<(Addr, u64)>,
    /// Whether mark words leave the monitor to a side table.
    pub uses_table: bool,
    /// Whether a fast lock is noted in the owner's lock stack, and not by a pointer into its stack.
    pub uses_lock_stack: bool,
}

impl Monitors {
    /// A contender inflated the lock and did not look for its owner.
    pub const ANONYMOUS_OWNER: u64 = 1;

    pub(super) fn resolve(probe: Probe, flags: &Flags, memory: &impl Memory) -> Read<Self> {
        let in_use = || -> Read<_> {
            Ok((
                probe.address("ObjectSynchronizer::_in_use_list")? + probe.offset("MonitorList::_head")?,
                probe.offset("ObjectMonitor::_next_om")?,
            ))
        };
        let mode = flags.number("LockingMode", memory);
        Ok(Self {
            object: OopField { offset: probe.offset("ObjectMonitor::_object")?, is_handle: probe.release >= 16 },
            owner: probe.offset("ObjectMonitor::_owner")?,
            stack_locker: probe.offset("ObjectMonitor::_stack_locker").ok(),
            in_use: in_use().ok(),
            uses_table: flags.is_on("UseObjectMonitorTable", memory)?,
            uses_lock_stack: mode.map_or(probe.has("JavaThread::_lock_stack"), |mode| mode == 2),
        })
    }
}
