use super::core_notes::ProcessNotes;
use super::unpack::{Unpacked, unpack};
use super::{Capture, FatalSignal, Mapping, OsThread, Root, SearchPaths, mapping_at};
use crate::elf::{ElfFile, Image, X86_64, map_file};
use crate::memory::{Addr, Fault, Memory, MemoryExt, PAGE, Read, SharedMemory};
use crate::{Error, Result};
use goblin::elf::header::{EI_CLASS, ELFCLASS64, EM_X86_64, ET_CORE, machine_to_str};
use goblin::elf::program_header::{PT_LOAD, PT_NOTE};
use goblin::elf::{Elf, ProgramHeader};
use goblin::elf64::program_header::SIZEOF_PHDR;
use memmap2::Mmap;
use std::collections::BTreeMap;
use std::fs::File;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

/// In `e_phnum`, this says that the count is in the first section header.
pub(crate) const PN_XNUM: u16 = 0xffff;
const SH_INFO: u64 = 44;
/// Sixteen times the mappings that any common setting of `vm.max_map_count` allows.
const MAX_SEGMENTS: usize = 1 << 24;

/// An ELF core, laid over the libraries that it had mapped.
pub struct CoreFile {
    path: PathBuf,
    written: Option<SystemTime>,
    notes: ProcessNotes,
    mappings: Vec<Mapping>,
    memory: Arc<Pieces>,
    search: SearchPaths,
    truncation: Option<String>,
}

/// An address space made of ranges that do not overlap, in address order.
#[derive(Default)]
struct Pieces(Vec<Piece>);

struct Piece {
    range: Range<Addr>,
    /// The file and the offset in it, or nothing for anonymous memory that was never touched.
    content: Option<(Arc<Mmap>, usize)>,
}

impl Piece {
    /// As much of `range` as `file` holds from `offset`.
    fn of_file(range: Range<Addr>, file: &Arc<Mmap>, offset: u64) -> Self {
        let available = (file.len() as u64).saturating_sub(offset);
        Self {
            range: range.start..range.start + available.min(range.end - range.start),
            content: Some((file.clone(), offset as usize)),
        }
    }
}

impl Pieces {
    fn extend(&mut self, more: impl IntoIterator<Item = Piece>) {
        self.0.extend(more.into_iter().filter(|piece| piece.range.start < piece.range.end));
        self.0.sort_by_key(|piece| piece.range.start);
        self.0.dedup_by(|later, earlier| later.range.start < earlier.range.end);
    }

    fn at(&self, at: Addr) -> Option<&Piece> {
        self.0.get(self.0.partition_point(|piece| piece.range.end <= at)).filter(|piece| piece.range.start <= at)
    }
}

impl Memory for Pieces {
    fn read(&self, mut at: Addr, mut buffer: &mut [u8]) -> Read<()> {
        while !buffer.is_empty() {
            let piece = self.at(at).ok_or(Fault::Unreadable(at))?;
            let (part, rest) = buffer.split_at_mut(buffer.len().min((piece.range.end - at) as usize));
            match &piece.content {
                Some((file, offset)) => {
                    part.copy_from_slice(&file[offset + (at - piece.range.start) as usize..][..part.len()])
                }
                None => part.fill(0),
            }
            (at, buffer) = (at + part.len() as u64, rest);
        }
        Ok(())
    }

    fn slice(&self, at: Addr, len: usize) -> Option<&[u8]> {
        let piece = self.at(at).filter(|piece| len as u64 <= piece.range.end - at)?;
        let (file, offset) = piece.content.as_ref()?;
        Some(&file[offset + (at - piece.range.start) as usize..][..len])
    }
}

