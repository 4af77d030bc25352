//! Starts JVMs, talks to them, and makes cores of them.

use crate::{Jdk, Ran, compile_c, rsa, run};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use sa_core::target::procfs::{self, Status};
use std::io::{BufRead, BufReader, Write};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, ChildStdin, Command, Stdio};
use std::sync::mpsc::{self, Receiver};
use std::time::{Duration, Instant};
use tempfile::TempDir;

const PATIENCE: Duration = Duration::from_secs(40);

/// These keep gdb's cores small, since it writes all reserved address space.
const SMALL: &str = "-Xmx256m -Xms256m -XX:CompressedClassSpaceSize=32m -XX:ReservedCodeCacheSize=32m";

/// Waits until `holds`, for what no handshake can announce.
#[track_caller]
pub fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    let deadline = Instant::now() + PATIENCE;
    while !holds() {
        assert!(Instant::now() < deadline, "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(1));
    }
}

/// A JVM that runs `program` with the library of native methods as its first argument, and that compiles at once.
pub fn with_natives<'j>(jdk: &'j Jdk, program: &str) -> Launch<'j> {
    let (class, arguments) = program.split_once(' ').unwrap_or((program, ""));
    let library = compile_c("natives", &jdk.home, "libnatives.so");
    let launch = jdk.launch(&format!("{class} {} {arguments}", library.display()));
    launch
        .options("-Xbatch -XX:CompileCommand=quiet -XX:CompileCommand=dontinline,Resting::pause")
        .options(if jdk.release >= 24 { "--enable-native-access=ALL-UNNAMED" } else { "" })
}

/// A JVM that is about to be started.
pub struct Launch<'j> {
    jdk: &'j Jdk,
    program: String,
    options: Vec<String>,
    class_path: Option<PathBuf>,
    wrapper: Vec<String>,
    patience: Duration,
}

/// A JVM that is ended when this is dropped.
pub struct RunningJvm {
    /// Its JDK.
    pub jdk: Jdk,
    /// Its id, which differs from the child's where a wrapper has forked.
    pub id: i32,
    child: Child,
    /// The program ends when this is closed, which waiting for the child would do if the child held it.
    input: ChildStdin,
    lines: Receiver<String>,
    folder: TempDir,
}

impl<'j> Launch<'j> {
    pub(crate) fn new(jdk: &'j Jdk, program: &str) -> Self {
        let launch = Self {
            jdk,
            program: program.into(),
            options: Vec::new(),
            class_path: None,
            wrapper: Vec::new(),
            patience: PATIENCE,
        };
        launch.options("-XX:+UnlockExperimentalVMOptions -XX:+UnlockDiagnosticVMOptions -XX:MaxJavaStackTraceDepth=1000000 -Dfile.encoding=UTF-8").options(SMALL)
    }

    /// Adds JVM options, separated by spaces.
    pub fn options(mut self, options: &str) -> Self {
        self.options.extend(options.split_whitespace().map(str::to_owned));
        self
    }

    /// Leaves all sizes at the JVM's defaults, and gives the program the time to fill a large heap.
    pub fn full_size(mut self) -> Self {
        self.options.retain(|option| !SMALL.contains(option.as_str()));
        self.patience = 20 * PATIENCE;
        self
    }

    /// Takes the test programs from a copy.
    pub fn class_path(self, folder: PathBuf) -> Self {
        Self { class_path: Some(folder), ..self }
    }

    /// Runs the JVM through another program, such as `unshare`.
    pub fn through(mut self, wrapper: &[&str]) -> Self {
        self.wrapper = wrapper.iter().map(|&word| word.to_owned()).collect();
        self
    }

    /// Starts the JVM, and returns once its program has said that it is ready.
    pub fn start(self) -> RunningJvm {
        let (patience, mut jvm) = (self.patience, self.spawn());
        jvm.expect_within("ready", patience);
        // A wrapper may have forked.
        while let Some(child) = procfs::text(format!("/proc/{0}/task/{0}/children", jvm.id))
            .ok()
            .filter(|_| !jvm.has_libjvm())
            .and_then(|children| children.trim().parse().ok())
        {
            jvm.id = child;
        }
        jvm
    }

