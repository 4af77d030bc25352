//! Reports as text. Where the JDK has a tool for the same job, the text is that tool's.

pub mod heap;
pub mod histogram;
pub mod loaders;
pub mod threads;
pub mod value;
