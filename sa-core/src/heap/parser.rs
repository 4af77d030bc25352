//! The careful way to read one block of the heap, for all that the fast loop does not handle.

use super::class_table::Measured;
use super::plan::{Kind, Stretch};
use super::{HEADER_BYTES, Shared};
use crate::layout::gc::FreeList;
use crate::layout::object::{FAST_LOCKED, FORWARDED, LOCK_BITS, Objects, UNLOCKED};
use crate::memory::{Addr, Fault, MemoryExt, PAGE, PageCache, Read};

/// A guessed start counts if this many blocks follow each other from it.
const CHAIN: u32 = 12;
/// CMS rounds every block up to the size of a free chunk's header.
const MIN_CHUNK_BYTES: u64 = 24;
/// How much of an object is compared with what stands at its destination.
const COMPARED_BYTES: u64 = 64;

/// What starts at an address.
#[derive(Debug, Clone, Copy)]
pub(super) struct Block {
    /// The class and the size, unless the block is no object that counts.
    pub object: Option<(u32, u64)>,
    pub next: Addr,
}

pub(super) struct Parser<'p> {
    heap: &'p Shared,
    memory: &'p PageCache,
}

impl FreeList {
    /// The size of the free chunk that has this header, if it is one.
    #[inline(always)]
    pub(super) fn chunk_bytes(&self, header: &[u8; HEADER_BYTES], objects: &Objects) -> Option<u64> {
        let [first, second, _]: [u64; 3] = bytemuck::cast(*header);
        let words = match objects.narrow_references {
            Some(_) => (first & 7 == UNLOCKED && first >> self.free_bit & 1 != 0).then_some(first >> self.size_shift),
            None => (second & 1 != 0).then_some(first),
        };
        words.map(|words| words.saturating_mul(8))
    }
}

/// The least that an object takes in a stretch of this kind.
pub(super) fn min_block_bytes(kind: Kind, objects: &Objects) -> u64 {
    if kind == Kind::FreeList { MIN_CHUNK_BYTES.next_multiple_of(objects.alignment) } else { 8 }
}

impl<'p> Parser<'p> {
    pub fn new(heap: &'p Shared, memory: &'p PageCache) -> Self {
        Self { heap, memory }
    }

    /// The block that has `header`, if that alone shows it to be an ordinary object.
    #[inline(always)]
    pub fn plain_block(&self, at: Addr, header: &[u8; HEADER_BYTES], stretch: &Stretch) -> Option<Block> {
        let (classes, plan) = (&self.heap.classes, &self.heap.plan);
        let is_free = plan.free_list.is_some_and(|list| list.chunk_bytes(header, &classes.objects).is_some());
        let (class, size) = classes.ruler().measure(header).filter(|_| !is_free && plan.compaction.is_none())?;
        let bytes = size.max(min_block_bytes(stretch.kind, &classes.objects));
        (bytes <= stretch.limit - at).then_some(Block { object: Some((class, size)), next: at + bytes })
    }

    /// The block at `at`, unless the bytes there are none that fits into `stretch`.
    pub fn block(&self, at: Addr, stretch: &Stretch) -> Read<Option<Block>> {
        let (classes, plan) = (&self.heap.classes, &self.heap.plan);
        let header = classes.header(at, self.memory)?;
        let mark = self.memory.u64(at)?;
        let free_bytes = plan
            .free_list
            .filter(|_| stretch.kind == Kind::FreeList)
            .and_then(|list| list.chunk_bytes(&header, &classes.objects));
        // The serial collector overwrites the start of each dead run with the address of the next live object.
        let dead_bytes = (plan.compaction.is_some()
            && mark & LOCK_BITS == FAST_LOCKED
            && at < Addr(mark)
            && Addr(mark) <= stretch.limit)
            .then(|| Addr(mark) - at);
        let (object, bytes) = match free_bytes.or(dead_bytes) {
            Some(bytes) => (None, bytes),
            None => match classes.measure(at, self.memory)? {
                Measured::Object { class, size } => {
                    (Some((class, size)).filter(|_| !self.has_moved(at, mark, size)), size)
                }
                Measured::Dormant { size } => (None, size),
                Measured::Invalid => return Ok(None),
            },
        };
        let bytes = bytes.max(min_block_bytes(stretch.kind, &classes.objects));
        Ok((bytes <= stretch.limit - at && bytes % 8 == 0).then_some(Block { object, next: at + bytes }))
    }

