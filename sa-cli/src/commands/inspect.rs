use crate::failure::{Failure, Outcome};
use crate::target::TargetArgs;
use crate::{print, text};
use sa_core::analysis::inspect::{Expression, Inspection, Question};
use sa_core::analysis::value::{Extent, MAX_DEPTH};
use std::ffi::OsString;

#[derive(Debug, clap::Args)]
#[command(after_help = "Examples:
  rsa inspect 4242 'com.x.Cache.INSTANCE.map[\"key\"].items[3]'
  rsa inspect 4242 0x00000007ffd02358
  rsa inspect 4242 JavaThread@0x00007f7cf8018850._osthread
  rsa inspect --path-to-root core.4242 com.x.Session")]
pub struct Inspect {
    /// How many levels of objects to open [default: 2, and 1 for --instances]
    #[arg(short = 'd', long, value_name = "N", value_parser = clap::value_parser!(u32).range(..=i64::from(MAX_DEPTH)))]
    depth: Option<u32>,
    /// How many elements, entries or instances to show
    #[arg(short = 'n', long, value_name = "N", default_value_t = 20)]
    limit: u32,
    /// Count and show the live instances of a class and of its subtypes
    #[arg(long, conflicts_with = "path_to_root")]
    instances: bool,
    /// Show the shortest chain of references that keeps the object alive, or those that keep most instances
    #[arg(long)]
    path_to_root: bool,
    /// A process id or the path of a core file; then an address, a class, or a path from a static field
    #[arg(value_name = "TARGET EXPRESSION")]
    operands: Vec<OsString>,
    #[command(flatten)]
    target: TargetArgs,
}

impl Inspect {
    pub fn run(self) -> Outcome {
        let (place, [expression]) = self.target.split(&self.operands, 1)? else {
            return Err(Failure::Usage("one EXPRESSION is needed after the TARGET".into()));
        };
        let expression: Expression = expression.to_string_lossy().parse().map_err(Failure::Usage)?;
        let question = if self.instances {
            Question::Instances
        } else if self.path_to_root {
            Question::PathToRoot
        } else {
            Question::Content
        };
        let extent = Extent {
            depth: self.depth.unwrap_or(if self.instances { 1 } else { 2 }),
            elements: self.limit as usize,
            characters: if self.instances { 100 } else { 100 * u64::from(self.limit.max(20)) },
        };
        let jvm = self.target.open(&place)?;
        print::report(
            self.target.read(|options| Inspection::capture(&jvm, options, &expression, question, extent))?,
            self.target.json,
            text::inspect::inspection,
        )
    }
}
