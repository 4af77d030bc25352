//! Marks all that some objects reach, on all cores, in address order.
//!
//! One random read of another process costs a system call, so references are not followed one by one. The heap is
//! divided into windows. A reference into another window only sets a bit and makes that window dirty. Workers sweep
//! the dirty windows in address order, read each at once, and follow the references that stay within it.

use super::scan::{Edges, Scanner};
use crate::Result;
use crate::heap::{Bitmap, Found, Measured, ObjectSet, Recent, Scratch, Shared, Sink, Window};
use crate::memory::{Addr, Fault, MemoryExt, PageCache, Read, set_bits};
use crate::parallel::in_parallel;
use std::collections::BTreeSet;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};

const WINDOW_BITS: u64 = Window::BYTES / 8;
const WINDOW_WORDS: usize = WINDOW_BITS as usize / 64;
/// What is read beyond a window, for the objects that reach across its end.
const OVERHANG: u64 = 256;
/// Up to this many objects of a window are read one by one, as along a chain that is scattered over the heap.
const SPARSE_OBJECTS: u32 = 4;
const SPARSE_BYTES: u64 = 256;
/// References into other windows are applied in batches, so that their cache misses overlap.
const BATCH: usize = 2048;
/// An idle worker is woken once this many windows wait.
const WORTH_WAKING: usize = 4;
/// ZGC's forwarding tables are read through these caches.
const ALL_CACHES_BYTES: usize = 24 << 20;

#[derive(Default)]
struct Queue {
    dirty: BTreeSet<u32>,
    /// The windows that workers have now.
    busy: Vec<u32>,
    cursor: u32,
    sleepers: usize,
}

pub(super) struct Marker<'h> {
    heap: &'h Shared,
    scanner: &'h Scanner<'h>,
    /// The objects that have been scanned. Only the worker that has a window writes its bits.
    pub marked: ObjectSet,
    /// The addresses that references from other windows have named.
    named: Bitmap,
    is_dirty: Vec<AtomicBool>,
    queue: Mutex<Queue>,
    has_work: Condvar,
}

/// One worker's state, which lasts over all rounds of marking.
pub(super) struct Worker<'h, S> {
    pub sink: S,
    pub found: Findings,
    recent: Recent,
    view: Window<'h>,
    spare: Window<'h>,
    cache: PageCache,
}

/// What workers leave to the caller.
#[derive(Default)]
pub(super) struct Findings {
    pub chunks: Vec<Addr>,
    pub referents: Option<Vec<Addr>>,
    /// How many references led to no object, and the first reason.
    pub dangling: (u64, Option<Fault>),
    /// For each class, whether an instance has been marked.
    pub has_instance: Vec<bool>,
}

/// The marking of one window.
struct Visit<'v, 'h> {
    marker: &'v Marker<'h>,
    found: &'v mut Findings,
    start: Addr,
    seen: [u64; WINDOW_WORDS],
    /// The objects of this window, as numbers of words from its start. Each is pushed at most once. They are scanned
    /// in this order, since then the next seldom depends on the last, and the processor works on several at once.
    found_words: &'v mut [u16; 2 * WINDOW_BITS as usize],
    count: usize,
    far: &'v mut Vec<Addr>,
    dirtied: &'v mut Vec<u32>,
}

impl Findings {
    fn lose(&mut self, fault: Fault) {
        self.dangling = (self.dangling.0 + 1, self.dangling.1.or(Some(fault)));
    }
}

impl<'h> Marker<'h> {
    pub fn new(heap: &'h Shared, scanner: &'h Scanner<'h>) -> Result<Self> {
        let marked = ObjectSet::new(&heap.map, Scratch::Anonymous)?;
        let bits = marked.granules.bit_count();
        let is_dirty = (0..bits / WINDOW_BITS).map(|_| AtomicBool::new(false)).collect();
        Ok(Self {
            heap,
            scanner,
            marked,
            named: Bitmap::new(bits, Scratch::Anonymous)?,
            is_dirty,
            queue: Mutex::default(),
            has_work: Condvar::new(),
        })
    }

