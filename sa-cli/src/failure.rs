//! Exit statuses, and the messages that go with a failure.

use crate::print::{Escaped, tell};
use sa_core::{Denial, Error};
use std::process::ExitCode;

/// The exit statuses of the contract.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Status {
    Complete = 0,
    NoAnswer = 1,
    Usage = 2,
    Partial = 3,
}

impl From<Status> for ExitCode {
    fn from(status: Status) -> Self {
        Self::from(status as u8)
    }
}

#[derive(Debug, thiserror::Error)]
pub enum Failure {
    #[error(transparent)]
    Target(#[from] Error),
    #[error("{0}\nhelp: --help shows how the command is used")]
    Usage(String),
}

impl From<sa_core::memory::Fault> for Failure {
    fn from(fault: sa_core::memory::Fault) -> Self {
        Self::Target(fault.into())
    }
}

pub type Outcome = Result<Status, Failure>;

impl Failure {
    pub fn refused(message: impl Into<String>) -> Self {
        Self::Target(Error::Refused(message.into()))
    }

    /// Prints the cause and the next step.
    pub fn report(self) -> Status {
        let message = self.to_string();
        let (cause, help) =
            message.rsplit_once("\nhelp: ").map_or((message.as_str(), None), |(cause, help)| (cause, Some(help)));
        tell(format_args!("rsa: {}", Escaped(cause)));
        help.into_iter().for_each(|help| tell(format_args!("help: {}", Escaped(help))));
        match self {
            Self::Usage(_) => return Status::Usage,
            Self::Target(Error::Denied { denial: Denial::YamaNever, .. }) => tell(format_args!(
                "help: without -F, rsa asks the JVM itself where it can; a core file needs no ptrace"
            )),
            Self::Target(Error::Denied { .. }) => tell(format_args!("help: sudo {}", Escaped(&own_command_line()))),
            Self::Target(_) => {}
        }
        Status::NoAnswer
    }
}

/// The command as a shell would take it. sudo has its own PATH, so a bare name is replaced by the program's path.
fn own_command_line() -> String {
    let mut words: Vec<String> = std::env::args_os().map(|word| word.to_string_lossy().into_owned()).collect();
    if let (Some(first), Ok(program)) = (words.first_mut().filter(|first| *first == "rsa"), std::env::current_exe()) {
        *first = program.to_string_lossy().into_owned();
    }
    shlex::try_join(words.iter().map(String::as_str)).unwrap_or_default()
}
