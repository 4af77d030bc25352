//! The containers in which the JVM keeps references outside the heap: chains of blocks, and storages.

use crate::layout::roots::{handle_block, storage};
use crate::memory::{Addr, MemoryExt, Read, ensure, set_bits, words};
use crate::vm::Snapshot;

const MAX_BLOCKS: u64 = 1 << 24;
/// More than the JVM has storages, on either side of the one for JNI globals.
const NEIGHBOURS: usize = 24;

/// Calls `visit` with the bits of each used slot in a chain of handle blocks.
///
/// A chain of JNI handles ends with its first block that is not full, since later ones are left over from earlier use.
pub(super) fn each_in_blocks(
    vm: &Snapshot,
    first: Addr,
    is_jni: bool,
    mut visit: impl FnMut(u64) -> Read<()>,
) -> Read<()> {
    for block in vm.memory.list(first, handle_block::NEXT) {
        let used = u64::from(vm.memory.u32(block? + handle_block::USED)?);
        ensure(used <= handle_block::SLOTS, block?, "handle block")?;
        // A free slot of a JNI block is null, or a tagged or plain link to another slot.
        words(&vm.memory.bytes(block?, 8 * used)?).filter(|&bits| bits != 0).try_for_each(&mut visit)?;
        if is_jni && used < handle_block::SLOTS {
            break;
        }
    }
    Ok(())
}

/// An `OopStorage`.
#[derive(Debug, Clone)]
pub(super) struct Storage {
    pub address: Addr,
    pub is_weak: bool,
}

impl Storage {
    fn blocks(vm: &Snapshot, address: Addr, limit: u64) -> Read<Vec<Addr>> {
        let array = vm.memory.ptr(address + storage::BLOCK_ARRAY)?;
        let count = vm.memory.u64(array + storage::BLOCK_COUNT)?;
        ensure(count <= MAX_BLOCKS && count <= vm.memory.u64(array)?, address, "oop storage")?;
        vm.memory.ptrs(array + storage::BLOCKS, count.min(limit))
    }

    /// The storage at `address`, if one that has any slots is there. Each block points back at its storage.
    fn at(vm: &Snapshot, address: Addr) -> Option<Self> {
        let first = *Self::blocks(vm, address, 1).ok()?.first()?;
        vm.memory.ptr(first + 8 * (storage::SLOTS + 1)).ok().filter(|&owner| owner == address)?;
        Some(Self {
            address,
            is_weak: vm.memory.c_string_at(address + storage::NAME).ok()?.to_lowercase().contains("weak"),
        })
    }

    /// The storages that the library's variables, given as `data`, point at.
    pub fn find_all(vm: &Snapshot, data: &[u64]) -> Read<Vec<Self>> {
        let layout = vm.layout.roots.get()?;
        let globals = vm.memory.u64(layout.jni_globals)?;
        let mut candidates: Vec<u64> = match layout.all_in_storages {
            // One array holds them all.
            true => (0..data.len())
                .filter(|&index| data[index] == globals)
                .flat_map(|index| &data[index.saturating_sub(NEIGHBOURS)..data.len().min(index + NEIGHBOURS)])
                .copied()
                .collect(),
            false if layout.jni_in_storages => data
                .iter()
                .copied()
                .filter(|&word| {
                    word % 8 == 0
                        && (1 << 20..1 << 47).contains(&word)
                        && vm.jvm().library.segment_at(Addr(word)).is_none()
                })
                .collect(),
            false => Vec::new(),
        };
        candidates.sort_unstable();
        candidates.dedup();
        Ok(candidates.into_iter().filter_map(|address| Self::at(vm, Addr(address))).collect())
    }

    /// Calls `visit` with the bits of each slot that is in use.
    pub fn each(vm: &Snapshot, address: Addr, mut visit: impl FnMut(u64) -> Read<()>) -> Read<()> {
        for block in Self::blocks(vm, address, MAX_BLOCKS)? {
            let slots = vm.memory.ptrs(block, storage::SLOTS + 2)?;
            ensure(slots[storage::SLOTS as usize + 1] == address, block, "oop storage block")?;
            set_bits(std::iter::once(slots[storage::SLOTS as usize].0))
                .try_for_each(|index| visit(slots[index as usize].0))?;
        }
        Ok(())
    }
}

/// Calls `visit` with the bits of each global or weak global JNI handle.
pub(super) fn each_jni_global(vm: &Snapshot, is_weak: bool, visit: impl FnMut(u64) -> Read<()>) -> Read<()> {
    let layout = vm.layout.roots.get()?;
    let container = vm.memory.ptr(if is_weak { layout.jni_weak_globals } else { layout.jni_globals })?;
    if layout.jni_in_storages {
        Storage::each(vm, container, visit)
    } else {
        each_in_blocks(vm, container, true, visit)
    }
}

/// The numbers of global and of weak global JNI references.
pub(crate) fn jni_global_counts(vm: &Snapshot) -> Read<(u64, u64)> {
    let layout = vm.layout.roots.get()?;
    // In blocks, a deleted handle holds a link to the next free one, or an object that stands for none.
    let heap =
        if layout.jni_in_storages { Addr::NULL..Addr(u64::MAX) } else { crate::gc::reserved(vm.layout, &vm.memory)? };
    let deleted = layout.deleted_handle.map(|variable| vm.memory.u64(variable)).transpose()?;
    let count = |is_weak: bool| {
        let mut count = 0;
        each_jni_global(vm, is_weak, |bits| {
            count += u64::from(heap.contains(&Addr(bits)) && Some(bits) != deleted);
            Ok(())
        })
        .map(|()| count)
    };
    Ok((count(false)?, count(true)?))
}
