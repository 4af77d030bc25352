//! Classes, their loaders, fields and methods.

use super::probe::{Int, OopField, Probe};
use crate::memory::{Addr, Read};

/// Where a generated accessor of reflection has its target's class, name and descriptor in its constant pool.
pub const ACCESSOR_TARGET: [u32; 3] = [5, 7, 8];

/// How an unnamed (VM-anonymous) class gets the end of its printed name. Hidden classes have theirs in the symbol.
#[derive(Debug, Clone, Copy)]
pub struct Anonymous {
    pub flags: u64,
    pub mask: u16,
    /// The mirror's identity hash before JDK 11, and the class's address from then on.
    pub uses_hash: bool,
}

#[derive(Debug, Clone, Copy)]
pub enum FieldTable {
    /// Groups of six 16-bit values.
    Groups { array: u64 },
    /// A stream of compressed integers, from JDK 21.
    Stream { array: u64 },
}

/// Where the index of the name of a class's source file, and the like, is kept.
#[derive(Debug, Clone, Copy)]
pub struct ClassFileInfo {
    pub is_in_constant_pool: bool,
    pub source_file: u64,
    pub generic_signature: u64,
}

#[derive(Debug, Clone, Copy)]
pub struct Classes {
    pub first_loader: Addr,
    pub loader_next: u64,
    pub loader_classes: u64,
    pub loader_object: OopField,
    /// A byte that is set if the loader data exists only for one anonymous or hidden class.
    pub loader_is_for_one_class: u64,
    pub next_in_loader: u64,
    pub loader: u64,
    pub name: u64,
    pub superclass: u64,
    pub first_subclass: u64,
    pub next_sibling: u64,
    pub layout_helper: u64,
    pub mirror: OopField,
    pub access_flags: u64,
    pub constants: u64,
    pub methods: u64,
    pub interfaces: u64,
    pub init_state: Int,
    pub init_thread: u64,
    pub linked: i64,
    pub being_initialized: i64,
    pub fully_initialized: i64,
    pub fields: FieldTable,
    pub anonymous: Option<Anonymous>,
    pub class_file: ClassFileInfo,
    /// The virtual table, the interface table and the map of reference fields follow an `InstanceKlass`.
    pub instance_class_size: u64,
    pub virtual_table_words: u64,
    pub interface_table_words: u64,
    pub reference_map_length: u64,
    /// A byte that is not zero for `java.lang.ref.Reference`'s subclasses.
    pub reference_kind: u64,
    pub constant_pool_size: u64,
    pub array_class_size: u64,
    pub pool_holder: u64,
    pub pool_length: u64,
    pub pool_cache: u64,
    /// In the constant pool's cache from JDK 10, and in the pool itself before.
    pub resolved_references: (bool, u64),
    pub symbol_length: u64,
    pub symbol_body: u64,
    pub vm_symbols: Addr,
    pub class_class: Addr,
    pub thread_class: Addr,
    pub string_class: Addr,
    pub system_class: Addr,
    /// Variables that hold the bounds of the class data sharing archive.
    pub archive_bounds: Option<(Addr, Addr)>,
}

/// `Array<T>` starts with a 32-bit length, and its elements are aligned to their size.
pub const ARRAY_SMALL_DATA: u64 = 4;
pub const ARRAY_POINTER_DATA: u64 = 8;

macro_rules! well_known {
    ($probe:ident, $name:literal) => {
        $probe.address(concat!(
            "vmClasses::_klasses[static_cast<int>(vmClassID::",
            $name,
            "_klass_knum)] | ",
            "SystemDictionary::_well_known_klasses[SystemDictionary::",
            $name,
            "_klass_knum]"
        ))
    };
}

