use crate::failure::Outcome;
use crate::print::{self, Escaped, Out};
use crate::target::TargetArgs;
use sa_core::analysis::agents::{self, Environment};
use std::ffi::OsString;
use std::io::{Result, Write};

const WIDTH: usize = 110;

#[derive(Debug, clap::Args)]
#[command(after_help = "Example:\n  rsa agents 4242")]
pub struct Agents {
    /// A process id, or the path of a core file
    #[arg(value_name = "TARGET")]
    operands: Vec<OsString>,
    #[command(flatten)]
    target: TargetArgs,
}

impl Agents {
    pub fn run(self) -> Outcome {
        let jvm = self.target.open(&self.target.only(&self.operands)?)?;
        let report = self.target.read(|options| agents::Agents::capture(&jvm, options))?;
        print::report(report, self.target.json, text)
    }
}

fn text(out: &mut Out, report: &agents::Agents) -> Result<()> {
    match (report.has_all_agents, report.agents.is_empty()) {
        (true, true) => writeln!(out, "Agents: none")?,
        (true, false) => writeln!(out, "Agents:")?,
        (false, true) => writeln!(out, "Agents: unknown")?,
        (false, false) => writeln!(out, "Agents: unknown, but the command line and the mapped libraries show these:")?,
    }
    for agent in &report.agents {
        write!(out, "  {}", Escaped(&agent.name))?;
        agent.options.iter().try_for_each(|options| write!(out, "  options: {}", Escaped(options)))?;
        writeln!(out)?;
    }
    match report.environments.as_deref() {
        None => writeln!(out, "\nJVMTI environments: unknown")?,
        Some([]) => writeln!(out, "\nJVMTI environments: none")?,
        Some(environments) => environments.iter().try_for_each(|each| environment(out, each))?,
    }
    writeln!(out)?;
    match &report.switches {
        None => writeln!(out, "Switches that are on: unknown")?,
        Some(switches) => {
            let on: Vec<&str> = switches.iter().filter(|(_, is_on)| **is_on).map(|(name, _)| *name).collect();
            list(out, "Switches that are on:", &on)?;
        }
    }
    let none = match (report.interpreted_threads.is_empty(), &report.environments) {
        (true, Some(_)) => " none",
        (true, None) => " none found",
        (false, _) => "",
    };
    writeln!(out, "\nThreads held in the interpreter:{none}")?;
    for thread in &report.interpreted_threads {
        write!(out, "  \"{}\" by {}", Escaped(&thread.name), thread.events.join(", "))?;
        if !thread.libraries.is_empty() {
            write!(out, " for {}", Escaped(&thread.libraries.join(", ")))?;
        }
        writeln!(out)?;
    }
    Ok(())
}

fn environment(out: &mut Out, environment: &Environment) -> Result<()> {
    let library = environment.library.as_deref().unwrap_or("an unknown library");
    writeln!(out, "\nJVMTI environment {} of {}", environment.address, Escaped(library))?;
    list(out, "  capabilities:", &environment.capabilities)?;
    list(out, "  enabled:     ", &environment.enabled_for_all_threads)?;
    for thread in &environment.threads {
        writeln!(out, "    and for \"{}\": {}", Escaped(&thread.name), thread.enabled.join(" "))?;
    }
    list(out, "  callbacks:   ", &environment.callbacks)?;
    list(out, "  effective:   ", &environment.effective)
}

/// Words after a label, in lines that fit a screen.
fn list(out: &mut Out, label: &str, words: &[&str]) -> Result<()> {
    write!(out, "{label}")?;
    let mut column = label.len();
    for word in if words.is_empty() { &["none"] } else { words } {
        if column + 1 + word.len() > WIDTH {
            column = label.len();
            write!(out, "\n{:column$}", "")?;
        }
        write!(out, " {word}")?;
        column += 1 + word.len();
    }
    writeln!(out)
}
