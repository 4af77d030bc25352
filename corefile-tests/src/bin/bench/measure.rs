//! Times one command.

use corefile_tests::{RunningJvm, rsa_path};
use sa_core::target::procfs::Status;
use std::cell::OnceCell;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

/// A JVM under measurement, and a core of it once one is needed.
pub struct Stage {
    pub jvm: RunningJvm,
    /// Whether its program measures pauses.
    pub has_meter: bool,
    pub core: OnceCell<PathBuf>,
}

/// In milliseconds. The pause is NaN where it is not measured.
pub struct Cost {
    pub wall: f64,
    pub pause: f64,
}

/// A command line in which `PID`, `CORE`, `JAVA`, `FILE`, `BYTES` and `CORES` stand for what they name.
pub struct Line<'s> {
    stage: &'s Stage,
    words: Vec<String>,
    is_on_core: bool,
}

pub fn cores() -> usize {
    std::thread::available_parallelism().map_or(1, usize::from)
}

pub fn median(values: impl Iterator<Item = f64>) -> f64 {
    let mut values: Vec<f64> = values.collect();
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

impl<'s> Line<'s> {
    pub fn new(stage: &'s Stage, line: &str) -> Self {
        let jvm = &stage.jvm;
        let fill = |word: &str| match word {
            "LIBRARY" => std::env::current_exe().expect("the benchmark's own path").display().to_string(),
            "rsa" => rsa_path().display().to_string(),
            "CORE" => stage.core.get_or_init(|| jvm.rsa_core("")).display().to_string(),
            "JAVA" => jvm.jdk.home.join("bin/java").display().to_string(),
            tool if tool.starts_with('j') && tool != "jattach" && line.starts_with(tool) => {
                jvm.jdk.home.join("bin").join(tool).display().to_string()
            }
            _ => word
                .replace("PID", &jvm.pid())
                .replace("FILE", &jvm.path("out/file").display().to_string())
                .replace("CORES", &cores().to_string()),
        };
        Self {
            stage,
            words: line.split(' ').map(fill).collect(),
            is_on_core: line.contains("CORE ") || line.ends_with("CORE"),
        }
    }

    fn command(&self) -> Command {
        let folder = self.stage.jvm.path("out");
        let written: u64 = std::fs::read_dir(&folder)
            .into_iter()
            .flatten()
            .flatten()
            .filter_map(|entry| entry.metadata().ok())
            .map(|file| file.len())
            .sum();
        std::fs::remove_dir_all(&folder).ok();
        std::fs::create_dir(&folder).expect("a folder for output");
        let mut command = Command::new(&self.words[0]);
        command
            .args(self.words[1..].iter().map(|word| word.replace("BYTES", &written.to_string())))
            .stdin(Stdio::null())
            .stdout(Stdio::piped())
            .stderr(Stdio::null());
        command
    }

    /// Runs the command and reads all its output, as a user's pipe would.
    pub fn measure(&self) -> Option<Cost> {
        let mut command = self.command();
        let meter = || {
            (self.stage.has_meter && !self.is_on_core)
                .then(|| self.stage.jvm.ask("pause").parse::<f64>().ok())
                .flatten()
        };
        meter();
        let start = Instant::now();
        let mut child = command.spawn().ok()?;
        std::io::copy(&mut child.stdout.take()?, &mut std::io::sink()).ok()?;
        child.wait().ok().filter(|status| status.success())?;
        Some(Cost { wall: 1e3 * start.elapsed().as_secs_f64(), pause: meter().map_or(f64::NAN, |nanos| nanos / 1e6) })
    }

    /// The most anonymous memory that the command has at once. Watching takes time, so this is a run of its own.
    pub fn peak_megabytes(&self) -> f64 {
        let (mut child, mut peak) = (self.command().stdout(Stdio::null()).spawn().expect("rsa starts"), 0);
        while child.try_wait().expect("a child").is_none() {
            peak =
                peak.max(Status::of(child.id() as i32).ok().and_then(|status| status.value("RssAnon", 0)).unwrap_or(0));
            std::thread::sleep(Duration::from_micros(200));
        }
        f64::from(peak) / 1024.0
    }
}
