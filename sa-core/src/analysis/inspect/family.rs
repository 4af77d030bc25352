//! The live instances of some classes and of their subtypes.

use crate::Result;
use crate::heap::{Counts, Found, Heap, Instances, Tally};
use crate::memory::Addr;
use crate::reach::Selection;
use crate::vm::Class;

pub(super) struct Family {
    /// For each class of the heap, by its number, whether it belongs.
    pub members: Vec<bool>,
    pub total: Tally,
    /// The first few instances.
    pub some: Vec<Addr>,
}

impl Family {
    pub fn count<'s>(heap: &Heap<'s>, ancestors: &[Class<'s>], limit: usize) -> Result<Self> {
        let mut family = rustc_hash::FxHashSet::default();
        for &ancestor in ancestors {
            if ancestor.is_interface()? {
                let implementers = heap.classes().filter(|class| class.implements(ancestor) == Ok(true));
                family.extend(implementers.map(|class| class.address));
            } else if ancestor.is_array()? || ancestor.superclass()?.is_none() {
                // Whoever names `Object` does not mean the whole heap.
                family.insert(ancestor.address);
            } else {
                family.extend(ancestor.family()?);
            }
        }
        let members: Vec<bool> = heap.classes().map(|class| family.contains(&class.address)).collect();
        let (_, sinks) = heap.count(Selection::Live, || {
            (Counts::new(members.len()), Instances::new(|object: &Found| members[object.class as usize], limit))
        })?;
        let numbers = (0..members.len()).filter(|&number| members[number]);
        let total = numbers.flat_map(|number| Counts::total(sinks.iter().map(|(counts, _)| counts), number)).sum();
        let found = Instances::merge(sinks.into_iter().map(|(_, instances)| instances));
        let some = found.into_iter().take(limit).map(|found| found.address).collect();
        Ok(Self { members, total, some })
    }
}
