//! Decides which memory goes into a core.

use crate::elf::Image;
use crate::memory::{Addr, MemoryExt, PAGE, words};
use crate::target::{Mapping, Process};
use crate::vm::Snapshot;
use crate::{Doing, Result};
use rustc_hash::FxHashMap;
use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;

/// Bits of a `/proc/PID/pagemap` entry: in memory, and in swap.
const HAS_CONTENT: u64 = 3 << 62;
const PAGEMAP_PIECE: u64 = 1 << 16;
/// A shorter run of untouched pages becomes a hole in the file, and not a segment of its own.
const MIN_GAP: u64 = 64 << 10;

/// One `PT_LOAD` of the core.
#[derive(Debug, Clone)]
pub(super) struct Segment {
    pub range: Range<Addr>,
    pub permissions: [u8; 4],
    pub content: Content,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) enum Content {
    /// These parts are copied, and the rest is zeros.
    Parts(Vec<Range<Addr>>),
    /// The bytes of the earlier segment with this index. Older ZGC maps its heap three times.
    SameAs(usize),
    /// Nothing: anonymous memory that was never touched, or a file that is not needed.
    Absent,
}

impl Segment {
    fn whole(range: Range<Addr>, mapping: &Mapping) -> Self {
        Self { content: Content::Parts(vec![range.clone()]), range, permissions: mapping.permissions }
    }

    fn absent(range: Range<Addr>, mapping: &Mapping) -> Self {
        Self { content: Content::Absent, range, permissions: mapping.permissions }
    }
}

/// The addresses of all libraries. Unwinding needs their tables, and libjvm's hold the JVM's description of itself.
fn images(vm: &Snapshot, mappings: &[Mapping]) -> Vec<Range<Addr>> {
    let starts = mappings.iter().filter(|mapping| mapping.may_start_image() && mapping.permissions[3] == b'p');
    let images = starts.filter_map(|mapping| Image::read(vm.memory(), mapping.range.start).ok());
    images
        .flat_map(|image| {
            image
                .segments_of(goblin::elf::program_header::PT_LOAD)
                .map(|segment| image.range_of(segment))
                .collect::<Vec<_>>()
        })
        .collect()
}

fn overlaps(a: &Range<Addr>, b: &Range<Addr>) -> bool {
    a.start < b.end && b.start < a.end
}

fn is_readable(mapping: &Mapping) -> bool {
    // The kernel's own pages of clock data cannot be read from outside.
    mapping.permissions[0] == b'r' && !mapping.path.to_string_lossy().starts_with("[vvar")
}

pub(super) fn full(vm: &Snapshot, process: &Process, mappings: &[Mapping]) -> Result<Vec<Segment>> {
    let pagemap = File::open(process.proc_path("pagemap")).doing(|| "cannot read the process's page table".into())?;
    let mut needed = images(vm, mappings);
    let counters = vm.memory().ptr(vm.layout.runtime.counters_start)?;
    needed.extend([counters..counters + 1, crate::gc::reserved(vm.layout, vm.memory())?]);
    let (mut segments, mut shared) = (Vec::<Segment>::new(), FxHashMap::default());
    for mapping in mappings {
        let (range, is_shared) = (mapping.range.clone(), mapping.permissions[3] == b's');
        let is_needed = needed.iter().any(|needed| overlaps(needed, &range))
            || mapping.is_class_archive()
            || mapping.file_name().contains("java_heap");
        if !is_readable(mapping) {
            // Address space that is only reserved can be terabytes. A single page may be the one that threads poll.
            segments.extend((range.end - range.start == PAGE).then(|| Segment::absent(range, mapping)));
        } else if !mapping.is_file() && !mapping.may_start_image() && !is_shared {
            segments.extend(anonymous(&existing(&pagemap, mapping)?, mapping));
        } else if !is_needed && (is_shared || mapping.permissions[1] != b'w') {
            // Other files can be of any size, and reading them would fill the page cache at the JVM's expense.
            segments.push(Segment::absent(range, mapping));
        } else if !is_needed {
            // Of a private copy of a file, only pages that exist can differ from it. The rest reads as missing.
            segments.extend(existing(&pagemap, mapping)?.into_iter().map(|run| Segment::whole(run, mapping)));
        } else {
            let key = (mapping.path.clone(), mapping.offset, range.end - range.start);
            let first = if is_shared { *shared.entry(key).or_insert(segments.len()) } else { segments.len() };
            segments.push(if first < segments.len() {
                Segment { content: Content::SameAs(first), ..Segment::absent(range, mapping) }
            } else {
                Segment::whole(range, mapping)
            });
        }
    }
    Ok(segments)
}

/// Only the pages that exist are read. Reading the others would be slow, and would make page tables in the JVM.
fn existing(pagemap: &File, mapping: &Mapping) -> Result<Vec<Range<Addr>>> {
    let Range { start, end } = mapping.range;
    let (mut runs, mut entries) = (Vec::<Range<Addr>>::new(), Vec::new());
    for first in (start.0 / PAGE..end.0 / PAGE).step_by(PAGEMAP_PIECE as usize) {
        entries.resize(8 * PAGEMAP_PIECE.min(end.0 / PAGE - first) as usize, 0);
        pagemap.read_exact_at(&mut entries, 8 * first).doing(|| "cannot read the process's page table".into())?;
        for page in (first..)
            .zip(words(&entries))
            .filter(|(_, entry)| entry & HAS_CONTENT != 0)
            .map(|(page, _)| Addr(page * PAGE))
        {
            match runs.last_mut().filter(|run| run.end == page) {
                Some(run) => run.end += PAGE,
                None => runs.push(page..page + PAGE),
            }
        }
    }
    Ok(runs)
}

fn anonymous(runs: &[Range<Addr>], mapping: &Mapping) -> Vec<Segment> {
    let Range { start, end } = mapping.range;
    let (mut segments, mut at) = (Vec::new(), start);
    for group in runs.chunk_by(|before, after| after.start - before.end < MIN_GAP) {
        let range = group[0].start..group[group.len() - 1].end;
        segments.extend((at < range.start).then(|| Segment::absent(at..range.start, mapping)));
        at = range.end;
        segments.push(Segment { range, permissions: mapping.permissions, content: Content::Parts(group.to_vec()) });
    }
    segments.extend((at < end).then(|| Segment::absent(at..end, mapping)));
    segments
}

/// The libraries and `ranges`. Other memory gets no segment, so that it reads as missing and not as zeros.
pub(super) fn only(vm: &Snapshot, mappings: &[Mapping], mut ranges: Vec<Range<Addr>>) -> Vec<Segment> {
    ranges.extend(images(vm, mappings));
    ranges.sort_by_key(|range| range.start);
    let mut merged: Vec<Range<Addr>> = Vec::new();
    for range in ranges.into_iter().map(|range| range.start.align_down(PAGE)..range.end.align_up(PAGE)) {
        match merged.last_mut().filter(|last| range.start <= last.end) {
            Some(last) => last.end = last.end.max(range.end),
            None => merged.push(range),
        }
    }
    let within = |mapping: &'_ Mapping| {
        let overlapping = merged[merged.partition_point(|range| range.end <= mapping.range.start)..]
            .iter()
            .take_while(|range| range.start < mapping.range.end);
        overlapping
            .map(|range| {
                Segment::whole(range.start.max(mapping.range.start)..range.end.min(mapping.range.end), mapping)
            })
            .collect::<Vec<_>>()
    };
    mappings.iter().filter(|mapping| is_readable(mapping)).flat_map(within).collect()
}
