//! The code cache, compiled methods, the interpreter and its frames.

use super::probe::{Int, Probe};
use crate::memory::{Addr, Memory, MemoryExt, Read};

/// Where a part of a code blob starts: at the blob or at a pointer in it, plus some of its integer fields.
#[derive(Debug, Clone, Copy)]
pub struct Section {
    pointer: Option<u64>,
    distances: [Option<Int>; 2],
}

impl Section {
    fn in_blob(probe: Probe, distance: &'static str) -> Read<Self> {
        Ok(Self { pointer: None, distances: [Some(probe.int(distance)?), None] })
    }

    fn at_pointer(probe: Probe, pointer: &'static str) -> Read<Self> {
        Ok(Self { pointer: Some(probe.offset(pointer)?), distances: [None; 2] })
    }

    fn plus(self, probe: Probe, distance: &'static str) -> Read<Self> {
        Ok(Self { distances: [self.distances[0], Some(probe.int(distance)?)], ..self })
    }

    pub fn of(self, memory: &impl Memory, blob: Addr) -> Read<Addr> {
        let base = self.pointer.map_or(Ok(blob), |pointer| memory.ptr(blob + pointer))?;
        self.distances
            .into_iter()
            .flatten()
            .try_fold(base, |start, distance| Ok(start.offset(distance.of(memory, blob)?)))
    }
}

#[derive(Debug, Clone, Copy)]
pub enum Heaps {
    One(Addr),
    Array { array: Addr, length: u64, data: u64 },
}

#[derive(Debug, Clone, Copy)]
pub enum OopMapSet {
    /// JDK 8: an array of pointers to maps.
    Pointers { count: u64, maps: u64, pc_offset: u64, entry_count: u64, entries: u64 },
    /// A header, pairs of pc and map offsets, and the maps, all in one block.
    Block { count: u64, header_size: u64, map_header_size: u64 },
}

#[derive(Debug, Clone, Copy)]
pub struct OopMaps {
    pub field: u64,
    pub set: OopMapSet,
    pub register_shift: u32,
    pub oop: i64,
    pub narrow_oop: i64,
    pub callee_saved: i64,
    pub derived_oop: i64,
    /// The variable that holds the number of the first stack slot.
    pub first_stack_slot: Addr,
    pub register_count: Read<u32>,
}

/// The slots of an interpreter frame, in words from its frame pointer.
#[derive(Debug, Clone, Copy)]
pub struct InterpreterFrame {
    pub mirror: Option<i64>,
    pub locals: i64,
    pub bytecode_pointer: i64,
    /// This is the last slot of the fixed part.
    pub monitors_top: i64,
}

impl InterpreterFrame {
    pub const SENDER_SP: i64 = -1;
    pub const LAST_SP: i64 = -2;
    pub const METHOD: i64 = -3;
    /// A `BasicObjectLock` is a lock word and then the object.
    pub const MONITOR_BYTES: u64 = 16;
}

/// The record of a compiled frame that is being replaced by interpreter frames.
#[derive(Debug, Clone, Copy)]
pub struct Deoptimization {
    pub original: u64,
    pub caller: u64,
    /// A `frame` starts with sp and pc, and ends with fp and the unextended sp.
    pub frame_size: u64,
}

#[derive(Debug, Clone, Copy)]
pub struct Code {
    pub heaps: Heaps,
    pub heap_low: u64,
    pub heap_high: u64,
    pub heap_reserved_end: u64,
    pub heap_segment_map: u64,
    pub heap_segment_shift: u64,
    pub block_used: u64,
    pub block_length: Int,
    pub block_size: u64,
    pub name: u64,
    pub frame_words: Int,
    pub code_start: Section,
    pub code_end: Section,
    pub method: u64,
    pub compile_id: u64,
    pub compile_level: u64,
    pub state: u64,
    pub stubs: Section,
    pub pc_descriptions: [Section; 2],
    pub scopes: Section,
    pub metadata: Section,
    pub oops: [Section; 2],
    pub deopt_handler: Section,
    pub deopt_method_handle_handler: Option<Section>,
    pub original_pc: u64,
    /// The bytes of a native wrapper among which the frame offsets of its receiver and its lock are.
    pub native_lock_search: (u64, u64),
    pub oop_maps: OopMaps,
    pub narrow_oop_location: u32,
    /// Whether a scalar-replaced object has a byte that says if it is a root.
    pub objects_have_root_flag: bool,
    /// Whether the fields of such an object are in the order of their offsets, and not of their declaration.
    pub replaced_fields_by_offset: bool,
    pub interpreter: Addr,
    pub interpreter_start: u64,
    pub interpreter_length: u64,
    pub interpreter_used: u64,
    pub codelet_size: u64,
    pub codelet_name: u64,
    pub codelet_bytecode: u64,
    pub frame: InterpreterFrame,
    pub call_stub_return: Addr,
    pub call_wrapper_slot: i64,
    pub call_wrapper_anchor: u64,
    pub upcall_frame_data: Option<u64>,
    pub deoptimization: Option<Deoptimization>,
}

