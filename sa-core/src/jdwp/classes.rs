//! The command sets `ReferenceType`, `ClassType`, `ClassLoaderReference` and `ClassObjectReference`.
//!
//! A type's id is the address of its `Klass`. A primitive type has none, and goes by its mirror's address.

use super::Debuggee;
use super::methods::declared_methods;
use super::objects::limit;
use super::packet::{Answer, Code, Input, Reply, require};
use super::values::id_of;
use crate::memory::{Addr, Fault, MemoryExt, Read};
use crate::reach::Selection;
use crate::vm::{Class, Field, Object, Primitive, Snapshot};
use rustc_hash::{FxHashMap, FxHashSet};

// The tags of types.
const CLASS: u8 = 1;
const INTERFACE: u8 = 2;
const ARRAY: u8 = 3;
// The bits of a class's status.
const VERIFIED_AND_PREPARED: i32 = 3;
const INITIALIZED: i32 = 4;
const FAILED: i32 = 8;
const ACC_SUPER: u16 = 0x20;
const ACC_SYNTHETIC: u16 = 0x1000;
const PUBLIC_FINAL_ABSTRACT: i32 = 0x411;
/// The bits by which the protocol marks a synthetic member.
const SYNTHETIC: i32 = -1 << 28;
/// No real chain of loaders is this long, and a damaged one may be a cycle.
const MAX_PARENTS: usize = 1000;

/// The loaded classes. Only an id that is among them is followed.
pub(super) struct Classes<'s> {
    all: Vec<Class<'s>>,
    numbers: FxHashMap<Addr, usize>,
    /// The classes that a debugger is told about: those that are prepared, and array types.
    prepared: Vec<(String, Class<'s>)>,
}

impl<'s> Classes<'s> {
    pub fn read(vm: &'s Snapshot<'s>) -> Self {
        let all: Vec<Class> = vm.classes().collect();
        let describe = |class: Class<'s>| -> Read<_> {
            // One class that cannot be described would otherwise fail every list of classes.
            class.is_linked()?.then(|| class.generic_signature().and(signature(class))).transpose()
        };
        let prepared = all
            .iter()
            .filter_map(|&class| Some((vm.salvage(describe(class), || "some classes are lost".into())??, class)));
        Self {
            numbers: all.iter().enumerate().map(|(number, class)| (class.address, number)).collect(),
            prepared: prepared.collect(),
            all,
        }
    }

    pub fn prepared(&self) -> impl Iterator<Item = Class<'s>> {
        self.prepared.iter().map(|&(_, class)| class)
    }

    pub fn with_signature(&self, signature: &str) -> impl Iterator<Item = Class<'s>> {
        self.prepared.iter().filter(move |(own, _)| own == signature).map(|&(_, class)| class)
    }

    fn number(&self, id: u64) -> Answer<usize> {
        Ok(*self.numbers.get(&Addr(id)).ok_or(Code::InvalidClass)?)
    }

    pub fn get(&self, id: u64) -> Answer<Class<'s>> {
        Ok(self.all[self.number(id)?])
    }

    /// A field's id names its class too, since a debugger asks for inherited fields by their ids alone.
    fn field_id(&self, class: Class, index: usize) -> Answer<u64> {
        Ok((self.number(class.address.0)? as u64 + 1) << 32 | index as u64)
    }

    /// The field with this id, and the class that declares it.
    pub fn field(&self, id: u64) -> Answer<(Class<'s>, Field)> {
        let class = *self.all.get(((id >> 32) as usize).wrapping_sub(1)).ok_or(Code::InvalidField)?;
        let field = class.fields()?.get(id as u32 as usize).filter(|field| !field.entry.is_injected).cloned();
        Ok((class, field.ok_or(Code::InvalidField)?))
    }
}

/// The JNI signature, such as `Ljava/lang/String;`. A hidden class has a dot before its suffix.
pub(super) fn signature(class: Class) -> Read<String> {
    let is_hidden = memchr::memmem::find(&class.symbol()?, b"+0x").is_some();
    let letter = |letter| match letter {
        '.' => '/',
        '/' if is_hidden => '.',
        other => other,
    };
    let name: String = class.name()?.chars().map(letter).collect();
    Ok(if class.is_array()? { name } else { format!("L{name};") })
}

pub(super) fn status(class: Class) -> Read<i32> {
    if class.is_array()? || !class.is_linked()? {
        return Ok(0);
    }
    let layout = &class.vm.layout.class;
    Ok(VERIFIED_AND_PREPARED
        | match layout.init_state.of(&class.vm.memory, class.address)?.cmp(&layout.fully_initialized) {
            std::cmp::Ordering::Less => 0,
            std::cmp::Ordering::Equal => INITIALIZED,
            std::cmp::Ordering::Greater => FAILED,
        })
}

