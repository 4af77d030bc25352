//! The records of instances and arrays, which are nearly all of a dump.

use super::classes::{Plan, Plans};
use super::pipeline::{Block, Pipeline};
use super::record::{NO_TRACE, Put, RECORD_HEADER_BYTES, basic_type, record_header, tag};
use crate::Result;
use crate::gc::References;
use crate::heap::{Found, HEADER_BYTES, Heap, Measured, ObjectSet, Shared, Window};
use crate::memory::{Addr, Fault, PageCache, Read};
use crate::parallel::{in_parallel, worker_count};
use std::cell::Cell;
use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering};

/// An array above this size is written in slices, so that no buffer has to hold it.
pub(super) const LARGE_BYTES: u64 = 256 << 10;
/// One job covers this many words of the object set, which is 256 KB of the heap.
const JOB_WORDS: usize = 512;
const ALL_CACHES_BYTES: usize = 24 << 20;
const INSTANCE_HEADER_BYTES: usize = 25;
const OBJECT_ARRAY_HEADER_BYTES: usize = 25;
const PRIMITIVE_ARRAY_HEADER_BYTES: usize = 18;

enum Job {
    /// All objects but the large arrays in these words of the object set.
    Objects(Range<usize>),
    /// Some elements of a large array, of which `length` are written in all.
    Slice { array: Found, elements: Range<u64>, length: u64 },
}

/// A block is filled through a cursor, so that the store of a field needs no check of the capacity.
impl Block {
    /// The next `len` bytes, and 8 more that may be scribbled on.
    #[inline(always)]
    fn take(&mut self, len: usize) -> &mut [u8] {
        let start = self.len;
        self.len += len;
        if self.bytes.len() < self.len + 8 {
            std::hint::cold_path();
            self.bytes.resize(2 * (self.len + 8), 0);
        }
        &mut self.bytes[start..self.len + 8]
    }
}

/// Fills a slice from its start.
impl Put for &mut [u8] {
    #[inline(always)]
    fn raw(&mut self, bytes: &[u8]) -> &mut Self {
        let (filled, rest) = std::mem::take(self).split_at_mut(bytes.len());
        filled.copy_from_slice(bytes);
        *self = rest;
        self
    }
}

struct Encoder<'e> {
    heap: &'e Shared,
    set: &'e ObjectSet,
    plans: &'e Plans,
    references: &'e References,
    cache: PageCache,
    /// Why the last object that is not whole could not be read.
    lost: Cell<Option<Fault>>,
}

struct Worker<'e> {
    encoder: Encoder<'e>,
    window: Window<'e>,
    outcome: Result<()>,
}

fn array_header_bytes(element: u8) -> usize {
    if element == b'L' { OBJECT_ARRAY_HEADER_BYTES } else { PRIMITIVE_ARRAY_HEADER_BYTES }
}

/// A record's length has 32 bits.
fn max_length(element: u8) -> u64 {
    (u64::from(u32::MAX) - array_header_bytes(element) as u64) / basic_type(element).1 as u64
}

pub(super) fn write(heap: &Heap, set: &ObjectSet, plans: &Plans, large: &[Found], pipeline: &Pipeline) -> Result<()> {
    let (vm, shared) = (heap.vm, &heap.shared);
    let mut jobs: Vec<Job> =
        (0..set.word_count()).step_by(JOB_WORDS).map(|start| Job::Objects(start..start + JOB_WORDS)).collect();
    for &array in large {
        let Plan::Array { element, .. } = plans.by_class[array.class as usize] else { continue };
        let (whole, file_bytes) = (
            shared.classes.ruler().length(&shared.classes.header(array.address, &vm.memory)?),
            basic_type(element).1 as u64,
        );
        let length = whole.min(max_length(element));
        if length < whole {
            vm.note(format!(
                "the array at {:?} is cut from {whole} to {length} elements, which is all that a record holds",
                array.address
            ));
        }
        let step = 2 * LARGE_BYTES / file_bytes;
        jobs.extend((0..length).step_by(step as usize).map(|first| Job::Slice {
            array,
            elements: first..length.min(first + step),
            length,
        }));
    }
    vm.progress.begin(jobs.len() as u64 * LARGE_BYTES);

    let count = worker_count();
    let encoder = || Encoder {
        heap: shared,
        set,
        plans,
        references: &vm.references,
        cache: PageCache::new(shared.memory.clone(), ALL_CACHES_BYTES / count / 2),
        lost: Cell::new(None),
    };
    let mut workers: Vec<Worker> = (0..count)
        .map(|_| Worker { encoder: encoder(), window: Window::new(&*shared.memory), outcome: Ok(()) })
        .collect();
    let next = AtomicUsize::new(0);
    in_parallel(&mut workers, |Worker { encoder, window, outcome }| {
        let mut block = Block::default();
        while let Some((number, job)) = Some(next.fetch_add(1, Ordering::Relaxed))
            .and_then(|number| Some((number, jobs.get(number)?)))
            .filter(|_| !pipeline.has_failed())
        {
            *outcome = (encoder.encode(job, window, &mut block).map_err(Into::into))
.and_then(|()| pipeline.submit(number, std::mem::take(&mut block)))
.map(|spare| block = spare);
            if outcome.is_err() {
                pipeline.fail();
            }
            shared.progress.advance(LARGE_BYTES);
        }
    });
    if let Some(fault) = workers.iter().find_map(|worker| worker.encoder.lost.get()) {
        vm.damage(format!("some objects are left out, or are arrays with zeros in place of elements: {fault}"));
    }
    workers.into_iter().try_for_each(|worker| worker.outcome)
}

