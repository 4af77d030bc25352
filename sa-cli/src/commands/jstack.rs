use crate::failure::Outcome;
use crate::target::TargetArgs;
use crate::{print, text};
use sa_core::analysis::threads::{Request, ThreadDump};
use sa_core::vm::Jvm;
use std::ffi::OsString;

#[derive(Debug, clap::Args)]
#[command(after_help = "Example:\n  rsa jstack -l 4242")]
pub struct Jstack {
    /// Add the java.util.concurrent locks that each thread owns
    #[arg(short = 'l', long = "locks")]
    synchronizers: bool,
    /// Interleave native frames
    #[arg(short = 'm', long = "mixed")]
    native_frames: bool,
    /// Add an entry for each virtual thread
    #[arg(long = "virtual")]
    virtual_threads: bool,
    /// Add each frame's arguments and local variables
    #[arg(long)]
    locals: bool,
    /// Accepted as the JDK spells it; the allocation figures that it adds there are left out
    #[arg(short = 'e', hide = true)]
    extended: bool,
    /// A process id, or the path of a core file
    #[arg(value_name = "TARGET")]
    operands: Vec<OsString>,
    #[command(flatten)]
    target: TargetArgs,
}

impl Jstack {
    pub fn run(self) -> Outcome {
        let request = Request {
            synchronizers: self.synchronizers,
            native_frames: self.native_frames,
            virtual_threads: self.virtual_threads,
            locals: self.locals,
        };
        let place = self.target.only(&self.operands)?;
        let is_plain = !(self.native_frames || self.virtual_threads || self.locals);
        let same = is_plain.then_some(if self.synchronizers { "Thread.print -l" } else { "Thread.print" });
        self.target.read_or_ask(&place, same, |jvm| print_threads(jvm, &self.target, request))
    }
}

pub fn print_threads(jvm: &Jvm, target: &TargetArgs, request: Request) -> Outcome {
    let dump = target.read(|options| ThreadDump::capture(jvm, options, request))?;
    print::report(dump, target.json, |out, dump| text::threads::dump(out, dump, jvm.style()))
}
