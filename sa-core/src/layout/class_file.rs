//! What is needed to turn a loaded class back into a class file.

use super::class::ARRAY_POINTER_DATA;
use super::probe::Probe;
use crate::memory::Read;

/// The fields of `Annotations`, which only JDK 22 and later export.
pub mod annotations {
    pub const CLASS: u64 = 0;
    pub const FIELDS: u64 = 8;
    pub const CLASS_TYPES: u64 = 16;
    pub const FIELD_TYPES: u64 = 24;
}

/// The fields of `RecordComponent` that have not moved.
pub mod component {
    pub const ANNOTATIONS: u64 = 0;
    pub const TYPE_ANNOTATIONS: u64 = 8;
    pub const NAME: u64 = 16;
    pub const DESCRIPTOR: u64 = 18;
}

/// The tag that a class file has for one of the JVM's own, which say that an entry is unresolved or has failed.
pub fn standard_tag(tag: u8) -> u8 {
    match tag {
        100 | 103 => 7,
        104 => 15,
        105 => 16,
        106 => 17,
        _ => tag,
    }
}

/// A table in a constant pool's cache. A rewritten instruction names an entry, which knows the pool's index.
#[derive(Debug, Clone, Copy)]
pub struct CacheTable {
    /// The cache's pointer to an array, or none if the entries follow the cache itself.
    pub array: Option<u64>,
    pub first_entry: u64,
    pub entry_size: u64,
    pub pool_index: u64,
}

#[derive(Debug, Clone, Copy)]
pub struct Nests {
    pub members: u64,
    pub host_index: u64,
}

#[derive(Debug, Clone, Copy)]
pub struct Records {
    pub components: u64,
    pub generic_signature: u64,
}

#[derive(Debug, Clone, Copy)]
pub struct Breakpoints {
    pub first: u64,
    pub next: u64,
    pub opcode: u64,
    pub bci: u64,
    pub name_index: u64,
    pub signature_index: u64,
}

#[derive(Debug, Clone, Copy)]
pub struct ClassFiles {
    pub tags: u64,
    pub bootstrap_methods: u64,
    /// Whether a class entry holds the index of its name. Before JDK 10 it holds a pointer to the name or the class.
    pub class_entry_has_index: bool,
    /// The map from resolved references to the pool's indexes, and whether the cache holds it rather than the pool.
    pub reference_map: (bool, u64),
    pub field_cache: CacheTable,
    pub method_cache: CacheTable,
    pub call_site_cache: CacheTable,
    /// The state from which a class is a real one, and not half parsed or a by-product of redefinition.
    pub loaded: i64,
    pub minor_version: u64,
    pub major_version: u64,
    pub annotations: u64,
    pub inner_classes: u64,
    pub debug_extension: u64,
    pub method_order: u64,
    pub nests: Option<Nests>,
    pub records: Option<Records>,
    pub permitted_subclasses: Option<u64>,
    pub breakpoints: Breakpoints,
    pub max_stack: u64,
    pub stack_map: u64,
}

impl ClassFiles {
    pub fn resolve(probe: Probe) -> Read<Self> {
        // JDK 21 and 22 moved the cache's entries into one array for each kind.
        let table = |array: &'static str, entry: &'static str, pool_index: &'static str| -> Read<CacheTable> {
            Ok(match probe.offset(array) {
                Ok(array) => CacheTable {
                    array: Some(array),
                    first_entry: ARRAY_POINTER_DATA,
                    entry_size: probe.size(entry)?,
                    pool_index: probe.offset(pool_index)?,
                },
                Err(_) => CacheTable {
                    array: None,
                    first_entry: probe.size("ConstantPoolCache")?,
                    entry_size: probe.size("ConstantPoolCacheEntry")?,
                    pool_index: probe.offset("ConstantPoolCacheEntry::_indices")?,
                },
            })
        };
        // The fields for nests, sealed classes and records were added between these two.
        let inner_classes = probe.offset("InstanceKlass::_inner_classes")?;
        let debug_extension = probe.offset("InstanceKlass::_source_debug_extension")?;
        let added_words = (debug_extension.saturating_sub(inner_classes) / 8).saturating_sub(1);
        // The host's index started beside the members, and later joined the other 16-bit fields.
        let host_index = probe.offset("InstanceKlass::_nest_host_index").or_else(|_| {
            let shorts = probe.near("InstanceKlass::_itable_len", 4)?;
            let has_moved = probe.offset("InstanceKlass::_static_oop_field_count")? == shorts + 4;
            Read::Ok(if has_moved { shorts } else { inner_classes + 16 })
        })?;
        Ok(Self {
            tags: probe.offset("ConstantPool::_tags")?,
            bootstrap_methods: probe.offset("ConstantPool::_operands")?,
            class_entry_has_index: probe.has("ConstantPool::_resolved_klasses"),
            reference_map: (
                probe.has("ConstantPoolCache::_reference_map"),
                probe.offset("ConstantPoolCache::_reference_map | ConstantPool::_reference_map")?,
            ),
            field_cache: table(
                "ConstantPoolCache::_resolved_field_entries",
                "ResolvedFieldEntry",
                "ResolvedFieldEntry::_cpool_index",
            )?,
            method_cache: table(
                "ConstantPoolCache::_resolved_method_entries",
                "ResolvedMethodEntry",
                "ResolvedMethodEntry::_cpool_index",
            )?,
            call_site_cache: table(
                "ConstantPoolCache::_resolved_indy_entries",
                "ResolvedIndyEntry",
                "ResolvedIndyEntry::_cpool_index",
            )?,
            loaded: probe.constant("InstanceKlass::loaded")?,
            minor_version: probe.offset("ConstantPool::_minor_version | InstanceKlass::_minor_version")?,
            major_version: probe.offset("ConstantPool::_major_version | InstanceKlass::_major_version")?,
            annotations: probe.offset("InstanceKlass::_annotations")?,
            inner_classes,
            debug_extension,
            method_order: probe.offset("InstanceKlass::_method_ordering")?,
            nests: (added_words >= 3).then_some(Nests { members: inner_classes + 8, host_index }),
            records: (added_words >= 4).then(|| Records {
                components: debug_extension - 8,
                // JDK 23 dropped a count that stood before it.
                generic_signature: if probe.release >= 23 { 20 } else { 22 },
            }),
            permitted_subclasses: (added_words >= 4 && probe.release >= 15).then(|| debug_extension - 16),
            breakpoints: Breakpoints {
                first: probe.offset("InstanceKlass::_breakpoints")?,
                next: probe.offset("BreakpointInfo::_next")?,
                opcode: probe.offset("BreakpointInfo::_orig_bytecode")?,
                bci: probe.offset("BreakpointInfo::_bci")?,
                name_index: probe.offset("BreakpointInfo::_name_index")?,
                signature_index: probe.offset("BreakpointInfo::_signature_index")?,
            },
            max_stack: probe.offset("ConstMethod::_max_stack")?,
            stack_map: probe.offset("ConstMethod::_stackmap_data")?,
        })
    }
}
