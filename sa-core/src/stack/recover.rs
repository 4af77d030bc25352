//! Finds the top of a stack, whatever instruction its thread is at.
//!
//! Only the top frame or two need a guess. Guesses are tried from the most certain to the least, and one is
//! accepted only if the walk from it reaches the thread's root through frames that all prove to be real.

use super::Stacks;
use super::frame::{Encoding, FoundBy, Frame, Position, Step};
use super::simulate::{Exit, Machine, exits, follows_call};
use super::site::Site;
use super::walk::ThreadStack;
use crate::layout::code::InterpreterFrame;
use crate::memory::{Addr, Fault, MemoryExt, Read};
use crate::target::{Register, Registers};
use crate::vm::ThreadState;
use crate::vm::code::Blob;
use std::cell::Cell;
use std::rc::Rc;

/// How many stubs may be stepped through, over all guesses for one thread.
const MAX_STEPS: u32 = 32;
const SCAN_WORDS: i64 = 4096;
/// How far inline code may have pushed below a compiled frame.
const PUSHED_WORDS: u64 = 4;
/// More than the frames of the function that ends an upcall. Unwinding other native threads would only cost time.
const UPCALL_EXIT_WORDS: u64 = 32;

type Steps<'s> = Vec<Step<'s>>;

struct Recovery<'r, 's> {
    stacks: &'r Stacks<'s>,
    stack: &'r ThreadStack<'s>,
    steps_left: Cell<u32>,
    /// The registers where native unwinding met generated code. Below there, the stack has only stale addresses.
    unwound: Cell<Option<Registers>>,
}

impl<'s> Stacks<'s> {
    pub(super) fn walk_from_top(&self, stack: &ThreadStack<'s>) -> Read<Steps<'s>> {
        let thread = stack.thread;
        let recovery = Recovery { stacks: self, stack, steps_left: Cell::new(MAX_STEPS), unwound: Cell::new(None) };
        let registers = thread.os.and_then(|os| os.registers);
        if let Some(steps) = recovery.in_deoptimization() {
            return Ok(steps);
        }
        let anchor = thread.address + thread.layout().anchor;
        let from_registers = || recovery.at_any_pc(&registers?, FoundBy::Registers, false);
        let Some(start) = self.anchored(anchor)? else {
            let state = thread.state()?;
            if !matches!(state, ThreadState::InJava | ThreadState::InVm) {
                // A thread that leaves an upcall can be native again a moment before it has its anchor back.
                let top = registers.filter(|_| state == ThreadState::InNative);
                let top = top.and_then(|registers| self.vm.memory.ptrs(registers.sp(), UPCALL_EXIT_WORDS).ok());
                let may_be_upcall = top.unwrap_or_default().into_iter().any(|word| self.code.contains(word));
                return Ok(may_be_upcall.then(from_registers).flatten().unwrap_or_default());
            }
            // The JVM has no anchor for a moment while it calls Java code, so its C++ frames are unwound too.
            return match from_registers() {
                Some(steps) => Ok(steps),
                None if state == ThreadState::InVm => Ok(Vec::new()),
                None => {
                    let registers = registers.ok_or(Fault::Missing("the registers of this running thread"))?;
                    recovery
                        .by_scan(&recovery.unwound.get().unwrap_or(registers))
                        .ok_or(Fault::Invalid(registers.pc(), "frame"))
                }
            };
        };
        // An anchor without a pc relies on the return address of a call that may not have been made yet.
        let is_premature = registers.is_some_and(|registers| self.code.contains(registers.pc()))
            && self.vm.memory.ptr(anchor + thread.layout().anchor_fields.pc)?.is_null();
        if let Some(steps) = is_premature.then(from_registers).flatten() {
            return Ok(steps);
        }
        let mut steps = Vec::new();
        if let Err(fault) = self.follow(stack, start, FoundBy::Anchor, &mut steps) {
            // A fault further down is real damage, and the frames above it are worth more than a guess.
            let is_top = steps.iter().filter_map(Step::frame).all(|frame| frame.activations().next().is_none());
            let anchored = Registers::at(start.pc, start.sp, start.fp);
            if let Some(recovered) = is_top
                .then(|| {
                    recovery
                        .after_return(&anchored, FoundBy::Anchor)
                        .or_else(from_registers)
                        .or_else(|| recovery.by_scan(&anchored))
                })
                .flatten()
            {
                return Ok(recovered);
            }
            steps.push(Step::Gap(fault));
        }
        Ok(steps)
    }
}

impl<'s> Recovery<'_, 's> {
    fn word(&self, at: Addr) -> Option<Addr> {
        self.stacks.vm.memory.ptr(at).ok()
    }

