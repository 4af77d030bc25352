//! The instructions of a method, and which of its local variables hold references.

use super::code::CodeCache;
use super::{ExceptionHandler, Method};
use crate::memory::{Addr, Fault, MemoryExt, Read};

/// The opcodes of the Java Virtual Machine Specification that rsa has to tell apart.
pub mod op {
    pub const LDC: u8 = 18;
    pub const LDC_W: u8 = 19;
    pub const ILOAD: u8 = 21;
    pub const ALOAD_0: u8 = 42;
    pub const ISTORE: u8 = 54;
    pub const ASTORE: u8 = 58;
    pub const ISTORE_0: u8 = 59;
    pub const ASTORE_3: u8 = 78;
    pub const IINC: u8 = 132;
    pub const IFEQ: u8 = 153;
    pub const GOTO: u8 = 167;
    pub const JSR: u8 = 168;
    pub const RET: u8 = 169;
    pub const TABLESWITCH: u8 = 170;
    pub const LOOKUPSWITCH: u8 = 171;
    pub const IRETURN: u8 = 172;
    pub const RETURN: u8 = 177;
    pub const GETSTATIC: u8 = 178;
    pub const GETFIELD: u8 = 180;
    pub const PUTFIELD: u8 = 181;
    pub const INVOKEVIRTUAL: u8 = 182;
    pub const INVOKESPECIAL: u8 = 183;
    pub const INVOKEINTERFACE: u8 = 185;
    pub const INVOKEDYNAMIC: u8 = 186;
    pub const ATHROW: u8 = 191;
    pub const WIDE: u8 = 196;
    pub const IFNULL: u8 = 198;
    pub const IFNONNULL: u8 = 199;
    pub const GOTO_W: u8 = 200;
    pub const JSR_W: u8 = 201;
    pub const BREAKPOINT: u8 = 202;
}

/// For each opcode that the JVM has rewritten a method to, the one that the class file had.
pub struct Opcodes([u8; 256]);

impl Opcodes {
    /// For code that has not been rewritten.
    pub fn standard() -> Self {
        Self(std::array::from_fn(|opcode| opcode as u8))
    }

    /// The numbers of the JVM's own opcodes vary, but the interpreter has a named piece for each.
    pub fn read(code: &CodeCache) -> Read<Self> {
        let Self(mut standard) = Self::standard();
        for codelet in code.codelets()? {
            let Some(own) = u8::try_from(codelet.bytecode).ok().filter(|&opcode| opcode > op::BREAKPOINT) else {
                continue;
            };
            standard[usize::from(own)] = match codelet.name.trim_start_matches("no").trim_start_matches("fast_") {
                name if name.ends_with("getfield") => op::GETFIELD,
                name if name.ends_with("putfield") => op::PUTFIELD,
                // An opcode that stands for two instructions leaves the second one as it was.
                name if name.ends_with("_0") => op::ALOAD_0,
                "iload" | "iload2" | "icaload" => op::ILOAD,
                "invokevfinal" | "invokehandle" => op::INVOKEVIRTUAL,
                "linearswitch" | "binaryswitch" => op::LOOKUPSWITCH,
                "aldc" => op::LDC,
                "aldc_w" => op::LDC_W,
                "return_register_finalizer" => op::RETURN,
                _ => own,
            };
        }
        Ok(Self(standard))
    }

    /// The index, the standard opcode and the length of each instruction.
    pub fn instructions(&self, code: &[u8]) -> Option<Vec<(usize, u8, usize)>> {
        let (mut instructions, mut bci) = (Vec::new(), 0);
        while bci < code.len() {
            let opcode = self.0[usize::from(code[bci])];
            let length = length(code, bci, opcode).filter(|length| bci + length <= code.len())?;
            instructions.push((bci, opcode, length));
            bci += length;
        }
        Some(instructions)
    }
}

fn int_at(code: &[u8], at: usize) -> Option<i32> {
    code.array(Addr(at as u64)).ok().map(i32::from_be_bytes)
}

