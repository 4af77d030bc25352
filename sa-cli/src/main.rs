//! `rsa`: the JDK's troubleshooting tools for hung JVMs and core files, with no JDK.

mod ask;
mod commands;
mod failure;
mod print;
mod progress;
mod signals;
mod spelling;
mod target;
mod text;

use clap::Parser;
use std::process::ExitCode;

fn main() -> ExitCode {
    let cli = commands::Cli::parse_from(spelling::normalize(std::env::args_os().collect()));
    cli.run().unwrap_or_else(failure::Failure::report).into()
}
