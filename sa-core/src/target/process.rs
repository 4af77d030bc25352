use super::procfs::{self, Status};
use super::{Mapping, Root};
use crate::elf::ElfFile;
use crate::memory::{Addr, Fault, Memory, Read, SharedMemory};
use crate::{Denial, Error, Result};
use nix::errno::Errno;
use nix::sys::uio::{RemoteIoVec, process_vm_readv};
use nix::unistd::Pid;
use std::fs::File;
use std::io::{self, IoSliceMut};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};

const CAP_SYS_PTRACE: u32 = 19;

/// A running process. Opening it does not stop it.
#[derive(Debug, Clone)]
pub struct Process {
    pid: i32,
    /// A thread that is alive. In a C program that embeds a JVM, the first thread may have ended.
    live_tid: i32,
    /// The ranges that have been read, if they are being recorded.
    record: Option<Arc<Mutex<Vec<Range<Addr>>>>>,
}

impl Process {
    /// The process with this process or thread id.
    pub fn open(id: i32) -> Result<Self> {
        let status = Status::of(id).map_err(|_| Error::NoProcess(id))?;
        let pid = status.value("Tgid", 0).ok_or(Error::NoProcess(id))?;
        let mut process = Self { pid, live_tid: pid, record: None };
        if !(id == pid && status.has_memory() || process.is_alive()) {
            let alive = |tid: &i32| Status::of(*tid).is_ok_and(|status| !status.is_dead());
            process.live_tid = process.thread_ids()?.into_iter().find(alive).ok_or(Error::Exited(pid))?;
        }
        Ok(process)
    }

    /// The process id, in rsa's own PID namespace.
    pub fn pid(&self) -> i32 {
        self.pid
    }

    /// The path of one of the process's entries in `/proc`.
    pub(crate) fn proc_path(&self, name: &str) -> PathBuf {
        format!("/proc/{}/{name}", self.live_tid).into()
    }

    /// The kernel's summary of the process.
    pub(crate) fn status(&self) -> Result<Status> {
        Status::of(self.live_tid).map_err(|cause| self.explain(cause))
    }

    /// Whether the process still exists.
    pub(crate) fn is_alive(&self) -> bool {
        // A kernel thread never had any memory.
        Status::of(self.live_tid).is_ok_and(|status| status.has_memory() || status.value("Kthread", 0) == Some(1))
    }

    /// The ids of all threads.
    pub(crate) fn thread_ids(&self) -> Result<Vec<i32>> {
        procfs::ids_in(format!("/proc/{}/task", self.pid)).map_err(|_| Error::Exited(self.pid))
    }

    /// The content of one of the process's entries in `/proc`.
    pub(crate) fn proc_file(&self, name: &str) -> Result<Vec<u8>> {
        std::fs::read(self.proc_path(name)).map_err(|cause| self.explain(cause))
    }

    /// The mappings as they are now.
    pub(crate) fn mappings(&self) -> Result<Vec<Mapping>> {
        Ok(procfs::parse_maps(&self.proc_file("maps")?))
    }

    /// The process's view of the file system.
    pub(crate) fn root(&self) -> Option<Root> {
        Root::open(&self.proc_path("root")).ok()
    }

    /// The memory as it is at each read.
    pub(crate) fn memory(&self) -> Arc<SharedMemory> {
        Arc::new(self.clone())
    }

    /// The same process, which notes all that is read of its memory.
    pub(crate) fn recording(&self) -> Self {
        Self { record: Some(Arc::default()), ..self.clone() }
    }

    pub(crate) fn recorded(&self) -> Vec<Range<Addr>> {
        self.record.iter().flat_map(|record| record.lock().unwrap_or_else(PoisonError::into_inner).clone()).collect()
    }

    fn copy(&self, at: Addr, buffer: &mut [u8]) -> nix::Result<usize> {
        let remote = RemoteIoVec { base: at.0 as usize, len: buffer.len() };
        process_vm_readv(Pid::from_raw(self.live_tid), &mut [IoSliceMut::new(buffer)], &[remote])
    }

