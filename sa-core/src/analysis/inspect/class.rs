//! A class's fields and their layout.

use crate::analysis::value::{Shown, Viewer};
use crate::memory::{Addr, Read};
use crate::vm::{Class, Module, Shape};
use serde::Serialize;
use std::sync::Arc;

/// A class with its fields.
#[derive(Debug, Clone, Serialize)]
#[allow(missing_docs)]
pub struct ClassLayout {
    pub name: Arc<str>,
    /// The address of the JVM's `Klass`.
    pub address: Addr,
    pub module: Option<Arc<Module>>,
    /// The class of the defining loader, unless that is the boot loader.
    pub loader: Option<Arc<str>>,
    pub superclass: Option<Arc<str>>,
    pub interfaces: Vec<Arc<str>>,
    pub initialized: bool,
    /// The size of an instance, or of an array without elements.
    pub instance_bytes: u64,
    /// The size of an array's element.
    pub element_bytes: Option<u8>,
    /// The fields of an instance, inherited ones included, by offset.
    pub fields: Vec<FieldLayout>,
    /// The class's own static fields.
    pub statics: Vec<FieldLayout>,
}

/// One field.
#[derive(Debug, Clone, Serialize)]
#[allow(missing_docs)]
pub struct FieldLayout {
    pub name: String,
    pub descriptor: String,
    pub declared_in: Arc<str>,
    pub offset: u64,
    /// Whether the JVM added it for its own use.
    pub injected: bool,
    /// The value of a static field.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub value: Option<Shown>,
}

impl ClassLayout {
    pub(super) fn of(class: Class, viewer: &mut Viewer) -> Read<Self> {
        let (mut fields, mut statics, mirror) = (Vec::new(), Vec::new(), class.mirror()?);
        for (declaring, field) in
            class.all_fields()?.into_iter().filter(|(declaring, field)| *declaring == class || !field.is_static())
        {
            let value = mirror
                .filter(|_| field.is_static())
                .map(|mirror| mirror.value_of(&field))
                .transpose()?
                .map(|value| viewer.show(value));
            let list = if field.is_static() { &mut statics } else { &mut fields };
            list.push(FieldLayout {
                declared_in: declaring.name()?,
                offset: field.offset(),
                injected: field.entry.is_injected,
                name: field.name,
                descriptor: field.descriptor,
                value,
            });
        }
        fields.sort_by_key(|field| field.offset);
        let (instance_bytes, element_bytes) = match class.shape()? {
            Shape::Instance { bytes } => (bytes.into(), None),
            Shape::Array { header, element_bytes, .. } => (header.into(), Some(element_bytes)),
        };
        Ok(Self {
            name: class.name()?,
            address: class.address,
            module: class.module()?,
            loader: class.loader_name()?,
            superclass: class.superclass()?.map(Class::name).transpose()?,
            interfaces: class.interfaces()?.into_iter().map(Class::name).collect::<Read<_>>()?,
            initialized: class.is_initialized()?,
            instance_bytes,
            element_bytes,
            fields,
            statics,
        })
    }
}
