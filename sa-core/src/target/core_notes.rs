//! The notes of a core file: the kernel's, and the one that `rsa gcore` adds. Both directions stand here.

use super::cgroup::Limits;
use super::{Mapping, OsThread, Registers};
use crate::elf::{Note, c_name, notes};
use crate::memory::{Addr, MemoryExt, PAGE, Read, words};
use goblin::elf::note::{NT_FILE, NT_PRPSINFO, NT_PRSTATUS, NT_SIGINFO};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::time::Duration;

const KERNEL: &[u8] = b"CORE";
const RSA: &[u8] = b"RSA";
/// "RSA1". gdb takes an unknown owner's notes by their number, so this must not be one of the kernel's.
const NT_CAPTURE: u32 = 0x5253_4131;
const NT_AUXV: u32 = 6;

// Offsets in the kernel's `elf_prstatus`, `elf_prpsinfo` and `siginfo_t` on x86-64.
const STATUS_SIGNAL: Addr = Addr(12);
const STATUS_TID: Addr = Addr(32);
const STATUS_USER_TIME: Addr = Addr(48);
const STATUS_SYSTEM_TIME: Addr = Addr(64);
const STATUS_REGISTERS: Addr = Addr(112);
const STATUS_BYTES: usize = 336;
const INFO_PID: Addr = Addr(24);
const INFO_NAME: Addr = Addr(40);
const INFO_ARGUMENTS: Addr = Addr(56);
const INFO_BYTES: usize = 136;
const SIGNAL_CODE: Addr = Addr(8);
const SIGNAL_ADDRESS: Addr = Addr(16);

/// What `rsa gcore` records that no ordinary core holds. It is stored as JSON, and fields are only ever added.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Capture {
    /// The format's version. It rises only for a change that older readers would misread.
    pub version: u32,
    /// Whether only what a thread dump needs was kept.
    pub threads_only: bool,
    /// The wall-clock time, in nanoseconds since 1970.
    pub unix_nanos: u64,
    /// The monotonic clock, in nanoseconds.
    pub monotonic_nanos: u64,
    /// The addresses of the unexported symbols of libjvm that rsa uses.
    pub symbols: BTreeMap<String, u64>,
    /// Each thread's ids and CPU time.
    pub threads: Vec<CapturedThread>,
    /// The limits of the process's control groups.
    pub cgroup: Limits,
}

impl Capture {
    /// The version that this rsa writes, and the newest that it reads.
    pub const VERSION: u32 = 1;
}

/// What the kernel knew of one thread.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct CapturedThread {
    /// The id in the core's `NT_PRSTATUS` note.
    pub tid: i32,
    /// The id in the JVM's own PID namespace.
    pub inner_tid: i32,
    /// The kernel's name for the thread.
    pub name: String,
    /// The CPU time used.
    pub cpu_nanos: Option<u64>,
    /// The nice value.
    pub nice: Option<i32>,
}

/// The signal that made the kernel write a core.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct FatalSignal {
    /// The signal's number.
    pub number: i32,
    /// The thread that took it.
    pub tid: i32,
    /// The address, if a faulting instruction raised it.
    pub address: Option<Addr>,
    /// Whether a fault or the process itself raised it, and not another process.
    pub is_own: bool,
}

/// All that the notes of a core say.
#[derive(Debug, Default)]
pub(crate) struct ProcessNotes {
    pub pid: i32,
    pub threads: Vec<OsThread>,
    pub cpu_times: BTreeMap<i32, Duration>,
    pub files: Vec<Mapping>,
    pub auxiliary_vector: Vec<u8>,
    pub command: Vec<u8>,
    pub signal: Option<FatalSignal>,
    pub capture: Option<Capture>,
}

impl ProcessNotes {
    /// Adds the notes of one segment. One that is cut short or malformed is left out.
    pub fn decode(&mut self, segment: &[u8]) {
        for note in notes(segment) {
            self.decode_one(note).ok();
        }
    }

    fn decode_one(&mut self, Note { owner, kind, data }: Note) -> Read<()> {
        match (owner, kind) {
            (KERNEL, NT_PRSTATUS) => {
                let tid = data.i32(STATUS_TID)?;
                let registers = Registers::from_bytes(&data.array::<{ Registers::BYTES }>(STATUS_REGISTERS)?);
                let time = |at: Addr| {
                    Ok(Duration::from_secs(data.u32(at)?.into()) + Duration::from_micros(data.u32(at + 8)?.into()))
                };
                self.cpu_times.insert(tid, time(STATUS_USER_TIME)? + time(STATUS_SYSTEM_TIME)?);
                // The thread that took the signal comes first. gdb records its own SIGSTOP, or none.
                let number = i32::from(data.u16(STATUS_SIGNAL)?);
                if self.threads.is_empty() && ![0, libc::SIGSTOP, libc::SIGINT].contains(&number) {
                    self.signal = Some(FatalSignal { number, tid, address: None, is_own: true });
                }
                self.threads.push(OsThread {
                    tid,
                    registers: (!registers.pc().is_null() || !registers.sp().is_null()).then_some(registers),
                });
            }
            (KERNEL, NT_SIGINFO) if self.threads.len() == 1 => {
                if let Some(signal) = &mut self.signal {
                    signal.address = FatalSignal::address_in(data, Addr::NULL);
                    signal.is_own = data.i32(SIGNAL_CODE)? != libc::SI_USER;
                }
            }
            (KERNEL, NT_PRPSINFO) => {
                self.pid = data.i32(INFO_PID)?;
                self.command = c_name(&data.array::<80>(INFO_ARGUMENTS)?).to_vec();
            }
            (KERNEL, NT_AUXV) => self.auxiliary_vector = data.to_vec(),
            (KERNEL, NT_FILE) => self.files = decode_files(data).unwrap_or_default(),
            (RSA, NT_CAPTURE) => self.capture = serde_json::from_slice(data).ok(),
            _ => {}
        }
        Ok(())
    }

