//! Stacks: their frames, the scopes inlined into them, recovery at any pc, locks, locals and virtual threads.

mod chunk;
mod debug_info;
mod frame;
mod locals;
mod locks;
mod oop_map;
mod recover;
mod references;
mod simulate;
mod site;
mod virtual_thread;
mod walk;

pub use frame::{Activation, FoundBy, Frame, FrameKind, Step};
pub use locals::{LocalValue, Replaced};
pub use locks::FrameLock;
pub(crate) use references::Trust;
pub use virtual_thread::{VirtualState, VirtualThreads};
pub use walk::Stacks;