impl Code {
    /// A `PcDesc` is four 32-bit integers: pc offset, scope offset, object pool offset and flags.
    pub const PC_DESCRIPTION_BYTES: u64 = 16;

    pub(super) fn resolve(probe: Probe) -> Read<Self> {
        let in_blob = |distance: &'static str| Section::in_blob(probe, distance);
        let at_pointer = |pointer: &'static str| Section::at_pointer(probe, pointer);
        let data = in_blob("CodeBlob::_data_offset")?;
        // JDK 23 moved the debug information out of the code cache, and JDK 25 the metadata table too.
        let (pc_descriptions, scopes) = match at_pointer("nmethod::_immutable_data") {
            Ok(immutable) => {
                let scopes = immutable.plus(probe, "nmethod::_scopes_data_offset")?;
                ([immutable.plus(probe, "nmethod::_scopes_pcs_offset")?, scopes], scopes)
            }
            Err(_) => (
                [in_blob("nmethod::_scopes_pcs_offset")?, in_blob("nmethod::_dependencies_offset")?],
                at_pointer("nmethod::_scopes_data_begin").or_else(|_| in_blob("nmethod::_scopes_data_offset"))?,
            ),
        };
        let (oops, metadata) = match (in_blob("nmethod::_oops_offset"), at_pointer("CodeBlob::_mutable_data")) {
            (Ok(oops), _) => in_blob("nmethod::_metadata_offset").map(|metadata| ([oops, metadata], metadata))?,
            (_, Ok(mutable)) => {
                ([data, in_blob("CodeBlob::_size")?], mutable.plus(probe, "CodeBlob::_relocation_size")?)
            }
            _ => data.plus(probe, "nmethod::_metadata_offset").map(|metadata| ([data, metadata], metadata))?,
        };
        let heaps = match probe.address("CodeCache::_heaps") {
            Ok(array) => Heaps::Array {
                array,
                length: probe.offset("GrowableArrayBase::_len | GenericGrowableArray::_len")?,
                data: probe.offset("GrowableArray<int>::_data")?,
            },
            Err(_) => Heaps::One(probe.address("CodeCache::_heap")?),
        };
        let native_lock_search = match probe.has("nmethod::_immutable_data") {
            true => (probe.offset("nmethod::_osr_link")?, probe.near("nmethod::_osr_link", 8)?),
            false => (probe.near("nmethod::_compile_id", 4)?, probe.size("nmethod")?),
        };
        let has_mirror_slot = probe.constant("frame::interpreter_frame_sender_sp_offset").is_ok();
        let below_mirror = -i64::from(has_mirror_slot);
        let deoptimization = || -> Read<_> {
            Ok(Deoptimization {
                original: probe.offset("vframeArray::_original")?,
                caller: probe.offset("vframeArray::_caller")?,
                frame_size: probe.size("frame")?,
            })
        };
        let (memory, block_header) = (probe.offset("CodeHeap::_memory")?, probe.offset("HeapBlock::_header")?);
        Ok(Self {
            heaps,
            heap_low: memory + probe.offset("VirtualSpace::_low")?,
            heap_high: memory + probe.offset("VirtualSpace::_high")?,
            heap_reserved_end: memory + probe.offset("VirtualSpace::_high_boundary")?,
            heap_segment_map: probe.offset("CodeHeap::_segmap")? + probe.offset("VirtualSpace::_low")?,
            heap_segment_shift: probe.offset("CodeHeap::_log2_segment_size")?,
            block_used: block_header + probe.offset("HeapBlock::Header::_used")?,
            block_length: probe.int("HeapBlock::Header::_length")?,
            block_size: probe.size("HeapBlock")?,
            name: probe.offset("CodeBlob::_name")?,
            frame_words: probe.int("CodeBlob::_frame_size")?,
            code_start: at_pointer("CodeBlob::_code_begin").or_else(|_| in_blob("CodeBlob::_code_offset"))?,
            code_end: data,
            method: probe.offset("nmethod::_method")?,
            compile_id: probe.offset("nmethod::_compile_id")?,
            compile_level: probe.offset("nmethod::_comp_level")?,
            state: probe.offset("nmethod::_state")?,
            stubs: in_blob("nmethod::_stub_offset")?,
            pc_descriptions,
            scopes,
            metadata,
            oops,
            deopt_handler: at_pointer("nmethod::_deopt_handler_begin").or_else(|_| in_blob("nmethod::_deopt_handler_offset | nmethod::_deoptimize_offset | nmethod::_deopt_handler_entry_offset"))?,
            deopt_method_handle_handler: at_pointer("nmethod::_deopt_mh_handler_begin").or_else(|_| in_blob("nmethod::_deopt_mh_handler_offset | nmethod::_deoptimize_mh_offset")).ok(),
            original_pc: probe.offset("nmethod::_orig_pc_offset")?,
            native_lock_search,
            oop_maps: OopMaps::resolve(probe)?,
            narrow_oop_location: probe.constant("Location::narrowoop")? as u32,
            objects_have_root_flag: probe.release >= 22,
            replaced_fields_by_offset: probe.release < 25,
            interpreter: probe.address("AbstractInterpreter::_code")?,
            interpreter_start: probe.offset("StubQueue::_stub_buffer")?,
            interpreter_length: probe.offset("StubQueue::_buffer_limit")?,
            interpreter_used: probe.offset("StubQueue::_queue_end")?,
            codelet_size: probe.offset("InterpreterCodelet::_size")?,
            codelet_name: probe.offset("InterpreterCodelet::_description")?,
            codelet_bytecode: probe.offset("InterpreterCodelet::_bytecode")?,
            frame: InterpreterFrame { mirror: has_mirror_slot.then_some(-4), locals: below_mirror - 6, bytecode_pointer: below_mirror - 7, monitors_top: below_mirror - 8 },
            call_stub_return: probe.address("StubRoutines::_call_stub_return_address")?,
            call_wrapper_slot: probe.constant("frame::entry_frame_call_wrapper_offset")?,
            call_wrapper_anchor: probe.offset("JavaCallWrapper::_anchor")?,
            // Before it was exported, the offset followed the stub's receiver and, up to JDK 21, its exception handler.
            upcall_frame_data: probe.offset("UpcallStub::_frame_data_offset").or_else(|_| probe.size("RuntimeBlob").map(|size| size + if probe.release <= 21 { 16 } else { 8 })).ok(),
            deoptimization: deoptimization().ok(),
        })
    }
}

