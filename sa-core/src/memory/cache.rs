use super::{Addr, Memory, PAGE, Read, SharedMemory};
use memmap2::{Advice, MmapMut};
use std::alloc::{Layout, handle_alloc_error};
use std::cell::RefCell;
use std::ops::Range;
use std::sync::Arc;

const PAGE_BYTES: usize = PAGE as usize;
/// Pages that share a set. A few ways keep hot pages from evicting each other.
const WAYS: usize = 4;
/// How many runs of misses are followed at once, and the most pages that one reads ahead.
const RUNS: usize = 8;
const READ_AHEAD: usize = 16;
const NO_PAGE: u64 = u64::MAX;
/// A cache that grows beyond this is worth huge pages, which save most of its page faults.
const SMALL_BYTES: usize = 512 << 10;

/// A cache of fixed size that turns many small reads into one read for each page.
pub struct PageCache {
    source: Arc<SharedMemory>,
    state: RefCell<State>,
}

struct State {
    /// Page numbers with their frames, the most recently loaded first.
    sets: Vec<[(u64, u32); WAYS]>,
    /// The frames are filled in a ring, so that a run of pages is read straight into its place.
    frames: MmapMut,
    page_in_frame: Vec<u64>,
    next_frame: usize,
    /// The pages that each run read last, and its number of misses. The latest comes first.
    runs: [(Range<u64>, u64); RUNS],
}

impl PageCache {
    /// A cache that grows to about `capacity` bytes.
    pub(crate) fn new(source: Arc<SharedMemory>, capacity: usize) -> Self {
        let frame_count = (capacity / PAGE_BYTES).max(READ_AHEAD);
        let bytes = frame_count * PAGE_BYTES;
        let frames = MmapMut::map_anon(bytes).unwrap_or_else(|_| handle_alloc_error(Layout::new::<[u8; PAGE_BYTES]>()));
        if bytes > SMALL_BYTES {
            frames.advise_range(Advice::HugePage, SMALL_BYTES, bytes - SMALL_BYTES).ok();
        }
        let state = State {
            sets: vec![[(NO_PAGE, 0); WAYS]; (2 * frame_count / WAYS).next_power_of_two()],
            frames,
            page_in_frame: vec![NO_PAGE; frame_count],
            next_frame: 0,
            runs: Default::default(),
        };
        Self { source, state: RefCell::new(state) }
    }

    /// The memory behind the cache.
    pub(crate) fn source(&self) -> &Arc<SharedMemory> {
        &self.source
    }

    #[inline(never)]
    fn read_uncached(&self, at: Addr, buffer: &mut [u8]) -> Read<()> {
        let within = (at.0 % PAGE) as usize;
        if buffer.len() > PAGE_BYTES {
            return self.source.read(at, buffer);
        }
        if within + buffer.len() > PAGE_BYTES {
            let (first, second) = buffer.split_at_mut(PAGE_BYTES - within);
            self.read(at, first)?;
            return self.read(at + first.len() as u64, second);
        }
        if buffer.is_empty() {
            return Ok(());
        }
        let state = &mut *self.state.borrow_mut();
        let wanted = at.0 / PAGE;
        for pages in [state.pages_to_read(wanted), wanted..wanted + 1] {
            let frames = state.vacate((pages.end - pages.start) as usize);
            let bytes = &mut state.frames[frames.start * PAGE_BYTES..frames.end * PAGE_BYTES];
            if self.source.read(Addr(pages.start.wrapping_mul(PAGE)), bytes).is_ok() {
                buffer.copy_from_slice(&bytes[(wanted - pages.start) as usize * PAGE_BYTES + within..][..buffer.len()]);
                state.next_frame = frames.end;
                pages.zip(frames).for_each(|(page, frame)| state.keep(page, frame));
                return Ok(());
            }
            // Reading ahead has met the end of a mapping.
            state.runs[0].1 = 0;
        }
        // A core can end in the middle of a page.
        self.source.read(at, buffer)
    }
}

impl State {
    /// Lists of classes and threads lie in the order of their allocation, so a run of misses predicts the next ones.
    fn pages_to_read(&mut self, page: u64) -> Range<u64> {
        let is_next = |(last, _): &(Range<u64>, u64)| (last.start.saturating_sub(2)..last.end + 2).contains(&page);
        let index = self.runs.iter().position(is_next);
        self.runs[..=index.unwrap_or(RUNS - 1)].rotate_right(1);
        let (last, misses) = &mut self.runs[0];
        *misses = if index.is_some() { *misses + 1 } else { 0 };
        let count = (*misses / 2).clamp(1, READ_AHEAD as u64);
        *last = if page < last.start { (page + 1).saturating_sub(count)..page + 1 } else { page..page + count };
        last.clone()
    }

    /// Forgets what the next `count` frames of the ring hold.
    fn vacate(&mut self, count: usize) -> Range<usize> {
        let first = if self.next_frame + count > self.page_in_frame.len() { 0 } else { self.next_frame };
        for frame in first..first + count {
            let page = std::mem::replace(&mut self.page_in_frame[frame], NO_PAGE);
            let set = self.set_index(page);
            self.sets[set].iter_mut().filter(|way| **way == (page, frame as u32)).for_each(|way| way.0 = NO_PAGE);
        }
        first..first + count
    }

    fn keep(&mut self, page: u64, frame: usize) {
        let set = self.set_index(page);
        let ways = &mut self.sets[set];
        let replaced = ways.iter().position(|&(held, _)| held == page || held == NO_PAGE).unwrap_or(WAYS - 1);
        ways.copy_within(..replaced, 1);
        (ways[0], self.page_in_frame[frame]) = ((page, frame as u32), page);
    }

    #[inline(always)]
    fn set_index(&self, page: u64) -> usize {
        // Stacks lie a power of two apart, so the low bits of the page number alone would share one set.
        (page.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 40) as usize & (self.sets.len() - 1)
    }

    #[inline(always)]
    fn cached(&self, at: Addr, len: usize) -> Option<&[u8]> {
        let &(_, frame) = self.sets[self.set_index(at.0 / PAGE)].iter().find(|(page, _)| *page == at.0 / PAGE)?;
        self.frames.as_chunks::<PAGE_BYTES>().0[frame as usize][(at.0 % PAGE) as usize..].get(..len)
    }
}

impl Memory for PageCache {
    #[inline]
    fn read(&self, at: Addr, buffer: &mut [u8]) -> Read<()> {
        if let Some(bytes) = self.state.borrow().cached(at, buffer.len()) {
            buffer.copy_from_slice(bytes);
            return Ok(());
        }
        self.read_uncached(at, buffer)
    }

    fn slice(&self, at: Addr, len: usize) -> Option<&[u8]> {
        self.source.slice(at, len)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::memory::MemoryExt;
    use proptest::prelude::*;

    struct Bytes(Vec<u8>);

    impl Memory for Bytes {
        fn read(&self, at: Addr, buffer: &mut [u8]) -> Read<()> {
            self.0.read(at, buffer)
        }
    }

    proptest! {
        #![proptest_config(crate::seeded())]
        #[test]
        fn gives_what_the_source_gives(reads in prop::collection::vec((0u64..260_000, 1u64..6000), 1..100)) {
            let bytes: Vec<u8> = (0..250_000u32).map(|index| (index % 251) as u8).collect();
            let cache = PageCache::new(Arc::new(Bytes(bytes.clone())), 1);
            for (at, len) in reads {
                prop_assert_eq!(cache.bytes(Addr(at), len).ok(), bytes.bytes(Addr(at), len).ok());
            }
        }
    }
}
