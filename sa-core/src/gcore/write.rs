//! Lays a core out as the kernel does, with the headers and the notes first, and copies the memory on all cores.

use super::plan::{Content, Segment};
use crate::Result;
use crate::memory::{Addr, Fault, PAGE};
use crate::output::OutputFile;
use crate::parallel::{in_parallel, worker_count};
use crate::target::{PN_XNUM, mapping_at, write_sparse};
use crate::vm::Snapshot;
use goblin::elf::header::{EM_X86_64, ET_CORE};
use goblin::elf::program_header::{PF_R, PF_W, PF_X, PT_LOAD, PT_NOTE};
use goblin::elf64::{header::SIZEOF_EHDR, program_header::SIZEOF_PHDR, section_header::SIZEOF_SHDR};
use std::os::unix::fs::FileExt;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};

/// A piece of this size stays in the processor's cache between the read and the write.
const PIECE_BYTES: u64 = 512 << 10;

/// Returns the length of the file.
pub(super) fn core(vm: &Snapshot, segments: Vec<Segment>, notes: &[u8], output: &OutputFile) -> Result<u64> {
    let notes_offset = (SIZEOF_EHDR + (segments.len() + 1) * SIZEOF_PHDR) as u64;
    let mut end = (notes_offset + notes.len() as u64).next_multiple_of(PAGE);
    let (mut offsets, mut pieces) = (Vec::new(), Vec::new());
    for (index, segment) in segments.iter().enumerate() {
        offsets.push(if let Content::SameAs(first) = segment.content { offsets[first] } else { end });
        if let Content::Parts(parts) = &segment.content {
            end += segment.range.end - segment.range.start;
            pieces.extend(parts.iter().flat_map(|part| {
                (part.start.0..part.end.0)
                    .step_by(PIECE_BYTES as usize)
                    .map(move |start| (index, Addr(start), PIECE_BYTES.min(part.end.0 - start)))
            }));
        }
    }
    // An earlier attempt may have written something.
    output.writing(output.file().set_len(0).and_then(|()| output.file().set_len(end)))?;

    // A segment ends where its memory cannot be read, as at the end of a mapped file. A hole would mean zeros.
    let held: Vec<AtomicU64> =
        segments.iter().map(|segment| AtomicU64::new(segment.range.end - segment.range.start)).collect();
    let (memory, progress, next) = (vm.memory().source(), &vm.progress, AtomicUsize::new(0));
    progress.begin(pieces.iter().map(|(_, _, len)| len).sum());
    let mut outcomes: Vec<Result<()>> = (0..worker_count()).map(|_| Ok(())).collect();
    in_parallel(&mut outcomes, |outcome| {
        let mut buffer = vec![0; PIECE_BYTES as usize];
        while let Some(&(index, start, len)) = pieces.get(next.fetch_add(1, Ordering::Relaxed)) {
            let within = start - segments[index].range.start;
            let copied = match memory.read(start, &mut buffer[..len as usize]) {
                Ok(()) => len,
                Err(Fault::Unreadable(missing)) => missing - start,
                Err(_) => 0,
            };
            if copied < len {
                held[index].fetch_min(within + copied, Ordering::Relaxed);
            }
            *outcome = output.writing(write_sparse(output.file(), offsets[index] + within, &buffer[..copied as usize]));
            if outcome.is_err() {
                next.store(pieces.len(), Ordering::Relaxed);
            }
            progress.advance(len);
        }
    });
    outcomes.into_iter().collect::<Result<()>>()?;
    vm.salvage(vm.check_held(), || "the core lacks the memory that was not copied in time".into());

    for (segment, held) in segments.iter().zip(&held) {
        let end = segment.range.start + held.load(Ordering::Relaxed);
        let is_anonymous = || mapping_at(vm.jvm().mappings(), end).is_some_and(|mapping| !mapping.is_file());
        if end < segment.range.end && vm.check_held().is_ok() && is_anonymous() {
            vm.damage(format!(
                "the core lacks {} bytes at {end:?}, where a page could not be read",
                segment.range.end - end
            ));
        }
    }

    let mut table = program_header(PT_NOTE, 0, notes_offset, Addr::NULL, notes.len() as u64, 0);
    for (index, segment) in segments.iter().enumerate() {
        let size = segment.range.end - segment.range.start;
        let (file_bytes, memory_bytes) = match segment.content {
            Content::Absent => (0, size),
            Content::SameAs(first) => [held[first].load(Ordering::Relaxed); 2].into(),
            Content::Parts(_) => [held[index].load(Ordering::Relaxed); 2].into(),
        };
        let flags = [(b'r', PF_R), (b'w', PF_W), (b'x', PF_X)]
            .into_iter()
            .filter(|(letter, _)| segment.permissions.contains(letter))
            .map(|(_, flag)| flag)
            .sum();
        table.extend(program_header(PT_LOAD, flags, offsets[index], segment.range.start, file_bytes, memory_bytes));
    }
    let (header, trailer) = file_header(segments.len() + 1, end);
    output.writing(
        output
            .file()
            .write_all_at(&[&header, &table, notes].concat(), 0)
            .and_then(|()| output.file().write_all_at(&trailer, end)),
    )?;
    Ok(end + trailer.len() as u64)
}

fn program_header(kind: u32, flags: u32, offset: u64, address: Addr, file_bytes: u64, memory_bytes: u64) -> Vec<u8> {
    let alignment = if kind == PT_LOAD { PAGE } else { 4 };
    [u64::from(flags) << 32 | u64::from(kind), offset, address.0, 0, file_bytes, memory_bytes, alignment]
        .into_iter()
        .flat_map(u64::to_le_bytes)
        .collect()
}

/// The ELF header and, for a count that does not fit into it, the section header at `end` that holds the count.
fn file_header(segment_count: usize, end: u64) -> (Vec<u8>, Vec<u8>) {
    let is_extended = segment_count >= PN_XNUM.into();
    let mut header = b"\x7fELF\x02\x01\x01\0\0\0\0\0\0\0\0\0".to_vec();
    header.extend([ET_CORE, EM_X86_64, 1, 0].into_iter().flat_map(u16::to_le_bytes));
    header.extend([0, SIZEOF_EHDR as u64, if is_extended { end } else { 0 }].into_iter().flat_map(u64::to_le_bytes));
    let sizes = [
        0,
        0,
        SIZEOF_EHDR,
        SIZEOF_PHDR,
        segment_count.min(PN_XNUM.into()),
        if is_extended { SIZEOF_SHDR } else { 0 },
        is_extended.into(),
        0,
    ];
    header.extend(sizes.into_iter().flat_map(|size| (size as u16).to_le_bytes()));
    let section: [u32; 16] = std::array::from_fn(|index| match index {
        8 => 1,
        11 => segment_count as u32,
        _ => 0,
    });
    (header, if is_extended { bytemuck::cast_slice(&section).to_vec() } else { Vec::new() })
}
