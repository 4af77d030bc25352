//! Steps from a frame whose place is known to each of its callers.

use super::frame::{Encoding, FoundBy, Frame, Position, Step};
use super::site::Site;
use crate::gc::StackColours;
use crate::layout::code::InterpreterFrame;
use crate::memory::{Addr, Fault, MemoryExt, Read, ensure};
use crate::native::Libraries;
use crate::vm::bytecode::Opcodes;
use crate::vm::code::CodeCache;
use crate::vm::{JavaThread, Method, Object, Snapshot};
use rustc_hash::FxHashMap;
use std::cell::{Cell, OnceCell, RefCell};
use std::ops::Range;
use std::rc::Rc;

/// A slot of an interpreter frame with a magnitude below this is a number of words from fp, not an address.
const RELATIVE_LIMIT: u64 = 1 << 20;
/// How many words are searched for a thread's innermost `ContinuationEntry`, and for the end of one.
const CONTINUATION_SEARCH_WORDS: i64 = 16;
const MIN_CONTINUATION_ENTRY_WORDS: i64 = 6;

/// The types of a method's local slots at one bytecode index.
pub(super) type SlotTypes = Read<Rc<[u8]>>;

/// Walks the stacks of one snapshot, and remembers what it has decoded.
pub struct Stacks<'s> {
    pub(super) vm: &'s Snapshot<'s>,
    pub(crate) code: CodeCache<'s>,
    pub(crate) libraries: Libraries<'s>,
    pub(super) sites: RefCell<FxHashMap<Addr, Rc<Site<'s>>>>,
    /// Methods that have proved to be real, with the size of their bytecodes.
    methods: RefCell<FxHashMap<Addr, (Method<'s>, u32)>>,
    pub(super) slot_types: RefCell<FxHashMap<(Addr, u32), SlotTypes>>,
    pub(super) opcodes: OnceCell<Read<Opcodes>>,
    watermark_field: Cell<Option<u64>>,
}

/// What a walk needs to know of its thread.
pub(super) struct ThreadStack<'s> {
    pub thread: JavaThread<'s>,
    pub range: Range<Addr>,
    colours: StackColours,
}

/// The continuations that a walk has not passed yet.
struct Continuations<'s> {
    entry: Option<Addr>,
    object: Option<Object<'s>>,
}

impl<'s> Stacks<'s> {
    /// Prepares to walk the stacks of `vm`.
    pub fn new(vm: &'s Snapshot<'s>) -> Read<Self> {
        Ok(Self {
            vm,
            code: CodeCache::new(vm)?,
            libraries: vm.libraries(),
            sites: RefCell::default(),
            methods: RefCell::default(),
            slot_types: RefCell::default(),
            opcodes: OnceCell::new(),
            watermark_field: Cell::new(None),
        })
    }

