//! Cycles among threads, of which each waits for at most one other.

use super::{Deadlock, Thread, ThreadDump};
use rustc_hash::FxHashMap;

pub(super) fn find(dump: &ThreadDump) -> Vec<Deadlock> {
    let waiting: Vec<&Thread> = dump.java_threads().filter(|thread| thread.waits_for.is_some()).collect();
    let indexes: FxHashMap<i64, usize> =
        waiting.iter().enumerate().filter_map(|(index, thread)| Some((thread.id?, index))).collect();
    let next: Vec<Option<usize>> =
        waiting.iter().map(|thread| indexes.get(&thread.waits_for.as_ref()?.owner_id?).copied()).collect();
    cycles(&next)
        .into_iter()
        .map(|cycle| Deadlock { threads: cycle.into_iter().map(|index| waiting[index].clone()).collect() })
        .collect()
}

/// Each cycle once, from its first member. A thread that seems to wait for itself has just won its lock.
fn cycles(next: &[Option<usize>]) -> Vec<Vec<usize>> {
    let (mut cycles, mut reached_from) = (Vec::new(), vec![None; next.len()]);
    for start in 0..next.len() {
        let mut path = Vec::new();
        let mut at = Some(start);
        while let Some(index) = at.filter(|&index| reached_from[index].is_none()) {
            reached_from[index] = Some(start);
            path.push(index);
            at = next[index];
        }
        let mut cycle =
            path.iter().position(|&index| Some(index) == at).map(|first| path.split_off(first)).unwrap_or_default();
        if let Some(first) = (0..cycle.len()).min_by_key(|&place| cycle[place]).filter(|_| cycle.len() > 1) {
            cycle.rotate_left(first);
            cycles.push(cycle);
        }
    }
    cycles
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    proptest! {
        #![proptest_config(crate::seeded())]
        #[test]
        fn finds_exactly_the_threads_that_come_back_to_themselves(next in prop::collection::vec(prop::option::of(0usize..12), 12)) {
            let comes_back = |start: usize| next[start] != Some(start) && std::iter::successors(next[start], |&at| next[at]).take(12).any(|at| at == start);
            let mut members = cycles(&next).concat();
            members.sort_unstable();
            prop_assert_eq!(members, (0..12).filter(|&start| comes_back(start)).collect::<Vec<_>>());
        }
    }
}
