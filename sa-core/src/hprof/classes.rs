//! The records of classes, and the plans by which their instances are written.

use super::record::{NO_TRACE, Put, Records, basic_type, tag};
use crate::Result;
use crate::heap::{Heap, ObjectSet};
use crate::memory::{Addr, Fault, MemoryExt, Read};
use crate::vm::{Class, Field, Object, Shape};
use rustc_hash::{FxHashMap, FxHashSet};
use std::ops::Range;

/// Without this pseudo field, analysers take constant strings and lambdas for garbage.
const RESOLVED_REFERENCES: &str = "<resolved_references>";
/// This many classes are held as plain data at a time.
const BATCH: usize = 16 << 10;
/// Where the superclass stands in the record of a class.
const SUPERCLASS_OFFSET: usize = 12;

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

#[derive(Default)]
pub(super) struct Plans {
    pub by_class: Vec<Plan>,
    /// The offset of each field and the size of its value, which is 0 for a reference.
    pub fields: Vec<(u32, u8)>,
    /// The mirrors that are written as classes, and so not as instances.
    pub class_ids: FxHashSet<Addr>,
}

/// The classes of the dump. Their records wait here, since readers need all strings before the first of them.
#[derive(Default)]
pub(super) struct Catalog {
    /// The identifier and the serial number of each.
    pub classes: FxHashMap<Addr, (Addr, u32)>,
    pub plans: Plans,
    bodies: Vec<u8>,
    waiting: Vec<Waiting>,
}

struct Waiting {
    id: Addr,
    body: Range<usize>,
    superclass: Addr,
    is_sticky: bool,
}

/// All that the dump says of one class.
struct Described {
    id: Addr,
    name: Vec<u8>,
    shape: Shape,
    superclass: Addr,
    /// The loader, the signers and the protection domain.
    holders: [Addr; 3],
    is_boot: bool,
    /// The name, the kind and the bits of each.
    statics: Vec<(String, u8, u64)>,
    own_fields: Vec<(String, u8)>,
    /// As in [`Plans::fields`].
    instance_fields: Vec<(u32, u8)>,
}

fn visible(fields: &[Field], is_static: bool) -> impl Iterator<Item = &Field> {
    fields.iter().filter(move |field| field.is_static() == is_static && !field.entry.is_injected)
}

impl Described {
    /// `None` for a class that is not part of the dump.
    fn read(class: Class, has_instances: bool, set: &ObjectSet) -> Read<Option<Self>> {
        let Some(mirror) = class.mirror()?.filter(|mirror| has_instances || set.contains(mirror.address)) else {
            return if has_instances { Err(Fault::Invalid(class.address, "class mirror")) } else { Ok(None) };
        };
        let (vm, id, fields, shape) = (class.vm, mirror.address, class.fields()?, class.shape()?);
        let in_dump = |object: Read<Option<Object>>| {
            object.ok().flatten().map(|object| object.address).filter(|&at| set.contains(at)).unwrap_or_default()
        };
        let mut statics = Vec::new();
        for field in visible(&fields, true) {
            let bits = match field.kind() {
                b'L' => in_dump(vm.object_in_field(id + field.offset())).0,
                kind => vm.memory.uint(id + field.offset(), basic_type(kind).1 as u64)?,
            };
            statics.push((field.name.clone(), field.kind(), bits));
        }
        let (mut lineage, mut instance_fields) = (class.lineage()?, Vec::new());
        if class.is_array()? {
            // The JVM's superclass of an array can be another array, and the format's is `Object`.
            lineage.drain(1..lineage.len().max(2) - 1);
        } else {
            let resolved = in_dump(class.resolved_references()).non_null();
            statics.extend(resolved.map(|array| (RESOLVED_REFERENCES.into(), b'L', array.0)));
        }
        // An instance's record has the class's own fields, and then those of each superclass.
        for declaring in &lineage {
            instance_fields.extend(visible(&declaring.fields()?, false).map(|field| {
                (field.entry.offset, if field.kind() == b'L' { 0 } else { basic_type(field.kind()).1 as u8 })
            }));
        }
        let loader = class.loader()?.object()?;
        let domain = mirror.reference("protectionDomain").or_else(|_| mirror.reference("protection_domain"));
        Ok(Some(Self {
            id,
            name: class.symbol()?,
            shape,
            superclass: lineage.get(1).map(|superclass| superclass.address).unwrap_or_default(),
            holders: [Ok(loader), mirror.reference("signers"), domain].map(in_dump),
            is_boot: loader.is_none(),
            statics,
            own_fields: visible(&fields, false).map(|field| (field.name.clone(), field.kind())).collect(),
            instance_fields,
        }))
    }
}

