//! What only the kernel knows about threads: their CPU time, priority and names, and the clocks.

use super::{Request, Thread, ThreadDump};
use crate::layout::runtime::Internal;
use crate::layout::thread::StartTime;
use crate::memory::MemoryExt;
use crate::target::procfs::{self, Status};
use crate::target::{CapturedThread, Target};
use crate::vm::{Jvm, VmThread};
use nix::time::ClockId;
use rustc_hash::FxHashMap;
use std::time::{Duration, SystemTime};

/// The instant of a snapshot, by the clocks that the JVM notes a thread's start with.
pub(crate) struct Clock {
    pub unix_millis: Option<u64>,
    /// Whether that is the instant itself, and not the time of a file that may have been copied since.
    is_exact: bool,
    pub monotonic_nanos: Option<u64>,
}

impl Clock {
    pub fn of(jvm: &Jvm) -> Self {
        let millis =
            |time: SystemTime| time.duration_since(SystemTime::UNIX_EPOCH).ok().map(|since| since.as_millis() as u64);
        match jvm.target() {
            Target::Process(_) => {
                let monotonic_nanos =
                    ClockId::CLOCK_MONOTONIC.now().ok().map(|now| Duration::from(now).as_nanos() as u64);
                Self { unix_millis: millis(SystemTime::now()), is_exact: true, monotonic_nanos }
            }
            Target::Core(core) => Self {
                unix_millis: core.time().and_then(millis),
                is_exact: core.capture().is_some(),
                monotonic_nanos: core.capture().map(|capture| capture.monotonic_nanos),
            },
        }
    }

    fn age_of(&self, thread: VmThread) -> Option<f64> {
        let (offset, now, per_second) = match thread.layout().start_time? {
            StartTime::UnixMillis(offset) => (offset, self.unix_millis.filter(|_| self.is_exact)?, 1e3),
            StartTime::MonotonicNanos(offset) => (offset, self.monotonic_nanos?, 1e9),
        };
        Some(now.checked_sub(thread.pointer(offset).ok()?.non_null()?.0)? as f64 / per_second)
    }
}

impl Thread {
    /// What every thread of the JVM's own has.
    pub(super) fn of_vm(thread: VmThread, clock: &Clock) -> Self {
        Self {
            address: Some(thread.address),
            native_id: thread.native_id().ok(),
            host_id: thread.os.map(|os| os.tid),
            elapsed_seconds: clock.age_of(thread),
            activity: thread.activity().ok(),
            ..Self::default()
        }
    }
}

pub(super) fn complete(dump: &mut ThreadDump, jvm: &Jvm, request: Request) {
    let target = jvm.target();
    let capture = target.as_core().and_then(|core| core.capture());
    let captured: FxHashMap<i32, &CapturedThread> =
        capture.iter().flat_map(|capture| &capture.threads).map(|thread| (thread.tid, thread)).collect();
    let variable = |variable: Internal| jvm.peek().ptr(jvm.internal(variable)?).ok();

    // The thread of periodic tasks has no name in the JVM's memory. Few others lack one.
    let unnamed: Vec<_> =
        dump.vm_threads.iter().filter(|thread| thread.name.is_empty()).filter_map(|thread| thread.address).collect();
    let watcher = (unnamed.len() > 1).then(|| variable(Internal::WatcherThread)).flatten().or(unnamed.first().copied());
    dump.vm_threads
        .iter_mut()
        .filter(|thread| thread.address.is_some() && thread.address == watcher)
        .for_each(|thread| thread.name = "VM Periodic Task Thread".into());
    dump.vm_threads.retain(|thread| request.native_frames || !thread.name.is_empty());
    if dump.thread_list.is_none() && jvm.style().thread_list_block {
        dump.thread_list = variable(Internal::ThreadList);
    }

    for thread in dump.threads.iter_mut().chain(&mut dump.vm_threads) {
        let Some(tid) = thread.host_id else { continue };
        let recorded = captured.get(&tid);
        let (cpu_time, nice) = match target {
            Target::Process(process) => (procfs::cpu_time(process.pid(), tid), procfs::nice(tid)),
            Target::Core(core) => (
                recorded.and_then(|thread| thread.cpu_nanos).map(Duration::from_nanos).or_else(|| core.cpu_time(tid)),
                recorded.and_then(|thread| thread.nice),
            ),
        };
        (thread.cpu_millis, thread.os_priority) = (cpu_time.map(|time| time.as_nanos() as f64 / 1e6), nice);
        let process = target.as_process();
        if thread.native_id.is_none() {
            thread.native_id = process
                .and_then(|_| Status::of(tid).ok()?.inner_id())
                .or(recorded.map(|thread| thread.inner_tid))
                .or(Some(tid));
        }
        if thread.name.is_empty() && thread.id.is_none() {
            let name = process
                .and_then(|process| procfs::thread_name(process.pid(), tid))
                .or(recorded.map(|thread| thread.name.clone()));
            thread.name = name.unwrap_or_else(|| format!("thread {tid}"));
        }
    }
}
