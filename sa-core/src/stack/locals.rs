//! The arguments and local variables of a frame.

use super::Stacks;
use super::debug_info::{Definition, Described};
use super::frame::{Activation, Frame};
use super::site::Site;
use super::walk::SlotTypes;
use crate::memory::{Addr, Fault, MemoryExt, Read};
use crate::vm::bytecode::Opcodes;
use crate::vm::code::Blob;
use crate::vm::{Class, Field, Method, Shape, Value};

// Kinds of location, which have the same numbers in every release.
const OOP: u32 = 2;
const LONG: u32 = 4;
const FLOAT_IN_DOUBLE: u32 = 5;
const DOUBLE: u32 = 6;
/// Scalar-replaced objects can refer to each other in a cycle, so each divides its allowance among its fields, and
/// one that gets none has no values. That gives three levels, or fewer if the objects are large.
const ALLOWANCE: usize = MIN_SHARES * MIN_SHARES;
const MIN_SHARES: usize = 16;

/// What a local variable holds.
#[derive(Clone)]
pub enum LocalValue<'s> {
    /// The compiler has dropped the value, or the frame was between two described instructions.
    Unavailable,
    /// A primitive, null, or an object in the heap.
    Known(Value<'s>),
    /// An object that the compiler has taken apart and never allocated.
    Replaced(Replaced<'s>),
}

/// A scalar-replaced object.
#[derive(Clone)]
pub struct Replaced<'s> {
    /// Identifies the object within its physical frame.
    pub id: u32,
    /// Its class.
    pub class: Class<'s>,
    /// Each field with its value, or each element of an array with no field.
    pub values: Vec<(Option<Field>, LocalValue<'s>)>,
}

/// An argument or a local variable.
#[derive(Clone)]
pub struct Local<'s> {
    /// The name from the class file, or else `this`, `arg0`, `arg1` and so on, or `local` with the slot.
    pub name: String,
    /// The descriptor.
    pub descriptor: String,
    /// The value.
    pub value: LocalValue<'s>,
}

impl<'s> Stacks<'s> {
    pub(crate) fn opcodes(&self) -> Read<&Opcodes> {
        self.opcodes.get_or_init(|| Opcodes::read(&self.code)).as_ref().map_err(|fault| *fault)
    }

    pub(super) fn types_at(&self, method: Method, bci: u32) -> SlotTypes {
        let analyse = || Ok(method.slot_types(bci, self.opcodes()?)?.into());
        self.slot_types.borrow_mut().entry((method.address, bci)).or_insert_with(analyse).clone()
    }

