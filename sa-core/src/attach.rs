//! The client of HotSpot's dynamic attach, by which a JVM that still answers can be asked to do something.
//!
//! The JVM listens on a socket in its own `/tmp`. It starts to once it gets SIGQUIT and finds a trigger file there.

use crate::output::Temporary;
use crate::perfdata::shared_counters;
use crate::target::{Process, Root, Target, cgroup, procfs};
use crate::vm::Jvm;
use crate::{Doing, Error, Result};
use nix::sys::signal::{Signal, kill};
use nix::sys::socket::{AddressFamily, SockFlag, SockType, UnixAddr, connect, socket};
use nix::sys::socket::{getsockopt, sockopt::PeerCredentials};
use nix::unistd::{Pid, getegid, geteuid};
use serde::Serialize;
use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::time::{Duration, Instant};

/// The operations that a JVM has.
pub const OPERATIONS: [&str; 10] = [
    "agentProperties",
    "datadump",
    "dumpheap",
    "load",
    "properties",
    "threaddump",
    "inspectheap",
    "setflag",
    "printflag",
    "jcmd",
];
/// Version 1 of the protocol, which every JDK speaks, has exactly this many arguments of at most this length.
pub const ARGUMENT_COUNT: usize = 3;
const MAX_ARGUMENT_BYTES: usize = 1024;
const MAX_REPLY_BYTES: u64 = 1 << 30;
const LISTENER_PATIENCE: Duration = Duration::from_secs(5);
const POLL: Duration = Duration::from_micros(200);

/// What the JVM answered.
#[derive(Debug, Clone, Serialize)]
pub struct Reply {
    /// The JVM's own status, which is 0 even for some failures.
    pub code: i32,
    /// Whether the operation did what it was asked to.
    pub succeeded: bool,
    /// The text, with any bytes that are not UTF-8 replaced.
    pub output: String,
}

/// How long the JVM gets to answer, unless the caller says otherwise.
pub fn default_patience(operation: &str, first_argument: &str) -> Duration {
    Duration::from_secs(match operation {
        "dumpheap" | "inspectheap" => 600,
        "jcmd" if first_argument.starts_with("GC.heap_dump") || first_argument.starts_with("GC.class_histogram") => 600,
        "jcmd" if !first_argument.starts_with("Thread.print") => 60,
        "load" => 60,
        _ => 10,
    })
}

/// Asks the JVM in `process` for one operation.
///
/// If the JVM does not listen yet, `before_trigger` runs before a file is made that
/// [`discard_unfinished`](crate::output::discard_unfinished) should remove on a signal.
pub fn request(
    process: &Process,
    operation: &str,
    arguments: &[&[u8]],
    patience: Duration,
    before_trigger: fn(),
) -> Result<Reply> {
    if arguments.len() > ARGUMENT_COUNT
        || arguments.iter().any(|argument| argument.len() > MAX_ARGUMENT_BYTES || argument.contains(&0))
    {
        return Err(Error::Refused(format!(
            "dynamic attach takes at most {ARGUMENT_COUNT} arguments of at most {MAX_ARGUMENT_BYTES} bytes each"
        )));
    }
    let padded = arguments.iter().copied().chain(std::iter::repeat(&b""[..])).take(ARGUMENT_COUNT);
    let message: Vec<u8> = [b"1", operation.as_bytes()]
        .into_iter()
        .chain(padded)
        .flat_map(|part| part.iter().copied().chain([0]))
        .collect();
    let mut socket = Attacher::new(process)?.connect(patience.min(LISTENER_PATIENCE), before_trigger)?;
    let mut answer = Vec::with_capacity(8 << 10);
    let exchange = socket
        .set_read_timeout(Some(patience.max(POLL)))
        .and_then(|()| socket.write_all(&message))
        .and_then(|()| socket.take(MAX_REPLY_BYTES).read_to_end(&mut answer));
    if exchange.as_ref().is_err_and(|error| error.kind() == io::ErrorKind::WouldBlock) {
        return Err(silent(
            process,
            &format!(
                "has not answered in {patience:?}, and may still carry out the request later; --wait allows it longer"
            ),
        ));
    }
    exchange.doing(|| format!("cannot talk to process {}", process.pid()))?;
    Reply::parse(operation, arguments.first().copied().unwrap_or_default(), &String::from_utf8_lossy(&answer))
        .ok_or_else(|| silent(process, "has closed the connection without an answer"))
}

/// A plain connect would wait for ever once a JVM that is stuck has a full backlog.
fn connect_at_once(path: &Path) -> io::Result<UnixStream> {
    let socket = socket(AddressFamily::Unix, SockType::Stream, SockFlag::SOCK_CLOEXEC | SockFlag::SOCK_NONBLOCK, None)?;
    connect(socket.as_raw_fd(), &UnixAddr::new(path)?)?;
    let stream = UnixStream::from(socket);
    stream.set_nonblocking(false).map(|()| stream)
}

