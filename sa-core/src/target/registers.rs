use crate::memory::{Addr, words};

/// A register, numbered by its place in the kernel's `user_regs_struct`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Register {
    R15,
    R14,
    R13,
    R12,
    Rbp,
    Rbx,
    R11,
    R10,
    R9,
    R8,
    Rax,
    Rcx,
    Rdx,
    Rsi,
    Rdi,
    Rip = 16,
    Rsp = 19,
    FsBase = 21,
}

impl Register {
    /// The general registers in the order of their instruction encoding, which is HotSpot's order too.
    pub const ENCODED: [Self; 16] = {
        use Register::*;
        [Rax, Rcx, Rdx, Rbx, Rsp, Rbp, Rsi, Rdi, R8, R9, R10, R11, R12, R13, R14, R15]
    };
}

/// The integer registers of one thread. Those that are not known are zero.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Registers([u64; Self::WORDS]);

impl Registers {
    const WORDS: usize = 27;
    /// The size of the kernel's structure.
    pub(crate) const BYTES: usize = 8 * Self::WORDS;

    /// From the bytes of a `user_regs_struct`.
    pub(crate) fn from_bytes(bytes: &[u8]) -> Self {
        let mut registers = Self::default();
        registers.0.iter_mut().zip(words(bytes)).for_each(|(register, word)| *register = word);
        registers
    }

    /// With only the instruction, stack and frame pointers known.
    pub(crate) fn at(pc: Addr, sp: Addr, fp: Addr) -> Self {
        let mut registers = Self::default();
        for (register, value) in [(Register::Rip, pc), (Register::Rsp, sp), (Register::Rbp, fp)] {
            registers.set(register, value);
        }
        registers
    }

    pub(crate) fn as_bytes(&self) -> &[u8] {
        bytemuck::cast_slice(&self.0)
    }

    /// One register.
    pub(crate) fn get(&self, register: Register) -> Addr {
        Addr(self.0[register as usize])
    }

    /// Changes one register of this copy.
    pub(crate) fn set(&mut self, register: Register, value: Addr) {
        self.0[register as usize] = value.0;
    }

    /// The instruction pointer.
    pub fn pc(&self) -> Addr {
        self.get(Register::Rip)
    }

    /// The stack pointer.
    pub fn sp(&self) -> Addr {
        self.get(Register::Rsp)
    }

    /// The frame pointer.
    pub fn fp(&self) -> Addr {
        self.get(Register::Rbp)
    }
}
