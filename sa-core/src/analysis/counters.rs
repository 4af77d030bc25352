//! Gets a JVM's performance counters in the cheapest way, and never stops it for them.

use crate::memory::MemoryExt;
use crate::perfdata::{Counters, read_file, shared_file};
use crate::target::{Process, Target};
use crate::vm::{Jvm, Report};
use crate::{Error, Result};
use std::fs::File;

/// Where counters are read from, again for each sample.
pub enum CounterSource {
    /// The file that the JVM shares them through, which needs no right to trace it.
    File(Process, File),
    /// The memory of a process or a core.
    Memory(Box<Jvm>),
}

impl CounterSource {
    /// The shared file of a process if it has one, and otherwise the target's memory.
    pub fn open(target: Target) -> Result<Self> {
        if let Target::Process(process) = &target
            && let Some(file) = shared_file(process, &process.mappings()?)
        {
            return Ok(Self::File(process.clone(), file));
        }
        Ok(Self::Memory(Box::new(Jvm::open(target)?)))
    }

    /// The counters as they are now.
    pub fn read(&self) -> Result<Counters> {
        match self {
            Self::File(process, _) if !process.is_alive() => Err(Error::Exited(process.pid())),
            Self::File(process, file) => read_file(file).ok_or_else(|| Error::Starting(format!("process {}", process.pid()))),
            Self::Memory(jvm) => jvm.counters().map_err(|fault| match jvm.target() {
                Target::Process(process) if !process.is_alive() => Error::Exited(process.pid()),
                Target::Core(_) if jvm.peek().ptr(jvm.layout.runtime.counters_start).is_ok_and(|start| !start.is_null()) => Error::Refused(
                    "the core does not hold the performance counters, which were in a shared file\nhelp: `rsa gcore` keeps them, as does bit 3 of /proc/PID/coredump_filter".into(),
                ),
                _ => fault.into(),
            }),
        }
    }

    /// Wraps `content` with what is wrong with the target as a whole.
    pub fn report<T>(&self, content: T) -> Report<T> {
        if let Self::Memory(jvm) = self { jvm.report(content) } else { Report::whole(content) }
    }

    /// Seconds since the JVM started.
    pub fn uptime(&self, counters: &Counters) -> Option<f64> {
        match self {
            Self::File(..) => super::info::uptime_at(counters, Some(std::time::SystemTime::now())),
            Self::Memory(jvm) => super::info::uptime(jvm),
        }
    }
}