impl CoreFile {
    /// Opens the core at `path`, which may be compressed with gzip, zstd, lz4 or xz.
    pub(crate) fn open(path: &Path, search: &SearchPaths) -> Result<Self> {
        let not_core = |cause: std::io::Error| Error::NotCore { path: path.into(), cause: cause.to_string() };
        let file = File::open(path).map_err(not_core)?;
        let written = file.metadata().and_then(|metadata| metadata.modified()).ok();
        let Unpacked { file, broken } = unpack(file).map_err(not_core)?;
        let bytes = Arc::new(map_file(&file).map_err(not_core)?);
        let segments = program_headers(path, &bytes)?;

        let mut notes = ProcessNotes::default();
        for segment in segments.iter().filter(|segment| segment.p_type == PT_NOTE).take(16) {
            let held = bytes.get(segment.p_offset as usize..).unwrap_or_default();
            notes.decode(&held[..held.len().min(segment.p_filesz as usize)]);
        }
        notes.files.sort_by_key(|file| file.range.start);
        if let Some(capture) = notes.capture.as_ref().filter(|capture| capture.version > Capture::VERSION) {
            return Err(Error::Refused(format!(
                "{} has format version {}, which is newer than this rsa\nhelp: upgrade rsa",
                path.display(),
                capture.version
            )));
        }

        let needed = segments
            .iter()
            .filter(|segment| segment.p_filesz > 0)
            .map(|segment| segment.p_offset.saturating_add(segment.p_filesz))
            .max()
            .unwrap_or(0);
        let truncation = match (needed.saturating_sub(bytes.len() as u64), broken) {
            (0, None) => None,
            (0, Some(cause)) => Some(format!("the compressed core is damaged ({cause})")),
            (lost, _) => Some(format!("the core is truncated: the last {lost} of its {needed} bytes are missing")),
        };

        let loads: Vec<&ProgramHeader> = segments.iter().filter(|segment| segment.p_type == PT_LOAD).collect();
        let mappings = merge_mappings(&loads, &notes);
        let mut core = Self {
            path: path.into(),
            written,
            notes,
            mappings,
            memory: Arc::default(),
            search: search.clone(),
            truncation,
        };
        let mut pieces = core.held_pieces(&loads, &bytes);
        if core.notes.capture.is_none() {
            pieces.extend(core.file_pieces(&loads, &pieces));
        }
        core.memory = Arc::new(pieces);
        Ok(core)
    }

    fn held_pieces(&self, loads: &[&ProgramHeader], bytes: &Arc<Mmap>) -> Pieces {
        let is_anonymous = |load: &ProgramHeader| {
            !self.notes.files.is_empty() && mapping_at(&self.notes.files, Addr(load.p_vaddr)).is_none()
        };
        // The vDSO is always dumped. Only writable memory shows that coredump_filter kept anonymous mappings.
        let keeps_anonymous = loads.iter().any(|load| is_anonymous(load) && load.is_write() && load.p_filesz > 0);
        let mut pieces = Pieces::default();
        pieces.extend(loads.iter().map(|load| {
            let start = Addr(load.p_vaddr);
            if load.p_filesz == 0 && keeps_anonymous && load.is_read() && is_anonymous(load) {
                Piece { range: start..start + load.p_memsz, content: None }
            } else {
                Piece::of_file(start..start + load.p_filesz.min(load.p_memsz), bytes, load.p_offset)
            }
        }));
        pieces
    }

