//! Instances and bytes for each class.

use crate::Result;
use crate::heap::{Counts, Heap, Tally};
use crate::memory::Addr;
use crate::reach::{Census, Selection};
use crate::vm::{Identity, Jvm, Module, Need, Options, Report, Snapshot};
use serde::Serialize;
use std::sync::Arc;

/// The objects of a heap, by class.
#[derive(Debug, Clone, Serialize)]
pub struct Histogram {
    /// The JVM.
    pub jvm: Identity,
    /// How the objects were found.
    #[serde(flatten)]
    pub census: Census,
    /// The classes that have instances, the largest first.
    pub classes: Vec<Row>,
    /// The sum of all rows.
    pub total: Tally,
    /// That sum by generation, if the collector has generations.
    pub generations: Option<Generations>,
}

/// One class. Several loaders can each define a class of the same name, and each gets its own row.
#[derive(Debug, Clone, Serialize)]
pub struct Row {
    /// The name as the JVM prints it, such as `[B` or `java.lang.String`.
    pub name: Arc<str>,
    /// The module, if it is a named one.
    pub module: Option<Arc<Module>>,
    /// The instances.
    #[serde(flatten)]
    pub tally: Tally,
    /// The instances by generation, if the collector has generations.
    pub generations: Option<Generations>,
}

/// A tally for each generation.
#[derive(Debug, Clone, Copy, Serialize)]
#[allow(missing_docs)]
pub struct Generations {
    pub eden: Tally,
    pub survivor: Tally,
    pub old: Tally,
}

impl Histogram {
    /// Counts the selected objects of a JVM.
    pub fn capture(jvm: &Jvm, options: &Options, selection: Selection) -> Result<Report<Self>> {
        let identity = jvm.identity()?;
        jvm.layout.gc.spaces.get()?;
        let mut report = jvm.capture(options, Need::Heap, |vm| {
            let heap = Heap::new(vm)?;
            let class_count = heap.classes().len();
            let (census, workers) = heap.count(selection, || Counts::new(class_count))?;
            Ok(Self::of(&heap, identity.clone(), census, &workers))
        })?;
        report.content.sort();
        Ok(report)
    }

    /// The rows come in no order, so that sorting them need not be part of the pause.
    pub(crate) fn of(heap: &Heap, jvm: Identity, census: Census, workers: &[Counts]) -> Self {
        let is_generational = heap.map().is_generational;
        let split = |[eden, survivor, old]: [Tally; 3]| is_generational.then_some(Generations { eden, survivor, old });
        let tallies_of = |number: usize| Counts::total(workers.iter(), number);
        let counted: Vec<(usize, Addr)> = (heap.classes().map(|class| class.address).enumerate())
            .filter(|&(number, _)| tallies_of(number).iter().any(|tally| tally.instances > 0))
            .collect();
        let totals = counted.iter().fold([Tally::default(); 3], |totals, &(number, _)| {
            let tallies = tallies_of(number);
            std::array::from_fn(|generation| totals[generation] + tallies[generation])
        });
        let row = |vm: &Snapshot, late: Option<&Snapshot>, &(number, address): &(usize, Addr)| {
            let (class, tallies) = (late.unwrap_or(vm).class_at(address), tallies_of(number));
            let name = vm.salvage(class.name(), || format!("the name of class {address:?} is lost"));
            Row {
                name: name.unwrap_or_else(|| format!("<class at {address:?}>").into()),
                module: vm.salvage(class.module(), || "the module of a class is lost".into()).flatten(),
                tally: tallies.into_iter().sum(),
                generations: split(tallies),
            }
        };
        let parts = heap.vm.in_parts(&counted, |vm, counted| {
            // Names and modules do not change, so they are still right if the pause has run out.
            let late = vm.check_held().err().and_then(|_| vm.jvm().glance(&Options::default()).ok());
            counted.iter().map(|class| row(vm, late.as_ref(), class)).collect::<Vec<Row>>()
        });
        let classes = parts.into_iter().flatten().collect();
        Self { jvm, census, classes, total: totals.into_iter().sum(), generations: split(totals) }
    }

    /// The JVM's order: by size, then arrays first, then by name.
    pub(crate) fn sort(&mut self) {
        self.classes.sort_by(|a, b| {
            b.tally
                .bytes
                .cmp(&a.tally.bytes)
                .then_with(|| (!a.name.starts_with('['), &a.name).cmp(&(!b.name.starts_with('['), &b.name)))
        });
    }
}
