//! The heap's configuration and use, and the objects that await finalization.

use super::as_map;
use crate::Result;
use crate::gc::Generation;
use crate::layout::FlagValue;
use crate::memory::{Addr, Read};
use crate::vm::{Identity, Jvm, Need, Object, Options, Report, Snapshot};
use serde::Serialize;
use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

/// The flags that the JDK's own `jmap -heap` shows.
const CONFIGURATION: [&str; 11] = [
    "MinHeapFreeRatio",
    "MaxHeapFreeRatio",
    "MaxHeapSize",
    "NewSize",
    "MaxNewSize",
    "OldSize",
    "NewRatio",
    "SurvivorRatio",
    "MetaspaceSize",
    "CompressedClassSpaceSize",
    "MaxMetaspaceSize",
];

/// How much memory something has and uses, in bytes.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize)]
#[allow(missing_docs)]
pub struct Usage {
    pub used: u64,
    pub committed: u64,
    /// The most that it may grow to, if there is a limit.
    pub max: Option<u64>,
}

/// The spaces or regions of one generation.
#[derive(Debug, Clone, Serialize)]
pub struct GenerationUsage {
    /// Which generation.
    pub generation: Generation,
    /// The sum over its spaces.
    #[serde(flatten)]
    pub usage: Usage,
    /// How many spaces or regions hold objects.
    pub regions: u64,
    /// The spaces of a collector without regions. Of two survivor spaces, the one that is in use comes first.
    pub spaces: Vec<SpaceUsage>,
}

/// One contiguous space.
#[derive(Debug, Clone, Serialize)]
#[allow(missing_docs)]
pub struct SpaceUsage {
    pub start: Addr,
    #[serde(flatten)]
    pub usage: Usage,
}

/// The heap's configuration and use.
#[derive(Debug, Clone, Serialize)]
pub struct HeapSummary {
    /// The JVM.
    pub jvm: Identity,
    /// The flags that size the heap, in the order in which the JDK shows them.
    #[serde(serialize_with = "as_map")]
    pub configuration: Vec<(&'static str, FlagValue)>,
    /// The addresses that are set aside for the heap. ZGC has no such range.
    pub reserved: Option<Range<Addr>>,
    /// The size of a region, for G1 and Shenandoah.
    pub region_bytes: Option<u64>,
    /// The whole heap.
    pub heap: Usage,
    /// What ZGC has committed, which includes pages that it keeps for reuse.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub z_capacity: Option<u64>,
    /// The generations, if the collector has them.
    pub generations: Vec<GenerationUsage>,
    /// Class metadata, as of the last collection. It needs the JVM's performance counters.
    pub metaspace: Option<Usage>,
    /// The part of that which holds classes.
    pub class_space: Option<Usage>,
}

impl HeapSummary {
    /// Reads the sizes of a JVM's spaces. No object is read.
    pub fn capture(jvm: &Jvm, options: &Options) -> Result<Report<Self>> {
        jvm.capture(options, Need::Threads, |vm| Ok(Self::read(vm)?))
    }

