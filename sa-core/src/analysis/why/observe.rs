//! Gathers all that a diagnosis rests on.

use super::pools::StalledPool;
use crate::Result;
use crate::analysis::agents::{Agents, InterpretedThread};
use crate::analysis::heap_summary::HeapSummary;
use crate::analysis::threads::{Request, ThreadDump};
use crate::memory::{Addr, MemoryExt, Read};
use crate::perfdata::Counters;
use crate::target::cgroup::Limits;
use crate::target::procfs::{self, Status};
use crate::target::{Process, Target, signal_name};
use crate::vm::{Collection, Jvm, Need, Options, Report, Safepoint, Snapshot};
use rustc_hash::FxHashMap;
use std::time::{Duration, Instant};

/// The time between the two looks at a process. It spans several of the kernel's periods for CPU quotas.
const WINDOW: Duration = Duration::from_millis(300);
/// The same if a pool has all its threads waiting, which slow requests can cause for a moment too.
const LONG_WINDOW: Duration = Duration::from_secs(2);
const SAMPLE_PERIOD: Duration = Duration::from_millis(2);

/// One look at a JVM.
pub(super) struct Look {
    pub dump: ThreadDump,
    pub state: VmState,
    pub counters: Counters,
    pub pools: Vec<StalledPool>,
}

/// What the JVM itself is doing.
pub(super) struct VmState {
    pub safepoint: Safepoint,
    pub operation: Option<String>,
    pub collection: Collection,
    /// The threads that the safepoint waits for.
    pub holding_up: Vec<Addr>,
    pub crashed_thread: Option<Addr>,
    pub crash_message: Option<String>,
    /// How many carriers the scheduler of the mounted virtual threads aims at.
    pub parallelism: Option<i64>,
    pub heap: Read<HeapSummary>,
    pub interpreted: Vec<InterpretedThread>,
}

/// What happened between the two looks at a process.
pub(super) struct Window {
    pub length: Duration,
    /// For each thread by its id here.
    pub activity: FxHashMap<i32, Activity>,
    /// The share of the time that was spent in pauses of the collector.
    pub collecting: f64,
    pub collections: i64,
    pub limits_before: Limits,
    pub is_stopped: bool,
    pub tracer: Option<i32>,
}

#[derive(Clone, Copy)]
pub(super) struct Activity {
    pub running: Duration,
    /// The time in which it could have run and had no CPU.
    pub queued: Duration,
    /// How often it blocked.
    pub sleeps: u64,
    pub is_uninterruptible: bool,
}

pub(super) struct Observation {
    /// Only a process has these.
    pub earlier: Option<(Look, Window)>,
    pub last: Look,
    pub limits: Limits,
}

impl VmState {
    fn read(vm: &Snapshot) -> Self {
        let threads = vm.java_threads();
        let safepoint = vm
            .salvage(vm.safepoint(&threads), || "the state of the safepoint is lost".into())
            .unwrap_or(Safepoint::None);
        let is_waited_for =
            |thread: &&crate::vm::JavaThread| safepoint == Safepoint::Synchronizing && thread.holds_up_safepoint();
        Self {
            safepoint,
            operation: (safepoint != Safepoint::None).then(|| vm.operation()).flatten(),
            collection: vm.collection(),
            holding_up: threads.iter().filter(is_waited_for).map(|thread| thread.address).collect(),
            crashed_thread: vm.crashed_thread(),
            crash_message: vm.crash_message(),
            parallelism: threads
                .iter()
                .find_map(|thread| thread.mounted().ok()??.0.reference("scheduler").ok()??.integer("parallelism").ok()),
            heap: HeapSummary::read(vm),
            interpreted: Agents::read(vm).interpreted_threads,
        }
    }
}

/// Reads what a diagnosis reads besides the threads, so that a core of only the touched pages has it.
pub(crate) fn touch(vm: &Snapshot, dump: &ThreadDump) {
    VmState::read(vm);
    StalledPool::find(vm, dump);
}

impl Look {
    fn take(jvm: &Jvm, options: &Options) -> Result<Report<Self>> {
        let identity = jvm.identity()?;
        // The symbol table is loaded now, and not during the pause.
        jvm.symbol_table();
        let is_dead =
            jvm.target().as_core().is_some_and(|core| core.fatal_signal().is_some_and(|signal| signal.is_own));
        let mut report = jvm.capture(options, Need::Threads, |vm| {
            let state = VmState::read(vm);
            let request = Request { native_frames: is_dead || state.crashed_thread.is_some(), ..Request::default() };
            let dump = ThreadDump::read(vm, identity.clone(), request)?;
            let pools = StalledPool::find(vm, &dump);
            Ok((Self { dump, state, counters: jvm.counters().unwrap_or_default(), pools }, request))
        })?;
        let (look, request) = &mut report.content;
        // The unmounted threads that wait for a lock are kept.
        look.dump.complete(jvm, Request { virtual_threads: true, ..*request });
        Ok(report.map(|(look, _)| look))
    }
}

