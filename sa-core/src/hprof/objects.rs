//! Divides the instances and arrays, which are nearly all of a dump, among the workers.

use super::classes::{Plan, Plans};
use super::format::{Format, MAX_GROWTH, SLACK, array_header, array_header_bytes};
use super::pipeline::{Block, Pipeline};
use super::record::{Put, RECORD_HEADER_BYTES, basic_type, record_header, tag};
use crate::Result;
use crate::gc::References;
use crate::heap::{Found, Heap, Measured, ObjectSet, Recent, Shared, Window};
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

enum Job {
    /// All objects but the large arrays in these words of the object set.
    Objects(Range<usize>),
    /// Some elements of a large array, of which `length` are written in all.
    Slice { array: Found, elements: Range<u64>, length: u64 },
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
        let (mut block, mut recent) = (Block::default(), Recent::new());
        while let Some((number, job)) = Some(next.fetch_add(1, Ordering::Relaxed))
            .and_then(|number| Some((number, jobs.get(number)?)))
            .filter(|_| !pipeline.has_failed())
        {
            *outcome = (encoder.encode(job, window, &mut recent, &mut block).map_err(Into::into))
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
    fn encode(&self, job: &Job, window: &mut Window, recent: &mut Recent, block: &mut Block) -> Read<()> {
        match job {
            Job::Objects(words) => {
                block.take(RECORD_HEADER_BYTES);
                let mut addresses = self.set.in_words(words.clone());
                while let Some(address) = self.objects_in_view(&mut addresses, window, recent, block) {
                    self.one_object(address, window, block).or_else(|fault| self.lose(fault))?;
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
                let (format, count) = (self.format(), elements.end - elements.start);
                let (file_bytes, heap_bytes) = (basic_type(element).1 as u64, format.element_bytes(element));
                if elements.start == 0 {
                    let bytes = array_header_bytes(element);
                    let mut record = block.take(RECORD_HEADER_BYTES + bytes);
                    record.raw(&record_header(tag::HEAP_DUMP_SEGMENT, (bytes as u64 + length * file_bytes) as u32));
                    array_header(array.address, id, element, *length, &mut record);
                }
                let record = block.take((count * file_bytes) as usize);
                let written = window
                    .load(array.address + header.into() + elements.start * heap_bytes, count * heap_bytes)
                    .and_then(|()| format.elements(element, window.bytes(), record));
                written.or_else(|fault| {
                    // The record's length has been written.
                    record.fill(0);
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

    #[inline(always)]
    fn format(&self) -> Format<'_> {
        let classes = &self.heap.classes;
        Format {
            ruler: classes.ruler(),
            narrow: classes.objects.narrow_references,
            members: self.set.members(),
            plans: &self.plans.by_class,
            fields: &self.plans.fields,
            references: self.references,
            cache: &self.cache,
        }
    }

    /// Writes objects as long as they are ordinary and in the window, and returns the first that is not.
    #[inline(never)]
    fn objects_in_view(
        &self,
        addresses: &mut impl Iterator<Item = Addr>,
        window: &Window,
        recent: &mut Recent,
        block: &mut Block,
    ) -> Option<Addr> {
        let (format, start, view) = (self.format(), window.start(), window.bytes());
        block.reserve(MAX_GROWTH * view.len());
        let mut rest = &mut block.bytes[block.len..];
        let stalled = loop {
            let Some(address) = addresses.next() else { break None };
            let bytes = view.get((address - start) as usize..).unwrap_or_default();
            let Some(header) = bytes.first_chunk() else { break Some(address) };
            let (class, size) = recent.measure(format.ruler, header);
            if size > LARGE_BYTES
                || size as usize + SLACK > bytes.len()
                || MAX_GROWTH * size as usize + SLACK > rest.len()
            {
                break Some(address);
            }
            let Ok(written) = format.object(address, class, bytes, rest) else { break Some(address) };
            rest = &mut rest[written..];
        };
        let unused = rest.len();
        block.len = block.bytes.len() - unused;
        stalled
    }

    /// Writes any object, and moves the window to it.
    fn one_object(&self, address: Addr, window: &mut Window, block: &mut Block) -> Read<()> {
        if self.plans.class_ids.contains(&address) {
            return Ok(());
        }
        let classes = &self.heap.classes;
        let limit = self.heap.map.space_at(address).map_or(address, |space| space.used.end);
        let in_view = window.view(address, (SLACK as u64).min(limit - address), limit)?.first_chunk();
        let (class, size) = match in_view.and_then(|header| classes.ruler().measure(header)) {
            Some(measured) => measured,
            None => match classes.measure(address, &self.cache)? {
                Measured::Object { class, size } => (class, size),
                _ => return Err(Fault::Invalid(address, "object")),
            },
        };
        let needed = match self.plans.by_class[class as usize] {
            Plan::Instance { .. } => size.min(4 * LARGE_BYTES) as usize,
            Plan::Array { .. } if size <= LARGE_BYTES => size as usize,
            _ => return Ok(()),
        };
        let padded = [&window.view(address, needed as u64, limit)?[..needed], &[0; SLACK]].concat();
        block.reserve(MAX_GROWTH * needed);
        block.len += self.format().object(address, class, &padded, &mut block.bytes[block.len..])?;
        Ok(())
    }
}
