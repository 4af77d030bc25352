//! Gives each class a file of its own inside one folder, whatever the class is called.

use crate::output::OutputFile;
use crate::target::Root;
use crate::{Doing, Error, Result};
use nix::errno::Errno;
use nix::fcntl::{OFlag, open, openat};
use nix::sys::stat::{Mode, mkdirat};
use rustc_hash::FxHashMap;
use std::io::Write;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

/// File systems allow 255 bytes, of which `.class` takes some.
const MAX_NAME_BYTES: usize = 240;
const MAX_DEPTH: usize = 64;

/// A folder that class files are written into.
pub struct Folder {
    path: PathBuf,
    handle: OwnedFd,
    /// How many classes have asked for each path.
    uses: FxHashMap<PathBuf, u32>,
}

impl Folder {
    /// Opens the folder, and makes it if there is none.
    pub fn create(path: &Path) -> Result<Self> {
        let failure = || format!("cannot create the folder {}", path.display());
        std::fs::create_dir_all(path).doing(failure)?;
        let handle = open(path, OFlag::O_PATH | OFlag::O_DIRECTORY, Mode::empty()).doing(failure)?;
        Ok(Self { path: path.into(), handle, uses: FxHashMap::default() })
    }

    /// Writes the class whose name, with slashes, is `name`, and returns its path. No file is replaced.
    pub fn save(&mut self, name: &str, bytes: &[u8]) -> Result<PathBuf> {
        let mut relative = relative_path(name);
        let uses = self.uses.entry(relative.clone()).or_default();
        *uses += 1;
        if *uses > 1 {
            // No package's folder has a dot in its name.
            relative = Path::new(&format!("copy.{uses}")).join(relative);
        }
        let path = self.path.join(&relative);
        let parent = self.descend(relative.parent().unwrap_or(Path::new("")));
        let parent = parent.doing(|| format!("cannot create the folder of {}", path.display()))?;
        let pinned = Root::path_of(&parent).join(relative.file_name().unwrap_or_default());
        let written = OutputFile::create(&pinned, false).and_then(|file| {
            file.writing(file.file().write_all(bytes))?;
            file.finish()
        });
        match written {
            Ok(()) => Ok(path),
            Err(Error::Io { cause, .. }) => Err(cause).doing(|| format!("cannot write {}", path.display())),
            Err(_) => Err(Error::Refused(format!("{} exists", path.display()))),
        }
    }

    /// Follows no link, since whoever names the classes may also have prepared the folder.
    fn descend(&self, folders: &Path) -> std::io::Result<OwnedFd> {
        folders.iter().try_fold(self.handle.try_clone()?, |parent, name| {
            match mkdirat(&parent, name, Mode::S_IRWXU) {
                Ok(()) | Err(Errno::EEXIST) => {}
                Err(error) => return Err(error.into()),
            }
            Ok(openat(&parent, name, OFlag::O_PATH | OFlag::O_DIRECTORY | OFlag::O_NOFOLLOW, Mode::empty())?)
        })
    }
}

fn relative_path(name: &str) -> PathBuf {
    let escape = |part: &str| {
        let mut escaped = String::from(if part.is_empty() { "%" } else { "" });
        for letter in part.chars() {
            if matches!(letter, '.' | '/' | '%') || letter.is_control() {
                escaped += &format!("%{:02X}", u32::from(letter));
            } else {
                escaped.push(letter);
            }
        }
        escaped.truncate(escaped.floor_char_boundary(MAX_NAME_BYTES));
        escaped
    };
    name.splitn(MAX_DEPTH, '/').map(escape).collect::<PathBuf>().with_extension("class")
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;
    use std::path::Component;

    #[test]
    fn no_file_is_replaced_and_no_link_is_followed() {
        let (inside, outside) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
        std::os::unix::fs::symlink(&outside, inside.path().join("link")).unwrap();
        let mut folder = Folder::create(inside.path()).unwrap();
        assert!(folder.save("link/A", b"").is_err());
        assert_eq!(outside.path().read_dir().unwrap().count(), 0);
        assert_eq!(folder.save("a/B", b"1").unwrap(), inside.path().join("a/B.class"));
        assert_eq!(folder.save("a/B", b"2").unwrap(), inside.path().join("copy.2/a/B.class"));
        assert!(Folder::create(inside.path()).unwrap().save("a/B", b"3").is_err());
        assert_eq!(std::fs::read(inside.path().join("a/B.class")).unwrap(), b"1");
    }

    proptest! {
        #![proptest_config(crate::seeded())]
        #[test]
        fn any_name_stays_inside(name in r"[./a\x00]{0,8}|[é.]{100,300}|[/a]{200}") {
            let path = relative_path(&name);
            let is_plain = |part| matches!(part, Component::Normal(part) if part.len() <= 255 && !part.as_encoded_bytes().contains(&0));
            prop_assert!(path.components().all(is_plain) && path.extension().is_some_and(|end| end == "class"));
        }
    }
}
