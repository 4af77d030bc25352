//! The JVM's diagnostic commands. Those that rsa answers itself are other spellings of its reports.

mod arguments;
mod local;

use super::jps::Jps;
use crate::ask;
use crate::failure::{Failure, Outcome, Status};
use crate::print::{self, Escaped};
use crate::target::{Place, TargetArgs};
use arguments::Arguments;
use local::COMMANDS;
use sa_core::Doing;
use sa_core::analysis::processes::Processes;
use sa_core::vm::Report;
use serde::Serialize;
use std::ffi::{OsStr, OsString};
use std::io::Write;
use std::path::PathBuf;

#[derive(Debug, clap::Args)]
#[command(
    override_usage = "rsa jcmd [-F] TARGET COMMAND [ARGS]\n       rsa jcmd [-l]",
    after_help = "Examples:\n  rsa jcmd 4242 help\n  rsa jcmd core.4242 Thread.print -l\n  rsa jcmd com.example.Main GC.run"
)]
pub struct Jcmd {
    /// List the JVMs
    #[arg(short = 'l')]
    list: bool,
    /// Read the commands from a file, one to a line
    #[arg(short = 'f', value_name = "FILE")]
    file: Option<PathBuf>,
    /// A process id, the path of a core file, part of a main class's name, or 0 for all JVMs; then the command
    #[arg(value_name = "TARGET COMMAND [ARGS]", trailing_var_arg = true, allow_hyphen_values = true)]
    operands: Vec<OsString>,
    #[command(flatten)]
    target: TargetArgs,
}

#[derive(Serialize)]
struct Help {
    commands: Vec<Listed>,
}

#[derive(Serialize)]
struct Listed {
    name: String,
    from_outside: bool,
}

impl Jcmd {
    pub fn run(mut self) -> Outcome {
        if self.list || (self.operands.is_empty() && !self.target.is_named()) {
            return Jps::for_jcmd(self.target.json).run();
        }
        let (place, words) = self.target.split(&self.operands, 1)?;
        let script = match words {
            [option, file] if option == "-f" => Some(PathBuf::from(file)),
            _ => self.file.take(),
        };
        let lines: Vec<Vec<OsString>> = match script {
            Some(file) => {
                arguments::script(&std::fs::read_to_string(&file).doing(|| format!("cannot read {}", file.display()))?)
            }
            None => vec![arguments::words(words)],
        };
        let places = places(place)?;
        if self.target.json && places.len() * lines.len() > 1 {
            return Err(Failure::Usage("--json prints one object, so it takes one JVM and one command".into()));
        }
        let mut worst = Status::Complete;
        for place in &places {
            let mut heading =
                if let (Place::Process(pid), false) = (place, self.target.json) { Some(*pid) } else { None };
            for line in &lines {
                print::set_heading(heading.take().map(|pid| format!("{pid}:")));
                // One JVM that fails does not keep the others from being asked.
                let status = self.execute(place, line).unwrap_or_else(Failure::report);
                worst = if worst == Status::Complete || status == Status::NoAnswer { status } else { worst };
            }
        }
        Ok(worst)
    }

    fn execute(&self, place: &Place, line: &[OsString]) -> Outcome {
        let (name, rest) =
            line.split_first().map_or(("help".into(), line), |(name, rest)| (name.to_string_lossy(), rest));
        let find = |name: &OsStr| COMMANDS.iter().find(|command| name == command.name);
        let whole = arguments::joined(line);
        match (find(OsStr::new(&*name)), rest.first().and_then(|topic| find(topic))) {
            (Some(command), _) => (command.run)(&local::Call {
                place,
                target: &self.target,
                arguments: Arguments::parse(command, rest)?,
                line: &String::from_utf8_lossy(&whole),
            }),
            (_, Some(topic)) if name == "help" => {
                print::report(Report::whole(topic), self.target.json, |out, topic| topic.describe(out))
            }
            _ if name == "help" && rest.is_empty() => self.help(place),
            _ => {
                let pid = self
                    .target
                    .pid_for(place, &format!("run {name}"))
                    .map_err(|refusal| local::mistyped(&name).unwrap_or(refusal))?;
                ask::print_reply(ask::reply(pid, "jcmd", &[&whole], self.target.wait)?, self.target.json)
            }
        }
    }

    fn help(&self, place: &Place) -> Outcome {
        let mut report = Report::whole(Help {
            commands: COMMANDS.iter().map(|command| Listed { name: command.name.into(), from_outside: true }).collect(),
        });
        match self.target.pid_for(place, "list its commands").map(|pid| {
            ask::reply(pid, "jcmd", &[b"help"], self.target.wait.or(Some(std::time::Duration::from_secs(2))))
        }) {
            Ok(Ok(reply)) => {
                let names = reply.output.lines().filter(|line| {
                    line.contains('.') && !line.contains(' ') && COMMANDS.iter().all(|command| command.name != *line)
                });
                report.content.commands.extend(names.map(|name| Listed { name: name.into(), from_outside: false }));
            }
            Ok(Err(error @ sa_core::Error::Refused(_))) => report.notes.push(format!(
                "the JVM's other commands are not listed: {}",
                error.to_string().lines().next().unwrap_or_default()
            )),
            Ok(Err(error)) => return Err(error.into()),
            Err(_) => drop(self.target.open(place)?),
        }
        report.content.commands.sort_by(|a, b| a.name.cmp(&b.name));
        print::report(report, self.target.json, |out, help| {
            writeln!(out, "The following commands are available:")?;
            help.commands.iter().try_for_each(|command| {
                writeln!(
                    out,
                    "{:34}{}",
                    Escaped(&command.name),
                    if command.from_outside {
                        "from outside: also on hung JVMs and cores"
                    } else {
                        "through dynamic attach"
                    }
                )
            })?;
            writeln!(out, "help\n\nFor more information about a specific command use 'help <command>'.")
        })
    }
}

/// As in the JDK, 0 stands for every JVM, and a name that is no file for those whose main class contains it.
fn places(place: Place) -> Result<Vec<Place>, Failure> {
    let part = match &place {
        Place::Process(0) => String::new(),
        Place::Core(path) if !path.exists() => path.to_string_lossy().into_owned(),
        _ => return Ok(vec![place]),
    };
    let found: Vec<Place> = Processes::find()?
        .jvms
        .into_iter()
        .filter(|jvm| jvm.main.contains(&part))
        .map(|jvm| Place::Process(jvm.pid))
        .collect();
    if found.is_empty() {
        Err(Failure::refused(format!(
            "'{part}' is neither a core file nor part of the main class of a running JVM\nhelp: `rsa jps -l` lists the JVMs"
        )))
    } else {
        Ok(found)
    }
}
