//! ZGC's pages and coloured pointers. Stale pointers are its normal state, even when no collection runs.

use super::{Generation, HeapMap, MAX_HEAP_SPAN, Parse, Space, region_table};
use crate::layout::Layout;
use crate::layout::gc::{Spaces, Z, ZColours, ZForwarding, ZForwardingPlace};
use crate::memory::{Addr, Fault, Memory, MemoryExt, Read, ensure};
use std::ops::Range;

const GRANULE_SHIFT: u32 = 21;
/// The page table is read in pieces, since it spans an address space that is mostly empty.
const TABLE_PIECE: u64 = 1 << 15;
/// The age of a generational page is its third byte.
const PAGE_AGE: u64 = 2;
const OLD_AGE: u8 = 15;
const COLOUR_BITS: u64 = 0xffff;
const REMAP_SHIFT: u32 = 12;
const REMEMBERED_BITS: u64 = 0x30;
/// A coloured pointer is an address shifted left by at least 13, so it is above any plain address.
const PLAIN_LIMIT: u64 = 1 << 48;

/// Decodes ZGC's pointers for one snapshot.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Decoder {
    offset_mask: u64,
    /// What turns an offset into an address: the good colour, or the base of a generational heap.
    base: u64,
    tables: Tables,
    forwarding: Option<ZForwarding>,
}

#[derive(Debug, Clone, Copy)]
enum Tables {
    Single { weak_bad_mask: u64, table: Addr, place: ZForwardingPlace, page_start: u64 },
    Generational { good_remap: u32, young: Addr, old: Addr },
}

impl Decoder {
    pub fn read(layout: &Z, collected_heap: Addr, memory: &impl Memory) -> Read<Self> {
        let (heap, globals) = (collected_heap + layout.heap, memory.ptr(layout.globals)?);
        let global = |pointer: u64| memory.u64(memory.ptr(globals + pointer)?);
        let offset_mask = layout.offset_mask.map_or_else(Ok, global)?;
        ensure(offset_mask < MAX_HEAP_SPAN, globals, "ZGC address mask")?;
        let (base, tables) = match layout.colours {
            ZColours::High { good_mask, weak_bad_mask, forwarding: place } => {
                let table = memory.ptr(
                    heap + if let ZForwardingPlace::Table(table) = place { table } else { layout.page_table_entries },
                )?;
                (
                    global(good_mask)?,
                    Tables::Single {
                        weak_bad_mask: global(weak_bad_mask)?,
                        table,
                        place,
                        page_start: layout.page_start,
                    },
                )
            }
            ZColours::Low { load_good_mask, heap_size, page_allocator } => {
                // Each generation holds its id, pointers to these two neighbours, and its table's length and array.
                let words = memory.ptrs(heap, heap_size / 8)?;
                let table_of = |id: u8| {
                    let generation = words.windows(5).find(|fields| {
                        fields[0].0 as u8 == id && fields[1..3] == [heap + page_allocator, heap + layout.page_table]
                    });
                    generation.map(|fields| fields[4]).ok_or(Fault::Missing("ZGC's forwarding tables"))
                };
                (
                    offset_mask + 1,
                    Tables::Generational {
                        good_remap: remap_number(global(load_good_mask)?),
                        young: table_of(0)?,
                        old: table_of(1)?,
                    },
                )
            }
        };
        ensure(base < PLAIN_LIMIT, globals, "ZGC colour")?;
        Ok(Self { offset_mask, base, tables, forwarding: layout.forwarding })
    }

    pub fn is_generational(&self) -> bool {
        matches!(self.tables, Tables::Generational { .. })
    }

    /// The current address of the object that a field or a root names.
    #[inline]
    pub fn decode(&self, pointer: u64, memory: &impl Memory) -> Read<Addr> {
        match self.tables {
            // This is null, or bits that were only guessed to be a pointer and have no colour.
            Tables::Single { .. } if pointer > self.offset_mask << 4 | 0xf || pointer <= self.offset_mask => {
                Ok(Addr(pointer))
            }
            // A good pointer is never translated, because a new page may already have taken the old one's place.
            Tables::Single { weak_bad_mask, .. } if pointer & weak_bad_mask == 0 => {
                Ok(Addr(pointer & self.offset_mask | self.base))
            }
            Tables::Single { table, .. } => self
                .forward(table, pointer, memory)
                .map(|moved| moved.unwrap_or(Addr(pointer & self.offset_mask | self.base))),
            Tables::Generational { .. } if pointer <= COLOUR_BITS => Ok(Addr::NULL),
            Tables::Generational { .. } if pointer < PLAIN_LIMIT => Ok(Addr(pointer)),
            Tables::Generational { .. } => {
                self.remap(Addr(pointer >> (REMAP_SHIFT + 1 + remap_number(pointer))), pointer, memory)
            }
        }
    }

