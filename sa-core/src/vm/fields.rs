//! The fields that a class declares, in both of HotSpot's encodings.

use super::stream::Stream;
use super::{Class, Shape, Value};
use crate::layout::class::{ARRAY_SMALL_DATA, FieldTable};
use crate::memory::{Addr, Fault, Memory, MemoryExt, Read, ensure, words};
use std::rc::Rc;

const ACC_STATIC: u16 = 8;
const CLASS_FILE_FLAGS: u16 = 0x50df;
// Bits that HotSpot adds to a group's access flags.
const GROUP_INJECTED: u16 = 0x400;
const GROUP_GENERIC: u16 = 0x800;
const GROUP_SLOTS: usize = 6;
// Bits of a stream entry's own flags.
const STREAM_INITIALIZED: u32 = 1;
const STREAM_INJECTED: u32 = 2;
const STREAM_GENERIC: u32 = 4;
const STREAM_CONTENDED: u32 = 16;
const MAX_FIELDS: u32 = 1 << 17;
/// Field lists are dropped beyond this many classes, so that a pass over all classes does not keep them all.
const MAX_CACHED_CLASSES: usize = 4096;

/// A field as a class declares it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Field {
    /// The name.
    pub name: String,
    /// The descriptor, such as `I` or `Ljava/lang/String;`.
    pub descriptor: String,
    /// The rest, as the JVM stores it.
    pub(crate) entry: FieldEntry,
}

/// One entry of a class's field table. Its indexes are into the class's constant pool.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct FieldEntry {
    /// The distance from the start of the object or, for a static field, of the class's mirror.
    pub offset: u32,
    /// The flags of the class file.
    pub access_flags: u16,
    /// Whether the JVM added the field for its own use.
    pub is_injected: bool,
    pub(crate) name_index: u32,
    pub(crate) descriptor_index: u32,
    pub(crate) constant_index: u32,
    pub(crate) generic_index: u32,
}

impl Field {
    /// Whether the field belongs to the class and not to its instances.
    pub fn is_static(&self) -> bool {
        self.entry.access_flags & ACC_STATIC != 0
    }

    /// The first letter of the descriptor, with `L` for arrays too.
    pub(crate) fn kind(&self) -> u8 {
        self.descriptor.bytes().next().filter(|&letter| letter != b'[').unwrap_or(b'L')
    }

    /// The distance from the start of the object or mirror.
    pub fn offset(&self) -> u64 {
        self.entry.offset.into()
    }
}

fn decode_groups(slots: &[u16]) -> Vec<FieldEntry> {
    // Each field with a generic signature has one more slot at the end, so the count shows only on the way.
    let (mut entries, mut end) = (Vec::new(), slots.len());
    while let Some(&[flags, name, descriptor, constant, low, high]) =
        slots[..end].get(entries.len() * GROUP_SLOTS..).and_then(<[u16]>::first_chunk)
    {
        let is_generic = flags & GROUP_GENERIC != 0;
        end -= usize::from(is_generic);
        entries.push(FieldEntry {
            offset: (u32::from(high) << 16 | u32::from(low)) >> 2,
            access_flags: flags & CLASS_FILE_FLAGS,
            is_injected: flags & GROUP_INJECTED != 0,
            name_index: name.into(),
            descriptor_index: descriptor.into(),
            constant_index: constant.into(),
            generic_index: is_generic.into(),
        });
    }
    entries
        .iter_mut()
        .filter(|entry| entry.generic_index != 0)
        .zip(&slots[end..])
        .for_each(|(entry, &index)| entry.generic_index = index.into());
    entries
}

