//! Findings about locks: deadlocks, pinned carriers, and owners that keep many threads waiting.

use super::observe::Observation;
use super::stacks::pool_of;
use super::{Finding, Kind, some_names, whereabouts};
use crate::analysis::threads::{Deadlock, Thread, ThreadDump, Wait, WaitKind};
use rustc_hash::{FxHashMap, FxHashSet};
use std::collections::BTreeMap;

/// This many threads that wait through both looks at a process are a finding.
const MANY_WAITERS: usize = 3;
/// A core shows only one instant, at which a few threads may wait under any load.
const MANY_WAITERS_AT_ONCE: usize = 5;

pub(super) fn findings(seen: &Observation) -> Vec<Finding> {
    let dump = &seen.last.dump;
    let by_id: FxHashMap<i64, &Thread> = dump.java_threads().filter_map(|thread| Some((thread.id?, thread))).collect();
    let earlier = seen.earlier.as_ref().map(|(first, _)| waits(&first.dump));
    let has_lasted = |thread: &Thread| {
        earlier.as_ref().is_none_or(|earlier| {
            thread.id.and_then(|id| earlier.get(&id))
                == thread.waits_for.as_ref().and_then(|wait| wait.owner_id).as_ref()
        })
    };
    let has_slept = |thread: &Thread| {
        seen.window()
            .zip(thread.host_id)
            .and_then(|(window, tid)| window.activity.get(&tid))
            .is_none_or(|activity| activity.running.as_millis() < 2)
    };
    let cycles: Vec<&Deadlock> = dump.deadlocks.iter().filter(|cycle| cycle.threads.iter().all(has_lasted)).collect();
    let in_cycle: FxHashMap<i64, usize> = cycles
        .iter()
        .enumerate()
        .flat_map(|(index, cycle)| cycle.threads.iter().filter_map(move |thread| Some((thread.id?, index))))
        .collect();

    // Each waiter counts against the thread at the end of its chain of owners.
    let mut ends = FxHashMap::<i64, i64>::default();
    let mut waiters = BTreeMap::<i64, Vec<&Thread>>::new();
    for thread in dump.java_threads().filter(|thread| {
        thread.id.is_some_and(|id| !in_cycle.contains_key(&id)) && has_lasted(thread) && has_slept(thread)
    }) {
        let owner_of = |id: &i64| {
            by_id
                .get(id)
                .filter(|_| !in_cycle.contains_key(id))?
                .waits_for
                .as_ref()?
                .owner_id
                .filter(|owner| owner != id)
        };
        let chain: Vec<i64> =
            std::iter::successors(thread.id, |id| if ends.contains_key(id) { None } else { owner_of(id) })
                .take(by_id.len() + 1)
                .collect();
        let Some(end) = chain.last().map(|last| *ends.get(last).unwrap_or(last)).filter(|&end| Some(end) != thread.id)
        else {
            continue;
        };
        ends.extend(chain.into_iter().map(|id| (id, end)));
        waiters.entry(end).or_default().push(thread);
    }

    let mut findings: Vec<Finding> = cycles
        .iter()
        .map(|cycle| {
            deadlock(cycle, cycle.threads.iter().filter_map(|member| waiters.remove(&member.id?)).flatten().collect())
        })
        .collect();
    findings.extend(pinned_carriers(seen));
    findings.extend(
        waiters.into_iter().filter_map(|(owner, waiters)| contention(seen, by_id.get(&owner).copied(), &waiters)),
    );
    findings
}

/// The owner that each thread waits for, by Java id.
fn waits(dump: &ThreadDump) -> FxHashMap<i64, i64> {
    dump.java_threads().filter_map(|thread| thread.id.zip(thread.waits_for.as_ref()?.owner_id)).collect()
}

fn describe(wait: &Wait) -> String {
    let address = wait.object.address.unwrap_or_default();
    match (wait.kind, &wait.object.mirror_of) {
        (WaitKind::ClassInitialization, class) => {
            format!("the initialisation of class {}", class.as_deref().unwrap_or_default())
        }
        (_, Some(class)) => format!("the lock of class {class}"),
        (_, None) => format!("a {} at {address:?}", wait.object.class),
    }
}

fn waiting(thread: &Thread) -> Option<String> {
    let wait = thread.waits_for.as_ref()?;
    Some(format!(
        "\"{}\" waits for {}, held by \"{}\"",
        thread.name,
        describe(wait),
        wait.owner.as_deref().unwrap_or("a thread that is not shown")
    ))
}