    /// `top` and then the walk from `start`, if that reaches the root.
    fn validated(&self, top: Option<Frame<'s>>, start: Position, found_by: FoundBy) -> Option<Steps<'s>> {
        let mut steps: Steps = top.map(Step::Frame).into_iter().collect();
        self.stacks.follow(self.stack, start, found_by, &mut steps).ok().map(|()| steps)
    }

    fn approximate(&self, site: Rc<Site<'s>>, at: Position, found_by: FoundBy) -> Frame<'s> {
        Frame {
            at,
            site,
            interpreted: None,
            callee_stub: None,
            encoding: Encoding::Wide,
            found_by,
            is_approximate: true,
            is_deoptimized: false,
        }
    }

    /// The frames on the stack are half built, but the JVM has noted the compiled frame and its caller.
    fn in_deoptimization(&self) -> Option<Steps<'s>> {
        let (thread, layout) = (self.stack.thread, self.stacks.code.layout.deoptimization?);
        let record = thread.pointer(thread.layout().deoptimizing?).ok()?.non_null()?;
        let position = |frame: Addr| {
            let tail = frame + layout.frame_size;
            Some(Position {
                sp: self.word(frame)?,
                pc: self.word(frame + 8)?,
                fp: self.word(tail - 16)?,
                unextended_sp: self.word(tail - 8)?,
            })
        };
        let original = position(record + layout.original)?;
        let top = Frame {
            is_deoptimized: true,
            ..self.approximate(self.stacks.site(original.pc).ok()?, original, FoundBy::Deoptimization)
        };
        self.validated(Some(top), position(record + layout.caller)?, FoundBy::Deoptimization)
    }

    /// The stack of a thread that will go on at the return address in `registers`.
    fn after_return(&self, registers: &Registers, found_by: FoundBy) -> Option<Steps<'s>> {
        let at = Position::new(registers.pc(), registers.sp(), registers.fp());
        let site = self.stacks.site(at.pc).ok();
        // A stub calls without a whole frame too, and a leaf call has no description. Both need a closer look.
        let is_known = site.as_deref().is_some_and(|site| {
            !matches!(
                site,
                Site::Stub(_) | Site::Upcall(_) | Site::NativeWrapper(..) | Site::Compiled { is_exact: false, .. }
            )
        });
        let is_interpreter_call = matches!(site.as_deref(), Some(Site::Interpreter))
            && !self.stacks.code.codelet_at(at.pc)?.name.contains("return entry");
        if is_known && !is_interpreter_call {
            return self.validated(None, at, found_by);
        }
        let after_call =
            follows_call(at.pc, &self.stacks.vm.memory).then(|| self.at_any_pc(registers, found_by, true)).flatten();
        after_call.or_else(|| site.and_then(|_| self.validated(None, at, found_by)))
    }