fn decode_stream(memory: &(impl Memory + ?Sized), at: Addr) -> Read<Vec<FieldEntry>> {
    let mut stream = Stream::new(memory, at, 1);
    let count = stream.unsigned()?.saturating_add(stream.unsigned()?);
    ensure(count <= MAX_FIELDS, at, "field table")?;
    let entry = |_| {
        let [name_index, descriptor_index, offset, access_flags, flags] =
            [stream.unsigned()?, stream.unsigned()?, stream.unsigned()?, stream.unsigned()?, stream.unsigned()?];
        let mut optional = |flag: u32| if flags & flag != 0 { stream.unsigned() } else { Ok(0) };
        let (constant_index, generic_index, _) =
            (optional(STREAM_INITIALIZED)?, optional(STREAM_GENERIC)?, optional(STREAM_CONTENDED)?);
        Ok(FieldEntry {
            offset,
            access_flags: access_flags as u16,
            is_injected: flags & STREAM_INJECTED != 0,
            name_index,
            descriptor_index,
            constant_index,
            generic_index,
        })
    };
    (0..count).map(entry).collect()
}

impl<'s> Class<'s> {
    /// The fields that this class itself declares, static and injected ones included, in the order of declaration.
    pub fn fields(self) -> Read<Rc<[Field]>> {
        if let Some(fields) = self.vm.caches.borrow().fields.get(&self.address) {
            return Ok(fields.clone());
        }
        let fields: Rc<[Field]> =
            self.field_entries()?.into_iter().map(|entry| self.name_field(entry)).collect::<Read<_>>()?;
        let cache = &mut self.vm.caches.borrow_mut().fields;
        if cache.len() >= MAX_CACHED_CLASSES {
            cache.clear();
        }
        cache.insert(self.address, fields.clone());
        Ok(fields)
    }

    /// The fields that this class has or inherits, its own first, with the classes that declare them.
    pub fn all_fields(self) -> Read<Vec<(Self, Field)>> {
        let mut fields = Vec::new();
        for declaring in self.lineage()? {
            fields.extend(declaring.fields()?.iter().map(|field| (declaring, field.clone())));
        }
        Ok(fields)
    }

    fn field_entries(self) -> Read<Vec<FieldEntry>> {
        let (FieldTable::Groups { array } | FieldTable::Stream { array }) = self.layout().fields;
        let Some(array) = (if self.is_array()? { None } else { self.pointer(array)?.non_null() }) else {
            return Ok(Vec::new());
        };
        let memory = &self.vm.memory;
        if matches!(self.layout().fields, FieldTable::Stream { .. }) {
            return decode_stream(memory, array + ARRAY_SMALL_DATA);
        }
        let length = memory.u32(array)?;
        ensure(length <= 7 * MAX_FIELDS, array, "field table")?;
        Ok(decode_groups(&memory.u16s(array + ARRAY_SMALL_DATA, length.into())?))
    }

    fn name_field(self, entry: FieldEntry) -> Read<Field> {
        let text = |index: u32| {
            let symbol = if entry.is_injected {
                self.vm.memory.ptr(self.layout().vm_symbols.words(index.into()))
            } else {
                self.vm.pool_symbol(self.constants()?, index)
            };
            self.vm.symbol(symbol?)
        };
        Ok(Field { name: text(entry.name_index)?, descriptor: text(entry.descriptor_index)?, entry })
    }

    /// The offset and kind of an instance field. The topmost class that declares the name wins, so that a subclass
    /// of one of the JDK's classes cannot hide the field that is meant.
    pub(crate) fn inherited_field(self, name: &'static str) -> Read<Option<(u64, u8)>> {
        let key = (self.address, std::ptr::from_ref(name));
        if let Some(&known) = self.vm.caches.borrow().named_fields.get(&key) {
            return Ok(known);
        }
        let mut found = None;
        for class in self.lineage()?.into_iter().rev() {
            found = class
                .fields()?
                .iter()
                .find(|field| field.name == name && !field.is_static())
                .map(|field| (field.offset(), field.kind()));
            if found.is_some() {
                break;
            }
        }
        self.vm.caches.borrow_mut().named_fields.insert(key, found);
        Ok(found)
    }

