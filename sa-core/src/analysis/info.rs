//! How a JVM was started and configured: its flags, properties, arguments and uptime.

use super::as_map;
use crate::Result;
use crate::layout::{Flag, FlagKind, FlagOrigin, FlagValue};
use crate::memory::{Addr, Memory, MemoryExt, Read};
use crate::perfdata::Counters;
use crate::target::{Target, procfs};
use crate::vm::{Identity, Jvm, Options, Report};
use nix::time::ClockId;
use serde::Serialize;
use std::time::{Duration, SystemTime};

/// The kernel's unit for the start time of a process, which is fixed on x86-64.
const TICKS_PER_SECOND: f64 = 100.0;

/// One `-XX` flag.
#[derive(Debug, Clone, Serialize)]
#[allow(missing_docs)]
pub struct FlagSetting {
    pub name: String,
    #[serde(rename = "type")]
    pub type_name: String,
    pub value: FlagValue,
    pub origin: FlagOrigin,
    /// Whether the command line named it, even if the JVM changed it afterwards.
    pub on_command_line: bool,
    pub kind: FlagKind,
    /// The words that the JVM prints in braces.
    pub categories: Vec<&'static str>,
}

/// The flags that have an effect in a JVM.
#[derive(Debug, Clone, Serialize)]
pub struct FlagSettings {
    /// The flags, by name.
    pub flags: Vec<FlagSetting>,
}

impl FlagSetting {
    fn of(flag: &Flag, memory: &impl Memory) -> Read<Self> {
        Ok(Self {
            name: flag.name.clone(),
            type_name: flag.type_name(memory)?,
            value: flag.value(memory)?,
            origin: flag.origin(memory)?,
            on_command_line: flag.was_on_command_line(memory)?,
            kind: flag.kind(memory)?,
            categories: flag.categories(memory)?,
        })
    }
}

impl FlagSettings {
    /// Reads the flags without stopping the JVM: all that are unlocked, or those that differ from their defaults.
    pub fn read(jvm: &Jvm, with_defaults: bool) -> Read<Self> {
        let (memory, all) = (jvm.peek(), jvm.flags());
        let (diagnostic, experimental) =
            (all.is_on("UnlockDiagnosticVMOptions", &memory)?, all.is_on("UnlockExperimentalVMOptions", &memory)?);
        let mut flags = Vec::new();
        for flag in all.iter() {
            let is_unlocked = match flag.kind(&memory)? {
                FlagKind::Develop => false,
                FlagKind::Diagnostic => diagnostic,
                FlagKind::Experimental => experimental,
                FlagKind::Product | FlagKind::Manageable => true,
            };
            if (with_defaults && is_unlocked) || flag.origin(&memory)? != FlagOrigin::Default {
                flags.push(FlagSetting::of(flag, &memory)?);
            }
        }
        flags.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(Self { flags })
    }

    /// Reads one flag, or names the nearest ones.
    pub fn read_one(jvm: &Jvm, name: &str) -> Result<Self> {
        let memory = jvm.peek();
        let real = || jvm.flags().iter().filter(|flag| flag.kind(&memory) != Ok(FlagKind::Develop));
        let flag = real()
            .find(|flag| flag.name == name)
            .ok_or_else(|| super::names::unknown("flag", name, real().map(|flag| flag.name.as_str())))?;
        Ok(Self { flags: vec![FlagSetting::of(flag, &memory)?] })
    }
}

/// The system properties.
#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Properties {
    /// The properties, by name.
    #[serde(serialize_with = "as_map")]
    pub properties: Vec<(String, String)>,
}

impl Properties {
    /// Reads them from the heap.
    pub fn capture(jvm: &Jvm, options: &Options) -> Result<Report<Self>> {
        let mut report = jvm.capture_steady(options, |vm| Ok(Self { properties: vm.system_properties()? }))?;
        report.content.properties.sort();
        Ok(report)
    }

    /// The value of one.
    pub fn get(&self, name: &str) -> Option<&str> {
        self.properties.iter().find(|(key, _)| key == name).map(|(_, value)| value.as_str())
    }
}