fn member_modifiers(flags: u16) -> i32 {
    i32::from(flags) | if flags & ACC_SYNTHETIC != 0 { SYNTHETIC } else { 0 }
}

fn mirror(class: Class) -> Read<Object> {
    class.mirror()?.ok_or(Fault::Invalid(class.address, "class mirror"))
}

/// Whether `inner` names a member or a local class of the class `outer`, and not an anonymous one.
fn is_nested(outer: &str, inner: &str) -> bool {
    let own = inner.strip_prefix(outer.trim_end_matches(';')).and_then(|rest| rest.strip_prefix('$'));
    own.is_some_and(|own| !own.contains('$') && own.trim_start_matches(|letter: char| letter.is_ascii_digit()) != ";")
}

impl Reply {
    /// Writes a type's tag and id.
    pub(super) fn class(&mut self, class: Class) -> Read<&mut Self> {
        let tag = match (class.is_array()?, class.is_interface()?) {
            (true, _) => ARRAY,
            (_, true) => INTERFACE,
            _ => CLASS,
        };
        Ok(self.byte(tag).id(class.address.0))
    }
}

impl<'s> Debuggee<'s> {
    pub(super) fn reference_type(&self, number: u8, input: &mut Input, reply: &mut Reply) -> Answer {
        let id = input.id()?;
        let Ok(class) = self.classes.get(id) else { return self.primitive_type(id, number, reply) };
        match number {
            // Signature
            1 => reply.string(&signature(class)?).done(),
            // ClassLoader
            2 => reply.id(id_of(class.loader()?.object()?)).done(),
            // Modifiers
            3 => {
                let declared = match self.layout.class_modifiers {
                    Some(offset) => self.vm.memory.u16(class.address + offset)?,
                    None => mirror(class)?.integer("modifiers")? as u16,
                };
                reply.int((declared | class.access_flags()? & ACC_SUPER).into()).done()
            }
            // Fields, FieldsWithGeneric
            4 | 14 => self.fields(class, number == 14, reply),
            // Methods, MethodsWithGeneric
            5 | 15 => reply.list(declared_methods(class)?, |reply, method| {
                reply.id(method.address.0).string(&method.name()?).string(&method.descriptor()?);
                if number == 15 {
                    reply.string(&method.generic_signature()?.unwrap_or_default());
                }
                reply.int(member_modifiers(method.access_flags()?)).done()
            }),
            // GetValues
            6 => reply.list(0..input.count()?, |reply, _| {
                let (declaring, field) = self.classes.field(input.id()?)?;
                require(field.is_static(), Code::InvalidField)?;
                self.write_value(reply, mirror(declaring)?.value_of(&field)?)
            }),
            // SourceFile
            7 => reply.string(&class.source_file()?.ok_or(Code::AbsentInformation)?).done(),
            // NestedTypes
            8 => {
                let (outer, loader) = (signature(class)?, class.loader()?.address);
                let nested = self.classes.prepared.iter().filter(|(inner, class)| {
                    is_nested(&outer, inner) && class.loader().is_ok_and(|own| own.address == loader)
                });
                reply.list(nested, |reply, &(_, class)| reply.class(class)?.done())
            }
            // Status
            9 => reply.int(status(class)?).done(),
            // Interfaces
            10 => reply.ids(class.interfaces()?.into_iter().map(|interface| interface.address.0)),
            // ClassObject
            11 => reply.id(mirror(class)?.address.0).done(),
            // SourceDebugExtension
            12 => {
                let offset = self.layout.source_debug_extension.ok_or(Code::NotImplemented)?;
                require(!class.is_array()?, Code::AbsentInformation)?;
                let text = self.vm.memory.c_bytes(class.pointer(offset)?.non_null().ok_or(Code::AbsentInformation)?)?;
                reply.string(&simd_cesu8::mutf8::decode_lossy(&text)).done()
            }
            // SignatureWithGeneric
            13 => reply.string(&signature(class)?).string(&class.generic_signature()?.unwrap_or_default()).done(),
            // Instances
            16 => {
                let found = self.heap()?.instances(Selection::Live, limit(input)?, |other| Ok(other == class))?;
                reply.list(found, |reply, object| self.write_object(reply, Some(object)))
            }
            // ClassFileVersion
            17 => {
                require(!class.is_array()?, Code::AbsentInformation)?;
                let (major, minor) = self.layout.class_version.ok_or(Code::AbsentInformation)?;
                reply.int(class.class_file_value(major)?.into()).int(class.class_file_value(minor)?.into()).done()
            }
            // Module
            19 if self.vm.layout.style.modules => reply.id(id_of(mirror(class)?.reference("module")?)).done(),
            _ => Err(Code::NotImplemented.into()),
        }
    }

