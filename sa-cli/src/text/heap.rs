//! The heap's summary, the finalizer's queue, and the receipt for a heap dump.

use crate::print::{Escaped, Out};
use sa_core::analysis::heap_summary::{FinalizerQueue, HeapSummary, Usage};
use sa_core::heap::{Collector, Generation};
use sa_core::hprof::HeapDump;
use sa_core::vm::FlagValue;
use std::io::{Result, Write};
use std::time::Duration;

fn sized(bytes: u64) -> String {
    format!("{bytes} ({:.1}MB)", bytes as f64 / f64::from(1 << 20))
}

fn usage(out: &mut Out, title: &str, regions: Option<u64>, usage: &Usage) -> Result<()> {
    writeln!(out, "{title}:")?;
    regions.map_or(Ok(()), |regions| writeln!(out, "   regions  = {regions}"))?;
    writeln!(
        out,
        "   capacity = {}\n   used     = {}\n   free     = {}",
        sized(usage.committed),
        sized(usage.used),
        sized(usage.committed.saturating_sub(usage.used))
    )?;
    usage.max.map_or(Ok(()), |max| writeln!(out, "   max      = {}", sized(max)))?;
    writeln!(out, "   {:.1}% used", 100.0 * usage.used as f64 / usage.committed.max(1) as f64)
}

/// In the manner of `jhsdb jmap --heap`.
pub fn summary(out: &mut Out, summary: &HeapSummary) -> Result<()> {
    let collector = match summary.jvm.collector {
        Collector::Serial => "Mark Sweep Compact GC",
        Collector::Parallel => "Parallel GC",
        Collector::Cms => "Concurrent Mark-Sweep GC",
        Collector::G1 => "Garbage-First (G1) GC",
        Collector::Epsilon => "Epsilon (no-op) GC",
        Collector::Shenandoah => "Shenandoah GC",
        Collector::Z => "ZGC",
        Collector::Unknown => "Unknown GC",
    };
    writeln!(out, "JVM version is {}\n\n{collector}\n\nHeap Configuration:", Escaped(&summary.jvm.version))?;
    for (name, value) in &summary.configuration {
        match value {
            FlagValue::Unsigned(bytes) if name.ends_with("Size") => {
                writeln!(out, "   {name:24} = {}", if *bytes < 1 << 60 { sized(*bytes) } else { "unlimited".into() })?
            }
            other => writeln!(out, "   {name:24} = {other}")?,
        }
    }
    let region_flag = if summary.jvm.collector == Collector::G1 { "G1HeapRegionSize" } else { "ShenandoahRegionSize" };
    summary.region_bytes.map_or(Ok(()), |bytes| writeln!(out, "   {region_flag:24} = {}", sized(bytes)))?;
    writeln!(out, "\nHeap Usage:")?;
    usage(out, "Heap", None, &summary.heap)?;
    for generation in &summary.generations {
        let title = match generation.generation {
            Generation::Eden => "Eden Space",
            Generation::Survivor => "Survivor Space",
            Generation::Old => "Old Generation",
        };
        match generation.spaces.as_slice() {
            [from, to] => {
                usage(out, "From Space", None, &from.usage).and_then(|()| usage(out, "To Space", None, &to.usage))?
            }
            spaces => usage(out, title, spaces.is_empty().then_some(generation.regions), &generation.usage)?,
        }
    }
    [("Metaspace", &summary.metaspace), ("Class Space", &summary.class_space)]
        .into_iter()
        .try_for_each(|(title, space)| space.as_ref().map_or(Ok(()), |space| usage(out, title, None, space)))
}

/// As `jcmd GC.finalizer_info`, which is what `jmap -finalizerinfo` runs.
pub fn finalizers(out: &mut Out, queue: &FinalizerQueue) -> Result<()> {
    if queue.classes.is_empty() {
        return writeln!(out, "No instances waiting for finalization found");
    }
    writeln!(out, "Unreachable instances waiting for finalization\n#instances  class name\n-----------------------")?;
    queue.classes.iter().try_for_each(|class| writeln!(out, "{:10}  {}", class.instances, Escaped(&class.name)))
}

pub fn dumped(out: &mut Out, dump: &HeapDump, time: Duration) -> Result<()> {
    writeln!(
        out,
        "Dumping heap to {} ...\nHeap dump file created [{} bytes in {:.3} secs]",
        Escaped(&dump.file),
        dump.bytes,
        time.as_secs_f64()
    )
}
