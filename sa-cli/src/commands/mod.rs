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

// Building the arguments of all commands would take as long as the quickest of them runs.
#[derive(Debug, Subcommand)]
#[command(defer = true)]
enum Command {
    /// Say what is wrong with a JVM, most serious first, with the evidence and the next step
    Why(why::Why),
    /// Print every thread with its frames and locks, and the deadlocks
    Jstack(jstack::Jstack),
    /// Print a class histogram or a summary of the heap, or write a heap dump
    ///
    /// Each option can be spelled as the JDK spells it too: -histo:live, -dump:live,file=F, -heap.
    Jmap(jmap::Jmap),
    /// Print the flags, the system properties and the command line, or set a flag
    ///
    /// Each option can be spelled as the JDK spells it too: -flags, -sysprops, -flag NAME.
    Jinfo(jinfo::Jinfo),
    /// List the HotSpot JVMs, in any container, with or without PerfData
    Jps(jps::Jps),
    /// Print the columns of the target JDK's jstat, without ever stopping the JVM
    Jstat(jstat::Jstat),
    /// Print all performance counters, without ever stopping the JVM
    Jsnap(jsnap::Jsnap),
    /// Run a diagnostic command, from outside where rsa can, and otherwise through dynamic attach
    Jcmd(jcmd::Jcmd),
    /// Ask a running JVM for one dynamic-attach operation, with jattach's arguments
    Attach(attach::Attach),
    /// Print the JVMTI agents, their events, and the threads that they force into the interpreter
    Agents(agents::Agents),
    /// Write a sparse core that rsa opens anywhere with no other file, and that gdb opens too
    Gcore(gcore::Gcore),
    /// Print an object, a class, an address or a VM structure, or what keeps an object alive
    Inspect(inspect::Inspect),
    /// Rebuild class files from the loaded classes, generated and redefined ones included
    Dumpclass(dumpclass::Dumpclass),
    /// Let jdb or an IDE open a core, or a copy of a process, as a suspended JVM
    Jdwp(jdwp::Jdwp),
    /// Print the completion script for a shell
    Completions(documents::Completions),
    /// Write a man page for each command
    Manpages(documents::Manpages),
}

impl Cli {
    pub fn run(self) -> Outcome {
        // Taking the signals needs a thread, and `attach` has nothing to undo unless it starts the handshake.
        if !matches!(self.command, Command::Attach(_)) {
            crate::signals::install();
        }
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
