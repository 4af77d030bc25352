//! JVMTI environments and agents.

pub const SYMBOLS: &[&str] = &[];