    /// The frames of a platform thread, the newest first, with those of the virtual thread that it carries.
    pub fn walk(&self, thread: JavaThread<'s>) -> Vec<Step<'s>> {
        self.thread_stack(thread)
            .and_then(|stack| self.walk_from_top(&stack))
            .unwrap_or_else(|fault| vec![Step::Gap(fault)])
    }

    pub(super) fn thread_stack(&self, thread: JavaThread<'s>) -> Read<ThreadStack<'s>> {
        let mut colours = StackColours::default();
        if self.vm.references.has_stack_colours() {
            let field = self
                .watermark_field
                .get()
                .map_or_else(|| StackColours::find_field(thread.address, thread.layout().size, &self.vm.memory), Ok);
            self.watermark_field.set(field.ok());
            let read = field.and_then(|field| StackColours::read(thread.pointer(field)?, &self.vm.memory));
            colours = self.vm.salvage(read, || "objects that a stack names may have moved".into()).unwrap_or_default();
        }
        Ok(ThreadStack { thread, range: thread.stack()?, colours })
    }

    /// The last Java frame that the `JavaFrameAnchor` at `anchor` names, if there is one.
    pub(super) fn anchored(&self, anchor: Addr) -> Read<Option<Position>> {
        let (fields, memory) = (self.vm.layout.thread.anchor_fields, &self.vm.memory);
        let Some(sp) = memory.ptr(anchor + fields.sp)?.non_null() else { return Ok(None) };
        let pc = memory.ptr(anchor + fields.pc)?.non_null().map_or_else(|| memory.ptr(sp - 8), Ok)?;
        Ok(Some(Position::new(pc, sp, memory.ptr(anchor + fields.fp)?)))
    }

    /// Appends the frame at `start` and all its callers, and tells whether they reach the thread's root.
    pub(super) fn follow(
        &self,
        stack: &ThreadStack<'s>,
        start: Position,
        found_by: FoundBy,
        steps: &mut Vec<Step<'s>>,
    ) -> Read<()> {
        let (mut next, mut callee_stub) = (Some((start, found_by)), None);
        let (mut floor, mut continuations) = (stack.range.start, None);
        while let Some((at, found_by)) = next {
            ensure(at.sp >= floor && at.sp < stack.range.end && at.sp.is_word_aligned(), at.sp, "frame")?;
            floor = at.sp + 8;
            // The oldest thawed frame of a virtual thread returns to a stub that thaws more.
            if matches!(&*self.site(at.pc)?, Site::Stub(blob) if blob.name.starts_with("StubRoutines")) {
                let continuations = self.continuations(stack, &mut continuations)?;
                let entry = continuations
                    .entry
                    .filter(|&entry| entry + 16 >= at.sp)
                    .ok_or(Fault::Invalid(at.pc, "return address"))?;
                let is_thawing = steps.iter().filter_map(Step::frame).all(|frame| frame.activations().next().is_none());
                let first_frozen = steps.len();
                self.follow_chunks(continuations.object.ok_or(Fault::Invalid(entry, "continuation"))?, steps)?;
                // The frames that are being copied may have left the chunk and not yet be whole on the carrier.
                if let Some(Step::Frame(top)) = steps.get_mut(first_frozen) {
                    top.is_approximate = is_thawing;
                }
                self.leave_continuation(stack, continuations, steps)?;
                (next, callee_stub) = (Some((self.caller_of_entry(entry)?, FoundBy::Callee)), None);
                continue;
            }
            let frame = Frame { callee_stub, ..self.frame_at(at, stack.encoding_at(at.sp), found_by)? };
            callee_stub = matches!(*frame.site, Site::Stub(_)).then_some((at.pc, at.unextended_sp));
            let caller = self.caller(&frame);
            let found_by = if frame.is_entry() { FoundBy::Anchor } else { FoundBy::Callee };
            if matches!(*frame.site, Site::ContinuationEntry(_)) {
                self.leave_continuation(stack, self.continuations(stack, &mut continuations)?, steps)?;
            } else {
                steps.push(Step::Frame(frame));
            }
            next = caller?.map(|caller| (caller, found_by));
        }
        Ok(())
    }

    /// The frame that is stopped at a call or a safepoint at `at`.
    pub(super) fn frame_at(&self, mut at: Position, encoding: Encoding, found_by: FoundBy) -> Read<Frame<'s>> {
        let mut site = self.site(at.pc)?;
        let is_deoptimized = matches!(*site, Site::DeoptHandler(_));
        if let Site::DeoptHandler(blob) = &*site {
            let slot = at.unextended_sp.offset(self.vm.memory.i32(blob.address + blob.layout.original_pc)?.into());
            at.pc = self.vm.memory.ptr(slot)?;
            ensure(blob.code.contains(&at.pc), slot, "deoptimised frame")?;
            site = self.site(at.pc)?;
        }
        let interpreted = match &*site {
            Site::Interpreter => Some(self.interpreted(at)?),
            Site::Compiled { is_exact: false, .. } | Site::DeoptHandler(_) => {
                return Err(Fault::Invalid(at.pc, "return address"));
            }
            _ => None,
        };
        Ok(Frame {
            at,
            site,
            interpreted,
            callee_stub: None,
            encoding,
            found_by,
            is_approximate: false,
            is_deoptimized,
        })
    }

    /// The method of the interpreter frame at `at`, and its bytecode index as of its last call.
    pub(super) fn interpreted(&self, at: Position) -> Read<(Method<'s>, u32)> {
        ensure(
            at.fp.words(self.code.layout.frame.monitors_top) >= at.sp && at.fp.is_word_aligned(),
            at.fp,
            "interpreter frame",
        )?;
        let (method, code_size) = self.checked_method(self.vm.memory.ptr(at.fp.words(InterpreterFrame::METHOD))?)?;
        let pointer = self.vm.memory.ptr(at.fp.words(self.code.layout.frame.bytecode_pointer))?;
        // During a collection JDK 8 keeps the index itself in the slot.
        let bci = if pointer.0 < code_size.into() { pointer.0 } else { pointer - method.code_start() };
        ensure(bci < code_size.into() || code_size == 0, at.fp, "interpreter frame")?;
        Ok((method, if code_size == 0 { 0 } else { bci as u32 }))
    }

    fn checked_method(&self, address: Addr) -> Read<(Method<'s>, u32)> {
        if let Some(&known) = self.methods.borrow().get(&address) {
            return Ok(known);
        }
        let method = self.vm.method_at(address)?;
        let code_size = method.code_size()?;
        ensure(
            !method.class()?.is_array()?
                && method.descriptor()?.starts_with('(')
                && (code_size == 0) == method.is_native()?,
            address,
            "method",
        )?;
        self.methods.borrow_mut().insert(address, (method, code_size));
        Ok((method, code_size))
    }

    /// An address that a slot of the interpreter frame at `fp` holds, absolute or relative.
    pub(super) fn interpreter_slot(&self, fp: Addr, slot: i64) -> Read<Addr> {
        let value = self.vm.memory.u64(fp.words(slot))? as i64;
        Ok(if value != 0 && value.unsigned_abs() < RELATIVE_LIMIT { fp.words(value) } else { Addr(value as u64) })
    }

    /// Where the caller of `frame` is, unless that is the thread's root.
    pub(super) fn caller(&self, frame: &Frame) -> Read<Option<Position>> {
        let (at, layout, memory) = (frame.at, self.code.layout, &self.vm.memory);
        match &*frame.site {
            Site::Interpreter => self.interpreted_caller(at.fp).map(Some),
            Site::Entry => {
                // The wrapper is a local variable of the C++ function that made the call.
                let wrapper = memory.ptr(at.fp.words(layout.call_wrapper_slot))?;
                ensure(at.fp >= at.sp && wrapper > at.fp && wrapper - at.fp < RELATIVE_LIMIT, at.fp, "entry frame")?;
                self.anchored(wrapper + layout.call_wrapper_anchor)
            }
            Site::Upcall(blob) => {
                let frame_data = memory.i32(
                    blob.address + layout.upcall_frame_data.ok_or(Fault::Missing("the frames of upcall stubs"))?,
                )?;
                self.anchored(at.unextended_sp.offset(frame_data.into()))
            }
            site => {
                let bytes = site.blob().map_or(0, |blob| blob.frame_bytes);
                ensure(bytes >= 16, at.pc, "return address")?;
                self.above(at.unextended_sp + bytes).map(Some)
            }
        }
    }

    /// The caller whose sp is `sp`, by the return address and the frame pointer below that.
    pub(super) fn above(&self, sp: Addr) -> Read<Position> {
        let [fp, pc]: [u64; 2] = bytemuck::cast(self.vm.memory.array::<16>(sp - 16)?);
        Ok(Position::new(Addr(pc), sp, Addr(fp)))
    }

    pub(super) fn interpreted_caller(&self, fp: Addr) -> Read<Position> {
        Ok(Position { unextended_sp: self.interpreter_slot(fp, InterpreterFrame::SENDER_SP)?, ..self.above(fp + 16)? })
    }

    fn continuations<'c>(
        &self,
        stack: &ThreadStack<'s>,
        known: &'c mut Option<Continuations<'s>>,
    ) -> Read<&'c mut Continuations<'s>> {
        if let Some(known) = known {
            return Ok(known);
        }
        let thread = stack.thread;
        ensure(thread.layout().virtual_thread.is_some(), thread.address, "return address")?;
        let fields = self
            .vm
            .memory
            .ptrs(thread.address + thread.layout().near_continuation_entry, CONTINUATION_SEARCH_WORDS as u64 / 2)?;
        let entry = fields.into_iter().find(|field| stack.range.contains(field));
        Ok(known.insert(Continuations {
            entry,
            object: thread.object()?.map(|carrier| carrier.0.reference("cont")).transpose()?.flatten(),
        }))
    }

