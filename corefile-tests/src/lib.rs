//! The harness that holds rsa against each JDK's own tools, on real JVMs and on cores made while the tests run.

pub mod busy;
pub mod dump;
pub mod histogram;
pub mod hprof;
mod jdk;
mod jvm;
mod run;

pub use jdk::{Jdk, missing, on_each_jdk, on_jdks};
pub use jvm::{Launch, RunningJvm, eventually, with_natives};
pub use run::{Ran, built, compile_c, rsa, rsa_command, rsa_path, run, source};
