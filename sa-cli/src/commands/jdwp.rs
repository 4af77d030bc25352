use crate::failure::{Failure, Outcome};

#[derive(Debug, clap::Args)]
pub struct Jdwp {}

impl Jdwp {
    pub fn run(self) -> Outcome {
        Err(Failure::refused("this command is not built yet"))
    }
}
