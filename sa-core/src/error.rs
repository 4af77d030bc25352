use crate::memory::Fault;
use std::io;
use std::path::PathBuf;

/// Why there is no answer. Each message gives the cause and, where there is one, the next step.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each variant's message is its description")]
pub enum Error {
    #[error(
        "there is no process {0}\nhelp: `rsa jps` lists the JVMs; a core file whose name is a number is written ./{0}"
    )]
    NoProcess(i32),
    #[error("process {0} has exited\nhelp: if it left a core file, give rsa that")]
    Exited(i32),
    #[error("cannot read process {pid}: {denial}")]
    Denied { pid: i32, denial: Denial },
    #[error(
        "{0} is not a HotSpot JVM: it has not loaded libjvm.so\nhelp: `rsa jps` lists the JVMs; if this one has just been started, try again"
    )]
    NotJvm(String),
    #[error("{0} is an OpenJ9 JVM, and rsa reads only HotSpot\nhelp: use OpenJ9's own jcmd, or jdmpview for a core")]
    OpenJ9(String),
    #[error(
        "{0} is a GraalVM native image, and rsa reads only HotSpot\nhelp: use gdb, or build the image with --enable-monitoring"
    )]
    NativeImage(String),
    #[error("{0} is a JVM that is still starting\nhelp: try again in a moment")]
    Starting(String),
    #[error("{}: {cause}\nhelp: TARGET is a process id or the path of a core file", path.display())]
    NotCore { path: PathBuf, cause: String },
    #[error("{} is a core of another architecture ({machine}), and rsa reads only x86-64\nhelp: use the jhsdb of the JDK that it ran", path.display())]
    Architecture { path: PathBuf, machine: String },
    #[error(
        "the core does not hold all of {file}, and {search}\nhelp: give that JDK with --java-home DIR, or the root of its machine or image with --sysroot DIR"
    )]
    FileNeeded { file: String, search: String },
    #[error(
        "{truncation}, and what is left gives no answer\nhelp: copy the core again; if it was written short, raise `ulimit -c` or systemd-coredump's size limits"
    )]
    Truncated { truncation: String },
    #[error("the JVM's exported tables cannot be read: {0}")]
    Tables(#[from] vmstructs::Error),
    #[error("{what}: {cause}")]
    Io { what: String, cause: io::Error },
    #[error(transparent)]
    Fault(#[from] Fault),
    /// The request cannot be met for this target, for the reason given.
    #[error("{0}")]
    Refused(String),
}

/// Why the kernel does not let rsa trace a process.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[allow(missing_docs, reason = "each variant's message is its description")]
pub enum Denial {
    #[error("it belongs to another user or group (uid {uid}, gid {gid})")]
    OtherUser { uid: u32, gid: u32 },
    #[error("kernel.yama.ptrace_scope is 1, which lets only a process's ancestors trace it")]
    YamaDescendants,
    #[error("kernel.yama.ptrace_scope is 3, which forbids all tracing until the next boot, even for root")]
    YamaNever,
    #[error("rsa lacks the CAP_SYS_PTRACE capability (in Docker, add --cap-add SYS_PTRACE)")]
    Capability,
    #[error("a seccomp filter or a security module such as AppArmor or SELinux forbids ptrace")]
    Policy,
}

/// The outcome of a whole request.
pub type Result<T> = std::result::Result<T, Error>;

/// Says what was being done when an I/O error happened.
pub trait Doing<T> {
    /// Wraps the error with `what`, such as "cannot write dump.hprof".
    fn doing(self, what: impl FnOnce() -> String) -> Result<T>;
}

impl<T, E: Into<io::Error>> Doing<T> for std::result::Result<T, E> {
    fn doing(self, what: impl FnOnce() -> String) -> Result<T> {
        self.map_err(|cause| Error::Io { what: what(), cause: cause.into() })
    }
}
