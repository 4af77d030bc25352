//! Where the JVM keeps references into the heap.

use super::probe::Probe;
use crate::memory::{Addr, Read};

/// JNI handle blocks and the chunks of a loader's handles: 32 slots, the number in use, and a link.
pub mod handle_block {
    pub const SLOTS: u64 = 32;
    pub const USED: u64 = 256;
    pub const NEXT: u64 = 264;
}

/// `OopStorage` has no exported fields.
pub mod storage {
    pub const NAME: u64 = 0;
    pub const BLOCK_ARRAY: u64 = 8;
    pub const BLOCK_COUNT: u64 = 8;
    pub const BLOCKS: u64 = 24;
    /// A block has this many slots, then a mask of those in use, then the address of its storage.
    pub const SLOTS: u64 = 64;
}

#[derive(Debug, Clone, Copy)]
pub struct Roots {
    pub jni_globals: Addr,
    pub jni_weak_globals: Addr,
    /// Whether the two are storages, and not chains of handle blocks.
    pub jni_in_storages: bool,
    /// Whether all of the JVM's own references are in storages. Before, many are plain variables.
    pub all_in_storages: bool,
    /// The variable that holds the object that stands in a deleted JNI handle.
    pub deleted_handle: Option<Addr>,
    pub loader_handles: u64,
    pub jni_locals: u64,
    /// Fields of a thread that hold an object's address.
    pub thread_oops: [Option<u64>; 4],
    /// Whether a loader's handles hold the mirrors of its classes.
    pub mirrors_in_handles: bool,
}

impl Roots {
    pub(super) fn resolve(probe: Probe) -> Read<Self> {
        let thread_oops = [
            "ThreadShadow::_pending_exception",
            "JavaThread::_exception_oop",
            "JavaThread::_vm_result",
            "JavaThread::_pending_async_exception",
        ];
        Ok(Self {
            jni_globals: probe.address("JNIHandles::_global_handles")?,
            jni_weak_globals: probe.address("JNIHandles::_weak_global_handles")?,
            jni_in_storages: probe.is_declared_as("JNIHandles::_global_handles", "OopStorage*"),
            all_in_storages: probe.release >= 16,
            deleted_handle: probe.address("JNIHandles::_deleted_handle").ok(),
            loader_handles: probe
                .near("ClassLoaderData::_klasses", -8)
                .or_else(|_| probe.near("ClassLoaderData::_next", -24))?,
            jni_locals: probe.offset("JavaThread::_active_handles")?,
            thread_oops: thread_oops.map(|name| probe.offset(name).ok()),
            mirrors_in_handles: probe.oop("Klass::_java_mirror")?.is_handle,
        })
    }
}
