use crate::memory::{Addr, Fault, Read, SharedMemory};

/// A moving view of the target's memory, small enough to stay in the processor's cache.
pub(crate) struct Window<'m> {
    memory: &'m SharedMemory,
    start: Addr,
    len: usize,
    borrowed: Option<&'m [u8]>,
    buffer: Vec<u8>,
    /// How much the next refill reads. It shrinks where objects are large and only their headers matter.
    reach: u64,
}

impl<'m> Window<'m> {
    pub const BYTES: u64 = 64 << 10;
    const MIN_REACH: u64 = 512;
    /// Larger reads cost the kernel less, but several windows have to share the cache.
    const MAX_REACH: u64 = 256 << 10;

    pub fn new(memory: &'m SharedMemory) -> Self {
        Self { memory, start: Addr::NULL, len: 0, borrowed: None, buffer: Vec::new(), reach: Self::BYTES }
    }

    #[inline]
    pub fn bytes(&self) -> &[u8] {
        self.borrowed.unwrap_or_else(|| &self.buffer[..self.len])
    }

    pub fn start(&self) -> Addr {
        self.start
    }

    /// All that is in view from `at` on.
    #[inline]
    pub fn tail(&self, at: Addr) -> &[u8] {
        self.bytes().get((at - self.start) as usize..).unwrap_or_default()
    }

    pub fn clear(&mut self) {
        (self.len, self.borrowed) = (0, None);
    }

    /// Moves the view to exactly these bytes.
    pub fn load(&mut self, at: Addr, len: u64) -> Read<()> {
        let len = len as usize;
        (self.start, self.len, self.borrowed) = (at, 0, self.memory.slice(at, len));
        if self.borrowed.is_none() {
            if self.buffer.len() < len {
                self.buffer.resize(len, 0);
            }
            self.memory.read(at, &mut self.buffer[..len])?;
        }
        self.len = len;
        Ok(())
    }

    /// Pulls a mapped view into the processor's cache in address order, as a copy would have, for reads in any order.
    pub fn warm(&self) {
        const LINE: usize = 64;
        std::hint::black_box(self.borrowed.unwrap_or_default().iter().step_by(LINE).fold(0, |all, byte| all | byte));
    }

    /// At least `len` bytes from `at`. A refill reads ahead, but not beyond `limit`.
    #[inline]
    pub fn view(&mut self, at: Addr, len: u64, limit: Addr) -> Read<&[u8]> {
        if (self.tail(at).len() as u64) < len {
            self.refill(at, len, limit)?;
        }
        Ok(self.tail(at))
    }

    #[cold]
    fn refill(&mut self, at: Addr, len: u64, limit: Addr) -> Read<()> {
        let is_near = at - self.start < self.len as u64 + 2 * crate::memory::PAGE;
        self.reach = if is_near { (4 * self.reach).min(Self::MAX_REACH) } else { Self::MIN_REACH };
        match self.load(at, self.reach.min(limit.0.saturating_sub(at.0)).max(len)) {
            // What follows the bytes that are needed may be missing.
            Err(Fault::Unreadable(missing)) if missing - at >= len => self.load(at, missing - at),
            outcome => outcome,
        }
    }
}
