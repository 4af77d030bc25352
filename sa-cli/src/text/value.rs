//! Java values, on one line or as an indented tree.

use crate::print::Escaped;
use sa_core::analysis::value::{Content, Shown};
use sa_core::vm::Primitive;
use std::fmt::{self, Display};

/// A value with all that was copied of it, on one line.
pub struct Inline<'v>(pub &'v Shown);

/// A value with a line for each field, element or entry.
pub struct Tree<'v>(pub &'v Shown);

impl Display for Inline<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        show(f, self.0, None)
    }
}

impl Display for Tree<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        show(f, self.0, Some(0))
    }
}

/// A type as source code spells it, from its descriptor or from the JVM's name for an array class.
pub fn source_name(descriptor: &str) -> String {
    let element = descriptor.trim_start_matches('[');
    let class = element
        .strip_prefix('L')
        .and_then(|name| name.strip_suffix(';'))
        .map(|name| name.replace('/', ".").replace(".0x", "/0x"));
    let name = class.unwrap_or_else(|| {
        Primitive::ALL
            .iter()
            .find(|primitive| primitive.letter == element)
            .map_or(element, |primitive| primitive.name)
            .to_owned()
    });
    name + &"[]".repeat(descriptor.len() - element.len())
}

pub fn class_name(name: &str) -> String {
    Escaped(&if name.starts_with('[') { source_name(name) } else { name.to_owned() }).to_string()
}

fn show(f: &mut fmt::Formatter, value: &Shown, indent: Option<usize>) -> fmt::Result {
    let (class, address, content) = match value {
        Shown::Null => return f.write_str("null"),
        Shown::Boolean { value } => return write!(f, "{value}"),
        Shown::Char { value } => return write!(f, "'{}'", Escaped(&value.to_string())),
        Shown::Integer { value } => return write!(f, "{value}"),
        Shown::Decimal { value } => return f.write_str(value),
        Shown::Unavailable => return f.write_str("<unavailable>"),
        Shown::Unreadable { reason } => return write!(f, "<unreadable: {reason}>"),
        Shown::Object { class, address, content } => (class_name(class), address, content),
    };
    let head = address.map_or_else(|| format!("{class} (scalar replaced)"), |address| format!("{class}@{address:?}"));
    let counted = |length: &Option<u64>| length.map_or(head.clone(), |length| format!("{head} (size {length})"));
    let rest = |shown: usize, length: &Option<u64>| match length {
        Some(length) => (*length > shown as u64).then(|| format!("... {} more", length - shown as u64)),
        None => Some("... more".into()),
    };
    match content {
        Content::String { value, length } if (value.encode_utf16().count() as u64) < *length => {
            write!(f, "\"{}\"... ({length} characters)", Escaped(value))
        }
        Content::String { value, .. } => write!(f, "\"{}\"", Escaped(value)),
        Content::Box { value } => show(f, value, indent),
        Content::Enum { value } => {
            // A constant with a body has a class of its own.
            let class = class.to_string();
            let numbered = class.rsplit_once('$').filter(|(_, number)| number.parse::<u32>().is_ok());
            write!(f, "{}.{}", numbered.map_or(&*class, |(outer, _)| outer), Escaped(value))
        }
        Content::Class { value } => write!(f, "{}.class", class_name(value)),
        Content::Cycle => write!(f, "{head} (cycle)"),
        Content::Closed { length } => f.write_str(&counted(length)),
        Content::Fields { fields } => members(
            f,
            &head,
            "{}",
            fields.iter().map(|(name, value)| (format!("{} = ", Escaped(name)), value)),
            None,
            indent,
        ),
        Content::Entries { entries, length } => members(
            f,
            &counted(length),
            "{}",
            entries.iter().map(|pair| (format!("{} => ", Inline(&pair.key)), &pair.value)),
            rest(entries.len(), length),
            indent,
        ),
        Content::Elements { elements, length } => {
            let indent = indent.filter(|_| elements.iter().any(|element| matches!(element, Shown::Object { content, .. } if !matches!(content, Content::Box { .. }))));
            let label = |index: usize| indent.map_or(String::new(), |_| format!("[{index}] = "));
            members(
                f,
                &counted(length),
                "[]",
                elements.iter().enumerate().map(|(index, element)| (label(index), element)),
                rest(elements.len(), length),
                indent,
            )
        }
    }
}

fn members<'v>(
    f: &mut fmt::Formatter,
    head: &str,
    brackets: &str,
    members: impl Iterator<Item = (String, &'v Shown)>,
    rest: Option<String>,
    indent: Option<usize>,
) -> fmt::Result {
    write!(f, "{head} {}", &brackets[..1])?;
    let mut count = 0;
    for (label, value) in members.map(|(label, value)| (label, Some(value))).chain(rest.map(|rest| (rest, None))) {
        match indent {
            Some(indent) => write!(f, "\n{:1$}", "", indent + 2)?,
            None if count > 0 => f.write_str(", ")?,
            None => {}
        }
        f.write_str(&label)?;
        value.map_or(Ok(()), |value| show(f, value, indent.map(|indent| indent + 2)))?;
        count += 1;
    }
    indent.filter(|_| count > 0).map_or(Ok(()), |indent| write!(f, "\n{:1$}", "", indent))?;
    f.write_str(&brackets[1..])
}