impl Encoder<'_> {
    fn encode(&self, job: &Job, window: &mut Window, block: &mut Block) -> Read<()> {
        match job {
            Job::Objects(words) => {
                block.take(RECORD_HEADER_BYTES);
                let mut limit = Addr::NULL;
                for address in self.set.in_words(words.clone()) {
                    if address >= limit {
                        limit = self.heap.map.space_at(address).map_or(address, |space| space.used.end);
                    }
                    let before = block.len;
                    if let Err(fault) = self.object(address, limit, window, block) {
                        block.len = before;
                        self.lose(fault)?;
                    }
                }
                let length = block.len - RECORD_HEADER_BYTES;
                block.bytes[..RECORD_HEADER_BYTES]
                    .copy_from_slice(&record_header(tag::HEAP_DUMP_SEGMENT, length as u32));
                block.len = if length == 0 { 0 } else { block.len };
                Ok(())
            }
            Job::Slice { array, elements, length } => {
                let Plan::Array { id, header, element } = self.plans.by_class[array.class as usize] else {
                    return Ok(());
                };
                let (file_bytes, heap_bytes) = (basic_type(element).1 as u64, self.element_bytes(element));
                if elements.start == 0 {
                    block.take(RECORD_HEADER_BYTES).raw(&record_header(
                        tag::HEAP_DUMP_SEGMENT,
                        (array_header_bytes(element) as u64 + length * file_bytes) as u32,
                    ));
                    array_header(array.address, id, element, *length, block);
                }
                let (before, count) = (block.len, elements.end - elements.start);
                let written = window
                    .load(array.address + header.into() + elements.start * heap_bytes, count * heap_bytes)
                    .and_then(|()| self.elements(element, window.bytes(), block));
                written.or_else(|fault| {
                    // The record's length has been written.
                    block.len = before;
                    block.take((count * file_bytes) as usize).fill(0);
                    self.lose(fault)
                })
            }
        }
    }

    #[cold]
    fn lose(&self, fault: Fault) -> Read<()> {
        self.lost.set(Some(fault));
        if fault == Fault::Released { Err(fault) } else { Ok(()) }
    }

    fn element_bytes(&self, element: u8) -> u64 {
        if element == b'L' { self.heap.classes.objects.reference_bytes() } else { basic_type(element).1 as u64 }
    }

    #[inline(always)]
    fn object(&self, address: Addr, limit: Addr, window: &mut Window, block: &mut Block) -> Read<()> {
        let classes = &self.heap.classes;
        let in_view = window.view(address, (HEADER_BYTES as u64).min(limit - address), limit)?.first_chunk().copied();
        let header = in_view.map_or_else(|| classes.header(address, &self.cache), Ok)?;
        let (class, size) = match classes.ruler().measure(&header) {
            Some(measured) => measured,
            None if self.plans.class_ids.contains(&address) => return Ok(()),
            None => match classes.measure(address, &self.cache)? {
                Measured::Object { class, size } => (class, size),
                _ => return Err(Fault::Invalid(address, "object")),
            },
        };
        match self.plans.by_class[class as usize] {
            Plan::Instance { id, ref fields, value_bytes } => {
                let bytes = window.view(address, size.min(4 * LARGE_BYTES), limit)?;
                let mut record = block.take(INSTANCE_HEADER_BYTES + value_bytes as usize);
                record.u8(tag::INSTANCE_DUMP).id(address).u32(NO_TRACE).id(id).u32(value_bytes);
                for &(offset, width) in &self.plans.fields[fields.start as usize..fields.end as usize] {
                    let word = word_at(bytes, offset as usize);
                    // Eight bytes are stored, and the next field overwrites those that are too many.
                    let (value, width) = if width == 0 {
                        (self.identifier(word)?.0, 8)
                    } else {
                        (word << (64 - 8 * u32::from(width)), usize::from(width))
                    };
                    record[..8].copy_from_slice(&value.to_be_bytes());
                    record = &mut record[width..];
                }
                Ok(())
            }
            Plan::Array { id, header: start, element } if size <= LARGE_BYTES => {
                let length = classes.ruler().length(&header);
                array_header(address, id, element, length, block);
                let elements = window
                    .view(address, size, limit)?
                    .get(start.into()..)
                    .and_then(|rest| rest.get(..(length * self.element_bytes(element)) as usize));
                self.elements(element, elements.ok_or(Fault::Invalid(address, "array"))?, block)
            }
            _ => Ok(()),
        }
    }

    #[inline(always)]
    fn elements(&self, element: u8, elements: &[u8], block: &mut Block) -> Read<()> {
        fn swapped<const N: usize>(elements: &[u8], block: &mut Block) {
            for (stored, element) in
                block.take(elements.len()).as_chunks_mut::<N>().0.iter_mut().zip(elements.as_chunks::<N>().0)
            {
                *stored = std::array::from_fn(|index| element[N - 1 - index]);
            }
        }
        match (element, self.element_bytes(element) as usize) {
            (b'L', width) => {
                for (index, stored) in block
                    .take(8 * (elements.len() / width))
                    .as_chunks_mut::<8>()
                    .0
                    .iter_mut()
                    .take(elements.len() / width)
                    .enumerate()
                {
                    *stored = self.identifier(word_at(elements, index * width))?.0.to_be_bytes();
                }
            }
            (_, 1) => block.take(elements.len())[..elements.len()].copy_from_slice(elements),
            (_, 2) => swapped::<2>(elements, block),
            (_, 4) => swapped::<4>(elements, block),
            _ => swapped::<8>(elements, block),
        }
        Ok(())
    }

    /// The identifier for the reference in the low bits of `word`, or null if its object is not in the dump.
    #[inline(always)]
    fn identifier(&self, word: u64) -> Read<Addr> {
        let bits = if self.heap.classes.objects.narrow_references.is_some() { word as u32 as u64 } else { word };
        match self.references.field(bits, &self.cache) {
            Ok(target) if target.is_null() || self.set.contains(target) => Ok(target),
            target => self.moved_or_null(target),
        }
    }

    #[cold]
    fn moved_or_null(&self, target: Read<Addr>) -> Read<Addr> {
        match target.and_then(|target| self.references.current(target, &self.cache)) {
            Err(Fault::Released) => Err(Fault::Released),
            current => Ok(current.ok().filter(|&current| self.set.contains(current)).unwrap_or_default()),
        }
    }
}

