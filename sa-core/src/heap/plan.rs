//! Divides the heap into stretches that each start with an object.

use crate::gc::{Generation, HeapMap, Parse};
use crate::layout::gc::FreeList;
use crate::memory::{Addr, Read};
use crate::vm::{Collection, Snapshot, ThreadState};
use std::ops::Range;

/// How the objects of a stretch are found.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    /// Each follows the one before.
    Dense,
    /// As `Dense`, but the thread that owns this allocation buffer may be writing the last one.
    ActiveBuffer,
    /// As `Dense`, with free chunks in between.
    FreeList,
    /// By the collector's bitmap.
    Marked,
    Single,
}

#[derive(Debug, Clone, Copy)]
pub(super) struct Stretch {
    pub start: Addr,
    /// Objects that start before this belong to the stretch.
    pub end: Addr,
    /// No object reaches beyond this. It is above `end` where the next stretch's start is only a guess.
    pub limit: Addr,
    pub generation: Generation,
    pub kind: Kind,
}

pub(super) struct Plan {
    /// In address order.
    pub stretches: Vec<Stretch>,
    /// Threads that may have claimed memory and not yet written an object into it.
    pub allocating_threads: usize,
    pub free_list: Option<FreeList>,
    /// Set during a full collection.
    pub compaction: Option<Compaction>,
}

#[derive(Debug, Clone)]
pub(super) struct Compaction {
    pub heap: Range<Addr>,
    pub is_by_offset: bool,
}

/// A part of a space that is not like what surrounds it.
struct Inset {
    used: Range<Addr>,
    end: Addr,
    kind: Kind,
}

impl Plan {
    pub fn new(vm: &Snapshot, map: &HeapMap) -> Read<Self> {
        let mut insets: Vec<Inset> =
            map.gaps.iter().map(|gap| Inset { used: gap.start..gap.start, end: gap.end, kind: Kind::Dense }).collect();
        let mut allocating_threads = 0;
        for thread in vm.java_threads() {
            let lost = || format!("the allocation buffer of thread {} is unknown", thread.address);
            let Some((state, buffer)) =
                vm.salvage(thread.state().and_then(|state| Ok((state, thread.allocation_buffer()?))), lost)
            else {
                continue;
            };
            allocating_threads +=
                usize::from(state == ThreadState::InVm || (state == ThreadState::InJava && buffer.is_none()));
            let kind =
                if matches!(state, ThreadState::InJava | ThreadState::InVm) { Kind::ActiveBuffer } else { Kind::Dense };
            insets.extend(buffer.map(|(used, end)| Inset { used, end, kind }));
        }
        insets.sort_by_key(|inset| inset.used.start);

        let mut stretches = Vec::new();
        for space in &map.spaces {
            let mut add = |range: Range<Addr>, kind: Kind| {
                stretches.extend((!range.is_empty()).then_some(Stretch {
                    start: range.start,
                    end: range.end,
                    limit: range.end,
                    generation: space.generation,
                    kind,
                }));
            };
            let (mut at, kind) = match space.parse {
                Parse::Traced => continue,
                Parse::Single => (space.used.start, Kind::Single),
                Parse::MarkedBelow(limit) => (limit.align_down(8), Kind::Dense),
                Parse::Dense => (space.used.start, Kind::Dense),
                Parse::FreeList => (space.used.start, Kind::FreeList),
            };
            add(space.used.start..at, Kind::Marked);
            let first = insets.partition_point(|inset| inset.used.start < at);
            for inset in insets[first..].iter().take_while(|inset| inset.used.start < space.used.end) {
                if at <= inset.used.start
                    && inset.used.end <= inset.end
                    && inset.end <= space.used.end
                    && inset.used.start.is_word_aligned()
                    && inset.end.is_word_aligned()
                {
                    add(at..inset.used.start, kind);
                    add(inset.used.clone(), inset.kind);
                    at = inset.end;
                }
            }
            add(at..space.used.end, kind);
        }
        let compaction = (vm.collection() == Collection::Compacting)
            .then(|| crate::gc::reserved(vm.layout, &vm.memory))
            .transpose()?;
        let compaction = compaction.map(|heap| Compaction { heap, is_by_offset: vm.layout.gc.compacts_by_offset });
        Ok(Self { stretches, allocating_threads, free_list: map.free_list, compaction })
    }

    pub fn stretch_at(&self, at: Addr) -> Option<&Stretch> {
        self.stretches
            .get(self.stretches.partition_point(|stretch| stretch.end <= at))
            .filter(|stretch| stretch.start <= at)
    }
}
