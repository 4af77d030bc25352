use crate::failure::Outcome;
use crate::print::{self, Escaped};
use sa_core::analysis::processes::Processes;
use sa_core::vm::Report;
use std::io::Write;

#[derive(Debug, Default, clap::Args)]
#[command(after_help = "Example:\n  rsa jps -lm")]
pub struct Jps {
    /// Print only the process ids
    #[arg(short = 'q')]
    quiet: bool,
    /// Add the arguments of the main method
    #[arg(short = 'm')]
    arguments: bool,
    /// Print the main class with its package, and a jar with its path
    #[arg(short = 'l')]
    long: bool,
    /// Add the JVM's options
    #[arg(short = 'v')]
    options: bool,
    /// Add the options from a flags file
    #[arg(short = 'V')]
    flag_file: bool,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

impl Jps {
    /// The list that `jcmd -l` prints.
    pub fn for_jcmd(json: bool) -> Self {
        Self { long: true, arguments: true, json, ..Self::default() }
    }

    pub fn run(self) -> Outcome {
        print::report(Report::whole(Processes::find()?), self.json, |out, found| {
            found.jvms.iter().try_for_each(|jvm| {
                let parts = [
                    (true, if self.long { &jvm.main } else { jvm.short_main() }),
                    (self.arguments, &jvm.arguments),
                    (self.options, &jvm.options),
                    (self.flag_file, &jvm.flag_file_options),
                ];
                write!(out, "{}", jvm.pid)?;
                parts
                    .into_iter()
                    .filter(|(is_wanted, text)| *is_wanted && !self.quiet && !text.is_empty())
                    .try_for_each(|(_, text)| write!(out, " {}", Escaped(text)))?;
                writeln!(out)
            })
        })
    }
}