    /// Whether a full collection has already copied the object to where its mark word points. A dead twin at that
    /// place passes too, which loses an object but never counts one twice.
    fn has_moved(&self, at: Addr, mark: u64, size: u64) -> bool {
        let Some(compaction) = self.heap.plan.compaction.as_ref().filter(|_| mark & LOCK_BITS == FORWARDED) else {
            return false;
        };
        let objects = &self.heap.classes.objects;
        let below_class = if objects.is_compact() { mark & ((1 << objects.class_shift) - 1) } else { mark };
        let destination = if compaction.is_by_offset {
            compaction.heap.start.words((below_class >> 2) as i64)
        } else {
            Addr(mark).align_down(8)
        };
        let contents = |object: Addr| self.memory.bytes(object + 8, size.min(COMPARED_BYTES) - 8);
        let is_reset = |copy_mark: u64| {
            copy_mark & LOCK_BITS != FORWARDED
                && (!objects.is_compact() || objects.class_word(copy_mark) == objects.class_word(mark))
        };
        destination != at
            && compaction.heap.contains(&destination)
            // A copy that is just being made still has the original's mark.
&& self.memory.u64(destination).is_ok_and(|copy_mark| copy_mark == mark || (is_reset(copy_mark) && contents(destination) == contents(at)))
    }

    /// Whether `length` blocks follow each other from `at`, or fewer that end exactly with the stretch.
    fn starts_chain(&self, mut at: Addr, stretch: &Stretch, length: u32) -> Read<bool> {
        for index in 0..length {
            match self.block(at, stretch) {
                Ok(Some(block)) if block.next == stretch.limit => break,
                Ok(Some(block)) => at = block.next,
                Err(fault) if index == 0 => return Err(fault),
                _ => return Ok(false),
            }
        }
        Ok(true)
    }

    /// The first address from `from` up to `until` where objects seem to start.
    pub fn find_start(&self, from: Addr, until: Addr, stretch: &Stretch) -> Option<Addr> {
        let alignment = self.heap.classes.objects.alignment;
        let mut at = from.align_up(alignment);
        while at < until {
            at = match self.starts_chain(at, stretch, CHAIN) {
                Ok(true) => return Some(at),
                Ok(false) => at + alignment,
                Err(Fault::Released) => return None,
                Err(_) => (at + 1).align_up(PAGE),
            };
        }
        None
    }

    pub fn is_object(&self, at: Addr) -> bool {
        let (heap, classes) = (self.heap, &self.heap.classes);
        let has_header = || matches!(classes.measure(at, self.memory), Ok(Measured::Object { size, .. }) if heap.map.space_at(at + (size - 1)).is_some());
        if !at.0.is_multiple_of(classes.objects.alignment) || heap.map.space_at(at).is_none() || !has_header() {
            return false;
        }
        match heap.plan.stretch_at(at) {
            None => heap.map.needs_tracing(),
            Some(stretch) if stretch.kind == Kind::Single => at == stretch.start,
            Some(stretch) if stretch.kind == Kind::Marked => {
                heap.map.marks.is_some_and(|marks| marks.is_marked(at, self.memory) == Ok(true))
            }
            // What follows in an active buffer may be the object that is being written.
            Some(stretch) => {
                self.starts_chain(at, stretch, if stretch.kind == Kind::ActiveBuffer { 1 } else { 2 }) == Ok(true)
            }
        }
    }
}
