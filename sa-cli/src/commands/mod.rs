//! The commands, one to a file.

mod agents;
mod attach;
mod documents;
mod dumpclass;
mod gcore;
mod inspect;
mod jcmd;
mod jdwp;
mod jinfo;
mod jmap;
mod jps;
mod jsnap;
mod jstack;
mod jstat;
mod why;

use crate::failure::Outcome;
use clap::{Parser, Subcommand};

/// The JDK's troubleshooting tools for hung JVMs and core files, with no JDK.
///
/// TARGET is a process id or the path of a core file, of any HotSpot JVM from JDK 8 to 25.
#[derive(Debug, Parser)]
#[command(
    name = "rsa",
    version,
    max_term_width = 110,
    after_help = "Exit status: 0 complete, 1 no answer, 2 wrong command line, 3 partial answer."
)]
pub struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Debug, Subcommand)]
enum Command {
    Why(why::Why),
    Jstack(jstack::Jstack),
    Jmap(jmap::Jmap),
    Jinfo(jinfo::Jinfo),
    Jps(jps::Jps),
    Jstat(jstat::Jstat),
    Jsnap(jsnap::Jsnap),
    Jcmd(jcmd::Jcmd),
    Attach(attach::Attach),
    Agents(agents::Agents),
    Gcore(gcore::Gcore),
    Inspect(inspect::Inspect),
    Dumpclass(dumpclass::Dumpclass),
    Jdwp(jdwp::Jdwp),
    Completions(documents::Completions),
    Manpages(documents::Manpages),
}

impl Cli {
    pub fn run(self) -> Outcome {
        match self.command {
            Command::Jstack(command) => command.run(),
            Command::Jmap(command) => command.run(),
            Command::Inspect(command) => command.run(),
            Command::Why(command) => command.run(),
            Command::Jcmd(command) => command.run(),
            Command::Jinfo(command) => command.run(),
            Command::Jsnap(command) => command.run(),
            Command::Jstat(command) => command.run(),
            Command::Jps(command) => command.run(),
            Command::Attach(command) => command.run(),
            Command::Jdwp(command) => command.run(),
            Command::Dumpclass(command) => command.run(),
            Command::Agents(command) => command.run(),
            Command::Gcore(command) => command.run(),
            Command::Completions(command) => command.run(),
            Command::Manpages(command) => command.run(),
        }
    }
}