impl OopMaps {
    fn resolve(probe: Probe) -> Read<Self> {
        let set = match probe.offset("ImmutableOopMapSet::_count") {
            Ok(count) => OopMapSet::Block {
                count,
                header_size: probe.size("ImmutableOopMapSet")?,
                map_header_size: probe.size("ImmutableOopMap")?,
            },
            Err(_) => OopMapSet::Pointers {
                count: probe.offset("OopMapSet::_om_count")?,
                maps: probe.offset("OopMapSet::_om_data")?,
                pc_offset: probe.offset("OopMap::_pc_offset")?,
                entry_count: probe.offset("OopMap::_omv_count")?,
                entries: probe.offset("OopMap::_omv_data")?,
            },
        };
        Ok(Self {
            field: probe.offset("CodeBlob::_oop_maps")?,
            set,
            register_shift: probe.shift("OopMapValue::register_shift")? % 32,
            oop: probe.constant("OopMapValue::oop_value")?,
            narrow_oop: probe.constant("OopMapValue::narrowoop_value")?,
            callee_saved: probe.constant("OopMapValue::callee_saved_value")?,
            derived_oop: probe.constant("OopMapValue::derived_oop_value")?,
            first_stack_slot: probe.address("VMRegImpl::stack0")?,
            register_count: probe
                .constant("ConcreteRegisterImpl::number_of_registers")
                .map(|count| count as u16 as u32),
        })
    }
}
