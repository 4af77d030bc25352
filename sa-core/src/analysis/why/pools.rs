//! Executors whose threads are all stuck in their tasks, on something that has no owner to blame.

use super::observe::Observation;
use super::stacks::{groups, is_idle, is_waiting, pool_of, waiting_place};
use super::{Finding, Kind};
use crate::analysis::threads::{Frame, JavaPlace, Thread, ThreadDump};
use crate::memory::Read;
use crate::stack::{LocalValue, Stacks, Step};
use crate::vm::{JavaThread, Object, Snapshot, ThreadObject, Value};
use rustc_hash::{FxHashMap, FxHashSet};

/// A smaller pool may well be meant for as many tasks that never end, or be busy at the one instant of a core.
const LARGE_POOL: usize = 5;

/// A `ThreadPoolExecutor`, the JDK's or Tomcat's copy of it, that can start no task because all its threads wait.
#[derive(Debug, PartialEq)]
pub(super) struct StalledPool {
    /// The Java id of each thread, with the number of tasks that it has finished.
    workers: Vec<(i64, i64)>,
    queued: i64,
}

fn runs_tasks(class: &str, method: &str) -> bool {
    method == "runWorker" && class.ends_with(".ThreadPoolExecutor")
}

pub(super) fn is_in_task(frames: &[Frame]) -> bool {
    let places: Vec<&JavaPlace> = frames.iter().filter_map(Frame::java).collect();
    let is_task = |pair: &[&JavaPlace]| runs_tasks(&pair[1].class, &pair[1].method) && pair[0].class != pair[1].class;
    places.windows(2).any(is_task)
}

fn executor_of<'s>(stacks: &Stacks<'s>, thread: JavaThread<'s>) -> Option<Object<'s>> {
    let steps = stacks.walk(thread);
    let mut oldest_first = steps.iter().rev().filter_map(Step::frame).flat_map(|frame| frame.activations());
    let activation = oldest_first.find(|activation| {
        let names = || Read::Ok((activation.method.class()?.name()?, activation.method.name()?));
        names().is_ok_and(|(class, method)| runs_tasks(&class, &method))
    })?;
    if let Ok(LocalValue::Known(receiver)) = stacks.local_value(&activation, 0, b'L') {
        receiver.object()
    } else {
        None
    }
}

/// The length of a linked or an array queue. That of a scheduler has no such count, and its tasks are not due yet.
fn queued(executor: Object) -> Option<i64> {
    match executor.reference("workQueue").ok()??.get("count").ok()? {
        Value::Reference(counter) => counter?.integer("value").ok(),
        count => count.integer(),
    }
}

fn workers(executor: Object) -> Option<Vec<(i64, i64)>> {
    let describe = |worker: Read<Option<Object>>| {
        let worker = worker.ok()??;
        Some((ThreadObject(worker.reference("thread").ok()??).id().ok()?, worker.integer("completedTasks").ok()?))
    };
    executor.reference("workers").ok()??.collection_elements().ok()??.map(describe).collect()
}

impl StalledPool {
    pub fn find<'s>(vm: &'s Snapshot<'s>, dump: &ThreadDump) -> Vec<Self> {
        let stuck: FxHashMap<i64, &Thread> = dump
            .threads
            .iter()
            .filter(|thread| is_waiting(thread) && is_in_task(&thread.frames))
            .filter_map(|thread| Some((thread.id?, thread)))
            .collect();
        let Some(stacks) = (!stuck.is_empty()).then(|| Stacks::new(vm).ok()).flatten() else { return Vec::new() };
        let mut examined = FxHashSet::default();
        let examine = |thread: JavaThread<'s>| {
            thread.object().ok()??.id().ok().filter(|id| stuck.contains_key(id) && examined.insert(*id))?;
            let executor = executor_of(&stacks, thread)?;
            let (workers, queued) = (workers(executor)?, queued(executor).unwrap_or(0));
            examined.extend(workers.iter().map(|&(id, _)| id));
            let threads: Vec<&Thread> = workers.iter().map(|(id, _)| stuck.get(id).copied()).collect::<Option<_>>()?;
            let is_exhausted = threads.len() as i64 >= executor.integer("maximumPoolSize").ok()?
                && threads.len() >= LARGE_POOL
                && !threads.iter().all(|thread| is_idle(thread));
            // A lock that has an owner makes a better finding.
            let has_owner = 2 * threads.iter().filter(|thread| thread.waits_for.is_some()).count() >= threads.len();
            (!has_owner && (is_exhausted || (queued > 0 && threads.len() > 1))).then_some(Self { workers, queued })
        };
        vm.java_threads().into_iter().filter_map(examine).collect()
    }
}

pub(super) fn findings(seen: &Observation) -> impl Iterator<Item = Finding> {
    let has_lasted = |pool: &&StalledPool| match &seen.earlier {
        Some((first, window)) => {
            !window.is_still() && first.pools.iter().any(|earlier| earlier.workers == pool.workers)
        }
        None => pool.workers.len() >= LARGE_POOL,
    };
    seen.last.pools.iter().filter(has_lasted).filter_map(|pool| {
        let ids: FxHashSet<i64> = pool.workers.iter().map(|&(id, _)| id).collect();
        let threads: Vec<&Thread> =
            seen.last.dump.threads.iter().filter(|thread| thread.id.is_some_and(|id| ids.contains(&id))).collect();
        let groups = groups(threads.iter().copied());
        let summary = format!(
            "All {} threads of the pool \"{}*\" are stuck in their tasks, {}in {}",
            threads.len(),
            pool_of(threads.first()?),
            if groups.len() > 1 { format!("{} of them ", groups[0].threads.len()) } else { String::new() },
            waiting_place(&groups[0].frames)
        );
        let stalled =
            seen.window().map(|window| format!("None has finished a task in {:.1} s", window.length.as_secs_f64()));
        let queued = (pool.queued > 0).then(|| format!("{} more tasks wait in its queue", pool.queued));
        let others =
            groups[1..].iter().map(|group| format!("{} in {}", group.threads.len(), waiting_place(&group.frames)));
        let evidence: Vec<String> = stalled.into_iter().chain(queued).chain(others).collect();
        let finding = Finding::new(Kind::PoolBlocked, summary, "rsa jstack --locals TARGET shows what they wait for");
        Some(Finding { stacks: groups, ..finding }.with_evidence(evidence))
    })
}
