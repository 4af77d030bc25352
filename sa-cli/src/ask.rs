//! Asks the JVM itself, for what only it can do and for what the kernel does not let rsa read.

use crate::failure::{Failure, Outcome, Status};
use crate::print::{self, Escaped, tell};
use crate::target::{Place, TargetArgs};
use sa_core::attach::{self, Reply};
use sa_core::target::Process;
use sa_core::vm::{Jvm, Report};
use sa_core::{Denial, Error};
use std::fmt::Write as _;
use std::io::Write;
use std::time::Duration;

pub fn reply(pid: i32, operation: &str, arguments: &[&[u8]], patience: Option<Duration>) -> sa_core::Result<Reply> {
    let first = String::from_utf8_lossy(arguments.first().copied().unwrap_or_default());
    attach::request(
        &Process::open(pid)?,
        operation,
        arguments,
        patience.unwrap_or_else(|| attach::default_patience(operation, &first)),
        crate::signals::install,
    )
}

/// Prints the JVM's answer, or its complaint with status 1.
pub fn print_reply(reply: Reply, as_json: bool) -> Outcome {
    // The answer has thread names and properties in it. Its own lines and indents stay.
    let lines = |text: &str| {
        let mut escaped = String::with_capacity(text.len());
        for part in text.split_inclusive(['\n', '\t']) {
            let body = part.strip_suffix(['\n', '\t']).unwrap_or(part);
            write!(escaped, "{}{}", Escaped(body), &part[body.len()..]).ok();
        }
        escaped
    };
    let succeeded = reply.succeeded;
    if succeeded || as_json {
        print::report(Report::whole(reply), as_json, |out, reply| out.write_all(lines(&reply.output).as_bytes()))?;
    } else {
        tell(format_args!("rsa: the JVM could not do that (status {}): {}", reply.code, lines(reply.output.trim())));
    }
    Ok(if succeeded { Status::Complete } else { Status::NoAnswer })
}

impl TargetArgs {
    /// The process that `what` is asked of.
    pub fn pid_for(&self, place: &Place, what: &str) -> Result<i32, Failure> {
        match place {
            Place::Process(pid) if !self.force => Ok(*pid),
            Place::Process(_) => Err(Failure::refused(format!(
                "only the JVM itself can {what}, and with -F it is never asked\nhelp: leave out -F"
            ))),
            Place::Core(_) => Err(Failure::refused(format!("only a running JVM can {what}, and this is a core"))),
        }
    }

    /// Runs `read` on the JVM. If ptrace is denied, the JVM is asked for `same` instead: a diagnostic command that
    /// gives the same answer without running a collection or writing a file.
    pub fn read_or_ask(&self, place: &Place, same: Option<&str>, read: impl FnOnce(&Jvm) -> Outcome) -> Outcome {
        self.read_or_request(place, same.map(|command| ("jcmd", command)), read)
    }

    /// As [`Self::read_or_ask`], for any operation with one argument.
    pub fn read_or_request(
        &self,
        place: &Place,
        same: Option<(&str, &str)>,
        read: impl FnOnce(&Jvm) -> Outcome,
    ) -> Outcome {
        let outcome = self.open(place).map_err(Failure::from).and_then(|jvm| read(&jvm));
        match (&outcome, same.filter(|_| !self.force && !self.json)) {
            // The JVM answers only its own user, and those who can become that user.
            (Err(Failure::Target(Error::Denied { pid, denial })), Some((operation, argument)))
                if !matches!(denial, Denial::OtherUser { .. }) =>
            {
                match reply(*pid, operation, &[argument.as_bytes()], self.wait) {
                    Ok(reply) => {
                        tell(format_args!(
                            "rsa: note: ptrace is denied, since {denial}; this answer is the JVM's own, through dynamic attach"
                        ));
                        print_reply(reply, false)
                    }
                    Err(error) => {
                        tell(format_args!(
                            "rsa: note: dynamic attach has failed too: {}",
                            Escaped(error.to_string().lines().next().unwrap_or_default())
                        ));
                        outcome
                    }
                }
            }
            _ => outcome,
        }
    }
}
