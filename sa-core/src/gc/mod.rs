//! For each collector: where its spaces are, and how a reference is decoded.

mod contiguous;
mod g1;
mod references;
mod shenandoah;
mod z;

pub use crate::layout::gc::Collector;
pub(crate) use references::References;
pub(crate) use z::StackColours;

use crate::layout::Layout;
use crate::layout::gc::{FreeList, Spaces};
use crate::memory::{Addr, Fault, Memory, MemoryExt, Read, ensure};
use std::ops::Range;

/// No collector has more regions, at the largest heap that it allows.
const MAX_REGIONS: u64 = 1 << 22;
/// ZGC's address space, which is the largest of any collector.
pub(crate) const MAX_HEAP_SPAN: u64 = 1 << 44;

/// How long the objects of a space have lived. A collector without generations has only `Old`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, serde::Serialize)]
#[serde(rename_all = "lowercase")]
#[allow(missing_docs)]
pub enum Generation {
    Eden,
    Survivor,
    Old,
}

impl Generation {
    /// All three, youngest first.
    pub const ALL: [Self; 3] = [Self::Eden, Self::Survivor, Self::Old];
}

/// How the objects of a space are found.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Parse {
    /// Each follows the one before.
    Dense,
    /// Below this address only those that the collector has marked, and from it on as `Dense`.
    MarkedBelow(Addr),
    /// There is one, at the start.
    Single,
    /// As `Dense`, with free chunks in between.
    FreeList,
    /// Only by following references, because garbage may name classes that are gone.
    Traced,
}

/// A region or a space of the heap.
#[derive(Debug, Clone)]
pub struct Space {
    /// The part that holds objects.
    pub used: Range<Addr>,
    /// How much of that is in free chunks, which only CMS has.
    pub free: u64,
    /// The committed size.
    pub capacity: u64,
    /// The age of the objects.
    pub generation: Generation,
    pub(crate) parse: Parse,
}

/// A collector's own marking bitmap.
#[derive(Debug, Clone, Copy)]
pub(crate) struct MarkBitmap {
    pub heap_start: Addr,
    pub bits: Addr,
    /// One bit stands for `1 << shift` bytes.
    pub shift: u32,
}

/// Where the objects of a heap are.
#[derive(Debug, Default)]
pub struct HeapMap {
    /// The spaces, in address order.
    pub spaces: Vec<Space>,
    /// Whether the collector has a young generation.
    pub is_generational: bool,
    /// The size of a region, for a collector whose regions are all alike.
    pub region_bytes: Option<u64>,
    /// Regions whose description cannot be read.
    pub unreadable: Vec<Fault>,
    pub(crate) marks: Option<MarkBitmap>,
    pub(crate) free_list: Option<FreeList>,
    /// Unused memory in the middle of a space, besides the threads' allocation buffers.
    pub(crate) gaps: Vec<Range<Addr>>,
}

impl HeapMap {
    pub(crate) fn read(layout: &Layout, memory: &impl Memory) -> Read<Self> {
        let heap = &layout.gc;
        let mut map = match heap.spaces.get()? {
            Spaces::Contiguous(spaces) => contiguous::map(spaces, memory)?,
            Spaces::G1(regions) => g1::map(regions, layout, memory)?,
            Spaces::Shenandoah(regions) => shenandoah::map(regions, heap.object, memory)?,
            Spaces::Z(pages) => z::map(pages, heap.object, memory)?,
        };
        let bounds = match heap.collector {
            Collector::Z => z::bounds(layout, memory)?,
            _ => reserved(layout, memory)?,
        };
        map.spaces.sort_by_key(|space| (space.used.start, space.used.end));
        let mut free_from = bounds.start;
        map.spaces.retain(|space| {
            let Range { start, end } = space.used;
            let is_sound = free_from <= start
                && start <= end
                && end <= bounds.end
                && start.is_word_aligned()
                && end.is_word_aligned()
                && (end - start..=MAX_HEAP_SPAN).contains(&space.capacity);
            if is_sound {
                free_from = end;
            } else {
                map.unreadable.push(Fault::Invalid(start, "heap region"));
            }
            is_sound
        });
        Ok(map)
    }

    /// The space whose used part holds `at`.
    pub fn space_at(&self, at: Addr) -> Option<&Space> {
        self.spaces
            .get(self.spaces.partition_point(|space| space.used.end <= at))
            .filter(|space| space.used.start <= at)
    }

    /// The bytes of all used parts.
    pub fn used_bytes(&self) -> u64 {
        self.spaces.iter().map(|space| space.used.end - space.used.start).sum()
    }

    /// Whether the objects can only be found by following references.
    pub fn needs_tracing(&self) -> bool {
        self.spaces.iter().any(|space| space.parse == Parse::Traced)
    }

    fn add(&mut self, space: Read<Option<Space>>) {
        match space {
            Ok(space) => self.spaces.extend(space),
            Err(fault) => self.unreadable.push(fault),
        }
    }
}

/// The address range that is set aside for the heap. ZGC has none.
pub(crate) fn reserved(layout: &Layout, memory: &impl Memory) -> Read<Range<Addr>> {
    let region = layout.gc.object + layout.gc.reserved;
    let (start, words) = (memory.ptr(region)?, memory.u64(region + 8)?);
    ensure(words <= MAX_HEAP_SPAN / 8 && start.0 < 1 << 56, region, "heap bounds")?;
    Ok(start..start + 8 * words)
}

/// The regions of a table of pointers, with null for those that are not there.
fn region_table(memory: &impl Memory, table: Addr, count: u64) -> Read<Vec<Addr>> {
    ensure(count <= MAX_REGIONS, table, "region table")?;
    memory.ptrs(table, count)
}
