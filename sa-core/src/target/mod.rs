//! The two back ends: a running process, and an ELF core file laid over the libraries that it had mapped.

pub(crate) mod cgroup;
mod core_file;
mod core_notes;
mod files;
mod pause;
mod process;
// For rsa's own command line and tests.
#[doc(hidden)]
pub mod procfs;
mod registers;
mod unpack;

pub use core_file::CoreFile;
pub(crate) use core_file::PN_XNUM;
pub(crate) use core_notes::{Capture, CapturedThread, FatalSignal, ProcessNotes, encode_notes};
pub(crate) use files::Root;
pub use files::SearchPaths;
pub(crate) use pause::Pause;
pub use pause::release_all;
pub use process::Process;
pub(crate) use registers::Register;
pub use registers::Registers;
pub(crate) use unpack::write_sparse;

use crate::Result;
use crate::elf::{ElfFile, Image, SymbolTable};
use crate::memory::{Addr, SharedMemory};
use std::ffi::OsStr;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

/// One range of the target's address space.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct Mapping {
    /// The addresses.
    pub range: Range<Addr>,
    /// The permissions as `/proc/PID/maps` shows them, such as `r-xp`. A core does not record the last letter.
    pub permissions: [u8; 4],
    /// The offset in the file.
    pub offset: u64,
    /// The major and minor number of the file's device.
    pub device: (u32, u32),
    /// The file's inode.
    pub inode: u64,
    /// The file, a name such as `[vdso]`, or nothing.
    pub path: PathBuf,
}

impl Mapping {
    /// The path without the mark that the kernel adds once the file is unlinked.
    pub fn file_path(&self) -> &Path {
        let path = self.path.as_os_str().as_bytes();
        Path::new(OsStr::from_bytes(path.strip_suffix(b" (deleted)").unwrap_or(path)))
    }

    /// The last part of the path, for people to read.
    pub fn file_name(&self) -> String {
        self.file_path().file_name().unwrap_or_default().to_string_lossy().into_owned()
    }

    /// Whether a file, which may be a deleted or an in-memory one, is behind the mapping.
    pub fn is_file(&self) -> bool {
        self.path.is_absolute()
    }

    /// Whether this may be the start of a library.
    pub fn may_start_image(&self) -> bool {
        self.offset == 0 && self.permissions[0] == b'r' && (self.is_file() || self.path == Path::new("[vdso]"))
    }

    /// Whether this is part of a JVM's main library.
    pub fn is_libjvm(&self) -> bool {
        self.file_path().ends_with("libjvm.so")
    }

    /// Whether this shows that the JVM is OpenJ9, which has a `libjvm.so` too.
    pub fn is_openj9(&self) -> bool {
        self.file_path().file_name().is_some_and(|name| name.as_bytes().starts_with(b"libj9vm"))
    }

    /// Whether this is part of a class data sharing archive.
    pub fn is_class_archive(&self) -> bool {
        self.file_path().extension().is_some_and(|extension| extension == "jsa")
    }
}

/// The mapping that holds `at`, among mappings in address order.
pub(crate) fn mapping_at(mappings: &[Mapping], at: Addr) -> Option<&Mapping> {
    mappings
        .get(mappings.partition_point(|mapping| mapping.range.end <= at))
        .filter(|mapping| mapping.range.start <= at)
}

/// A thread as the kernel knows it.
#[derive(Debug, Clone)]
pub(crate) struct OsThread {
    /// The id, in rsa's own PID namespace or in that of whatever wrote the core.
    pub tid: i32,
    /// The registers, unless the thread could not be stopped.
    pub registers: Option<Registers>,
}

/// The name of a signal, such as `SIGSEGV`.
pub fn signal_name(number: i32) -> String {
    nix::sys::signal::Signal::try_from(number).map_or_else(|_| format!("signal {number}"), |signal| signal.to_string())
}

/// What rsa reads.
pub enum Target {
    /// A running process.
    Process(Process),
    /// A core file.
    Core(Box<CoreFile>),
}

impl Target {
    /// The process with this process or thread id.
    pub fn process(id: i32) -> Result<Self> {
        Process::open(id).map(Self::Process)
    }

    /// The core file at `path`, which may be compressed.
    pub fn core(path: &Path, search: &SearchPaths) -> Result<Self> {
        CoreFile::open(path, search).map(|core| Self::Core(core.into()))
    }

    /// How messages call the target.
    pub(crate) fn name(&self) -> String {
        match self {
            Self::Process(process) => format!("process {}", process.pid()),
            Self::Core(core) => format!("the process in {}", core.path().display()),
        }
    }

    /// The process, unless this is a core.
    pub fn as_process(&self) -> Option<&Process> {
        if let Self::Process(process) = self { Some(process) } else { None }
    }

    /// The core, unless this is a process.
    pub fn as_core(&self) -> Option<&CoreFile> {
        if let Self::Core(core) = self { Some(core) } else { None }
    }

    /// Whether this is a core that holds only what a thread dump needs.
    pub(crate) fn lacks_heap(&self) -> bool {
        self.as_core().and_then(CoreFile::capture).is_some_and(|capture| capture.threads_only)
    }

    /// The process id, or 0 for a core that has lost its notes.
    pub fn pid(&self) -> i32 {
        match self {
            Self::Process(process) => process.pid(),
            Self::Core(core) => core.pid(),
        }
    }

    /// The memory as it is now. A process goes on changing it.
    pub(crate) fn memory(&self) -> Arc<SharedMemory> {
        match self {
            Self::Process(process) => process.memory(),
            Self::Core(core) => core.memory(),
        }
    }

    /// The mappings as they are now, in address order.
    pub(crate) fn mappings(&self) -> Result<Vec<Mapping>> {
        match self {
            Self::Process(process) => process.mappings(),
            Self::Core(core) => Ok(core.mappings().to_vec()),
        }
    }

    /// The full symbol table of a library, from its file or from a debug file with its build id.
    pub(crate) fn symbol_table(&self, mapping: &Mapping, image: &Image) -> Option<SymbolTable> {
        let memory = self.memory();
        let library = match self {
            Self::Process(process) => process.library_file(mapping),
            Self::Core(core) => core.library_file(mapping),
        };
        library.and_then(|file| file.symbols(image.bias)).or_else(|| {
            let build_id = image.build_id(&*memory)?;
            let (folder, name) = build_id.split_at_checked(2)?;
            let path = PathBuf::from(format!("/usr/lib/debug/.build-id/{folder}/{name}.debug"));
            let target_root = match self {
                Self::Process(process) => process.root(),
                Self::Core(core) => core.sysroot(),
            };
            [target_root, Root::open(Path::new("/")).ok()].into_iter().flatten().find_map(|root| {
                let file = ElfFile::open(&root.file(&path).ok()?)?;
                (file.build_id()? == build_id).then(|| file.symbols(image.bias))?
            })
        })
    }
}