    /// Starts the JVM without waiting for it.
    pub fn spawn(self) -> RunningJvm {
        eprintln!("starting {} {} {}", self.jdk.name, self.options[4..].join(" "), self.program);
        let java = self.jdk.home.join("bin/java").to_string_lossy().into_owned();
        let mut words = self.wrapper.iter().chain([&java]);
        let mut command = Command::new(words.next().expect("a program"));
        command
            .args(words)
            .args(&self.options)
            .arg("-cp")
            .arg(self.class_path.unwrap_or_else(|| self.jdk.classes()))
            .args(self.program.split_whitespace());
        RunningJvm::spawn(self.jdk, command)
    }
}

impl RunningJvm {
    /// Starts any program that is or will be a JVM of `jdk`, so that rsa may trace it and it may dump core.
    pub fn spawn(jdk: &Jdk, mut command: Command) -> Self {
        let folder = tempfile::tempdir().expect("a temporary folder");
        // Some tests run the JVM as another user.
        std::fs::set_permissions(&folder, std::os::unix::fs::PermissionsExt::from_mode(0o755))
            .expect("a folder of our own");
        command
            .current_dir(&folder)
            .env("MALLOC_ARENA_MAX", "1")
            .env("LC_ALL", "C.UTF-8")
            .stdin(Stdio::piped())
            .stdout(Stdio::piped());
        let prepare = || {
            // Under Yama's default only an ancestor may trace. Without Yama this call fails, and is not needed.
            // SAFETY: the call takes no pointer.
            unsafe { libc::prctl(libc::PR_SET_PTRACER, libc::PR_SET_PTRACER_ANY) };
            nix::sys::prctl::set_pdeathsig(Signal::SIGKILL)?;
            let (_, most) = getrlimit(Resource::RLIMIT_CORE)?;
            Ok(setrlimit(Resource::RLIMIT_CORE, most, most)?)
        };
        // SAFETY: between fork and exec the closure only makes system calls.
        let mut child = unsafe { command.pre_exec(prepare) }.spawn().expect("the JVM starts");
        let (sender, lines) = mpsc::channel();
        let output = BufReader::new(child.stdout.take().expect("a pipe"));
        std::thread::spawn(move || {
            output
                .split(b'\n')
                .map_while(Result::ok)
                .try_for_each(|line| sender.send(String::from_utf8_lossy(&line).into_owned()))
        });
        Self {
            jdk: jdk.clone(),
            id: child.id() as i32,
            input: child.stdin.take().expect("a pipe"),
            child,
            lines,
            folder,
        }
    }

    fn has_libjvm(&self) -> bool {
        procfs::text(format!("/proc/{}/maps", self.id)).is_ok_and(|maps| maps.contains("libjvm"))
    }

    /// The process id, as an argument.
    pub fn pid(&self) -> String {
        self.id.to_string()
    }

    /// A path in the JVM's working folder, which is removed with it.
    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// Reads the program's output up to a line that starts with `word`, and returns the rest of that line.
    #[track_caller]
    pub fn expect(&self, word: &str) -> String {
        self.expect_within(word, PATIENCE)
    }

    #[track_caller]
    fn expect_within(&self, word: &str, patience: Duration) -> String {
        loop {
            let line =
                self.lines.recv_timeout(patience).unwrap_or_else(|error| panic!("the JVM did not say {word}: {error}"));
            match line.strip_prefix(word) {
                Some(rest) => return rest.trim().to_owned(),
                None => eprintln!("JVM: {line}"),
            }
        }
    }

    /// Gives the program a command without waiting for it.
    pub fn tell(&self, command: &str) {
        writeln!(&self.input, "{command}").expect("the JVM listens");
    }

    /// Gives the program a command, and returns its answer.
    #[track_caller]
    pub fn ask(&self, command: &str) -> String {
        self.tell(command);
        self.expect("done")
    }

    /// Runs rsa with the words of `line` on this JVM.
    pub fn rsa(&self, line: &str) -> Ran {
        rsa(line, self.pid())
    }

    /// Runs one of the JDK's own tools, given as a line in which `PID` stands for this JVM.
    #[track_caller]
    pub fn tool(&self, line: &str) -> String {
        let line = line.replace("PID", &self.pid());
        let mut words = line.split_whitespace();
        run(self.jdk.tool(words.next().expect("a tool")).args(words)).ok()
    }

    /// Runs a diagnostic command through the JDK's `jcmd`, and returns what follows the line with the process id.
    #[track_caller]
    pub fn jcmd(&self, command: &str) -> String {
        self.tool(&format!("jcmd PID {command}")).split_once('\n').unwrap_or_default().1.to_owned()
    }