    fn leave_continuation(
        &self,
        stack: &ThreadStack<'s>,
        continuations: &mut Continuations<'s>,
        steps: &mut Vec<Step<'s>>,
    ) -> Read<()> {
        if let Some(entry) = continuations.entry {
            continuations.entry =
                self.vm.memory.ptrs(entry, 2)?.into_iter().find(|parent| (entry + 8..stack.range.end).contains(parent));
        }
        continuations.object = continuations.object.map(|inner| inner.reference("parent")).transpose()?.flatten();
        if continuations.object.is_none() && stack.thread.mounted()?.is_some() {
            steps.push(Step::Carrier);
        }
        Ok(())
    }

    /// An entry holds no code address, so the first one above it is the return address of `enterSpecial`.
    fn caller_of_entry(&self, entry: Addr) -> Read<Position> {
        let mut callers = (MIN_CONTINUATION_ENTRY_WORDS + 2..=CONTINUATION_SEARCH_WORDS)
            .step_by(2)
            .filter_map(|words| self.above(entry.words(words)).ok());
        callers
            .find(|&caller| self.frame_at(caller, Encoding::Wide, FoundBy::Callee).is_ok())
            .ok_or(Fault::Invalid(entry, "continuation entry"))
    }

    /// The object that the bits of a wide slot of a frame name.
    pub(super) fn object_in_slot(&self, encoding: Encoding, bits: u64) -> Read<Option<Object<'s>>> {
        self.vm.object_at(self.address_in_slot(encoding, bits)?)
    }

    pub(super) fn address_in_slot(&self, encoding: Encoding, bits: u64) -> Read<Addr> {
        let (references, memory) = (&self.vm.references, &self.vm.memory);
        match encoding {
            Encoding::Wide => references.wide(bits, memory),
            Encoding::Narrow => references.field(bits as u32 as u64, memory),
            Encoding::Coloured(colour) => references.on_stack(bits, colour.into(), memory),
        }
    }
}

impl ThreadStack<'_> {
    /// How the frame whose sp is `sp` holds references. Null stands for the thread's own fields.
    pub fn encoding_at(&self, sp: Addr) -> Encoding {
        self.colours.at(sp).map_or(Encoding::Wide, |colour| Encoding::Coloured(colour as u16))
    }
}
