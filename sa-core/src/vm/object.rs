use super::{Class, Field, Shape, Snapshot, Value};
use crate::layout::OopField;
use crate::layout::object::{FAST_LOCKED, HAS_MONITOR, LOCK_BITS, primitive_log2_size};
use crate::memory::{Addr, Fault, MemoryExt, Read, ensure};

/// Longer strings are cut, unless the caller gives its own limit.
const MAX_TEXT_CHARS: u64 = 1 << 20;

/// An object in the heap, at the address where it is now.
#[derive(Clone, Copy)]
pub struct Object<'s> {
    pub(crate) vm: &'s Snapshot<'s>,
    /// The address of its header.
    pub address: Addr,
}

impl<'s> Snapshot<'s> {
    /// The object at `address`, or its copy if the collector has made one. Null gives `None`.
    pub fn object_at(&'s self, address: Addr) -> Read<Option<Object<'s>>> {
        Ok(self.references.current(address, &self.memory)?.non_null().map(|address| Object { vm: self, address }))
    }

    /// The object that a 64-bit slot outside the heap names.
    pub(crate) fn object_in_root(&'s self, slot: Addr) -> Read<Option<Object<'s>>> {
        self.object_at(self.references.wide(self.memory.u64(slot)?, &self.memory)?)
    }

    /// The object that a field of one of the JVM's own structures names.
    pub(crate) fn object_in(&'s self, structure: Addr, field: OopField) -> Read<Option<Object<'s>>> {
        field.slot(&self.memory, structure)?.map_or(Ok(None), |slot| self.object_in_root(slot))
    }

    /// The object that a reference of the heap's own width names.
    pub(crate) fn object_in_field(&'s self, slot: Addr) -> Read<Option<Object<'s>>> {
        self.object_at(
            self.references.field(self.memory.uint(slot, self.layout.object.reference_bytes())?, &self.memory)?,
        )
    }
}

impl PartialEq for Object<'_> {
    fn eq(&self, other: &Self) -> bool {
        self.address == other.address
    }
}

impl<'s> Object<'s> {
    /// The class.
    pub fn class(self) -> Read<Class<'s>> {
        let layout = &self.vm.layout.object;
        let word = layout.class_word(self.vm.memory.u64(self.address + layout.class_offset)?);
        let class = self.vm.class_at(layout.class_words.widen(word));
        ensure(word != 0 && class.shape().is_ok(), self.address, "object").map(|()| class)
    }

    /// The size in the heap.
    pub fn size(self) -> Read<u64> {
        let (class, layout) = (self.class()?, &self.vm.layout.object);
        let bytes = match class.shape()? {
            Shape::Array { header, element_bytes, .. } => u64::from(header) + self.length()? * u64::from(element_bytes),
            _ if self.is_mirror()? => 8 * u64::from(self.vm.memory.u32(self.address + layout.mirror_words)?),
            Shape::Instance { bytes } if class.has_name(STACK_CHUNK) => {
                layout.stack_chunk_bytes(bytes.into(), self.integer("size")? as u32 as u64)
            }
            Shape::Instance { bytes } => bytes.into(),
        };
        Ok(bytes.next_multiple_of(layout.alignment))
    }

    pub(crate) fn mark(self) -> Read<u64> {
        self.vm.memory.u64(self.address)
    }

    /// The identity hash, if the JVM has been asked for it.
    pub fn identity_hash(self) -> Read<Option<u64>> {
        let (mark, locks) = (self.mark()?, self.vm.layout.monitor.get()?);
        // A lock record and a monitor both start with the mark word that they displaced.
        Ok(self.vm.layout.object.hash(match mark & LOCK_BITS {
            FAST_LOCKED if !locks.uses_lock_stack => self.vm.memory.u64(Addr(mark))?,
            HAS_MONITOR if !locks.uses_table => self.vm.memory.u64(Addr(mark - HAS_MONITOR))?,
            _ => mark & !LOCK_BITS | 1,
        }))
    }

    pub(crate) fn value_at(self, offset: u64, kind: u8) -> Read<Value<'s>> {
        match primitive_log2_size(kind) {
            Some(log2_size) => Ok(Value::from_bits(kind, self.vm.memory.uint(self.address + offset, 1 << log2_size)?)),
            None => self.vm.object_in_field(self.address + offset).map(Value::Reference),
        }
    }

    /// The value of one of the class's fields or, for a mirror, of one of its class's static fields.
    pub fn value_of(self, field: &Field) -> Read<Value<'s>> {
        self.value_at(field.offset(), field.kind())
    }

