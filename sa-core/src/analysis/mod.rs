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

use serde::Serialize;

/// Pairs as a JSON object, in their order.
fn as_map<S: serde::Serializer>(pairs: &[(impl Serialize, impl Serialize)], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_map(pairs.iter().map(|(key, value)| (key, value)))
}
