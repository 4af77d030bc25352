//! The command sets `ObjectReference`, `StringReference` and `ArrayReference`.

use super::Debuggee;
use super::frames::FrameId;
use super::packet::{Answer, Code, Input, MAX_REPLY_BYTES, Reply, require};
use super::values::{ARRAY_TAG, Instance, OBJECT_TAG, known_or_zero};
use crate::memory::{Fault, Read};
use crate::stack::{LocalValue, Replaced};
use crate::vm::{Shape, Value};

/// A tag and an id.
const TAGGED_OBJECT_BYTES: usize = 9;
/// A UTF-16 unit takes at most three bytes of UTF-8.
const MAX_STRING_UNITS: u64 = MAX_REPLY_BYTES as u64 / 3;

/// The most objects that a search is to find, where 0 means all. One more than a reply can hold makes it an error.
pub(super) fn limit(input: &mut Input) -> Answer<usize> {
    let most = MAX_REPLY_BYTES / TAGGED_OBJECT_BYTES + 1;
    Ok(Some(input.count()?).filter(|count| (1..most).contains(count)).unwrap_or(most))
}

impl<'s> Debuggee<'s> {
    pub(super) fn object_reference(&self, number: u8, input: &mut Input, reply: &mut Reply) -> Answer {
        require(matches!(number, 1 | 2 | 5 | 7..=10), Code::NotImplemented)?;
        let id = input.id()?;
        let instance = self.instance(id)?;
        match (number, &instance) {
            // ReferenceType
            (1, _) => reply.class(instance.class()?)?.done(),
            // GetValues
            (2, _) => reply.list(0..input.count()?, |reply, _| self.write_field(reply, &instance, input.id()?)),
            // MonitorInfo
            (5, _) => self.threads.monitor_info(id, reply),
            // IsCollected
            (9, _) => reply.boolean(false).done(),
            // ReferringObjects
            (10, Instance::Heap(object)) => {
                let referrers = self.heap()?.referrers(*object, limit(input)?)?;
                reply.list(referrers, |reply, referrer| self.write_object(reply, Some(referrer)))
            }
            // Nothing in the heap can refer to an object that was never allocated.
            (10, Instance::Replaced(..)) => reply.int(0).done(),
            // DisableCollection, EnableCollection
            _ => Ok(()),
        }
    }

    fn write_field(&self, reply: &mut Reply, instance: &Instance<'s>, id: u64) -> Answer {
        let (declaring, field) = self.classes.field(id)?;
        if field.is_static() {
            return self.write_value(reply, declaring.mirror()?.ok_or(Code::InvalidField)?.value_of(&field)?);
        }
        require(instance.class()?.lineage()?.contains(&declaring), Code::InvalidField)?;
        match instance {
            Instance::Heap(object) => self.write_value(reply, object.value_of(&field)?),
            Instance::Replaced(frame, object) => {
                let value = object.values.iter().find(|(own, _)| own.as_ref() == Some(&field));
                self.write_local(
                    reply,
                    *frame,
                    value.map_or(&LocalValue::Unavailable, |(_, value)| value),
                    field.kind(),
                )
            }
        }
    }

    pub(super) fn string_reference(&self, number: u8, input: &mut Input, reply: &mut Reply) -> Answer {
        // Value
        require(number == 1, Code::NotImplemented)?;
        let instance = self.instance(input.id()?)?;
        require(instance.class()?.has_name("java/lang/String"), Code::InvalidString)?;
        let text = match instance {
            Instance::Heap(string) => {
                require(string.text_up_to(0)?.1 <= MAX_STRING_UNITS, Code::OutOfMemory)?;
                string.text_up_to(MAX_STRING_UNITS)?.0
            }
            Instance::Replaced(_, string) => replaced_text(&string)?,
        };
        reply.string(&text).done()
    }

    pub(super) fn array_reference(&self, number: u8, input: &mut Input, reply: &mut Reply) -> Answer {
        require(matches!(number, 1 | 2), Code::NotImplemented)?;
        let array = self.instance(input.id()?)?;
        let class = array.class()?;
        let Shape::Array { element, .. } = class.shape()? else { return Err(Code::InvalidArray.into()) };
        let length = match &array {
            Instance::Heap(array) => array.length()? as usize,
            Instance::Replaced(_, array) => array.values.len(),
        };
        // Length
        if number == 1 {
            return reply.int(length as i32).done();
        }
        // GetValues
        let range = part(input, length)?;
        reply.byte(if class.symbol()?.starts_with(b"[[") { ARRAY_TAG } else { element });
        match array {
            Instance::Heap(array) => {
                reply.list(array.elements(range.start as u64)?.take(range.len()), |reply, value| {
                    if element == OBJECT_TAG { self.write_value(reply, value?) } else { reply.untagged(value?).done() }
                })
            }
            Instance::Replaced(frame, array) => {
                reply.list(&array.values[range], |reply, (_, value)| self.write_element(reply, frame, value, element))
            }
        }
    }

    /// Only the elements of an array of references have tags.
    fn write_element(&self, reply: &mut Reply, frame: FrameId, value: &LocalValue<'s>, kind: u8) -> Answer {
        if kind == OBJECT_TAG {
            self.write_local(reply, frame, value, kind)
        } else {
            reply.untagged(known_or_zero(value, kind)).done()
        }
    }
}

/// Reads the first index and the length of a part of `total` items. A length of -1 means all that remain.
pub(super) fn part(input: &mut Input, total: usize) -> Answer<std::ops::Range<usize>> {
    let first = usize::try_from(input.int()?).ok().filter(|&first| first <= total).ok_or(Code::InvalidIndex)?;
    let end = match input.int()? {
        -1 => Some(total),
        length => usize::try_from(length).ok().map(|length| first + length).filter(|&end| end <= total),
    };
    Ok(first..end.ok_or(Code::InvalidLength)?)
}

/// The text of a string that was never allocated. Its array may have been.
fn replaced_text(string: &Replaced) -> Read<String> {
    let field = |name: &str| {
        let named = string.values.iter().find(|(field, _)| field.as_ref().is_some_and(|field| field.name == name));
        named.map(|(_, value)| value)
    };
    let unit = |value: Value| match value {
        Value::Byte(byte) => u16::from(byte as u8),
        other => other.integer().unwrap_or(0) as u16,
    };
    let units: Vec<u16> = match field("value") {
        Some(LocalValue::Known(Value::Reference(Some(array)))) => {
            array.elements(0)?.take(MAX_STRING_UNITS as usize).map(|value| value.map(unit)).collect::<Read<_>>()?
        }
        Some(LocalValue::Replaced(array)) => {
            let Shape::Array { element, .. } = array.class.shape()? else {
                return Err(Fault::Invalid(array.class.address, "array"));
            };
            array.values.iter().map(|(_, value)| unit(known_or_zero(value, element))).collect()
        }
        _ => Vec::new(),
    };
    let has_byte_pairs = field("coder").is_some_and(|coder| known_or_zero(coder, b'B') != Value::Byte(0));
    let pairs = || units.as_chunks().0.iter().map(|&[low, high]| high << 8 | low).collect::<Vec<_>>();
    Ok(if has_byte_pairs { String::from_utf16_lossy(&pairs()) } else { String::from_utf16_lossy(&units) })
}
