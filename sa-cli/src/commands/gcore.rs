use crate::failure::{Failure, Outcome};
use crate::print::{self, Escaped};
use crate::target::{Place, TargetArgs};
use sa_core::gcore::{Extent, WrittenCore};
use sa_core::output::OutputFile;
use sa_core::target::Process;
use std::ffi::OsString;
use std::io::Write;
use std::path::PathBuf;

#[derive(Debug, clap::Args)]
#[command(after_help = "Example:\n  rsa gcore -o app.core 4242")]
pub struct Gcore {
    /// Keep only what a thread dump needs
    #[arg(long)]
    threads_only: bool,
    /// Where to write it [default: core.PID]
    #[arg(short = 'o', value_name = "FILE")]
    output: Option<PathBuf>,
    /// A process id
    #[arg(value_name = "PID")]
    operands: Vec<OsString>,
    #[command(flatten)]
    target: TargetArgs,
}

impl Gcore {
    pub fn run(self) -> Outcome {
        let Place::Process(id) = self.target.only(&self.operands)? else {
            return Err(Failure::Usage("gcore needs a process id".into()));
        };
        let process = Process::open(id)?;
        let output =
            OutputFile::create(&self.output.unwrap_or_else(|| format!("core.{}", process.pid()).into()), false)?;
        let extent = if self.threads_only { Extent::ThreadsOnly } else { Extent::Full };
        let core = self.target.read(|options| WrittenCore::write(&process, options, extent, &output))?;
        output.finish()?;
        print::report(core, self.target.json, |out, core| {
            writeln!(out, "Saved corefile {} ({} bytes, {} threads)", Escaped(&core.file), core.bytes, core.threads)
        })
    }
}
