//! Shenandoah's regions.

use super::{Generation, HeapMap, Parse, Space, region_table};
use crate::layout::gc::Shenandoah;
use crate::memory::{Addr, Memory, MemoryExt, Read};

const YOUNG_AFFILIATION: u8 = 1;
const OLD_AFFILIATION: u8 = 2;

pub(super) fn map(layout: &Shenandoah, heap: Addr, memory: &impl Memory) -> Read<HeapMap> {
    let regions = region_table(memory, memory.ptr(heap + layout.regions)?, memory.u64(heap + layout.region_count)?)?;
    // The unexported array of each region's generation follows the array of regions.
    let affiliations = layout
        .is_generational
        .then(|| memory.bytes(memory.ptr(heap + layout.regions + 8).ok()?, regions.len() as u64).ok())
        .flatten();
    let affiliations = affiliations.filter(|bytes| bytes.iter().all(|&affiliation| affiliation <= OLD_AFFILIATION));
    let mut map = HeapMap { is_generational: affiliations.is_some(), ..HeapMap::default() };
    for (index, region) in regions.into_iter().enumerate() {
        let read = || {
            let state = i64::from(memory.i32(region + layout.state)?);
            let (bottom, end) = (memory.ptr(region + layout.bottom)?, memory.ptr(region + layout.end)?);
            let top = if state == layout.trash { bottom } else { memory.ptr(region + layout.top)? };
            let is_young = affiliations.as_ref().is_some_and(|affiliations| affiliations[index] == YOUNG_AFFILIATION);
            let generation = if is_young { Generation::Eden } else { Generation::Old };
            Ok((state != layout.uncommitted).then_some(Space {
                free: 0,
                used: bottom..top,
                capacity: end - bottom,
                generation,
                parse: Parse::Traced,
            }))
        };
        map.add(read());
    }
    map.region_bytes = map.spaces.first().map(|space| space.capacity);
    Ok(map)
}
