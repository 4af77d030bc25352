//! The JVM's own C++ structures, by the types that it exports.

use crate::analysis::names::unknown;
use crate::memory::{Addr, MemoryExt, Read};
use crate::vm::Snapshot;
use crate::{Error, Result};
use serde::Serialize;
use vmstructs::Place;

/// A structure, or without an address a type with its static fields.
#[derive(Debug, Clone, Serialize)]
#[allow(missing_docs)]
pub struct Structure {
    #[serde(rename = "type")]
    pub type_name: String,
    pub address: Option<Addr>,
    pub size: u64,
    /// The value, if the type is an integer, a string or a symbol.
    pub value: Option<String>,
    /// The exported fields, inherited ones included: static ones first, and then by offset.
    pub members: Vec<Member>,
}

/// One field of a structure.
#[derive(Debug, Clone, Serialize)]
#[allow(missing_docs)]
pub struct Member {
    pub name: String,
    #[serde(rename = "type")]
    pub type_name: String,
    /// A static field has none.
    pub offset: Option<u64>,
    pub address: Option<Addr>,
    /// The value, unless the field is itself a structure.
    pub value: Option<String>,
}

fn bare(type_name: &str) -> String {
    type_name
        .replace("const ", "")
        .replace("volatile ", "")
        .replace("const", "")
        .replace("volatile", "")
        .trim()
        .replace(" *", "*")
}

fn value(vm: &Snapshot, type_name: &str, at: Addr) -> Read<Option<String>> {
    let (memory, type_name) = (vm.memory(), bare(type_name));
    let is_pointer = type_name.ends_with('*')
        || ["address", "oop", "markOop", "markWord", "OopHandle"].contains(&type_name.as_str());
    Ok(
        match vm
            .jvm()
            .tables()
            .get_type(&type_name)
            .filter(|described| described.is_integer && (1..=8).contains(&described.size))
        {
            _ if is_pointer => {
                let pointer = memory.ptr(at)?;
                let text = match type_name.as_str() {
                    "char*" => memory.c_string_at(at).ok().filter(|text| !text.is_empty() && text.len() < 500),
                    "Symbol*" => vm.symbol(pointer).ok(),
                    _ => None,
                };
                Some(format!("{pointer:?}{}", text.map(|text| format!(" \"{text}\"")).unwrap_or_default()))
            }
            Some(integer) if integer.is_unsigned || type_name.starts_with('u') => {
                Some(memory.uint(at, integer.size)?.to_string())
            }
            Some(integer) => Some(
                ((memory.uint(at, integer.size)? << (64 - 8 * integer.size)) as i64 >> (64 - 8 * integer.size))
                    .to_string(),
            ),
            None if type_name == "Symbol" => Some(vm.symbol(at)?),
            None => None,
        },
    )
}

impl Structure {
    pub(super) fn read(vm: &Snapshot, type_name: &str, address: Option<Addr>) -> Self {
        let tables = vm.jvm().tables();
        let value_at = |type_name: &str, at: Option<Addr>| {
            vm.salvage(value(vm, type_name, at?), || "some fields cannot be read".into()).flatten()
        };
        let member = |(name, field): (&String, &vmstructs::Field)| {
            let (offset, address) = match field.place {
                Place::Offset(offset) => (Some(offset), address.map(|start| start + offset)),
                Place::Static(at) => (None, Some(Addr(at))),
            };
            Member {
                name: name.clone(),
                type_name: field.type_name.clone(),
                offset,
                address,
                value: value_at(&field.type_name, address),
            }
        };
        let mut members: Vec<Member> = tables.lineage(type_name).flat_map(|owner| &owner.fields).map(member).collect();
        members.sort_by(|a, b| (a.offset, &a.name).cmp(&(b.offset, &b.name)));
        Self {
            type_name: type_name.into(),
            address,
            size: tables.get_type(type_name).map_or(0, |described| described.size),
            value: value_at(type_name, address),
            members,
        }
    }

    /// The field `name`. A pointer to a structure is followed.
    pub(super) fn member(&self, vm: &Snapshot, name: &str) -> Result<Self> {
        let kind = format!("exported field of {} called", self.type_name);
        let member = self
            .members
            .iter()
            .find(|member| member.name == name)
            .ok_or_else(|| unknown(&kind, name, self.members.iter().map(|member| &member.name)))?;
        let at = member.address.ok_or_else(|| {
            Error::Refused(format!(
                "{name} is not static\nhelp: start with an address, as in {}@0x7f0012345678.{name}",
                self.type_name
            ))
        })?;
        let type_name = bare(&member.type_name);
        Ok(
            match type_name
                .strip_suffix('*')
                .filter(|target| vm.jvm().tables().lineage(target).any(|owner| !owner.fields.is_empty()))
            {
                Some(target) => Self::read(
                    vm,
                    target,
                    Some(vm.memory().ptr(at)?.non_null().ok_or_else(|| Error::Refused(format!("{name} is null")))?),
                ),
                None => Self::read(vm, &type_name, Some(at)),
            },
        )
    }
}