    /// A value of the auxiliary vector.
    pub fn auxiliary(&self, key: u64) -> Option<u64> {
        let pairs: Vec<u64> = words(&self.auxiliary_vector).collect();
        pairs.as_chunks::<2>().0.iter().find(|pair| pair[0] == key).map(|pair| pair[1])
    }
}

impl FatalSignal {
    /// The address in the `siginfo_t` at `info`, unless a process sent the signal.
    pub(crate) fn address_in(memory: &(impl MemoryExt + ?Sized), info: Addr) -> Option<Addr> {
        (memory.i32(info + SIGNAL_CODE.0).ok()? > 0).then(|| memory.ptr(info + SIGNAL_ADDRESS.0).ok())?
    }
}

fn decode_files(data: &[u8]) -> Option<Vec<Mapping>> {
    let (header, rest) = data.split_first_chunk::<16>()?;
    let [count, page_size]: [u64; 2] = bytemuck::cast(*header);
    let (entries, paths) = rest.split_at_checked((count as usize).checked_mul(24)?)?;
    let files = entries.as_chunks::<24>().0.iter().zip(paths.split(|&byte| byte == 0)).map(|(entry, path)| {
        let [start, end, page]: [u64; 3] = bytemuck::cast(*entry);
        Mapping {
            range: Addr(start)..Addr(end),
            permissions: *b"r--?",
            offset: page.wrapping_mul(page_size),
            path: OsStr::from_bytes(path).into(),
            ..Mapping::default()
        }
    });
    Some(files.filter(|file| file.range.start < file.range.end).collect())
}

/// The note segment for a core of a process that no signal has killed.
pub(crate) fn encode_notes(process: &ProcessNotes) -> Vec<u8> {
    let mut segment = Vec::new();
    let mut add = |owner: &[u8], kind: u32, data: &[u8]| Note { owner, kind, data }.encode(&mut segment);
    let put = |record: &mut [u8], at: Addr, value: &[u8]| record[at.0 as usize..][..value.len()].copy_from_slice(value);

    let mut info = [0; INFO_BYTES];
    let name = c_name(&process.command).rsplit(|&byte| byte == b'/').next().unwrap_or_default();
    let arguments: Vec<u8> = process.command.iter().take(79).map(|&byte| if byte == 0 { b' ' } else { byte }).collect();
    put(&mut info, INFO_PID, &process.pid.to_le_bytes());
    put(&mut info, INFO_NAME, &name[..name.len().min(15)]);
    put(&mut info, INFO_ARGUMENTS, &arguments);
    add(KERNEL, NT_PRPSINFO, &info);

    for thread in &process.threads {
        let mut status = [0; STATUS_BYTES];
        put(&mut status, STATUS_TID, &thread.tid.to_le_bytes());
        put(&mut status, STATUS_REGISTERS, thread.registers.unwrap_or_default().as_bytes());
        add(KERNEL, NT_PRSTATUS, &status);
    }
    add(KERNEL, NT_AUXV, &process.auxiliary_vector);

    let entries = process.files.iter().flat_map(|file| [file.range.start.0, file.range.end.0, file.offset / PAGE]);
    let mut files: Vec<u8> =
        [process.files.len() as u64, PAGE].into_iter().chain(entries).flat_map(u64::to_le_bytes).collect();
    files.extend(process.files.iter().flat_map(|file| file.path.as_os_str().as_bytes().iter().chain(&[0])));
    add(KERNEL, NT_FILE, &files);

    if let Some(json) = process.capture.as_ref().and_then(|capture| serde_json::to_vec(capture).ok()) {
        add(RSA, NT_CAPTURE, &json);
    }
    segment
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::target::Register;
    use proptest::prelude::*;

    #[test]
    fn a_capture_from_a_later_rsa_keeps_the_fields_that_are_known() {
        let mut segment = Vec::new();
        let data = br#"{"version":1,"unix_nanos":7,"threads":[{"tid":3,"new":[]}],"also_new":true}"#;
        Note { owner: b"RSA", kind: 0x5253_4131, data }.encode(&mut segment);
        let mut process = ProcessNotes::default();
        process.decode(&segment);
        let capture = process.capture.unwrap();
        assert_eq!((capture.unix_nanos, capture.threads[0].tid), (7, 3));
    }

    proptest! {
        #![proptest_config(crate::seeded())]
        #[test]
        fn notes_come_back_and_damage_is_survived(pid: i32, pc in 1u64.., path in "/[^\0]{0,20}", edits: Vec<(prop::sample::Index, u8)>) {
            let mut registers = Registers::default();
            registers.set(Register::Rip, Addr(pc));
            let file = Mapping { range: Addr(0x1000)..Addr(0x3000), permissions: *b"r--?", offset: 0x2000, path: path.into(), ..Mapping::default() };
            let threads = vec![OsThread { tid: pid, registers: Some(registers) }];
            let mut segment = encode_notes(&ProcessNotes { pid, threads, files: vec![file.clone()], ..ProcessNotes::default() });
            let mut read = ProcessNotes::default();
            read.decode(&segment);
            prop_assert_eq!((read.pid, read.threads[0].registers, &read.files), (pid, Some(registers), &vec![file]));
            for (index, byte) in edits {
                *index.get_mut(&mut segment) = byte;
            }
            read.decode(&segment);
        }
    }
}