    /// The current address of what was at `address` when `colour` was the good one.
    #[inline]
    pub fn remap(&self, address: Addr, colour: u64, memory: &impl Memory) -> Read<Addr> {
        let Tables::Generational { good_remap, young, old } = self.tables else { return Ok(address) };
        let table = match remap_number(colour) ^ good_remap {
            0 => return Ok(address),
            1 => young,
            2 => old,
            _ if colour & REMEMBERED_BITS == REMEMBERED_BITS
                || self.granule_entry(young, address.0, memory)?.is_null() =>
            {
                old
            }
            _ => young,
        };
        Ok(self.forward(table, address.0, memory)?.unwrap_or(address))
    }

    /// Where an object that was at `address` has moved to, though a new page may have taken that place since.
    pub fn copy_from(&self, address: Addr, memory: &impl Memory) -> Option<Addr> {
        let tables = match self.tables {
            Tables::Single { table, .. } => [table; 2],
            Tables::Generational { young, old, .. } => [young, old],
        };
        tables.into_iter().find_map(|table| self.forward(table, address.0, memory).ok()?)
    }

    fn granule_entry(&self, table: Addr, pointer: u64, memory: &impl Memory) -> Read<Addr> {
        memory.ptr(table + 8 * ((pointer & self.offset_mask) >> GRANULE_SHIFT))
    }

    /// Where the object has moved to, if it has.
    fn forward(&self, table: Addr, pointer: u64, memory: &impl Memory) -> Read<Option<Addr>> {
        let Some(owner) = self.granule_entry(table, pointer, memory)?.non_null() else { return Ok(None) };
        let offset = pointer & self.offset_mask;
        let moved = if let Tables::Single {
            place: ZForwardingPlace::InPage { entries, count, page_type, .. },
            page_start,
            ..
        } = self.tables
        {
            let (is_relocating, page) = (owner.0 & 1 != 0, owner.align_down(2));
            if !is_relocating {
                return Ok(None);
            }
            let shift = [3, 12, GRANULE_SHIFT][usize::from(memory.u8(page + page_type)?).min(2)];
            let index = offset.wrapping_sub(memory.u64(page + page_start)?) >> shift;
            let split = |entry: u64| (entry != u64::MAX).then_some((entry >> 42, entry & ((1 << 42) - 1)));
            probe(memory.ptr(page + entries)?, memory.u64(page + count)?, index, split, memory)?
        } else {
            let layout = self.forwarding.ok_or(Fault::Missing("ZForwarding"))?;
            let index =
                offset.wrapping_sub(memory.u64(owner + layout.start)?) >> (memory.u8(owner + layout.shift)? % 64);
            let split = |entry: u64| (entry & 1 != 0).then_some((entry >> 46, entry >> 1 & ((1 << 45) - 1)));
            probe(owner + layout.entries, memory.u64(owner + layout.count)?, index, split, memory)?
        };
        Ok(moved.map(|offset| Addr(offset | self.base)))
    }
}

/// Which of the four remap bits a colour has.
#[inline]
fn remap_number(colour: u64) -> u32 {
    (colour >> REMAP_SHIFT & 0xf).trailing_zeros() & 3
}

/// Looks `index` up in a forwarding table, which is open-addressed by Thomas Wang's 32-bit integer hash.
fn probe(
    entries: Addr,
    count: u64,
    index: u64,
    split: impl Fn(u64) -> Option<(u64, u64)>,
    memory: &impl Memory,
) -> Read<Option<u64>> {
    ensure(count.is_power_of_two() && count <= 1 << 24, entries, "ZGC forwarding table")?;
    let mut hash = (!(index as u32)).wrapping_add((index as u32) << 15);
    hash = (hash ^ hash >> 12).wrapping_mul(5);
    hash = (hash ^ hash >> 4).wrapping_mul(2057);
    hash ^= hash >> 16;
    for step in 0..count {
        match split(memory.u64(entries + 8 * ((u64::from(hash) + step) & (count - 1)))?) {
            Some((from, to)) if from == index => return Ok(Some(to)),
            Some(_) => {}
            None => break,
        }
    }
    Ok(None)
}

pub(super) fn bounds(layout: &Layout, memory: &impl Memory) -> Read<Range<Addr>> {
    let Spaces::Z(z) = layout.gc.spaces.get()? else { return Err(Fault::Missing("ZGC")) };
    let decoder = Decoder::read(z, layout.gc.object, memory)?;
    Ok(Addr(decoder.base)..Addr(decoder.base + decoder.offset_mask + 1))
}

