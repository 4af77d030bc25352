//! Steps from a native frame to its caller, by the `.eh_frame` that is mapped in the target.

use super::{Libraries, Library};
use crate::memory::{Addr, Memory, MemoryExt};
use crate::target::{FatalSignal, Register, Registers};
use gimli::{BaseAddresses, CfaRule, EhFrame, EhFrameHdr, EndianSlice, EvaluationResult, LittleEndian, RegisterRule};
use gimli::{UnwindContext, UnwindExpression, UnwindSection, UnwindTableRow};
use goblin::elf::program_header::PT_GNU_EH_FRAME;
use rustc_hash::FxHashMap;
use std::cell::RefCell;

/// `mov rax, 15; syscall`, the trampoline of both glibc and musl.
const SIGRETURN: [u8; 9] = [0x48, 0xc7, 0xc0, 0x0f, 0, 0, 0, 0x0f, 0x05];
/// Where the registers start in the kernel's `ucontext`, and where the `siginfo` follows it.
const CONTEXT_REGISTERS: u64 = 40;
const CONTEXT_BYTES: u64 = 304;
/// A signal frame can name any stack pointer, so only a limit ends a cycle of them.
const MAX_FRAMES: usize = 100_000;
const MAX_EXPRESSION_STEPS: u32 = 200;

const CONTEXT_ORDER: [Register; 17] = {
    use Register::*;
    [R8, R9, R10, R11, R12, R13, R14, R15, Rdi, Rsi, Rbp, Rbx, Rdx, Rax, Rcx, Rsp, Rip]
};
const DWARF_ORDER: [Register; 17] = {
    use Register::*;
    [Rax, Rdx, Rcx, Rbx, Rsi, Rdi, Rbp, Rsp, R8, R9, R10, R11, R12, R13, R14, R15, Rip]
};

/// What the kernel saved when it called a signal handler.
#[derive(Debug, Clone, Copy)]
pub struct SignalFrame {
    /// The signal's number. The kernel saves it only for handlers that ask for `siginfo`, as the JVM's do.
    pub number: i32,
    /// The faulting address, unless a process sent the signal.
    pub address: Option<Addr>,
}

/// The state of one native frame.
#[derive(Debug, Clone, Copy)]
pub struct NativeFrame {
    /// Its registers. After a call, only those that callees preserve are right.
    pub registers: Registers,
    /// Whether it has made a call, so that its pc is the instruction after that.
    pub is_return_address: bool,
    /// Set if a signal interrupted it.
    pub signal: Option<SignalFrame>,
}

pub(super) struct UnwindTables {
    header: Vec<u8>,
    frames: Vec<u8>,
    bases: BaseAddresses,
    rows: RefCell<FxHashMap<Addr, Option<UnwindTableRow<usize>>>>,
}

impl UnwindTables {
    fn load(library: &Library, memory: &impl Memory) -> Option<Self> {
        let range = library.image.range_of(library.image.segments_of(PT_GNU_EH_FRAME).next()?);
        let header = memory.bytes(range.start, range.end - range.start).ok()?;
        let bases = BaseAddresses::default().set_eh_frame_hdr(range.start.0);
        let start = Addr(EhFrameHdr::new(&header, LittleEndian).parse(&bases, 8).ok()?.eh_frame_ptr().direct().ok()?);
        // Only section headers give the section's size, and they are not mapped.
        let frames = memory.bytes(start, library.image.segment_at(start)?.end - start).ok()?;
        Some(Self { header, frames, bases: bases.set_eh_frame(start.0), rows: RefCell::default() })
    }

