//! The shortest chain of references from a root to an object.

use super::chains;
use super::roots::{Root, RootKind, Roots, loader_references};
use super::scan::{Edges, Scanner};
use crate::Result;
use crate::heap::{Found, Heap, Measured, ObjectSet, Scratch, Window};
use crate::memory::{Addr, Read};
use crate::stack::{Stacks, Trust};
use crate::vm::{JavaThread, LoaderData, Object};
use rustc_hash::FxHashMap;

/// How one object of a chain holds the next.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Link {
    /// By the field, static field or element at this offset.
    Slot(u64),
    /// By one of the frames in its stack.
    Frame,
    /// By way of its class or its loader, which keep the loader's classes and constants alive.
    Loader,
}

/// Why an object is alive.
pub struct RootPath<'s> {
    /// Why the first object is a root.
    pub root: RootKind,
    /// The thread that `root` names, if it names one.
    pub thread: Option<JavaThread<'s>>,
    /// Each object from the root on, with how it holds the next. The last is the one that was asked for.
    pub chain: Vec<(Object<'s>, Option<Link>)>,
    /// How many of the objects that were found have a chain through the same classes.
    pub alike: usize,
}

/// Whether the chain to an object is wanted.
#[derive(Debug, Clone, Copy, Default)]
pub struct Choice {
    /// How much the object counts for its kind of chain, or 0 if it is not wanted.
    pub weight: u64,
    /// Whether the search can end here.
    pub is_last: bool,
}

/// A breadth-first search. Each entry of its queue is an object and the index of the entry that led to it.
struct Search<'q> {
    seen: ObjectSet,
    queue: &'q mut [[u64; 2]],
    len: usize,
    parent: u64,
    chunks: Vec<Addr>,
}

pub(super) const NO_PARENT: u64 = u64::MAX;
/// A frame that works on a leaking collection is nearer to it than the field that keeps it. So frames count as roots
/// only once this many objects have been searched, or all that the other roots reach.
const HEAD_START: usize = 2 << 20;

impl Edges for Search<'_> {
    fn strong(&mut self, _: Addr, target: Addr) {
        if self.seen.granules.bit_of(target).is_some() && !self.seen.contains(target) && self.len < self.queue.len() {
            self.seen.insert(target);
            self.queue[self.len] = [target.0, self.parent];
            self.len += 1;
        }
    }

    fn weak(&mut self, _: Addr) {}

    fn chunk(&mut self, chunk: Addr) {
        self.chunks.push(chunk);
    }
}

/// Finds the slot through which one object names another.
struct SlotOf<'s> {
    target: Object<'s>,
    slot: Option<Addr>,
    has_frames: bool,
}

impl Edges for SlotOf<'_> {
    fn strong(&mut self, slot: Addr, target: Addr) {
        if self.slot.is_none() && self.target.vm.object_at(target).is_ok_and(|object| object == Some(self.target)) {
            self.slot = Some(slot);
        }
    }

    fn weak(&mut self, _: Addr) {}

    fn chunk(&mut self, _: Addr) {
        self.has_frames = true;
    }
}

impl<'s> Heap<'s> {
    fn scan_one(
        &self,
        scanner: &Scanner,
        address: Addr,
        windows: &mut [Window; 2],
        edges: &mut impl Edges,
    ) -> Read<Option<Found>> {
        let ([view, spare], memory) = (windows, &self.vm.memory);
        let Some(space) = self.map().space_at(address) else { return Ok(None) };
        let bytes = view.view(address, 8, space.used.end)?;
        let measured = bytes
            .first_chunk()
            .and_then(|header| self.shared.classes.ruler().measure(header))
            .map(|(class, size)| Ok(Measured::Object { class, size }));
        let Measured::Object { class, size } =
            measured.unwrap_or_else(|| self.shared.classes.measure(address, memory))?
        else {
            return Ok(None);
        };
        let object = Found { address, class, size, generation: space.generation };
        scanner.scan(object, bytes, spare, memory, edges).map(|()| Some(object))
    }

