//! Gets blocks into the file in a fixed order, while all cores make and compress them.

use super::format::SLACK;
use crate::Result;
use crate::output::OutputFile;
use crate::parallel::worker_count;
use flate2::Compression;
use flate2::write::GzEncoder;
use nix::fcntl::{FallocateFlags, fallocate};
use std::collections::BTreeMap;
use std::io::Write;
use std::os::unix::fs::FileExt;
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};

/// Blocks that are allocated ahead make the writes themselves a third faster.
const ALLOCATION_STEP: u64 = 64 << 20;

/// How many blocks may wait for each worker.
const WAITING_BLOCKS: usize = 2;

/// A buffer of which the first `len` bytes count. The rest stays, so that it need not be cleared for its next use.
#[derive(Default)]
pub(super) struct Block {
    pub bytes: Vec<u8>,
    pub len: usize,
}

impl Block {
    /// Makes room for `len` more bytes, and for some that may be scribbled on.
    pub fn reserve(&mut self, len: usize) {
        self.bytes.resize(self.bytes.len().max(self.len + len + SLACK), 0);
    }

    /// Counts the next `len` bytes, which the caller fills.
    pub fn take(&mut self, len: usize) -> &mut [u8] {
        self.reserve(len);
        self.len += len;
        &mut self.bytes[self.len - len..self.len]
    }
}

#[derive(Default)]
struct Queue {
    /// The number of the job whose block comes next in the file.
    turn: usize,
    waiting: BTreeMap<usize, Block>,
    spare: Vec<Block>,
    is_writing: bool,
    has_failed: bool,
}

#[derive(Default)]
struct Extent {
    length: u64,
    allocated: u64,
}

pub(super) struct Pipeline<'f> {
    output: &'f OutputFile,
    gzip: Option<u32>,
    extent: Mutex<Extent>,
    queue: Mutex<Queue>,
    turned: Condvar,
}

impl<'f> Pipeline<'f> {
    pub fn new(output: &'f OutputFile, gzip: Option<u32>) -> Result<Self> {
        // An earlier attempt may have written something.
        output.writing(output.file().set_len(0))?;
        Ok(Self { output, gzip, extent: Mutex::default(), queue: Mutex::default(), turned: Condvar::new() })
    }

    fn lock(&self) -> MutexGuard<'_, Queue> {
        self.queue.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// A gzip file is any number of members, one after the other.
    fn packed(&self, bytes: &[u8]) -> Result<Option<Vec<u8>>> {
        let pack = |level: u32| {
            let mut encoder = GzEncoder::new(Vec::new(), Compression::new(level));
            self.output.writing(encoder.write_all(bytes).and_then(|()| encoder.finish()))
        };
        self.gzip.filter(|_| !bytes.is_empty()).map(pack).transpose()
    }

    fn write(&self, bytes: &[u8]) -> Result<()> {
        let mut extent = self.extent.lock().unwrap_or_else(PoisonError::into_inner);
        let offset = extent.length;
        extent.length += bytes.len() as u64;
        if extent.length > extent.allocated {
            // This is only for speed. Where it fails, the write says what matters.
            let step = ALLOCATION_STEP.min(2 * extent.length);
            fallocate(self.output.file(), FallocateFlags::FALLOC_FL_KEEP_SIZE, extent.allocated as i64, step as i64)
                .ok();
            extent.allocated += step;
        }
        self.output.writing(self.output.file().write_all_at(bytes, offset))
    }

    /// Adds bytes while no job is under way.
    pub fn append(&self, bytes: &[u8]) -> Result<()> {
        self.write(self.packed(bytes)?.as_deref().unwrap_or(bytes))
    }

    /// Adds the block of job number `job` after those of all earlier jobs, and returns one for the next job.
    ///
    /// The kernel lets one thread write to a file at a time, and makes the others spin. So a worker that finds
    /// another writing leaves its block to that one, and goes on.
    pub fn submit(&self, job: usize, mut block: Block) -> Result<Block> {
        if let Some(packed) = self.packed(&block.bytes[..block.len])? {
            block.len = packed.len();
            block.bytes.splice(..packed.len().min(block.bytes.len()), packed);
        }
        let is_far_ahead = |queue: &mut Queue| job > queue.turn + WAITING_BLOCKS * worker_count() && !queue.has_failed;
        let mut queue = self.turned.wait_while(self.lock(), is_far_ahead).unwrap_or_else(PoisonError::into_inner);
        queue.waiting.insert(job, block);
        while !queue.is_writing
            && let turn = queue.turn
            && let Some(block) = queue.waiting.remove(&turn)
        {
            queue.is_writing = true;
            drop(queue);
            self.write(&block.bytes[..block.len])?;
            queue = self.lock();
            (queue.is_writing, queue.turn) = (false, turn + 1);
            queue.spare.push(block);
            self.turned.notify_all();
        }
        Ok(Block { len: 0, ..queue.spare.pop().unwrap_or_default() })
    }

    /// Lets the jobs that wait for their turn go, since it will never come.
    pub fn fail(&self) {
        self.lock().has_failed = true;
        self.turned.notify_all();
    }

    pub fn has_failed(&self) -> bool {
        self.lock().has_failed
    }

    /// Gives back what was allocated ahead, and returns the length.
    pub fn finish(&self) -> Result<u64> {
        let length = self.extent.lock().unwrap_or_else(PoisonError::into_inner).length;
        self.output.writing(self.output.file().set_len(length)).map(|()| length)
    }
}