    /// The stack of a thread that is at any instruction.
    fn at_any_pc(&self, registers: &Registers, found_by: FoundBy, is_return_address: bool) -> Option<Steps<'s>> {
        self.steps_left.set(self.steps_left.get().checked_sub(1)?);
        let pc = registers.pc();
        if !self.stacks.code.contains(pc) {
            return self.in_native(*registers, is_return_address);
        }
        let site = self.stacks.site(pc).ok()?;
        match &*site {
            Site::Interpreter => self.in_interpreter(registers, site, found_by),
            Site::Entry | Site::DeoptHandler(_) => {
                self.validated(None, Position::new(pc, registers.sp(), registers.fp()), found_by)
            }
            Site::Compiled { blob, .. } | Site::NativeWrapper(blob, _) => {
                self.in_method(registers, &site, blob, found_by)
            }
            Site::Stub(blob) | Site::Upcall(blob) | Site::ContinuationEntry(blob) => self.in_stub(registers, blob),
        }
    }

    fn in_native(&self, registers: Registers, is_return_address: bool) -> Option<Steps<'s>> {
        let mut outermost = registers;
        for frame in self.stacks.libraries.frames(registers, is_return_address) {
            outermost = frame.registers;
            if self.stacks.code.contains(outermost.pc()) {
                self.unwound.set(Some(outermost));
                // For a signal handler the kernel has saved all registers.
                return if frame.is_return_address {
                    self.after_return(&outermost, FoundBy::UnwindTables)
                } else {
                    self.at_any_pc(&outermost, FoundBy::Registers, false)
                };
            }
        }
        // Unwinding that reaches the thread's start has met no Java frame because there is none.
        self.stacks.libraries.is_outermost(&outermost).then(Vec::new)
    }

    /// The state after a return from `machine`, whose return address is on top of its stack.
    fn returned(&self, machine: &Machine) -> Option<Registers> {
        let sp = machine.sp()?;
        Some(machine.arriving(machine.load(sp, &self.stacks.vm.memory)?, sp + 8))
    }

    /// An exception goes to its handler by a jump that a call has computed, with the place of the throw in rdx.
    /// While that call has not returned, the target is whatever its register happens to hold.
    fn by_throw(&self, way: &Exit, name: &str) -> Option<Steps<'s>> {
        let Exit::Jump(machine, target) = way else { return None };
        (name.contains("exception") || !target.is_some_and(|target| self.stacks.code.contains(target))).then_some(())?;
        let arrived = machine.arriving(Addr::NULL, machine.sp()?);
        self.validated(
            None,
            Position::new(arrived.get(Register::Rdx), arrived.sp(), arrived.fp()),
            FoundBy::Instructions,
        )
    }

    fn in_stub(&self, registers: &Registers, blob: &Blob) -> Option<Steps<'s>> {
        let pc = registers.pc();
        if blob.name.contains("adapters")
            && let Some(steps) = self.in_unlinked_call(registers)
        {
            return Some(steps);
        }
        // The handler of a safepoint poll starts with a slot that it fills with the return address later.
        if blob.name == "SafepointBlob"
            && let Some(steps) = self.in_safepoint_handler(registers)
        {
            return Some(steps);
        }
        let ways = exits(registers, &blob.code, |_| false, &self.stacks.vm.memory);
        let by_return = |way: &Exit| {
            let (Exit::Return(machine) | Exit::Jump(machine, _) | Exit::DescribedCall(machine)) = way;
            self.after_return(&self.returned(machine)?, FoundBy::Instructions)
        };
        // A stub that dispatches an exception overwrites its return address before it uses it.
        let by_frame_pointer = || {
            let is_own = blob.frame_bytes > 0 && registers.fp() - registers.sp() <= blob.frame_bytes + 16;
            self.validated(None, self.stacks.above(registers.fp() + 16).ok().filter(|_| is_own)?, FoundBy::Registers)
        };
        let by_jump = |way: &Exit| match way {
            Exit::Jump(machine, Some(target)) if *target != pc && self.stacks.code.contains(*target) => {
                self.at_any_pc(&machine.arriving(*target, machine.sp()?), FoundBy::Instructions, false)
            }
            _ => None,
        };
        ways.iter()
            .find_map(|way| self.by_throw(way, &blob.name).or_else(|| by_return(way)))
            .or_else(|| ways.iter().find_map(by_jump))
            .or_else(by_frame_pointer)
    }

    fn in_safepoint_handler(&self, registers: &Registers) -> Option<Steps<'s>> {
        let thread = self.stack.thread;
        let poll = thread.pointer(thread.layout().saved_exception_pc).ok()?;
        let blob = self.stacks.code.blob_at(poll).ok()?;
        let handler = self.stacks.code.blob_at(registers.pc()).ok()?;
        // At a return the frame is gone and the ordinary rules hold.
        blob.describes(poll).then_some(())?;
        let whole = registers.fp() + 16;
        let candidates = [
            (whole, self.word(registers.fp())),
            (registers.sp(), Some(registers.fp())),
            (registers.sp() + 8, Some(registers.fp())),
            (registers.sp() + 16, self.word(registers.sp())),
        ];
        let candidates = candidates.into_iter().filter(|(sp, _)| *sp - registers.sp() <= handler.frame_bytes + 16);
        candidates
            .into_iter()
            .find_map(|(sp, fp)| self.validated(None, Position::new(poll, sp, fp?), FoundBy::Registers))
    }

    /// An adapter or a method entry, between the call and the callee's frame. The return address is on the stack
    /// or in rax, and r13 may hold the caller's sp.
    fn in_unlinked_call(&self, registers: &Registers) -> Option<Steps<'s>> {
        let (sp, saved_sp, rax) = (registers.sp(), registers.get(Register::R13), Some(registers.get(Register::Rax)));
        let has_saved_sp = (sp - 8..self.stack.range.end).contains(&saved_sp);
        let guesses = [(sp + 8, self.word(sp)), (sp, rax), (saved_sp, self.word(sp)), (saved_sp, rax)];
        let calling_interpreter =
            |pc: Addr| self.stacks.code.interpreter.contains(&pc) || pc == self.stacks.code.call_stub_return;
        guesses.into_iter().take(if has_saved_sp { 4 } else { 2 }).find_map(|(unextended_sp, pc)| {
            let pc = pc.filter(|&pc| calling_interpreter(pc) || self.stacks.code.contains(pc))?;
            self.validated(
                None,
                Position { pc, sp: sp.min(unextended_sp), unextended_sp, fp: registers.fp() },
                FoundBy::Registers,
            )
        })
    }

    fn in_method(
        &self,
        registers: &Registers,
        site: &Rc<Site<'s>>,
        blob: &Rc<Blob<'s>>,
        found_by: FoundBy,
    ) -> Option<Steps<'s>> {
        let (pc, sp, memory) = (registers.pc(), registers.sp(), &self.stacks.vm.memory);
        let with_top = |caller: Position, caller_found_by: FoundBy| {
            // With next to no frame, the code is in a prologue or an epilogue, where nothing is inlined.
            let is_at_edge = blob.is_compiled_method() && caller.sp - sp <= 16;
            let site =
                if is_at_edge { Rc::new(self.stacks.compiled_site(blob.clone(), pc, 1).ok()?) } else { site.clone() };
            let at = Position { pc, sp, unextended_sp: caller.sp - blob.frame_bytes, fp: registers.fp() };
            self.validated(Some(self.approximate(site, at, found_by)), caller, caller_found_by)
        };
        let is_in_stub_section =
            blob.is_compiled_method() && blob.section(blob.layout.stubs).is_ok_and(|stubs| pc >= stubs);
        let by_exit = |way: &Exit| match way {
            Exit::DescribedCall(machine) => {
                let caller_sp = machine.sp()? + blob.frame_bytes;
                with_top(
                    Position::new(
                        machine.load(caller_sp - 8, memory)?,
                        caller_sp,
                        machine.load(caller_sp - 16, memory)?,
                    ),
                    FoundBy::Instructions,
                )
            }
            Exit::Return(machine) | Exit::Jump(machine, _) => {
                let caller =
                    self.returned(machine).map(|caller| Position::new(caller.pc(), caller.sp(), caller.fp()))?;
                // A stub after the method's body has been called by the body itself.
                if is_in_stub_section {
                    blob.code.contains(&caller.pc).then(|| self.validated(None, caller, FoundBy::Instructions))?
                } else {
                    with_top(caller, FoundBy::Instructions)
                }
            }
        };
        let by_size =
            |pushed: u64| with_top(self.stacks.above(sp + 8 * pushed + blob.frame_bytes).ok()?, FoundBy::Callee);
        let is_described = |pc: Addr| blob.is_compiled_method() && blob.describes(pc);
        exits(registers, &blob.code, is_described, memory)
            .iter()
            .find_map(by_exit)
            .or_else(|| (0..PUSHED_WORDS).find_map(by_size))
    }

    /// The interpreter frame at `fp` as the top one, with the bytecode pointer from r13 where that is fresher.
    fn interpreter_top(
        &self,
        registers: &Registers,
        site: &Rc<Site<'s>>,
        fp: Addr,
        found_by: FoundBy,
    ) -> Option<Steps<'s>> {
        let at = Position::new(registers.pc(), registers.sp(), fp);
        let (method, saved_bci) = self.stacks.interpreted(at).ok()?;
        let live_bci = registers.get(Register::R13) - method.code_start();
        let bci = if live_bci < method.code_size().ok()?.into() { live_bci as u32 } else { saved_bci };
        let top = Frame {
            interpreted: Some((method, bci)),
            encoding: self.stack.encoding_at(at.sp),
            ..self.approximate(site.clone(), at, found_by)
        };
        self.validated(Some(top), self.stacks.interpreted_caller(fp).ok()?, FoundBy::Callee)
    }

    fn in_interpreter(&self, registers: &Registers, site: Rc<Site<'s>>, found_by: FoundBy) -> Option<Steps<'s>> {
        let (sp, fp) = (registers.sp(), registers.fp());
        let codelet = self.stacks.code.codelet_at(registers.pc())?;
        let is_method_entry = codelet.name.contains("method entry") || codelet.name.contains("native");
        // A frame notes its last sp only while it calls Java code. If rbp names such a frame, compiled frames that
        // did not touch rbp can lie above it.
        let is_calling = self.word(fp.words(InterpreterFrame::LAST_SP)).is_none_or(|last_sp| !last_sp.is_null());
        let is_own_call = codelet.name.contains("invoke") || codelet.name.contains("return entry");
        let is_unlinked = is_method_entry && self.stack.range.contains(&registers.get(Register::R13));
        let as_top = || self.interpreter_top(registers, &site, fp, found_by);
        let half_linked = || {
            // From `push rbp` to the end of the fixed part, the link is there and the method may not be.
            let fixed_words = -self.stacks.code.layout.frame.monitors_top as u64;
            let saved_sp = registers.get(Register::R13);
            let link = if fp - sp < 8 * fixed_words { fp } else { sp };
            let unextended_sp = if link > sp {
                self.stacks.interpreter_slot(link, InterpreterFrame::SENDER_SP).ok()?
            } else {
                saved_sp
            };
            self.validated(None, Position { unextended_sp, ..self.stacks.above(link + 16).ok()? }, FoundBy::Registers)
        };
        let by_exit = || {
            exits(registers, &codelet.range, |_| false, &self.stacks.vm.memory).iter().find_map(|way| match way {
                Exit::Return(machine) | Exit::DescribedCall(machine) => {
                    self.after_return(&self.returned(machine)?, FoundBy::Instructions)
                }
                Exit::Jump(machine, target) => {
                    let as_return = |arrived: Registers| {
                        self.validated(
                            None,
                            Position::new(arrived.pc(), arrived.sp(), arrived.fp()),
                            FoundBy::Instructions,
                        )
                    };
                    self.by_throw(way, &codelet.name)
                        .or_else(|| as_return(machine.arriving(target.unwrap_or_default(), machine.sp()?)))
                        .or_else(|| as_return(self.returned(machine)?))
                }
            })
        };
        let is_building = fp - sp < 8 * -self.stacks.code.layout.frame.monitors_top as u64;
        let early = if is_method_entry && is_building {
            half_linked()
        } else if is_unlinked {
            self.in_unlinked_call(registers).or_else(half_linked)
        } else {
            None
        };
        early
            .or_else(|| (!is_calling || is_own_call).then(as_top).flatten())
            .or_else(by_exit)
            .or_else(|| is_calling.then(|| self.is_adjacent(fp, sp).then(as_top)).flatten().flatten())
    }

    /// Whether no compiled frame fits between the calling interpreter frame at `fp` and `sp`.
    fn is_adjacent(&self, fp: Addr, sp: Addr) -> bool {
        let Ok(last_sp) = self.stacks.interpreter_slot(fp, InterpreterFrame::LAST_SP) else { return false };
        let is_compiled_return = |word: Addr| {
            self.stacks
                .site(word)
                .is_ok_and(|site| matches!(*site, Site::Compiled { is_exact: true, .. } | Site::DeoptHandler(_)))
        };
        last_sp < sp
            || self
                .stacks
                .vm
                .memory
                .ptrs(sp, ((last_sp - sp) / 8).min(SCAN_WORDS as u64))
                .is_ok_and(|words| !words.into_iter().any(is_compiled_return))
    }

    /// The last resort: the first word on the stack that is a return address from which the walk reaches the root.
    fn by_scan(&self, registers: &Registers) -> Option<Steps<'s>> {
        let site = self.stacks.site(registers.pc()).ok();
        let start = if self.stack.range.contains(&registers.sp()) { registers.sp() } else { return None };
        let mut slots = (0..SCAN_WORDS).map(|index| start.words(index)).take_while(|slot| *slot < self.stack.range.end);
        let mut steps = slots.find_map(|slot| {
            if let Some(site) =
                site.as_ref().filter(|site| matches!(***site, Site::Interpreter) && registers.fp().is_null())
            {
                return self.interpreter_top(registers, site, slot, FoundBy::Scan);
            }
            let pc = self.word(slot).filter(|&pc| self.stacks.code.contains(pc))?;
            self.steps_left.set(self.steps_left.get().max(8));
            [self.word(slot - 8)?, registers.fp()]
                .into_iter()
                .find_map(|fp| self.after_return(&Registers::at(pc, slot + 8, fp), FoundBy::Scan))
                .filter(|steps| !steps.is_empty())
        })?;
        if let Some(Step::Frame(top)) = steps.first_mut() {
            top.found_by = FoundBy::Scan;
        }
        // Only the interpreter's own frame shows that nothing was passed over.
        if !matches!(steps.first(), Some(Step::Frame(top)) if top.at.pc == registers.pc()) {
            steps.insert(0, Step::Gap(Fault::Invalid(registers.pc(), "frame")));
        }
        Some(steps)
    }
}
