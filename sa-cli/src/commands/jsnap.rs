use crate::failure::Outcome;
use crate::print::{self, Escaped};
use crate::target::{Place, TargetArgs};
use sa_core::analysis::counters::CounterSource;
use sa_core::perfdata::CounterValue;
use std::ffi::OsString;
use std::io::Write;

#[derive(Debug, clap::Args)]
#[command(after_help = "Example:\n  rsa jsnap 4242")]
pub struct Jsnap {
    /// Accepted as jhsdb spells it; all counters are always printed
    #[arg(long, hide = true)]
    all: bool,
    /// A process id, or the path of a core file
    #[arg(value_name = "TARGET")]
    operands: Vec<OsString>,
    #[command(flatten)]
    target: TargetArgs,
}

impl Jsnap {
    pub fn run(self) -> Outcome {
        print_counters(&self.target.only(&self.operands)?, &self.target)
    }
}

/// As `jcmd PerfCounter.print`.
pub fn print_counters(place: &Place, target: &TargetArgs) -> Outcome {
    let source = CounterSource::open(target.locate(place)?)?;
    print::report(source.report(source.read()?), target.json, |out, all| {
        all.counters.iter().try_for_each(|counter| match &counter.value {
            CounterValue::Number(number) => writeln!(out, "{}={number}", Escaped(&counter.name)),
            CounterValue::Text(text) => writeln!(out, "{}=\"{}\"", Escaped(&counter.name), Escaped(text)),
        })
    })
}
