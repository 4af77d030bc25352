//! Class loaders and classes, as the JVM's diagnostic commands word them.

use crate::print::{Escaped, Out};
use sa_core::analysis::loaders::{ClassTally, Loaders};
use std::io::{Result, Write};

/// As `jcmd VM.classloader_stats`, which is what `jmap -clstats` runs.
pub fn statistics(out: &mut Out, loaders: &Loaders) -> Result<()> {
    let numbers = |tally: ClassTally| format!("{:6}  {:>8}  {:8}", tally.classes, "-", tally.bytes);
    writeln!(out, "ClassLoader         Parent              CLD*               Classes   ChunkSz   BlockSz  Type")?;
    let mut total = ClassTally::default();
    for loader in &loaders.loaders {
        let [object, parent, data] = [loader.object, loader.parent, loader.data].map(Option::unwrap_or_default);
        writeln!(
            out,
            "{object}  {parent}  {data}  {}  {}",
            numbers(loader.defined),
            Escaped(loader.class.as_deref().unwrap_or("<boot class loader>"))
        )?;
        if loader.hidden.classes > 0 {
            writeln!(out, "{:60}{}   + hidden classes", "", numbers(loader.hidden))?;
        }
        total = ClassTally {
            classes: total.classes + loader.defined.classes + loader.hidden.classes,
            bytes: total.bytes + loader.defined.bytes + loader.hidden.bytes,
        };
    }
    writeln!(out, "Total = {:<52}{}  ", loaders.loaders.len(), numbers(total))?;
    writeln!(out, "ChunkSz: The JVM does not export the size of its metaspace chunks")?;
    writeln!(
        out,
        "BlockSz: Total size of the classes, constant pools and methods (the JVM adds profiles and annotations)"
    )
}