fn activity(process: &Process) -> FxHashMap<i32, Activity> {
    let read = |tid: i32| {
        let (status, [running, queued]) = (Status::of(tid).ok()?, procfs::scheduler_times(process.pid(), tid)?);
        Some((
            tid,
            Activity {
                running,
                queued,
                sleeps: status.value("voluntary_ctxt_switches", 0)?,
                is_uninterruptible: status.state() == 'D',
            },
        ))
    };
    process.thread_ids().unwrap_or_default().into_iter().filter_map(read).collect()
}

impl Window {
    /// Whether something else has held the process, so that nothing in it could change.
    pub fn is_still(&self) -> bool {
        self.is_stopped || self.limits_before.frozen
    }

    fn watch(jvm: &Jvm, process: &Process, status: &Status, length: Duration) -> Result<Self> {
        let (memory, heap) = (process.memory(), &jvm.layout.gc);
        let collections = || heap.collections.of(&*memory, heap.object).unwrap_or(0);
        let (limits_before, collections_before) = (Limits::of(process), collections());
        let (start, before) = (Instant::now(), activity(process));
        let (mut samples, mut collecting) = (0.0, 0.0);
        // Nothing can change in a process that is stopped or frozen.
        while samples == 0.0 || (start.elapsed() < length && !status.is_stopped() && !limits_before.frozen) {
            samples += 1.0;
            collecting += f64::from(memory.u8(heap.object + heap.is_collecting).unwrap_or(0).min(1));
            std::thread::sleep(SAMPLE_PERIOD);
        }
        let (length, mut after) = (start.elapsed(), activity(process));
        after.retain(|tid, now| {
            let Some(then) = before.get(tid) else { return false };
            let running = now.running.saturating_sub(then.running);
            let is_uninterruptible = now.is_uninterruptible && then.is_uninterruptible && running.is_zero();
            *now = Activity {
                running,
                queued: now.queued.saturating_sub(then.queued),
                sleeps: now.sleeps.saturating_sub(then.sleeps),
                is_uninterruptible,
            };
            true
        });
        let tracer = process.status()?.tracer().filter(|&tracer| status.tracer() == Some(tracer));
        Ok(Self {
            length,
            activity: after,
            collecting: collecting / samples,
            collections: collections() - collections_before,
            limits_before,
            is_stopped: status.state() == 'T',
            tracer,
        })
    }
}

impl Observation {
    pub fn take(jvm: &Jvm, options: &Options) -> Result<Report<Self>> {
        match jvm.target() {
            Target::Core(core) => {
                let limits = core.capture().map(|capture| capture.cgroup.clone()).unwrap_or_default();
                let mut report = Look::take(jvm, options)?.map(|last| Self { earlier: None, last, limits });
                let sent = core.fatal_signal().filter(|signal| !signal.is_own);
                report.notes.extend(sent.map(|signal| {
                    format!("the process did not crash: another one ended it with {}", signal_name(signal.number))
                }));
                Ok(report)
            }
            Target::Process(process) => {
                // After a pause, a process that was stopped runs in the kernel for a moment, so its state is read first.
                let (status, first) = (process.status()?, Look::take(jvm, options)?);
                let length = if first.content.pools.is_empty() { WINDOW } else { LONG_WINDOW };
                let (window, limits) = (Window::watch(jvm, process, &status, length)?, Limits::of(process));
                Ok(Look::take(jvm, options)?.map(|last| Self { earlier: Some((first.content, window)), last, limits }))
            }
        }
    }

    pub fn window(&self) -> Option<&Window> {
        self.earlier.as_ref().map(|(_, window)| window)
    }

    /// Whether both looks were at one safepoint, or at none. A core has only one look.
    pub fn is_same_safepoint(&self) -> bool {
        let count = |look: &Look| (look.state.safepoint, look.counters.number("sun.rt.safepoints"));
        self.earlier.as_ref().is_none_or(|(first, window)| count(first) == count(&self.last) && window.collections == 0)
    }
}