    /// Fails with the reason if the kernel does not let rsa read the memory.
    pub(crate) fn check_access(&self) -> Result<()> {
        // The kernel checks the permission before the address.
        match self.copy(Addr::NULL, &mut [0]) {
            Err(cause @ (Errno::EPERM | Errno::ENOSYS)) => Err(self.explain(cause.into())),
            _ => Ok(()),
        }
    }

    /// The file behind a library's first mapping, if the same build can still be opened.
    pub(super) fn library_file(&self, mapping: &Mapping) -> Option<ElfFile> {
        let verified =
            |file: File| ElfFile::open(&file).filter(|library| library.is_mapped_at(self, mapping.range.start));
        // This link works for a deleted file too, but only with CAP_SYS_ADMIN.
        let link = self.proc_path(&format!("map_files/{:x}-{:x}", mapping.range.start.0, mapping.range.end.0));
        self.root()
            .and_then(|root| verified(root.file(mapping.file_path()).ok()?))
            .or_else(|| verified(File::open(link).ok()?))
    }

    pub(crate) fn explain(&self, cause: io::Error) -> Error {
        match cause.kind() {
            _ if !self.is_alive() => Error::Exited(self.pid),
            io::ErrorKind::PermissionDenied | io::ErrorKind::Unsupported => {
                Error::Denied { pid: self.pid, denial: self.denial() }
            }
            _ => Error::Io { what: format!("cannot read process {}", self.pid), cause },
        }
    }

    fn denial(&self) -> Denial {
        let (Ok(own), Ok(theirs)) = (Status::read(Path::new("/proc/self/status")), Status::of(self.live_tid)) else {
            return Denial::Policy;
        };
        let yama = procfs::text("/proc/sys/kernel/yama/ptrace_scope").ok().and_then(|scope| scope.trim().parse().ok());
        let capable = own.mask("CapEff") >> CAP_SYS_PTRACE & 1 != 0;
        let filtered = own.value("Seccomp", 0).unwrap_or(0) != 0 && std::fs::metadata(self.proc_path("root")).is_ok();
        Denial::infer(
            own.owner().unwrap_or_default(),
            theirs.owner().unwrap_or_default(),
            capable,
            yama.unwrap_or(0),
            filtered,
        )
    }
}

impl Denial {
    /// Follows the order of the kernel's checks in ptrace(2), "Ptrace access mode checking".
    fn infer(own: (u32, u32), theirs: (u32, u32), capable: bool, yama_scope: u8, filtered: bool) -> Self {
        match yama_scope {
            3 => Self::YamaNever,
            _ if capable => Self::Policy,
            _ if own != theirs && own.0 != 0 => Self::OtherUser { uid: theirs.0, gid: theirs.1 },
            1 if own == theirs => Self::YamaDescendants,
            0 if own == theirs && filtered => Self::Policy,
            _ => Self::Capability,
        }
    }
}

impl Memory for Process {
    fn read(&self, at: Addr, buffer: &mut [u8]) -> Read<()> {
        if let Some(record) = &self.record {
            record.lock().unwrap_or_else(PoisonError::into_inner).push(at..at + buffer.len() as u64);
        }
        match self.copy(at, buffer).unwrap_or(0) {
            copied if copied == buffer.len() => Ok(()),
            copied => Err(Fault::Unreadable(at + copied as u64)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_denial_names_the_check_that_failed() {
        let (root, user, other) = ((0, 0), (1000, 1000), (7, 8));
        assert_eq!(Denial::infer(user, other, false, 1, false), Denial::OtherUser { uid: 7, gid: 8 });
        assert_eq!(Denial::infer(user, user, false, 1, false), Denial::YamaDescendants);
        assert_eq!(Denial::infer(user, user, false, 2, false), Denial::Capability);
        assert_eq!(Denial::infer(root, user, false, 0, true), Denial::Capability);
        assert_eq!(Denial::infer(root, user, true, 3, false), Denial::YamaNever);
        assert_eq!(Denial::infer(root, user, true, 0, false), Denial::Policy);
    }
}
