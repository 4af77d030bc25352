//! The linear walk over a heap, on all cores, and the tools that it shares with marking and dumping.

mod bitmap;
mod class_table;
mod cursor;
mod parser;
mod plan;
mod sinks;
mod walk;
mod window;

pub use crate::gc::{Collector, Generation};
pub(crate) use bitmap::{Bitmap, Members, ObjectSet, Scratch};
pub(crate) use class_table::{ClassTable, HEADER_BYTES, Measured, Recent, Ruler};
pub use sinks::Tally;
pub(crate) use sinks::{Counts, Found, Instances, Sink};
pub(crate) use window::Window;

use crate::gc::HeapMap;
use crate::memory::{Addr, SharedMemory};
use crate::vm::{Class, Progress, Snapshot};
use crate::{Error, Result};
use plan::Plan;
use std::sync::Arc;

/// The heap of one snapshot, with all that workers need to read it.
pub struct Heap<'s> {
    pub(crate) vm: &'s Snapshot<'s>,
    pub(crate) shared: Shared,
}

/// The part of a [`Heap`] that workers share.
pub(crate) struct Shared {
    pub map: HeapMap,
    pub classes: ClassTable,
    pub memory: Arc<SharedMemory>,
    pub progress: Arc<Progress>,
    plan: Plan,
}

impl<'s> Heap<'s> {
    /// Reads the spaces, the classes and the threads' allocation buffers.
    pub fn new(vm: &'s Snapshot<'s>) -> Result<Self> {
        if vm.jvm().target().lacks_heap() {
            return Err(Error::Refused("this core was written with --threads-only, so it does not hold the heap\nhelp: write one with `rsa gcore PID`".into()));
        }
        let map = vm.heap_map()?;
        let (plan, classes) = (Plan::new(vm, &map)?, ClassTable::new(vm)?);
        Ok(Self {
            vm,
            shared: Shared { map, classes, memory: vm.memory.source().clone(), progress: vm.progress.clone(), plan },
        })
    }

    /// The spaces.
    pub(crate) fn map(&self) -> &HeapMap {
        &self.shared.map
    }

    /// The classes, in the order of the numbers that walks give them.
    pub fn classes(&self) -> impl ExactSizeIterator<Item = Class<'s>> {
        self.shared.classes.addresses.iter().map(|&address| self.vm.class_at(address))
    }

    /// Whether `address`, which may be any bits at all, proves to be the start of an object.
    pub(crate) fn is_object(&self, address: Addr) -> bool {
        parser::Parser::new(&self.shared, &self.vm.memory).is_object(address)
    }
}
