//! What a pass over the heap does with each object that it finds.

use super::ObjectSet;
use crate::gc::Generation;
use crate::memory::Addr;

#[derive(Debug, Clone, Copy)]
pub(crate) struct Found {
    pub address: Addr,
    /// The class's number in the [`super::ClassTable`].
    pub class: u32,
    pub size: u64,
    pub generation: Generation,
}

/// Each worker has its own.
pub(crate) trait Sink: Send {
    fn add(&mut self, object: Found);

    /// As [`Self::add`], where no other worker has an object in the same [`ObjectSet::WORD_BYTES`] of the heap.
    #[inline(always)]
    fn add_alone(&mut self, object: Found) {
        self.add(object);
    }
    /// Takes back what this or another worker's sink was given, after a guessed start has proved wrong.
    fn remove(&mut self, object: Found);
}

/// A number of objects and their size.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, serde::Serialize)]
#[allow(missing_docs)]
pub struct Tally {
    pub instances: u64,
    pub bytes: u64,
}

impl std::ops::Add for Tally {
    type Output = Self;
    /// This wraps, because one worker can take back what another has counted.
    #[inline(always)]
    fn add(self, other: Self) -> Self {
        Self { instances: self.instances.wrapping_add(other.instances), bytes: self.bytes.wrapping_add(other.bytes) }
    }
}

impl std::iter::Sum for Tally {
    fn sum<I: Iterator<Item = Self>>(tallies: I) -> Self {
        tallies.fold(Self::default(), |sum, tally| sum + tally)
    }
}

/// A tally for each class and generation.
///
/// The count and the bytes lie apart. Side by side they would be added as one vector, which waits longer for the last store.
pub(crate) struct Counts(Vec<[[u64; 4]; 2]>);

impl Counts {
    pub fn new(class_count: usize) -> Self {
        // Plain zeros get fresh pages from the kernel, so classes without instances cost no memory.
        Self(vec![[[0; 4]; 2]; class_count])
    }

    /// The tallies of one class over all workers, youngest first.
    pub fn total<'c>(workers: impl Iterator<Item = &'c Self> + Clone, class: usize) -> [Tally; 3] {
        std::array::from_fn(|generation| {
            workers
                .clone()
                .map(|counts| counts.0[class].map(|figures| figures[generation]))
                .map(|[instances, bytes]| Tally { instances, bytes })
                .sum()
        })
    }

    #[inline(always)]
    fn change(&mut self, object: Found, instances: u64, bytes: u64) {
        for (figures, change) in self.0[object.class as usize].iter_mut().zip([instances, bytes]) {
            let figure = &mut figures[object.generation as usize];
            *figure = figure.wrapping_add(change);
        }
    }
}

impl Sink for Counts {
    #[inline(always)]
    fn add(&mut self, object: Found) {
        self.change(object, 1, object.size);
    }

    fn remove(&mut self, object: Found) {
        self.change(object, u64::MAX, object.size.wrapping_neg());
    }
}

/// The objects that pass a test, up to a limit for each worker.
pub(crate) struct Instances<F> {
    is_wanted: F,
    limit: usize,
    added: Vec<Found>,
    removed: Vec<Addr>,
}

impl<F: Fn(&Found) -> bool + Send> Instances<F> {
    pub fn new(is_wanted: F, limit: usize) -> Self {
        Self { is_wanted, limit, added: Vec::new(), removed: Vec::new() }
    }

    /// What all workers have found, in address order.
    pub fn merge(workers: impl IntoIterator<Item = Self>) -> Vec<Found> {
        let (mut found, mut removed) = (Vec::new(), rustc_hash::FxHashMap::<Addr, u32>::default());
        for mut worker in workers {
            found.append(&mut worker.added);
            worker.removed.into_iter().for_each(|address| *removed.entry(address).or_default() += 1);
        }
        // An object that was taken back may have been found again.
        found.retain(|object| {
            removed.get_mut(&object.address).filter(|times| **times > 0).map(|times| *times -= 1).is_none()
        });
        found.sort_unstable_by_key(|object| object.address);
        found
    }
}

impl<F: Fn(&Found) -> bool + Send> Sink for Instances<F> {
    #[inline(always)]
    fn add(&mut self, object: Found) {
        if (self.is_wanted)(&object) && self.added.len() < self.limit {
            std::hint::cold_path();
            self.added.push(object);
        }
    }

    fn remove(&mut self, object: Found) {
        if (self.is_wanted)(&object) {
            self.removed.push(object.address);
        }
    }
}

impl Sink for &ObjectSet {
    #[inline(always)]
    fn add(&mut self, object: Found) {
        self.insert(object.address);
    }

    #[inline(always)]
    fn add_alone(&mut self, object: Found) {
        self.insert_alone(object.address);
    }

    fn remove(&mut self, object: Found) {
        ObjectSet::remove(self, object.address);
    }
}

impl<A: Sink, B: Sink> Sink for (A, B) {
    #[inline(always)]
    fn add(&mut self, object: Found) {
        self.0.add(object);
        self.1.add(object);
    }

    #[inline(always)]
    fn add_alone(&mut self, object: Found) {
        self.0.add_alone(object);
        self.1.add_alone(object);
    }

    fn remove(&mut self, object: Found) {
        self.0.remove(object);
        self.1.remove(object);
    }
}

impl Sink for () {
    fn add(&mut self, _: Found) {}
    fn remove(&mut self, _: Found) {}
}