    pub fn worker<S>(&self, sink: S, keeps_referents: bool, worker_count: usize) -> Worker<'h, S> {
        let found = Findings {
            referents: keeps_referents.then(Vec::new),
            has_instance: vec![false; self.heap.classes.addresses.len()],
            ..Findings::default()
        };
        let memory = &self.heap.memory;
        Worker {
            sink,
            found,
            recent: Recent::new(),
            view: Window::new(&**memory),
            spare: Window::new(&**memory),
            cache: PageCache::new(memory.clone(), ALL_CACHES_BYTES / worker_count / 2),
        }
    }

    /// Marks `roots` and all that they reach.
    pub fn mark<S: Sink>(&self, roots: &mut Vec<Addr>, workers: &mut [Worker<S>]) {
        let mut dirtied = Vec::new();
        self.name(roots, &mut dirtied, &mut workers[0].found);
        if !dirtied.is_empty() {
            self.lock().dirty.extend(dirtied);
            in_parallel(workers, |worker| self.work(worker));
        }
    }

    fn lock(&self) -> MutexGuard<'_, Queue> {
        self.queue.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Sets the bits of `targets`, and notes each window that this makes dirty.
    fn name(&self, targets: &mut Vec<Addr>, dirtied: &mut Vec<u32>, found: &mut Findings) {
        // Plain loads run side by side, and leave the lines in the cache for the locked writes, which do not.
        let mut count = 0;
        for index in 0..targets.len() {
            match self.marked.granules.bit_of(targets[index]) {
                Some(bit) => {
                    targets[count] = Addr(bit);
                    count += usize::from(!self.named.get(bit));
                }
                None => found.lose(Fault::Invalid(targets[index], "object")),
            }
        }
        // The elements of an array often lie side by side, and then share a locked write.
        for neighbours in targets[..count].chunk_by(|a, b| a.0 / 64 == b.0 / 64) {
            let (Addr(bit), bits) = (neighbours[0], neighbours.iter().fold(0, |bits, bit| bits | 1 << (bit.0 % 64)));
            self.named.words()[bit as usize / 64].fetch_or(bits, Ordering::SeqCst);
            // A worker clears the flag before it reads the bits, so it sees this bit or the window is queued again.
            let is_dirty = &self.is_dirty[(bit / WINDOW_BITS) as usize];
            if !is_dirty.load(Ordering::SeqCst) && !is_dirty.swap(true, Ordering::SeqCst) {
                dirtied.push((bit / WINDOW_BITS) as u32);
            }
        }
        targets.clear();
    }

    fn publish(&self, queue: &mut Queue, dirtied: &mut Vec<u32>) {
        queue.dirty.extend(dirtied.drain(..));
        if queue.sleepers > 0 && queue.dirty.len() >= WORTH_WAKING {
            self.has_work.notify_all();
        }
    }

    /// Hands back `finished` and takes the next dirty window, or `None` once all work is done.
    fn next_window(&self, finished: Option<u32>, dirtied: &mut Vec<u32>) -> Option<u32> {
        let mut queue = self.lock();
        queue.busy.retain(|&window| Some(window) != finished);
        self.publish(&mut queue, dirtied);
        loop {
            let mut in_order = queue.dirty.range(queue.cursor..).chain(queue.dirty.range(..queue.cursor));
            if let Some(&window) = in_order.find(|window| !queue.busy.contains(window)) {
                queue.dirty.remove(&window);
                queue.busy.push(window);
                queue.cursor = window;
                return Some(window);
            }
            if queue.busy.is_empty() {
                self.has_work.notify_all();
                return None;
            }
            queue.sleepers += 1;
            queue = self.has_work.wait(queue).unwrap_or_else(PoisonError::into_inner);
            queue.sleepers -= 1;
        }
    }

    fn work<S: Sink>(&self, worker: &mut Worker<S>) {
        let (mut found_words, mut far, mut dirtied) =
            ([0; 2 * WINDOW_BITS as usize], Vec::with_capacity(BATCH), Vec::new());
        let mut current = None;
        while let Some(window) = self.next_window(current, &mut dirtied) {
            current = Some(window);
            self.is_dirty[window as usize].store(false, Ordering::SeqCst);
            let words = window as usize * WINDOW_WORDS..(window as usize + 1) * WINDOW_WORDS;
            let (marked, named) = (&self.marked.bits.words()[words.clone()], &self.named.words()[words]);
            let start = self.marked.granules.address_of(u64::from(window) * WINDOW_BITS);
            let seen = std::array::from_fn(|index| marked[index].load(Ordering::Relaxed));
            let mut visit = Visit {
                marker: self,
                found: &mut worker.found,
                start,
                seen,
                found_words: &mut found_words,
                count: 0,
                far: &mut far,
                dirtied: &mut dirtied,
            };
            for word in set_bits(named.iter().zip(seen).map(|(named, seen)| named.load(Ordering::SeqCst) & !seen)) {
                visit.push(word);
            }
            let rejected =
                visit.drain(&mut worker.sink, &mut worker.recent, &mut worker.view, &mut worker.spare, &worker.cache);
            for word in rejected {
                visit.seen[word / 64] &= !(1 << (word % 64));
                named[word / 64].fetch_and(!(1 << (word % 64)), Ordering::SeqCst);
            }
            marked
                .iter()
                .zip(visit.seen)
                .zip(seen)
                .filter(|((_, now), before)| now != before)
                .for_each(|((word, now), _)| word.store(now, Ordering::Relaxed));
            self.name(&mut far, &mut dirtied, &mut worker.found);
        }
    }
}

