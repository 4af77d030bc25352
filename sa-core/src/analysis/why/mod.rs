//! What is wrong with a JVM, built from the other reports.
//!
//! A process is looked at twice, a moment apart, and only what lasts is a finding. That tells a hang from load.

mod locks;
mod memory;
mod observe;
mod pools;
mod stacks;
mod system;
mod vm;

pub(crate) use observe::touch;
pub use stacks::{StackGroup, waiting_place};

use super::threads::Thread;
use crate::Result;
use crate::vm::{Identity, Jvm, Options, Report};
use observe::Observation;
use serde::Serialize;
use stacks::whereabouts;

/// The kinds of finding, most serious first.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case")]
#[allow(missing_docs)]
pub enum Kind {
    Crash,
    SafepointBlocked,
    VmOperation,
    Deadlock,
    ClassInitDeadlock,
    CarriersPinned,
    PoolBlocked,
    LockContention,
    CpuBurn,
    HeapFull,
    MetaspaceFull,
    GcThrashing,
    ContainerMemory,
    ContainerThrottled,
    Stopped,
    Frozen,
    Traced,
    UninterruptibleSleep,
    AgentForcesInterpreter,
}

/// One thing that is wrong.
#[derive(Debug, Clone, Serialize)]
pub struct Finding {
    /// What kind of thing.
    pub kind: Kind,
    /// One sentence.
    pub summary: String,
    /// The names of the threads that cause it, not of those that suffer.
    pub threads: Vec<String>,
    /// What shows it.
    pub evidence: Vec<String>,
    /// The stacks of the threads that are involved, those that cause it first.
    pub stacks: Vec<StackGroup>,
    /// What to do next. `TARGET` stands for the process or the core.
    pub next: String,
}

/// All that is wrong with a JVM.
#[derive(Debug, Clone, Serialize)]
pub struct Diagnosis {
    /// The JVM.
    pub jvm: Identity,
    /// The number of platform threads.
    pub thread_count: usize,
    /// The findings, most serious first. A healthy JVM has none.
    pub findings: Vec<Finding>,
    /// If there is no finding, the groups of threads that wait at one place and not for work, the largest first. From
    /// outside, a reply that never comes looks like a request that has not come yet.
    pub waiting: Vec<StackGroup>,
}

impl Diagnosis {
    /// Examines a JVM. A process is stopped for two thread dumps, and for longer only if its memory is the suspect.
    pub fn capture(jvm: &Jvm, options: &Options) -> Result<Report<Self>> {
        let mut report = Observation::take(jvm, options)?;
        let seen = &report.content;
        let mut findings = vm::findings(jvm, seen);
        findings.extend(locks::findings(seen));
        findings.extend(pools::findings(seen));
        findings.extend(system::findings(seen));
        let of_memory = memory::findings(jvm, options, seen);
        findings.extend(of_memory.content);
        report.damage.extend(of_memory.damage);
        report.damage.dedup();
        findings.sort_by_key(|finding| finding.kind);
        let is_listed =
            |thread: &&Thread| findings.is_empty() && stacks::is_waiting(thread) && !stacks::is_idle(thread);
        let mut waiting = stacks::groups(report.content.last.dump.threads.iter().filter(is_listed));
        waiting.retain(|group| group.threads.len() > 1 || pools::is_in_task(&group.frames));
        Ok(report.map(|seen| Self {
            thread_count: seen.last.dump.threads.len(),
            jvm: seen.last.dump.jvm,
            findings,
            waiting,
        }))
    }
}

impl Finding {
    fn new(kind: Kind, summary: String, next: &str) -> Self {
        Self { kind, summary, threads: Vec::new(), evidence: Vec::new(), stacks: Vec::new(), next: next.into() }
    }

    fn caused_by<'t>(mut self, threads: impl IntoIterator<Item = &'t Thread> + Clone) -> Self {
        self.threads.extend(threads.clone().into_iter().map(|thread| thread.name.clone()));
        self.showing(threads)
    }

    /// Adds the stacks of `threads`, with identical ones grouped and the largest group first.
    fn showing<'t>(mut self, threads: impl IntoIterator<Item = &'t Thread>) -> Self {
        self.stacks.extend(stacks::groups(threads));
        self
    }

    fn with_evidence(mut self, evidence: impl IntoIterator<Item = String>) -> Self {
        self.evidence.extend(evidence);
        self
    }
}

/// The first few names in quotes, and how many more there are.
pub fn some_names<'n>(names: impl ExactSizeIterator<Item = &'n String>) -> String {
    const NAMED: usize = 3;
    let more = names
        .len()
        .checked_sub(NAMED)
        .filter(|&more| more > 0)
        .map(|more| format!(" and {more} more"))
        .unwrap_or_default();
    names.take(NAMED).map(|name| format!("\"{name}\"")).collect::<Vec<_>>().join(", ") + &more
}

fn megabytes(bytes: u64) -> String {
    format!("{:.1} MB", bytes as f64 / f64::from(1 << 20))
}
