//! Findings about the heap, the metaspace and the collector.

use super::observe::Observation;
use super::{Finding, Kind, megabytes};
use crate::Result;
use crate::analysis::heap_summary::HeapSummary;
use crate::analysis::histogram::Histogram;
use crate::analysis::loaders::Loaders;
use crate::gc::Collector;
use crate::heap::{Counts, Found, Heap, Instances};
use crate::reach::Selection;
use crate::vm::{Damage, Jvm, Need, Options, Report};
use std::collections::BTreeMap;

/// With this share of its room used, a heap is worth the pause that tells live objects from garbage.
const SUSPECT: f64 = 0.85;
/// With this share of its room live, the collector has little left to work with.
const FULL: f64 = 0.8;
const METASPACE_FULL: f64 = 0.9;
const MOSTLY: f64 = 0.5;
const LISTED: usize = 5;

pub(super) fn findings(jvm: &Jvm, options: &Options, seen: &Observation) -> Report<Vec<Finding>> {
    let mut all = Report::whole(Vec::new());
    for examine in [heap, metaspace] {
        // What was found before an error still counts.
        let mut report = Report::whole(Vec::new());
        let summary = seen.last.state.heap.as_ref().map_err(|&fault| fault.into());
        let error = summary.and_then(|summary| examine(jvm, options, seen, summary, &mut report)).err();
        all.content.extend(report.content);
        all.damage.extend(report.damage);
        all.damage.extend(error.map(|error| Damage {
            description: format!(
                "the memory was not fully examined: {}",
                error.to_string().lines().next().unwrap_or_default()
            ),
        }));
    }
    all
}

fn heap(
    jvm: &Jvm,
    options: &Options,
    seen: &Observation,
    heap: &HeapSummary,
    report: &mut Report<Vec<Finding>>,
) -> Result<()> {
    report.content.extend(thrashing(jvm, seen));
    let is_thrashing = !report.content.is_empty();
    let (used, room) = long_lived(heap, seen);
    let is_suspect = used as f64 >= SUSPECT * room as f64;
    if jvm.target().lacks_heap() || (!is_suspect && !is_thrashing) {
        report.damage.extend(is_suspect.then(|| Damage {
            description: format!(
                "{} of {} of the heap are used, and this core cannot tell how much of that is live",
                megabytes(used),
                megabytes(room)
            ),
        }));
        return Ok(());
    }
    let Report { content: (histogram, unusable), damage, .. } = live_objects(jvm, options)?;
    let (live, rows) = (histogram.total.bytes, &histogram.classes);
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
    report.damage.extend(damage);
    if ((live + unusable) as f64) < FULL * room as f64 {
        report.content.iter_mut().for_each(|thrashing| thrashing.evidence.extend(largest.clone()));
        return Ok(());
    }
    let summary = match heap.heap.max.filter(|&whole| whole > room) {
        Some(_) => format!(
            "The heap is nearly full: {} are live, and its old generation holds {}",
            megabytes(live),
            megabytes(room)
        ),
        None => format!("The heap is nearly full: {} of {} are live", megabytes(live), megabytes(room)),
    };
    let rounding = (unusable > room / 50)
        .then(|| format!("{:>10} more are lost, since each very large array takes whole regions", megabytes(unusable)));
    report
        .content
        .push(Finding::new(Kind::HeapFull, summary, &next).with_evidence(rounding.into_iter().chain(largest)));
    Ok(())
}

/// The histogram of what cannot be freed, and the unused rest of the regions that its very large objects take.
fn live_objects(jvm: &Jvm, options: &Options) -> Result<Report<(Histogram, u64)>> {
    // Epsilon never frees anything, so garbage fills it too.
    let selection = if jvm.collector() == Collector::Epsilon { Selection::All } else { Selection::Live };
    let mut report = jvm.capture(options, Need::Heap, |vm| {
        let heap = Heap::new(vm)?;
        let (class_count, region) =
            (heap.classes().len(), heap.map().region_bytes.filter(|&bytes| bytes > 0).unwrap_or(u64::MAX));
        let shareable = if jvm.collector() == Collector::G1 { region / 2 } else { region };
        let is_large = move |object: &Found| object.size > shareable;
        let (census, sinks) =
            heap.count(selection, || (Counts::new(class_count), Instances::new(is_large, usize::MAX)))?;
        let (counts, large): (Vec<Counts>, Vec<_>) = sinks.into_iter().unzip();
        let unusable =
            Instances::merge(large).iter().map(|object| object.size.next_multiple_of(region) - object.size).sum();
        Ok((Histogram::of(&heap, jvm.identity()?, census, &counts), unusable))
    })?;
    report.content.0.sort();
    Ok(report)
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

fn metaspace(
    jvm: &Jvm,
    options: &Options,
    _: &Observation,
    heap: &HeapSummary,
    report: &mut Report<Vec<Finding>>,
) -> Result<()> {
    let spaces = [("metaspace", heap.metaspace), ("class space", heap.class_space)]
        .into_iter()
        .filter_map(|(name, usage)| Some((name, usage?.committed, usage?.max?)));
    let Some((name, committed, max)) =
        spaces.into_iter().find(|&(_, committed, max)| committed as f64 >= METASPACE_FULL * max as f64)
    else {
        return Ok(());
    };
    let summary = format!("The {name} is nearly full: {} of {}", megabytes(committed), megabytes(max));
    report.content.push(Finding::new(Kind::MetaspaceFull, summary, "rsa jmap -clstats TARGET"));
    let loaders = Loaders::capture(jvm, options, false)?;
    report.damage.extend(loaders.damage);
    let mut by_class = BTreeMap::<_, (u64, u64)>::new();
    for loader in loaders.content.loaders {
        let (classes, loaders) = by_class.entry(loader.class.unwrap_or("the boot loader".into())).or_default();
        (*classes, *loaders) = (*classes + loader.defined.classes + loader.hidden.classes, *loaders + 1);
    }
    let mut largest: Vec<_> = by_class.into_iter().collect();
    largest.sort_by_key(|(_, counts)| std::cmp::Reverse(*counts));
    let finding = &mut report.content[0];
    if let Some((class, _)) = largest.iter().find(|(_, (_, loaders))| *loaders > 1) {
        finding.next = format!("rsa inspect --path-to-root TARGET '{class}' shows what keeps the loaders alive");
    }
    let describe = |(class, (classes, loaders))| format!("{classes} classes in {loaders} of {class}");
    finding.evidence.extend(largest.into_iter().take(LISTED).map(describe));
    Ok(())
}
