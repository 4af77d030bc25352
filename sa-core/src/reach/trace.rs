//! Marks from the roots, and then from whatever only a marked object can show to be a root, until nothing is new.

use super::mark::{Marker, Worker};
use super::roots::{Roots, loader_references};
use super::scan::Scanner;
use crate::Result;
use crate::gc::Collector;
use crate::heap::{ClassTable, Heap, ObjectSet, Sink};
use crate::memory::{Addr, MemoryExt, Read};
use crate::parallel::worker_count;
use crate::stack::{Stacks, Trust};
use crate::vm::{Collection, LoaderData};

/// Addresses that wait to be marked.
#[derive(Default)]
struct Pending {
    exact: Vec<Addr>,
    guessed: Vec<Addr>,
}

impl Pending {
    fn add(&mut self, address: Addr, trust: Trust) {
        if !address.is_null() {
            if trust == Trust::Exact { &mut self.exact } else { &mut self.guessed }.push(address);
        }
    }
}

impl<'s> Heap<'s> {
    /// G1 works through a large array in steps. Meanwhile only the original may have the true length, and nothing
    /// points at that any more.
    fn arrays_being_copied(&self) -> Vec<Addr> {
        const STEP_BYTES: u64 = 200;
        let vm = self.vm;
        if vm.collection() != Collection::Evacuating || vm.jvm().collector() != Collector::G1 {
            return Vec::new();
        }
        let is_forwarded = |&at: &Addr| vm.memory.u64(at).is_ok_and(|mark| vm.references.copy_of(at, mark).is_some());
        self.search(|object| object.size > STEP_BYTES)
            .iter()
            .map(|object| object.address)
            .filter(is_forwarded)
            .collect()
    }

    /// Gives each reachable object to one of the sinks. `with_weak` follows weak references and tables too.
    pub(super) fn trace<S: Sink>(&self, with_weak: bool, new_sink: impl Fn() -> S) -> Result<(ObjectSet, Vec<S>)> {
        let (vm, stacks, scanner) = (self.vm, Stacks::new(self.vm)?, Scanner::new(self)?);
        let marker = Marker::new(&self.shared, &scanner)?;
        let count = worker_count();
        let mut workers: Vec<Worker<S>> = (0..count).map(|_| marker.worker(new_sink(), with_weak, count)).collect();
        let Roots { list, loaders, .. } = Roots::find(self, &stacks, with_weak)?;
        let mut loaders: Vec<Addr> = loaders.iter().map(|loader| loader.address).collect();
        let mut pending = Pending::default();
        list.into_iter().for_each(|root| pending.add(root.address, root.trust));
        pending.exact.extend(self.arrays_being_copied());
        vm.progress.begin(self.map().used_bytes());

        // A guess can name a dead object, whose fields may lead nowhere. So all that is certain is marked first,
        // and only what that loses is a gap.
        let mut is_certain = true;
        loop {
            marker.mark(&mut pending.exact, &mut workers);
            for chunk in workers.iter_mut().flat_map(|worker| worker.found.chunks.drain(..)) {
                let scanned = vm.object_at(chunk).and_then(|chunk| {
                    chunk.map_or(Ok(()), |chunk| {
                        stacks.chunk_references(chunk, &mut |address, trust| pending.add(address, trust))
                    })
                });
                vm.salvage(scanned.or_else(|fault| if is_certain { Err(fault) } else { Ok(()) }), || {
                    "the frames of a virtual thread are not followed".into()
                });
            }
            let instances: Vec<&[bool]> = workers.iter().map(|worker| &worker.found.has_instance[..]).collect();
            let reached = Reached { classes: &self.shared.classes, marked: &marker.marked, instances: &instances };
            let parts = vm.in_parts(&std::mem::take(&mut loaders), |vm, loaders| {
                let (mut found, mut unreached) = (Pending::default(), Vec::new());
                for loader in loaders.iter().map(|&address| vm.loader_at(address)) {
                    if (with_weak && !is_certain) || reached.includes(loader).unwrap_or(true) {
                        let visited = loader_references(vm, loader, &mut |address, trust| {
                            found.add(address, if is_certain { trust } else { Trust::Guessed })
                        });
                        vm.salvage(visited, || "some references of a class loader are lost".into());
                    } else {
                        unreached.push(loader.address);
                    }
                }
                (found, unreached)
            });
            for (found, unreached) in parts {
                pending.exact.extend(found.exact);
                pending.guessed.extend(found.guessed);
                loaders.extend(unreached);
            }
            if !pending.exact.is_empty() {
                continue;
            }
            let was_certain = std::mem::take(&mut is_certain);
            if was_certain && let Some(fault) = workers.iter().find_map(|worker| worker.found.dangling.1) {
                let count: u64 = workers.iter().map(|worker| worker.found.dangling.0).sum();
                vm.damage(format!(
                    "{count} references lead to no object, so what only they reach is left out: {fault}"
                ));
            }
            pending.guessed.extend(
                workers
                    .iter_mut()
                    .flat_map(|worker| worker.found.referents.iter_mut().flat_map(|referents| referents.drain(..))),
            );
            pending.guessed.sort_unstable();
            pending.guessed.dedup();
            let current = pending
                .guessed
                .drain(..)
                .filter(|&address| !marker.marked.contains(address))
                .filter_map(|address| vm.references.current(address, &vm.memory).ok());
            pending
                .exact
                .extend(current.filter(|&address| !marker.marked.contains(address) && self.is_object(address)));
            if pending.exact.is_empty() && !was_certain {
                break;
            }
        }
        // Any read fails once the pause has ended, and the loss of guesses must not hide that.
        vm.salvage(vm.check_held(), || "the marking was cut short".into());
        let sinks = workers.into_iter().map(|worker| worker.sink).collect();
        Ok((marker.marked, sinks))
    }
}

/// What marking has reached so far.
struct Reached<'r> {
    classes: &'r ClassTable,
    marked: &'r ObjectSet,
    /// For each worker and class, whether an instance is marked.
    instances: &'r [&'r [bool]],
}

impl Reached<'_> {
    /// Whether a loader's object, or one of its classes or their instances, is marked.
    fn includes(&self, loader: LoaderData) -> Read<bool> {
        if !loader.is_for_one_class()? && loader.object()?.is_some_and(|object| self.marked.contains(object.address)) {
            return Ok(true);
        }
        let has_instance = |number: u32| self.instances.iter().any(|has_instance| has_instance[number as usize]);
        for class in loader.classes() {
            if self.classes.number_of(class.address).is_some_and(has_instance)
                || class.mirror()?.is_some_and(|mirror| self.marked.contains(mirror.address))
            {
                return Ok(true);
            }
        }
        Ok(false)
    }
}
