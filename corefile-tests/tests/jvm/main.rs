//! All tests on real JVMs. They are one program, so that they are linked once.

mod agents;
mod collecting;
mod cores;
mod damage;
mod dumpclass;
mod harm;
mod heap_dump;
mod histogram;
mod inspect;
mod jdwp;
mod locks;
mod processes;
mod resting;
mod running;
mod toolbox;
mod virtual_threads;
mod why;

use corefile_tests::{Jdk, built, run, source, with_natives};
use std::path::PathBuf;

/// A small heap has pointers with no base and no shift, which hides decoding faults.
const HIGH_HEAP: &str = "-XX:HeapBaseMinAddress=40g";

/// Options for each layout of object headers and references that the JDK has.
fn header_modes(jdk: &Jdk) -> Vec<&'static str> {
    let mut modes = vec![HIGH_HEAP, "-XX:-UseCompressedOops", "-XX:ObjectAlignmentInBytes=16"];
    modes.extend((jdk.release >= 15).then_some("-XX:-UseCompressedClassPointers"));
    modes.extend((jdk.release >= 24).then_some("-XX:+UseCompactObjectHeaders -XX:HeapBaseMinAddress=40g"));
    modes
}

/// A jar that makes the program `Redefined` a Java agent.
fn java_agent(jdk: &Jdk) -> PathBuf {
    let make = |folder: &std::path::Path| {
        std::fs::write(
            folder.join("manifest"),
            "Premain-Class: Redefined\nAgent-Class: Redefined\nCan-Redefine-Classes: true\n",
        )
        .unwrap();
        run(jdk.tool("jar").args(["cfm", "agent.jar", "manifest"]).current_dir(folder)).ok();
    };
    built("java-agent", &[source("java/8/Redefined.java")], make).join("agent.jar")
}
