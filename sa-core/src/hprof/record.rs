//! The framing of HPROF records. All numbers are big-endian.

use super::pipeline::Pipeline;
use crate::Result;
use crate::memory::Addr;
use rustc_hash::FxHashMap;
use std::time::Duration;

pub(super) mod tag {
    pub const STRING: u8 = 0x01;
    pub const LOAD_CLASS: u8 = 0x02;
    pub const STACK_FRAME: u8 = 0x04;
    pub const STACK_TRACE: u8 = 0x05;
    pub const HEAP_DUMP_SEGMENT: u8 = 0x1c;
    pub const HEAP_DUMP_END: u8 = 0x2c;
    // Within a segment:
    pub const ROOT_UNKNOWN: u8 = 0xff;
    pub const ROOT_JNI_GLOBAL: u8 = 0x01;
    pub const ROOT_JNI_LOCAL: u8 = 0x02;
    pub const ROOT_JAVA_FRAME: u8 = 0x03;
    pub const ROOT_STICKY_CLASS: u8 = 0x05;
    pub const ROOT_THREAD_OBJECT: u8 = 0x08;
    pub const CLASS_DUMP: u8 = 0x20;
    pub const INSTANCE_DUMP: u8 = 0x21;
    pub const OBJECT_ARRAY_DUMP: u8 = 0x22;
    pub const PRIMITIVE_ARRAY_DUMP: u8 = 0x23;
}

/// The serial number of the empty stack trace that every object and class names.
pub(super) const NO_TRACE: u32 = 1;
/// A tag, a time and a length.
pub(super) const RECORD_HEADER_BYTES: usize = 9;
const FLUSH_BYTES: usize = 1 << 20;

/// HPROF's number for the type whose descriptor starts with `kind`, and the size of its values.
#[inline]
pub(super) fn basic_type(kind: u8) -> (u8, usize) {
    match kind {
        b'Z' => (4, 1),
        b'C' => (5, 2),
        b'F' => (6, 4),
        b'D' => (7, 8),
        b'B' => (8, 1),
        b'S' => (9, 2),
        b'I' => (10, 4),
        b'J' => (11, 8),
        _ => (2, 8),
    }
}

pub(super) fn record_header(tag: u8, length: u32) -> [u8; RECORD_HEADER_BYTES] {
    let [a, b, c, d] = length.to_be_bytes();
    [tag, 0, 0, 0, 0, a, b, c, d]
}

/// Appends the fields of a record.
pub(super) trait Put {
    fn raw(&mut self, bytes: &[u8]) -> &mut Self;

    #[inline(always)]
    fn u8(&mut self, value: u8) -> &mut Self {
        self.raw(&[value])
    }

    #[inline(always)]
    fn u16(&mut self, value: u16) -> &mut Self {
        self.raw(&value.to_be_bytes())
    }

    #[inline(always)]
    fn u32(&mut self, value: u32) -> &mut Self {
        self.raw(&value.to_be_bytes())
    }

    #[inline(always)]
    fn id(&mut self, id: Addr) -> &mut Self {
        self.raw(&id.0.to_be_bytes())
    }
}

impl Put for Vec<u8> {
    fn raw(&mut self, bytes: &[u8]) -> &mut Self {
        self.extend_from_slice(bytes);
        self
    }
}

/// Fills a slice from its start.
impl Put for &mut [u8] {
    #[inline(always)]
    fn raw(&mut self, bytes: &[u8]) -> &mut Self {
        let (filled, rest) = std::mem::take(self).split_at_mut(bytes.len());
        filled.copy_from_slice(bytes);
        *self = rest;
        self
    }
}

/// Writes the records that are not objects, one after the other.
pub(super) struct Records<'p> {
    pipeline: &'p Pipeline<'p>,
    buffer: Vec<u8>,
    /// Where the segment that is open starts in the buffer.
    segment: Option<usize>,
    strings: FxHashMap<Box<[u8]>, Addr>,
}

impl<'p> Records<'p> {
    pub fn new(pipeline: &'p Pipeline<'p>, since_1970: Duration) -> Self {
        let mut buffer = b"JAVA PROFILE 1.0.2\0".to_vec();
        buffer.u32(8).id(Addr(since_1970.as_millis() as u64));
        Self { pipeline, buffer, segment: None, strings: FxHashMap::default() }
    }

    fn set_length(&mut self, start: usize) {
        let header = record_header(self.buffer[start], (self.buffer.len() - start - RECORD_HEADER_BYTES) as u32);
        self.buffer[start..][..RECORD_HEADER_BYTES].copy_from_slice(&header);
    }

    fn close_segment(&mut self) {
        self.segment.take().into_iter().for_each(|start| self.set_length(start));
    }

    pub fn top_level(&mut self, tag: u8, fill: impl FnOnce(&mut Vec<u8>) -> &mut Vec<u8>) -> Result<()> {
        self.close_segment();
        let start = self.buffer.len();
        fill(self.buffer.raw(&record_header(tag, 0)));
        self.set_length(start);
        self.flush_if_full()
    }

    /// Adds a record to a heap dump segment.
    pub fn in_segment(&mut self, tag: u8, fill: impl FnOnce(&mut Vec<u8>) -> &mut Vec<u8>) -> Result<()> {
        if self.segment.is_none() {
            self.segment = Some(self.buffer.len());
            self.buffer.raw(&record_header(tag::HEAP_DUMP_SEGMENT, 0));
        }
        fill(self.buffer.u8(tag));
        self.flush_if_full()
    }

    /// The identifier of a string, which is written when it is first asked for. Readers need that to be before
    /// the first segment.
    pub fn string(&mut self, text: &[u8]) -> Result<Addr> {
        if let Some(&id) = self.strings.get(text) {
            return Ok(id);
        }
        // No object has an odd address.
        let id = Addr(2 * self.strings.len() as u64 + 1);
        self.strings.insert(text.into(), id);
        self.top_level(tag::STRING, |record| record.id(id).raw(text)).map(|()| id)
    }

    fn flush_if_full(&mut self) -> Result<()> {
        if self.buffer.len() >= FLUSH_BYTES { self.flush() } else { Ok(()) }
    }

    pub fn flush(&mut self) -> Result<()> {
        self.close_segment();
        self.pipeline.append(&self.buffer)?;
        self.buffer.clear();
        Ok(())
    }
}