    /// Sends a signal.
    pub fn signal(&self, signal: Signal) {
        kill(Pid::from_raw(self.id), signal).expect("the JVM exists");
    }

    /// The scheduler's letter for each thread.
    pub fn thread_states(&self) -> Vec<char> {
        let threads = procfs::ids_in(format!("/proc/{}/task", self.id)).unwrap_or_default();
        threads.into_iter().filter_map(|tid| Status::of(tid).ok()).map(|status| status.state()).collect()
    }

    /// Whether the JVM exists and none of its threads is stopped.
    pub fn runs(&self) -> bool {
        let states = self.thread_states();
        !states.is_empty() && !states.iter().any(|state| matches!(state, 'T' | 't'))
    }

    /// Waits until no thread runs. After a collection, threads of the JDK are busy with the references that it cleared.
    pub fn until_idle(&self) {
        let mut in_a_row = 0;
        eventually("the JVM is idle", || {
            in_a_row = if self.thread_states().contains(&'R') { 0 } else { in_a_row + 1 };
            in_a_row == 5
        });
    }

    /// Runs `work` with the JVM under SIGSTOP.
    pub fn while_stopped<T>(&self, work: impl FnOnce() -> T) -> T {
        let is_stopped = || self.thread_states().iter().all(|&state| matches!(state, 'T' | 'Z' | 'X'));
        self.signal(Signal::SIGSTOP);
        eventually("the JVM has stopped", is_stopped);
        let result = work();
        eventually("the JVM that was found stopped is still stopped", is_stopped);
        self.signal(Signal::SIGCONT);
        result
    }

    /// A core written by gdb.
    pub fn gdb_core(&self) -> PathBuf {
        run(Command::new("gcore").arg("-o").arg(self.path("gdb")).arg(self.pid())).ok();
        self.path(&format!("gdb.{}", self.id))
    }

    /// A core written by `rsa gcore` with these options.
    pub fn rsa_core(&self, options: &str) -> PathBuf {
        let path = self.path(&format!("rsa{options}.core"));
        std::fs::remove_file(&path).ok();
        self.rsa(&format!("gcore {options} -o {}", path.display())).ok();
        path
    }

    /// Whether the kernel writes cores into the working folder.
    pub fn kernel_writes_cores() -> bool {
        let is_allowed = getrlimit(Resource::RLIMIT_CORE).is_ok_and(|(_, most)| most == u64::MAX);
        is_allowed
            && procfs::text("/proc/sys/kernel/core_pattern")
                .is_ok_and(|pattern| pattern.starts_with("core") && !pattern.contains('/'))
    }

    /// Ends the JVM with a core written by the kernel or, where the system sends those elsewhere, by gdb.
    pub fn final_core(&mut self) -> PathBuf {
        if !Self::kernel_writes_cores() {
            return self.gdb_core();
        }
        self.signal(Signal::SIGABRT);
        self.signal(Signal::SIGCONT);
        self.core_left()
    }

    /// Waits for the JVM to die, and returns the core that it left.
    pub fn core_left(&mut self) -> PathBuf {
        // Waiting would close the program's input, and it could then exit before the signal is handled.
        let _input = self.child.stdin.take();
        self.wait();
        let is_core = |path: &PathBuf| path.file_name().is_some_and(|name| name.to_string_lossy().starts_with("core"));
        std::fs::read_dir(&self.folder)
            .expect("a folder")
            .flatten()
            .map(|entry| entry.path())
            .find(is_core)
            .expect("a core")
    }

    /// Waits for the JVM to end.
    pub fn wait(&mut self) -> std::process::ExitStatus {
        self.child.wait().expect("a child")
    }
}

impl Drop for RunningJvm {
    fn drop(&mut self) {
        if let Ok(None) = self.child.try_wait() {
            kill(Pid::from_raw(self.id), Signal::SIGKILL).ok();
            self.child.kill().and_then(|()| self.child.wait()).ok();
        }
        // A JVM that is killed leaves its counters and its socket behind.
        let user = nix::unistd::User::from_uid(nix::unistd::geteuid())
            .ok()
            .flatten()
            .map(|user| user.name)
            .unwrap_or_default();
        for name in [format!("hsperfdata_{user}/{}", self.id), format!(".java_pid{}", self.id)] {
            std::fs::remove_file(Path::new("/tmp").join(name)).ok();
        }
    }
}
