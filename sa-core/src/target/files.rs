//! Opens the target's files without letting its paths lead anywhere else.

use nix::errno::Errno;
use nix::fcntl::{OFlag, open, openat, readlinkat};
use nix::sys::stat::Mode;
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, AsRawFd};
use std::path::{Component, Path, PathBuf};

/// The kernel's own limit for one path.
const MAX_LINKS: u32 = 40;

/// Where to look for the files that a core had mapped, besides their original paths.
#[derive(Debug, Clone, Default)]
pub struct SearchPaths {
    /// A copy of the root of the machine or image that the JVM ran in.
    pub sysroot: Option<PathBuf>,
    /// A copy of the JDK.
    pub java_home: Option<PathBuf>,
}

/// A folder that stands for `/`: no `..` and no symbolic link leads out of it.
#[derive(Debug)]
pub struct Root(File);

impl Root {
    /// The root at `path`, such as `/proc/PID/root`.
    pub fn open(path: &Path) -> io::Result<Self> {
        Ok(Self(open(path, OFlag::O_PATH | OFlag::O_DIRECTORY | OFlag::O_CLOEXEC, Mode::empty())?.into()))
    }

    /// A handle that names the entry at `path` without opening it, so a device or a FIFO does nothing.
    ///
    /// `openat2` could do this, but only from Linux 5.6, and JDK 8 often runs on older kernels.
    pub fn locate(&self, path: &Path) -> io::Result<File> {
        let mut walked: Vec<File> = Vec::new();
        let mut rest = path.to_owned();
        let mut links = 0;
        loop {
            let mut components = rest.components();
            let Some(component) = components.next() else {
                return walked.pop().map_or_else(|| self.0.try_clone(), Ok);
            };
            let mut remaining = components.as_path().to_owned();
            match component {
                Component::RootDir => walked.clear(),
                Component::ParentDir => drop(walked.pop()),
                Component::Normal(name) => {
                    let flags = OFlag::O_PATH | OFlag::O_NOFOLLOW | OFlag::O_CLOEXEC;
                    let entry = File::from(openat(walked.last().unwrap_or(&self.0), name, flags, Mode::empty())?);
                    if !entry.metadata()?.is_symlink() {
                        walked.push(entry);
                    } else if links < MAX_LINKS {
                        links += 1;
                        remaining = PathBuf::from(readlinkat(&entry, "")?).join(remaining);
                    } else {
                        return Err(Errno::ELOOP.into());
                    }
                }
                Component::CurDir | Component::Prefix(_) => {}
            }
            rest = remaining;
        }
    }

    /// Opens the regular file at `path` for reading.
    pub fn file(&self, path: &Path) -> io::Result<File> {
        let entry = self.locate(path)?;
        if !entry.metadata()?.is_file() {
            return Err(io::Error::other("it is not a regular file"));
        }
        File::open(Self::path_of(&entry))
    }

    /// A path that leads to exactly this handle's entry, for calls that take no descriptor.
    pub fn path_of(handle: &impl AsFd) -> PathBuf {
        format!("/proc/self/fd/{}", handle.as_fd().as_raw_fd()).into()
    }
}

impl SearchPaths {
    /// The existing files that may be a copy of `original`, the most deliberately chosen first.
    pub(super) fn candidates(&self, original: &Path) -> Vec<(PathBuf, File)> {
        let open_in = |root: &Path, path: &Path| {
            let file = Root::open(root).ok()?.file(path).ok()?;
            Some((root.join(path.strip_prefix("/").unwrap_or(path)), file))
        };
        let host = Path::new("/");
        let mut found = Vec::new();
        if let Some(home) = self.java_home.as_deref().and_then(|home| std::path::absolute(home).ok()) {
            // The core does not say where its JDK's home ended, so each tail of the path is tried.
            let parts: Vec<_> = original.components().filter(|part| matches!(part, Component::Normal(_))).collect();
            let tails = (0..parts.len()).map(|skipped| parts[skipped..].iter().collect::<PathBuf>());
            found.extend(tails.filter_map(|tail| open_in(host, &home.join(tail))));
        }
        found.extend(self.sysroot.as_deref().and_then(|root| open_in(root, original)));
        found.extend(open_in(host, original));
        found
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::os::unix::fs::symlink;

    #[test]
    fn links_stay_inside_the_root() {
        let outer = tempfile::tempdir().unwrap();
        let inner = outer.path().join("root");
        std::fs::create_dir_all(inner.join("lib")).unwrap();
        std::fs::write(outer.path().join("file"), "outside").unwrap();
        std::fs::write(inner.join("file"), "inside").unwrap();
        symlink("../../../file", inner.join("lib/relative")).unwrap();
        symlink("/file", inner.join("lib/absolute")).unwrap();
        symlink(outer.path().join("file"), inner.join("lib/host")).unwrap();
        symlink("circle", inner.join("lib/circle")).unwrap();
        let root = Root::open(&inner).unwrap();
        let read = |path: &str| root.file(Path::new(path)).and_then(io::read_to_string).ok();
        for path in ["/lib/relative", "/lib/absolute", "/../file"] {
            assert_eq!(read(path).as_deref(), Some("inside"));
        }
        for path in ["/lib/host", "/lib/circle", "/lib"] {
            assert_eq!(read(path), None);
        }
    }
}
