//! The target's address space: one trait for processes and cores, and a page cache over it.

mod addr;
mod cache;

pub use addr::Addr;
pub(crate) use cache::PageCache;

/// The size of a page on x86-64.
pub const PAGE: u64 = 4096;

/// The longest run of bytes that one length from the target can make rsa allocate.
const MAX_READ: u64 = 256 << 20;

const MAX_C_STRING: usize = 4 << 20;

/// Why a value could not be had from the target.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum Fault {
    /// The address is not mapped, or the core does not hold it.
    #[error("the memory at {0:?} cannot be read")]
    Unreadable(Addr),
    /// The bytes are there, but they are not what they have to be.
    #[error("no valid {1} at {0:?}")]
    Invalid(Addr, &'static str),
    /// This JVM does not have, or does not export, something that the answer needs.
    #[error("this JVM does not provide {0}")]
    Missing(&'static str),
    /// The pause has ended, so the memory no longer belongs to the snapshot.
    #[error("the JVM was let go before the reading was finished")]
    Released,
}

/// The outcome of reading the target.
pub type Read<T> = Result<T, Fault>;

/// Fails with [`Fault::Invalid`] unless `holds`.
pub(crate) fn ensure(holds: bool, at: Addr, what: &'static str) -> Read<()> {
    if holds { Ok(()) } else { Err(Fault::Invalid(at, what)) }
}

/// Read-only access to an address space. Missing memory is a [`Fault`], never zeros.
pub(crate) trait Memory {
    /// Fills `buffer` from `at`.
    fn read(&self, at: Addr, buffer: &mut [u8]) -> Read<()>;

    /// Lends the bytes, where they are mapped into this process already.
    fn slice(&self, _at: Addr, _len: usize) -> Option<&[u8]> {
        None
    }
}

/// Memory that worker threads share.
pub(crate) type SharedMemory = dyn Memory + Send + Sync;

/// Typed reads, for any [`Memory`].
pub(crate) trait MemoryExt: Memory {
    /// A fixed number of bytes.
    #[inline]
    fn array<const N: usize>(&self, at: Addr) -> Read<[u8; N]> {
        let mut bytes = [0; N];
        self.read(at, &mut bytes).map(|()| bytes)
    }

    /// One byte.
    fn u8(&self, at: Addr) -> Read<u8> {
        self.array(at).map(u8::from_le_bytes)
    }

    /// An unsigned 16-bit integer.
    fn u16(&self, at: Addr) -> Read<u16> {
        self.array(at).map(u16::from_le_bytes)
    }

    /// An unsigned 32-bit integer.
    fn u32(&self, at: Addr) -> Read<u32> {
        self.array(at).map(u32::from_le_bytes)
    }

    /// A signed 32-bit integer.
    fn i32(&self, at: Addr) -> Read<i32> {
        self.array(at).map(i32::from_le_bytes)
    }

    /// An unsigned 64-bit integer.
    fn u64(&self, at: Addr) -> Read<u64> {
        self.array(at).map(u64::from_le_bytes)
    }

    /// A pointer, which may be null.
    fn ptr(&self, at: Addr) -> Read<Addr> {
        self.u64(at).map(Addr)
    }

    /// An unsigned integer of up to 8 bytes.
    fn uint(&self, at: Addr, width: u64) -> Read<u64> {
        // A copy of a fixed size needs no call.
        match width {
            1 => self.u8(at).map(u64::from),
            4 => self.u32(at).map(u64::from),
            8 => self.u64(at),
            _ => {
                let mut bytes = [0; 8];
                self.read(at, &mut bytes[..width.min(8) as usize]).map(|()| u64::from_le_bytes(bytes))
            }
        }
    }

    /// An array of unsigned 16-bit integers.
    fn u16s(&self, at: Addr, count: u64) -> Read<Vec<u16>> {
        Ok(self
            .bytes(at, count.saturating_mul(2))?
            .as_chunks()
            .0
            .iter()
            .map(|unit| u16::from_le_bytes(*unit))
            .collect())
    }

    /// A run of at most [`MAX_READ`] bytes.
    fn bytes(&self, at: Addr, len: u64) -> Read<Vec<u8>> {
        ensure(len <= MAX_READ, at, "length")?;
        let mut bytes = vec![0; len as usize];
        self.read(at, &mut bytes).map(|()| bytes)
    }

    /// An array of pointers.
    fn ptrs(&self, at: Addr, count: u64) -> Read<Vec<Addr>> {
        Ok(words(&self.bytes(at, count.saturating_mul(8))?).map(Addr).collect())
    }

    /// The bytes up to a NUL.
    fn c_bytes(&self, at: Addr) -> Read<Vec<u8>> {
        const PIECE: u64 = 64;
        let mut text = Vec::new();
        while text.len() < MAX_C_STRING {
            // An aligned piece never reaches into a page that the string does not touch.
            let next = at + text.len() as u64;
            let piece = self.array::<{ PIECE as usize }>(next.align_down(PIECE))?;
            let piece = &piece[(next.0 % PIECE) as usize..];
            let end = memchr::memchr(0, piece);
            text.extend_from_slice(&piece[..end.unwrap_or(piece.len())]);
            if end.is_some() {
                return Ok(text);
            }
        }
        Err(Fault::Invalid(at, "string"))
    }

    /// The C string that the pointer at `slot` names.
    fn c_string_at(&self, slot: Addr) -> Read<String> {
        Ok(String::from_utf8_lossy(&self.c_bytes(self.ptr(slot)?)?).into_owned())
    }

    /// The nodes of a linked list, whose link lies `next` bytes into each node. A cycle is a fault.
    fn list(&self, first: Addr, next: u64) -> impl Iterator<Item = Read<Addr>> {
        chain(first, move |node| self.ptr(node + next))
    }
}

impl<M: Memory + ?Sized> MemoryExt for M {}

/// Follows `step` from `first` to a null address. A fault or a cycle is the last item.
pub(crate) fn chain(first: Addr, mut step: impl FnMut(Addr) -> Read<Addr>) -> impl Iterator<Item = Read<Addr>> {
    let (mut pending, mut landmark, mut count) = (Ok(first), Addr::NULL, 0u64);
    std::iter::from_fn(move || {
        let node = match std::mem::replace(&mut pending, Ok(Addr::NULL)) {
            Ok(node) => node.non_null()?,
            Err(fault) => return Some(Err(fault)),
        };
        if node == landmark {
            return Some(Err(Fault::Invalid(node, "list")));
        }
        // Brent's method: a cycle meets the landmark once the distance between landmarks exceeds its length.
        count += 1;
        if count.is_power_of_two() {
            landmark = node;
        }
        pending = step(node);
        Some(Ok(node))
    })
}

/// The little-endian 64-bit words of `bytes`.
pub(crate) fn words(bytes: &[u8]) -> impl DoubleEndedIterator<Item = u64> + ExactSizeIterator {
    bytes.as_chunks().0.iter().map(|word| u64::from_le_bytes(*word))
}

/// The numbers of the bits that are set in a bitmap, in rising order.
#[inline]
pub(crate) fn set_bits(words: impl Iterator<Item = u64>) -> impl Iterator<Item = u64> {
    (0..).zip(words).flat_map(|(index, mut word): (u64, u64)| {
        std::iter::from_fn(move || {
            let bit = (word != 0).then(|| 64 * index + u64::from(word.trailing_zeros()))?;
            word &= word - 1;
            Some(bit)
        })
    })
}

/// A byte string is an address space in which an address is an index.
impl Memory for [u8] {
    #[inline]
    fn read(&self, at: Addr, buffer: &mut [u8]) -> Read<()> {
        buffer.copy_from_slice(self.slice(at, buffer.len()).ok_or(Fault::Unreadable(at))?);
        Ok(())
    }

    #[inline]
    fn slice(&self, at: Addr, len: usize) -> Option<&[u8]> {
        self.get(at.0 as usize..)?.get(..len)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    proptest! {
        #![proptest_config(crate::seeded())]
        #[test]
        fn a_list_ends_or_reports_its_cycle(links in prop::collection::vec(0u64..40, 40)) {
            let step = |node: Addr| Ok(Addr(links[node.0 as usize]));
            let nodes: Vec<_> = chain(Addr(1), step).collect();
            let ends = std::iter::successors(Some(1), |&node| Some(links[node as usize])).take(50).any(|node| node == 0);
            prop_assert_eq!(nodes.iter().all(Result::is_ok), ends);
            prop_assert!(nodes.len() < 200);
        }
    }
}
