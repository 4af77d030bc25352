//! From the bits of a reference to the address where its object is now.

use super::{Collector, reserved, z};
use crate::layout::Layout;
use crate::layout::gc::Spaces;
use crate::layout::object::{Compression, FORWARDED, LOCK_BITS};
use crate::memory::{Addr, Memory, MemoryExt, Read};
use std::ops::Range;

/// Decodes references for one snapshot. Workers share it, each with its own memory cache.
#[derive(Debug, Clone)]
pub(crate) struct References {
    narrow: Option<Compression>,
    z: Option<z::Decoder>,
    /// Set if a forwarded mark word names a finished copy, which is then the object.
    forwards_within: Option<Range<Addr>>,
}

impl References {
    pub fn read(layout: &Layout, is_evacuating: bool, memory: &impl Memory) -> Read<Self> {
        let z = match layout.gc.spaces.get() {
            Ok(Spaces::Z(z)) => Some(z::Decoder::read(z, layout.gc.object, memory)?),
            Err(fault) if layout.gc.collector == Collector::Z => return Err(fault),
            _ => None,
        };
        let forwards_within = (is_evacuating && z.is_none()).then(|| reserved(layout, memory)).transpose()?;
        Ok(Self { narrow: layout.object.narrow_references, z, forwards_within })
    }

    /// Whether addresses on stacks need their thread's colours.
    pub fn has_stack_colours(&self) -> bool {
        self.z.is_some_and(|z| z.is_generational())
    }

    /// Whether objects can have finished copies.
    pub fn may_forward(&self) -> bool {
        self.forwards_within.is_some()
    }

    /// Decodes the bits of a field or an array element. The object may still have a copy.
    #[inline]
    pub fn field(&self, bits: u64, memory: &impl Memory) -> Read<Addr> {
        match self.narrow {
            Some(_) if bits == 0 => Ok(Addr::NULL),
            Some(narrow) => Ok(narrow.widen(bits)),
            None => self.wide(bits, memory),
        }
    }

    /// Decodes the 64 bits of a root outside the heap. The object may still have a copy.
    #[inline]
    pub fn wide(&self, bits: u64, memory: &impl Memory) -> Read<Addr> {
        self.z.as_ref().map_or(Ok(Addr(bits)), |z| z.decode(bits, memory))
    }

    /// As [`Self::wide`], for a stack slot that was last brought up to date under `colour`.
    pub fn on_stack(&self, bits: u64, colour: u64, memory: &impl Memory) -> Read<Addr> {
        match &self.z {
            Some(z) if bits != 0 && z.decode(bits, memory)? == Addr(bits) => z.remap(Addr(bits), colour, memory),
            _ => self.wide(bits, memory),
        }
    }

    /// The copy that the mark word of `object` names, if it does.
    #[inline]
    pub fn copy_of(&self, object: Addr, mark: u64) -> Option<Addr> {
        let copy = Addr(mark).align_down(8);
        (mark & LOCK_BITS == FORWARDED && copy != object && self.forwards_within.as_ref()?.contains(&copy))
            .then_some(copy)
    }

    /// Where ZGC has moved an object from `address` to. Bits that were only guessed to be a reference may be so old
    /// that their colour is the good one again.
    pub fn relocated_from(&self, address: Addr, memory: &impl Memory) -> Option<Addr> {
        self.z.as_ref()?.copy_from(address, memory)
    }

    /// The copy of `object` if it has one, and otherwise `object`.
    pub fn current(&self, object: Addr, memory: &impl Memory) -> Read<Addr> {
        if !self.may_forward() || object.is_null() {
            return Ok(object);
        }
        Ok(self.copy_of(object, memory.u64(object)?).unwrap_or(object))
    }
}