fn deadlock(cycle: &Deadlock, others: Vec<&Thread>) -> Finding {
    let members = &cycle.threads;
    let is_class_init = members
        .iter()
        .any(|thread| thread.waits_for.as_ref().is_some_and(|wait| wait.kind == WaitKind::ClassInitialization));
    let (kind, what) = if is_class_init {
        (Kind::ClassInitDeadlock, "Deadlock in class initialisation")
    } else {
        (Kind::Deadlock, "Deadlock")
    };
    let next = format!(
        "rsa jstack {}TARGET; only a restart ends it",
        if members.iter().any(|thread| thread.is_virtual) { "--virtual " } else { "" }
    );
    let stuck = (!others.is_empty()).then(|| {
        format!("{} more wait behind them: {}", others.len(), some_names(others.iter().map(|thread| &thread.name)))
    });
    Finding::new(
        kind,
        format!("{what}: {} wait for each other", some_names(members.iter().map(|thread| &thread.name))),
        &next,
    )
    .caused_by(members)
    .with_evidence(members.iter().filter_map(waiting).chain(stuck))
}

fn pinned_carriers(seen: &Observation) -> Option<Finding> {
    let pinned_in = |dump: &ThreadDump| {
        dump.threads
            .iter()
            .filter_map(|carrier| carrier.mounted.as_deref())
            .filter(|thread| thread.pinned)
            .filter_map(|thread| thread.id)
            .collect::<FxHashSet<i64>>()
    };
    let (dump, pinned) = (&seen.last.dump, pinned_in(&seen.last.dump));
    let carriers: Vec<&Thread> =
        dump.threads.iter().filter(|carrier| carrier.mounted.as_ref().is_some_and(|thread| thread.pinned)).collect();
    // The scheduler may have added a carrier to make up for one that is pinned.
    let pool_size = dump
        .threads
        .iter()
        .filter(|thread| Some(pool_of(thread)) == carriers.first().map(|carrier| pool_of(carrier)))
        .count();
    let has_lasted = seen.earlier.as_ref().is_none_or(|(first, _)| pinned_in(&first.dump) == pinned);
    (has_lasted && carriers.len() >= pool_size && carriers.len() as i64 >= seen.last.state.parallelism?).then(|| {
        let threads = carriers.iter().filter_map(|carrier| carrier.mounted.as_deref());
        let summary = format!("All {} carriers are pinned, so no other virtual thread can run", carriers.len());
        Finding::new(Kind::CarriersPinned, summary, "rsa jstack --virtual TARGET; do not block inside synchronized (before JDK 24), a static initialiser or a native callback").caused_by(threads.clone()).with_evidence(threads.filter_map(waiting))
    })
}

fn contention(seen: &Observation, owner: Option<&Thread>, waiters: &[&Thread]) -> Option<Finding> {
    // Threads that take turns to accept connections are idle, though they wait for a lock.
    let top = owner.and_then(|owner| owner.frames.iter().find_map(|frame| frame.java()));
    if top.is_some_and(|place| place.native && place.method.to_lowercase().contains("accept")) {
        return None;
    }
    let mut pools = BTreeMap::<&str, usize>::new();
    waiters
        .iter()
        .filter(|thread| !thread.is_virtual && pool_of(thread) != thread.name)
        .for_each(|thread| *pools.entry(pool_of(thread)).or_default() += 1);
    let others = |pool: &str| {
        seen.last
            .dump
            .threads
            .iter()
            .filter(|thread| pool_of(thread) == pool && thread.id != owner.and_then(|owner| owner.id))
            .count()
    };
    let pool = pools.into_iter().find(|&(pool, count)| count >= 2 && pool != "Thread-" && count == others(pool));
    if pool.is_none() && waiters.len() < if seen.earlier.is_some() { MANY_WAITERS } else { MANY_WAITERS_AT_ONCE } {
        return None;
    }
    let wait = waiters
        .iter()
        .filter_map(|thread| thread.waits_for.as_ref())
        .find(|wait| owner.is_none_or(|owner| wait.owner_id == owner.id))?;
    let name = wait.owner.clone().unwrap_or_else(|| format!("#{}", wait.owner_id.unwrap_or(0)));
    let doing = match owner {
        Some(owner) => format!(
            "is {} in {}",
            owner.status.map_or("somewhere", |status| status
                .reason
                .filter(|&reason| reason == "sleeping")
                .unwrap_or(status.state)),
            whereabouts(owner)
        ),
        None => "has ended without unlocking it, or is a virtual thread that is not mounted".into(),
    };
    let (kind, who) = pool.map_or((Kind::LockContention, format!("{} threads", waiters.len())), |(pool, count)| {
        (Kind::PoolBlocked, format!("All {count} threads of the pool \"{pool}*\""))
    });
    let mut finding = Finding::new(
        kind,
        format!("{who} wait for {}; its owner \"{name}\" {doing}", describe(wait)),
        "rsa jstack --locals TARGET shows what the owner is working on",
    )
    .showing(owner)
    .showing(waiters.iter().copied());
    finding.threads.push(name);
    Some(finding)
}
