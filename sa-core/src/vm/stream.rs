//! HotSpot's compressed integers, which line tables, field tables, debug information and oop maps use.

use crate::memory::{Addr, Memory, MemoryExt, Read};

/// A byte from this value up is followed by another, unless it is the fifth.
const CONTINUES: u8 = 192;
const MAX_BYTES: u32 = 5;

/// A position in compressed data.
pub struct Stream<'m, M: ?Sized> {
    memory: &'m M,
    at: Addr,
    bias: u8,
}

impl<'m, M: Memory + ?Sized> Stream<'m, M> {
    /// `bias` is what the writer added to each byte of an integer.
    pub fn new(memory: &'m M, at: Addr, bias: u8) -> Self {
        Self { memory, at, bias }
    }

    pub fn position(&self) -> Addr {
        self.at
    }

    pub fn byte(&mut self) -> Read<u8> {
        self.at += 1;
        self.memory.u8(self.at - 1)
    }

    pub fn unsigned(&mut self) -> Read<u32> {
        let mut sum = 0u32;
        for index in 0..MAX_BYTES {
            let byte = self.byte()?;
            sum = sum.wrapping_add(u32::from(byte.wrapping_sub(self.bias)) << (6 * index));
            if byte < CONTINUES {
                break;
            }
        }
        Ok(sum)
    }

    pub fn signed(&mut self) -> Read<i32> {
        self.unsigned().map(|zigzag| (zigzag >> 1) as i32 ^ -((zigzag & 1) as i32))
    }
}

#[cfg(test)]
pub(crate) mod tests {
    use super::*;
    use proptest::prelude::*;

    pub fn encode(mut value: u32, bias: u8) -> Vec<u8> {
        let low = u32::from(CONTINUES - bias);
        let mut bytes = Vec::new();
        while value >= low && bytes.len() < 4 {
            bytes.push(CONTINUES + ((value - low) % 64) as u8);
            value = (value - low) / 64;
        }
        bytes.push(value as u8 + bias);
        bytes
    }

    proptest! {
        #![proptest_config(crate::seeded())]
        #[test]
        fn integers_come_back_in_both_encodings(value: i32, shift in 0u32..32, bias in 0u8..2) {
            let value = value >> shift;
            let bytes = [encode(value as u32, bias), encode((value << 1 ^ value >> 31) as u32, bias)].concat();
            let mut stream = Stream::new(bytes.as_slice(), Addr::NULL, bias);
            prop_assert_eq!((stream.unsigned(), stream.signed()), (Ok(value as u32), Ok(value)));
            prop_assert!(stream.byte().is_err());
        }
    }
}
