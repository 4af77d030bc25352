//! All tests on real JVMs. They are one program, so that they are linked once.

mod agents;
mod dumpclass;
mod histogram;
mod jdwp;
mod resting;

use corefile_tests::{Jdk, Launch, compile_c};

/// A JVM that runs `program` with the library of native methods as its first argument, and that compiles at once.
fn with_natives<'j>(jdk: &'j Jdk, program: &str) -> Launch<'j> {
    let (class, arguments) = program.split_once(' ').unwrap_or((program, ""));
    let library = compile_c("natives", &jdk.home, "libnatives.so");
    let launch = jdk.launch(&format!("{class} {} {arguments}", library.display()));
    launch
        .options("-Xbatch -XX:CompileCommand=quiet -XX:CompileCommand=dontinline,Resting::pause")
        .options(if jdk.release >= 24 { "--enable-native-access=ALL-UNNAMED" } else { "" })
}

/// A small heap has pointers with no base and no shift, which hides decoding faults.
const HIGH_HEAP: &str = "-XX:HeapBaseMinAddress=40g";

/// Options for each layout of object headers and references that the JDK has.
fn header_modes(jdk: &Jdk) -> Vec<&'static str> {
    let mut modes = vec![HIGH_HEAP, "-XX:-UseCompressedOops", "-XX:ObjectAlignmentInBytes=16"];
    modes.extend((jdk.release >= 15).then_some("-XX:-UseCompressedClassPointers"));
    modes.extend((jdk.release >= 24).then_some("-XX:+UseCompactObjectHeaders -XX:HeapBaseMinAddress=40g"));
    modes
}
