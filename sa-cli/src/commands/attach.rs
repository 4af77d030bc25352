use crate::ask;
use crate::failure::Outcome;
use sa_core::attach::{ARGUMENT_COUNT, OPERATIONS};
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::time::Duration;

#[derive(Debug, clap::Args)]
#[command(
    after_help = "Examples:\n  rsa attach 4242 load /x/libagent.so true OPTIONS\n  rsa attach 4242 load instrument false /x/agent.jar=OPTIONS\n  rsa attach 4242 jcmd GC.run"
)]
pub struct Attach {
    /// Print one JSON object
    #[arg(long)]
    json: bool,
    /// How long the JVM gets to answer [default: 10s, 1m for load and jcmd, 10m for the heap]
    #[arg(long, value_name = "DURATION", value_parser = humantime::parse_duration)]
    wait: Option<Duration>,
    /// A process id
    pid: i32,
    /// The operation
    #[arg(value_parser = OPERATIONS)]
    operation: String,
    /// Its arguments. Paths are the JVM's own
    #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
    arguments: Vec<OsString>,
}

impl Attach {
    pub fn run(self) -> Outcome {
        // A diagnostic command is one argument, and the last of any other operation takes what is left over.
        let (separate, rest) = self.arguments.split_at(self.arguments.len().min(if self.operation == "jcmd" {
            0
        } else {
            ARGUMENT_COUNT - 1
        }));
        let rest = rest.join(OsStr::new(" "));
        let arguments: Vec<&[u8]> = separate.iter().chain([&rest]).map(|argument| argument.as_bytes()).collect();
        ask::print_reply(ask::reply(self.pid, &self.operation, &arguments, self.wait)?, self.json)
    }
}