    /// The variables that are in scope. Without a table of them in the class file, the bytecodes give their types.
    pub fn locals(&self, activation: &Activation<'_, 's>) -> Read<Vec<Local<'s>>> {
        let Activation { method, bci, .. } = *activation;
        let table = method.local_variables()?;
        let mut variables: Vec<(u16, String, String)> = table
            .iter()
            .filter(|variable| variable.scope.contains(&bci))
            .map(|variable| (variable.slot, variable.name.clone(), variable.descriptor.clone()))
            .collect();
        if table.is_empty() {
            let (types, has_receiver) = (self.types_at(method, bci).unwrap_or_default(), !method.is_static()?);
            variables.extend(method.parameters()?.into_iter().enumerate().map(|(index, (slot, descriptor))| {
                (
                    slot,
                    index.checked_sub(has_receiver.into()).map_or("this".into(), |number| format!("arg{number}")),
                    descriptor,
                )
            }));
            let others =
                (0..=u16::MAX).zip(types.iter()).skip(method.parameter_slots()?.into()).filter(|(_, kind)| **kind != 0);
            variables.extend(others.map(|(slot, &kind)| {
                (
                    slot,
                    format!("local{slot}"),
                    if kind == b'L' { "Ljava/lang/Object;".into() } else { char::from(kind).into() },
                )
            }));
        }
        variables.sort();
        let local = |(slot, name, descriptor): (u16, String, String)| {
            let value = self
                .local_value(activation, slot, descriptor.bytes().next().unwrap_or(b'L'))
                .unwrap_or(LocalValue::Unavailable);
            Local { name, descriptor, value }
        };
        Ok(variables.into_iter().map(local).collect())
    }

    /// The value in one slot, taken as the type whose descriptor starts with `kind`.
    pub fn local_value(&self, activation: &Activation<'_, 's>, slot: u16, kind: u8) -> Read<LocalValue<'s>> {
        let frame = activation.frame;
        let kind = if kind == b'[' { b'L' } else { kind };
        // A long or a double takes two slots, and its bits are in the second.
        let index = usize::from(slot) + usize::from(matches!(kind, b'J' | b'D'));
        match (&*frame.site, activation.scope) {
            (Site::Interpreter, _) if index < activation.method.local_slots()?.into() => {
                let is_reference = self
                    .types_at(activation.method, activation.bci)
                    .map_or(kind == b'L', |types| types.get(index) == Some(&b'L'));
                let bits = self.vm.memory.u64(self.local_slot(frame, index)?)?;
                Ok(match (kind == b'L', is_reference) {
                    (true, true) => LocalValue::Known(Value::Reference(self.object_in_slot(frame.encoding, bits)?)),
                    (false, false) => LocalValue::Known(Value::from_bits(kind, bits)),
                    _ => LocalValue::Unavailable,
                })
            }
            (Site::Compiled { blob, objects, .. }, Some(scope)) if !frame.is_approximate => {
                let mut info = self.debug_info(blob)?;
                info.values(*objects)?;
                let values = info.values(scope.raw.locals)?;
                values.get(index).map_or(Ok(LocalValue::Unavailable), |value| {
                    self.resolve(frame, blob, &info.definitions, value, kind, ALLOWANCE)
                })
            }
            _ => Ok(LocalValue::Unavailable),
        }
    }

    /// The scalar-replaced object with this [`Replaced::id`], for one that was nested too deeply to have its values.
    pub fn replaced_object(&self, frame: &Frame<'s>, id: u32) -> Read<Replaced<'s>> {
        let invalid = Fault::Invalid(frame.at.pc, "scalar-replaced object");
        let Site::Compiled { blob, objects, .. } = &*frame.site else { return Err(invalid) };
        let mut info = self.debug_info(blob)?;
        info.values(*objects)?;
        match self.replaced(frame, blob, &info.definitions, id, ALLOWANCE)? {
            LocalValue::Replaced(object) => Ok(object),
            _ => Err(invalid),
        }
    }

    pub(super) fn local_slot(&self, frame: &Frame, index: usize) -> Read<Addr> {
        Ok(self.interpreter_slot(frame.at.fp, self.code.layout.frame.locals)?.words(-(index as i64)))
    }

    /// Reads a described value of type `kind`. With no `allowance`, a replaced object has only its class.
    pub(super) fn resolve(
        &self,
        frame: &Frame,
        blob: &Blob,
        definitions: &[(u32, Definition)],
        value: &Described,
        kind: u8,
        allowance: usize,
    ) -> Read<LocalValue<'s>> {
        let reference =
            |object| if kind == b'L' { LocalValue::Known(Value::Reference(object)) } else { LocalValue::Unavailable };
        let primitive =
            |bits| if kind == b'L' { LocalValue::Unavailable } else { LocalValue::Known(Value::from_bits(kind, bits)) };
        Ok(match *value {
            Described::Dead => LocalValue::Unavailable,
            Described::Constant(bits) => primitive(bits),
            Described::ConstantObject(0) => reference(None),
            Described::ConstantObject(index) => {
                reference(self.vm.object_in_root(blob.section(blob.layout.oops[0])?.words(i64::from(index) - 1))?)
            }
            Described::At { place, kind: location } => {
                let bits = self.bits_at(frame, place)?;
                match location {
                    OOP => reference(self.object_in_slot(frame.encoding, bits)?),
                    _ if location == blob.layout.narrow_oop_location => {
                        reference(self.object_in_slot(super::frame::Encoding::Narrow, bits)?)
                    }
                    FLOAT_IN_DOUBLE => primitive((f64::from_bits(bits) as f32).to_bits().into()),
                    _ => primitive(bits),
                }
            }
            Described::Replaced(id) => self.replaced(frame, blob, definitions, id, allowance)?,
        })
    }

    fn replaced(
        &self,
        frame: &Frame,
        blob: &Blob,
        definitions: &[(u32, Definition)],
        mut id: u32,
        allowance: usize,
    ) -> Read<LocalValue<'s>> {
        let invalid = Fault::Invalid(frame.at.pc, "scalar-replaced object");
        let defined = |id: u32| {
            definitions.iter().find(|(known, _)| *known == id).map(|(_, definition)| definition).ok_or(invalid)
        };
        let plain = |value: &Described, kind: u8| match value {
            Described::Replaced(_) => Err(invalid),
            _ => {
                if let LocalValue::Known(value) = self.resolve(frame, blob, definitions, value, kind, 0)? {
                    Ok(value)
                } else {
                    Err(invalid)
                }
            }
        };
        if let Definition::Merge { selector, pointer, candidates } = defined(id)? {
            match usize::try_from(plain(selector, b'I')?.integer().ok_or(invalid)?)
                .ok()
                .map(|index| candidates.get(index))
            {
                Some(Some(Described::Replaced(chosen))) => id = *chosen,
                Some(_) => return Err(invalid),
                None => return plain(pointer, b'L').map(LocalValue::Known),
            }
        }
        let Definition::Object { mirror, fields } = defined(id)? else { return Err(invalid) };
        let class = plain(mirror, b'L')?.object().ok_or(invalid)?.mirrored_class()?.ok_or(invalid)?;
        let (mut values, share) = (Vec::new(), allowance / fields.len().max(MIN_SHARES));
        let mut described = fields.iter().peekable();
        let mut declared = replaced_fields(class, fields.len())?;
        while let Some((first, (field, kind))) = described.next().filter(|_| allowance > 0).zip(declared.next()) {
            // The bits of a long or a double follow a placeholder.
            let is_wide = |next: &&Described| {
                matches!(kind, b'J' | b'D')
                    && matches!(next, Described::Constant(_) | Described::At { kind: LONG | DOUBLE, .. })
            };
            let value = described.next_if(is_wide).unwrap_or(first);
            values.push((
                field,
                self.resolve(frame, blob, definitions, value, kind, share).unwrap_or(LocalValue::Unavailable),
            ));
        }
        Ok(LocalValue::Replaced(Replaced { id, class, values }))
    }
}

/// The fields and their kinds in the order of the debug information, which has `entries` values for them.
fn replaced_fields(class: Class, entries: usize) -> Read<Box<dyn Iterator<Item = (Option<Field>, u8)>>> {
    if let Shape::Array { element, .. } = class.shape()? {
        return Ok(Box::new(std::iter::repeat((None, element))));
    }
    let mut fields = Vec::new();
    for declaring in class.lineage()?.into_iter().rev() {
        fields.extend(declaring.fields()?.iter().filter(|field| !field.is_static()).cloned());
    }
    // Only some compilers describe the fields that the JVM has injected, such as the flags of a string.
    if fields.iter().map(|field| 1 + usize::from(matches!(field.kind(), b'J' | b'D'))).sum::<usize>() > entries {
        fields.retain(|field| !field.entry.is_injected);
    }
    if class.vm.layout.code.get()?.replaced_fields_by_offset {
        fields.sort_by_key(Field::offset);
    }
    Ok(Box::new(fields.into_iter().map(|field| (field.kind(), field)).map(|(kind, field)| (Some(field), kind))))
}
