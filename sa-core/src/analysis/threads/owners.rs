//! Finds the thread behind what a lock says about its owner.

use super::{Lock, LockState, Reader, Thread, WaitKind};
use crate::memory::Addr;
use crate::stack::FrameKind;
use crate::vm::{JavaThread, LockOwner, ThreadObject};
use rustc_hash::FxHashMap;

fn each_mut(platform: &mut [Thread], unmounted: &mut [Thread], mut visit: impl FnMut(&mut Thread)) {
    for thread in platform.iter_mut().chain(unmounted) {
        visit(thread);
        thread.mounted.as_deref_mut().into_iter().for_each(&mut visit);
    }
}

impl Thread {
    /// The objects that the thread's frames hold. A `wait` gives one up, though its frame still shows it.
    fn held(&self) -> impl Iterator<Item = Addr> {
        let locks = || self.frames.iter().flat_map(|frame| &frame.locks);
        let given_up = locks()
            .next()
            .filter(|lock| matches!(lock.state, LockState::WaitingOn | LockState::WaitingToRelock))
            .and_then(|lock| lock.object.address);
        locks()
            .filter(|lock| lock.state == LockState::Locked)
            .filter_map(|lock| lock.object.address)
            .filter(move |&object| Some(object) != given_up)
    }
}

impl<'s> Reader<'s> {
    /// Fills in the owner of each monitor and class that a thread waits for.
    pub(super) fn name_owners(
        &self,
        java_threads: &[JavaThread<'s>],
        platform: &mut [Thread],
        unmounted: &mut [Thread],
    ) {
        let mut is_needed = false;
        each_mut(platform, unmounted, |thread| {
            is_needed |= thread.waits_for.as_ref().is_some_and(|wait| wait.kind != WaitKind::Synchronizer)
        });
        if !is_needed {
            return;
        }
        let (mut by_frames, mut names) = (FxHashMap::<Addr, i64>::default(), FxHashMap::<i64, String>::default());
        each_mut(platform, unmounted, |thread| {
            by_frames.extend(thread.held().zip(thread.id.into_iter().cycle()));
            names.extend(thread.id.map(|id| (id, thread.name.clone())));
        });
        // A carrier's locks are nearly always those of its virtual thread.
        let (mut by_address, mut by_lock_stack, mut stacks) = (FxHashMap::default(), FxHashMap::default(), Vec::new());
        for &thread in java_threads {
            let Some(id) = thread
                .mounted()
                .ok()
                .flatten()
                .or_else(|| thread.object().ok()?)
                .and_then(|object| ThreadObject::id(object).ok())
            else {
                continue;
            };
            by_address.insert(thread.address, id);
            by_lock_stack.extend(
                self.stacks.lock_stack(thread).unwrap_or_default().into_iter().map(|object| (object.address, id)),
            );
            stacks.extend(thread.stack().map(|stack| (stack, id)));
        }
        stacks.sort_unstable_by_key(|(stack, _)| stack.start);
        let on_stack = |at: Addr| {
            stacks
                .get(stacks.partition_point(|(stack, _)| stack.end <= at))
                .filter(|(stack, _)| stack.start <= at)
                .map(|&(_, id)| id)
        };

        let mut contended = FxHashMap::default();
        each_mut(platform, unmounted, |thread| {
            let Some(wait) = thread.waits_for.as_mut().filter(|wait| wait.kind != WaitKind::Synchronizer) else {
                return;
            };
            let object = wait.object.address.unwrap_or_default();
            wait.owner_id = match wait.clue {
                LockOwner::Nobody => None,
                LockOwner::ThreadId(id) => Some(id),
                LockOwner::Address(owner) => by_address.get(&owner).copied().or_else(|| on_stack(owner)),
                LockOwner::Unnamed => by_lock_stack.get(&object).or_else(|| by_frames.get(&object)).copied(),
            };
            wait.owner = wait.owner_id.and_then(|id| names.get(&id).cloned());
            if let Some(owner) = wait.owner_id.filter(|&owner| {
                wait.kind == WaitKind::Monitor && Some(owner) != thread.id && !by_frames.contains_key(&object)
            }) {
                contended.insert(object, (owner, wait.object.clone()));
            }
        });
        // The locks of running compiled code cannot be read from its frame, but a contended one names its owner.
        each_mut(platform, &mut [], |thread| {
            let id = thread.id;
            if let Some(frame) =
                thread.frames.iter_mut().find(|frame| frame.approximate && frame.kind == FrameKind::Compiled)
            {
                frame.locks.extend(
                    contended
                        .values()
                        .filter(|(owner, _)| Some(*owner) == id)
                        .map(|(_, object)| Lock { state: LockState::Locked, object: object.clone() }),
                );
            }
        });
    }
}
