//! From an expression to what it names.

use super::address::heap_if_held;
use super::expression::{Expression, Start, Step};
use super::structure::Structure;
use crate::analysis::names::unknown;
use crate::analysis::value::{Content, Extent, Shown, Viewer};
use crate::memory::{Addr, Read};
use crate::vm::{Class, Object, Primitive, Snapshot, Value};
use crate::{Error, Result};
use std::sync::Arc;

pub(super) enum Subject<'s> {
    Value(Value<'s>),
    /// The classes of one name, of which each loader can define one.
    Classes(Vec<Class<'s>>),
    /// An address at which neither an object nor a class starts.
    Address(Addr),
    Structure(Structure),
}

pub(super) fn subject<'s>(vm: &'s Snapshot<'s>, expression: &Expression) -> Result<Subject<'s>> {
    let steps = expression.steps.as_slice();
    let (start, steps) = match &expression.start {
        Start::Structure(name, at) if vm.jvm().tables().get_type(name).is_some() => {
            (Subject::Structure(Structure::read(vm, name, Some(*at))), steps)
        }
        // An object is printed as its class and its address, and can be pasted back like that.
        Start::Structure(name, at) => match at_address(vm, *at)? {
            Subject::Address(_) => return Err(unknown("VM type", name, vm.jvm().tables().type_names())),
            subject => (subject, steps),
        },
        Start::Address(at) => (at_address(vm, *at)?, steps),
        Start::ArrayClass(name) => {
            let classes = named_classes(vm);
            let found = matching(&classes, |known| known == name);
            (found.ok_or_else(|| unknown("class", name, classes.iter().map(|(name, _)| name)))?, steps)
        }
        Start::Name => by_name(vm, steps)?,
    };
    steps.iter().try_fold(start, |subject, step| follow(vm, subject, step))
}

fn at_address<'s>(vm: &'s Snapshot<'s>, at: Addr) -> Result<Subject<'s>> {
    let Some(heap) = heap_if_held(vm)? else { return Ok(Subject::Address(at)) };
    Ok(match heap.classes().find(|class| class.address == at) {
        Some(class) => Subject::Classes(vec![class]),
        None if heap.is_object(at) => Subject::Value(Value::Reference(vm.object_at(at)?)),
        None => Subject::Address(at),
    })
}

fn named_classes<'s>(vm: &'s Snapshot<'s>) -> Vec<(Arc<str>, Class<'s>)> {
    vm.classes().filter_map(|class| Some((class.name().ok()?, class))).collect()
}

/// The classes whose name passes `is_meant`, if there are any.
fn matching<'s>(classes: &[(Arc<str>, Class<'s>)], is_meant: impl Fn(&str) -> bool) -> Option<Subject<'s>> {
    let found: Vec<Class> = classes.iter().filter(|(known, _)| is_meant(known)).map(|(_, class)| *class).collect();
    (!found.is_empty()).then_some(Subject::Classes(found))
}

/// The only one of `classes`. Several are an error that says how to choose.
pub(super) fn only<'s>(classes: &[Class<'s>]) -> Result<Class<'s>> {
    if let [class] = classes {
        return Ok(*class);
    }
    let describe = |class: &Class| -> Read<String> {
        let loader = class.loader_name()?.zip(class.loader()?.object()?);
        let loader = loader.map_or("the boot loader".into(), |(name, object)| format!("{name}@{:?}", object.address));
        Ok(format!("{:?} ({} of {loader})", class.address, class.name()?))
    };
    Err(Error::Refused(format!(
        "{} classes have that name\nhelp: write one's address in place of the name: {}",
        classes.len(),
        classes.iter().take(8).map(describe).collect::<Read<Vec<_>>>()?.join(", ")
    )))
}

/// The longest run of leading names that is a class, with or without its package, or else one of the JVM's types.
fn by_name<'s, 'e>(vm: &'s Snapshot<'s>, steps: &'e [Step]) -> Result<(Subject<'s>, &'e [Step])> {
    let parts: Vec<&str> =
        steps.iter().map_while(|step| if let Step::Field(name) = step { Some(name.as_str()) } else { None }).collect();
    let dimensions = steps[parts.len()..].iter().take_while(|step| **step == Step::Element(String::new())).count();
    let classes = named_classes(vm);
    // People write a nested class with a dot as often as with a dollar sign.
    let dotted = |name: &str| name.replace(['$', '/'], ".");
    if dimensions > 0 {
        let element = parts.join(".");
        let letter = (Primitive::ALL.iter().find(|primitive| primitive.name == element))
            .map_or(format!("L{};", dotted(&element)), |primitive| primitive.letter.into());
        let name = "[".repeat(dimensions) + &letter;
        let found = matching(&classes, |known| dotted(known) == name)
            .ok_or_else(|| unknown("class", &name, classes.iter().map(|(name, _)| name)))?;
        return Ok((found, &steps[parts.len() + dimensions..]));
    }
    let is_vm_type = parts.first().is_some_and(|name| vm.jvm().tables().get_type(name).is_some());
    for is_qualified in [true, false] {
        for count in (1..=parts.len()).rev() {
            let name = dotted(&parts[..count].join("."));
            let has_name = |known: &str| {
                known.len() >= name.len()
                    && dotted(known)
                        .strip_suffix(&name)
                        .is_some_and(|package| if is_qualified { package.is_empty() } else { package.ends_with('.') })
            };
            // The JVM's own fields start with an underscore, which tells its `Thread` from Java's.
            let is_vm_field = is_vm_type && parts.get(1).is_some_and(|field| field.starts_with('_')) && !is_qualified;
            if let Some(found) = matching(&classes, |known| !is_vm_field && has_name(known)) {
                return Ok((found, &steps[count..]));
            }
        }
    }
    if is_vm_type {
        return Ok((Subject::Structure(Structure::read(vm, parts[0], None)), &steps[1..]));
    }
    // A class's name starts with a capital, and what follows it is probably fields.
    let class_end =
        parts.iter().position(|part| part.starts_with(char::is_uppercase)).map_or(parts.len(), |index| index + 1);
    Err(unknown(
        "class",
        &parts[..class_end].join("."),
        classes.iter().map(|(name, _)| &**name).chain(vm.jvm().tables().type_names()),
    ))
}