/// What a JVM was started with.
#[derive(Debug, Clone, Serialize)]
pub struct CommandLine {
    /// The JVM.
    pub jvm: Identity,
    /// The JVM's options.
    pub options: Vec<String>,
    /// The options from a flags file.
    pub flag_file_options: Vec<String>,
    /// The main class or jar with its arguments, unless the JVM is embedded in another program.
    pub command: Option<String>,
    /// The class path.
    pub class_path: Option<String>,
    /// `SUN_STANDARD` for the `java` launcher.
    pub launcher: Option<String>,
}

impl CommandLine {
    /// The class path and the launcher are among the `properties`.
    pub fn read(jvm: &Jvm, properties: &Properties) -> Read<Self> {
        let property = |name: &str| properties.get(name).map(str::to_owned);
        Ok(Self {
            jvm: jvm.identity()?,
            options: jvm.arguments()?,
            flag_file_options: jvm.flag_file_arguments()?,
            command: jvm.command()?,
            class_path: property("java.class.path"),
            launcher: property("sun.java.launcher"),
        })
    }
}

/// The mappings of a process.
#[derive(Debug, Clone, Serialize)]
pub struct Mappings {
    /// The mappings, in address order.
    pub mappings: Vec<MappedRange>,
}

/// One mapping.
#[derive(Debug, Clone, Serialize)]
#[allow(missing_docs)]
pub struct MappedRange {
    pub start: Addr,
    pub end: Addr,
    pub permissions: String,
    pub offset: u64,
    pub device: String,
    pub inode: u64,
    pub path: String,
}

impl Mappings {
    /// A core has no devices, no inodes, and does not say which mappings were shared.
    pub fn read(jvm: &Jvm) -> Self {
        let mappings = jvm.mappings().iter().map(|mapping| MappedRange {
            start: mapping.range.start,
            end: mapping.range.end,
            permissions: String::from_utf8_lossy(&mapping.permissions).into_owned(),
            offset: mapping.offset,
            device: format!("{:02x}:{:02x}", mapping.device.0, mapping.device.1),
            inode: mapping.inode,
            path: mapping.path.to_string_lossy().into_owned(),
        });
        Self { mappings: mappings.collect() }
    }
}

/// The parts of the version as `VM.version` prints them, such as `17.0.18` or `8.0_472`.
pub fn jdk_version(jvm: &Jvm) -> Read<String> {
    let (identity, minor) = (jvm.identity()?, jvm.peek().u32(jvm.layout.runtime.minor_version)?);
    if !jvm.style().modules {
        return Ok(format!("8.0_{minor}"));
    }
    let mut parts: Vec<&str> = identity.version.split(['-', '+']).next().unwrap_or_default().split('.').collect();
    parts.resize(parts.len().max(3), "0");
    Ok(parts.join("."))
}

pub(crate) fn uptime_at(counters: &Counters, now: Option<SystemTime>) -> Option<f64> {
    let started = SystemTime::UNIX_EPOCH
        .checked_add(Duration::from_millis(counters.number("sun.rt.createVmBeginTime")?.try_into().ok()?))?;
    Some(now?.duration_since(started).ok()?.as_secs_f64())
}

/// Seconds since the JVM started. Not every core has a clock in it.
pub fn uptime(jvm: &Jvm) -> Option<f64> {
    let counters = jvm.counters().unwrap_or_default();
    match jvm.target() {
        // The time of the file says nothing, since copying changes it.
        Target::Core(core) if core.capture().is_none() => counters.seconds("sun.os.hrt.ticks"),
        Target::Core(core) => uptime_at(&counters, core.time()),
        Target::Process(process) => uptime_at(&counters, Some(SystemTime::now())).or_else(|| {
            // The name before these fields can hold anything, a parenthesis too.
            let stat = procfs::text(process.proc_path("stat")).ok()?;
            let started: f64 = stat.rsplit_once(") ")?.1.split(' ').nth(19)?.parse().ok()?;
            Some(Duration::from(ClockId::CLOCK_BOOTTIME.now().ok()?).as_secs_f64() - started / TICKS_PER_SECOND)
        }),
    }
}