    fn section(&self) -> EhFrame<EndianSlice<'_, LittleEndian>> {
        EhFrame::new(&self.frames, LittleEndian)
    }

    fn find_row(&self, pc: Addr) -> Option<UnwindTableRow<usize>> {
        let header = EhFrameHdr::new(&self.header, LittleEndian).parse(&self.bases, 8).ok()?;
        let table = header.table()?;
        // gimli subtracts the section's start from this pointer without a check.
        table.lookup(pc.0, &self.bases).ok()?.direct().ok()?.checked_sub(header.eh_frame_ptr().direct().ok()?)?;
        table
            .unwind_info_for_address(
                &self.section(),
                &self.bases,
                &mut UnwindContext::new(),
                pc.0,
                EhFrame::cie_from_offset,
            )
            .ok()
            .cloned()
    }

    fn evaluate(
        &self,
        expression: &UnwindExpression<usize>,
        registers: &Registers,
        memory: &impl Memory,
    ) -> Option<Addr> {
        let encoding = gimli::Encoding { address_size: 8, format: gimli::Format::Dwarf32, version: 4 };
        let mut evaluation = expression.get(&self.section()).ok()?.evaluation(encoding);
        evaluation.set_max_iterations(MAX_EXPRESSION_STEPS);
        let mut state = evaluation.evaluate();
        loop {
            state = match state.ok()? {
                EvaluationResult::Complete => return evaluation.value_result()?.to_u64(u64::MAX).ok().map(Addr),
                EvaluationResult::RequiresRegister { register, .. } => {
                    evaluation.resume_with_register(gimli::Value::Generic(value_of(register, registers)?.0))
                }
                EvaluationResult::RequiresMemory { address, .. } => {
                    evaluation.resume_with_memory(gimli::Value::Generic(memory.u64(Addr(address)).ok()?))
                }
                _ => return None,
            };
        }
    }

    /// `None` if no rule covers `pc`. The outermost frame of a thread gets a caller whose pc is null.
    fn step(&self, pc: Addr, registers: &Registers, memory: &impl Memory) -> Option<Registers> {
        let mut rows = self.rows.borrow_mut();
        let row = rows.entry(pc).or_insert_with(|| self.find_row(pc)).as_ref()?;
        let frame = match row.cfa() {
            CfaRule::RegisterAndOffset { register, offset } => value_of(*register, registers)?.offset(*offset),
            CfaRule::Expression(expression) => self.evaluate(expression, registers, memory)?,
        };
        let mut caller = *registers;
        caller.set(Register::Rsp, frame);
        caller.set(Register::Rip, Addr::NULL);
        for (number, rule) in row.registers() {
            let Some(&register) = DWARF_ORDER.get(usize::from(number.0)) else { continue };
            let value = match rule {
                RegisterRule::Offset(offset) => memory.ptr(frame.offset(*offset)).ok()?,
                RegisterRule::ValOffset(offset) => frame.offset(*offset),
                RegisterRule::Register(other) => value_of(*other, registers)?,
                RegisterRule::Expression(expression) => {
                    memory.ptr(self.evaluate(expression, registers, memory)?).ok()?
                }
                _ => continue,
            };
            caller.set(register, value);
        }
        Some(caller)
    }
}

fn value_of(register: gimli::Register, registers: &Registers) -> Option<Addr> {
    DWARF_ORDER.get(usize::from(register.0)).map(|&register| registers.get(register))
}

impl Libraries<'_> {
    /// Whether the frame with `registers` is the first of its thread, whose return address the tables leave undefined.
    pub fn is_outermost(&self, registers: &Registers) -> bool {
        self.step_by_tables(registers, registers.pc() - 1).is_some_and(|caller| caller.pc().is_null())
    }

    fn step_by_tables(&self, registers: &Registers, pc: Addr) -> Option<Registers> {
        let library = self.library_at(pc)?;
        library.unwind.get_or_init(|| UnwindTables::load(&library, self.memory)).as_ref()?.step(
            pc,
            registers,
            self.memory,
        )
    }

    /// The frame that has `registers` and its callers, as far as they can be unwound.
    pub fn frames(&self, registers: Registers, is_return_address: bool) -> impl Iterator<Item = NativeFrame> {
        // A caller is computed only on demand, since the one after the last native frame would be nonsense.
        let mut last: Option<NativeFrame> = None;
        let frames = std::iter::from_fn(move || {
            last = Some(last.map_or(Some(NativeFrame { registers, is_return_address, signal: None }), |callee| {
                self.caller(&callee.registers, callee.is_return_address)
            })?);
            last
        });
        frames.take(MAX_FRAMES)
    }

    fn caller(&self, registers: &Registers, is_return_address: bool) -> Option<NativeFrame> {
        let memory = self.memory;
        let (pc, sp) = (registers.pc(), registers.sp());
        let mut caller = *registers;
        let at_trampoline = |start: Addr| memory.array(start) == Ok(SIGRETURN);
        if at_trampoline(pc) || (!is_return_address && at_trampoline(pc - 7)) {
            for (register, value) in CONTEXT_ORDER.into_iter().zip(memory.ptrs(sp + CONTEXT_REGISTERS, 17).ok()?) {
                caller.set(register, value);
            }
            let info = sp + CONTEXT_BYTES;
            let signal = SignalFrame { number: memory.i32(info).ok()?, address: FatalSignal::address_in(memory, info) };
            return Some(NativeFrame { registers: caller, is_return_address: false, signal: Some(signal) });
        }
        match self.step_by_tables(registers, pc - u64::from(is_return_address)) {
            Some(unwound) => caller = unwound,
            // musl has no tables, and libjvm keeps frame pointers.
            None if registers.fp() >= sp && registers.fp().is_word_aligned() => {
                caller.set(Register::Rbp, memory.ptr(registers.fp()).ok()?);
                caller.set(Register::Rip, memory.ptr(registers.fp() + 8).ok()?);
                caller.set(Register::Rsp, registers.fp() + 16);
            }
            None => return None,
        }
        (!caller.pc().is_null() && caller.sp() > sp).then_some(NativeFrame {
            registers: caller,
            is_return_address: true,
            signal: None,
        })
    }
}