fn field<'s>(class: Class<'s>, object: Option<Object<'s>>, name: &str) -> Result<Value<'s>> {
    let mut fields = class.all_fields()?;
    fields.retain(|(_, field)| object.is_some() || field.is_static());
    let kind = format!("{}field of {} called", if object.is_some() { "" } else { "static " }, class.name()?);
    let (declaring, field) = fields
        .iter()
        .find(|(_, field)| field.name == name)
        .ok_or_else(|| unknown(&kind, name, fields.iter().map(|(_, field)| &field.name)))?;
    let holder = if field.is_static() { declaring.mirror()? } else { object };
    Ok(holder.ok_or_else(|| Error::Refused("the class is still being loaded".into()))?.value_of(field)?)
}

fn element<'s>(object: Object<'s>, key: &str) -> Result<Value<'s>> {
    let class = object.class()?.name()?;
    if let Some(entries) = object.map_entries()? {
        // Other keys are read far enough to be suggested.
        let extent = Extent { depth: 0, elements: 0, characters: key.len() as u64 + 100 };
        let mut keys = Vec::new();
        for entry in entries {
            let (known, value) = entry?;
            match written(Viewer::new(extent).show(Value::Reference(known))) {
                Some(known) if known == key => return Ok(Value::Reference(value)),
                known => keys.extend(known.filter(|_| keys.len() < 10_000)),
            }
        }
        return Err(unknown(&format!("key of this {class} called"), key, keys.iter()));
    }
    let index: usize = key
        .trim()
        .parse()
        .map_err(|_| Error::Refused(format!("a {class} has no keys, and '{key}' is not an index")))?;
    let found = match object.collection_elements()? {
        Some(elements) => {
            // A fault on the way would shift the count.
            let mut numbered = elements.enumerate();
            numbered
                .find(|(at, element)| *at == index || element.is_err())
                .map(|(_, element)| element)
                .transpose()?
                .map(Value::Reference)
        }
        None if object.class()?.is_array()? => object.elements(index as u64)?.next().transpose()?,
        None => return Err(Error::Refused(format!("a {class} is neither an array nor a collection that rsa knows"))),
    };
    found.ok_or_else(|| Error::Refused(format!("this {class} has no element {index}")))
}

/// A key as it would be typed.
fn written(key: Shown) -> Option<String> {
    match key {
        Shown::Null => Some("null".into()),
        Shown::Boolean { value } => Some(value.to_string()),
        Shown::Char { value } => Some(value.to_string()),
        Shown::Integer { value } => Some(value.to_string()),
        Shown::Decimal { value }
        | Shown::Object { content: Content::String { value, .. } | Content::Enum { value }, .. } => Some(value),
        Shown::Object { content: Content::Box { value }, .. } => written(*value),
        Shown::Object { content: Content::Class { value }, .. } => Some(value.to_string()),
        _ => None,
    }
}

fn follow<'s>(vm: &'s Snapshot<'s>, subject: Subject<'s>, step: &Step) -> Result<Subject<'s>> {
    let (Step::Field(name) | Step::Element(name)) = step;
    Ok(Subject::Value(match (subject, step) {
        (Subject::Classes(classes), Step::Field(_)) if name == "class" => Value::Reference(only(&classes)?.mirror()?),
        (Subject::Classes(classes), Step::Field(_)) => field(only(&classes)?, None, name)?,
        (Subject::Value(Value::Reference(Some(array))), Step::Field(_))
            if name == "length" && array.class()?.is_array()? =>
        {
            Value::Int(array.length()? as i32)
        }
        (Subject::Value(Value::Reference(Some(object))), Step::Field(_)) => field(object.class()?, Some(object), name)?,
        (Subject::Value(Value::Reference(Some(object))), Step::Element(_)) => element(object, name)?,
        (Subject::Structure(structure), Step::Field(_)) => return structure.member(vm, name).map(Subject::Structure),
        (Subject::Value(Value::Reference(None)), _) => {
            return Err(Error::Refused(format!("what comes before '{name}' is null")));
        }
        (Subject::Address(at), _) => {
            return Err(Error::Refused(format!(
                "no object and no class starts at {at:?}\nhelp: the address alone shows what is there"
            )));
        }
        _ => return Err(Error::Refused(format!("what comes before '{name}' has no such part"))),
    }))
}
