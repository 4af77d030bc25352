//! Looks things up in the exported tables by their alternative names, written `Type::new | Type::old`.

use crate::memory::{Addr, Fault, Memory, MemoryExt, Read};
use vmstructs::{Field, Place, VmStructs};

/// An integer field, whose width differs between JDKs.
#[derive(Debug, Clone, Copy)]
pub struct Int {
    pub offset: u64,
    width: u64,
    is_signed: bool,
}

impl Int {
    pub const fn signed(offset: u64, width: u64) -> Self {
        Self { offset, width, is_signed: true }
    }

    pub fn of(self, memory: &(impl Memory + ?Sized), object: Addr) -> Read<i64> {
        let unused = 64 - 8 * self.width;
        let high = memory.uint(object + self.offset, self.width)? << unused;
        Ok(if self.is_signed { high as i64 >> unused } else { (high >> unused) as i64 })
    }
}

/// A C++ field that names a heap object.
#[derive(Debug, Clone, Copy)]
pub struct OopField {
    pub offset: u64,
    /// Whether the field points at a slot that holds the object's address.
    pub is_handle: bool,
}

impl OopField {
    /// The place that holds the object's address, unless the handle is null.
    pub fn slot(self, memory: &(impl Memory + ?Sized), object: Addr) -> Read<Option<Addr>> {
        if self.is_handle {
            memory.ptr(object + self.offset).map(Addr::non_null)
        } else {
            Ok(Some(object + self.offset))
        }
    }
}

#[derive(Clone, Copy)]
pub struct Probe<'t> {
    pub tables: &'t VmStructs,
    /// The feature release, for the few changes that no exported name announces.
    pub release: u32,
}

fn first<T>(names: &'static str, find: impl FnMut(&'static str) -> Option<T>) -> Read<T> {
    names.split(" | ").find_map(find).ok_or(Fault::Missing(names))
}

impl<'t> Probe<'t> {
    fn field(self, names: &'static str) -> Read<&'t Field> {
        first(names, |name| {
            // Both the type and the field can have `::` in them, but nearly every field starts with `_`.
            let split = name.find("::_").or_else(|| name.rfind("::"))?;
            self.tables.field(&name[..split], &name[split + 2..])
        })
    }

    pub fn has(self, names: &'static str) -> bool {
        self.field(names).is_ok()
    }

    pub fn offset(self, names: &'static str) -> Read<u64> {
        // No C++ object of the JVM is near this size, so sums of offsets cannot overflow.
        if let Place::Offset(offset @ ..0x10_0000) = self.field(names)?.place {
            Ok(offset)
        } else {
            Err(Fault::Missing(names))
        }
    }

    /// The offset of an unexported field that lies `distance` bytes from an exported one.
    pub fn near(self, names: &'static str, distance: i64) -> Read<u64> {
        self.offset(names)?.checked_add_signed(distance).ok_or(Fault::Missing(names))
    }

    pub fn address(self, names: &'static str) -> Read<Addr> {
        if let Place::Static(address) = self.field(names)?.place {
            Ok(Addr(address))
        } else {
            Err(Fault::Missing(names))
        }
    }

    pub fn int(self, names: &'static str) -> Read<Int> {
        let declared =
            self.tables.get_type(&self.field(names)?.type_name).filter(|declared| (1..=8).contains(&declared.size));
        let declared = declared.ok_or(Fault::Missing(names))?;
        // HotSpot declares some unsigned typedefs as plain integer types.
        let is_signed = !declared.is_unsigned && !self.field(names)?.type_name.starts_with('u');
        Ok(Int { offset: self.offset(names)?, width: declared.size, is_signed })
    }

    pub fn oop(self, names: &'static str) -> Read<OopField> {
        Ok(OopField { offset: self.offset(names)?, is_handle: self.field(names)?.type_name == "OopHandle" })
    }

    pub fn is_declared_as(self, names: &'static str, type_name: &str) -> bool {
        self.field(names).is_ok_and(|field| field.type_name == type_name)
    }

    pub fn size(self, names: &'static str) -> Read<u64> {
        first(names, |name| {
            self.tables.get_type(name).map(|described| described.size).filter(|size| (1..0x10_0000).contains(size))
        })
    }

    pub fn constant(self, names: &'static str) -> Read<i64> {
        first(names, |name| self.tables.constant(name))
    }

    /// A constant that is used as a shift count.
    pub fn shift(self, names: &'static str) -> Read<u32> {
        u32::try_from(self.constant(names)?).ok().filter(|&shift| shift < 64).ok_or(Fault::Missing(names))
    }
}
