//! Finds a frame's caller by following the instructions ahead of a pc until they leave the frame.
//!
//! Generated code has no unwind tables, but every path through it treats the stack alike. So conditions are not
//! evaluated, and only moves and additions of whole registers are tracked.

use crate::memory::{Addr, Memory, MemoryExt};
use crate::target::{Register, Registers};
use iced_x86::{Decoder, DecoderOptions, FlowControl, Instruction, InstructionInfoFactory, Mnemonic, OpAccess, OpKind};
use rustc_hash::FxHashSet;

/// The largest stubs, such as the cipher intrinsics, have a few thousand instructions on their shortest path.
const MAX_INSTRUCTIONS: usize = 20_000;
const MAX_EXITS: usize = 4;
const MAX_STORES: usize = 256;
const RSP: usize = 4;
const RBP: usize = 5;
/// rax, rcx, rdx, rsi, rdi and r8 to r11.
const CALLER_SAVED: [usize; 9] = [0, 1, 2, 6, 7, 8, 9, 10, 11];

/// What is known about the registers and the stack at one point of a path.
#[derive(Clone)]
pub(super) struct Machine {
    pc: Addr,
    registers: [Option<u64>; 16],
    /// The words that the path has written, the newest last.
    stores: Vec<(u64, Option<u64>)>,
}

/// How a path leaves the code.
pub(super) enum Exit {
    /// The return address is on top of the stack.
    Return(Machine),
    /// A jump to other code, whose target may be known.
    Jump(Machine, Option<Addr>),
    /// A call at which the frame is known to be whole.
    DescribedCall(Machine),
}

impl Machine {
    pub fn sp(&self) -> Option<Addr> {
        self.registers[RSP].map(Addr)
    }

    pub fn load(&self, at: Addr, memory: &(impl Memory + ?Sized)) -> Option<Addr> {
        self.stores
            .iter()
            .rfind(|(place, _)| *place == at.0)
            .map_or_else(|| memory.u64(at).ok(), |&(_, value)| value)
            .map(Addr)
    }

    /// The registers as they would be at `pc` with the stack at `sp`.
    pub fn arriving(&self, pc: Addr, sp: Addr) -> Registers {
        let mut registers = Registers::default();
        for (register, value) in Register::ENCODED.into_iter().zip(self.registers) {
            registers.set(register, Addr(value.unwrap_or(0)));
        }
        registers.set(Register::Rip, pc);
        registers.set(Register::Rsp, sp);
        registers
    }

    fn store(&mut self, at: Option<u64>, value: Option<u64>) {
        let Some(at) = at else { return };
        self.stores.retain(|(place, _)| *place != at);
        if self.stores.len() < MAX_STORES {
            self.stores.push((at, value));
        }
    }

    fn address(&self, instruction: &Instruction, operand: u32) -> Option<u64> {
        instruction.virtual_address(operand, 0, |register, _, _| match register {
            _ if register.is_gpr64() => self.registers[register.number()],
            iced_x86::Register::DS | iced_x86::Register::SS | iced_x86::Register::ES => Some(0),
            _ => None,
        })
    }

    fn get(&self, instruction: &Instruction, operand: u32, memory: &(impl Memory + ?Sized)) -> Option<u64> {
        match instruction.op_kind(operand) {
            OpKind::Register => Some(instruction.op_register(operand))
                .filter(|register| register.is_gpr64())
                .and_then(|register| self.registers[register.number()]),
            OpKind::Memory if instruction.memory_size().size() == 8 => {
                self.load(Addr(self.address(instruction, operand)?), memory).map(|word| word.0)
            }
            OpKind::NearBranch64 => Some(instruction.near_branch_target()),
            _ => instruction.try_immediate(operand).ok(),
        }
    }

    fn set(&mut self, instruction: &Instruction, value: Option<u64>) {
        match instruction.op0_kind() {
            OpKind::Register if instruction.op0_register().is_gpr() => {
                let register = instruction.op0_register();
                self.registers[register.full_register().number()] = value.filter(|_| register.is_gpr64());
            }
            OpKind::Memory => {
                self.store(self.address(instruction, 0), value.filter(|_| instruction.memory_size().size() == 8))
            }
            _ => {}
        }
    }

    fn move_sp(&mut self, bytes: i64) {
        self.registers[RSP] = self.registers[RSP].map(|sp| sp.wrapping_add_signed(bytes));
    }

    fn pop(&mut self, memory: &(impl Memory + ?Sized)) -> Option<u64> {
        let value = self.sp().and_then(|sp| self.load(sp, memory));
        self.move_sp(8);
        value.map(|word| word.0)
    }

    fn execute(
        &mut self,
        instruction: &Instruction,
        info: &mut InstructionInfoFactory,
        memory: &(impl Memory + ?Sized),
    ) {
        let combine = |operation: fn(u64, u64) -> u64| {
            Some(operation(self.get(instruction, 0, memory)?, self.get(instruction, 1, memory)?))
        };
        let value = match instruction.mnemonic() {
            Mnemonic::Mov => self.get(instruction, 1, memory),
            Mnemonic::Lea => self.address(instruction, 1),
            Mnemonic::Add => combine(u64::wrapping_add),
            Mnemonic::Sub => combine(u64::wrapping_sub),
            Mnemonic::And => combine(|a, b| a & b),
            Mnemonic::Pop => self.pop(memory),
            Mnemonic::Push => {
                let value = self.get(instruction, 0, memory);
                self.move_sp(-8);
                return self.store(self.registers[RSP], value);
            }
            Mnemonic::Pushfq | Mnemonic::Popfq => return self.move_sp(instruction.stack_pointer_increment().into()),
            // JDK 8 restores rsp from rbp after a method handle's call, which by then changes nothing.
            Mnemonic::Cmove | Mnemonic::Cmovne if instruction.op0_register() == iced_x86::Register::RSP => return,
            Mnemonic::Leave => {
                self.registers[RSP] = self.registers[RBP];
                self.registers[RBP] = self.pop(memory);
                return;
            }
            _ => {
                let written = info.info(instruction).used_registers().iter().filter(|used| {
                    used.register().is_gpr() && !matches!(used.access(), OpAccess::Read | OpAccess::CondRead)
                });
                return written.for_each(|used| self.registers[used.register().full_register().number()] = None);
            }
        };
        self.set(instruction, value);
    }
}

