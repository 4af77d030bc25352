//! Reads a loaded class's constants and arrays, within a limit on their size.

use super::pool::{Constant, Pool, tag};
use crate::layout::class::ARRAY_SMALL_DATA;
use crate::layout::class_file::{ClassFiles, standard_tag};
use crate::memory::{Addr, Fault, MemoryExt, PageCache, Read, ensure, words};
use crate::vm::Class;
use crate::vm::bytecode::Opcodes;
use std::cell::Cell;

/// Many times the largest real class. Damaged lengths could ask for gigabytes.
const MAX_CLASS_BYTES: u64 = 64 << 20;
/// What a constant or a member costs beyond its bytes.
const ITEM_BYTES: u64 = 96;

/// A class that is being read.
pub struct Source<'s> {
    pub class: Class<'s>,
    pub layout: &'s ClassFiles,
    pub opcodes: &'s Opcodes,
    pub memory: &'s PageCache,
    /// The JVM's `ConstantPool`.
    pub constants: Addr,
    spent: Cell<u64>,
}

impl<'s> Source<'s> {
    pub fn new(class: Class<'s>, layout: &'s ClassFiles, opcodes: &'s Opcodes) -> Read<Self> {
        Ok(Self {
            class,
            layout,
            opcodes,
            memory: &class.vm.memory,
            constants: class.constants()?,
            spent: Cell::new(0),
        })
    }

    /// About how much memory has been taken for this class.
    pub fn spent(&self) -> u64 {
        self.spent.get()
    }

    pub fn spend(&self, bytes: usize) -> Read<()> {
        self.spent.set(self.spent() + bytes as u64 + ITEM_BYTES);
        self.check(self.spent() <= MAX_CLASS_BYTES, "class of a plausible size")
    }

    pub fn check(&self, holds: bool, what: &'static str) -> Read<()> {
        ensure(holds, self.class.address, what)
    }

    /// The bytes of the JVM's `Array` at `array`, unless that is null.
    pub fn array(&self, array: Addr, element_bytes: usize) -> Read<Option<Vec<u8>>> {
        if array.is_null() {
            return Ok(None);
        }
        let bytes = self.memory.u32(array)? as usize * element_bytes;
        self.spend(bytes)?;
        self.memory.bytes(array + ARRAY_SMALL_DATA, bytes as u64).map(Some)
    }

    /// The `Array<u1>` that `slot` points at.
    pub fn bytes_in(&self, slot: Addr) -> Read<Option<Vec<u8>>> {
        self.array(self.memory.ptr(slot)?, 1)
    }

    /// The `Array<u2>` that `slot` points at.
    pub fn shorts_in(&self, slot: Addr) -> Read<Vec<u16>> {
        let bytes = self.array(self.memory.ptr(slot)?, 2)?.unwrap_or_default();
        Ok(bytes.as_chunks().0.iter().map(|value| u16::from_le_bytes(*value)).collect())
    }

    fn symbol(&self, slot: u64) -> Read<Vec<u8>> {
        // The two lowest bits were once tags.
        let text = self.class.vm.symbol_bytes(Addr(slot).align_down(4))?;
        self.spend(2 * text.len()).map(|()| text)
    }

    pub fn pool(&self) -> Read<Pool> {
        let (vm, invalid) = (self.class.vm, Fault::Invalid(self.constants, "constant pool"));
        let length = self.memory.u32(self.constants + vm.layout.class.pool_length)?;
        let length = u16::try_from(length).ok().filter(|&length| length > 0).ok_or(invalid)?;
        let tags = self.bytes_in(self.constants + self.layout.tags)?.ok_or(invalid)?;
        let slots = self.memory.bytes(self.constants + vm.layout.class.constant_pool_size, 8 * u64::from(length))?;
        ensure(tags.len() >= length.into(), self.constants, "constant pool")?;
        let (mut entries, mut named) = (vec![Constant::default()], Vec::new());
        for ((index, slot), tag) in (0..length).zip(words(&slots)).zip(tags.into_iter().map(standard_tag)).skip(1) {
            self.spend(0)?;
            let (low, high) = ((slot as u16).to_be_bytes(), ((slot >> 16) as u16).to_be_bytes());
            let body = match tag {
                _ if matches!(entries[entries.len() - 1].tag, tag::LONG | tag::DOUBLE) => {
                    entries.push(Constant::default());
                    continue;
                }
                // Redefinition and anonymous classes leave holes, which a class file cannot have.
                tag::UNUSED => {
                    entries.push(Constant { tag: tag::UTF8, body: Vec::new() });
                    continue;
                }
                tag::UTF8 => self.symbol(slot)?,
                tag::INTEGER | tag::FLOAT => [high, low].concat(),
                tag::LONG | tag::DOUBLE => slot.to_be_bytes().into(),
                tag::CLASS if self.layout.class_entry_has_index => high.into(),
                tag::CLASS | tag::STRING => {
                    named.push((index, tag, slot));
                    Vec::new()
                }
                tag::FIELD..=tag::NAME_AND_TYPE | tag::DYNAMIC | tag::CALL_SITE => [low, high].concat(),
                tag::METHOD_HANDLE => [&low[1..], &high].concat(),
                tag::METHOD_TYPE => low.into(),
                _ => return Err(invalid),
            };
            entries.push(Constant { tag, body });
        }
        // These hold a pointer in place of the index of their text.
        let mut pool = Pool::new(entries);
        for (index, tag, slot) in named {
            let text = match tag {
                tag::CLASS if slot & 1 == 0 => self.symbol(vm.class_at(Addr(slot)).pointer(vm.layout.class.name)?.0)?,
                // An anonymous class can have a live object in place of a string.
                tag::STRING if slot < 4 => Vec::new(),
                _ => self.symbol(slot)?,
            };
            let body = pool.add_text(&text).to_be_bytes().into();
            pool.set(index, Constant { tag, body });
        }
        Ok(pool)
    }
}
