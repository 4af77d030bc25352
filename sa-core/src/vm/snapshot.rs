use super::{Damage, Field, Jvm, Module, Progress};
use crate::gc::{Collector, HeapMap, References};
use crate::layout::Layout;
use crate::memory::{Addr, Fault, MemoryExt, PageCache, Read, SharedMemory};
use crate::native::Libraries;
use crate::parallel::{in_parallel, worker_count};
use crate::target::{OsThread, Pause, Registers};
use rustc_hash::FxHashMap;
use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

/// Enough for the metadata of a large application, and well within the cap on memory.
const CACHE_BYTES: usize = 16 << 20;
/// A report lists at most this many gaps, and says how many more there were.
const MAX_DAMAGE: usize = 1000;
/// Fewer classes or threads than this are read before another worker has filled its caches.
const MIN_PART: usize = 1024;

/// What the collector was doing when the snapshot was taken.
#[derive(Debug, Clone, Copy, PartialEq, Eq, serde::Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Collection {
    /// No pause of the collector. It may be marking or moving objects concurrently.
    Idle,
    /// A pause in which objects are at most copied, and the originals stay whole.
    Evacuating,
    /// A full collection, or a pause of unknown kind, in which objects may be overwritten.
    Compacting,
}

/// A JVM that holds still. Dropping the snapshot of a process lets it run on.
pub struct Snapshot<'j> {
    // This comes first, so that the JVM runs again before the caches are freed.
    pause: Option<Arc<Pause>>,
    jvm: &'j Jvm,
    pub(crate) layout: &'j Layout,
    pub(crate) memory: PageCache,
    pub(crate) references: References,
    pub(crate) progress: Arc<Progress>,
    collection: Collection,
    /// Whether another snapshot will be taken if this one has gaps.
    pub(super) may_be_repeated: bool,
    pub(super) caches: RefCell<Caches>,
    pub(super) findings: RefCell<Findings>,
}

/// A class, and where a name is in this program, which is quicker to compare than its letters.
type FieldKey = (Addr, *const str);

#[derive(Default)]
pub(super) struct Caches {
    pub fields: FxHashMap<Addr, Rc<[Field]>>,
    pub named_fields: FxHashMap<FieldKey, Option<(u64, u8)>>,
    pub loaders: Option<Rc<[Addr]>>,
    pub class_names: FxHashMap<Addr, Arc<str>>,
    pub containers: FxHashMap<Addr, Option<Arc<str>>>,
    /// By their objects, where headers do not point at them.
    pub monitors: Option<FxHashMap<Addr, Addr>>,
    pub modules: FxHashMap<Addr, Option<Arc<Module>>>,
}

#[derive(Default)]
pub(super) struct Findings {
    pub damage: Vec<Damage>,
    pub unlisted_damage: usize,
    pub notes: Vec<String>,
}

impl<'j> Snapshot<'j> {
    pub(super) fn new(jvm: &'j Jvm, source: Arc<SharedMemory>, progress: Arc<Progress>) -> Read<Self> {
        let (layout, memory) = (&jvm.layout, PageCache::new(source, CACHE_BYTES));
        let collection = match jvm.collector() {
            _ if memory.u8(layout.gc.object + layout.gc.is_collecting)? == 0 => Collection::Idle,
            // ZGC's pauses move nothing without noting it in its forwarding tables.
            Collector::Z => Collection::Idle,
            // The phase is not exported, but every collector counts its full collections as its second kind.
            _ if jvm.counters().is_ok_and(|counters| !counters.is_collector_busy(1)) => Collection::Evacuating,
            _ => Collection::Compacting,
        };
        let is_evacuating = collection == Collection::Evacuating
            || (collection == Collection::Idle && jvm.collector() == Collector::Shenandoah);
        let references = References::read(layout, is_evacuating, &memory)?;
        Ok(Self {
            pause: None,
            jvm,
            layout,
            memory,
            references,
            progress,
            collection,
            may_be_repeated: false,
            caches: RefCell::default(),
            findings: RefCell::default(),
        })
    }

    pub(super) fn holding(self, pause: Pause) -> Self {
        Self { pause: Some(Arc::new(pause)), ..self }
    }

