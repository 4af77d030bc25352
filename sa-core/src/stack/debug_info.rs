//! What the compilers record about a pc: the inlined scopes, and where each local variable and lock is.

use crate::memory::{Addr, Fault, Memory, Read, ensure};
use crate::vm::stream::Stream;

/// The JVM's limits on inlining are far below this.
const MAX_SCOPES: usize = 4096;
const MAX_VALUES: u32 = 1 << 17;
const MAX_NESTING: u32 = 64;

/// One method of the chain that is inlined at a pc.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct RawScope {
    pub method_index: u32,
    pub bci: u32,
    /// Offsets of lists, or 0 for none.
    pub locals: u32,
    pub monitors: u32,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Place {
    /// Bytes from the frame's unextended sp.
    Stack(u64),
    /// HotSpot's number, which counts 4-byte halves.
    Register(u32),
}

/// A value as the debug information describes it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) enum Described {
    /// The compiler has dropped it.
    Dead,
    At {
        place: Place,
        kind: u32,
    },
    /// The bits of a primitive.
    Constant(u64),
    /// An index into the compiled method's oops, with 0 for null.
    ConstantObject(u32),
    /// The id of an object that was never allocated.
    Replaced(u32),
}

/// An object that the compiler has taken apart.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) enum Definition {
    Object {
        mirror: Described,
        fields: Vec<Described>,
    },
    /// One of several, as `selector` says at run time. A selector of -1 means the real object `pointer`.
    Merge {
        selector: Described,
        pointer: Described,
        candidates: Vec<Described>,
    },
}

/// The debug information of one compiled method.
pub(super) struct DebugInfo<'m, M: ?Sized> {
    pub memory: &'m M,
    pub start: Addr,
    pub bias: u8,
    pub objects_have_root_flag: bool,
    /// The objects that were met so far, by id.
    pub definitions: Vec<(u32, Definition)>,
}

impl<'m, M: Memory + ?Sized> DebugInfo<'m, M> {
    fn stream(&self, offset: u32) -> Stream<'m, M> {
        Stream::new(self.memory, self.start + offset.into(), self.bias)
    }

    /// The chain of scopes at `offset`, from the innermost outwards.
    pub fn scopes(&self, mut offset: u32) -> Read<Vec<RawScope>> {
        let mut scopes = Vec::new();
        while offset != 0 {
            ensure(scopes.len() < MAX_SCOPES, self.start, "scope")?;
            let mut stream = self.stream(offset);
            offset = stream.unsigned()?;
            // The bci is stored plus one, and -1 stands for the method's entry.
            let (method_index, bci) = (stream.unsigned()?, stream.unsigned()?.saturating_sub(1));
            let (locals, _expressions, monitors) = (stream.unsigned()?, stream.unsigned()?, stream.unsigned()?);
            scopes.push(RawScope { method_index, bci, locals, monitors });
        }
        Ok(scopes)
    }

    /// The list of values at `offset`.
    pub fn values(&mut self, offset: u32) -> Read<Vec<Described>> {
        if offset == 0 { Ok(Vec::new()) } else { self.list(&mut self.stream(offset), 0) }
    }

    /// Each lock's object and whether the compiler has eliminated the lock, the oldest first.
    pub fn monitors(&mut self, offset: u32) -> Read<Vec<(Described, bool)>> {
        let mut stream = self.stream(offset);
        let count = if offset == 0 { 0 } else { self.count(&mut stream)? };
        let monitor = |_| {
            let _lock_record = stream.unsigned()?;
            Ok((self.value(&mut stream, 0)?, stream.byte()? != 0))
        };
        (0..count).map(monitor).collect()
    }

    fn count(&self, stream: &mut Stream<M>) -> Read<u32> {
        Some(stream.unsigned()?)
            .filter(|&count| count < MAX_VALUES)
            .ok_or(Fault::Invalid(self.start, "debug information"))
    }

    fn list(&mut self, stream: &mut Stream<M>, depth: u32) -> Read<Vec<Described>> {
        (0..self.count(stream)?).map(|_| self.value(stream, depth)).collect()
    }

    fn value(&mut self, stream: &mut Stream<M>, depth: u32) -> Read<Described> {
        ensure(depth < MAX_NESTING, self.start, "debug information")?;
        let join = |high: u32, low: u32| Described::Constant(u64::from(high) << 32 | u64::from(low));
        Ok(match stream.unsigned()? {
            0 => {
                let location = stream.unsigned()?;
                let (kind, number) = (location & 15, location >> 5);
                let place =
                    if location & 16 != 0 { Place::Register(number) } else { Place::Stack(4 * u64::from(number)) };
                if kind == 0 { Described::Dead } else { Described::At { place, kind } }
            }
            1 => Described::Constant(i64::from(stream.signed()?) as u64),
            2 => Described::ConstantObject(stream.unsigned()?),
            3 => {
                let low = stream.signed()?;
                join(stream.signed()? as u32, low as u32)
            }
            4 => join(stream.unsigned()?.reverse_bits(), stream.unsigned()?.reverse_bits()),
            tag @ (5 | 7 | 9) => {
                let id = stream.unsigned()?;
                let definition = if tag == 9 {
                    let (selector, pointer) = (self.value(stream, depth + 1)?, self.value(stream, depth + 1)?);
                    Definition::Merge { selector, pointer, candidates: self.list(stream, depth + 1)? }
                } else {
                    if self.objects_have_root_flag {
                        stream.byte()?;
                    }
                    Definition::Object { mirror: self.value(stream, depth + 1)?, fields: self.list(stream, depth + 1)? }
                };
                self.definitions.push((id, definition));
                Described::Replaced(id)
            }
            6 => Described::Replaced(stream.unsigned()?),
            8 => Described::Dead,
            // Values have no length, so nothing after an unknown one can be read.
            _ => return Err(Fault::Invalid(stream.position(), "debug information")),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::vm::stream::tests::encode;
    use proptest::prelude::*;

    fn info(bytes: &[u8], bias: u8) -> DebugInfo<'_, [u8]> {
        DebugInfo { memory: bytes, start: Addr::NULL, bias, objects_have_root_flag: false, definitions: Vec::new() }
    }

    proptest! {
        #![proptest_config(crate::seeded())]
        #[test]
        fn a_double_and_a_stack_slot_come_back(bits: u64, slot in 0u32..10_000, bias in 0u8..2) {
            let numbers = [0, 2, 4, ((bits >> 32) as u32).reverse_bits(), (bits as u32).reverse_bits(), 0, slot << 5 | 2];
            let bytes: Vec<u8> = numbers.into_iter().flat_map(|number| encode(number, bias)).collect();
            let expected = [Described::Constant(bits), Described::At { place: Place::Stack(4 * u64::from(slot)), kind: 2 }];
            prop_assert_eq!(info(&bytes, bias).values(1).unwrap(), expected);
        }

        #[test]
        fn any_bytes_give_bounded_lists(bytes in prop::collection::vec(prop_oneof![0u8..10, any::<u8>()], 0..200)) {
            prop_assert!(info(&bytes, 0).scopes(1).map_or(0, |scopes| scopes.len()) <= MAX_SCOPES);
            prop_assert!(info(&bytes, 0).values(1).map_or(0, |values| values.len()) <= bytes.len());
            prop_assert!(info(&bytes, 1).monitors(1).map_or(0, |monitors| monitors.len()) <= bytes.len());
        }
    }
}
