//! Reports as plain data. Each is read within one pause, and nothing in it refers to the JVM afterwards.

pub mod agents;
pub mod code;
pub mod counters;
pub mod heap_summary;
pub mod histogram;
pub mod info;
pub mod inspect;
pub mod jstat;
pub mod loaders;
pub mod names;
pub mod processes;
pub mod threads;
pub mod value;
pub mod why;
