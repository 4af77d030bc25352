//! G1's regions. Its marking bitmap, and the limit below which that decides what is an object, are not exported.

use super::{Generation, HeapMap, MarkBitmap, Parse, Space, region_table, reserved};
use crate::layout::Layout;
use crate::layout::gc::G1;
use crate::memory::{Addr, Fault, Memory, MemoryExt, Read};

// These bits of a region's tag have the same meaning in every release.
const KIND_BITS: u32 = 6;
const YOUNG: u32 = 2;
const HUMONGOUS: u32 = 4;
/// Survivor among the young, and continuation among the humongous.
const SECOND_KIND: u32 = 1;

/// How many regions an unexported field is checked against.
const SAMPLE: usize = 64;
/// How far into the marking state its bitmaps are looked for.
const MARKING_STATE_WORDS: u64 = 64;

struct Region {
    index: u64,
    at: Addr,
    bottom: Addr,
    top: Addr,
    end: Addr,
}

pub(super) fn map(g1: &G1, layout: &Layout, memory: &impl Memory) -> Read<HeapMap> {
    let heap = layout.gc.object;
    let mut map = HeapMap { is_generational: true, ..HeapMap::default() };
    let table = region_table(memory, memory.ptr(heap + g1.table)?, memory.u64(heap + g1.table_length)?)?;
    let mut regions = Vec::new();
    for (index, at) in (0..).zip(table).filter(|(_, at)| !at.is_null()) {
        let read = || {
            Ok(Region {
                index,
                at,
                bottom: memory.ptr(at + g1.bottom)?,
                top: memory.ptr(at + g1.top)?,
                end: memory.ptr(at + g1.end)?,
            })
        };
        match read() {
            Ok(region) => regions.push(region),
            Err(fault) => map.unreadable.push(fault),
        }
    }
    let sample: Vec<&Region> = regions.iter().step_by(regions.len().div_ceil(SAMPLE).max(1)).collect();
    let tag = g1.tag.map_or_else(|| find_tag(g1, &sample, memory), Ok)?;
    let limit = find_limit(g1, &sample, memory)?;
    let region_bytes = regions.iter().map(|region| region.end - region.bottom).min().unwrap_or(0);
    map.region_bytes = Some(region_bytes);

    for region in &regions {
        let (tag, limit) = (memory.u32(region.at + tag)?, memory.ptr(region.at + limit)?.min(region.top));
        if tag & (KIND_BITS | SECOND_KIND) == HUMONGOUS | SECOND_KIND {
            if let Some(start) = map.spaces.last_mut().filter(|start| start.parse == Parse::Single) {
                start.used.end = start.used.end.max(region.top);
                start.capacity = start.capacity.saturating_add(region_bytes);
            }
            continue;
        }
        if limit > region.bottom && map.marks.is_none() {
            map.marks = Some(find_bitmap(g1, layout, memory)?);
        }
        let generation = match tag & (KIND_BITS | SECOND_KIND) {
            YOUNG => Generation::Eden,
            kind if kind == YOUNG | SECOND_KIND => Generation::Survivor,
            _ => Generation::Old,
        };
        let marks = map.marks.filter(|_| limit > region.bottom);
        let (top, parse) = match (tag & KIND_BITS == HUMONGOUS, marks) {
            (true, Some(marks)) if !marks.is_marked(region.bottom, memory)? => (region.bottom, Parse::Dense),
            (true, _) => (region.top, Parse::Single),
            (false, Some(_)) => (region.top, Parse::MarkedBelow(limit)),
            (false, None) => (region.top, Parse::Dense),
        };
        map.spaces.push(Space { free: 0, used: region.bottom..top, capacity: region_bytes, generation, parse });
    }
    Ok(map)
}

impl MarkBitmap {
    pub fn is_marked(self, at: Addr, memory: &impl Memory) -> Read<bool> {
        let bit = (at - self.heap_start) >> self.shift;
        Ok(memory.u8(self.bits + bit / 8)? >> (bit % 8) & 1 != 0)
    }
}

/// The tag follows the region's own index and an allocation context.
fn find_tag(g1: &G1, sample: &[&Region], memory: &impl Memory) -> Read<u64> {
    let holds_index =
        |offset: &u64| sample.iter().all(|region| memory.u32(region.at + *offset).map(u64::from) == Ok(region.index));
    // A lone region has index 0, which many fields hold. The index follows a pointer to the remembered set.
    let follows_pointer = |offset: &u64| {
        sample.len() > 1
            || sample.iter().all(|region| memory.u64(region.at + *offset - 8).is_ok_and(|word| word >> 32 != 0))
    };
    let candidates = (g1.top + 8..g1.region_size).step_by(8).filter(holds_index).filter(follows_pointer);
    candidates.map(|index| index + 8).next().ok_or(Fault::Missing("the type of a G1 region"))
}

/// The limits are the last words of a region's description that always point into that region.
fn find_limit(g1: &G1, sample: &[&Region], memory: &impl Memory) -> Read<u64> {
    let points_inside = |offset: u64| {
        let inside = sample.iter().filter(|region| {
            memory.ptr(region.at + offset).is_ok_and(|word| (region.bottom..=region.end).contains(&word))
        });
        // A region that is being created has no limits yet.
        offset > g1.top && inside.count() * 4 > sample.len() * 3
    };
    let last = (0..g1.region_size / 8).rev().map(|word| 8 * word).find(|&offset| points_inside(offset));
    let limit =
        if g1.has_two_bitmaps { last.map(|next| next - 8).filter(|&previous| points_inside(previous)) } else { last };
    limit.ok_or(Fault::Missing("the marking limit of a G1 region"))
}

/// The marking state points back at the heap, and each bitmap in it starts with a copy of the heap's bounds.
fn find_bitmap(g1: &G1, layout: &Layout, memory: &impl Memory) -> Read<MarkBitmap> {
    let (heap, bounds) = (layout.gc.object, reserved(layout, memory)?);
    let heap_words = (bounds.end - bounds.start) / 8;
    let shift = layout.object.alignment.trailing_zeros();
    let bit_count = Addr((8 * heap_words) >> shift);
    let bitmap_in = |state: Addr| {
        memory.ptr(state + 8).ok().filter(|&owner| owner == heap)?;
        let words = memory.ptrs(state, MARKING_STATE_WORDS).ok()?;
        let copies = (0..words.len() - 1).filter(|&index| words[index..][..2] == [bounds.start, Addr(heap_words)]);
        let mut bitmaps = copies.filter_map(|copy| {
            let count_index = (copy + 3..words.len()).find(|&index| words[index] == bit_count)?;
            Some((state.words(copy as i64), words[count_index - 1]))
        });
        let first = bitmaps.next()?;
        if !g1.has_two_bitmaps {
            return Some(first.1);
        }
        // The last two adjacent pointers to different bitmaps are the previous one and the next one.
        let both = [first, bitmaps.next()?];
        let named =
            |word: Addr| both.iter().find(|(copy, _)| word == *copy || word + 8 == *copy).map(|&(_, bits)| bits);
        words
            .windows(2)
            .rev()
            .find_map(|pair| named(pair[0]).filter(|&previous| named(pair[1]).is_some_and(|next| next != previous)))
    };
    let bits = memory.ptrs(heap, g1.heap_size / 8)?.into_iter().find_map(bitmap_in);
    bits.map(|bits| MarkBitmap { heap_start: bounds.start, bits, shift }).ok_or(Fault::Missing("G1's marking bitmap"))
}