/// Where a switch's default target is, and the distance between its other targets, and their number.
fn switch_table(code: &[u8], bci: usize, opcode: u8) -> Option<(usize, usize, usize)> {
    let table = (bci + 1).next_multiple_of(4);
    let (stride, count) = match opcode {
        op::TABLESWITCH => (4, i64::from(int_at(code, table + 8)?) - i64::from(int_at(code, table + 4)?) + 1),
        _ => (8, int_at(code, table + 4)?.into()),
    };
    Some((table, stride, count.try_into().ok()?))
}

fn length(code: &[u8], bci: usize, opcode: u8) -> Option<usize> {
    Some(match opcode {
        16 | op::LDC | op::ILOAD..=25 | op::ISTORE..=op::ASTORE | op::RET | 188 => 2,
        17
        | op::LDC_W
        | 20
        | op::IINC
        | op::IFEQ..=op::JSR
        | op::GETSTATIC..=184
        | 187
        | 189
        | 192
        | 193
        | op::IFNULL
        | op::IFNONNULL => 3,
        197 => 4,
        op::INVOKEINTERFACE | op::INVOKEDYNAMIC | op::GOTO_W | op::JSR_W => 5,
        op::WIDE => {
            if *code.get(bci + 1)? == op::IINC {
                6
            } else {
                4
            }
        }
        op::TABLESWITCH | op::LOOKUPSWITCH => {
            switch_table(code, bci, opcode).map(|(table, stride, count)| table + 16 - stride + stride * count - bci)?
        }
        op::BREAKPOINT.. => return None,
        _ => 1,
    })
}

/// The targets that an instruction may jump to, and whether it may go on to the next.
pub fn successors(code: &[u8], bci: usize, opcode: u8) -> Option<(Vec<usize>, bool)> {
    let (distances, goes_on): (Vec<i32>, bool) = match opcode {
        op::IFEQ..=op::GOTO | op::IFNULL | op::IFNONNULL => {
            (vec![i16::from_be_bytes([code[bci + 1], code[bci + 2]]).into()], opcode != op::GOTO)
        }
        op::GOTO_W => (vec![int_at(code, bci + 1)?], false),
        op::TABLESWITCH | op::LOOKUPSWITCH => {
            let (table, stride, count) = switch_table(code, bci, opcode)?;
            (
                std::iter::once(table)
                    .chain((0..count).map(|index| table + 12 + stride * index))
                    .map(|at| int_at(code, at))
                    .collect::<Option<_>>()?,
                false,
            )
        }
        op::IRETURN..=op::RETURN | op::ATHROW => (Vec::new(), false),
        // Subroutines went out with Java 6, and their types depend on the caller.
        op::JSR | op::JSR_W | op::RET => return None,
        _ => (Vec::new(), true),
    };
    Some((
        distances.into_iter().map(|distance| bci.checked_add_signed(distance as isize)).collect::<Option<_>>()?,
        goes_on,
    ))
}

/// The slot that an instruction stores into, and the type: int, long, float, double or reference, from 0.
fn store(code: &[u8], bci: usize, opcode: u8) -> Option<(usize, u8)> {
    match opcode {
        op::ISTORE..=op::ASTORE => Some((code[bci + 1].into(), opcode - op::ISTORE)),
        op::ISTORE_0..=op::ASTORE_3 => Some((((opcode - op::ISTORE_0) % 4).into(), (opcode - op::ISTORE_0) / 4)),
        op::WIDE if (op::ISTORE..=op::ASTORE).contains(&code[bci + 1]) => {
            Some((u16::from_be_bytes([code[bci + 2], code[bci + 3]]).into(), code[bci + 1] - op::ISTORE))
        }
        _ => None,
    }
}

