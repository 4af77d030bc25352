//! Gets blocks into the file in a fixed order, while all cores make and compress them.

use crate::Result;
use crate::output::OutputFile;
use flate2::Compression;
use flate2::write::GzEncoder;
use nix::fcntl::{FallocateFlags, fallocate};
use std::io::Write;
use std::os::unix::fs::FileExt;
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};

/// Blocks that are allocated ahead make the writes themselves a third faster.
const ALLOCATION_STEP: u64 = 64 << 20;

#[derive(Default)]
struct Progress {
    /// The number of the next job that may take its place in the file.
    turn: usize,
    length: u64,
    allocated: u64,
    has_failed: bool,
}

pub(super) struct Pipeline<'f> {
    output: &'f OutputFile,
    gzip: Option<u32>,
    progress: Mutex<Progress>,
    turned: Condvar,
}

impl<'f> Pipeline<'f> {
    pub fn new(output: &'f OutputFile, gzip: Option<u32>) -> Result<Self> {
        // An earlier attempt may have written something.
        output.writing(output.file().set_len(0))?;
        Ok(Self { output, gzip, progress: Mutex::default(), turned: Condvar::new() })
    }

    fn lock(&self) -> MutexGuard<'_, Progress> {
        self.progress.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Adds a block while no job is under way.
    pub fn append(&self, block: &[u8]) -> Result<()> {
        self.submit(None, block, &mut Vec::new())
    }

    /// Adds the block of job number `job` after those of all earlier jobs. `packed` is the caller's buffer.
    pub fn submit(&self, job: Option<usize>, block: &[u8], packed: &mut Vec<u8>) -> Result<()> {
        // A gzip file is any number of members, one after the other.
        let block = match self.gzip.filter(|_| !block.is_empty()) {
            Some(level) => {
                packed.clear();
                let mut encoder = GzEncoder::new(packed, Compression::new(level));
                self.output.writing(encoder.write_all(block).and_then(|()| encoder.finish()))?
            }
            None => block,
        };
        let is_early = |progress: &mut Progress| job.is_some_and(|job| job != progress.turn) && !progress.has_failed;
        let mut progress = self.turned.wait_while(self.lock(), is_early).unwrap_or_else(PoisonError::into_inner);
        let offset = progress.length;
        progress.length += block.len() as u64;
        progress.turn += usize::from(job.is_some());
        if progress.length > progress.allocated {
            // This is only for speed. Where it fails, the write says what matters.
            let step = ALLOCATION_STEP.min(2 * progress.length);
            fallocate(self.output.file(), FallocateFlags::FALLOC_FL_KEEP_SIZE, progress.allocated as i64, step as i64)
                .ok();
            progress.allocated += step;
        }
        drop(progress);
        self.turned.notify_all();
        self.output.writing(self.output.file().write_all_at(block, offset))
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
        let length = self.lock().length;
        self.output.writing(self.output.file().set_len(length)).map(|()| length)
    }
}
