//! The records of classes, and the plans by which their instances are written.

use super::record::{NO_TRACE, Put, Records, basic_type, tag};
use crate::heap::{Heap, ObjectSet};
use crate::memory::{Addr, Fault, MemoryExt, Read};
use crate::vm::{Class, Field, Object, Shape};
use crate::{Error, Result};
use rustc_hash::{FxHashMap, FxHashSet};
use std::ops::Range;

/// Without this pseudo field, analysers take constant strings and lambdas for garbage.
const RESOLVED_REFERENCES: &[u8] = b"<resolved_references>";

/// How the objects of one class are written.
#[derive(Debug, Clone, Default)]
pub(super) enum Plan {
    /// The class could not be read.
    #[default]
    Skip,
    /// `fields` are entries of [`Plans::fields`], and `value_bytes` is their size in the file.
    Instance {
        id: Addr,
        fields: Range<u32>,
        value_bytes: u32,
    },
    Array {
        id: Addr,
        header: u8,
        element: u8,
    },
}

pub(super) struct Plans {
    pub by_class: Vec<Plan>,
    /// The offset of each field and the size of its value, which is 0 for a reference.
    pub fields: Vec<(u32, u8)>,
    /// The mirrors that are written as classes, and so not as instances.
    pub class_ids: FxHashSet<Addr>,
}

/// The classes of the dump, with their identifiers and serial numbers.
pub(super) struct Catalog {
    pub classes: FxHashMap<Addr, (Addr, u32)>,
}

fn visible(fields: &[Field], is_static: bool) -> impl Iterator<Item = &Field> + Clone {
    fields.iter().filter(move |field| field.is_static() == is_static && !field.entry.is_injected)
}

impl Catalog {
    /// Writes the name of each class and of its fields.
    pub fn load(heap: &Heap, set: &ObjectSet, instance_counts: &[u64], records: &mut Records) -> Result<Self> {
        let mut classes = FxHashMap::default();
        records.string(RESOLVED_REFERENCES)?;
        for (class, &instances) in heap.classes().zip(instance_counts) {
            let read = || {
                class
                    .mirror()?
                    .filter(|mirror| instances > 0 || set.contains(mirror.address))
                    .map(|mirror| Read::Ok((mirror.address, class.symbol()?, class.fields()?)))
                    .transpose()
            };
            let described = read().and_then(|described| {
                if described.is_none() && instances > 0 {
                    Err(Fault::Invalid(class.address, "class mirror"))
                } else {
                    Ok(described)
                }
            });
            let Some((id, name, fields)) = heap
                .vm
                .salvage(described, || format!("class {:?} and its instances are left out", class.address))
                .flatten()
            else {
                continue;
            };
            let (name, serial) = (records.string(&name)?, classes.len() as u32 + 1);
            for field in fields.iter().filter(|field| !field.entry.is_injected) {
                records.string(field.name.as_bytes())?;
            }
            records.top_level(tag::LOAD_CLASS, |record| record.u32(serial).id(id).u32(NO_TRACE).id(name))?;
            classes.insert(class.address, (id, serial));
        }
        Ok(Self { classes })
    }

    fn id_of(&self, class: Class) -> Option<Addr> {
        self.classes.get(&class.address).map(|&(id, _)| id)
    }

    /// Writes each class with its static fields.
    pub fn dump(&self, heap: &Heap, set: &ObjectSet, instance_counts: &[u64], records: &mut Records) -> Result<Plans> {
        let mut plans = Plans {
            by_class: Vec::new(),
            fields: Vec::new(),
            class_ids: self.classes.values().map(|&(id, _)| id).collect(),
        };
        for (class, &instances) in heap.classes().zip(instance_counts) {
            let mut plan = Plan::Skip;
            if let Some(id) = self.id_of(class) {
                plan = match self.dump_class(class, id, set, records) {
                    Err(Error::Fault(fault)) if fault != Fault::Released => {
                        class.vm.damage(format!("class {:?} and its instances are left out: {fault}", class.address));
                        Plan::Skip
                    }
                    plan => plan?,
                };
                if let Plan::Instance { fields, .. } = &mut plan
                    && instances > 0
                {
                    let start = plans.fields.len() as u32;
                    plans.fields.extend(instance_fields(class)?);
                    *fields = start..plans.fields.len() as u32;
                }
            }
            plans.by_class.push(plan);
        }
        Ok(plans)
    }

    fn dump_class(&self, class: Class, id: Addr, set: &ObjectSet, records: &mut Records) -> Result<Plan> {
        let (vm, fields, shape) = (class.vm, class.fields()?, class.shape()?);
        let mirror = Object { vm, address: id };
        let in_dump = |object: Read<Option<Object>>| {
            object
                .ok()
                .flatten()
                .map(|object| object.address)
                .filter(|&address| set.contains(address))
                .unwrap_or_default()
        };
        let (superclass, value_bytes, resolved) = match shape {
            Shape::Array { .. } => (class.lineage()?.pop(), 0, Addr::NULL),
            Shape::Instance { .. } => (
                class.superclass()?,
                instance_fields(class)?.iter().map(|&(_, bytes)| if bytes == 0 { 8 } else { u32::from(bytes) }).sum(),
                in_dump(class.resolved_references()),
            ),
        };
        let loader = class.loader()?.object()?;
        let domain = mirror.reference("protectionDomain").or_else(|_| mirror.reference("protection_domain"));
        let mut body = Vec::new();
        body.id(id).u32(NO_TRACE).id(superclass.and_then(|superclass| self.id_of(superclass)).unwrap_or_default());
        body.id(in_dump(Ok(loader)))
            .id(in_dump(mirror.reference("signers")))
            .id(in_dump(domain))
            .id(Addr::NULL)
            .id(Addr::NULL)
            .u32(value_bytes)
            .u16(0);

        body.u16((visible(&fields, true).count() + usize::from(!resolved.is_null())) as u16);
        for field in visible(&fields, true) {
            let (type_number, bytes) = basic_type(field.kind());
            let bits = if field.kind() == b'L' {
                in_dump(vm.object_in_field(id + field.offset())).0
            } else {
                vm.memory.uint(id + field.offset(), bytes as u64)?
            };
            body.id(records.string(field.name.as_bytes())?).u8(type_number).raw(&bits.to_be_bytes()[8 - bytes..]);
        }
        if !resolved.is_null() {
            body.id(records.string(RESOLVED_REFERENCES)?).u8(basic_type(b'L').0).id(resolved);
        }
        body.u16(visible(&fields, false).count() as u16);
        for field in visible(&fields, false) {
            body.id(records.string(field.name.as_bytes())?).u8(basic_type(field.kind()).0);
        }
        records.in_segment(tag::CLASS_DUMP, |record| record.raw(&body))?;
        if loader.is_none() {
            records.in_segment(tag::ROOT_STICKY_CLASS, |record| record.id(id))?;
        }
        Ok(match shape {
            Shape::Array { header, element, .. } => Plan::Array { id, header, element },
            Shape::Instance { .. } => Plan::Instance { id, fields: 0..0, value_bytes },
        })
    }
}

/// The fields in the order of an instance record: the class's own, and then those of each superclass.
fn instance_fields(class: Class) -> Read<Vec<(u32, u8)>> {
    let mut all = Vec::new();
    for declaring in class.lineage()? {
        all.extend(visible(&declaring.fields()?, false).map(|field| {
            (field.entry.offset, if field.kind() == b'L' { 0 } else { basic_type(field.kind()).1 as u8 })
        }));
    }
    Ok(all)
}