pub(super) fn map(layout: &Z, collected_heap: Addr, memory: &impl Memory) -> Read<HeapMap> {
    let decoder = Decoder::read(layout, collected_heap, memory)?;
    let heap = collected_heap + layout.heap;
    let table = memory.ptr(heap + layout.page_table_entries)?;
    let all_granules = (decoder.offset_mask >> GRANULE_SHIFT) + 1;
    let granules =
        layout.page_table_length.map_or(Ok(all_granules), |length| memory.u64(heap + length))?.min(all_granules);
    let mut map = HeapMap { is_generational: decoder.is_generational(), ..HeapMap::default() };
    let mut previous = Addr::NULL;
    for first in (0..granules).step_by(TABLE_PIECE as usize) {
        for entry in region_table(memory, table + 8 * first, TABLE_PIECE.min(granules - first))? {
            // A large page has an entry for each of its granules.
            let page = entry.align_down(2);
            if page.is_null() || std::mem::replace(&mut previous, page) == page {
                continue;
            }
            let read = || {
                if let ZColours::High { forwarding: ZForwardingPlace::InPage { users, .. }, .. } = layout.colours
                    && memory.u32(page + users)? == 0
                {
                    return Ok(None);
                }
                let (start, end) = (memory.u64(page + layout.page_start)?, memory.u64(page + layout.page_end)?);
                let capacity = if layout.page_has_size { end } else { end.wrapping_sub(start) };
                let generation = match memory.u8(page + PAGE_AGE)? {
                    0 if decoder.is_generational() => Generation::Eden,
                    ..OLD_AGE if decoder.is_generational() => Generation::Survivor,
                    _ => Generation::Old,
                };
                // A page that is compacted in place has objects above its top until the compaction ends.
                let top = memory.u64(page + layout.page_top)?;
                let is_compacting = decoder.is_relocating(start, memory)?;
                let used = Addr(decoder.base) + start
                    ..Addr(decoder.base) + if is_compacting { start.wrapping_add(capacity) } else { top };
                Ok(Some(Space { free: 0, used, capacity, generation, parse: Parse::Traced }))
            };
            map.add(read());
        }
    }
    Ok(map)
}

impl Decoder {
    /// Whether a forwarding table covers the granule of `offset`.
    fn is_relocating(&self, offset: u64, memory: &impl Memory) -> Read<bool> {
        let covers = |table: Addr| Ok(!self.granule_entry(table, offset, memory)?.is_null());
        match self.tables {
            Tables::Single { place: ZForwardingPlace::InPage { .. }, .. } => Ok(false),
            Tables::Single { table, .. } => covers(table),
            Tables::Generational { young, old, .. } => Ok(covers(young)? || covers(old)?),
        }
    }
}

/// The colours of the plain addresses on one thread's stack under generational ZGC.
///
/// A thread brings its frames up to date only as it returns into them, so deeper frames can be older.
#[derive(Debug, Clone, Default)]
pub(crate) struct StackColours {
    /// Each colour with the highest frame that has it, the newest first.
    bands: Vec<(Addr, u64)>,
}

impl StackColours {
    // The unexported `ZStackWatermark`, and the iterator that it points at.
    const STATE: u64 = 8;
    const THREAD: u64 = 32;
    const ITERATOR: u64 = 40;
    const LAST_PROCESSED: u64 = 8;
    const SEARCHED_WORDS: u64 = 40;
    /// Stands for a band that reaches the bottom of the stack.
    const WHOLE_STACK: Addr = Addr::NULL;

    /// The offset of the field of a `JavaThread` that points at its watermark.
    pub fn find_field(thread: Addr, thread_size: u64, memory: &impl Memory) -> Read<u64> {
        let is_watermark = |block: &Addr| {
            let is_coloured = |state: u32| state >> 17 == 0 && (state >> (REMAP_SHIFT + 1)).count_ones() == 1;
            block.0 >> 16 != 0
                && block.is_word_aligned()
                && !(thread..thread + thread_size).contains(block)
                && memory.ptr(*block + Self::THREAD) == Ok(thread)
                && memory.u32(*block + Self::STATE).is_ok_and(is_coloured)
        };
        let index = memory.ptrs(thread, thread_size / 8)?.iter().rposition(is_watermark);
        index.map(|index| 8 * index as u64).ok_or(Fault::Missing("the colour of a ZGC stack"))
    }

    pub fn read(watermark: Addr, memory: &impl Memory) -> Read<Self> {
        let state = memory.u32(watermark + Self::STATE)?;
        let (colour, is_done) = (u64::from(state >> 1), state & 1 != 0);
        let iterator = memory.ptr(watermark + Self::ITERATOR)?;
        if is_done || iterator.is_null() {
            return Ok(Self { bands: vec![(Addr(u64::MAX), colour)] });
        }
        // Three pairs of a colour and its limit follow the base class, oldest first, and then the index of the newest.
        let words = memory.ptrs(watermark + Self::ITERATOR, Self::SEARCHED_WORDS)?;
        let history = words.windows(7).find(|history| {
            history[1] == Self::WHOLE_STACK
                && (history[0].0 >> REMAP_SHIFT).count_ones() == 1
                && history[0].0 <= COLOUR_BITS
                && (history[6].0 as u32) < 3
        });
        let history = history.ok_or(Fault::Invalid(watermark, "ZGC stack watermark"))?;
        let older = history[..2 * (history[6].0 as u32 as usize + 1)].chunks(2).rev();
        let older = older.map(|pair| (if pair[1] == Self::WHOLE_STACK { Addr(u64::MAX) } else { pair[1] }, pair[0].0));
        Ok(Self {
            bands: std::iter::once((memory.ptr(iterator + Self::LAST_PROCESSED)?, colour)).chain(older).collect(),
        })
    }

    /// The colour of the frame whose stack pointer is `sp`. Null gives that of the thread's own fields.
    pub fn at(&self, sp: Addr) -> Option<u64> {
        self.bands.iter().find(|(limit, _)| sp <= *limit).map(|&(_, colour)| colour)
    }
}
