//! The references that frames, stack chunks and threads hold.

use super::Stacks;
use super::frame::{Encoding, Frame, Step};
use super::oop_map::Content;
use super::site::Site;
use crate::layout::code::InterpreterFrame;
use crate::memory::{Addr, MemoryExt, Read, ensure, words};
use crate::target::Register;
use crate::vm::{JavaThread, Object, ThreadState};
use std::ops::Range;

/// The most of a stack that is taken word by word.
const MAX_GUESSED_BYTES: u64 = 1 << 30;
/// Leaf functions may use this much below sp.
const RED_ZONE: u64 = 128;

/// How sure it is that a slot holds a reference.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Trust {
    /// The JVM's own maps, or the bytecodes, say so.
    Exact,
    /// It may hold any bits, so the address counts only if an object proves to be there.
    Guessed,
}

type Visit<'v> = &'v mut dyn FnMut(Addr, Trust);

impl<'s> Stacks<'s> {
    /// Visits the references of each frame among `steps`, with the index of its step.
    pub(crate) fn frame_references(&self, steps: &[Step<'s>], visit: &mut dyn FnMut(usize, Addr, Trust)) -> Read<()> {
        let mut callee: Option<&Frame> = None;
        for (index, frame) in steps.iter().enumerate().filter_map(|(index, step)| Some((index, step.frame()?))) {
            let visit: Visit = &mut |address, trust| {
                if !address.is_null() {
                    visit(index, address, trust)
                }
            };
            match (&*frame.site, frame.site.blob()) {
                (Site::Interpreter, _) => self.interpreter_references(frame, callee, visit)?,
                (Site::Entry | Site::Upcall(_), _) | (_, None) => {}
                (site, Some(blob)) => {
                    // A frame keeps alive the classes and constants that its code embeds.
                    for slot in blob.method.map(|_| blob.oop_slots()).transpose()?.into_iter().flatten() {
                        visit(self.vm.references.wide(self.vm.memory.u64(slot)?, &self.vm.memory)?, Trust::Guessed);
                    }
                    match if frame.is_approximate { None } else { self.oop_map(blob, frame.at.pc)? } {
                        Some(map) => {
                            for (place, content) in
                                map.into_iter().filter(|(_, content)| !matches!(content, Content::Saved(_)))
                            {
                                let encoding =
                                    if content == Content::NarrowReference { Encoding::Narrow } else { frame.encoding };
                                let address = self.address_in_slot(encoding, self.bits_at(frame, place)?)?;
                                // Compiled code can hold the base of the heap, which is a decoded null.
                                if self.vm.layout.object.narrow_references.is_none_or(|narrow| address != narrow.base) {
                                    visit(address, Trust::Exact);
                                }
                            }
                        }
                        None if matches!(site, Site::Stub(_)) => {}
                        None => self.guess_in(
                            frame.at.sp..frame.at.unextended_sp + blob.frame_bytes,
                            frame.encoding,
                            visit,
                        )?,
                    }
                }
            }
            callee = Some(frame);
        }
        Ok(())
    }

    fn interpreter_references(&self, frame: &Frame<'s>, callee: Option<&Frame>, visit: Visit) -> Read<()> {
        let Some((method, bci)) = frame.interpreted else { return Ok(()) };
        let (fp, memory) = (frame.at.fp, &self.vm.memory);
        let trust = if frame.is_approximate { Trust::Guessed } else { Trust::Exact };
        let mut slot = |at: Addr, trust: Trust| {
            visit(
                self.address_in_slot(frame.encoding, memory.u64(at)?)
                    .or_else(|fault| if trust == Trust::Guessed { Ok(Addr::NULL) } else { Err(fault) })?,
                trust,
            );
            Ok(())
        };
        let types = self.types_at(method, bci).ok();
        for index in 0..method.local_slots()?.into() {
            match &types {
                Some(types) if types.get(index) == Some(&b'L') => slot(self.local_slot(frame, index)?, trust)?,
                Some(_) => {}
                None => slot(self.local_slot(frame, index)?, Trust::Guessed)?,
            }
        }
        if let Some(mirror) = self.code.layout.frame.mirror {
            slot(fp.words(mirror), trust)?;
        }
        if method.is_native()? {
            // The slot above the return address holds a native method's class or its result.
            slot(fp.words(2), Trust::Guessed)?;
        }
        let monitors = self.monitor_block(frame)?;
        for record in (0..(monitors.end - monitors.start)).step_by(InterpreterFrame::MONITOR_BYTES as usize) {
            slot(monitors.start + record + 8, trust)?;
        }
        // Everything on the expression stack is live, but untyped. The arguments of a call are the callee's.
        let last_sp = self.interpreter_slot(fp, InterpreterFrame::LAST_SP)?;
        let argument_slots = callee
            .and_then(|callee| callee.activations().last())
            .map_or(Ok(0), |callee| callee.method.parameter_slots())?;
        let top = if last_sp.is_null() { frame.at.sp } else { last_sp.words(argument_slots.into()) };
        if !method.is_native()? {
            (0..monitors.start.0.saturating_sub(top.0).min(MAX_GUESSED_BYTES) / 8)
                .try_for_each(|index| slot(top + 8 * index, Trust::Guessed))?;
        }
        if self.code.layout.frame.mirror.is_none()
            && let Some(mirror) = method.class()?.mirror()?
        {
            visit(mirror.address, Trust::Exact);
        }
        Ok(())
    }

    /// Takes `bits` for a reference in each way that running code may hold one.
    fn guess(&self, bits: u64, encoding: Encoding, visit: Visit) {
        let halves =
            self.vm.layout.object.narrow_references.map(|_| [(Encoding::Narrow, bits), (Encoding::Narrow, bits >> 32)]);
        let addresses = std::iter::once((encoding, bits))
            .chain(halves.into_iter().flatten())
            .filter_map(|(encoding, bits)| self.address_in_slot(encoding, bits).ok()?.non_null());
        // A stale word can name what has been moved since, and the copy is the one that counts.
        let (vm, class) = (self.vm, |address: Addr| Object { vm: self.vm, address }.class().ok());
        let copy_of =
            |address| vm.references.relocated_from(address, &vm.memory).filter(|&copy| class(copy) == class(address));
        addresses.for_each(|address| visit(copy_of(address).unwrap_or(address), Trust::Guessed));
    }

    fn guess_in(&self, range: Range<Addr>, encoding: Encoding, visit: Visit) -> Read<()> {
        ensure(range.end.0.saturating_sub(range.start.0) <= MAX_GUESSED_BYTES, range.start, "stack")?;
        (range.start.0..range.end.0)
            .step_by(8)
            .try_for_each(|at| self.vm.memory.u64(Addr(at)).map(|bits| self.guess(bits, encoding, visit)))
    }

    /// Visits what a thread holds outside its frames: its registers and scratch space if it runs, and all of its
    /// stack if the walk of that has a gap.
    pub(crate) fn loose_references(
        &self,
        thread: JavaThread<'s>,
        steps: &[Step<'s>],
        has_gap: bool,
        visit: Visit,
    ) -> Read<()> {
        let stack = self.thread_stack(thread)?;
        let encoding = stack.encoding_at(Addr::NULL);
        let registers = thread.os.and_then(|os| os.registers);
        if has_gap && registers.is_none() {
            self.vm.damage(format!("what the missing frames of thread {} hold is left out", thread.address));
        }
        if let Some(registers) =
            registers.filter(|_| has_gap || matches!(thread.state(), Ok(ThreadState::InJava | ThreadState::InVm)))
        {
            Register::ENCODED.into_iter().for_each(|register| self.guess(registers.get(register).0, encoding, visit));
            let described = steps.iter().filter_map(Step::frame).find(|frame| {
                !frame.is_approximate && frame.activations().next().is_some() && stack.range.contains(&frame.at.sp)
            });
            let end = described.filter(|_| !has_gap).map_or(stack.range.end, |frame| frame.at.unextended_sp);
            self.guess_in((registers.sp() - RED_ZONE).max(stack.range.start).align_down(8)..end, encoding, visit)?;
        }
        let fields =
            self.vm.layout.roots.get()?.thread_oops.into_iter().flatten().map(|offset| thread.address + offset);
        fields.chain(thread.lock_stack()?).try_for_each(|slot| {
            self.address_in_slot(encoding, self.vm.memory.u64(slot)?)?
                .non_null()
                .into_iter()
                .for_each(|address| visit(address, Trust::Guessed));
            Ok(())
        })
    }

    /// The first block of each chain of JNI local handles that a thread has, with how to decode its slots.
    pub(crate) fn handle_chains(
        &self,
        thread: JavaThread<'s>,
        steps: &[Step<'s>],
    ) -> Read<(Vec<Addr>, impl Fn(u64) -> Read<Addr>)> {
        let (layout, memory) = (self.code.layout, &self.vm.memory);
        let mut chains = vec![thread.pointer(self.vm.layout.roots.get()?.jni_locals)?];
        for entry in steps.iter().filter_map(Step::frame).filter(|frame| matches!(*frame.site, Site::Entry)) {
            // A call wrapper starts with its thread, perhaps after a table of virtual functions, and then the handles.
            let wrapper = memory.ptrs(memory.ptr(entry.at.fp.words(layout.call_wrapper_slot))?, 3)?;
            chains.extend(wrapper.windows(2).find(|pair| pair[0] == thread.address).map(|pair| pair[1]));
        }
        let encoding = self.thread_stack(thread)?.encoding_at(Addr::NULL);
        Ok((chains, move |bits| self.address_in_slot(encoding, bits)))
    }

    /// Visits the references in the stack of a `StackChunk`, which no field of its class describes.
    pub(crate) fn chunk_references(&self, object: Object<'s>, visit: Visit) -> Read<()> {
        let (chunk, memory) = (self.chunk(object)?, &self.vm.memory);
        for bits in self.chunk_lock_slots(object, &chunk)? {
            visit(self.address_in_slot(chunk.encoding, bits)?, Trust::Exact);
        }
        if !chunk.has_bitmap {
            let mut steps = Vec::new();
            self.follow_chunk(&chunk, &mut steps)?;
            return self.frame_references(&steps, &mut |_, address, trust| visit(address, trust));
        }
        // The top frame's rbp is saved two words below it.
        let slot_bytes = self.vm.layout.object.reference_bytes();
        let live = chunk.frames.start - 16..if chunk.frames.is_empty() { Addr::NULL } else { chunk.stack.end };
        let bitmap =
            memory.bytes(chunk.stack.end, ((chunk.stack.end - chunk.stack.start) / slot_bytes).div_ceil(64) * 8)?;
        for slot in crate::memory::set_bits(words(&bitmap))
            .map(|bit| chunk.stack.start + bit * slot_bytes)
            .filter(|slot| live.contains(slot))
        {
            visit(self.vm.references.field(memory.uint(slot, slot_bytes)?, memory)?, Trust::Exact);
        }
        Ok(())
    }
}
