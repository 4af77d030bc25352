//! The record of one instance or array, from its bytes in the heap.

use super::classes::Plan;
use super::record::{NO_TRACE, Put, basic_type, tag};
use crate::gc::References;
use crate::heap::{Members, Ruler};
use crate::layout::object::Compression;
use crate::memory::{Addr, Fault, PageCache, Read};

/// Copies of a fixed size are quicker than exact ones, so this much may be read and written beyond an object.
pub(super) const SLACK: usize = 64;
/// A record is at most this many times as long as its object, besides its header. [`SLACK`] covers that.
pub(super) const MAX_GROWTH: usize = 3;
const INSTANCE_HEADER_BYTES: usize = 25;
const OBJECT_ARRAY_HEADER_BYTES: usize = 25;
const PRIMITIVE_ARRAY_HEADER_BYTES: usize = 18;

/// All that writing an object needs, as a copy that no write can be taken to change.
pub(super) struct Format<'f> {
    pub ruler: Ruler<'f>,
    pub narrow: Option<Compression>,
    pub members: Members<'f>,
    pub plans: &'f [Plan],
    pub fields: &'f [(u32, u8)],
    pub references: &'f References,
    pub cache: &'f PageCache,
}

impl Format<'_> {
    #[inline]
    pub fn element_bytes(&self, element: u8) -> u64 {
        if element == b'L' && self.narrow.is_some() { 4 } else { basic_type(element).1 as u64 }
    }

    /// Writes the record of the object in `bytes`, and returns its length. Both slices have [`SLACK`].
    #[inline(always)]
    pub fn object(&self, address: Addr, class: u32, bytes: &[u8], mut record: &mut [u8]) -> Read<usize> {
        let invalid = Fault::Invalid(address, "object");
        match self.plans[class as usize] {
            Plan::Instance { id, ref fields, value_bytes } => {
                let length = INSTANCE_HEADER_BYTES + value_bytes as usize;
                (record.len() >= length + 8).then_some(()).ok_or(invalid)?;
                record.u8(tag::INSTANCE_DUMP).id(address).u32(NO_TRACE).id(id).u32(value_bytes);
                for &(offset, width) in &self.fields[fields.start as usize..fields.end as usize] {
                    let word = bytes.get(offset as usize..).and_then(<[u8]>::first_chunk).ok_or(invalid)?;
                    // Eight bytes are stored, and the next field overwrites those that are too many.
                    let (value, width) = match (u64::from_le_bytes(*word), width) {
                        (word, 0) => (self.identifier(word)?.0, 8),
                        (word, width) => (word << (64 - 8 * u32::from(width)), usize::from(width)),
                    };
                    record[..8].copy_from_slice(&value.to_be_bytes());
                    record = &mut record[width..];
                }
                Ok(length)
            }
            Plan::Array { id, header, element } => {
                let length = self.ruler.length(bytes.first_chunk().ok_or(invalid)?);
                array_header(address, id, element, length, &mut record);
                let elements = bytes.get(header.into()..).ok_or(invalid)?;
                if element == b'B'
                    && let (Some(source), Some(target)) = (elements.first_chunk::<SLACK>(), record.first_chunk_mut())
                    && length <= SLACK as u64
                {
                    *target = *source;
                    return Ok(PRIMITIVE_ARRAY_HEADER_BYTES + length as usize);
                }
                let file_bytes = length as usize * basic_type(element).1;
                let elements = elements.get(..(length * self.element_bytes(element)) as usize).ok_or(invalid)?;
                self.elements(element, elements, record.get_mut(..file_bytes).ok_or(invalid)?)?;
                Ok(array_header_bytes(element) + file_bytes)
            }
            Plan::Skip => Ok(0),
        }
    }

    /// Fills all of `record` from `elements`.
    #[inline(always)]
    pub fn elements(&self, element: u8, elements: &[u8], record: &mut [u8]) -> Read<()> {
        fn swap<const N: usize>(elements: &[u8], record: &mut [u8]) {
            for (stored, element) in record.as_chunks_mut::<N>().0.iter_mut().zip(elements.as_chunks::<N>().0) {
                *stored = std::array::from_fn(|index| element[N - 1 - index]);
            }
        }
        match (element, self.element_bytes(element)) {
            (b'L', 4) => {
                for (stored, bits) in record.as_chunks_mut().0.iter_mut().zip(elements.as_chunks().0) {
                    *stored = self.identifier(u32::from_le_bytes(*bits).into())?.0.to_be_bytes();
                }
            }
            (b'L', _) => {
                for (stored, bits) in record.as_chunks_mut().0.iter_mut().zip(elements.as_chunks().0) {
                    *stored = self.identifier(u64::from_le_bytes(*bits))?.0.to_be_bytes();
                }
            }
            (_, 1) => record.copy_from_slice(elements),
            (_, 2) => swap::<2>(elements, record),
            (_, 4) => swap::<4>(elements, record),
            _ => swap::<8>(elements, record),
        }
        Ok(())
    }

    /// The identifier for the reference in the low bits of `word`, or null if its object is not in the dump.
    #[inline(always)]
    fn identifier(&self, word: u64) -> Read<Addr> {
        let target = match self.narrow {
            Some(_) if word as u32 == 0 => return Ok(Addr::NULL),
            Some(narrow) => Ok(narrow.widen(word as u32 as u64)),
            None => self.references.wide(word, self.cache),
        };
        match target {
            Ok(target) if self.members.contains(target) || target.is_null() => Ok(target),
            target => moved_or_null(target, self.members, self.references, self.cache),
        }
    }
}

#[cold]
fn moved_or_null(target: Read<Addr>, members: Members, references: &References, cache: &PageCache) -> Read<Addr> {
    match target.and_then(|target| references.current(target, cache)) {
        Err(Fault::Released) => Err(Fault::Released),
        current => Ok(current.ok().filter(|&current| members.contains(current)).unwrap_or_default()),
    }
}

#[inline]
pub(super) fn array_header_bytes(element: u8) -> usize {
    if element == b'L' { OBJECT_ARRAY_HEADER_BYTES } else { PRIMITIVE_ARRAY_HEADER_BYTES }
}

#[inline(always)]
pub(super) fn array_header(address: Addr, class_id: Addr, element: u8, length: u64, record: &mut impl Put) {
    if element == b'L' {
        record.u8(tag::OBJECT_ARRAY_DUMP).id(address).u32(NO_TRACE).u32(length as u32).id(class_id);
    } else {
        record.u8(tag::PRIMITIVE_ARRAY_DUMP).id(address).u32(NO_TRACE).u32(length as u32).u8(basic_type(element).0);
    }
}
