use std::fmt;
use std::ops::{Add, AddAssign, Sub};

/// An address in the target.
///
/// Arithmetic wraps, because its operands come from untrusted memory. A wrapped address faults when it is read.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Addr(pub u64);

impl Addr {
    /// The null pointer.
    pub const NULL: Self = Self(0);

    /// Whether this is the null pointer.
    #[inline]
    pub(crate) fn is_null(self) -> bool {
        self.0 == 0
    }

    /// The address, unless it is null.
    #[inline]
    pub(crate) fn non_null(self) -> Option<Self> {
        (!self.is_null()).then_some(self)
    }

    /// The address that lies a signed number of bytes away.
    #[inline]
    pub(crate) fn offset(self, bytes: i64) -> Self {
        Self(self.0.wrapping_add_signed(bytes))
    }

    /// The address that lies a signed number of 8-byte words away.
    #[inline]
    pub(crate) fn words(self, count: i64) -> Self {
        self.offset(count.wrapping_mul(8))
    }

    /// Rounds down to a multiple of `alignment`, which is a power of two.
    #[inline]
    pub fn align_down(self, alignment: u64) -> Self {
        Self(self.0 & alignment.wrapping_neg())
    }

    /// Rounds up to a multiple of `alignment`, which is a power of two.
    #[inline]
    pub(crate) fn align_up(self, alignment: u64) -> Self {
        (self + alignment - 1).align_down(alignment)
    }

    /// Whether the address is a multiple of 8.
    #[inline]
    pub(crate) fn is_word_aligned(self) -> bool {
        self.0.is_multiple_of(8)
    }
}

impl Add<u64> for Addr {
    type Output = Self;
    #[inline]
    fn add(self, bytes: u64) -> Self {
        Self(self.0.wrapping_add(bytes))
    }
}

impl AddAssign<u64> for Addr {
    #[inline]
    fn add_assign(&mut self, bytes: u64) {
        *self = *self + bytes;
    }
}

impl Sub<u64> for Addr {
    type Output = Self;
    #[inline]
    fn sub(self, bytes: u64) -> Self {
        Self(self.0.wrapping_sub(bytes))
    }
}

impl Sub for Addr {
    type Output = u64;
    #[inline]
    fn sub(self, earlier: Self) -> u64 {
        self.0.wrapping_sub(earlier.0)
    }
}

/// `0x` and 16 digits, as HotSpot prints pointers.
impl fmt::Display for Addr {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{:#018x}", self.0)
    }
}

impl fmt::Debug for Addr {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{:#x}", self.0)
    }
}

/// A string, because many JSON readers round large integers.
impl serde::Serialize for Addr {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}
