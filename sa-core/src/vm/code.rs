//! The code cache: which blob holds an address, and what the JVM has recorded about it.

use super::{Method, Snapshot};
use crate::layout::code::{Code, Heaps, Section};
use crate::memory::{Addr, Fault, MemoryExt, Read, ensure};
use rustc_hash::FxHashMap;
use std::cell::{OnceCell, RefCell};
use std::ops::Range;
use std::rc::Rc;

const FREE_SEGMENT: u8 = 0xff;
const MAX_HEAPS: u32 = 16;
/// `ReservedCodeCacheSize` is at most 2 GB.
const MAX_HEAP_BYTES: u64 = 1 << 32;
const MAX_FRAME_WORDS: i64 = 1 << 20;

/// One of the ranges that the code cache is divided into.
#[derive(Debug, Clone)]
pub struct CodeHeap {
    pub committed: Range<Addr>,
    pub reserved_end: Addr,
    segment_map: Addr,
    segment_shift: u32,
}

/// A piece of the interpreter.
#[derive(Debug, Clone)]
pub struct Codelet {
    pub range: Range<Addr>,
    pub name: String,
    /// The bytecode that it carries out, or a negative number.
    pub bytecode: i32,
}

/// What the JVM knows about one pc of a compiled method.
#[derive(Debug, Clone, Copy)]
pub struct PcDescription {
    pub pc: Addr,
    /// Offsets into the debug information.
    pub scope: u32,
    pub objects: u32,
}

/// A compiled method, a native method's wrapper or a stub.
pub struct Blob<'s> {
    vm: &'s Snapshot<'s>,
    pub layout: &'s Code,
    pub address: Addr,
    pub name: String,
    pub code: Range<Addr>,
    /// The size of a whole frame with its return address, or 0 if the code has no fixed frame.
    pub frame_bytes: u64,
    pub method: Option<Method<'s>>,
    descriptions: OnceCell<Read<Vec<PcDescription>>>,
}

/// The code cache of one snapshot.
pub struct CodeCache<'s> {
    vm: &'s Snapshot<'s>,
    pub layout: &'s Code,
    pub heaps: Vec<CodeHeap>,
    pub interpreter: Range<Addr>,
    /// Where Java code returns to when the JVM itself has called it.
    pub call_stub_return: Addr,
    blobs: RefCell<FxHashMap<Addr, Rc<Blob<'s>>>>,
    codelets: OnceCell<Read<Vec<Codelet>>>,
}

impl<'s> CodeCache<'s> {
    pub fn new(vm: &'s Snapshot<'s>) -> Read<Self> {
        let (layout, memory) = (vm.layout.code.get()?, &vm.memory);
        let addresses = match layout.heaps {
            Heaps::One(heap) => vec![memory.ptr(heap)?],
            Heaps::Array { array, length, data } => {
                let array = memory.ptr(array)?;
                memory.ptrs(memory.ptr(array + data)?, memory.u32(array + length)?.min(MAX_HEAPS).into())?
            }
        };
        let heap = |heap: Addr| {
            let committed = memory.ptr(heap + layout.heap_low)?..memory.ptr(heap + layout.heap_high)?;
            let segment_shift = memory.u32(heap + layout.heap_segment_shift)?;
            ensure(
                committed.end - committed.start <= MAX_HEAP_BYTES && (4..16).contains(&segment_shift),
                heap,
                "code heap",
            )?;
            Ok(CodeHeap {
                committed,
                reserved_end: memory.ptr(heap + layout.heap_reserved_end)?,
                segment_map: memory.ptr(heap + layout.heap_segment_map)?,
                segment_shift,
            })
        };
        let queue = memory.ptr(layout.interpreter)?;
        let start = memory.ptr(queue + layout.interpreter_start)?;
        Ok(Self {
            vm,
            layout,
            heaps: addresses.into_iter().map(heap).collect::<Read<_>>()?,
            interpreter: start..start + memory.u32(queue + layout.interpreter_length)?.into(),
            call_stub_return: memory.ptr(layout.call_stub_return)?,
            blobs: RefCell::default(),
            codelets: OnceCell::new(),
        })
    }

    pub fn contains(&self, pc: Addr) -> bool {
        self.heaps.iter().any(|heap| heap.committed.contains(&pc))
    }

