//! Values on the wire, and the ids of objects.
//!
//! An object's id is its address, since nothing moves. A scalar-replaced object has none, and gets a number.

use super::Debuggee;
use super::frames::FrameId;
use super::packet::{Answer, Code, Reply, require};
use crate::memory::{Addr, Read};
use crate::stack::{LocalValue, Replaced};
use crate::vm::{Class, Object, Value};
use rustc_hash::FxHashMap;

/// No address is this high.
const FIRST_REPLACED_ID: u64 = 1 << 62;
pub(super) const OBJECT_TAG: u8 = b'L';
pub(super) const ARRAY_TAG: u8 = b'[';
const SPECIAL_TAGS: [(&str, u8); 5] = [
    ("java/lang/String", b's'),
    ("java/lang/Thread", b't'),
    ("java/lang/ThreadGroup", b'g'),
    ("java/lang/ClassLoader", b'l'),
    ("java/lang/Class", b'c'),
];

/// The scalar-replaced objects that a debugger has been told about, each by its physical frame and its id there.
#[derive(Default)]
pub(super) struct ReplacedObjects {
    places: Vec<(FrameId, u32)>,
    numbers: FxHashMap<(FrameId, u32), usize>,
}

impl ReplacedObjects {
    fn id(&mut self, place: (FrameId, u32)) -> u64 {
        let number = *self.numbers.entry(place).or_insert_with(|| {
            self.places.push(place);
            self.places.len() - 1
        });
        FIRST_REPLACED_ID + number as u64
    }
}

/// What an object id stands for.
pub(super) enum Instance<'s> {
    Heap(Object<'s>),
    Replaced(FrameId, Replaced<'s>),
}

impl<'s> Instance<'s> {
    pub fn class(&self) -> Read<Class<'s>> {
        match self {
            Self::Heap(object) => object.class(),
            Self::Replaced(_, object) => Ok(object.class),
        }
    }
}

pub(super) fn id_of(object: Option<Object>) -> u64 {
    object.map_or(0, |object| object.address.0)
}

/// A value that the compiler has dropped reads as zero or null, since an error would fail its neighbours too.
pub(super) fn known_or_zero<'s>(value: &LocalValue<'s>, kind: u8) -> Value<'s> {
    if let LocalValue::Known(value) = value { *value } else { Value::from_bits(kind, 0) }
}

impl Reply {
    /// Writes a value without its tag.
    pub(super) fn untagged(&mut self, value: Value) -> &mut Self {
        match value {
            Value::Boolean(value) => self.boolean(value),
            Value::Byte(value) => self.byte(value as u8),
            Value::Char(value) => self.bytes(&value.to_be_bytes()),
            Value::Short(value) => self.bytes(&value.to_be_bytes()),
            Value::Int(value) => self.int(value),
            Value::Long(value) => self.long(value),
            Value::Float(value) => self.bytes(&value.to_be_bytes()),
            Value::Double(value) => self.bytes(&value.to_be_bytes()),
            Value::Reference(object) => self.id(id_of(object)),
        }
    }
}

impl<'s> Debuggee<'s> {
    pub(super) fn instance(&self, id: u64) -> Answer<Instance<'s>> {
        if let Some(number) = id.checked_sub(FIRST_REPLACED_ID) {
            let (frame, id) = *self.replaced.borrow().places.get(number as usize).ok_or(Code::InvalidObject)?;
            let stack = self.stack(frame.thread);
            let object = self.stacks.replaced_object(stack.activation(frame.depth)?.frame, id)?;
            return Ok(Instance::Replaced(frame, object));
        }
        let object = Object { vm: self.vm, address: Addr(id) };
        let has_class = || object.class().is_ok_and(|class| self.classes.get(class.address.0).is_ok());
        require(object.address.is_word_aligned() && has_class(), Code::InvalidObject)?;
        Ok(Instance::Heap(object))
    }

    /// The object in the heap with this id, which is refused with `code` unless it is an instance of `class`.
    pub(super) fn instance_of(&self, id: u64, class: &str, code: Code) -> Answer<Object<'s>> {
        match self.instance(id)? {
            Instance::Heap(object) if object.class()?.extends(class)? => Ok(object),
            _ => Err(code.into()),
        }
    }

    fn tag(&self, class: Class) -> Read<u8> {
        if let Some(&tag) = self.tags.borrow().get(&class.address) {
            return Ok(tag);
        }
        let mut tag = if class.is_array()? { ARRAY_TAG } else { OBJECT_TAG };
        for (name, special) in SPECIAL_TAGS {
            if class.extends(name)? {
                tag = special;
            }
        }
        self.tags.borrow_mut().insert(class.address, tag);
        Ok(tag)
    }

    pub(super) fn write_object(&self, reply: &mut Reply, object: Option<Object<'s>>) -> Answer {
        self.write_value(reply, Value::Reference(object))
    }

    /// Writes a value with its tag.
    pub(super) fn write_value(&self, reply: &mut Reply, value: Value<'s>) -> Answer {
        let tag = match value {
            Value::Boolean(_) => b'Z',
            Value::Byte(_) => b'B',
            Value::Char(_) => b'C',
            Value::Short(_) => b'S',
            Value::Int(_) => b'I',
            Value::Long(_) => b'J',
            Value::Float(_) => b'F',
            Value::Double(_) => b'D',
            // An object that the core lacks fails only the questions about itself.
            Value::Reference(object) => {
                object.and_then(|object| self.tag(object.class().ok()?).ok()).unwrap_or(OBJECT_TAG)
            }
        };
        reply.byte(tag).untagged(value).done()
    }

    /// Writes, with its tag, a value of type `kind` that the physical frame `frame` holds.
    pub(super) fn write_local(&self, reply: &mut Reply, frame: FrameId, value: &LocalValue<'s>, kind: u8) -> Answer {
        match value {
            LocalValue::Replaced(object) => {
                reply.byte(self.tag(object.class)?).id(self.replaced.borrow_mut().id((frame, object.id))).done()
            }
            _ => self.write_value(reply, known_or_zero(value, kind)),
        }
    }
}
