//! The entries of virtual threads.

use super::platform::Obstacles;
use super::{Reader, Request, Status, Thread};
use crate::Result;
use crate::heap::Heap;
use crate::memory::{Addr, Fault, Read};
use crate::reach::Selection;
use crate::stack::{LocalValue, Step, VirtualState, VirtualThreads};
use crate::vm::{JavaThread, Object, Snapshot, ThreadObject};
use rustc_hash::FxHashSet;

/// Without a request for virtual threads, this many are still searched for deadlocks. More would lengthen the pause.
const SEARCHED_FOR_DEADLOCKS: usize = 5000;
/// `Object.wait` is at most this many frames deep.
const WAIT_FRAMES: usize = 3;

impl<'s> Reader<'s> {
    /// The entry, still without frames, of the virtual thread that `carrier` runs.
    pub(super) fn mounted_thread(&self, object: ThreadObject<'s>, carrier: &Thread) -> Read<Thread> {
        let mut entry = Thread {
            is_virtual: true,
            carrier: Some(carrier.name.clone()),
            running: carrier.running,
            ..Thread::default()
        };
        entry.describe(object)?;
        // What it is doing shows in its carrier's state, and it waits there only if it cannot leave.
        entry.status = carrier.status;
        entry.pinned = !carrier.has_status(Status::RUNNABLE);
        Ok(entry)
    }

    /// All unmounted virtual threads if they were asked for, and otherwise those that wait for a lock.
    pub(super) fn unmounted_threads(
        &self,
        java_threads: &[JavaThread<'s>],
        platform: &[Thread],
    ) -> Result<Vec<Thread>> {
        let vm = self.vm;
        let Some(all) = vm.salvage(VirtualThreads::find(vm), || "the virtual threads are lost".into()).flatten() else {
            return Ok(Vec::new());
        };
        let owners: Vec<ThreadObject> = java_threads.iter().filter_map(|thread| thread.object().ok()?).collect();
        let tracked =
            all.tracked(&owners, if self.request.virtual_threads { usize::MAX } else { SEARCHED_FOR_DEADLOCKS });
        // With the heap to fall back on, damaged containers lose nothing.
        let tracked = if self.request.virtual_threads {
            tracked.ok()
        } else {
            vm.salvage(tracked, || "virtual threads were not searched for deadlocks".into())
        };
        let (mut objects, is_complete) = tracked.unwrap_or_default();
        if self.request.virtual_threads && !is_complete {
            objects = Heap::new(vm)?
                .instances(Selection::All, usize::MAX, |class| Ok(class == all.class))?
                .into_iter()
                .map(ThreadObject)
                .collect();
        } else if !is_complete && all.class.is_initialized()? {
            vm.note(format!(
                "only {} virtual threads were searched for deadlocks; --virtual searches all",
                objects.len()
            ));
        }
        let mut seen: FxHashSet<_> = platform.iter().filter_map(|carrier| carrier.mounted.as_ref()?.object).collect();
        // The owner of a lock that a platform thread waits for is examined in any case.
        let virtual_owner = |waiter| lock_owner(waiter).ok()?.filter(|owner| owner.0.class() == Ok(all.class));
        objects.extend(owners.into_iter().filter_map(virtual_owner));
        let (mut entries, request) = (Vec::new(), self.request);
        while !objects.is_empty() {
            let mut addresses: Vec<Addr> =
                objects.drain(..).map(|object| object.0.address).filter(|&address| seen.insert(address)).collect();
            addresses.sort_unstable();
            for part in vm.in_parts(&addresses, |vm, addresses| read_unmounted(vm, request, addresses)) {
                let mut part = vm.salvage(part, || "some virtual threads are lost".into()).unwrap_or_default();
                // The first part keeps its memory, which can be large.
                if entries.is_empty() { entries = part } else { entries.append(&mut part) }
            }
            let waiters = addresses.into_iter().filter(|_| !is_complete).map(|address| Object { vm, address });
            objects.extend(waiters.filter_map(|waiter| virtual_owner(ThreadObject(waiter))));
        }
        Ok(entries)
    }

    fn unmounted_thread(&mut self, all: &VirtualThreads<'s>, object: ThreadObject<'s>) -> Read<Option<Thread>> {
        let timed = |bits: u32, is_timed: bool| bits + if is_timed { Status::TIMED } else { 0 };
        let state = all.state(object)?;
        let bits = match state {
            VirtualState::New | VirtualState::Terminated => return Ok(None),
            VirtualState::Runnable | VirtualState::Running => Status::RUNNABLE,
            VirtualState::Parked { is_timed, .. } => timed(Status::PARKED, is_timed),
            VirtualState::Waiting { is_timed } => timed(Status::IN_WAIT, is_timed),
            VirtualState::Blocked => Status::BLOCKED,
        };
        if !self.request.virtual_threads && state != VirtualState::Blocked && lock_owner(object)?.is_none() {
            return Ok(None);
        }
        let mut entry = Thread { is_virtual: true, ..Thread::default() };
        entry.describe(object)?;
        entry.status = Some(Status::from_bits(bits));
        let steps = self.stacks.walk_unmounted(object);
        self.add_frames(&entry.name, &steps, &mut entry.frames);
        let with_monitor = |object: Object<'s>| {
            (object, (state == VirtualState::Blocked).then(|| object.monitor().ok()).flatten().flatten())
        };
        let mut obstacles = Obstacles::default();
        if entry.is_in_wait() {
            obstacles.waiting = self.wait_receiver(&steps).map(with_monitor);
        } else if state == VirtualState::Blocked {
            obstacles.entering =
                entry.newest_lock().map(|address| self.vm.object_at(address)).transpose()?.flatten().map(with_monitor);
        }
        entry.add_waits(object, obstacles)?;
        Ok(Some(entry))
    }

    fn wait_receiver(&self, steps: &[Step<'s>]) -> Option<Object<'s>> {
        let activations = steps.iter().filter_map(Step::frame).flat_map(|frame| frame.activations()).take(WAIT_FRAMES);
        let mut in_object = activations
            .take_while(|activation| activation.method.class().is_ok_and(|class| class.has_name("java/lang/Object")));
        in_object.find_map(|activation| {
            if let Ok(LocalValue::Known(value)) = self.stacks.local_value(&activation, 0, b'L') {
                value.object()
            } else {
                None
            }
        })
    }
}

fn read_unmounted(vm: &Snapshot, request: Request, addresses: &[Addr]) -> Read<Vec<Thread>> {
    let mut reader = Reader::new(vm, request)?;
    let all = VirtualThreads::find(vm)?.ok_or(Fault::Missing("virtual threads"))?;
    let read = |&address: &Addr| {
        let entry = reader.unmounted_thread(&all, ThreadObject(Object { vm, address }));
        vm.salvage(entry, || "a virtual thread is lost".into()).flatten()
    };
    Ok(addresses.iter().filter_map(read).collect())
}

/// The owner of the `java.util.concurrent` lock that `waiter` is parked on.
fn lock_owner(waiter: ThreadObject) -> Read<Option<ThreadObject>> {
    match waiter.park_blocker()? {
        Some(blocker) if blocker.has("exclusiveOwnerThread")? => {
            Ok(blocker.reference("exclusiveOwnerThread")?.map(ThreadObject))
        }
        _ => Ok(None),
    }
}
