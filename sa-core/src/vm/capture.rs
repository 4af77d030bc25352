//! Takes snapshots, and takes them again when a running JVM was caught at a bad instant.

use super::{Collection, JavaThread, Jvm, Snapshot};
use crate::layout::NEWEST_TESTED;
use crate::memory::{Fault, MemoryExt};
use crate::target::cgroup;
use crate::target::{Pause, Process, Target};
use crate::{Error, Result};
use serde::Serialize;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

const POLL: Duration = Duration::from_micros(100);
/// How long Java threads are held at a time while a collection finishes, in case it needs a lock that one has.
const HOLD_SLICE: Duration = Duration::from_millis(100);
/// The JVM runs at least this long between two attempts, and at least as long as the last pause.
const MIN_REST: Duration = Duration::from_millis(2);

/// A gap in a report.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct Damage {
    /// What is missing or uncertain, and why.
    pub description: String,
}

/// An answer, with what is missing from it.
#[derive(Debug, Clone, Serialize)]
pub struct Report<T> {
    /// The answer.
    #[serde(flatten)]
    pub content: T,
    /// The gaps. The answer is complete if there are none.
    pub damage: Vec<Damage>,
    /// What else the reader should know.
    pub notes: Vec<String>,
}

impl<T> Report<T> {
    /// An answer with no gaps and no notes.
    pub fn whole(content: T) -> Self {
        Self { content, damage: Vec::new(), notes: Vec::new() }
    }

    /// The same gaps and notes around another form of the answer.
    pub fn map<U>(self, change: impl FnOnce(T) -> U) -> Report<U> {
        Report { content: change(self.content), damage: self.damage, notes: self.notes }
    }
}

/// How far a long walk has come. Another thread may watch it.
#[derive(Debug, Default)]
pub struct Progress {
    done: AtomicU64,
    total: AtomicU64,
}

impl Progress {
    /// The bytes that are done, and all bytes of the current pass.
    pub fn position(&self) -> (u64, u64) {
        (self.done.load(Ordering::Relaxed), self.total.load(Ordering::Relaxed))
    }

    pub(crate) fn begin(&self, total: u64) {
        self.done.store(0, Ordering::Relaxed);
        self.total.store(total, Ordering::Relaxed);
    }

    pub(crate) fn advance(&self, bytes: u64) {
        self.done.fetch_add(bytes, Ordering::Relaxed);
    }
}

/// Limits on what reading a process may cost it.
#[derive(Debug, Clone, Default)]
pub struct Options {
    /// The JVM is let go after this long, and the answer is then partial.
    pub max_pause: Option<Duration>,
    /// How long to try for a better instant. The default depends on the [`Need`].
    pub patience: Option<Duration>,
    /// Where long walks report.
    pub progress: Arc<Progress>,
}

/// What a report depends on, which decides how long a better instant is worth waiting for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Need {
    /// Stacks, metadata and a few objects. Only a full collection disturbs those.
    Threads,
    /// Every object. Any pause of the collector disturbs that.
    Heap,
}

impl Need {
    fn patience(self) -> Duration {
        Duration::from_secs(if self == Self::Heap { 10 } else { 1 })
    }

    fn attempts(self) -> u32 {
        if self == Self::Heap { u32::MAX } else { 3 }
    }

    fn is_disturbed_by(self, collection: Collection) -> bool {
        collection == Collection::Compacting || (self == Self::Heap && collection == Collection::Evacuating)
    }
}