impl Visit<'_, '_> {
    #[inline(always)]
    fn push(&mut self, word: u64) {
        let (seen, bit) = (&mut self.seen[word as usize / 64 % WINDOW_WORDS], 1 << (word % 64));
        self.found_words[self.count % self.found_words.len()] = word as u16;
        self.count += usize::from(*seen & bit == 0);
        *seen |= bit;
    }

    /// Scans until nothing in the window waits, and returns the words at which no object counts.
    fn drain(
        &mut self,
        sink: &mut impl Sink,
        recent: &mut Recent,
        view: &mut Window,
        spare: &mut Window,
        cache: &PageCache,
    ) -> Vec<usize> {
        let (heap, scanner) = (self.marker.heap, self.marker.scanner);
        let (mut rejected, mut sparse_reads, mut bytes_marked) = (Vec::new(), 0, 0);
        let Some(space) =
            self.found_words[..self.count].iter().find_map(|&word| heap.map.space_at(self.start.words(word.into())))
        else {
            self.found_words[..self.count]
                .iter()
                .for_each(|&word| self.found.lose(Fault::Invalid(self.start.words(word.into()), "object")));
            return self.found_words[..self.count].iter().map(|&word| word.into()).collect();
        };
        let readable = self.start.max(space.used.start)..(self.start + Window::BYTES + OVERHANG).min(space.used.end);
        let may_forward = scanner.references.may_forward();
        let (ruler, mut is_whole, mut next) = (heap.classes.ruler(), false, 0);
        while next < self.count {
            let word = self.found_words[next % self.found_words.len()];
            next += 1;
            let address = self.start.words(word.into());
            if !is_whole && (view.tail(address).len() as u64) < SPARSE_BYTES / 2 && readable.contains(&address) {
                sparse_reads += 1;
                is_whole = (sparse_reads + (self.count - next) as u32 > SPARSE_OBJECTS)
                    && view.load(readable.start, readable.end - readable.start).is_ok();
                if is_whole {
                    view.warm();
                } else {
                    view.load(address, SPARSE_BYTES.min(readable.end - address)).ok();
                }
            }
            let bytes = view.tail(address);
            let is_plain = |header: &&[u8; 24]| {
                !may_forward
                    || scanner
                        .references
                        .copy_of(address, u64::from_le_bytes(header[..8].try_into().unwrap_or_default()))
                        .is_none()
            };
            let measured = match bytes.first_chunk().filter(is_plain).map(|header| recent.measure(ruler, header)) {
                Some(measured) if measured.1 <= bytes.len() as u64 => Ok(Some(measured)),
                _ => self.measure_carefully(address, cache),
            };
            match measured {
                Ok(Some((class, size))) => {
                    let object = Found { address, class, size, generation: space.generation };
                    sink.add(object);
                    bytes_marked += size;
                    self.found.has_instance[class as usize] = true;
                    if let Err(fault) = scanner.scan(object, bytes, spare, cache, self) {
                        self.found.lose(fault);
                    }
                }
                other => {
                    if other == Ok(None)
                        && let Some((class, size)) = self.longer_than_copy(address, cache)
                    {
                        let original = Found { address, class, size, generation: space.generation };
                        scanner.scan(original, &[], spare, cache, self).unwrap_or_else(|fault| self.found.lose(fault));
                    }
                    other.err().into_iter().for_each(|fault| self.found.lose(fault));
                    rejected.push(word.into());
                }
            }
        }
        heap.progress.advance(bytes_marked);
        rejected
    }

