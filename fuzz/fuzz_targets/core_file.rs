//! The decompressors, the ELF headers, the notes, and the search for a JVM.
#![no_main]

use sa_core::target::{SearchPaths, Target};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("core");
    std::fs::write(&path, bytes).unwrap();
    // The paths in the input must not lead to this machine's files.
    let search = SearchPaths { sysroot: Some(folder.path().into()), ..SearchPaths::default() };
    drop(Target::core(&path, &search).and_then(sa_core::vm::Jvm::open));
});