    /// Shows objects to `choose`, those nearest to a root first. Returns a shortest chain of strong and soft references
    /// for each of the `kinds` weightiest kinds of chain among the chosen, and how many were chosen.
    pub(crate) fn paths_to_roots(
        &self,
        kinds: usize,
        mut choose: impl FnMut(Found) -> Choice,
    ) -> Result<(Vec<RootPath<'s>>, usize)> {
        let (vm, stacks, scanner) = (self.vm, Stacks::new(self.vm)?, Scanner::new(self)?);
        let roots = Roots::find(self, &stacks, false)?;
        // The queue can be as large as the heap, so it lives in a file.
        let folder = std::env::temp_dir();
        let mut room = Scratch::SpillTo(&folder).allocate(
            (self.map().used_bytes() as usize * if vm.layout.object.is_compact() { 2 } else { 1 } + 16) & !15,
        )?;
        let mut search = Search {
            seen: ObjectSet::new(self.map(), Scratch::Anonymous)?,
            queue: bytemuck::cast_slice_mut(&mut room),
            len: 0,
            parent: NO_PARENT,
            chunks: Vec::new(),
        };
        let add = |search: &mut Search, address: Addr, trust: Trust| {
            if let Ok(address) = vm.references.current(address, &vm.memory)
                && (trust == Trust::Exact || self.is_object(address))
            {
                search.strong(Addr::NULL, address);
            }
        };
        let (mut locals, lasting): (Vec<&Root>, Vec<&Root>) = roots.list.iter().partition(|root| root.is_local());
        lasting.into_iter().for_each(|root| add(&mut search, root.address, root.trust));

        // A loader is reached through its object, or through a mirror or an instance of one of its classes.
        let (mut by_object, mut by_class) = (FxHashMap::<Addr, usize>::default(), vec![None; self.classes().len()]);
        let mut loaders: Vec<Option<LoaderData>> = roots.loaders.iter().copied().map(Some).collect();
        for (index, loader) in roots.loaders.iter().enumerate() {
            by_object.extend(
                loader
                    .object()?
                    .filter(|_| loader.is_for_one_class() == Ok(false))
                    .map(|object| (object.address, index)),
            );
            for class in loader.classes() {
                by_object.extend(class.mirror()?.map(|mirror| (mirror.address, index)));
                self.shared
                    .classes
                    .number_of(class.address)
                    .into_iter()
                    .for_each(|number| by_class[number as usize] = Some(index));
            }
        }

        let mut windows = [(); 2].map(|()| Window::new(&*self.shared.memory));
        let (mut next, mut level_end, mut found) = (0, 0, Vec::new());
        vm.progress.begin(self.map().used_bytes());
        loop {
            if next == search.len || next == HEAD_START {
                search.parent = NO_PARENT;
                locals.drain(..).for_each(|root| add(&mut search, root.address, root.trust));
            }
            if next == search.len {
                break;
            }
            if next == level_end {
                // Objects at the same distance are read in address order, which makes few system calls.
                level_end = search.len;
                search.queue[next..level_end].sort_unstable();
            }
            let address = Addr(search.queue[next][0]);
            search.parent = next as u64;
            let current = vm.references.current(address, &vm.memory).unwrap_or(address);
            let object = vm
                .salvage(self.scan_one(&scanner, current, &mut windows, &mut search), || {
                    "some references are not followed".into()
                })
                .flatten();
            vm.check_held()?;
            let choice = object.map(&mut choose).unwrap_or_default();
            found.extend((choice.weight > 0).then_some((next, choice.weight)));
            if choice.is_last {
                break;
            }
            if let Some(chunk) = search.chunks.pop() {
                stacks.chunk_references(Object { vm, address: chunk }, &mut |address, trust| {
                    add(&mut search, address, trust)
                })?;
            }
            for index in by_object
                .get(&current)
                .copied()
                .into_iter()
                .chain(object.and_then(|object| by_class[object.class as usize]))
            {
                loaders[index]
                    .take()
                    .map(|loader| loader_references(vm, loader, &mut |address, trust| add(&mut search, address, trust)))
                    .transpose()?;
            }
            next += 1;
        }
        let groups =
            chains::group(vm, search.queue, &found, |holder, held| self.link(&scanner, holder, held, &mut windows))?;
        let describe = |group: chains::Group| {
            Ok(RootPath {
                alike: group.count,
                ..self.describe_path(&scanner, &roots, search.queue, group.first, &mut windows)?
            })
        };
        Ok((groups.into_iter().take(kinds).map(describe).collect::<Read<_>>()?, found.len()))
    }

    fn link(&self, scanner: &Scanner, holder: Object<'s>, held: Object<'s>, windows: &mut [Window; 2]) -> Read<Link> {
        let mut finder = SlotOf { target: held, slot: None, has_frames: false };
        self.scan_one(scanner, holder.address, windows, &mut finder)?;
        let indirect = if finder.has_frames { Link::Frame } else { Link::Loader };
        Ok(finder.slot.map_or(indirect, |slot| Link::Slot(slot - holder.address)))
    }

    fn describe_path(
        &self,
        scanner: &Scanner,
        roots: &Roots<'s>,
        queue: &[[u64; 2]],
        last: usize,
        windows: &mut [Window; 2],
    ) -> Read<RootPath<'s>> {
        let vm = self.vm;
        let mut chain: Vec<(Object, Option<Link>)> = Vec::new();
        for index in std::iter::successors(Some(last as u64), |&index| {
            Some(queue[index as usize][1]).filter(|&parent| parent != NO_PARENT)
        }) {
            let object = Object { vm, address: vm.references.current(Addr(queue[index as usize][0]), &vm.memory)? };
            let link = chain.last().map(|&(held, _)| self.link(scanner, object, held, windows));
            chain.push((object, link.transpose()?));
        }
        chain.reverse();
        let is_first = |root: &&Root| vm.references.current(root.address, &vm.memory) == Ok(chain[0].0.address);
        let root = roots
            .list
            .iter()
            .filter(is_first)
            .min_by_key(|root| root.is_local())
            .map_or(RootKind::Vm, |root| root.kind);
        let thread = if let RootKind::Thread { thread }
        | RootKind::Frame { thread, .. }
        | RootKind::JniLocal { thread } = root
        {
            Some(roots.threads[thread])
        } else {
            None
        };
        Ok(RootPath { root, thread, chain, alike: 1 })
    }

    /// Up to `limit` live objects that have a reference to `target`.
    pub(crate) fn referrers(&self, target: Object<'s>, limit: usize) -> Result<Vec<Object<'s>>> {
        let (scanner, mut windows) = (Scanner::new(self)?, [(); 2].map(|()| Window::new(&*self.shared.memory)));
        let refers = |object: &Object| {
            let mut finder = SlotOf { target, slot: None, has_frames: false };
            self.scan_one(&scanner, object.address, &mut windows, &mut finder).is_ok() && finder.slot.is_some()
        };
        Ok(self.objects(super::Selection::Live)?.filter(refers).take(limit).collect())
    }
}
