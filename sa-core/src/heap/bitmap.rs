//! Sets of objects, as one bit for each 8 bytes of the used heap.

use crate::gc::HeapMap;
use crate::memory::{Addr, set_bits};
use crate::{Doing, Result};
use memmap2::{Advice, MmapMut, MmapOptions};
use std::ops::Range;
use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering};

/// Where large working memory comes from.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Scratch<'p> {
    Anonymous,
    /// Beyond a modest size, an unnamed file in this folder, whose pages the kernel can write out under pressure.
    SpillTo(&'p Path),
}

impl Scratch<'_> {
    const MAX_UNSPILLED: usize = 48 << 20;

    /// Zeros that cost nothing until they are touched.
    pub fn allocate(self, bytes: usize) -> Result<MmapMut> {
        let map = || match self {
            Self::SpillTo(folder) if bytes > Self::MAX_UNSPILLED => {
                let file = tempfile::tempfile_in(folder)?;
                // Without its blocks, a write to the mapping would raise SIGBUS on a full disk.
                nix::fcntl::posix_fallocate(&file, 0, bytes as i64)?;
                // SAFETY: the file has no name, so nothing else can change or shorten it.
                unsafe { MmapMut::map_mut(&file) }
            }
            _ => MmapOptions::new()
                .len(bytes.max(8))
                .no_reserve_swap()
                .map_anon()
                .inspect(|map| drop(map.advise(Advice::HugePage))),
        };
        map().doing(|| match self {
            Self::SpillTo(folder) => format!("cannot get {bytes} bytes for a working file in {}", folder.display()),
            Self::Anonymous => format!("cannot get {bytes} bytes of working memory"),
        })
    }
}

/// Bits that many threads set at once.
pub(crate) struct Bitmap {
    map: MmapMut,
}

impl Bitmap {
    pub fn new(bits: u64, scratch: Scratch) -> Result<Self> {
        Ok(Self { map: scratch.allocate(8 * bits.div_ceil(64) as usize)? })
    }

    #[inline(always)]
    pub fn words(&self) -> &[AtomicU64] {
        // SAFETY: the mapping is aligned to a page, writable and owned by `self`, and it is only used as atomics.
        unsafe { std::slice::from_raw_parts(self.map.as_ptr().cast(), self.map.len() / 8) }
    }

    #[inline(always)]
    pub fn get(&self, bit: u64) -> bool {
        self.words()[bit as usize / 64].load(Ordering::Relaxed) >> (bit % 64) & 1 != 0
    }

    #[inline(always)]
    pub fn set(&self, bit: u64) {
        self.words()[bit as usize / 64].fetch_or(1 << (bit % 64), Ordering::SeqCst);
    }
}

/// Numbers the megabytes of address space that hold objects, so that a sparse heap gets a dense bitmap.
pub(crate) struct Granules {
    first: Addr,
    /// For each granule from the first on, its number plus one, or zero.
    numbers: Vec<u32>,
    starts: Vec<Addr>,
}

impl Granules {
    const SHIFT: u32 = 20;
    const BYTES: u64 = 1 << Self::SHIFT;

    pub fn new(map: &HeapMap) -> Self {
        let used = map.spaces.iter().filter(|space| !space.used.is_empty());
        let mut starts: Vec<Addr> = used
            .flat_map(|space| {
                (space.used.start.align_down(Self::BYTES).0..space.used.end.0).step_by(Self::BYTES as usize).map(Addr)
            })
            .collect();
        starts.dedup();
        let first = starts.first().copied().unwrap_or_default();
        let mut numbers = vec![0; starts.last().map_or(0, |&last| ((last - first) >> Self::SHIFT) as usize + 1)];
        (1..).zip(&starts).for_each(|(number, &start)| numbers[((start - first) >> Self::SHIFT) as usize] = number);
        Self { first, numbers, starts }
    }

    pub fn bit_count(&self) -> u64 {
        self.starts.len() as u64 * Self::BYTES / 8
    }

    /// The bit for `at`, unless no object can start there.
    #[inline(always)]
    pub fn bit_of(&self, at: Addr) -> Option<u64> {
        Self::bit_among(self.first, &self.numbers, at)
    }

    #[inline(always)]
    fn bit_among(first: Addr, numbers: &[u32], at: Addr) -> Option<u64> {
        let number = numbers.get(((at - first) >> Self::SHIFT) as usize)?.checked_sub(1)?;
        at.is_word_aligned().then(|| (u64::from(number) << Self::SHIFT | (at.0 % Self::BYTES)) / 8)
    }

    #[inline(always)]
    pub fn address_of(&self, bit: u64) -> Addr {
        self.starts[((8 * bit) >> Self::SHIFT) as usize] + 8 * bit % Self::BYTES
    }
}

/// The start addresses of some of the heap's objects.
pub(crate) struct ObjectSet {
    pub granules: Granules,
    pub bits: Bitmap,
}

/// What a loop over many references needs of an [`ObjectSet`], as a copy that can stay in registers.
#[derive(Clone, Copy)]
pub(crate) struct Members<'s> {
    first: Addr,
    numbers: &'s [u32],
    words: &'s [AtomicU64],
}

impl Members<'_> {
    #[inline(always)]
    pub fn contains(self, at: Addr) -> bool {
        let is_set = |bit: u64| self.words[bit as usize / 64].load(Ordering::Relaxed) >> (bit % 64) & 1 != 0;
        Granules::bit_among(self.first, self.numbers, at).is_some_and(is_set)
    }
}

impl ObjectSet {
    /// How much of the heap one word of the bitmap stands for.
    pub const WORD_BYTES: u64 = 8 * 64;

    pub fn new(map: &HeapMap, scratch: Scratch) -> Result<Self> {
        let granules = Granules::new(map);
        Ok(Self { bits: Bitmap::new(granules.bit_count(), scratch)?, granules })
    }

    #[inline(always)]
    pub fn contains(&self, at: Addr) -> bool {
        self.members().contains(at)
    }

    #[inline(always)]
    pub fn members(&self) -> Members<'_> {
        Members { first: self.granules.first, numbers: &self.granules.numbers, words: self.bits.words() }
    }

    /// Saves the locked instruction, for a caller that alone writes this word of the bitmap.
    #[inline(always)]
    pub fn insert_alone(&self, at: Addr) {
        if let Some(bit) = self.granules.bit_of(at) {
            let word = &self.bits.words()[bit as usize / 64];
            word.store(word.load(Ordering::Relaxed) | 1 << (bit % 64), Ordering::Relaxed);
        }
    }

    #[inline(always)]
    pub fn insert(&self, at: Addr) {
        self.granules.bit_of(at).into_iter().for_each(|bit| self.bits.set(bit));
    }

    pub fn remove(&self, at: Addr) {
        if let Some(bit) = self.granules.bit_of(at) {
            self.bits.words()[bit as usize / 64].fetch_and(!(1 << (bit % 64)), Ordering::SeqCst);
        }
    }

    /// The objects whose bits are in these words of the bitmap, in address order.
    #[inline]
    pub fn in_words(&self, words: Range<usize>) -> impl Iterator<Item = Addr> {
        let first = 64 * words.start as u64;
        set_bits(self.bits.words()[words].iter().map(|word| word.load(Ordering::Relaxed)))
            .map(move |bit| self.granules.address_of(first + bit))
    }

    pub fn word_count(&self) -> usize {
        (self.granules.bit_count() / 64) as usize
    }
}
