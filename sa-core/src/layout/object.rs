//! Object headers and compressed pointers.

use super::Flags;
use super::probe::Probe;
use crate::memory::{Addr, Memory, MemoryExt, Read, ensure};

/// The low bits of a mark word.
pub const LOCK_BITS: u64 = 3;
pub const FAST_LOCKED: u64 = 0;
pub const UNLOCKED: u64 = 1;
pub const HAS_MONITOR: u64 = 2;
pub const FORWARDED: u64 = 3;
const HASH_MASK: u64 = 0x7fff_ffff;

/// A pointer that is stored as `(address - base) >> shift`.
#[derive(Debug, Clone, Copy, Default)]
pub struct Compression {
    pub base: Addr,
    pub shift: u32,
}

impl Compression {
    fn read(memory: &impl Memory, base: Addr, shift: Addr) -> Read<Self> {
        let compression = Self { base: memory.ptr(base)?, shift: memory.u32(shift)? };
        ensure(compression.shift < 32, shift, "pointer shift").map(|()| compression)
    }

    #[inline]
    pub fn widen(self, narrow: u64) -> Addr {
        self.base + (narrow << self.shift)
    }

    pub fn narrow(self, address: Addr) -> u64 {
        (address - self.base) >> self.shift
    }
}

#[derive(Debug, Clone, Copy)]
pub struct Objects {
    /// How references in the heap are compressed, if they are.
    pub narrow_references: Option<Compression>,
    /// An object's class word is `(the 8 bytes at class_offset >> class_shift) & class_mask`.
    pub class_offset: u64,
    pub class_shift: u32,
    pub class_mask: u64,
    /// From a class word to the address of the class.
    pub class_words: Compression,
    pub array_length: u64,
    pub alignment: u64,
    hash_shift: u32,
    /// Injected fields of `java.lang.Class`.
    pub mirror_class: u64,
    pub mirror_words: u64,
    pub mirror_static_references: u64,
}

impl Objects {
    pub(super) fn resolve(probe: Probe, flags: &Flags, memory: &impl Memory) -> Read<Self> {
        let compression = |flag: &str, base: &'static str, shift: &'static str| {
            flags
                .is_on(flag, memory)?
                .then(|| Compression::read(memory, probe.address(base)?, probe.address(shift)?))
                .transpose()
        };
        let narrow_references = compression(
            "UseCompressedOops",
            "CompressedOops::_base | CompressedOops::_narrow_oop._base | Universe::_narrow_oop._base",
            "CompressedOops::_shift | CompressedOops::_narrow_oop._shift | Universe::_narrow_oop._shift",
        )?;
        let narrow_classes = compression(
            "UseCompressedClassPointers",
            "CompressedKlassPointers::_base | CompressedKlassPointers::_narrow_klass._base | Universe::_narrow_klass._base",
            "CompressedKlassPointers::_shift | CompressedKlassPointers::_narrow_klass._shift | Universe::_narrow_klass._shift",
        )?;
        let class_field = probe.offset("oopDesc::_metadata._klass")?;
        let (class_offset, class_shift, class_mask, array_length) = match narrow_classes {
            Some(_) if flags.is_on("UseCompactObjectHeaders", memory)? => {
                (0, probe.shift("markWord::klass_shift")?, u32::MAX.into(), 8)
            }
            Some(_) => (class_field, 0, u32::MAX.into(), class_field + 4),
            None => (class_field, 0, u64::MAX, class_field + 8),
        };
        let alignment = flags.number("ObjectAlignmentInBytes", memory).unwrap_or(8);
        ensure(
            alignment.is_power_of_two() && (8..=256).contains(&alignment) && class_field == 8,
            Addr::NULL,
            "object layout",
        )?;
        let injected = |name: &'static str| memory.u16(probe.address(name)?).map(u64::from);
        Ok(Self {
            narrow_references,
            class_offset,
            class_shift,
            class_mask,
            class_words: narrow_classes.unwrap_or_default(),
            array_length,
            alignment,
            hash_shift: probe.shift("markWord::hash_shift | markOopDesc::hash_shift")?,
            mirror_class: injected("java_lang_Class::_klass_offset")?,
            mirror_words: injected("java_lang_Class::_oop_size_offset")?,
            mirror_static_references: injected("java_lang_Class::_static_oop_field_count_offset")?,
        })
    }

    /// Whether the class is in the mark word.
    pub fn is_compact(&self) -> bool {
        self.class_offset == 0
    }

    #[inline]
    pub fn class_word(&self, header_word: u64) -> u64 {
        (header_word >> self.class_shift) & self.class_mask
    }

    #[inline]
    pub fn reference_bytes(&self) -> u64 {
        if self.narrow_references.is_some() { 4 } else { 8 }
    }

    /// The identity hash in an unlocked mark word, if it has one.
    pub fn hash(&self, mark: u64) -> Option<u64> {
        Some(mark >> self.hash_shift & HASH_MASK).filter(|&hash| hash != 0 && mark & 7 == UNLOCKED)
    }

    /// A stack chunk's size, from that of its fields and the number of words in its stack.
    pub fn stack_chunk_bytes(&self, fields_bytes: u64, stack_words: u64) -> u64 {
        let bitmap_bits = stack_words * (8 / self.reference_bytes());
        (fields_bytes + 8 * (stack_words + bitmap_bits.div_ceil(64))).next_multiple_of(self.alignment)
    }
}

/// What `Klass::_layout_helper` says. Its encoding is the same in every release.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Shape {
    /// An instance of `bytes` bytes. Mirrors and stack chunks have more after that.
    Instance {
        /// The size with the header.
        bytes: u32,
    },
    /// An array.
    Array {
        /// The offset of the first element.
        header: u8,
        /// The size of an element.
        element_bytes: u8,
        /// The first letter of the element's descriptor, such as `I`, with `L` for every reference.
        element: u8,
    },
}

impl Shape {
    pub(crate) fn decode(helper: i32) -> Option<Self> {
        if helper > 0 {
            return (helper >= 8).then_some(Self::Instance { bytes: helper as u32 & !7 });
        }
        let [log2_size, basic_type, header, tag] = helper.to_le_bytes();
        let element = match tag >> 6 {
            0b10 => b'L',
            0b11 => *b"ZCFDBSIJ".get(usize::from(basic_type).checked_sub(4)?)?,
            _ => return None,
        };
        let fits = if element == b'L' {
            (2..=3).contains(&log2_size)
        } else {
            Some(log2_size) == primitive_log2_size(element)
        };
        (fits && (12..=32).contains(&header)).then(|| Self::Array { header, element_bytes: 1 << log2_size, element })
    }
}

/// For the first letter of a descriptor.
pub fn primitive_log2_size(kind: u8) -> Option<u8> {
    match kind {
        b'Z' | b'B' => Some(0),
        b'C' | b'S' => Some(1),
        b'I' | b'F' => Some(2),
        b'J' | b'D' => Some(3),
        _ => None,
    }
}
