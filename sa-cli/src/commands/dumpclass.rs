use crate::failure::{Failure, Outcome};
use crate::print::{self, Escaped};
use crate::target::TargetArgs;
use sa_core::classfile::{ClassFile, Folder};
use sa_core::vm::{Damage, Report};
use serde::Serialize;
use std::ffi::OsString;
use std::io::Write;
use std::path::PathBuf;

#[derive(Debug, clap::Args)]
#[command(
    override_usage = "rsa dumpclass [OPTIONS] TARGET PATTERN",
    after_help = "Example:\n  rsa dumpclass -o classes 4242 'com.example.*'"
)]
pub struct Dumpclass {
    /// The folder to write into
    #[arg(short = 'o', value_name = "DIR", default_value = ".")]
    output: PathBuf,
    /// A process id or the path of a core file, and then a class name in which * stands for any characters
    #[arg(value_name = "TARGET PATTERN")]
    operands: Vec<OsString>,
    #[command(flatten)]
    target: TargetArgs,
}

#[derive(Serialize)]
struct Written {
    classes: Vec<WrittenClass>,
}

#[derive(Serialize)]
struct WrittenClass {
    #[serde(flatten)]
    class: ClassFile,
    file: String,
    bytes: usize,
}

impl Dumpclass {
    pub fn run(self) -> Outcome {
        let (place, [pattern]) = self.target.split(&self.operands, 1)? else {
            return Err(Failure::Usage("dumpclass needs one PATTERN after the TARGET, such as 'com.example.*'".into()));
        };
        let jvm = self.target.open(&place)?;
        let Report { content, mut damage, notes } =
            self.target.read(|options| ClassFile::capture(&jvm, options, &pattern.to_string_lossy()))?;
        let (mut folder, mut classes) = (Folder::create(&self.output)?, Vec::new());
        let help = if content.is_empty() { "try again, or use a whole core" } else { "give an empty folder with -o" };
        for class in content {
            match folder.save(&class.internal_name, &class.bytes) {
                Ok(file) => {
                    classes.push(WrittenClass { file: file.display().to_string(), bytes: class.bytes.len(), class });
                }
                Err(error) => damage.push(Damage { description: error.to_string() }),
            }
        }
        if let ([], Some(cause)) = (&classes[..], damage.last()) {
            return Err(Failure::refused(format!("no class was written: {}\nhelp: {help}", cause.description)));
        }
        print::report(Report { content: Written { classes }, damage, notes }, self.target.json, |out, written| {
            written.classes.iter().try_for_each(|WrittenClass { class, file, bytes }| {
                let loader = Escaped(class.loader.as_deref().unwrap_or("the boot loader"));
                writeln!(out, "{}: {} from {loader} ({bytes} bytes)", Escaped(file), Escaped(&class.name))
            })
        })
    }
}
