//! Reports as plain data. Each is read within one pause, and nothing in it refers to the JVM afterwards.

pub mod agents;
pub mod code;
pub mod counters;
pub mod heap_summary;
pub mod info;
pub mod jstat;
pub mod names;
pub mod processes;
pub mod histogram;
pub mod loaders;
pub mod threads;
pub mod value;
pub mod why;
pub mod inspect;