impl Classes {
    pub(super) fn resolve(probe: Probe) -> Read<Self> {
        let anonymous =
            match probe.constant("InstanceKlass::_misc_is_anonymous | InstanceKlass::_misc_is_unsafe_anonymous") {
                Ok(mask) => Some((probe.offset("InstanceKlass::_misc_flags")?, mask as u16)),
                Err(_) if probe.release == 8 => Some((probe.near("InstanceKlass::_minor_version", -2)?, 8)),
                Err(_) => None,
            };
        let fields = match probe.offset("InstanceKlass::_fieldinfo_stream") {
            Ok(array) => FieldTable::Stream { array },
            Err(_) => FieldTable::Groups { array: probe.offset("InstanceKlass::_fields")? },
        };
        let loader_classes =
            probe.offset("ClassLoaderData::_klasses").or_else(|_| probe.near("ClassLoaderData::_next", -32))?;
        let one_class_flag = "ClassLoaderData::_has_class_mirror_holder | ClassLoaderData::_is_unsafe_anonymous | ClassLoaderData::_is_anonymous";
        Ok(Self {
            first_loader: probe.address("ClassLoaderDataGraph::_head")?,
            loader_next: probe.offset("ClassLoaderData::_next")?,
            loader_classes,
            loader_object: probe.oop("ClassLoaderData::_class_loader")?,
            loader_is_for_one_class: probe.offset(one_class_flag).unwrap_or(loader_classes.saturating_sub(6)),
            next_in_loader: probe.offset("Klass::_next_link").or_else(|_| probe.near("Klass::_next_sibling", 8))?,
            loader: probe.offset("InstanceKlass::_class_loader_data")?,
            name: probe.offset("Klass::_name")?,
            superclass: probe.offset("Klass::_super")?,
            first_subclass: probe.offset("Klass::_subklass")?,
            next_sibling: probe.offset("Klass::_next_sibling")?,
            layout_helper: probe.offset("Klass::_layout_helper")?,
            mirror: probe.oop("Klass::_java_mirror")?,
            access_flags: probe.offset("InstanceKlass::_access_flags")?,
            constants: probe.offset("InstanceKlass::_constants")?,
            methods: probe.offset("InstanceKlass::_methods")?,
            interfaces: probe.offset("InstanceKlass::_local_interfaces")?,
            init_state: probe.int("InstanceKlass::_init_state")?,
            init_thread: probe.offset("InstanceKlass::_init_thread")?,
            linked: probe.constant("InstanceKlass::linked")?,
            being_initialized: probe.constant("InstanceKlass::being_initialized")?,
            fully_initialized: probe.constant("InstanceKlass::fully_initialized")?,
            fields,
            anonymous: anonymous.map(|(flags, mask)| Anonymous { flags, mask, uses_hash: probe.release < 11 }),
            class_file: ClassFileInfo {
                is_in_constant_pool: probe.has("ConstantPool::_source_file_name_index"),
                source_file: probe
                    .offset("ConstantPool::_source_file_name_index | InstanceKlass::_source_file_name_index")?,
                generic_signature: probe
                    .offset("ConstantPool::_generic_signature_index | InstanceKlass::_generic_signature_index")?,
            },
            instance_class_size: probe.size("InstanceKlass")?,
            virtual_table_words: probe.offset("InstanceKlass::_vtable_len")?,
            interface_table_words: probe.offset("InstanceKlass::_itable_len")?,
            reference_map_length: probe.offset("InstanceKlass::_nonstatic_oop_map_size")?,
            reference_kind: probe.offset("InstanceKlass::_reference_type")?,
            constant_pool_size: probe.size("ConstantPool")?,
            array_class_size: probe.size("ObjArrayKlass")?,
            pool_holder: probe.offset("ConstantPool::_pool_holder")?,
            pool_length: probe.offset("ConstantPool::_length")?,
            pool_cache: probe.offset("ConstantPool::_cache")?,
            resolved_references: (
                probe.has("ConstantPoolCache::_resolved_references"),
                probe.offset("ConstantPoolCache::_resolved_references | ConstantPool::_resolved_references")?,
            ),
            symbol_length: probe.offset("Symbol::_length")?,
            symbol_body: probe.offset("Symbol::_body")?,
            vm_symbols: probe.address("Symbol::_vm_symbols[0] | vmSymbols::_symbols[0]")?,
            class_class: well_known!(probe, "Class")?,
            thread_class: well_known!(probe, "Thread")?,
            string_class: well_known!(probe, "String")?,
            system_class: well_known!(probe, "System")?,
            archive_bounds: probe
                .address("MetaspaceObj::_shared_metaspace_base")
                .ok()
                .zip(probe.address("MetaspaceObj::_shared_metaspace_top").ok()),
        })
    }
}

/// Bits of `ConstMethod::_flags`, which have kept their values through every renaming.
pub mod method_has {

    pub const LINES: u16 = 1;
    pub const CHECKED_EXCEPTIONS: u16 = 2;
    pub const LOCAL_VARIABLES: u16 = 4;
    pub const EXCEPTION_TABLE: u16 = 8;
    pub const GENERIC_SIGNATURE: u16 = 16;
    pub const PARAMETERS: u16 = 32;
    /// The JVM has made the method up to resolve default methods.
    pub const OVERPASS: u16 = 64;
    /// Method, parameter, type and default annotations.
    pub const ANNOTATIONS: [u16; 4] = [128, 256, 512, 1024];
}

#[derive(Debug, Clone, Copy)]
pub struct Methods {
    pub size: u64,
    pub const_method: u64,
    pub access_flags: u64,
    pub constants: u64,
    pub flags: u64,
    pub words: u64,
    pub code_size: u64,
    pub name_index: u64,
    pub signature_index: u64,
    pub max_locals: u64,
    pub parameter_slots: u64,
    /// The bytecodes follow the structure.
    pub bytecodes: u64,
    /// What is added to each byte of a compressed integer in line tables and debug information.
    pub integer_bias: u8,
    /// Whether the mark of a method that stack traces leave out is in the `ConstMethod`, its offset, and its bit.
    pub hidden: Option<(bool, u64, u16)>,
}

impl Methods {
    pub(super) fn resolve(probe: Probe) -> Read<Self> {
        Ok(Self {
            size: probe.size("Method")?,
            const_method: probe.offset("Method::_constMethod")?,
            access_flags: probe.offset("Method::_access_flags")?,
            constants: probe.offset("ConstMethod::_constants")?,
            flags: probe.offset("ConstMethod::_flags._flags | ConstMethod::_flags")?,
            words: probe.offset("ConstMethod::_constMethod_size")?,
            code_size: probe.offset("ConstMethod::_code_size")?,
            name_index: probe.offset("ConstMethod::_name_index")?,
            signature_index: probe.offset("ConstMethod::_signature_index")?,
            max_locals: probe.offset("ConstMethod::_max_locals")?,
            parameter_slots: probe.offset("ConstMethod::_size_of_parameters")?,
            bytecodes: probe.size("ConstMethod")?,
            // JDK 20 made the encoding free of zero bytes, and nothing in the tables says so.
            integer_bias: u8::from(probe.release >= 20),
            hidden: match (probe.offset("ConstMethod::_flags._flags"), probe.constant("Method::_hidden")) {
                (Ok(flags), _) => Some((true, flags, 1 << 12)),
                (_, Ok(bit)) => probe.offset("Method::_flags").ok().map(|flags| (false, flags, bit as u16)),
                _ => None,
            },
        })
    }
}