impl Jvm {
    /// Stops a process, whatever it is doing, until the snapshot is dropped. A core needs no stop.
    pub fn snapshot(&self, options: &Options) -> Result<Snapshot<'_>> {
        match self.target() {
            Target::Process(process) => self.finish_stop(Pause::prepare(process.clone(), options.max_pause)?, options),
            Target::Core(_) => self.glance(options),
        }
    }

    /// Wraps `content` with what is wrong with the target as a whole.
    pub fn report<T>(&self, content: T) -> Report<T> {
        let truncation = self
            .target()
            .as_core()
            .and_then(|core| core.truncation())
            .map(|truncation| Damage { description: truncation.into() });
        let novelty = (self.layout.release > NEWEST_TESTED)
            .then(|| format!("JDK {} is newer than any that this rsa was tested with", self.layout.release));
        Report { content, damage: truncation.into_iter().collect(), notes: novelty.into_iter().collect() }
    }

    /// A snapshot that stops nothing, for what a running JVM does not change.
    pub fn glance(&self, options: &Options) -> Result<Snapshot<'_>> {
        Ok(Snapshot::new(self, self.target().memory(), options.progress.clone())?)
    }

    fn finish_stop(&self, mut pause: Pause, options: &Options) -> Result<Snapshot<'_>> {
        pause.stop(None)?;
        let memory = pause.memory();
        match Snapshot::new(self, memory, options.progress.clone()) {
            Err(Fault::Released) if pause.was_interrupted() => self.snapshot(options),
            snapshot => Ok(snapshot?.holding(pause)),
        }
    }

    /// Runs `read` on a snapshot and lets the JVM go. A running JVM is read again while the answer has gaps.
    pub fn capture<T>(
        &self,
        options: &Options,
        need: Need,
        mut read: impl FnMut(&Snapshot) -> Result<T>,
    ) -> Result<Report<T>> {
        let Target::Process(process) = self.target() else {
            let snapshot = self.snapshot(options)?;
            return read(&snapshot).map(|content| snapshot.report(content)).map_err(|error| self.explain(error));
        };
        let deadline = Instant::now() + options.patience.unwrap_or(need.patience()).min(Duration::from_secs(1 << 32));
        let (mut earlier_damage, mut attempts, mut is_last) = (Vec::new(), 1, false);
        loop {
            let mut snapshot =
                self.quiet_snapshot(process, options, need, deadline).map_err(|error| self.explain(error))?;
            let started = Instant::now();
            is_last |= attempts >= need.attempts() || started > deadline;
            snapshot.may_be_repeated = !is_last;
            let outcome = read(&snapshot);
            let Report { mut damage, notes, .. } = snapshot.report(());
            let (was_interrupted, ran_out) =
                snapshot.pause().map_or((false, false), |pause| (pause.was_interrupted(), pause.is_released()));
            drop(snapshot);
            let mut is_answer = true;
            match &outcome {
                Ok(_) if damage.is_empty() => is_last = true,
                _ if !process.is_alive() => return Err(Error::Exited(process.pid())),
                _ if was_interrupted => continue,
                _ if ran_out => is_last = true,
                // The same gaps twice are not the instant's fault.
                Ok(_) => is_last |= damage == earlier_damage || is_still(process),
                Err(Error::Fault(fault @ (Fault::Unreadable(_) | Fault::Invalid(..)))) if !is_last => {
                    damage.push(Damage { description: fault.to_string() });
                    // The last attempt goes on despite gaps, and so may still give an answer.
                    is_last = damage == earlier_damage || is_still(process);
                    is_answer = false;
                }
                Err(_) => is_last = true,
            }
            if is_last && is_answer {
                return outcome.map(|content| Report { content, damage, notes }).map_err(|error| self.explain(error));
            }
            (earlier_damage, attempts) = (damage, attempts + 1);
            std::thread::sleep(started.elapsed().max(MIN_REST));
        }
    }

    /// As [`Self::capture`], for a few objects that seldom change. The JVM is stopped only if two reads disagree, or
    /// if a collection gets in their way.
    pub(crate) fn capture_steady<T: PartialEq>(
        &self,
        options: &Options,
        read: impl Fn(&Snapshot) -> Result<T>,
    ) -> Result<Report<T>> {
        let heap = &self.layout.gc;
        let collections = || heap.collections.of(&*self.target().memory(), heap.object).ok();
        let glimpse = || {
            let before = collections()?;
            let vm = self.glance(options).ok().filter(|vm| vm.collection() == Collection::Idle)?;
            read(&vm)
                .ok()
                .filter(|_| !vm.has_damage() && collections() == Some(before))
                .map(|content| (before, content))
        };
        match self.target().as_process().and_then(|_| glimpse()).filter(|first| glimpse().as_ref() == Some(first)) {
            Some((_, content)) => Ok(self.report(content)),
            None => self.capture(options, Need::Threads, &read),
        }
    }

    fn explain(&self, error: Error) -> Error {
        match (self.target(), error) {
            (Target::Process(process), _) if !process.is_alive() => Error::Exited(process.pid()),
            (_, Error::Fault(Fault::Released)) => {
                Error::Refused("the pause limit ran out before there was an answer\nhelp: raise --max-pause".into())
            }
            (Target::Core(core), error @ Error::Fault(Fault::Unreadable(_))) => {
                core.truncation().map_or(error, |truncation| Error::Truncated { truncation: truncation.into() })
            }
            (_, error) => error,
        }
    }

    /// A snapshot outside a collection, if the JVM leaves that before `deadline`.
    fn quiet_snapshot(
        &self,
        process: &Process,
        options: &Options,
        need: Need,
        deadline: Instant,
    ) -> Result<Snapshot<'_>> {
        let (memory, heap) = (process.memory(), &self.layout.gc);
        let is_collecting = || memory.u8(heap.object + heap.is_collecting).is_ok_and(|flag| flag != 0);
        let collections = || heap.collections.of(&*memory, heap.object).ok();
        let wait_while = |is_waiting: &dyn Fn() -> bool, until: Instant| {
            while is_waiting() && Instant::now() < until {
                std::thread::sleep(POLL);
            }
        };
        let mut snapshot = self.snapshot(options)?;
        for attempt in 0.. {
            if !need.is_disturbed_by(snapshot.collection()) || Instant::now() > deadline {
                break;
            }
            let java_tids: Vec<i32> =
                snapshot.java_threads().iter().filter_map(JavaThread::os_thread).map(|thread| thread.tid).collect();
            let current = collections();
            drop(snapshot);
            if is_still(process) {
                return self.snapshot(options);
            }
            let mut pause = Pause::prepare(process.clone(), options.max_pause)?;
            if attempt == 0 {
                wait_while(&|| is_collecting() && collections() == current, deadline);
            } else {
                // One collection follows another. The Java threads wait for this one anyway, and while they are
                // held, none can ask for the next.
                pause.stop(Some(java_tids))?;
                let slice = options.max_pause.map_or(HOLD_SLICE, |limit| HOLD_SLICE.min(limit / 4));
                wait_while(&is_collecting, deadline.min(Instant::now() + slice));
            }
            snapshot = self.finish_stop(pause, options)?;
        }
        Ok(snapshot)
    }
}