    /// Whether the class or a superclass declares an instance field of this name.
    pub fn has(self, name: &'static str) -> Read<bool> {
        Ok(self.class()?.inherited_field(name)?.is_some())
    }

    /// An instance field. Where several classes declare the name, that of the topmost one.
    pub fn get(self, name: &'static str) -> Read<Value<'s>> {
        let (offset, kind) = self.class()?.inherited_field(name)?.ok_or(Fault::Missing(name))?;
        self.value_at(offset, kind)
    }

    /// A field that holds an integer or a boolean.
    pub fn integer(self, name: &'static str) -> Read<i64> {
        self.get(name)?.integer().ok_or(Fault::Missing(name))
    }

    /// A field that holds a reference.
    pub fn reference(self, name: &'static str) -> Read<Option<Self>> {
        self.get(name).map(Value::object)
    }

    /// Follows reference fields, up to the first that is null.
    pub fn path(self, names: &[&'static str]) -> Read<Option<Self>> {
        names.iter().try_fold(Some(self), |object, name| object.map_or(Ok(None), |object| object.reference(name)))
    }

    /// A field that holds a string.
    pub fn string(self, name: &'static str) -> Read<Option<String>> {
        self.reference(name)?.map(Self::text).transpose()
    }

    /// Whether this is a `java.lang.String`.
    pub fn is_string(self) -> Read<bool> {
        Ok(self.class()? == self.vm.well_known(self.vm.layout.class.string_class)?)
    }

    /// Whether this is a `java.lang.Class`.
    pub fn is_mirror(self) -> Read<bool> {
        Ok(self.class()? == self.vm.well_known(self.vm.layout.class.class_class)?)
    }

    /// The class that this `java.lang.Class` stands for. Any other object, and a primitive type, gives `None`.
    pub fn mirrored_class(self) -> Read<Option<Class<'s>>> {
        let address = if self.is_mirror()? {
            self.vm.memory.ptr(self.address + self.vm.layout.object.mirror_class)?
        } else {
            Addr::NULL
        };
        Ok(address.non_null().map(|address| self.vm.class_at(address)))
    }

    /// The number of elements of an array.
    pub fn length(self) -> Read<u64> {
        let length = self.vm.memory.i32(self.address + self.vm.layout.object.array_length)?;
        u64::try_from(length).map_err(|_| Fault::Invalid(self.address, "array length"))
    }

    fn array_shape(self) -> Read<(u64, u64, u8)> {
        match self.class()?.shape()? {
            Shape::Array { header, element_bytes, element } => Ok((header.into(), element_bytes.into(), element)),
            Shape::Instance { .. } => Err(Fault::Invalid(self.address, "array")),
        }
    }

    /// The elements of an array. Skipping some costs nothing.
    pub fn elements(self, first: u64) -> Read<impl Iterator<Item = Read<Value<'s>>>> {
        let (header, element_bytes, kind) = self.array_shape()?;
        Ok((first..self.length()?).map(move |index| self.value_at(header + index * element_bytes, kind)))
    }

    /// The characters of a `String` or a `char[]`.
    pub fn text(self) -> Read<String> {
        self.text_up_to(MAX_TEXT_CHARS).map(|(text, _)| text)
    }

    /// At most `limit` UTF-16 units of a `String` or a `char[]`, and the number of all.
    pub fn text_up_to(self, limit: u64) -> Read<(String, u64)> {
        let is_string = self.is_string()?;
        let array =
            if is_string { self.reference("value")?.ok_or(Fault::Invalid(self.address, "string"))? } else { self };
        let (header, element_bytes, kind) = array.array_shape()?;
        ensure(kind == b'C' || (is_string && kind == b'B'), self.address, "string")?;
        let unit_bytes = if kind == b'C' || self.integer("coder")? != 0 { 2 } else { 1 };
        let units = array.length()? * element_bytes / unit_bytes;
        let (memory, start) = (&self.vm.memory, array.address + header);
        let text = match unit_bytes {
            1 => memory.bytes(start, units.min(limit))?.into_iter().map(char::from).collect(),
            _ => String::from_utf16_lossy(&memory.u16s(start, units.min(limit))?),
        };
        Ok((text, units))
    }
}

/// The class of the objects that hold the frames of an unmounted virtual thread.
pub(crate) const STACK_CHUNK: &str = "jdk/internal/vm/StackChunk";
