//! Java values as people want to read them: strings, boxes, enums and collections as what they stand for.

use super::as_map;
use crate::memory::{Addr, Read};
use crate::stack::LocalValue;
use crate::vm::{Object, Primitive, Shape, Value};
use rustc_hash::FxHashSet;
use serde::Serialize;
use std::sync::Arc;

/// The most values that one request shows, whatever its depth.
const MAX_VALUES: usize = 1_000_000;
/// A string counts as one more value for each run of this many characters.
const CHARACTERS_PER_VALUE: usize = 100;
/// Deeper nesting would risk the stack of whatever prints or parses it.
pub const MAX_DEPTH: u32 = 100;

/// How much of a value is shown.
#[derive(Debug, Clone, Copy)]
pub struct Extent {
    /// How many levels of objects are opened.
    pub depth: u32,
    /// How many elements of an array or a collection.
    pub elements: usize,
    /// How many characters of a string.
    pub characters: u64,
}

/// A value, copied out of the JVM.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[serde(tag = "kind", rename_all = "kebab-case")]
#[allow(missing_docs)]
pub enum Shown {
    Null,
    Boolean {
        value: bool,
    },
    Char {
        value: char,
    },
    Integer {
        value: i64,
    },
    /// As Java prints it, since JSON has no NaN and no infinity.
    Decimal {
        value: String,
    },
    /// An object. One that the compiler has taken apart has no address.
    Object {
        class: Arc<str>,
        address: Option<Addr>,
        #[serde(flatten)]
        content: Content,
    },
    /// The compiler has dropped the value.
    Unavailable,
    Unreadable {
        reason: String,
    },
}

/// What is shown of an object.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[serde(tag = "form", rename_all = "kebab-case")]
#[allow(missing_docs)]
pub enum Content {
    /// `length` is that of the whole string, in UTF-16 units.
    String {
        value: String,
        length: u64,
    },
    Box {
        value: Box<Shown>,
    },
    Enum {
        value: String,
    },
    Class {
        value: Arc<str>,
    },
    /// An array, a list, a set or a queue. `length` is known for arrays, and for collections that are shown whole.
    Elements {
        elements: Vec<Shown>,
        length: Option<u64>,
    },
    Entries {
        entries: Vec<Pair>,
        length: Option<u64>,
    },
    Fields {
        #[serde(serialize_with = "as_map")]
        fields: Vec<(String, Shown)>,
    },
    /// It is one of the objects that lead to it.
    Cycle,
    /// The depth ends here. An array still has its `length`.
    Closed {
        length: Option<u64>,
    },
}

/// An entry of a map.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[allow(missing_docs)]
pub struct Pair {
    pub key: Shown,
    pub value: Shown,
}

/// Copies values out of a snapshot.
pub(crate) struct Viewer {
    extent: Extent,
    open: FxHashSet<Addr>,
    budget: usize,
    /// Why the first value that could not be read is unreadable.
    pub first_fault: Option<crate::memory::Fault>,
}

/// `plain` and `scientific` are Rust's two forms, which have the same digits as Java's.
fn decimal(value: f64, plain: String, scientific: String) -> Shown {
    let text = match scientific.split_once('e') {
        _ if value.is_infinite() => plain.replace("inf", "Infinity"),
        Some((digits, exponent)) if value != 0.0 && !(1e-3..1e7).contains(&value.abs()) => {
            format!("{digits}{}E{exponent}", if digits.contains('.') { "" } else { ".0" })
        }
        _ => plain,
    };
    Shown::Decimal { value: text }
}

impl Viewer {
    /// A viewer that shows this much of each value.
    pub fn new(extent: Extent) -> Self {
        Self {
            extent: Extent { depth: extent.depth.min(MAX_DEPTH), ..extent },
            open: FxHashSet::default(),
            budget: MAX_VALUES,
            first_fault: None,
        }
    }

    /// Makes the viewer leave closed the objects that a class's static fields name, unless it was to go very deep.
    pub(crate) fn less_deep(&mut self) -> &mut Self {
        self.extent.depth = self.extent.depth.saturating_sub(2);
        self
    }

    /// Copies one value.
    pub fn show(&mut self, value: Value) -> Shown {
        self.value(Ok(value), self.extent.depth)
    }

    /// Copies the value of a local variable.
    pub fn show_local(&mut self, local: &LocalValue) -> Shown {
        match local {
            LocalValue::Unavailable => Shown::Unavailable,
            LocalValue::Known(value) => self.show(*value),
            LocalValue::Replaced(object) => {
                let values: Vec<(Option<String>, Shown)> = object
                    .values
                    .iter()
                    .map(|(field, value)| (field.as_ref().map(|field| field.name.clone()), self.show_local(value)))
                    .collect();
                let content = match object.class.is_array() {
                    Ok(true) => Content::Elements {
                        length: Some(values.len() as u64),
                        elements: values.into_iter().map(|(_, value)| value).collect(),
                    },
                    _ => Content::Fields {
                        fields: values.into_iter().map(|(name, value)| (name.unwrap_or_default(), value)).collect(),
                    },
                };
                object.class.name().map_or(Shown::Unavailable, |class| Shown::Object { class, address: None, content })
            }
        }
    }

