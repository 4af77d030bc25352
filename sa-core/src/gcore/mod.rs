//! Writes a self-contained, sparse ELF core of a running JVM.

mod plan;
mod write;

use crate::Result;
use crate::analysis::threads::{self, Clock, ThreadDump};
use crate::analysis::{info::FlagSettings, why};
use crate::memory::PAGE;
use crate::output::OutputFile;
use crate::stack::VirtualThreads;
use crate::target::cgroup::Limits;
use crate::target::procfs::{self, Status};
use crate::target::{Capture, CapturedThread, Mapping, Process, ProcessNotes, Target, encode_notes};
use crate::vm::{Jvm, Need, Options, Report, Snapshot};
use plan::Segment;
use serde::Serialize;
use std::collections::BTreeMap;

/// How much a core holds.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Extent {
    /// All memory that the process has touched, and its libraries.
    Full,
    /// The stacks, the libraries, and the pages that a thread dump reads.
    ThreadsOnly,
}

/// What was written.
#[derive(Debug, Clone, Serialize)]
pub struct WrittenCore {
    /// The path, with any bytes that are not UTF-8 replaced.
    pub file: String,
    /// The length of the file. Its holes take no room.
    pub bytes: u64,
    /// How much it holds.
    pub extent: Extent,
    /// The number of threads.
    pub threads: usize,
}

impl WrittenCore {
    /// Writes a core of `process` into `output`, which the caller then finishes or reads.
    pub fn write(process: &Process, options: &Options, extent: Extent, output: &OutputFile) -> Result<Report<Self>> {
        let process = if extent == Extent::ThreadsOnly { process.recording() } else { process.clone() };
        let jvm = Jvm::open(Target::Process(process.clone()))?;
        let symbols: BTreeMap<String, u64> =
            crate::layout::recorded_symbols().filter_map(|name| Some((name.to_owned(), jvm.symbol(name)?.0))).collect();
        let need = if extent == Extent::Full { Need::Heap } else { Need::Threads };
        let mut attempt = |vm: &Snapshot| {
            let mappings = process.mappings()?;
            let segments = match extent {
                Extent::Full => plan::full(vm, &process, &mappings)?,
                Extent::ThreadsOnly => threads_only(vm, &process, &mappings)?,
            };
            let mut notes = notes(vm, &process, &mappings, extent)?;
            if let Some(capture) = &mut notes.capture {
                capture.symbols = symbols.clone();
                capture.symbols.extend(vm.operation_table().map(|(name, table)| (name, table.0)));
            }
            let bytes = write::core(vm, segments, &encode_notes(&notes), output)?;
            Ok(Self { file: output.path().to_string_lossy().into_owned(), bytes, extent, threads: notes.threads.len() })
        };
        jvm.capture(options, need, &mut attempt)
    }

    /// About how many bytes a full core of `process` takes.
    pub(crate) fn estimate(process: &Process) -> Result<u64> {
        let status = process.status()?;
        let kilobytes =
            ["VmRSS", "VmSwap", "VmLib", "HugetlbPages"].map(|key| status.value::<u64>(key, 0).unwrap_or(0));
        Ok(1024 * kilobytes.iter().sum::<u64>())
    }
}

/// Reads what the reports on threads read, and keeps the pages that this has touched.
fn threads_only(vm: &Snapshot, process: &Process, mappings: &[Mapping]) -> Result<Vec<Segment>> {
    let (jvm, java_threads) = (vm.jvm(), vm.java_threads());
    let owners: Vec<_> = java_threads.iter().filter_map(|thread| thread.object().ok()?).collect();
    // Virtual threads that no container tracks could only be found in the whole heap.
    let are_tracked = VirtualThreads::find(vm)?
        .is_some_and(|all| all.tracked(&owners, usize::MAX).is_ok_and(|(_, is_complete)| is_complete));
    let request =
        threads::Request { synchronizers: false, native_frames: true, virtual_threads: are_tracked, locals: true };
    why::touch(vm, &ThreadDump::read(vm, jvm.identity()?, request)?);
    // These are read only for the pages that they touch, and a JVM may lack any of them.
    let _ = (
        FlagSettings::read(jvm, true),
        jvm.arguments(),
        jvm.flag_file_arguments(),
        jvm.command(),
        jvm.counters(),
        vm.system_properties(),
    );

    let mut ranges = process.recorded();
    for thread in java_threads {
        let (Ok(stack), Some(registers)) = (thread.stack(), thread.os_thread().and_then(|os| os.registers)) else {
            continue;
        };
        ranges.push((registers.sp() - PAGE).max(stack.start).align_down(PAGE)..stack.end.align_up(PAGE));
    }
    Ok(plan::only(vm, mappings, ranges))
}

fn notes(vm: &Snapshot, process: &Process, mappings: &[Mapping], extent: Extent) -> Result<ProcessNotes> {
    let (pid, clock) = (process.pid(), Clock::of(vm.jvm()));
    let is_nested = process.status()?.inner_id() != Some(pid);
    let describe = |tid: i32| CapturedThread {
        tid,
        inner_tid: is_nested.then(|| Status::of(tid).ok()?.inner_id()).flatten().unwrap_or(tid),
        name: procfs::thread_name(pid, tid).unwrap_or_default(),
        cpu_nanos: procfs::cpu_time(pid, tid).map(|time| time.as_nanos() as u64),
        nice: procfs::nice(tid),
    };
    let mut threads = vm.os_threads().to_vec();
    // Debuggers take the first thread for the current one.
    threads.sort_by_key(|thread| (thread.tid != pid, thread.tid));
    let capture = Capture {
        version: Capture::VERSION,
        threads_only: extent == Extent::ThreadsOnly,
        unix_nanos: clock.unix_millis.unwrap_or(0) * 1_000_000,
        monotonic_nanos: clock.monotonic_nanos.unwrap_or(0),
        symbols: BTreeMap::new(),
        threads: threads.iter().map(|thread| describe(thread.tid)).collect(),
        cgroup: Limits::of(process),
    };
    Ok(ProcessNotes {
        pid,
        threads,
        files: mappings.iter().filter(|mapping| mapping.is_file()).cloned().collect(),
        auxiliary_vector: process.proc_file("auxv")?,
        command: process.proc_file("cmdline")?,
        capture: Some(capture),
        ..ProcessNotes::default()
    })
}
