//! The arguments that say what to read, and how much that may cost the JVM.

use crate::failure::Failure;
use crate::progress;
use clap::Args;
use clap::builder::{PathBufValueParser, TypedValueParser};
use sa_core::target::{SearchPaths, Target};
use sa_core::vm::{Jvm, Options};
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::time::Duration;

#[derive(Debug, Clone, Default, Args)]
#[command(next_help_heading = "Target")]
pub struct TargetArgs {
    /// Never ask the JVM itself, even if ptrace is denied
    #[arg(short = 'F')]
    pub force: bool,
    /// Print one JSON object
    #[arg(long)]
    pub json: bool,
    /// Let the JVM go after this long, such as 500ms, and give a partial answer
    #[arg(long, value_name = "DURATION", value_parser = humantime::parse_duration)]
    max_pause: Option<Duration>,
    /// How long to try for an instant outside a collection [default: 1s for threads, 10s for the heap]
    #[arg(long, value_name = "DURATION", value_parser = humantime::parse_duration)]
    pub wait: Option<Duration>,
    /// For a core: a copy of the JDK that it ran
    #[arg(long, value_name = "DIR", value_parser = folder())]
    java_home: Option<PathBuf>,
    /// For a core: a copy of the root of the machine or image that it ran in
    #[arg(long, value_name = "DIR", value_parser = folder())]
    sysroot: Option<PathBuf>,
    /// The process, as jhsdb spells it
    #[arg(long, conflicts_with = "core")]
    pid: Option<i32>,
    /// The core file, as jhsdb spells it
    #[arg(long, value_name = "FILE")]
    core: Option<PathBuf>,
    /// Accepted as jhsdb spells it, and never needed
    #[arg(long, value_name = "FILE")]
    exe: Option<PathBuf>,
}

fn folder() -> impl TypedValueParser<Value = PathBuf> {
    PathBufValueParser::new().try_map(|path| Some(path).filter(|path| path.is_dir()).ok_or("it is not a folder"))
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Place {
    Process(i32),
    Core(PathBuf),
}

impl Place {
    /// Digits alone mean a process.
    pub fn parse(word: &OsStr) -> Result<Self, Failure> {
        match word
            .to_str()
            .map(str::trim)
            .filter(|digits| !digits.is_empty() && digits.bytes().all(|digit| digit.is_ascii_digit()))
        {
            Some(digits) => digits
                .parse()
                .map(Self::Process)
                .map_err(|_| Failure::refused(format!("there is no process {digits}\nhelp: `rsa jps` lists the JVMs"))),
            // An unset variable gives this, and as a part of a name it would match every JVM.
            None if word.to_str().is_some_and(|word| word.trim().is_empty()) => {
                Err(Failure::Usage("the TARGET is empty".into()))
            }
            None if word == "-" => Ok(Self::Core("/dev/stdin".into())),
            None => Ok(Self::Core(word.into())),
        }
    }
}

impl TargetArgs {
    /// Takes the target off the front of a command's operands, of which at least `others` are something else.
    pub fn split<'o>(&self, operands: &'o [OsString], others: usize) -> Result<(Place, &'o [OsString]), Failure> {
        match (self.pid, &self.core, operands) {
            (Some(pid), ..) => Ok((Place::Process(pid), operands)),
            (_, Some(core), _) => Ok((Place::Core(core.clone()), operands)),
            // The JDK's older form names the executable first.
            (_, _, [exe, core, rest @ ..])
                if rest.len() >= others
                    && !matches!(Place::parse(exe)?, Place::Process(_))
                    && Path::new(core).exists() =>
            {
                Ok((Place::Core(core.into()), rest))
            }
            (_, _, [target, rest @ ..]) => Ok((Place::parse(target)?, rest)),
            (_, _, []) => Err(Failure::Usage("a TARGET is needed: a process id or the path of a core file".into())),
        }
    }

    /// For a command whose only operand is the target.
    pub fn only(&self, operands: &[OsString]) -> Result<Place, Failure> {
        match (self.split(operands, 0)?, operands) {
            ((place, []), _) => Ok(place),
            // The core of an EXE CORE pair is missing, which its own error says best.
            ((Place::Core(_), [core]), [_, _]) => Ok(Place::Core(core.into())),
            ((_, [extra, ..]), _) => Err(Failure::Usage(format!("unexpected argument '{}'", extra.display()))),
        }
    }

    /// Whether an option, and not an operand, names the target.
    pub fn is_named(&self) -> bool {
        self.pid.is_some() || self.core.is_some()
    }

    pub fn locate(&self, place: &Place) -> sa_core::Result<Target> {
        match place {
            Place::Process(pid) => Target::process(*pid),
            Place::Core(path) => {
                Target::core(path, &SearchPaths { sysroot: self.sysroot.clone(), java_home: self.java_home.clone() })
            }
        }
    }

    pub fn open(&self, place: &Place) -> sa_core::Result<Jvm> {
        Jvm::open(self.locate(place)?)
    }

    /// Runs `read` with the limits that were asked for, and with a progress bar if it takes long.
    pub fn read<T>(&self, read: impl FnOnce(&Options) -> T) -> T {
        let options = Options { max_pause: self.max_pause, patience: self.wait, ..Options::default() };
        progress::while_showing(&options.progress, || read(&options))
    }
}