    fn fields(&self, class: Class, with_generic: bool, reply: &mut Reply) -> Answer {
        let fields = class.fields()?;
        reply.list(fields.iter().enumerate().filter(|(_, field)| !field.entry.is_injected), |reply, (index, field)| {
            reply.id(self.classes.field_id(class, index)?).string(&field.name).string(&field.descriptor);
            if with_generic {
                reply.string(&match field.entry.generic_index {
                    0 => String::new(),
                    generic => self.vm.symbol(self.vm.pool_symbol(class.constants()?, generic)?)?,
                });
            }
            reply.int(member_modifiers(field.entry.access_flags)).done()
        })
    }

    /// The signature of the primitive type whose mirror is `id`. Only its wrapper class says which one that is.
    fn primitive_signature(&self, id: u64) -> Answer<&'static str> {
        let mirror = self.instance_of(id, "java/lang/Class", Code::InvalidClass).map_err(|_| Code::InvalidClass)?;
        let wraps = |wrapper: &str| {
            self.vm
                .boot_class(&format!("java/lang/{wrapper}"))
                .and_then(|class| class.static_value("TYPE").ok()?.object())
                == Some(mirror)
        };
        Ok(Primitive::ALL.into_iter().find(|primitive| wraps(primitive.wrapper)).ok_or(Code::InvalidClass)?.letter)
    }

    /// The commands of [`Self::reference_type`], for a type with no members and no class file.
    fn primitive_type(&self, id: u64, number: u8, reply: &mut Reply) -> Answer {
        let signature = self.primitive_signature(id)?;
        match number {
            1 => reply.string(signature).done(),
            2 => reply.id(0).done(),
            3 => reply.int(PUBLIC_FINAL_ABSTRACT).done(),
            4 | 5 | 8..=10 | 14..=16 => reply.int(0).done(),
            7 | 12 | 17 => Err(Code::AbsentInformation.into()),
            11 => reply.id(id).done(),
            13 => reply.string(signature).string("").done(),
            _ => Err(Code::InvalidClass.into()),
        }
    }

    pub(super) fn class_type(&self, number: u8, input: &mut Input, reply: &mut Reply) -> Answer {
        // Superclass
        require(number == 1, Code::NotImplemented)?;
        let id = input.id()?;
        let superclass = match self.classes.get(id) {
            Ok(class) if class.is_interface()? => None,
            Ok(class) if class.is_array()? => class.lineage()?.pop(),
            Ok(class) => class.superclass()?,
            Err(_) => self.primitive_signature(id).map(|_| None)?,
        };
        reply.id(superclass.map_or(0, |class| class.address.0)).done()
    }

    pub(super) fn class_object_reference(&self, number: u8, input: &mut Input, reply: &mut Reply) -> Answer {
        // ReflectedType
        require(number == 1, Code::NotImplemented)?;
        let mirror = self.instance_of(input.id()?, "java/lang/Class", Code::InvalidObject)?;
        match mirror.mirrored_class()? {
            Some(class) => reply.class(class)?.done(),
            None => reply.byte(CLASS).id(mirror.address.0).done(),
        }
    }

    /// The JVM's record of the classes that a loader has asked for is not exported, so the answer has all that the
    /// loader and its parents define. Where names clash, the nearest loader's class counts.
    pub(super) fn class_loader_reference(&self, number: u8, input: &mut Input, reply: &mut Reply) -> Answer {
        // VisibleClasses
        require(number == 1, Code::NotImplemented)?;
        let mut chain = vec![Some(self.instance_of(input.id()?, "java/lang/ClassLoader", Code::InvalidClassLoader)?)];
        while let Some(&Some(loader)) = chain.last().filter(|_| chain.len() < MAX_PARENTS) {
            chain.push(loader.reference("parent")?);
        }
        let mut visible = Vec::new();
        for (signature, class) in &self.classes.prepared {
            let loader = class.loader()?.object()?;
            visible.extend(chain.iter().position(|&link| link == loader).map(|distance| (distance, signature, *class)));
        }
        visible.sort_by_key(|&(distance, ..)| distance);
        let mut seen = FxHashSet::default();
        visible.retain(|&(_, signature, _)| seen.insert(signature));
        reply.list(visible, |reply, (.., class)| reply.class(class)?.done())
    }
}

#[cfg(test)]
mod tests {
    use super::is_nested;

    #[test]
    fn only_named_classes_one_level_down_are_nested() {
        let candidates = ["La/B$C;", "La/B$1Local;", "La/B$1;", "La/B$C$D;", "La/BC;", "La/B;", "La/B$$Lambda.0x1;"];
        assert_eq!(candidates.map(|inner| is_nested("La/B;", inner)), [true, true, false, false, false, false, false]);
    }
}