/// The type of each local slot before the instruction at `target`, as the first letter of a descriptor, or 0 where
/// the paths that lead there disagree. Such a slot holds stale bits that no collector keeps up to date.
fn slot_types(
    code: &[u8],
    opcodes: &Opcodes,
    handlers: &[ExceptionHandler],
    at_entry: Vec<u8>,
    target: usize,
) -> Option<Vec<u8>> {
    /// The most memory and work that one method may take.
    const MAX_CELLS: usize = 1 << 25;
    let instructions = opcodes.instructions(code)?;
    let index_of = |bci: usize| instructions.binary_search_by_key(&bci, |instruction| instruction.0).ok();
    let mut budget = MAX_CELLS;
    let mut before: Vec<Option<Vec<u8>>> = vec![None; instructions.len()];
    *before.first_mut()? = Some(at_entry);
    let mut pending = vec![0];
    while let Some(index) = pending.pop() {
        let (bci, opcode, length) = instructions[index];
        let incoming = before[index].clone()?;
        let mut outgoing = incoming.clone();
        if let Some((slot, kind)) = store(code, bci, opcode) {
            *outgoing.get_mut(slot)? = b"IJFDL"[usize::from(kind)];
            if kind % 2 == 1 {
                *outgoing.get_mut(slot + 1)? = 0;
            }
        }
        let (targets, goes_on) = successors(code, bci, opcode)?;
        let normal = targets.into_iter().chain(goes_on.then_some(bci + length)).map(|next| (next, &outgoing));
        let catching = handlers.iter().filter(|handler| (handler.start.into()..handler.end.into()).contains(&bci));
        for (next, types) in normal.chain(catching.map(|handler| (handler.handler.into(), &incoming))) {
            budget = budget.checked_sub(types.len() + handlers.len() + 1)?;
            let next = index_of(next)?;
            let merged = before[next].as_ref().map_or_else(
                || types.clone(),
                |known| known.iter().zip(types).map(|(a, b)| if a == b { *a } else { 0 }).collect(),
            );
            if before[next].as_ref() != Some(&merged) {
                before[next] = Some(merged);
                pending.push(next);
            }
        }
    }
    before.swap_remove(index_of(target)?)
}

impl Method<'_> {
    /// The type of each local slot at `bci`: `I`, `J`, `F`, `D`, `L`, or 0 for a slot that holds nothing usable.
    pub(crate) fn slot_types(self, bci: u32, opcodes: &Opcodes) -> Read<Vec<u8>> {
        let mut at_entry = vec![0; self.local_slots()?.into()];
        for (slot, descriptor) in self.parameters()? {
            let kind = match descriptor.as_bytes()[0] {
                b'L' | b'[' => b'L',
                wide @ (b'J' | b'F' | b'D') => wide,
                _ => b'I',
            };
            *at_entry.get_mut(usize::from(slot)).ok_or(Fault::Invalid(self.address, "method"))? = kind;
        }
        if self.is_native()? {
            return Ok(at_entry);
        }
        slot_types(&self.code()?, opcodes, &self.exception_handlers()?, at_entry, bci as usize)
            .ok_or(Fault::Invalid(self.address, "bytecode that rsa can analyse"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    #[test]
    fn a_variable_of_a_loop_body_is_dead_after_the_loop() {
        // 0: iload_0; ifeq 9; aconst_null; astore_1; goto 0; 9: return
        let code = [26, 153, 0, 8, 1, 76, 167, 0xff, 0xfa, 177];
        assert_eq!(slot_types(&code, &Opcodes::standard(), &[], vec![b'I', 0], 6).unwrap(), b"IL");
        assert_eq!(slot_types(&code, &Opcodes::standard(), &[], vec![b'I', 0], 9).unwrap(), b"I\0");
    }

    #[test]
    fn switches_are_padded_and_sized_by_their_tables() {
        let ints = |ints: &[i32]| ints.iter().flat_map(|int| int.to_be_bytes()).collect::<Vec<_>>();
        let code = [
            &[3, op::TABLESWITCH, 0, 0][..],
            &ints(&[23, 5, 6, 23, 23]),
            &[op::LOOKUPSWITCH, 0, 0, 0],
            &ints(&[20, 1, 9, 20]),
            &[177],
        ]
        .concat();
        let starts: Vec<usize> =
            Opcodes::standard().instructions(&code).unwrap().iter().map(|instruction| instruction.0).collect();
        assert_eq!(starts, [0, 1, 24, 44]);
    }

    proptest! {
        #![proptest_config(crate::seeded())]
        #[test]
        fn any_code_is_analysed_or_refused(code in prop::collection::vec(prop_oneof![0u8..4, 54u8..79, 150u8..203], 0..40), target in 0usize..40) {
            let handlers = [ExceptionHandler { start: 0, end: 9, handler: 4, class_index: 0 }];
            prop_assert!(slot_types(&code, &Opcodes::standard(), &handlers, vec![0; 300], target).is_none_or(|types| types.len() == 300));
        }
    }
}