    /// The offsets of an instance's reference fields, inherited ones included, as the collectors see them.
    pub(crate) fn reference_offsets(self) -> Read<Vec<u32>> {
        let (layout, memory) = (self.layout(), &self.vm.memory);
        let Shape::Instance { bytes } = self.shape()? else { return Ok(Vec::new()) };
        let count = |offset: u64| memory.u32(self.address + offset).map(u64::from);
        let map = self.address
            + layout.instance_class_size
            + 8 * (count(layout.virtual_table_words)? + count(layout.interface_table_words)?);
        let (runs, step) = (count(layout.reference_map_length)?, self.vm.layout.object.reference_bytes());
        ensure(runs <= u64::from(bytes.min(MAX_FIELDS)), self.address, "class")?;
        let mut offsets = Vec::new();
        for run in words(&memory.bytes(map, 8 * runs)?) {
            let (start, length) = (run & 0xffff_ffff, run >> 32);
            ensure(
                start >= 8
                    && start + length * step <= bytes.into()
                    && offsets.len() as u64 + length <= MAX_FIELDS.into(),
                self.address,
                "class",
            )?;
            offsets.extend((0..length).map(|index| (start + index * step) as u32));
        }
        Ok(offsets)
    }

    /// The value of a static field that this class declares.
    pub fn static_value(self, name: &'static str) -> Read<Value<'s>> {
        let fields = self.fields()?;
        let field = fields.iter().find(|field| field.name == name && field.is_static()).ok_or(Fault::Missing(name))?;
        self.mirror()?.ok_or(Fault::Invalid(self.address, "class mirror"))?.value_of(field)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::vm::stream::tests::encode;
    use proptest::prelude::*;

    fn entries() -> impl Strategy<Value = Vec<FieldEntry>> {
        let entry =
            (0u32..1 << 30, any::<u16>(), any::<bool>(), any::<[u16; 3]>(), prop_oneof![Just(0u16), any::<u16>()]);
        prop::collection::vec(
            entry.prop_map(|(offset, flags, is_injected, [name, descriptor, constant], generic)| FieldEntry {
                offset,
                access_flags: flags & CLASS_FILE_FLAGS,
                is_injected,
                name_index: name.into(),
                descriptor_index: descriptor.into(),
                constant_index: constant.into(),
                generic_index: generic.into(),
            }),
            0..30,
        )
    }

    proptest! {
        #![proptest_config(crate::seeded())]
        #[test]
        fn groups_come_back(entries in entries()) {
            let groups = entries.iter().flat_map(|entry| {
                let flags = entry.access_flags | if entry.is_injected { GROUP_INJECTED } else { 0 } | if entry.generic_index != 0 { GROUP_GENERIC } else { 0 };
                [flags.into(), entry.name_index, entry.descriptor_index, entry.constant_index, entry.offset << 2 | 1, entry.offset >> 14]
            });
            let slots: Vec<u16> = groups.chain(entries.iter().map(|entry| entry.generic_index).filter(|&index| index != 0)).map(|slot| slot as u16).collect();
            prop_assert_eq!(decode_groups(&slots), entries);
        }

        #[test]
        fn a_stream_comes_back(entries in entries()) {
            let numbers = entries.iter().flat_map(|entry| {
                let flags = STREAM_INITIALIZED | STREAM_GENERIC | if entry.is_injected { STREAM_INJECTED } else { 0 };
                [entry.name_index, entry.descriptor_index, entry.offset, entry.access_flags.into(), flags, entry.constant_index, entry.generic_index]
            });
            let bytes: Vec<u8> = [entries.len() as u32, 0].into_iter().chain(numbers).flat_map(|number| encode(number, 1)).collect();
            prop_assert_eq!(decode_stream(bytes.as_slice(), Addr::NULL), Ok(entries));
        }

        #[test]
        fn any_bytes_give_no_more_fields_than_they_can_hold(slots: Vec<u16>) {
            prop_assert!(decode_groups(&slots).len() * GROUP_SLOTS <= slots.len());
            let bytes: &[u8] = bytemuck::cast_slice(&slots);
            prop_assert!(decode_stream(bytes, Addr::NULL).map_or(0, |entries| entries.len()) * 5 <= bytes.len());
        }
    }
}
