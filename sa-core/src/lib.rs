//! Reads a HotSpot JVM of JDK 8 to 25, or its core file, from outside.
//!
//! Open a [`target::Target`] and then a [`vm::Jvm`]. Each report in [`analysis`] stops the JVM, copies out plain data
//! and lets it go. For a report of your own, [`vm::Jvm::capture`] lends a [`vm::Snapshot`] with typed handles.
//!
//! ```no_run
//! use sa_core::analysis::histogram::Histogram;
//! use sa_core::{reach::Selection, target::Target, vm::Jvm};
//!
//! let jvm = Jvm::open(Target::process(4242)?)?;
//! let report = Histogram::capture(&jvm, &Default::default(), Selection::Live)?;
//! println!("{} bytes are reachable, with {} gaps", report.content.total.bytes, report.damage.len());
//! # Ok::<(), sa_core::Error>(())
//! ```
//!
//! What could not be read is listed in [`vm::Report::damage`], and the rest is still returned. The programs in
//! `examples/` list threads and walk objects.

pub mod analysis;
pub mod attach;
pub mod classfile;
mod elf;
mod error;
mod gc;
pub mod gcore;
pub mod heap;
pub mod hprof;
pub mod jdwp;
mod layout;
pub mod memory;
mod native;
pub mod output;
mod parallel;
pub mod perfdata;
pub mod reach;
mod stack;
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
