//! Runs rsa and other programs.

use std::ffi::OsStr;
use std::fs::File;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

const LIMIT_SECONDS: u32 = 90;

/// What a program has left behind.
#[derive(Debug, Clone)]
pub struct Ran {
    /// The command, for messages.
    pub command: String,
    /// The exit status, unless a signal ended it.
    pub status: Option<i32>,
    /// Standard output.
    pub out: String,
    /// Standard error.
    pub err: String,
}

impl Ran {
    /// Asserts the exit status.
    #[track_caller]
    pub fn exits(self, status: i32) -> Self {
        assert_eq!(self.status, Some(status), "{}\n{}\n{:.2000}", self.command, self.err, self.out);
        self
    }

    /// The output of a complete answer.
    #[track_caller]
    pub fn ok(self) -> String {
        self.exits(0).out
    }

    /// The output, parsed.
    #[track_caller]
    pub fn json(&self) -> serde_json::Value {
        serde_json::from_str(&self.out).unwrap_or_else(|error| panic!("{}: {error}\n{}", self.command, self.err))
    }

    /// Asserts that there is no answer, and that the message has all of `words`.
    #[track_caller]
    pub fn fails_with(self, words: &[&str]) {
        let ran = self.exits(1);
        assert!(
            ran.out.is_empty() && words.iter().all(|word| ran.err.contains(word)),
            "{}: expected {words:?} in\n{}",
            ran.command,
            ran.err
        );
    }
}

/// Runs `command` to its end. One that hangs is ended by a signal.
pub fn run(command: &mut Command) -> Ran {
    let set_alarm = || {
        nix::unistd::alarm::set(LIMIT_SECONDS);
        Ok(())
    };
    // SAFETY: between fork and exec the closure only makes a system call.
    unsafe { command.pre_exec(set_alarm) };
    let output =
        command.stdin(Stdio::null()).output().unwrap_or_else(|error| panic!("cannot run {command:?}: {error}"));
    let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
    Ran {
        command: format!("{command:?}"),
        status: output.status.code(),
        out: text(&output.stdout),
        err: text(&output.stderr),
    }
}

/// The folder of the build profile that this program belongs to.
fn profile_folder() -> PathBuf {
    let program = std::env::current_exe().expect("the program's own path");
    program.ancestors().skip(1).find(|folder| !folder.ends_with("deps")).expect("a folder").to_owned()
}

/// The binary under test: `$RSA`, or the one that was built beside this program.
pub fn rsa_path() -> PathBuf {
    std::env::var_os("RSA").map_or_else(|| profile_folder().join("rsa"), PathBuf::from)
}

/// rsa with the words of `line` and then `operands`.
pub fn rsa_command(line: &str, operands: &[&dyn AsRef<OsStr>]) -> Command {
    let mut command = Command::new(rsa_path());
    command.args(line.split_whitespace()).args(operands);
    command
}

/// Runs rsa with the words of `line` and then `target`.
pub fn rsa(line: &str, target: impl AsRef<OsStr>) -> Ran {
    run(&mut rsa_command(line, &[&target]))
}

/// A path in this crate.
pub fn source(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

/// The folder `name` among the build's outputs, which `make` fills if any of `inputs` is newer.
pub fn built(name: &str, inputs: &[PathBuf], make: impl FnOnce(&Path)) -> PathBuf {
    let folder = profile_folder().with_file_name("fixtures").join(name);
    std::fs::create_dir_all(&folder).expect("a folder for fixtures");
    let lock = File::create(folder.join(".lock")).and_then(|file| file.lock().map(|()| file)).expect("a lock");
    let modified = |path: &Path| path.metadata().and_then(|metadata| metadata.modified()).ok();
    let stamp = folder.join(".made");
    if inputs.iter().any(|input| modified(input) > modified(&stamp)) {
        make(&folder);
        std::fs::write(stamp, "made").expect("a stamp");
    }
    drop(lock);
    folder
}

/// Compiles `native/NAME.c` against the headers of the JDK in `home`, into a program or a library called `output`.
pub fn compile_c(name: &str, home: &Path, output: &str) -> PathBuf {
    let file = source(&format!("native/{name}.c"));
    let folder = built(&format!("native-{output}"), std::slice::from_ref(&file), |folder| {
        let mut cc = Command::new("cc");
        cc.args(["-O1", "-g", "-fPIC", "-pthread"]).args(output.ends_with(".so").then_some("-shared"));
        cc.arg("-I").arg(home.join("include")).arg("-I").arg(home.join("include/linux"));
        run(cc.arg(&file).arg("-o").arg(folder.join(output)).arg("-ldl")).ok();
    });
    folder.join(output)
}