    pub(crate) fn read(vm: &Snapshot) -> Read<Self> {
        let (jvm, map) = (vm.jvm(), vm.heap_map()?);
        // A limit that is not set is the largest number, rounded down.
        let limit = |flag: &str| jvm.flags().number(flag, vm.memory()).filter(|&bytes| bytes < 1 << 60);
        let has_regions = map.region_bytes.is_some() || map.needs_tracing();
        let mut generations = Vec::new();
        for generation in Generation::ALL {
            // A free region belongs to no generation.
            let spaces = map
                .spaces
                .iter()
                .filter(|space| space.generation == generation && !(has_regions && space.used.is_empty()));
            let mut spaces: Vec<SpaceUsage> = spaces
                .map(|space| SpaceUsage {
                    start: space.used.start,
                    usage: Usage {
                        used: (space.used.end - space.used.start).saturating_sub(space.free),
                        committed: space.capacity,
                        max: None,
                    },
                })
                .collect();
            spaces.sort_by_key(|space| space.usage.used == 0);
            let sum = |part: fn(&Usage) -> u64| spaces.iter().map(|space| part(&space.usage)).sum::<u64>();
            let usage = Usage { used: sum(|usage| usage.used), committed: sum(|usage| usage.committed), max: None };
            let regions =
                map.region_bytes.and_then(|bytes| usage.committed.checked_div(bytes)).unwrap_or(spaces.len() as u64);
            generations.push(GenerationUsage {
                generation,
                usage,
                regions,
                spaces: if has_regions { Vec::new() } else { spaces },
            });
        }
        let heap = Usage {
            used: generations.iter().map(|generation| generation.usage.used).sum(),
            committed: map.spaces.iter().map(|space| space.capacity).sum(),
            max: limit("MaxHeapSize"),
        };
        let counters = jvm.counters().unwrap_or_default();
        let metadata = |space: &str, max: Option<u64>| {
            let counter = |name: &str| counters.number(&format!("sun.gc.{space}.{name}")).map(|bytes| bytes as u64);
            Some(Usage { used: counter("used")?, committed: counter("capacity")?, max })
        };
        Ok(Self {
            jvm: jvm.identity()?,
            configuration: CONFIGURATION
                .into_iter()
                .filter_map(|name| Some((name, jvm.flags().get(name)?.value(vm.memory()).ok()?)))
                .collect(),
            reserved: crate::gc::reserved(vm.layout, vm.memory()).ok().filter(|range| !range.is_empty()),
            region_bytes: map.region_bytes,
            heap,
            z_capacity: counters
                .number("sun.gc.generation.1.capacity")
                .filter(|_| jvm.collector() == crate::gc::Collector::Z)
                .map(|old| old.saturating_add(counters.number("sun.gc.generation.0.capacity").unwrap_or(0)) as u64),
            generations: if map.is_generational { generations } else { Vec::new() },
            metaspace: metadata("metaspace", limit("MaxMetaspaceSize")),
            class_space: metadata("compressedclassspace", limit("CompressedClassSpaceSize")),
        })
    }
}

/// The objects that the collector has found dead and whose `finalize` has not been called yet.
#[derive(Debug, Clone, Serialize)]
pub struct FinalizerQueue {
    /// How many there are.
    pub pending: u64,
    /// Their classes, the most frequent first.
    pub classes: Vec<PendingClass>,
}

/// The objects of one class that await finalization.
#[derive(Debug, Clone, Serialize)]
#[allow(missing_docs)]
pub struct PendingClass {
    pub name: Arc<str>,
    pub instances: u64,
}

impl FinalizerQueue {
    /// Reads the finalizer's queue.
    pub fn capture(jvm: &Jvm, options: &Options) -> Result<Report<Self>> {
        jvm.capture(options, Need::Threads, |vm| {
            let queue = vm
                .boot_class("java/lang/ref/Finalizer")
                .map(|class| class.static_value("queue"))
                .transpose()?
                .and_then(|queue| queue.object());
            let mut counts = BTreeMap::<Arc<str>, u64>::new();
            let head = queue.map(|queue| queue.reference("head")).transpose()?.flatten();
            for reference in head.into_iter().flat_map(|head| head.linked_by("next")) {
                let name = |reference: Object| {
                    reference.reference("referent")?.map(|object| object.class()?.name()).transpose()
                };
                let name = vm.salvage(reference.and_then(name), || "part of the queue is lost".into()).flatten();
                name.into_iter().for_each(|name| *counts.entry(name).or_default() += 1);
            }
            let mut classes: Vec<PendingClass> =
                counts.into_iter().map(|(name, instances)| PendingClass { name, instances }).collect();
            classes.sort_by_key(|class| std::cmp::Reverse(class.instances));
            Ok(Self { pending: classes.iter().map(|class| class.instances).sum(), classes })
        })
    }
}
