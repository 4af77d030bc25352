//! The PerfData buffer.
#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| drop(sa_core::perfdata::Counters::parse(bytes)));
