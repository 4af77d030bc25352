//! The JDKs that the tests run on.

use crate::{Launch, built, run, source};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::OnceLock;

const DEFAULT_MATRIX: &str = "8 11 17 21 25";

/// One installed JDK.
#[derive(Debug, Clone)]
pub struct Jdk {
    /// Its name in the matrix.
    pub name: String,
    /// Its home.
    pub home: PathBuf,
    /// Its feature release.
    pub release: u32,
}

impl Jdk {
    fn at(name: &str, home: &Path) -> Option<Self> {
        let version = run(Command::new(Some(home.join("bin/javac")).filter(|javac| javac.exists())?).arg("-version"));
        let release = format!("{}{}", version.out, version.err)
            .split("javac ")
            .nth(1)?
            .trim_start_matches("1.")
            .split(|letter: char| !letter.is_ascii_digit())
            .next()?
            .parse()
            .ok()?;
        Some(Self { name: name.replace('/', "_"), home: home.into(), release })
    }

    /// The JDK that `scripts/jdks` has installed under `name`, the one in that folder, or the system's of that release.
    pub fn find(name: &str) -> Option<Self> {
        let home = std::env::home_dir().unwrap_or_default();
        let cache = std::env::var_os("RSA_JDK_CACHE").map_or(home.join(".cache/rsa/jdks"), PathBuf::from).join(name);
        let system = std::fs::read_dir("/usr/lib/jvm")
            .into_iter()
            .flatten()
            .flatten()
            .map(|entry| entry.path())
            .chain(std::env::var_os("JAVA_HOME").map(PathBuf::from));
        let installed = [cache.join("lib/jvm"), cache].into_iter().find_map(|home| Self::at(name, &home));
        installed
            .or_else(|| system.filter_map(|home| Self::at(name, &home)).find(|jdk| jdk.release.to_string() == name))
    }

    /// The JDKs that `$RSA_JDKS` names. One that is missing is a failure in CI, and a warning elsewhere.
    pub fn matrix() -> &'static [Self] {
        static MATRIX: OnceLock<Vec<Jdk>> = OnceLock::new();
        MATRIX.get_or_init(|| {
            let names = std::env::var("RSA_JDKS").unwrap_or_else(|_| DEFAULT_MATRIX.into());
            let find = |name: &str| Self::find(name).or_else(|| missing(&format!("JDK {name}")));
            let found: Vec<Self> = names.split_whitespace().filter_map(find).collect();
            assert!(!found.is_empty(), "no JDK was found; scripts/jdks installs them");
            found
        })
    }

    /// The newest JDK of the matrix, for what does not depend on the release.
    pub fn newest() -> &'static Self {
        Self::matrix().iter().max_by_key(|jdk| jdk.release).expect("a JDK")
    }

    /// One of the JDK's programs.
    pub fn tool(&self, name: &str) -> Command {
        let mut command = Command::new(self.home.join("bin").join(name));
        command.env("LC_ALL", "C.UTF-8");
        command
    }

    /// The path of libjvm.
    pub fn libjvm(&self) -> PathBuf {
        let places = ["lib/server/libjvm.so", "jre/lib/amd64/server/libjvm.so"].map(|place| self.home.join(place));
        places.into_iter().find(|place| place.exists()).expect("libjvm.so")
    }

    /// The test programs, compiled by this JDK. Each folder of `java/` is named after the release that it needs.
    pub fn classes(&self) -> PathBuf {
        let entries =
            |folder: PathBuf| std::fs::read_dir(folder).expect("the Java sources").flatten().map(|entry| entry.path());
        let is_supported = |folder: &PathBuf| {
            folder
                .file_name()
                .and_then(|name| name.to_str()?.parse().ok())
                .is_some_and(|needed: u32| needed <= self.release)
        };
        let sources: Vec<PathBuf> = entries(source("java")).filter(is_supported).flat_map(entries).collect();
        built(&format!("classes-{}", self.name), &sources, |folder| {
            run(self
                .tool("javac")
                .args(["-g", "-nowarn", "-XDignore.symbol.file", "-encoding", "UTF-8", "-d"])
                .arg(folder)
                .args(&sources))
            .ok();
        })
    }

    /// Prepares a JVM that runs `program`, a main class with its arguments.
    pub fn launch(&self, program: &str) -> Launch<'_> {
        Launch::new(self, program)
    }

    /// The options that select each collector that this JDK has.
    pub fn collectors(&self) -> Vec<&'static str> {
        let all = [
            (8..=99, "-XX:+UseG1GC"),
            (8..=99, "-XX:+UseParallelGC"),
            (8..=99, "-XX:+UseSerialGC"),
            (8..=13, "-XX:+UseConcMarkSweepGC"),
            (11..=99, "-XX:+UseEpsilonGC"),
            (11..=99, "-XX:+UseZGC"),
            (21..=22, "-XX:+UseZGC -XX:+ZGenerational"),
            (23..=23, "-XX:+UseZGC -XX:-ZGenerational"),
            (17..=99, "-XX:+UseShenandoahGC"),
            (24..=99, "-XX:+UseShenandoahGC -XX:ShenandoahGCMode=generational"),
        ];
        // Early builds of JDK 11 leave ZGC out.
        let lacks_z = self.name.starts_with("11.")
            && run(self.tool("java").args(["-XX:+UnlockExperimentalVMOptions", "-XX:+UseZGC", "-version"])).status
                != Some(0);
        all.into_iter()
            .filter(|(releases, options)| releases.contains(&self.release) && !(lacks_z && options.contains("ZGC")))
            .map(|(_, options)| options)
            .collect()
    }
}

/// Fails in CI, and otherwise says what is left untested.
pub fn missing<T>(what: &str) -> Option<T> {
    assert!(std::env::var_os("CI").is_none(), "{what} is missing");
    // The test harness captures `eprintln!`, and this has to be seen.
    std::io::Write::write_all(
        &mut std::io::stderr(),
        format!("warning: {what} is missing, so it is not tested\n").as_bytes(),
    )
    .ok();
    None
}

/// Runs `test` on each JDK of the matrix, and names all that fail.
pub fn on_each_jdk(test: impl Fn(&Jdk)) {
    on_jdks(0.., test);
}

/// As [`on_each_jdk`], for the releases that have what is tested.
pub fn on_jdks(releases: impl std::ops::RangeBounds<u32>, test: impl Fn(&Jdk)) {
    let fails = |jdk: &&Jdk| {
        eprintln!("on JDK {}", jdk.name);
        catch_unwind(AssertUnwindSafe(|| test(jdk))).is_err()
    };
    let failed: Vec<&str> = Jdk::matrix()
        .iter()
        .filter(|jdk| releases.contains(&jdk.release))
        .filter(fails)
        .map(|jdk| jdk.name.as_str())
        .collect();
    assert!(failed.is_empty(), "failed on JDK {failed:?}");
}
