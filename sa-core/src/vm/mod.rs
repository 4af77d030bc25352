//! A JVM, its snapshots, and typed handles to what is in them.
//!
//! A handle is an address and a borrowed [`Snapshot`]. It reads on demand, and it cannot outlive the pause.

pub(crate) mod bytecode;
mod capture;
mod class;
pub(crate) mod code;
mod collections;
mod fields;
mod jvm;
mod method;
mod monitor;
mod object;
mod safepoint;
mod snapshot;
pub(crate) mod stream;
mod thread;
mod value;

pub use crate::layout::object::Shape;
pub use capture::{Damage, Need, Options, Progress, Report};
pub use class::{Class, LoaderData, Module};
pub use collections::{Entry, Items};
pub use fields::{Field, FieldEntry};
pub(crate) use jvm::not_hotspot;
pub use jvm::{Identity, Jvm};
pub use method::{ExceptionHandler, LocalVariable, Method};
pub use monitor::{LockOwner, Monitor};
pub use object::Object;
pub(crate) use object::STACK_CHUNK;
pub use safepoint::Safepoint;
pub use snapshot::{Collection, Snapshot};
pub use thread::{JavaThread, ThreadObject, ThreadState, VmThread};
pub use value::{Primitive, Value};
