//! Lists the threads of a JVM with their newest Java frames: `threads PID` or `threads CORE`.

use sa_core::analysis::threads::{Frame, Request, ThreadDump};
use sa_core::target::{SearchPaths, Target};
use sa_core::vm::{Jvm, Options};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let name = std::env::args().nth(1).ok_or("usage: threads PID|CORE")?;
    let target = name.parse().map_or_else(|_| Target::core(name.as_ref(), &SearchPaths::default()), Target::process)?;

    // The JVM is stopped only during this call. The report is plain data.
    let report = ThreadDump::capture(&Jvm::open(target)?, &Options::default(), Request::default())?;
    for thread in report.content.java_threads() {
        let place = thread.frames.iter().find_map(Frame::java).map_or("no Java frame", |place| &place.text);
        // Names come from the target, so they are printed with escapes.
        println!("{:?} at {}", thread.name, place.escape_debug());
    }
    report.damage.iter().for_each(|gap| eprintln!("gap: {:?}", gap.description));
    Ok(())
}