fn silent(process: &Process, how: &str) -> Error {
    Error::Refused(format!(
        "the JVM in process {0} {how}\nhelp: `rsa jstack -F {0}` and the other commands with -F need no answer from it",
        process.pid()
    ))
}

impl Reply {
    fn parse(operation: &str, first_argument: &[u8], answer: &str) -> Option<Self> {
        let (code, output) = answer.split_once('\n')?;
        let code = code.parse().ok()?;
        // An agent's own status is the text. Where it could not be loaded at all, the text says why.
        let has_loaded = || output.trim().trim_start_matches("return code: ") == "0";
        let is_done = match operation {
            "load" => has_loaded(),
            "dumpheap" => output.contains("Heap dump file created"),
            "jcmd" if first_argument.starts_with(b"GC.heap_dump") => output.contains("Heap dump file created"),
            // These print only what has gone wrong.
            "jcmd" if first_argument.starts_with(b"VM.set_flag") => output.trim().is_empty(),
            "jcmd" if first_argument.starts_with(b"JVMTI.agent_load") => output.trim().is_empty() || has_loaded(),
            "printflag" => output.starts_with("-XX:"),
            _ => true,
        };
        Some(Self { code, succeeded: code == 0 && is_done, output: output.into() })
    }
}

struct Attacher<'p> {
    process: &'p Process,
    /// The JVM's own `/tmp`.
    folder: File,
    inner_pid: i32,
    owner: (u32, u32),
}

impl<'p> Attacher<'p> {
    fn new(process: &'p Process) -> Result<Self> {
        let status = process.status()?;
        if status.is_stopped() || cgroup::is_frozen(process) {
            let state = if status.is_stopped() { "stopped" } else { "frozen" };
            return Err(silent(process, &format!("is {state}, so it cannot answer")));
        }
        let folder =
            Root::open(&process.proc_path("root")).map_err(|cause| process.explain(cause))?.locate(Path::new("/tmp"));
        let folder = folder
            .doing(|| format!("cannot open /tmp of process {}, where its attach socket would be", process.pid()))?;
        let inner_pid = status.values("NStgid").last().and_then(|id| id.parse().ok()).unwrap_or(process.pid());
        Ok(Self { process, folder, inner_pid, owner: status.owner().ok_or(Error::Exited(process.pid()))? })
    }

    /// Runs `work` as the JVM's user, which alone the JVM accepts. Only one thread changes its identity.
    fn as_owner<T: Send>(&self, work: impl FnOnce() -> io::Result<T> + Send) -> io::Result<T> {
        if self.owner == (geteuid().as_raw(), getegid().as_raw()) {
            return work();
        }
        let switched = || {
            for (call, id) in [(libc::SYS_setresgid, self.owner.1), (libc::SYS_setresuid, self.owner.0)] {
                // SAFETY: the calls take no pointer. Unlike the C library's, they change only this thread, which ends.
                nix::errno::Errno::result(unsafe { libc::syscall(call, -1, id, -1) })?;
            }
            work()
        };
        std::thread::scope(|scope| {
            scope.spawn(switched).join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
        })
    }

    /// The connection, if the JVM listens.
    fn try_connect(&self) -> Result<Option<UnixStream>> {
        let (pid, name) = (self.process.pid(), format!(".java_pid{}", self.inner_pid));
        let Ok(entry) = Root::open(&Root::path_of(&self.folder)).and_then(|folder| folder.locate(Path::new(&name)))
        else {
            return Ok(None);
        };
        let foreign = |whose: String| {
            Error::Refused(format!(
                "/tmp/{name} of process {pid} {whose}, so rsa does not use it\nhelp: remove it, or use -F"
            ))
        };
        let metadata = entry.metadata().doing(|| format!("cannot examine /tmp/{name}"))?;
        if !metadata.file_type().is_socket() || metadata.uid() != self.owner.0 {
            return Err(foreign(format!("is not a socket of the JVM's user (its owner is uid {})", metadata.uid())));
        }
        let socket = match self.as_owner(|| connect_at_once(&Root::path_of(&entry))) {
            Err(cause) if cause.kind() == io::ErrorKind::WouldBlock => {
                return Err(silent(self.process, "has not yet taken the earlier requests"));
            }
            // An earlier JVM with the same id has left it.
            Err(cause) if cause.kind() == io::ErrorKind::ConnectionRefused => return Ok(None),
            socket => socket.map_err(|cause| self.process.explain(cause))?,
        };
        let listener = getsockopt(&socket, PeerCredentials).doing(|| format!("cannot examine /tmp/{name}"))?.pid();
        if listener == pid {
            Ok(Some(socket))
        } else {
            Err(foreign(format!("is served by another process ({listener})")))
        }
    }