/// The first few ways out of `code` from the pc in `registers`.
pub(super) fn exits(
    registers: &Registers,
    code: &std::ops::Range<Addr>,
    is_described: impl Fn(Addr) -> bool,
    memory: &(impl Memory + ?Sized),
) -> Vec<Exit> {
    let start = Machine {
        pc: registers.pc(),
        registers: Register::ENCODED.map(|register| Some(registers.get(register).0)),
        stores: Vec::new(),
    };
    let (mut paths, mut visited, mut exits) = (vec![start], FxHashSet::default(), Vec::new());
    let mut info = InstructionInfoFactory::new();
    while let Some(mut machine) = paths.pop().filter(|_| exits.len() < MAX_EXITS) {
        while code.contains(&machine.pc)
            && machine.sp().is_some()
            && visited.len() < MAX_INSTRUCTIONS
            && visited.insert(machine.pc)
        {
            let mut bytes = [0; 15];
            let bytes = &mut bytes[..(code.end - machine.pc).min(15) as usize];
            if memory.read(machine.pc, bytes).is_err() {
                break;
            }
            let instruction = Decoder::with_ip(64, bytes, machine.pc.0, DecoderOptions::NONE).decode();
            machine.pc = Addr(instruction.next_ip());
            let target = || machine.get(&instruction, 0, memory).map(Addr);
            match instruction.flow_control() {
                FlowControl::Next if instruction.mnemonic() != Mnemonic::Hlt => {
                    machine.execute(&instruction, &mut info, memory)
                }
                FlowControl::ConditionalBranch => paths.extend(target().map(|pc| Machine { pc, ..machine.clone() })),
                FlowControl::UnconditionalBranch | FlowControl::IndirectBranch => match target() {
                    Some(inside) if code.contains(&inside) => machine.pc = inside,
                    elsewhere => {
                        exits.push(Exit::Jump(machine, elsewhere));
                        break;
                    }
                },
                FlowControl::Call | FlowControl::IndirectCall if is_described(machine.pc) => {
                    // Nothing is more certain, so the other paths are not needed.
                    exits.insert(0, Exit::DescribedCall(machine));
                    return exits;
                }
                // A call of the next instruction only pushes its address.
                FlowControl::Call if target() == Some(machine.pc) => {
                    machine.move_sp(-8);
                    machine.store(machine.registers[RSP], None);
                }
                FlowControl::Call | FlowControl::IndirectCall => {
                    CALLER_SAVED.into_iter().for_each(|number| machine.registers[number] = None)
                }
                FlowControl::Return => {
                    exits.insert(0, Exit::Return(machine));
                    return exits;
                }
                _ => break,
            }
        }
    }
    exits
}

/// Whether a call instruction ends at `pc`.
pub(super) fn follows_call(pc: Addr, memory: &(impl Memory + ?Sized)) -> bool {
    const LONGEST_CALL: usize = 8;
    memory.array::<LONGEST_CALL>(pc - LONGEST_CALL as u64).is_ok_and(|bytes| {
        (2..=LONGEST_CALL).any(|len| {
            let instruction = Decoder::new(64, &bytes[LONGEST_CALL - len..], DecoderOptions::NONE).decode();
            instruction.len() == len && instruction.mnemonic() == Mnemonic::Call
        })
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    const SP: u64 = 0x100;

    fn run(code: &[u8], pc: u64) -> (Vec<Exit>, Vec<u8>) {
        let mut memory = code.to_vec();
        memory.resize(0x200, 0x11);
        (
            exits(
                &Registers::at(Addr(pc), Addr(SP), Addr(0x180)),
                &(Addr(0)..Addr(code.len() as u64)),
                |_| false,
                memory.as_slice(),
            ),
            memory,
        )
    }

    #[test]
    fn the_return_address_is_found_from_every_instruction_of_a_frame() {
        // push rbp; sub rsp, 32; 5: jz 9; hlt; hlt; 9: add rsp, 32; 13: pop rbp; 14: ret
        let code = [0x55, 0x48, 0x83, 0xec, 0x20, 0x74, 2, 0xf4, 0xf4, 0x48, 0x83, 0xc4, 0x20, 0x5d, 0xc3];
        for (pc, above) in [(0, 0), (1, 8), (5, 40), (9, 40), (13, 8), (14, 0)] {
            let Exit::Return(machine) = &run(&code, pc).0[0] else { panic!("no return from {pc}") };
            assert_eq!(machine.sp(), Some(Addr(SP + above)));
            assert_eq!(machine.registers[RBP] == Some(0x180), above == 0);
        }
    }

    proptest! {
        #![proptest_config(crate::seeded())]
        #[test]
        fn any_code_ends(code in prop::collection::vec(any::<u8>(), 1..200)) {
            prop_assert!(run(&code, 0).0.len() <= MAX_EXITS);
        }
    }
}