    /// The parts of libraries and class archives that were left out because they equal their files.
    fn file_pieces(&self, loads: &[&ProgramHeader], held: &Pieces) -> Vec<Piece> {
        let dumped: BTreeMap<Addr, u64> = loads.iter().map(|load| (Addr(load.p_vaddr), load.p_filesz)).collect();
        let mut opened: BTreeMap<&Path, Option<Arc<Mmap>>> = BTreeMap::new();
        let mut jvm_folder = None;
        let mut pieces = Vec::new();
        let (archives, others): (Vec<&Mapping>, Vec<&Mapping>) =
            self.notes.files.iter().partition(|file| file.is_class_archive());
        for file in others.into_iter().chain(archives) {
            let content = opened.entry(&file.path).or_insert_with(|| {
                if file.is_class_archive() {
                    // The core holds nothing to check an archive against, so only the verified JVM's own is taken.
                    let (original, copy): &(PathBuf, PathBuf) = jvm_folder.as_ref()?;
                    let archive = Root::open(copy).ok()?.file(file.file_path().strip_prefix(original).ok()?).ok()?;
                    return map_file(&archive).ok().map(Arc::new);
                }
                let (path, library) = self.find_library(file, held).ok()?;
                if file.is_libjvm() {
                    jvm_folder = file
                        .file_path()
                        .parent()
                        .zip(path.parent())
                        .map(|(original, copy)| (original.to_owned(), copy.to_owned()));
                }
                Some(library.bytes().clone())
            });
            let skipped = dumped.get(&file.range.start).copied().unwrap_or(0).min(file.range.end - file.range.start);
            pieces.extend(content.as_ref().map(|bytes| {
                Piece::of_file(file.range.start + skipped..file.range.end, bytes, file.offset.saturating_add(skipped))
            }));
        }
        // A debugger leaves out what it need not dump, and lists the rest as it is. What the core holds comes first.
        pieces.retain(|piece| {
            held.0
                .get(held.0.partition_point(|other| other.range.end <= piece.range.start))
                .is_none_or(|other| other.range.start >= piece.range.end)
        });
        pieces
    }

    /// The verified copy of a library, or the copies of other builds that were refused.
    fn find_library(&self, first: &Mapping, memory: &Pieces) -> std::result::Result<(PathBuf, ElfFile), Vec<PathBuf>> {
        let mut refused = Vec::new();
        if first.offset == 0 && memory.array(first.range.start).as_ref() == Ok(goblin::elf::header::ELFMAG) {
            for (path, file) in self.search.candidates(first.file_path()) {
                match ElfFile::open(&file).filter(|library| library.is_mapped_at(memory, first.range.start)) {
                    Some(library) => return Ok((path, library)),
                    None => refused.push(path),
                }
            }
        }
        Err(refused)
    }

    pub(super) fn library_file(&self, first: &Mapping) -> Option<ElfFile> {
        self.find_library(first, &self.memory).ok().map(|(_, library)| library)
    }

    /// Names the library at `first` as needed, unless a copy of it was found.
    pub(crate) fn explain_missing(&self, first: &Mapping) -> Option<Error> {
        let refused = self.find_library(first, &self.memory).err()?;
        let build_id =
            Image::read(&*self.memory, first.range.start).ok().and_then(|image| image.build_id(&*self.memory));
        let file = format!("{} (build id {})", first.file_path().display(), build_id.as_deref().unwrap_or("none"));
        let search = match refused.first() {
            Some(other) => format!("{} is of another build", other.display()),
            None if self.memory.at(first.range.start).is_none() => {
                "it lacks even the header that a copy is checked against".into()
            }
            None => "that file is not here".into(),
        };
        Some(Error::FileNeeded { file, search })
    }

    pub(super) fn sysroot(&self) -> Option<Root> {
        Root::open(self.search.sysroot.as_deref()?).ok()
    }

    /// The path that was opened.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// The id of the process, or 0 if the notes are lost.
    pub(crate) fn pid(&self) -> i32 {
        self.notes.pid
    }

    /// The process's memory.
    pub(crate) fn memory(&self) -> Arc<SharedMemory> {
        self.memory.clone()
    }

    /// The mappings, in address order.
    pub(crate) fn mappings(&self) -> &[Mapping] {
        &self.mappings
    }

    /// The threads with their registers.
    pub(crate) fn threads(&self) -> &[OsThread] {
        &self.notes.threads
    }

    /// The CPU time of a thread, where the core's writer recorded it.
    pub(crate) fn cpu_time(&self, tid: i32) -> Option<Duration> {
        // Only the kernel fills these in, and it writes a core only for a signal.
        self.notes.cpu_times.get(&tid).copied().filter(|_| self.notes.cpu_times.values().any(|time| !time.is_zero()))
    }