#[inline(always)]
fn array_header(address: Addr, class_id: Addr, element: u8, length: u64, block: &mut Block) {
    if element == b'L' {
        block
            .take(OBJECT_ARRAY_HEADER_BYTES)
            .u8(tag::OBJECT_ARRAY_DUMP)
            .id(address)
            .u32(NO_TRACE)
            .u32(length as u32)
            .id(class_id);
    } else {
        block
            .take(PRIMITIVE_ARRAY_HEADER_BYTES)
            .u8(tag::PRIMITIVE_ARRAY_DUMP)
            .id(address)
            .u32(NO_TRACE)
            .u32(length as u32)
            .u8(basic_type(element).0);
    }
}

/// The 8 bytes at `offset`, with zeros for those beyond the end.
#[inline(always)]
fn word_at(bytes: &[u8], offset: usize) -> u64 {
    let rest = bytes.get(offset..).unwrap_or_default();
    rest.first_chunk().map_or_else(
        || rest.iter().rev().fold(0, |word, &byte| word << 8 | u64::from(byte)),
        |word| u64::from_le_bytes(*word),
    )
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_longest_arrays_fill_a_record() {
        assert_eq!([b'J', b'L', b'I'].map(super::max_length), [536_870_909, 536_870_908, 1_073_741_819]);
    }
}
