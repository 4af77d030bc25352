//! Findings about the heap, the metaspace and the collector.

use super::observe::Observation;
use super::{Finding, Kind, megabytes};
use crate::Result;
use crate::analysis::heap_summary::HeapSummary;
use crate::analysis::histogram::Histogram;
use crate::analysis::loaders::Loaders;
use crate::gc::Collector;
use crate::reach::Selection;
use crate::vm::{Damage, Jvm, Options, Report};
use std::collections::BTreeMap;

/// With this share of its room used, a heap is worth the pause that tells live objects from garbage.
const SUSPECT: f64 = 0.85;
/// With this share of its room live, the collector has little left to work with.
const FULL: f64 = 0.8;
const METASPACE_FULL: f64 = 0.9;
const MOSTLY: f64 = 0.5;
const LISTED: usize = 5;

pub(super) fn findings(jvm: &Jvm, options: &Options, seen: &Observation) -> Report<Vec<Finding>> {
    let mut report = Report::whole(Vec::new());
    if let Err(error) = examine(jvm, options, seen, &mut report) {
        report.damage.push(Damage {
            description: format!(
                "the memory was not fully examined: {}",
                error.to_string().lines().next().unwrap_or_default()
            ),
        });
    }
    report
}

fn examine(jvm: &Jvm, options: &Options, seen: &Observation, report: &mut Report<Vec<Finding>>) -> Result<()> {
    let heap = seen.last.state.heap.as_ref().map_err(|fault| *fault)?;
    report.content.extend(metaspace(jvm, options, heap)?);
    let ((used, room), thrashing) = (long_lived(heap, seen), thrashing(jvm, seen));
    let is_suspect = used as f64 >= SUSPECT * room as f64;
    if jvm.target().lacks_heap() || (!is_suspect && thrashing.is_none()) {
        report.content.extend(thrashing);
        report.damage.extend(is_suspect.then(|| Damage {
            description: format!(
                "{} of {} of the heap are used, and this core cannot tell how much of that is live",
                megabytes(used),
                megabytes(room)
            ),
        }));
        return Ok(());
    }
    // Epsilon never frees anything, so garbage fills it too.
    let histogram = Histogram::capture(
        jvm,
        options,
        if jvm.collector() == Collector::Epsilon { Selection::All } else { Selection::Live },
    )?;
    let (live, rows) = (histogram.content.total.bytes, &histogram.content.classes);
    let largest: Vec<String> = rows
        .iter()
        .take(LISTED)
        .map(|row| format!("{:>10} in {} instances of {}", megabytes(row.tally.bytes), row.tally.instances, row.name))
        .collect();
    let suspect = rows
        .iter()
        .take(LISTED)
        .find(|row| !row.name.starts_with('[') && !row.name.starts_with("java."))
        .or(rows.first());
    let next = format!(
        "rsa inspect --path-to-root TARGET '{}' shows what keeps them alive",
        suspect.map_or("CLASS", |row| &row.name)
    );
    let is_full = live as f64 >= FULL * room as f64;
    let summary = format!(
        "The heap is nearly full: {} are live, and there is room for {} of long-lived objects",
        megabytes(live),
        megabytes(room)
    );
    report.content.extend(is_full.then(|| Finding::new(Kind::HeapFull, summary, &next).with_evidence(largest.clone())));
    report.content.extend(thrashing.map(|finding| if is_full { finding } else { finding.with_evidence(largest) }));
    report.damage = histogram.damage;
    Ok(())
}

/// What is used of the part of the heap where objects end up, and how large that may grow.
fn long_lived(heap: &HeapSummary, seen: &Observation) -> (u64, u64) {
    let whole = heap.heap.max.unwrap_or(u64::MAX);
    match heap.generations.last() {
        Some(old) if !old.spaces.is_empty() => (
            old.usage.used,
            seen.last.counters.number("sun.gc.generation.1.maxCapacity").map_or(whole / 3 * 2, |bytes| bytes as u64),
        ),
        // Regions go to whichever generation needs them. A full eden is normal, and is left out where pauses empty it.
        Some(old) if heap.jvm.collector == Collector::G1 => (old.usage.committed, whole),
        _ => (heap.heap.used, whole),
    }
}

fn thrashing(jvm: &Jvm, seen: &Observation) -> Option<Finding> {
    let counters = &seen.last.counters;
    let paused: f64 = (0..3).filter_map(|number| counters.seconds(&format!("sun.gc.collector.{number}.time"))).sum();
    // Shenandoah counts the concurrent part of its cycles as time too.
    let since_start = crate::analysis::info::uptime(jvm)
        .or_else(|| {
            (0..3)
                .filter_map(|number| counters.seconds(&format!("sun.gc.collector.{number}.lastExitTime")))
                .reduce(f64::max)
        })
        .filter(|&seconds| seconds > 1.0 && jvm.collector() != Collector::Shenandoah)
        .map_or(0.0, |seconds| paused / seconds);
    let share = match seen.window() {
        // One long collection is not yet a habit.
        Some(window) if !window.is_stopped => {
            Some(window.collecting).filter(|_| window.collections >= 3 || since_start >= MOSTLY / 2.0)?
        }
        _ => since_start,
    };
    let count = |number: u32| counters.number(&format!("sun.gc.collector.{number}.invocations")).unwrap_or(0);
    let evidence = ["sun.gc.cause", "sun.gc.lastCause"]
        .into_iter()
        .filter_map(|name| counters.text(name))
        .find(|cause| *cause != "No GC")
        .map(|cause| {
            format!("{} young and {} full collections so far; the last one's cause was \"{cause}\"", count(0), count(1))
        });
    (share >= MOSTLY).then(|| {
        Finding::new(
            Kind::GcThrashing,
            format!("The JVM spends {:.0}% of its time in pauses of the collector", 100.0 * share),
            "rsa jstat -gccause TARGET",
        )
        .with_evidence(evidence)
    })
}

fn metaspace(jvm: &Jvm, options: &Options, heap: &HeapSummary) -> Result<Option<Finding>> {
    let spaces = [("metaspace", heap.metaspace), ("class space", heap.class_space)]
        .into_iter()
        .filter_map(|(name, usage)| Some((name, usage?.committed, usage?.max?)));
    let Some((name, committed, max)) =
        spaces.into_iter().find(|&(_, committed, max)| committed as f64 >= METASPACE_FULL * max as f64)
    else {
        return Ok(None);
    };
    let mut by_class = BTreeMap::<_, (u64, u64)>::new();
    for loader in Loaders::capture(jvm, options, false)?.content.loaders {
        let (classes, loaders) = by_class.entry(loader.class.unwrap_or("the boot loader".into())).or_default();
        (*classes, *loaders) = (*classes + loader.defined.classes + loader.hidden.classes, *loaders + 1);
    }
    let mut largest: Vec<_> = by_class.into_iter().collect();
    largest.sort_by_key(|(_, counts)| std::cmp::Reverse(*counts));
    let evidence = largest
        .into_iter()
        .take(LISTED)
        .map(|(class, (classes, loaders))| format!("{classes} classes in {loaders} of {class}"));
    Ok(Some(
        Finding::new(
            Kind::MetaspaceFull,
            format!("The {name} is nearly full: {} of {}", megabytes(committed), megabytes(max)),
            "rsa jmap -clstats TARGET",
        )
        .with_evidence(evidence),
    ))
}
