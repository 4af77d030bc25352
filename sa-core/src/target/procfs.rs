//! The files of `/proc` that rsa reads. They are parsed as bytes, since names and paths need not be UTF-8.

use super::{Mapping, Registers};
use crate::memory::Addr;
use std::ffi::OsStr;
use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::str::FromStr;
use std::time::Duration;

/// The text of a file whose size the kernel does not know in advance.
pub fn text(path: impl AsRef<Path>) -> io::Result<String> {
    // The small files come whole with the first read, and there is one for each thread.
    let mut file = std::fs::File::open(path)?;
    let mut first = [0; 4096];
    let len = file.read(&mut first)?;
    let mut bytes = first[..len].to_vec();
    if len > first.len() / 2 {
        file.read_to_end(&mut bytes)?;
    }
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}

/// The numbers that name entries of a folder: processes in `/proc`, or threads in `/proc/PID/task`.
pub fn ids_in(folder: impl AsRef<Path>) -> io::Result<Vec<i32>> {
    Ok(std::fs::read_dir(folder)?.filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok()).collect())
}

/// A `status` file, or any other with a key and its values on each line.
pub struct Status(String);

impl Status {
    /// The status of a process or a thread.
    pub fn of(id: i32) -> io::Result<Self> {
        Self::read(format!("/proc/{id}/status"))
    }

    /// The file at `path`.
    pub fn read(path: impl AsRef<Path>) -> io::Result<Self> {
        text(path).map(Self)
    }

    /// The values after `key`.
    pub fn values(&self, key: &str) -> impl Iterator<Item = &str> {
        let line = self.0.lines().find_map(|line| line.strip_prefix(key)?.strip_prefix([':', ' ']));
        line.unwrap_or_default().split_whitespace()
    }

    /// One of the values after `key`.
    pub fn value<T: FromStr>(&self, key: &str, index: usize) -> Option<T> {
        self.values(key).nth(index)?.parse().ok()
    }

    /// A set of signals or capabilities.
    pub fn mask(&self, key: &str) -> u64 {
        self.values(key).next().and_then(hex).unwrap_or(0)
    }

    /// The scheduler's letter, such as `R`, `S`, `D`, `T`, `t` or `Z`.
    pub fn state(&self) -> char {
        self.value("State", 0).unwrap_or('?')
    }

    /// Whether the thread has ended.
    pub fn is_dead(&self) -> bool {
        matches!(self.state(), 'Z' | 'X')
    }

    /// A process gives up its memory before it turns into a zombie.
    pub(crate) fn has_memory(&self) -> bool {
        self.values("VmSize").next().is_some()
    }

    /// Whether a signal or a debugger has stopped the thread.
    pub fn is_stopped(&self) -> bool {
        matches!(self.state(), 'T' | 't')
    }

    /// The thread that traces this one.
    pub fn tracer(&self) -> Option<i32> {
        self.value("TracerPid", 0).filter(|&tracer| tracer != 0)
    }

    /// The id in the thread's own PID namespace.
    pub fn inner_id(&self) -> Option<i32> {
        self.values("NSpid").last().or(self.values("Pid").next())?.parse().ok()
    }

    /// The effective user and group.
    pub fn owner(&self) -> Option<(u32, u32)> {
        self.value("Uid", 1).zip(self.value("Gid", 1))
    }
}

fn hex(digits: &str) -> Option<u64> {
    u64::from_str_radix(digits.trim_start_matches("0x"), 16).ok()
}

/// The lines of a `maps` file. Lines of another form are left out.
pub(crate) fn parse_maps(maps: &[u8]) -> Vec<Mapping> {
    maps.split(|&byte| byte == b'\n').filter_map(parse_mapping).collect()
}

fn parse_mapping(line: &[u8]) -> Option<Mapping> {
    let mut columns = line.splitn(6, |&byte| byte == b' ');
    let mut column = || str::from_utf8(columns.next()?).ok();
    let (start, end) = column()?.split_once('-')?;
    let range = Addr(hex(start)?)..Addr(hex(end)?);
    let permissions = column()?.as_bytes().try_into().ok()?;
    let offset = hex(column()?)?;
    let (major, minor) = column()?.split_once(':')?;
    let (device, inode) = ((hex(major)? as u32, hex(minor)? as u32), column()?.parse().ok()?);
    let path = OsStr::from_bytes(columns.next().unwrap_or_default().trim_ascii_start()).into();
    Some(Mapping { range, permissions, offset, device, inode, path })
}

/// The CPU time that a thread has used.
pub(crate) fn cpu_time(pid: i32, tid: i32) -> Option<Duration> {
    scheduler_times(pid, tid).map(|[running, _]| running)
}

/// How long a thread has run, and how long it has waited for a CPU.
pub(crate) fn scheduler_times(pid: i32, tid: i32) -> Option<[Duration; 2]> {
    let scheduler = text(format!("/proc/{pid}/task/{tid}/schedstat")).ok()?;
    let mut times = scheduler.split(' ').map(|nanos| nanos.parse().ok().map(Duration::from_nanos));
    Some([times.next()??, times.next()??])
}

/// The kernel's name for a thread, which has at most 15 bytes.
pub(crate) fn thread_name(pid: i32, tid: i32) -> Option<String> {
    Some(text(format!("/proc/{pid}/task/{tid}/comm")).ok()?.trim_end_matches('\n').to_owned())
}

/// A thread's nice value.
pub(crate) fn nice(tid: i32) -> Option<i32> {
    // SAFETY: the call takes no pointer. The raw system call returns 20 minus the nice value, so -1 is an error.
    let raw = unsafe { libc::syscall(libc::SYS_getpriority, libc::PRIO_PROCESS, tid) };
    (raw > 0).then(|| 20 - raw as i32)
}

/// The stack and instruction pointers of a thread that is off the CPU, which the kernel gives without a stop.
pub(super) fn blocked_registers(pid: i32, tid: i32) -> Option<Registers> {
    let call = text(format!("/proc/{pid}/task/{tid}/syscall")).ok()?;
    let mut values = call.split_whitespace().rev().map(|value| hex(value).map(Addr));
    Some(Registers::at(values.next()??, values.next()??, Addr::NULL))
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    #[test]
    fn a_path_keeps_its_spaces_and_bytes() {
        let maps = parse_maps(b"7f00-8f00 r-xp 00001000 fe:00 12     /my jdk/\xff/libjvm.so (deleted)\n9000-a000 ---p 00000000 00:00 0 \nRss: 4 kB\n");
        assert_eq!(maps.len(), 2);
        assert_eq!(maps[0].file_path().as_os_str().as_bytes(), b"/my jdk/\xff/libjvm.so");
        assert_eq!((maps[0].range.clone(), maps[0].offset), (Addr(0x7f00)..Addr(0x8f00), 0x1000));
        assert!(!maps[1].is_file());
    }

    proptest! {
        #![proptest_config(crate::seeded())]
        #[test]
        fn any_path_comes_back(mut path in prop::collection::vec(11u8.., 0..60)) {
            path.insert(0, b'/');
            let line = [b"1000-2000 rw-s 00000000 00:01 7   ".as_slice(), &path].concat();
            let maps = parse_maps(&line);
            prop_assert_eq!(maps[0].path.as_os_str().as_bytes(), path);
        }
    }
}