    /// The signal that killed the process.
    pub(crate) fn fatal_signal(&self) -> Option<FatalSignal> {
        self.notes.signal
    }

    /// What `rsa gcore` recorded, if it wrote this core.
    pub(crate) fn capture(&self) -> Option<&Capture> {
        self.notes.capture.as_ref()
    }

    /// When the core was made: the recorded time, or else that of the file.
    pub fn time(&self) -> Option<SystemTime> {
        self.capture().map(|capture| SystemTime::UNIX_EPOCH + Duration::from_nanos(capture.unix_nanos)).or(self.written)
    }

    /// Says how much of the file is missing, if any is.
    pub(crate) fn truncation(&self) -> Option<&str> {
        self.truncation.as_deref()
    }
}

fn program_headers(path: &Path, bytes: &[u8]) -> Result<Vec<ProgramHeader>> {
    let not_core = |cause: &str| Error::NotCore { path: path.into(), cause: cause.into() };
    let header = Elf::parse_header(bytes).map_err(|_| {
        not_core(if bytes.starts_with(b"JAVA PROFILE") {
            "it is an HPROF heap dump, not a core file"
        } else if bytes.starts_with(b"#\n# ") {
            "it is the JVM's log of a crash, not a core file; its first lines say where a core was written"
        } else {
            "it is not a core file"
        })
    })?;
    if header.e_type != ET_CORE {
        return Err(not_core("it is a program or a library, not a core file"));
    }
    if header.e_machine != EM_X86_64 || header.e_ident[EI_CLASS] != ELFCLASS64 {
        return Err(Error::Architecture { path: path.into(), machine: machine_to_str(header.e_machine).into() });
    }
    let room = bytes.len().saturating_sub(header.e_phoff as usize) / SIZEOF_PHDR;
    let count = match header.e_phnum {
        // The section header is at the end, so a truncated core has lost it. The first segment follows the table.
        PN_XNUM => bytes.u32(Addr(header.e_shoff) + SH_INFO).map(|count| count as usize).unwrap_or_else(|_| {
            let first_offset = bytes.u64(Addr(header.e_phoff) + 8).unwrap_or(0);
            (first_offset.saturating_sub(header.e_phoff) as usize / SIZEOF_PHDR).min(room)
        }),
        count => count.into(),
    };
    if count > MAX_SEGMENTS {
        return Err(not_core(&format!("it claims {count} segments, and the limit is {MAX_SEGMENTS}")));
    }
    if count > room {
        return Err(Error::Truncated {
            truncation: format!("the core is truncated within its table of segments, after {} bytes", bytes.len()),
        });
    }
    ProgramHeader::parse(bytes, header.e_phoff as usize, count, X86_64)
        .map_err(|_| not_core("its table of segments is damaged"))
}

/// Joins the segments, which have the permissions, with the file list, which has the names.
fn merge_mappings(loads: &[&ProgramHeader], notes: &ProcessNotes) -> Vec<Mapping> {
    let vdso = notes.auxiliary(libc::AT_SYSINFO_EHDR).map(Addr);
    let mut mappings: BTreeMap<Addr, Mapping> =
        notes.files.iter().map(|file| (file.range.start, file.clone())).collect();
    for load in loads {
        let start = Addr(load.p_vaddr);
        let letter = |is_set: bool, letter: u8| if is_set { letter } else { b'-' };
        let permissions =
            [letter(load.is_read(), b'r'), letter(load.is_write(), b'w'), letter(load.is_executable(), b'x'), b'?'];
        let unnamed = || Mapping {
            range: start..(start + load.p_memsz).align_up(PAGE),
            path: if Some(start) == vdso { "[vdso]" } else { "" }.into(),
            ..Mapping::default()
        };
        let key = mapping_at(&notes.files, start).map_or(start, |file| file.range.start);
        mappings.entry(key).or_insert_with(unnamed).permissions = permissions;
    }
    mappings.into_values().collect()
}
