use super::Cli;
use crate::failure::{Outcome, Status};
use crate::print;
use clap::CommandFactory;
use clap_complete::{Generator, Shell};
use sa_core::Doing;
use std::path::PathBuf;

#[derive(Debug, clap::Args)]
#[command(after_help = "Example:\n  rsa completions bash > ~/.local/share/bash-completion/completions/rsa")]
pub struct Completions {
    shell: Shell,
}

#[derive(Debug, clap::Args)]
#[command(after_help = "Example:\n  rsa manpages ~/.local/share/man/man1")]
pub struct Manpages {
    /// The folder to write into
    #[arg(value_name = "DIR")]
    folder: PathBuf,
}

/// The parser with the arguments of all commands.
fn built() -> clap::Command {
    let mut command = Cli::command().bin_name("rsa").disable_help_subcommand(true);
    command.build();
    command
}

impl Completions {
    pub fn run(self) -> Outcome {
        print::to_stdout(|out| self.shell.try_generate(&built(), out))?;
        Ok(Status::Complete)
    }
}

impl Manpages {
    pub fn run(self) -> Outcome {
        std::fs::create_dir_all(&self.folder)
            .and_then(|()| clap_mangen::generate_to(built(), &self.folder))
            .doing(|| format!("cannot write into {}", self.folder.display()))?;
        Ok(Status::Complete)
    }
}
