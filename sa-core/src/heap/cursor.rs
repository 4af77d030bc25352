use super::HEADER_BYTES;
use crate::memory::Addr;
use std::marker::PhantomData;

/// A place in a window at which a whole header can be read. Each step takes one check, where a slice takes two.
pub(super) struct Cursor<'w> {
    at: *const u8,
    /// The last such place.
    last: usize,
    /// What turns a place into the address in the target.
    distance: u64,
    window: PhantomData<&'w [u8]>,
}

impl<'w> Cursor<'w> {
    /// At `start`, where `bytes` begin. It stays below `end`.
    pub fn new(bytes: &'w [u8], start: Addr, end: Addr) -> Option<Self> {
        let room = bytes.len().checked_sub(HEADER_BYTES)?.min(end.0.checked_sub(start.0 + 1)? as usize);
        let at = bytes.as_ptr();
        Some(Self { at, last: at.addr() + room, distance: start.0.wrapping_sub(at.addr() as u64), window: PhantomData })
    }

    #[inline(always)]
    pub fn header(&self) -> &'w [u8; HEADER_BYTES] {
        // SAFETY: `new` and `advance` keep `at` from the window's start up to `last`, where a header still fits.
        unsafe { &*self.at.cast() }
    }

    #[inline(always)]
    pub fn address(&self) -> Addr {
        Addr(self.distance) + self.at.addr() as u64
    }

    /// Moves on, if the new place is one too. No size is large enough to wrap an address.
    #[inline(always)]
    pub fn advance(&mut self, bytes: u64) -> bool {
        let next = self.at.wrapping_add(bytes as usize);
        (next.addr() <= self.last).then(|| self.at = next).is_some()
    }
}
