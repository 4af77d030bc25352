use crate::failure::Outcome;
use crate::target::{Place, TargetArgs};
use crate::{ask, print, text};
use sa_core::analysis::info::{CommandLine, FlagSettings, Properties};
use sa_core::vm::Jvm;
use serde::Serialize;
use std::ffi::OsString;
use std::io::Write;

#[derive(Debug, clap::Args)]
#[command(
    after_help = "Examples:\n  rsa jinfo -flags --origins 4242\n  rsa jinfo -flag +HeapDumpOnOutOfMemoryError 4242"
)]
pub struct Jinfo {
    /// Print only the flags that differ from their defaults
    #[arg(long, group = "part")]
    flags: bool,
    /// Print only the system properties
    #[arg(long, group = "part")]
    sysprops: bool,
    /// Print the flag NAME, or set it through dynamic attach with +NAME, -NAME or NAME=VALUE
    #[arg(long, group = "part", value_name = "NAME", allow_hyphen_values = true)]
    flag: Option<String>,
    /// Print flags as a table with their origins
    #[arg(long)]
    origins: bool,
    /// A process id, or the path of a core file
    #[arg(value_name = "TARGET")]
    operands: Vec<OsString>,
    #[command(flatten)]
    target: TargetArgs,
}

#[derive(Serialize)]
struct Everything {
    #[serde(flatten)]
    properties: Properties,
    #[serde(flatten)]
    flags: FlagSettings,
    #[serde(flatten)]
    command_line: CommandLine,
}

impl Jinfo {
    pub fn run(self) -> Outcome {
        let (target, place) = (&self.target, self.target.only(&self.operands)?);
        if let Some(flag) = &self.flag {
            return self.one_flag(&place, flag.trim_start_matches("-XX:"));
        }
        let flags = |out: &mut print::Out, flags: &FlagSettings, jvm: &Jvm| {
            writeln!(out, "VM Flags:")?;
            if self.origins {
                text::info::flag_table(out, flags, jvm.style())
            } else {
                text::info::flag_line(out, flags)
            }
        };
        let properties = |out: &mut print::Out, properties: &Properties| {
            writeln!(out, "Java System Properties:").and_then(|()| text::info::properties(out, properties))
        };
        if self.flags {
            let same = Some("VM.flags").filter(|_| !self.origins);
            return target.read_or_ask(&place, same, |jvm| {
                print::report(jvm.report(FlagSettings::read(jvm, false)?), target.json, |out, read| {
                    flags(out, read, jvm)
                })
            });
        }
        // The JVM takes several commands at once, one to a line.
        let same =
            if self.sysprops { "VM.system_properties" } else { "VM.system_properties\nVM.flags\nVM.command_line" };
        target.read_or_ask(&place, Some(same), |jvm| {
            let read = target.read(|options| Properties::capture(jvm, options))?;
            if self.sysprops {
                return print::report(read, target.json, properties);
            }
            let (settings, command_line) = (FlagSettings::read(jvm, false)?, CommandLine::read(jvm, &read.content)?);
            print::report(
                read.map(|properties| Everything { properties, flags: settings, command_line }),
                target.json,
                |out, all| {
                    properties(out, &all.properties)?;
                    writeln!(out)?;
                    flags(out, &all.flags, jvm)?;
                    writeln!(out)?;
                    text::info::command_line(out, &all.command_line)
                },
            )
        })
    }

    fn one_flag(&self, place: &Place, flag: &str) -> Outcome {
        let target = &self.target;
        let setting = flag
            .split_once('=')
            .or(flag.strip_prefix('+').map(|name| (name, "1")))
            .or(flag.strip_prefix('-').map(|name| (name, "0")));
        if let Some((name, value)) = setting {
            return ask::print_reply(
                ask::reply(
                    target.pid_for(place, "set a flag")?,
                    "setflag",
                    &[name.as_bytes(), value.as_bytes()],
                    target.wait,
                )?,
                target.json,
            );
        }
        target.read_or_request(place, Some(("printflag", flag)), |jvm| {
            print::report(jvm.report(FlagSettings::read_one(jvm, flag)?), target.json, |out, one| match self.origins {
                true => text::info::flag_table(out, one, jvm.style()),
                false => one.flags.iter().try_for_each(|flag| writeln!(out, "{}", text::info::as_options(flag))),
            })
        })
    }
}
