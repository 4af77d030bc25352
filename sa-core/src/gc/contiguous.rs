//! Serial, Parallel, Epsilon and CMS, which have one range of memory for each space.

use super::{Generation, HeapMap, Parse, Space};
use crate::layout::gc::{Contiguous, FreeList, Path};
use crate::memory::{Memory, MemoryExt, Read};

pub(super) fn map(layout: &Contiguous, memory: &impl Memory) -> Read<HeapMap> {
    let mut map =
        HeapMap { is_generational: layout.young.is_some(), free_list: layout.free_list, ..HeapMap::default() };
    let read = |path: &Path, generation: Generation, parse: Parse| {
        let space = path.follow(memory)?;
        let (bottom, end) = (memory.ptr(space + layout.bottom)?, memory.ptr(space + layout.end)?);
        let top = if parse == Parse::FreeList { end } else { memory.ptr(space + layout.top)? };
        Ok(Some(Space { free: 0, used: bottom..top, capacity: end - bottom, generation, parse }))
    };
    // The to-space holds objects after a failed promotion.
    for (path, generation) in
        layout.young.iter().flatten().zip([Generation::Eden, Generation::Survivor, Generation::Survivor])
    {
        map.add(read(path, generation, Parse::Dense));
    }
    map.add(read(
        &layout.old,
        Generation::Old,
        if layout.free_list.is_some() { Parse::FreeList } else { Parse::Dense },
    ));
    if let Some(free_list) = layout.free_list {
        let space = layout.old.follow(memory)?;
        let (start, block_words) =
            (memory.ptr(space + free_list.linear_block)?, memory.u64(space + free_list.linear_block + 8)?);
        map.gaps.push(start..start.words(block_words as i64));
        // Small chunks are in a list for each size, and all others in a tree that knows its total.
        let mut words =
            block_words.saturating_add(memory.u64(memory.ptr(space + free_list.tree)? + free_list.tree_words)?);
        for size in 0..FreeList::LISTS {
            words = words.saturating_add(size.saturating_mul(
                memory.u64(space + free_list.lists + size * free_list.list_size + free_list.list_count)?,
            ));
        }
        map.spaces
            .iter_mut()
            .filter(|space| space.parse == Parse::FreeList)
            .for_each(|space| space.free = words.saturating_mul(8));
    }
    Ok(map)
}
