//! Walks the heap of a JVM, and prints the paths of its reachable `File` objects: `objects PID` or `objects CORE`.

use sa_core::heap::Heap;
use sa_core::reach::Selection;
use sa_core::target::{SearchPaths, Target};
use sa_core::vm::{Jvm, Need, Options};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let name = std::env::args().nth(1).ok_or("usage: objects PID|CORE")?;
    let target = name.parse().map_or_else(|_| Target::core(name.as_ref(), &SearchPaths::default()), Target::process)?;

    // Objects cannot outlive the pause, so the closure copies out what it needs. It runs again if a collection was
    // in the way.
    let report = Jvm::open(target)?.capture(&Options::default(), Need::Heap, |vm| {
        let files = Heap::new(vm)?.instances(Selection::Live, 1000, |class| class.extends("java/io/File"))?;
        files.iter().map(|file| Ok((file.address, file.string("path")?))).collect::<sa_core::Result<Vec<_>>>()
    })?;
    for (address, path) in report.content {
        println!("{address} {:?}", path.unwrap_or_default());
    }
    report.damage.iter().for_each(|gap| eprintln!("gap: {:?}", gap.description));
    Ok(())
}
