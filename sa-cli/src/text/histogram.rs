//! The table of the JDK's `jmap -histo`.

use crate::print::{Escaped, Out};
use sa_core::analysis::histogram::{Generations, Histogram};
use sa_core::heap::Tally;
use sa_core::vm::Style;
use std::io::{Result, Write};

pub fn table(out: &mut Out, histogram: &Histogram, style: Style, by_generation: bool) -> Result<()> {
    let is_split = by_generation && histogram.generations.is_some();
    let split_titles = ["#eden", "eden-bytes", "#survivor", "surv-bytes", "#old", "old-bytes"]
        .map(|title| format!("{title:>12} "))
        .concat();
    let split_titles = if is_split { split_titles + " " } else { String::new() };
    let titles = format!(
        " num     #instances         #bytes  {split_titles}class name{}",
        if style.modules { " (module)" } else { "" }
    );
    writeln!(out, "{}{titles}\n{}", if style.modules { "" } else { "\n" }, "-".repeat(titles.len()))?;
    let numbers = |out: &mut Out, tally: Tally, generations: Option<Generations>| {
        write!(out, "{:13}  {:13}", tally.instances, tally.bytes)?;
        let Some(Generations { eden, survivor, old }) = generations.filter(|_| is_split) else { return Ok(()) };
        write!(out, " ")?;
        [eden, survivor, old].into_iter().try_for_each(|part| write!(out, " {:12} {:12}", part.instances, part.bytes))
    };
    for (number, row) in (1..).zip(&histogram.classes) {
        write!(out, "{number:4}: ")?;
        numbers(out, row.tally, row.generations)?;
        write!(out, "  {}", Escaped(&row.name))?;
        row.module.as_ref().map_or(Ok(()), |module| write!(out, " ({})", Escaped(&module.to_string())))?;
        writeln!(out)?;
    }
    write!(out, "Total ")?;
    numbers(out, histogram.total, histogram.generations)?;
    writeln!(out)
}
