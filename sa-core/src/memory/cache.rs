use super::{Addr, Memory, PAGE, Read, SharedMemory};
use std::cell::RefCell;
use std::sync::Arc;

/// Pages that share a set. A few ways keep hot pages from evicting each other.
const WAYS: usize = 4;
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
}

impl PageCache {
    /// A cache that grows to about `capacity` bytes.
    pub fn new(source: Arc<SharedMemory>, capacity: usize) -> Self {
        let set_count = (capacity / PAGE as usize / WAYS).next_power_of_two();
        let state = State { sets: vec![[(NO_PAGE, 0); WAYS]; set_count], pages: Vec::with_capacity(set_count * WAYS) };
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
        let set_index = state.set_index(at);
        let set = &mut state.sets[set_index];
        let mut page = [0; PAGE as usize];
        if self.source.read(at.align_down(PAGE), &mut page).is_err() {
            // A core can end in the middle of a page.
            return self.source.read(at, buffer);
        }
        buffer.copy_from_slice(&page[within..][..buffer.len()]);
        set.rotate_right(1);
        if set[0].0 == NO_PAGE {
            set[0].1 = state.pages.len() as u32;
            state.pages.push(page);
        } else {
            state.pages[set[0].1 as usize] = page;
        }
        set[0].0 = at.0 / PAGE;
        Ok(())
    }
}

impl State {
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