    /// Runs `work` on consecutive parts of `items`, on all cores if there are many, and returns the results in order.
    ///
    /// Caches and handles belong to one thread, so each part gets a snapshot of its own of the same instant.
    pub(crate) fn in_parts<I: Sync, T: Send>(&self, items: &[I], work: impl Fn(&Snapshot, &[I]) -> T + Sync) -> Vec<T> {
        if items.len() < 2 * MIN_PART || worker_count() == 1 {
            return vec![work(self, items)];
        }
        let parts: Vec<&[I]> = items.chunks(items.len().div_ceil(worker_count()).max(MIN_PART)).collect();
        let &Self { jvm, layout, collection, may_be_repeated, ref pause, ref references, ref progress, .. } = self;
        let (source, next) = (self.memory.source(), AtomicUsize::new(0));
        let mut done: Vec<Vec<(usize, T, Findings)>> = parts.iter().map(|_| Vec::new()).collect();
        in_parallel(&mut done, |done| {
            let own = Snapshot {
                pause: pause.clone(),
                jvm,
                layout,
                memory: PageCache::new(source.clone(), CACHE_BYTES / 2 / parts.len()),
                references: references.clone(),
                progress: progress.clone(),
                collection,
                may_be_repeated,
                caches: RefCell::default(),
                findings: RefCell::default(),
            };
            let indexes = std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed));
            done.extend(indexes.map_while(|index| Some((index, work(&own, parts.get(index)?), own.findings.take()))));
        });
        let mut done: Vec<_> = done.into_iter().flatten().collect();
        done.sort_by_key(|(index, ..)| *index);
        let merge = |(_, result, findings): (usize, T, Findings)| {
            findings.damage.into_iter().for_each(|damage| self.damage(damage.description));
            findings.notes.into_iter().for_each(|note| self.note(note));
            self.findings.borrow_mut().unlisted_damage += findings.unlisted_damage;
            result
        };
        done.into_iter().map(merge).collect()
    }

    /// The JVM.
    pub fn jvm(&self) -> &'j Jvm {
        self.jvm
    }

    /// The memory, through the snapshot's cache.
    pub(crate) fn memory(&self) -> &PageCache {
        &self.memory
    }

    /// What the collector was doing.
    pub fn collection(&self) -> Collection {
        self.collection
    }

    /// The threads that the kernel knows, with their registers.
    pub(crate) fn os_threads(&self) -> &[OsThread] {
        self.pause().map(Pause::threads).or_else(|| Some(self.jvm.target().as_core()?.threads())).unwrap_or_default()
    }

    /// The registers of the thread with this id, which is the `host_id` of a thread dump.
    pub fn registers(&self, tid: i32) -> Option<Registers> {
        self.os_threads().iter().find(|thread| thread.tid == tid)?.registers
    }

    pub(super) fn pause(&self) -> Option<&Pause> {
        self.pause.as_deref()
    }

    /// Fails if the pause has ended early.
    pub(crate) fn check_held(&self) -> Read<()> {
        if self.pause().is_some_and(Pause::is_released) { Err(Fault::Released) } else { Ok(()) }
    }

    /// The native libraries.
    pub(crate) fn libraries(&self) -> Libraries<'_> {
        Libraries::new(self.jvm.target(), self.jvm.mappings(), &self.memory)
    }

    /// The spaces of the heap.
    pub(crate) fn heap_map(&self) -> Read<HeapMap> {
        let map = HeapMap::read(self.layout, &self.memory)?;
        map.unreadable.iter().for_each(|fault| self.damage(format!("a region of the heap is left out: {fault}")));
        Ok(map)
    }

    /// Records a gap, which makes the report partial.
    pub(crate) fn damage(&self, description: impl Into<String>) {
        let (findings, damage) = (&mut *self.findings.borrow_mut(), Damage { description: description.into() });
        if findings.damage.len() >= MAX_DAMAGE {
            findings.unlisted_damage += 1;
        } else if !findings.damage.contains(&damage) {
            findings.damage.push(damage);
        }
    }

    /// The value, or `None` after recording that `what` is lost.
    pub(crate) fn salvage<T>(
        &self,
        value: Result<T, impl std::fmt::Display>,
        what: impl FnOnce() -> String,
    ) -> Option<T> {
        value.map_err(|fault| self.damage(format!("{}: {fault}", what()))).ok()
    }

    /// Records something that the reader should know, though the report is complete.
    pub(crate) fn note(&self, note: impl Into<String>) {
        let (notes, note) = (&mut self.findings.borrow_mut().notes, note.into());
        if notes.len() < MAX_DAMAGE && !notes.contains(&note) {
            notes.push(note);
        }
    }

    /// Whether any gap has been recorded.
    pub(crate) fn has_damage(&self) -> bool {
        !self.findings.borrow().damage.is_empty()
    }

    /// Fails if there are gaps and a better instant will be tried, so that costly work is not done in vain.
    pub(crate) fn give_up_if_damaged(&self) -> Read<()> {
        self.check_held()?;
        if self.may_be_repeated && self.has_damage() { Err(Fault::Invalid(Addr::NULL, "instant")) } else { Ok(()) }
    }

    /// The modified UTF-8 of the symbol at `at`.
    pub(crate) fn symbol_bytes(&self, at: Addr) -> Read<Vec<u8>> {
        // The lowest bit of a constant pool's slot was once a tag.
        let (at, layout) = (at.align_down(2), &self.layout.class);
        self.memory.bytes(at + layout.symbol_body, self.memory.u16(at + layout.symbol_length)?.into())
    }

    pub(crate) fn symbol(&self, at: Addr) -> Read<String> {
        Ok(simd_cesu8::mutf8::decode_lossy(&self.symbol_bytes(at)?).into_owned())
    }
}
