//! The heap's use as `jcmd GC.heap_info` words it.

use crate::print::Out;
use sa_core::analysis::heap_summary::{GenerationUsage, HeapSummary, Usage};
use sa_core::heap::Collector;
use sa_core::vm::Style;
use std::io::{Result, Write};

pub fn heap_info(out: &mut Out, summary: &HeapSummary, style: Style) -> Result<()> {
    let indent = if style.terse_heap_info { "" } else { " " };
    let [used, committed, max] =
        [summary.heap.used, summary.heap.committed, summary.heap.max.unwrap_or(0)].map(|bytes| bytes >> 10);
    let (reserved, region) = (summary.reserved.clone().unwrap_or_default(), summary.region_bytes.unwrap_or(0) >> 10);
    match (summary.jvm.collector, summary.generations.as_slice()) {
        (Collector::G1, [eden, survivor, _]) => {
            let total = if style.reserved_heap_size {
                format!("reserved {}K, committed {committed}K", (reserved.end - reserved.start) >> 10)
            } else {
                format!("{committed}K")
            };
            writeln!(
                out,
                "{indent}garbage-first heap   total {total}, used {used}K [{}, {})",
                reserved.start, reserved.end
            )?;
            let (young, survivors) = (eden.regions + survivor.regions, survivor.regions);
            writeln!(
                out,
                "{indent} region size {region}K, {young} young ({}K), {survivors} survivors ({}K)",
                young * region,
                survivors * region
            )?;
        }
        (Collector::Z, _) => writeln!(
            out,
            "{indent}ZHeap           used {}M, capacity {}M, max capacity {}M",
            committed >> 10,
            summary.z_capacity.map_or(committed >> 10, |bytes| bytes >> 20),
            max >> 10
        )?,
        (Collector::Shenandoah, _) => {
            writeln!(
                out,
                "Shenandoah Heap\n {max}K max, {committed}K committed, {used}K used\n {} x {region}K regions",
                max.checked_div(region).unwrap_or(0)
            )?;
            writeln!(out, "Reserved region:\n - [{}, {}) ", reserved.start, reserved.end)?;
        }
        (collector, [eden, survivor, old]) => generations(out, collector, [eden, survivor, old], style)?,
        _ => writeln!(
            out,
            "Epsilon Heap\nAllocation space:\n space {committed}K, {:3}% used [{}, {}, {})",
            percent(&summary.heap),
            reserved.start,
            reserved.start + summary.heap.used,
            reserved.start + summary.heap.committed
        )?,
    }
    // These are as of the last collection, which is when the JVM updates its counters.
    let metadata = [(" Metaspace      ", summary.metaspace), ("  class space   ", summary.class_space)]
        .into_iter()
        .filter(|_| !style.terse_heap_info);
    metadata.filter_map(|(title, usage)| Some((title, usage?))).try_for_each(|(title, usage)| {
        writeln!(out, "{title} used {}K, committed {}K", usage.used >> 10, usage.committed >> 10)
    })
}

fn percent(usage: &Usage) -> u64 {
    (100 * usage.used).checked_div(usage.committed).unwrap_or(0)
}

fn generations(
    out: &mut Out,
    collector: Collector,
    [eden, survivor, old]: [&GenerationUsage; 3],
    style: Style,
) -> Result<()> {
    let indent = if style.terse_heap_info { "" } else { " " };
    let (young_name, old_name, old_space) = match collector {
        Collector::Parallel => ("PSYoungGen     ", "ParOldGen      ", "object"),
        Collector::Cms => ("par new generation  ", "concurrent mark-sweep generation", ""),
        _ if style.terse_heap_info => ("DefNew    ", "Tenured   ", "the "),
        _ => ("def new generation  ", "tenured generation  ", " the"),
    };
    let young: Vec<_> = ["eden", "from", "to  "].into_iter().zip(eden.spaces.iter().chain(&survivor.spaces)).collect();
    for (name, spaces) in [(young_name, young), (old_name, [old_space].into_iter().zip(&old.spaces).collect())] {
        // The to-space does not count, since it is always empty.
        let sum =
            |part: fn(&Usage) -> u64| spaces.iter().take(2).map(|(_, space)| part(&space.usage)).sum::<u64>() >> 10;
        let (start, end) = (
            spaces.iter().map(|(_, space)| space.start).min(),
            spaces.iter().map(|(_, space)| space.start + space.usage.committed).max(),
        );
        writeln!(
            out,
            "{indent}{name} total {}K, used {}K [{}, {})",
            sum(|usage| usage.committed),
            sum(|usage| usage.used),
            start.unwrap_or_default(),
            end.unwrap_or_default()
        )?;
        for (label, space) in spaces.iter().filter(|(label, _)| !label.is_empty()) {
            let (bounds, is_parallel) = (
                [0, space.usage.used, space.usage.committed].map(|offset| (space.start + offset).to_string()),
                collector == Collector::Parallel,
            );
            let width = if is_parallel { 0 } else { 3 };
            writeln!(
                out,
                "{indent} {label} space {}K, {:width$}% used [{})",
                space.usage.committed >> 10,
                percent(&space.usage),
                bounds.join(if is_parallel { "," } else { ", " })
            )?;
        }
    }
    Ok(())
}
