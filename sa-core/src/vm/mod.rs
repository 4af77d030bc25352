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

pub(crate) use crate::layout::object::Shape;
pub use crate::layout::{FlagKind, FlagOrigin, FlagValue, Style};
pub use capture::{Damage, Need, Options, Progress, Report};
pub(crate) use class::LoaderData;
pub use class::{Class, Module};
pub use collections::{Entry, Items};
pub use fields::Field;
pub(crate) use jvm::not_hotspot;
pub use jvm::{Identity, Jvm};
pub use method::Method;
pub(crate) use method::{ExceptionHandler, split_descriptor};
pub(crate) use monitor::{LockOwner, Monitor};
pub use object::Object;
pub(crate) use object::STACK_CHUNK;
pub(crate) use safepoint::Safepoint;
pub use snapshot::{Collection, Snapshot};
pub use thread::ThreadState;
pub(crate) use thread::{JavaThread, ThreadObject, VmThread};
pub use value::{Primitive, Value};
