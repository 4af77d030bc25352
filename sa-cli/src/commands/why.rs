use crate::failure::Outcome;
use crate::target::{Place, TargetArgs};
use crate::{print, text};
use sa_core::analysis::why::Diagnosis;
use std::ffi::OsString;
use std::io::IsTerminal;

#[derive(Debug, clap::Args)]
#[command(after_help = "Example:\n  rsa why 4242")]
pub struct Why {
    /// A process id, or the path of a core file
    #[arg(value_name = "TARGET")]
    operands: Vec<OsString>,
    #[command(flatten)]
    target: TargetArgs,
}

impl Why {
    pub fn run(self) -> Outcome {
        let place = self.target.only(&self.operands)?;
        let jvm = self.target.open(&place)?;
        let mut diagnosis = self.target.read(|options| Diagnosis::capture(&jvm, options))?;
        let target = match &place {
            Place::Process(_) => jvm.target().pid().to_string(),
            Place::Core(path) => shlex::try_quote(&path.to_string_lossy()).unwrap_or_default().into_owned(),
        };
        diagnosis
            .content
            .findings
            .iter_mut()
            .for_each(|finding| finding.next = finding.next.replacen("TARGET", &target, 1));
        let has_colour =
            std::io::stdout().is_terminal() && std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty());
        print::report(diagnosis, self.target.json, |out, diagnosis| {
            text::why::diagnosis(out, diagnosis, jvm.style(), has_colour)
        })
    }
}