    fn connect(&self, patience: Duration, before_trigger: fn()) -> Result<UnixStream> {
        let process = self.process;
        if let Some(socket) = self.try_connect()? {
            return Ok(socket);
        }
        self.check_signal_is_safe()?;
        before_trigger();
        let path = Root::path_of(&self.folder).join(format!(".attach_pid{}", self.inner_pid));
        let _trigger = match self.as_owner(|| Temporary::create(&path)) {
            // Another client is at the same point, and will remove its own file.
            Err(cause) if cause.kind() == io::ErrorKind::AlreadyExists => None,
            trigger => Some(
                trigger.doing(|| format!("cannot create the attach trigger in /tmp of process {}", process.pid()))?,
            ),
        };
        kill(Pid::from_raw(process.pid()), Signal::SIGQUIT).map_err(|cause| process.explain(cause.into()))?;
        let deadline = Instant::now() + patience;
        while Instant::now() < deadline && process.is_alive() {
            std::thread::sleep(POLL);
            if let Some(socket) = self.try_connect()? {
                return Ok(socket);
            }
        }
        Err(silent(process, &format!("has not started to listen in {patience:?}")))
    }

    fn has_running_jvm(&self) -> bool {
        let is_dispatcher =
            |tid: &i32| procfs::thread_name(self.process.pid(), *tid).is_some_and(|name| name == "Signal Dispatch");
        self.process.thread_ids().unwrap_or_default().iter().any(is_dispatcher)
            || Jvm::open(Target::Process(self.process.clone())).is_ok()
    }

    /// SIGQUIT ends any process that has no handler for it.
    fn check_signal_is_safe(&self) -> Result<()> {
        let (process, mappings) = (self.process, self.process.mappings()?);
        if !mappings.iter().any(|mapping| mapping.is_libjvm()) || mappings.iter().any(|mapping| mapping.is_openj9()) {
            return Err(crate::vm::not_hotspot(format!("process {}", process.pid()), &mappings));
        }
        let counters = shared_counters(process, &mappings).unwrap_or_default();
        let command_line = process.proc_file("cmdline")?;
        let options = counters
            .text("java.rt.vmArgs")
            .unwrap_or_default()
            .split(' ')
            .map(str::as_bytes)
            .chain(command_line.split(|&byte| byte == 0));
        // With these options a handler is not the JVM's.
        let reduces_signals =
            options.into_iter().any(|option| option == b"-Xrs" || option == b"-XX:+ReduceSignalUsage");
        let has_handler = process.status()?.mask("SigCgt") >> (libc::SIGQUIT - 1) & 1 != 0;
        match counters.text("sun.rt.jvmCapabilities") {
            Some(capabilities) if capabilities.starts_with('0') => {
                Err(silent(process, "does not allow dynamic attach (-XX:+DisableAttachMechanism)"))
            }
            _ if reduces_signals || !has_handler => Err(silent(
                process,
                "has no handler for SIGQUIT (it is still starting, runs with -Xrs, or a library has reset the handler), so the attach handshake would kill it",
            )),
            // A program can load libjvm and have a handler of its own, as Go's have, which exits.
            _ if counters.counters.is_empty() && !self.has_running_jvm() => {
                Err(silent(process, "has not been seen to run, so the attach handshake could kill the process"))
            }
            _ => Ok(()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn failures_that_the_jvm_reports_with_status_zero_are_failures() {
        let succeeded =
            |operation: &str, answer: &str| Reply::parse(operation, b"", answer).map(|reply| reply.succeeded);
        assert_eq!(
            [succeeded("load", "0\n0\n"), succeeded("load", "0\nreturn code: 0\n"), succeeded("threaddump", "0\n")],
            [Some(true); 3]
        );
        assert_eq!(
            [
                succeeded("load", "0\nreturn code: -1\n"),
                succeeded("dumpheap", "0\nFile exists\n"),
                succeeded("jcmd", "-1\nno\n")
            ],
            [Some(false); 3]
        );
        assert_eq!(succeeded("jcmd", ""), None);
        let command = |line: &str, answer: &str| Reply::parse("jcmd", line.as_bytes(), answer).unwrap().succeeded;
        assert!(command("VM.set_flag A 1", "0\n") && command("JVMTI.agent_load a", "0\nreturn code: 0\n"));
        assert!(
            !command("VM.set_flag A 1", "0\nflag A does not exist\n")
                && !command("JVMTI.agent_load a", "0\nreturn code: -1\n")
        );
    }
}
