//! Reports as text. Where the JDK has a tool for the same job, the text is that tool's.

pub mod dump_file;
pub mod heap;
pub mod heap_info;
pub mod histogram;
pub mod info;
pub mod inspect;
pub mod loaders;
pub mod threads;
pub mod value;
pub mod why;
