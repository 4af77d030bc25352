use super::{Addr, Memory, PAGE, Read, SharedMemory};
use std::cell::RefCell;
use std::ops::Range;
use std::sync::Arc;

/// Pages that share a set. A few ways keep hot pages from evicting each other.
const WAYS: usize = 4;
/// How many runs of misses are followed at once, and the most pages that one reads ahead.
const RUNS: usize = 8;
const READ_AHEAD: usize = 16;
const NO_PAGE: u64 = u64::MAX;

/// A cache of fixed size that turns many small reads into one read for each page.
pub struct PageCache {
    source: Arc<SharedMemory>,
    state: RefCell<State>,
}

struct State {
    /// Page numbers with their index in `pages`, the most recently loaded first.
    sets: Vec<[(u64, u32); WAYS]>,
    pages: Vec<[u8; PAGE as usize]>,
    staged: Vec<[u8; PAGE as usize]>,
    /// The pages that each run read last, and its number of misses. The latest comes first.
    runs: [(Range<u64>, u64); RUNS],
}

impl PageCache {
    /// A cache that grows to about `capacity` bytes.
    pub fn new(source: Arc<SharedMemory>, capacity: usize) -> Self {
        let set_count = (capacity / PAGE as usize / WAYS).next_power_of_two();
        let state = State {
            sets: vec![[(NO_PAGE, 0); WAYS]; set_count],
            pages: Vec::with_capacity(set_count * WAYS),
            staged: vec![[0; PAGE as usize]; READ_AHEAD],
            runs: Default::default(),
        };
        Self { source, state: RefCell::new(state) }
    }

    /// The memory behind the cache.
    pub fn source(&self) -> &Arc<SharedMemory> {
        &self.source
    }

    #[inline(never)]
    fn read_uncached(&self, at: Addr, buffer: &mut [u8]) -> Read<()> {
        let within = (at.0 % PAGE) as usize;
        if buffer.len() > PAGE as usize {
            return self.source.read(at, buffer);
        }
        if within + buffer.len() > PAGE as usize {
            let (first, second) = buffer.split_at_mut(PAGE as usize - within);
            self.read(at, first)?;
            return self.read(at + first.len() as u64, second);
        }
        if buffer.is_empty() {
            return Ok(());
        }
        let state = &mut *self.state.borrow_mut();
        let wanted = at.0 / PAGE;
        for pages in [state.pages_to_read(wanted), wanted..wanted + 1] {
            let len = (pages.end - pages.start) as usize;
            if self.source.read(Addr(pages.start.wrapping_mul(PAGE)), state.staged[..len].as_flattened_mut()).is_ok() {
                buffer.copy_from_slice(&state.staged[(wanted - pages.start) as usize][within..][..buffer.len()]);
                pages.enumerate().for_each(|(index, page)| state.keep(page, index));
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

    fn keep(&mut self, page: u64, staged: usize) {
        let set_index = self.set_index(Addr(page.wrapping_mul(PAGE)));
        let set = &mut self.sets[set_index];
        if set.iter().any(|&(held, _)| held == page) {
            return;
        }
        set.rotate_right(1);
        if set[0].0 == NO_PAGE {
            set[0].1 = self.pages.len() as u32;
            self.pages.extend_from_slice(&self.staged[staged..=staged]);
        } else {
            self.pages[set[0].1 as usize] = self.staged[staged];
        }
        set[0].0 = page;
    }

    #[inline]
    fn set_index(&self, at: Addr) -> usize {
        // Stacks lie a power of two apart, so the low bits of the page number alone would share one set.
        ((at.0 / PAGE).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 40) as usize & (self.sets.len() - 1)
    }

    #[inline]
    fn cached(&self, at: Addr, len: usize) -> Option<&[u8]> {
        let &(_, index) = self.sets[self.set_index(at)].iter().find(|(page, _)| *page == at.0 / PAGE)?;
        self.pages[index as usize][(at.0 % PAGE) as usize..].get(..len)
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
        fn gives_what_the_source_gives(reads in prop::collection::vec((0u64..60_000, 1u64..6000), 1..100)) {
            let bytes: Vec<u8> = (0..50_000u32).map(|index| (index % 251) as u8).collect();
            let cache = PageCache::new(Arc::new(Bytes(bytes.clone())), 1);
            for (at, len) in reads {
                prop_assert_eq!(cache.bytes(Addr(at), len).ok(), bytes.bytes(Addr(at), len).ok());
            }
        }
    }
}
