//! Reports as plain data. Each is read within one pause, and nothing in it refers to the JVM afterwards.

pub mod agents;
pub mod heap_summary;
pub mod histogram;
pub mod loaders;
pub mod threads;
pub mod value;
pub mod why;
