//! Rebuilds a class's header, fields and attributes.

use super::method;
use super::model::{Attributes, Member, Model, shorts};
use super::pool::{Pool, tag};
use super::source::Source;
use crate::layout::class_file::{Records, annotations, component};
use crate::memory::{Addr, Fault, MemoryExt, Read};

const CLASS_FILE_FLAGS: u16 = 0x7631;
const INNER_CLASS_VALUES: usize = 4;
pub const ANNOTATIONS: &str = "RuntimeVisibleAnnotations";
pub const TYPE_ANNOTATIONS: &str = "RuntimeVisibleTypeAnnotations";

pub fn rebuild(source: &Source) -> Read<Model> {
    let (class, layout, mut pool) = (source.class, source.layout, source.pool()?);
    let mut name = |class: crate::vm::Class| {
        let name = class.symbol()?;
        source.spend(2 * name.len()).map(|()| pool.add_class(&name))
    };
    Ok(Model {
        minor_version: class.class_file_value(layout.minor_version)?,
        major_version: class.class_file_value(layout.major_version)?,
        flags: class.access_flags()? & CLASS_FILE_FLAGS,
        this_class: name(class)?,
        superclass: class.superclass()?.map_or(Ok(0), &mut name)?,
        interfaces: class.interfaces()?.into_iter().map(name).collect::<Read<_>>()?,
        fields: fields(source)?,
        methods: method::rebuild_all(source, &pool)?,
        attributes: attributes(source, &mut pool)?,
        pool,
    })
}

/// A field of the class's `Annotations`, which a class without any does not have.
fn annotation_slot(source: &Source, field: u64) -> Read<Option<Addr>> {
    Ok(source.class.pointer(source.layout.annotations)?.non_null().map(|all| all + field))
}

fn fields(source: &Source) -> Read<Vec<Member>> {
    let of_each =
        |field| annotation_slot(source, field)?.map_or(Ok(Vec::new()), |slot| source.class.vm.pointer_array(slot));
    let arrays = [(ANNOTATIONS, of_each(annotations::FIELDS)?), (TYPE_ANNOTATIONS, of_each(annotations::FIELD_TYPES)?)];
    let mut members = Vec::new();
    for entry in source.class.fields()?.iter().map(|field| field.entry).filter(|entry| !entry.is_injected) {
        source.spend(0)?;
        let mut attributes = Attributes::default();
        attributes.add_index("ConstantValue", entry.constant_index as u16);
        attributes.add_index("Signature", entry.generic_index as u16);
        for (name, arrays) in &arrays {
            attributes.add(name, source.array(arrays.get(members.len()).copied().unwrap_or_default(), 1)?);
        }
        let (name, descriptor) = (entry.name_index as u16, entry.descriptor_index as u16);
        members.push(Member { flags: entry.access_flags, name, descriptor, code: None, attributes });
    }
    Ok(members)
}

fn attributes(source: &Source, pool: &mut Pool) -> Read<Attributes> {
    let (class, layout, mut attributes) = (source.class, source.layout, Attributes::default());
    let common = class.vm.layout.class.class_file;
    attributes.add_index("Signature", class.class_file_value(common.generic_signature)?);
    attributes.add_index("SourceFile", class.class_file_value(common.source_file)?);
    let debug_extension = class.pointer(layout.debug_extension)?.non_null();
    let debug_extension = debug_extension.map(|text| source.memory.c_bytes(text)).transpose()?;
    source.spend(debug_extension.as_ref().map_or(0, Vec::len))?;
    attributes.add("SourceDebugExtension", debug_extension);
    for (name, field) in [(ANNOTATIONS, annotations::CLASS), (TYPE_ANNOTATIONS, annotations::CLASS_TYPES)] {
        attributes.add(name, annotation_slot(source, field)?.map_or(Ok(None), |slot| source.bytes_in(slot))?);
    }

    // The enclosing class and method follow the inner classes.
    let values = source.shorts_in(class.address + layout.inner_classes)?;
    let (inner, enclosing) = values.as_chunks::<INNER_CLASS_VALUES>();
    attributes.add("EnclosingMethod", matches!(enclosing, [1..=u16::MAX, _]).then(|| shorts(enclosing)));
    attributes.add_table("InnerClasses", inner.as_flattened(), INNER_CLASS_VALUES);

    // Where these are kept is derived, so their content is checked.
    let classes = |indexes: Vec<u16>| {
        source.check(indexes.iter().all(|&index| pool.tag(index) == tag::CLASS), "list of classes").map(|()| indexes)
    };
    if let Some(nests) = layout.nests {
        let host = source.memory.u16(class.address + nests.host_index)?;
        source.check(host == 0 || pool.tag(host) == tag::CLASS, "nest host")?;
        attributes.add_index("NestHost", host);
        attributes.add_table("NestMembers", &classes(source.shorts_in(class.address + nests.members)?)?, 1);
    }
    if let Some(permitted) = layout.permitted_subclasses {
        attributes.add_table("PermittedSubclasses", &classes(source.shorts_in(class.address + permitted)?)?, 1);
    }
    attributes.add("Record", layout.records.map_or(Ok(None), |records| record(source, records, pool))?);

    let operands = source.shorts_in(source.constants + layout.bootstrap_methods)?;
    if !operands.is_empty() {
        let body = bootstrap_methods(&operands).ok_or(Fault::Invalid(source.constants, "bootstrap methods"))?;
        attributes.add("BootstrapMethods", Some(body));
    }
    Ok(attributes)
}

