//! The expressions of `rsa inspect`.
#![no_main]

libfuzzer_sys::fuzz_target!(|text: &str| drop(text.parse::<sa_core::analysis::inspect::Expression>()));
