//! The copy of a process that a debugger reads, so that the process itself can run on.

use crate::gcore::{Extent, WrittenCore};
use crate::output::OutputFile;
use crate::target::{Process, Root};
use crate::vm::{Options, Report};
use crate::{Doing, Error, Result};
use std::path::{Path, PathBuf};

/// A core that only its owner can read, and of which nothing stays once it is dropped.
pub struct PrivateCore(OutputFile);

impl PrivateCore {
    /// Writes a core of `process` in `folder`, if there is room for it.
    pub fn write(process: &Process, options: &Options, folder: &Path) -> Result<Report<Self>> {
        let space = nix::sys::statvfs::statvfs(folder)
            .doing(|| format!("cannot use the temporary directory {}", folder.display()))?;
        let (needed, free) =
            (WrittenCore::estimate(process)?, space.blocks_available().saturating_mul(space.fragment_size()));
        if needed > free {
            return Err(Error::Refused(format!(
                "a core of process {} needs about {} MB, and {} has {} MB free\nhelp: set TMPDIR to a folder with more room",
                process.pid(),
                needed >> 20,
                folder.display(),
                free >> 20
            )));
        }
        let file = OutputFile::create(&folder.join(format!("rsa-jdwp-{}.core", std::process::id())), false)?;
        Ok(WrittenCore::write(process, options, Extent::Full, &file)?.map(|_| Self(file)))
    }

    /// A path by which this process can open the core.
    pub fn path(&self) -> PathBuf {
        Root::path_of(self.0.file())
    }
}