fn record(source: &Source, records: Records, pool: &mut Pool) -> Read<Option<Vec<u8>>> {
    if source.class.pointer(records.components)?.is_null() {
        return Ok(None);
    }
    let components = source.class.vm.pointer_array(source.class.address + records.components)?;
    let mut body = shorts(&[components.len() as u16]);
    for at in components {
        let index = |offset| source.memory.u16(at + offset);
        let (name, descriptor) = (index(component::NAME)?, index(component::DESCRIPTOR)?);
        let signature = index(records.generic_signature)?;
        let is_text = |index| pool.tag(index) == tag::UTF8;
        let is_valid = is_text(name) && is_text(descriptor) && (signature == 0 || is_text(signature));
        source.check(is_valid, "record component")?;
        let mut attributes = Attributes::default();
        attributes.add_index("Signature", signature);
        attributes.add(ANNOTATIONS, source.bytes_in(at + component::ANNOTATIONS)?);
        attributes.add(TYPE_ANNOTATIONS, source.bytes_in(at + component::TYPE_ANNOTATIONS)?);
        body.extend(shorts(&[name, descriptor]));
        attributes.write(pool, &mut body);
    }
    Ok(Some(body))
}

/// The JVM keeps a 32-bit position for each method, and after those the methods as a class file has them.
fn bootstrap_methods(operands: &[u16]) -> Option<Vec<u8>> {
    let position = |&[low, high]: &[u16; 2]| usize::from(high) << 16 | usize::from(low);
    let positions = operands.get(..position(operands.first_chunk()?))?.as_chunks().0;
    let mut values = vec![u16::try_from(positions.len()).ok()?];
    for start in positions.iter().map(position) {
        let method = operands.get(start..)?;
        values.extend(method.get(..2 + usize::from(*method.get(1)?))?);
        if values.len() > operands.len() {
            return None;
        }
    }
    Some(shorts(&values))
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    proptest! {
        #![proptest_config(crate::seeded())]
        #[test]
        fn bootstrap_methods_come_back(methods in prop::collection::vec(any::<(u16, Vec<u16>)>(), 1..6)) {
            let (mut positions, mut values) = (Vec::new(), Vec::new());
            for (handle, arguments) in &methods {
                positions.extend([(2 * methods.len() + values.len()) as u16, 0]);
                values.extend([*handle, arguments.len() as u16].iter().chain(arguments));
            }
            let expected = [shorts(&[methods.len() as u16]), shorts(&values)].concat();
            prop_assert_eq!(bootstrap_methods(&[positions, values].concat()), Some(expected));
        }

        #[test]
        fn any_operands_give_no_more_than_they_hold(operands in prop::collection::vec(prop_oneof![Just(0), 0u16..12], 0..20)) {
            prop_assert!(bootstrap_methods(&operands).is_none_or(|body| body.len() <= 2 * operands.len()));
        }
    }
}
