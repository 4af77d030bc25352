//! Groups chains of references by the classes and the fields that they pass through.

use super::path::{Link, NO_PARENT};
use crate::memory::{Addr, Read};
use crate::vm::{Object, Snapshot};
use rustc_hash::FxHashMap;
use std::sync::Arc;

/// Chains that agree in this many classes are alike.
const MAX_COMPARED_CLASSES: usize = 64;
/// Chains can be as long as the heap, so the kind is remembered only this often along them.
const REMEMBERED_STEP: usize = 256;

/// Entries of the search's queue whose chains are alike.
pub(super) struct Group {
    pub first: usize,
    pub count: usize,
    weight: u64,
}

/// Groups `entries`, which are indexes into `queue` with their weights. The weightiest group comes first.
///
/// A class counts only where a chain first meets it, so that the length of a list or the way down a tree does not.
pub(super) fn group<'s>(
    vm: &'s Snapshot<'s>,
    queue: &[[u64; 2]],
    entries: &[(usize, u64)],
    mut link: impl FnMut(Object<'s>, Object<'s>) -> Read<Link>,
) -> Read<Vec<Group>> {
    let object_at =
        |[address, _]: [u64; 2]| Ok(Object { vm, address: vm.references.current(Addr(address), &vm.memory)? });
    // Each kind has a number and a list of classes, and is found by the kind before its last step and that step.
    let (mut kinds, mut lists) = (FxHashMap::default(), vec![Vec::<Arc<str>>::new()]);
    let mut kind_of_entry = FxHashMap::from_iter([(NO_PARENT, 0)]);
    let (mut groups, mut group_of_kind) = (Vec::<Group>::new(), FxHashMap::default());
    for &(entry, weight) in entries {
        let ancestors = std::iter::successors(Some(entry as u64), |&index| Some(queue.get(index as usize)?[1]));
        let unknown: Vec<u64> = ancestors.take_while(|index| !kind_of_entry.contains_key(index)).collect();
        let mut kind = kind_of_entry[&unknown.last().map_or(entry as u64, |&index| queue[index as usize][1])];
        for (distance, index) in unknown.into_iter().enumerate().rev() {
            let object = object_at(queue[index as usize])?;
            // Names, since each of the loaders that leak has its own copy of a class.
            let class = object.mirrored_class()?.map_or_else(|| object.class(), Ok)?.name()?;
            if !lists[kind].contains(&class) && lists[kind].len() < MAX_COMPARED_CLASSES {
                let holder = queue.get(queue[index as usize][1] as usize).copied().map(object_at).transpose()?;
                let holder = holder.filter(|holder| holder.class().and_then(|class| class.is_array()) == Ok(false));
                let step = (kind, holder.map(|holder| link(holder, object)).transpose()?, class.clone());
                kind = *kinds.entry(step).or_insert_with(|| {
                    lists.push([&lists[kind][..], &[class]].concat());
                    lists.len() - 1
                });
            }
            kind_of_entry.extend((distance % REMEMBERED_STEP == 0).then_some((index, kind)));
        }
        let number = *group_of_kind.entry(kind).or_insert(groups.len());
        groups.extend((number == groups.len()).then_some(Group { first: entry, count: 0, weight: 0 }));
        groups[number].count += 1;
        groups[number].weight += weight;
    }
    groups.sort_by_key(|group| std::cmp::Reverse(group.weight));
    Ok(groups)
}