    fn value(&mut self, value: Read<Value>, depth: u32) -> Shown {
        self.budget = self.budget.saturating_sub(1);
        let shown = value.and_then(|value| {
            Ok(match value {
                Value::Boolean(value) => Shown::Boolean { value },
                Value::Char(unit) => {
                    Shown::Char { value: char::from_u32(unit.into()).unwrap_or(char::REPLACEMENT_CHARACTER) }
                }
                Value::Float(value) => decimal(value.into(), format!("{value:?}"), format!("{value:e}")),
                Value::Double(value) => decimal(value, format!("{value:?}"), format!("{value:e}")),
                Value::Reference(None) => Shown::Null,
                Value::Reference(Some(object)) => Shown::Object {
                    class: object.class()?.name()?,
                    address: Some(object.address),
                    content: self.content(object, depth)?,
                },
                integer => Shown::Integer { value: integer.integer().unwrap_or_default() },
            })
        });
        shown.unwrap_or_else(|fault| {
            self.first_fault.get_or_insert(fault);
            Shown::Unreadable { reason: fault.to_string() }
        })
    }

    fn content(&mut self, object: Object, depth: u32) -> Read<Content> {
        let class = object.class()?;
        let is_array = matches!(class.shape()?, Shape::Array { .. });
        if object.is_string()? {
            let affordable = (self.budget + 1) * CHARACTERS_PER_VALUE;
            let (value, length) = object.text_up_to(self.extent.characters.min(affordable as u64))?;
            self.budget = self.budget.saturating_sub(value.len() / CHARACTERS_PER_VALUE);
            return Ok(Content::String { value, length });
        }
        if let Some(mirrored) = object.mirrored_class()? {
            return Ok(Content::Class { value: mirrored.name()? });
        }
        if class
            .name()?
            .strip_prefix("java.lang.")
            .is_some_and(|name| Primitive::ALL.iter().any(|boxed| boxed.wrapper == name))
        {
            return Ok(Content::Box { value: Box::new(self.value(object.get("value"), 0)) });
        }
        if !is_array && class.extends("java/lang/Enum")? {
            return Ok(Content::Enum { value: object.string("name")?.unwrap_or_default() });
        }
        if self.open.contains(&object.address) {
            return Ok(Content::Cycle);
        }
        let Some(inner) = depth.checked_sub(1).filter(|_| self.budget > 0) else {
            return Ok(Content::Closed { length: is_array.then(|| object.length()).transpose()? });
        };
        self.open.insert(object.address);
        let content = self.opened(object, is_array, inner);
        self.open.remove(&object.address);
        content
    }

    fn opened(&mut self, object: Object, is_array: bool, depth: u32) -> Read<Content> {
        let limit = self.extent.elements.min(self.budget);
        if is_array {
            return Ok(Content::Elements {
                elements: object.elements(0)?.take(limit).map(|element| self.value(element, depth)).collect(),
                length: Some(object.length()?),
            });
        }
        // One more than is shown tells whether there are more.
        let length = |found: usize| {
            if found <= limit { Some(found as u64) } else { object.integer("size").ok().map(|size| size as u64) }
        };
        let mut reference = |object: Option<Object>| self.value(Ok(Value::Reference(object)), depth);
        if let Some(entries) = object.map_entries()? {
            let entries = entries.take(limit + 1).collect::<Read<Vec<_>>>()?;
            let pairs =
                entries.iter().take(limit).map(|&(key, value)| Pair { key: reference(key), value: reference(value) });
            return Ok(Content::Entries { entries: pairs.collect(), length: length(entries.len()) });
        }
        if let Some(elements) = object.collection_elements()? {
            let elements = elements.take(limit + 1).collect::<Read<Vec<_>>>()?;
            return Ok(Content::Elements {
                elements: elements.iter().take(limit).map(|&element| reference(element)).collect(),
                length: length(elements.len()),
            });
        }
        let mut fields: Vec<(String, Shown)> = Vec::new();
        for class in object.class()?.lineage()?.into_iter().rev() {
            for field in class.fields()?.iter().filter(|field| !field.is_static() && !field.entry.is_injected) {
                // A hidden field keeps its value under a longer name.
                if let Some((hidden, _)) = fields.iter_mut().find(|(name, _)| *name == field.name) {
                    hidden.insert_str(0, "super.");
                }
                fields.push((field.name.clone(), self.value(object.value_of(field), depth)));
            }
        }
        Ok(Content::Fields { fields })
    }
}
