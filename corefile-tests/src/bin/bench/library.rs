//! The jobs that are timed through `sa-core`, as another program would call it.

use sa_core::analysis::histogram::Histogram;
use sa_core::analysis::threads::{Request, ThreadDump};
use sa_core::reach::Selection;
use sa_core::target::Target;
use sa_core::vm::{Jvm, Options};

pub fn run(job: &str, pid: i32) -> sa_core::Result<()> {
    let (jvm, options) = (Jvm::open(Target::process(pid)?)?, Options::default());
    let damage = match job {
        "threads" => ThreadDump::capture(&jvm, &options, Request::default())?.damage,
        _ => Histogram::capture(&jvm, &options, Selection::All)?.damage,
    };
    assert_eq!(damage, []);
    Ok(())
}
