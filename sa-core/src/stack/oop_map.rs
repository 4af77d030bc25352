//! Which slots and registers of a compiled frame hold references, and where a stub has saved registers.

use super::Stacks;
use super::debug_info::Place;
use super::frame::Frame;
use crate::layout::code::OopMapSet;
use crate::memory::{Addr, Fault, MemoryExt, Read, ensure};
use crate::vm::code::Blob;
use crate::vm::stream::Stream;

/// HotSpot's number for rbp, the one register that survives a Java call.
const RBP: u32 = 10;
const MAX_ENTRIES: u32 = 1 << 20;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Content {
    Reference,
    NarrowReference,
    /// The caller's value of this register.
    Saved(u32),
}

impl<'s> Stacks<'s> {
    /// The entries of the map for `pc`, unless the blob has none for it.
    pub(super) fn oop_map(&self, blob: &Blob, pc: Addr) -> Read<Option<Vec<(Place, Content)>>> {
        let (layout, memory) = (&blob.layout.oop_maps, &self.vm.memory);
        let Some(set) = memory.ptr(blob.address + layout.field)?.non_null() else { return Ok(None) };
        let (OopMapSet::Pointers { count, .. } | OopMapSet::Block { count, .. }) = layout.set;
        let map_count = memory.u32(set + count)?;
        ensure(map_count < MAX_ENTRIES, set, "oop map")?;
        let wanted = (pc - blob.code.start) as u32;
        let found = match layout.set {
            OopMapSet::Pointers { maps, pc_offset, entry_count, entries, .. } => {
                let map = memory
                    .ptrs(memory.ptr(set + maps)?, map_count.into())?
                    .into_iter()
                    .find(|&map| memory.u32(map + pc_offset) == Ok(wanted));
                map.map(|map| Ok((memory.u32(map + entry_count)?, memory.ptr(map + entries)?)))
            }
            OopMapSet::Block { header_size, map_header_size, .. } => {
                let pairs = memory.bytes(set + header_size, 8 * u64::from(map_count))?;
                let pair = crate::memory::words(&pairs).find(|&pair| pair as u32 == wanted);
                pair.map(|pair| set + header_size + pairs.len() as u64 + (pair >> 32))
                    .map(|map| Ok((memory.u32(map)?, map + map_header_size)))
            }
        };
        let Some((entry_count, data)) = found.transpose()? else { return Ok(None) };
        ensure(entry_count < MAX_ENTRIES, set, "oop map")?;
        let first_stack_slot = self.first_stack_slot()?;
        let (mut stream, mut entries) = (Stream::new(memory, data, self.vm.layout.method.integer_bias), Vec::new());
        for _ in 0..entry_count {
            let entry = stream.unsigned()? & 0xffff;
            let (kind, number) =
                (i64::from(entry & ((1 << layout.register_shift) - 1)), entry >> layout.register_shift);
            let place = number
                .checked_sub(first_stack_slot)
                .map_or(Place::Register(number), |slot| Place::Stack(4 * u64::from(slot)));
            let second =
                if kind == layout.callee_saved || kind == layout.derived_oop { stream.unsigned()? } else { 0 };
            let kinds = [
                (layout.oop, Content::Reference),
                (layout.narrow_oop, Content::NarrowReference),
                (layout.callee_saved, Content::Saved(second)),
            ];
            entries.extend(kinds.into_iter().find(|(known, _)| *known == kind).map(|(_, content)| (place, content)));
        }
        Ok(Some(entries))
    }

    fn first_stack_slot(&self) -> Read<u32> {
        let (layout, memory) = (&self.code.layout.oop_maps, &self.vm.memory);
        // A `VMReg` is its number cast to a pointer or, later, the address of its byte in an array of all.
        let first = memory.u64(layout.first_stack_slot)?;
        if first <= u16::MAX.into() {
            Ok(first as u32)
        } else {
            layout.register_count.map(|count| count.next_multiple_of(8))
        }
    }

    /// The 8 bytes that `frame` keeps at `place`.
    pub(super) fn bits_at(&self, frame: &Frame, place: Place) -> Read<u64> {
        let register = match place {
            Place::Stack(offset) => return self.vm.memory.u64(frame.at.unextended_sp + offset),
            Place::Register(register) => register,
        };
        if let Some((pc, sp)) = frame.callee_stub {
            let saved = self
                .oop_map(&*self.code.blob_at(pc)?, pc)?
                .into_iter()
                .flatten()
                .find(|(_, content)| *content == Content::Saved(register));
            if let Some((Place::Stack(offset), _)) = saved {
                return self.vm.memory.u64(sp + offset);
            }
        }
        if register == RBP { Ok(frame.at.fp.0) } else { Err(Fault::Invalid(frame.at.pc, "saved register")) }
    }
}