    /// The blob whose code holds `pc`.
    pub fn blob_at(&self, pc: Addr) -> Read<Rc<Blob<'s>>> {
        let no_code = Fault::Invalid(pc, "Java code");
        let heap = self.heaps.iter().find(|heap| heap.committed.contains(&pc)).ok_or(no_code)?;
        let mut segment = (pc - heap.committed.start) >> heap.segment_shift;
        // Each byte of the map is the distance back to an earlier segment of the same block.
        loop {
            match self.vm.memory.u8(heap.segment_map + segment)? {
                0 => break,
                FREE_SEGMENT => return Err(no_code),
                back => segment = segment.checked_sub(back.into()).ok_or(no_code)?,
            }
        }
        self.blob_in(heap.committed.start + (segment << heap.segment_shift))?
            .filter(|blob| blob.code.contains(&pc))
            .ok_or(no_code)
    }

    fn blob_in(&self, block: Addr) -> Read<Option<Rc<Blob<'s>>>> {
        if let Some(blob) = self.blobs.borrow().get(&block) {
            return Ok(Some(blob.clone()));
        }
        if self.vm.memory.u8(block + self.layout.block_used)? == 0 {
            return Ok(None);
        }
        let blob = Rc::new(Blob::read(self.vm, self.layout, block + self.layout.block_size)?);
        self.blobs.borrow_mut().insert(block, blob.clone());
        Ok(Some(blob))
    }

    /// The size of each block of `heap` with its blob, in address order. A free block has none.
    pub fn blocks(&self, heap: &CodeHeap) -> Read<Vec<(u64, Option<Rc<Blob<'s>>>)>> {
        let (mut blocks, mut block) = (Vec::new(), heap.committed.start);
        // The segments above the last block have never been used.
        while block < heap.committed.end
            && self.vm.memory.u8(heap.segment_map + ((block - heap.committed.start) >> heap.segment_shift))?
                != FREE_SEGMENT
        {
            let segments = self.layout.block_length.of(&self.vm.memory, block)? as u64;
            ensure((1..MAX_HEAP_BYTES).contains(&segments), block, "code block")?;
            // A blob that is being made has no name yet.
            blocks.push((segments << heap.segment_shift, self.blob_in(block).ok().flatten()));
            block += segments << heap.segment_shift;
        }
        Ok(blocks)
    }

    /// The pieces of the interpreter, in address order.
    pub fn codelets(&self) -> Read<&[Codelet]> {
        let (layout, memory) = (self.layout, &self.vm.memory);
        let read = || {
            let end = (self.interpreter.start
                + memory.u32(memory.ptr(layout.interpreter)? + layout.interpreter_used)?.into())
            .min(self.interpreter.end);
            let (mut codelets, mut at) = (Vec::new(), self.interpreter.start);
            while at < end {
                let size = memory.u32(at + layout.codelet_size)?;
                ensure(size >= 16, at, "interpreter codelet")?;
                codelets.push(Codelet {
                    range: at..at + size.into(),
                    name: memory.c_string_at(at + layout.codelet_name)?,
                    bytecode: memory.i32(at + layout.codelet_bytecode)?,
                });
                at += size.into();
            }
            Ok(codelets)
        };
        self.codelets.get_or_init(read).as_deref().map_err(|fault| *fault)
    }

    pub fn codelet_at(&self, pc: Addr) -> Option<&Codelet> {
        self.codelets().ok()?.iter().find(|codelet| codelet.range.contains(&pc))
    }
}

impl<'s> Blob<'s> {
    fn read(vm: &'s Snapshot<'s>, layout: &'s Code, address: Addr) -> Read<Self> {
        let memory = &vm.memory;
        let name = memory.c_string_at(address + layout.name)?;
        let frame_words = layout.frame_words.of(memory, address)?;
        ensure(frame_words < MAX_FRAME_WORDS, address, "code blob")?;
        let method = if matches!(name.as_str(), "nmethod" | "native nmethod") {
            memory.ptr(address + layout.method)?.non_null()
        } else {
            None
        };
        Ok(Self {
            vm,
            layout,
            address,
            code: layout.code_start.of(memory, address)?..layout.code_end.of(memory, address)?,
            frame_bytes: 8 * frame_words.max(0) as u64,
            method: method.map(|method| vm.method_at(method)).transpose()?,
            name,
            descriptions: OnceCell::new(),
        })
    }

    pub fn is_compiled_method(&self) -> bool {
        self.name == "nmethod" && self.method.is_some()
    }

    pub fn section(&self, section: Section) -> Read<Addr> {
        section.of(&self.vm.memory, self.address)
    }

    /// Whether `pc` is what a return address is patched to when its frame is to be deoptimised.
    pub fn is_deopt_handler(&self, pc: Addr) -> bool {
        [Some(self.layout.deopt_handler), self.layout.deopt_method_handle_handler]
            .into_iter()
            .flatten()
            .any(|handler| self.section(handler) == Ok(pc))
    }

    /// The descriptions that have a scope, in address order.
    pub fn descriptions(&self) -> Read<&[PcDescription]> {
        let read = || {
            let [start, end] = self.layout.pc_descriptions.map(|section| self.section(section));
            let bytes = self.vm.memory.bytes(start?, end? - start?)?;
            let records = bytes
                .as_chunks::<{ Code::PC_DESCRIPTION_BYTES as usize }>()
                .0
                .iter()
                .map(|record| bytemuck::cast::<_, [u32; 4]>(*record));
            Ok(records
                .filter(|record| record[1] != 0)
                .map(|[offset, scope, objects, _]| PcDescription {
                    pc: self.code.start + offset.into(),
                    scope,
                    objects,
                })
                .collect())
        };
        self.descriptions.get_or_init(read).as_deref().map_err(|fault| *fault)
    }

    /// The description of `pc` itself, or else of the next pc that has one, or else of the last.
    pub fn description_near(&self, pc: Addr) -> Read<Option<PcDescription>> {
        let all = self.descriptions()?;
        Ok(all.get(all.partition_point(|description| description.pc < pc)).or(all.last()).copied())
    }

    pub fn describes(&self, pc: Addr) -> bool {
        self.description_near(pc).is_ok_and(|near| near.is_some_and(|description| description.pc == pc))
    }

    /// The slots of the objects that the code embeds.
    pub fn oop_slots(&self) -> Read<impl Iterator<Item = Addr>> {
        let (start, end) = (self.section(self.layout.oops[0])?, self.section(self.layout.oops[1])?);
        ensure(end - start < MAX_HEAP_BYTES >> 8, self.address, "code blob")?;
        Ok((0..(end - start) / 8).map(move |index| start + 8 * index))
    }
}
