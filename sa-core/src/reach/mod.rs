//! Roots, marking, and the choice between walking a heap and tracing it.

mod census;
mod chains;
mod handles;
mod mark;
mod path;
mod roots;
mod scan;
mod trace;

pub use census::{Census, Exactness, Selection};
pub(crate) use handles::jni_global_counts;
pub(crate) use path::{Choice, Link, RootPath};
pub(crate) use roots::{RootKind, Roots};