impl Catalog {
    /// Reads each class, and writes its name and those of its fields.
    pub fn load(heap: &Heap, set: &ObjectSet, instance_counts: &[u64], records: &mut Records) -> Result<Self> {
        let classes: Vec<(Addr, bool)> =
            heap.classes().zip(instance_counts).map(|(class, &instances)| (class.address, instances > 0)).collect();
        let mut catalog = Self::default();
        for batch in classes.chunks(BATCH) {
            let parts = heap.vm.in_parts(batch, |vm, classes| {
                let describe = |&(address, has_instances): &(Addr, bool)| {
                    let described = Described::read(vm.class_at(address), has_instances, set);
                    vm.salvage(described, || format!("class {address:?} and its instances are left out")).flatten()
                };
                classes.iter().map(describe).collect::<Vec<_>>()
            });
            heap.vm.check_held()?;
            for (&(address, has_instances), class) in batch.iter().zip(parts.into_iter().flatten()) {
                let plan = class.map(|class| catalog.add(address, has_instances, class, records)).transpose()?;
                catalog.plans.by_class.push(plan.unwrap_or_default());
            }
        }
        Ok(catalog)
    }

    fn add(&mut self, address: Addr, has_instances: bool, class: Described, records: &mut Records) -> Result<Plan> {
        let (id, name, serial) = (class.id, records.string(&class.name)?, self.classes.len() as u32 + 1);
        records.top_level(tag::LOAD_CLASS, |record| record.u32(serial).id(id).u32(NO_TRACE).id(name))?;
        self.classes.insert(address, (id, serial));
        self.plans.class_ids.insert(id);

        let value_bytes =
            class.instance_fields.iter().map(|&(_, bytes)| if bytes == 0 { 8 } else { bytes as u32 }).sum();
        let ([loader, signers, domain], start, body) = (class.holders, self.bodies.len(), &mut self.bodies);
        body.id(id).u32(NO_TRACE).id(Addr::NULL).id(loader).id(signers).id(domain).id(Addr::NULL).id(Addr::NULL);
        body.u32(value_bytes).u16(0).u16(class.statics.len() as u16);
        for (name, kind, bits) in class.statics {
            let (type_number, bytes) = basic_type(kind);
            body.id(records.string(name.as_bytes())?).u8(type_number).raw(&bits.to_be_bytes()[8 - bytes..]);
        }
        body.u16(class.own_fields.len() as u16);
        for (name, kind) in class.own_fields {
            body.id(records.string(name.as_bytes())?).u8(basic_type(kind).0);
        }
        self.waiting.push(Waiting {
            id,
            body: start..body.len(),
            superclass: class.superclass,
            is_sticky: class.is_boot,
        });

        let first = self.plans.fields.len() as u32;
        self.plans.fields.extend(class.instance_fields.into_iter().filter(|_| has_instances));
        Ok(match class.shape {
            Shape::Array { header, element, .. } => Plan::Array { id, header, element },
            Shape::Instance { .. } => Plan::Instance { id, fields: first..self.plans.fields.len() as u32, value_bytes },
        })
    }

    /// Writes the record of each class.
    pub fn dump(mut self, records: &mut Records) -> Result<Plans> {
        for class in self.waiting {
            let (superclass, _) = self.classes.get(&class.superclass).copied().unwrap_or_default();
            let body = &mut self.bodies[class.body];
            body[SUPERCLASS_OFFSET..][..8].copy_from_slice(&superclass.0.to_be_bytes());
            records.in_segment(tag::CLASS_DUMP, |record| record.raw(body))?;
            if class.is_sticky {
                records.in_segment(tag::ROOT_STICKY_CLASS, |record| record.id(class.id))?;
            }
        }
        Ok(self.plans)
    }
}
