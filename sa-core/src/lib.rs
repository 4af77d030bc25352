//! x
pub mod analysis;
pub mod attach;
pub mod classfile;
pub mod elf;
mod error;
pub mod gc;
pub mod gcore;
pub mod heap;
pub mod hprof;
pub mod jdwp;
pub mod layout;
pub mod memory;
pub mod native;
pub mod output;
pub mod perfdata;
pub mod reach;
pub mod stack;
pub mod target;
pub mod vm;

pub use error::{Denial, Doing, Error, Result};

/// Property tests run the same cases every time.
#[cfg(test)]
fn seeded() -> proptest::prelude::ProptestConfig {
    proptest::prelude::ProptestConfig {
        rng_seed: proptest::test_runner::RngSeed::Fixed(1),
        failure_persistence: None,
        ..Default::default()
    }
}
