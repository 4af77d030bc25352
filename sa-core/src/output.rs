//! Files that appear under their name only when they are whole.

use crate::target::Root;
use crate::{Doing, Error, Result};
use nix::fcntl::{AT_FDCWD, AtFlags};
use std::fs::{File, OpenOptions};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};
use tempfile::TempPath;

/// The temporary names of unfinished files, on file systems that cannot hold a file without a name.
static UNFINISHED: Mutex<Vec<PathBuf>> = Mutex::new(Vec::new());

/// Removes all unfinished files. Call it before a signal ends the program.
pub fn discard_unfinished() {
    UNFINISHED
        .lock()
        .unwrap_or_else(PoisonError::into_inner)
        .drain(..)
        .for_each(|path| drop(std::fs::remove_file(path)));
}

/// An empty file that is removed when this is dropped, or by [`discard_unfinished`].
pub(crate) struct Temporary(PathBuf);

impl Temporary {
    pub fn create(path: &Path) -> std::io::Result<Self> {
        let mut unfinished = UNFINISHED.lock().unwrap_or_else(PoisonError::into_inner);
        OpenOptions::new().write(true).create_new(true).mode(0o600).open(path)?;
        unfinished.push(path.into());
        Ok(Self(path.into()))
    }
}

impl Drop for Temporary {
    fn drop(&mut self) {
        std::fs::remove_file(&self.0).ok();
        UNFINISHED.lock().unwrap_or_else(PoisonError::into_inner).retain(|path| *path != self.0);
    }
}

/// A file that only its owner can read. Unless it is finished, nothing of it stays.
pub struct OutputFile {
    file: File,
    path: PathBuf,
    may_replace: bool,
    temporary: Option<TempPath>,
}

impl OutputFile {
    /// Starts the file that will be at `path`.
    pub fn create(path: &Path, may_replace: bool) -> Result<Self> {
        if let Ok(existing) = path.symlink_metadata()
            && !(may_replace && existing.is_file())
        {
            let help = if existing.is_file() {
                "remove it, or choose another name"
            } else {
                "give the name of a new, regular file"
            };
            return Err(Error::Refused(format!("{} exists\nhelp: {help}", path.display())));
        }
        // A file without a name vanishes even if rsa is killed. NFS, among others, has no such files.
        let unnamed =
            OpenOptions::new().read(true).write(true).mode(0o600).custom_flags(libc::O_TMPFILE).open(folder_of(path));
        let (file, temporary) = match unnamed {
            Ok(file) => (file, None),
            Err(_) => {
                let mut unfinished = UNFINISHED.lock().unwrap_or_else(PoisonError::into_inner);
                let (file, name) = temporary_name()
                    .tempfile_in(folder_of(path))
                    .doing(|| format!("cannot create {}", path.display()))?
                    .into_parts();
                unfinished.push(name.to_path_buf());
                (file, Some(name))
            }
        };
        Ok(Self { file, path: path.into(), may_replace, temporary })
    }

    /// The open file.
    pub fn file(&self) -> &File {
        &self.file
    }

    /// Where the file will be.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// The folder that it will be in.
    pub(crate) fn folder(&self) -> &Path {
        folder_of(&self.path)
    }

    /// Says which file an error is about.
    pub fn writing<T>(&self, outcome: std::io::Result<T>) -> Result<T> {
        outcome.doing(|| format!("cannot write {}", self.path.display()))
    }

    /// Gives the file its name.
    pub fn finish(mut self) -> Result<()> {
        let link = |name: &Path| {
            Ok(nix::unistd::linkat(AT_FDCWD, &Root::path_of(&self.file), AT_FDCWD, name, AtFlags::AT_SYMLINK_FOLLOW)?)
        };
        let outcome = match (self.temporary.take(), self.may_replace) {
            (None, false) => link(&self.path),
            (None, true) => {
                temporary_name().make_in(self.folder(), link).and_then(|linked| Ok(linked.persist(&self.path)?))
            }
            (Some(name), false) => name.persist_noclobber(&self.path).map_err(Into::into),
            (Some(name), true) => name.persist(&self.path).map_err(Into::into),
        };
        self.writing(outcome)
    }
}

fn temporary_name() -> tempfile::Builder<'static, 'static> {
    let mut builder = tempfile::Builder::new();
    builder.prefix(".rsa-unfinished-");
    builder
}

fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."))
}