/// Whether something else holds the process, so that waiting for a better instant is in vain.
fn is_still(process: &Process) -> bool {
    process.status().is_ok_and(|status| status.is_stopped()) || cgroup::is_frozen(process)
}

impl Snapshot<'_> {
    /// Wraps `content` with the gaps and notes that were recorded, and with those of the target itself.
    pub fn report<T>(&self, content: T) -> Report<T> {
        let mut findings = self.findings.take();
        let mut first = Vec::new();
        if let Some(pause) = self.pause() {
            if pause.is_released() && !findings.damage.is_empty() {
                first.push("the pause limit ran out, so the JVM was let go before all was read".to_owned());
            }
            if let Some(tracer) = pause.other_tracer() {
                findings.notes.push(format!("process {tracer} is already tracing the JVM (`ps -p {tracer}` names it), so rsa read it without stopping it; the top frames of running threads are less certain"));
                if pause.has_moved() {
                    first.push(format!("the JVM ran while it was read, so parts of the answer may not fit together; detach process {tracer} and try again"));
                }
            }
            if pause.blocked_threads() > 0 {
                findings.notes.push(format!("{} threads are frozen or in uninterruptible sleep, so most of their registers are unknown; the top frames of running threads are less certain", pause.blocked_threads()));
            }
        }
        let mut report = self.jvm().report(content);
        let last =
            (findings.unlisted_damage > 0).then(|| format!("{} more gaps are not listed", findings.unlisted_damage));
        let wrap = |description: String| Damage { description };
        report.damage.extend(first.into_iter().map(wrap).chain(findings.damage).chain(last.map(wrap)));
        report.notes.extend(findings.notes);
        report
    }
}
