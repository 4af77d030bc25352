//! A read-only back end for the Java Debug Wire Protocol, which shows a snapshot as a suspended JVM.
//!
//! Each command set has its own file. Commands are matched by their numbers, with the specification's names beside
//! them. One that is not matched would run or change the JVM, or is not served, and gets `NOT_IMPLEMENTED`.

mod classes;
mod debuggee;
mod frames;
mod machine;
mod methods;
mod objects;
mod packet;
mod private_core;
mod server;
mod threads;
mod values;

pub use debuggee::Debuggee;
pub use private_core::PrivateCore;
pub use server::Incident;