    /// `None` for an object that is dormant, or that has a copy which counts in its place.
    #[cold]
    fn measure_carefully(&mut self, address: Addr, cache: &PageCache) -> Read<Option<(u32, u64)>> {
        let (heap, references) = (self.marker.heap, &self.marker.scanner.references);
        let invalid = Fault::Invalid(address, "object");
        heap.map.space_at(address).ok_or(invalid)?;
        if let Some(copy) = references.copy_of(address, cache.u64(address)?) {
            // A copy has no copy itself, so a chain of them is damage, and may be a cycle.
            references.copy_of(copy, cache.u64(copy)?).map_or(Ok(()), |_| Err(invalid))?;
            self.strong(address, copy);
            return Ok(None);
        }
        match heap.classes.measure(address, cache)? {
            Measured::Object { class, size } if heap.map.space_at(address + (size - 1)).is_some() => {
                Ok(Some((class, size)))
            }
            Measured::Dormant { .. } => Ok(None),
            _ => Err(invalid),
        }
    }

    /// While G1 works through a large array, the length of the copy may only say how far it has come.
    #[cold]
    fn longer_than_copy(&self, address: Addr, cache: &PageCache) -> Option<(u32, u64)> {
        let measure = |at: Addr| self.marker.heap.classes.ruler().measure(&cache.array(at).ok()?);
        let copy = self.marker.scanner.references.copy_of(address, cache.u64(address).ok()?)?;
        measure(address).filter(|&(class, size)| measure(copy).is_some_and(|copy| copy.0 == class && copy.1 < size))
    }

    #[cold]
    fn flush(&mut self) {
        self.marker.name(self.far, self.dirtied, self.found);
        // One huge array can keep this worker for long, while the others could start on its elements.
        if self.dirtied.len() >= WORTH_WAKING {
            self.marker.publish(&mut self.marker.lock(), self.dirtied);
        }
    }
}

impl Edges for Visit<'_, '_> {
    #[inline(always)]
    fn strong(&mut self, _: Addr, target: Addr) {
        let offset = target - self.start;
        if offset & !(Window::BYTES - 8) == 0 {
            self.push(offset / 8);
        } else {
            self.far.push(target);
            if self.far.len() >= BATCH {
                self.flush();
            }
        }
    }

    fn weak(&mut self, target: Addr) {
        self.found.referents.iter_mut().for_each(|referents| referents.push(target));
    }

    fn chunk(&mut self, chunk: Addr) {
        self.found.chunks.push(chunk);
    }
}
