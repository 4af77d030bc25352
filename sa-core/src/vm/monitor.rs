use super::{Object, Snapshot};
use crate::layout::object::{FAST_LOCKED, HAS_MONITOR, LOCK_BITS};
use crate::layout::thread::Monitors;
use crate::memory::{Addr, MemoryExt, Read};

/// Owner values up to this one are markers, not threads.
const LAST_MARKER: u64 = 2;

/// An inflated lock.
#[derive(Clone, Copy)]
pub struct Monitor<'s> {
    vm: &'s Snapshot<'s>,
    /// The address of the JVM's `ObjectMonitor`.
    pub address: Addr,
}

/// What a lock says about who holds it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum LockOwner {
    /// It is free.
    Nobody,
    /// A `JavaThread`, or an address in that thread's stack.
    Address(Addr),
    /// The thread with this Java id, which may be an unmounted virtual thread.
    ThreadId(i64),
    /// It is held, and only the owner's lock stack or frames say by whom.
    Unnamed,
}

impl<'s> Snapshot<'s> {
    pub(crate) fn monitor_at(&'s self, address: Addr) -> Option<Monitor<'s>> {
        address.non_null().map(|address| Monitor { vm: self, address })
    }
}

impl<'s> Monitor<'s> {
    /// The object that is locked, unless it has been collected.
    pub fn object(self) -> Read<Option<Object<'s>>> {
        self.vm.object_in(self.address, self.vm.layout.monitor.get()?.object)
    }

    /// Who holds the lock.
    pub fn owner(self) -> Read<LockOwner> {
        let (layout, memory) = (self.vm.layout.monitor.get()?, &self.vm.memory);
        Ok(match (memory.u64(self.address + layout.owner)?, layout.stack_locker) {
            // JDK 24 gives the main thread the id 3 or higher, so small ids are free to be markers.
            (Monitors::ANONYMOUS_OWNER, Some(locker)) if !layout.uses_lock_stack => {
                LockOwner::Address(memory.ptr(self.address + locker)?)
            }
            (Monitors::ANONYMOUS_OWNER, _) => LockOwner::Unnamed,
            (..=LAST_MARKER | u64::MAX, _) => LockOwner::Nobody,
            (id, _) if self.vm.layout.thread.monitor_owner_id.is_some() => LockOwner::ThreadId(id as i64),
            (address, _) => LockOwner::Address(Addr(address)),
        })
    }
}

impl<'s> Object<'s> {
    /// Whether the object's lock is inflated.
    pub(crate) fn has_monitor(self) -> Read<bool> {
        Ok(self.mark()? & LOCK_BITS == HAS_MONITOR)
    }

    /// The object's inflated lock, if it has one.
    pub(crate) fn monitor(self) -> Read<Option<Monitor<'s>>> {
        let (vm, layout) = (self.vm, self.vm.layout.monitor.get()?);
        match layout.in_use {
            _ if !self.has_monitor()? => Ok(None),
            Some((head, next)) if layout.uses_table => {
                if vm.caches.borrow().monitors.is_none() {
                    let addresses = vm.memory.list(vm.memory.ptr(head)?, next).filter_map(Result::ok);
                    let by_object = addresses
                        .filter_map(|address| Some((vm.monitor_at(address)?.object().ok()??.address, address)))
                        .collect();
                    vm.caches.borrow_mut().monitors = Some(by_object);
                }
                let address =
                    vm.caches.borrow().monitors.as_ref().and_then(|monitors| monitors.get(&self.address).copied());
                Ok(address.and_then(|address| vm.monitor_at(address)))
            }
            _ => Ok(vm.monitor_at(Addr(self.mark()? - HAS_MONITOR))),
        }
    }

    /// Who holds the object's lock. A biased lock counts as free, since only frames show whether it is held.
    pub(crate) fn lock_owner(self) -> Read<LockOwner> {
        match self.monitor()? {
            Some(monitor) => monitor.owner(),
            None if self.mark()? & LOCK_BITS != FAST_LOCKED => Ok(LockOwner::Nobody),
            None if self.vm.layout.monitor.get()?.uses_lock_stack => Ok(LockOwner::Unnamed),
            None => Ok(LockOwner::Address(Addr(self.mark()?))),
        }
    }
}
