//! Finds the objects that a report is about, in the way that is sound for the collector and its current phase.

use crate::Result;
use crate::gc::Collector;
use crate::heap::{Found, Heap, Instances, ObjectSet, Scratch, Sink};
use crate::memory::Read;
use crate::vm::{Class, Collection, Object};
use serde::Serialize;

/// Functions of the parallel collector that run only before it moves anything.
const BEFORE_MOVING: [&str; 4] = ["marking_phase", "summary_phase", "adjust_roots", "MarkFromRootsTask"];
const MAX_NATIVE_FRAMES: usize = 64;

/// Which objects are meant.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Selection {
    /// All that the JVM's own tools would count. Under ZGC and Shenandoah those are the reachable ones.
    All,
    /// Those that strong and soft references reach.
    Live,
}

/// How far a result can be trusted.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Exactness {
    /// Every object that was asked for is there, once.
    Exact,
    /// The collector was copying, and the objects were found by following its forwarding pointers.
    Reconstructed,
    /// Objects are missing.
    Partial,
}

/// How the objects of a report were found.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
pub struct Census {
    /// What was asked for.
    pub selection: Selection,
    /// Whether unreachable objects are left out.
    pub reachable_only: bool,
    /// How far the result can be trusted.
    pub exactness: Exactness,
}

impl<'s> Heap<'s> {
    /// Whether `selection` is found by following references.
    fn traces(&self, selection: Selection) -> bool {
        match self.vm.collection() {
            // References are being changed, and they can name places where nothing has arrived yet.
            Collection::Compacting => self.map().needs_tracing(),
            // Copies lie between the holes of the workers' buffers.
            Collection::Evacuating => true,
            Collection::Idle => selection == Selection::Live || self.map().needs_tracing(),
        }
    }

    /// Gives each selected object to one of the sinks.
    pub(crate) fn count<S: Sink>(&self, selection: Selection, new_sink: impl Fn() -> S) -> Result<(Census, Vec<S>)> {
        let sinks = if self.traces(selection) {
            self.trace(selection == Selection::All, new_sink)?.1
        } else {
            self.walk_if_sound(new_sink)
        };
        Ok((self.census(selection), sinks))
    }

    /// As [`Self::count`], and returns the set of the objects too.
    pub(crate) fn collect<S: Sink>(
        &self,
        selection: Selection,
        scratch: Scratch,
        new_sink: impl Fn() -> S,
    ) -> Result<(Census, ObjectSet, Vec<S>)> {
        let (set, sinks) = if self.traces(selection) {
            self.trace(selection == Selection::All, new_sink)?
        } else {
            let set = ObjectSet::new(self.map(), scratch)?;
            let sinks = self.walk_if_sound(|| (&set, new_sink())).into_iter().map(|(_, sink)| sink).collect();
            (set, sinks)
        };
        Ok((self.census(selection), set, sinks))
    }

    /// Every selected object, in address order.
    pub fn objects(&self, selection: Selection) -> Result<impl Iterator<Item = Object<'s>> + use<'s>> {
        let (vm, (_, set, _)) = (self.vm, self.collect(selection, Scratch::Anonymous, || ())?);
        Ok((0..set.word_count()).flat_map(move |word| {
            set.in_words(word..word + 1).map(|address| Object { vm, address }).collect::<Vec<_>>()
        }))
    }

    /// Up to `limit` of the selected objects whose class passes `is_wanted`, in address order.
    pub fn instances(
        &self,
        selection: Selection,
        limit: usize,
        is_wanted: impl Fn(Class<'s>) -> Read<bool>,
    ) -> Result<Vec<Object<'s>>> {
        let wanted: Vec<bool> = self.classes().map(|class| is_wanted(class).unwrap_or(false)).collect();
        if !wanted.contains(&true) {
            return Ok(Vec::new());
        }
        let (_, sinks) =
            self.count(selection, || Instances::new(|object: &Found| wanted[object.class as usize], limit))?;
        Ok(Instances::merge(sinks)
            .into_iter()
            .take(limit)
            .map(|found| Object { vm: self.vm, address: found.address })
            .collect())
    }

    fn walk_if_sound<S: Sink>(&self, new_sink: impl Fn() -> S) -> Vec<S> {
        let vm = self.vm;
        if vm.collection() == Collection::Compacting && vm.layout.gc.compacts_without_marks && !self.is_before_moving()
        {
            vm.damage(format!("all {} bytes of the heap are left out: this collector may be moving objects, and leaves no trace of which it has moved", self.map().used_bytes()));
            return vec![new_sink()];
        }
        if vm.jvm().collector() == Collector::Parallel && vm.jvm().flags().is_on("UseNUMA", &vm.memory) == Ok(true) {
            vm.damage("with -XX:+UseNUMA eden has unused parts that the JVM does not describe, so stale objects may be counted; the live objects are exact");
        }
        self.walk(new_sink)
    }

    fn is_before_moving(&self) -> bool {
        let libraries = self.vm.libraries();
        let mut stacks = self
            .vm
            .os_threads()
            .iter()
            .filter_map(|thread| thread.registers)
            .flat_map(|registers| libraries.frames(registers, false).take(MAX_NATIVE_FRAMES));
        stacks.any(|frame| {
            libraries
                .describe(frame.registers.pc(), frame.is_return_address)
                .and_then(|place| place.symbol)
                .is_some_and(|name| BEFORE_MOVING.iter().any(|phase| name.contains(phase)))
        })
    }

    fn census(&self, selection: Selection) -> Census {
        let (vm, reachable_only) = (self.vm, self.traces(selection));
        let exactness = match vm.collection() {
            _ if vm.has_damage() => Exactness::Partial,
            Collection::Idle => Exactness::Exact,
            Collection::Evacuating => Exactness::Reconstructed,
            Collection::Compacting => Exactness::Partial,
        };
        match vm.collection() {
            Collection::Idle => {}
            Collection::Evacuating => vm.damage("the JVM was in a collection, so the result is reconstructed: it has the reachable objects, each followed to its copy"),
            Collection::Compacting if reachable_only => vm.damage("the JVM was in a full collection or one of unknown kind, so the result is partial: references may lead to where objects have not arrived"),
            Collection::Compacting => vm.damage("the JVM was in a full collection or one of unknown kind, so the result is partial: it has dead objects too, lacks those that were being moved, and references may be wrong"),
        }
        Census { selection, reachable_only, exactness }
    }
}
