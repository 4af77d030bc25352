//! Stops a process so that it runs on whatever happens to rsa.
//!
//! - `PTRACE_SEIZE` with `PTRACE_INTERRUPT` sends no signal, so nothing is left pending if rsa is killed.
//! - Each pause has its own tracer thread, and ends by that thread's exit. The kernel then releases every
//!   thread, also one in uninterruptible sleep, which `PTRACE_DETACH` refuses.
//! - No stop is ever reaped, so a signal that a thread stopped for is delivered when it is released.

use super::procfs::{self, Status};
use super::{OsThread, Process, Registers};
use crate::memory::{Addr, Fault, Memory, Read, SharedMemory};
use crate::{Doing, Error, Result};
use nix::errno::Errno;
use nix::sys::ptrace;
use nix::sys::wait::{Id, WaitPidFlag, WaitStatus, waitid};
use nix::unistd::{Pid, gettid};
use rustc_hash::FxHashSet;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, Receiver, Sender};
use std::sync::{Arc, Mutex, PoisonError, Weak};
use std::time::{Duration, Instant};

/// After this long, a thread that is blocked in the kernel counts as held: it stops before it runs user code again.
const BLOCKED_GRACE: Duration = Duration::from_millis(50);
/// After this long, a thread that gets no CPU is left without registers.
const STOP_LIMIT: Duration = Duration::from_secs(2);
/// How long another tracer, such as a second rsa, gets to finish.
const TRACER_PATIENCE: Duration = Duration::from_millis(300);
const POLL: Duration = Duration::from_micros(50);
/// Stands for no limit, where an `Instant` must not overflow.
const FOREVER: Duration = Duration::from_secs(1 << 32);

static ACTIVE: Mutex<Vec<Weak<Hold>>> = Mutex::new(Vec::new());

/// Ends every pause of this program at once, and lets none begin while the result is kept.
///
/// Call it before the program stops itself for job control, which would otherwise keep the JVM stopped too.
#[must_use]
pub fn release_all() -> impl Sized {
    let active = ACTIVE.lock().unwrap_or_else(PoisonError::into_inner);
    for hold in active.iter().filter_map(Weak::upgrade) {
        hold.interrupted.store(true, Ordering::SeqCst);
        hold.release();
    }
    active
}

enum Request {
    /// Stop these threads, or all.
    Stop(Option<Vec<i32>>),
    Release,
}

/// What the tracer thread and the readers of one pause share.
struct Hold {
    process: Process,
    tracer: Pid,
    requests: Sender<Request>,
    released: Arc<AtomicBool>,
    interrupted: AtomicBool,
}

impl Hold {
    fn release(&self) {
        self.requests.send(Request::Release).ok();
        // A join would return before the kernel has detached the threads. The tracer's id lasts until it has.
        // SAFETY: signal 0 only tests for existence, and the call takes no pointer.
        while unsafe { libc::syscall(libc::SYS_tgkill, std::process::id(), self.tracer.as_raw(), 0) } == 0 {
            std::thread::sleep(POLL);
        }
    }
}

impl Memory for Hold {
    fn read(&self, at: Addr, buffer: &mut [u8]) -> Read<()> {
        let outcome = self.process.read(at, buffer);
        // The flag is set before any thread is released, so a read that precedes a clear flag is sound.
        if self.released.load(Ordering::SeqCst) { Err(Fault::Released) } else { outcome }
    }
}

#[derive(Default)]
struct Stopped {
    threads: Vec<OsThread>,
    /// Threads that another tracer has, with their CPU time when they were found.
    foreign: Vec<(i32, Option<Duration>)>,
    other_tracer: Option<i32>,
    blocked: usize,
}

/// A stopped process. Dropping it lets the process run on.
pub struct Pause {
    hold: Arc<Hold>,
    replies: Mutex<Receiver<Result<Stopped>>>,
    stopped: Stopped,
}

impl Pause {
    /// Prepares a pause that ends by itself `limit` after the first stop. Nothing is stopped yet.
    pub fn prepare(process: Process, limit: Option<Duration>) -> Result<Self> {
        let (requests, inbox) = mpsc::channel();
        let (outbox, replies) = mpsc::channel();
        let (announce, announced) = mpsc::channel();
        let released = Arc::new(AtomicBool::new(false));
        let (flag, traced) = (released.clone(), process.clone());
        let trace = move || {
            announce.send(gettid()).ok();
            Tracer::serve(traced, limit.unwrap_or(FOREVER).min(FOREVER), &inbox, &outbox);
            flag.store(true, Ordering::SeqCst);
            drop(outbox);
        };
        std::thread::Builder::new().name("tracer".into()).spawn(trace).doing(|| "cannot start a thread".into())?;
        let tracer = announced.recv().map_err(|_| Fault::Released)?;
        let hold = Arc::new(Hold { process, tracer, requests, released, interrupted: AtomicBool::new(false) });
        let mut active = ACTIVE.lock().unwrap_or_else(PoisonError::into_inner);
        active.retain(|earlier| earlier.strong_count() > 0);
        active.push(Arc::downgrade(&hold));
        Ok(Self { hold, replies: Mutex::new(replies), stopped: Stopped::default() })
    }

    /// Stops the threads with these ids or, with `None`, every thread that still runs.
    pub fn stop(&mut self, tids: Option<Vec<i32>>) -> Result<()> {
        self.hold.requests.send(Request::Stop(tids)).ok();
        // If the pause has ended already, every read will say so.
        let Ok(more) = self.replies.get_mut().unwrap_or_else(PoisonError::into_inner).recv() else { return Ok(()) };
        let more = more?;
        self.stopped.threads.extend(more.threads);
        self.stopped.foreign.extend(more.foreign);
        self.stopped.other_tracer = self.stopped.other_tracer.or(more.other_tracer);
        self.stopped.blocked += more.blocked;
        Ok(())
    }

    /// The memory, which faults once the pause has ended.
    pub fn memory(&self) -> Arc<SharedMemory> {
        self.hold.clone()
    }

    /// The threads that were found.
    pub fn threads(&self) -> &[OsThread] {
        &self.stopped.threads
    }

    /// The debugger or tracer that kept rsa from stopping some threads.
    pub fn other_tracer(&self) -> Option<i32> {
        self.stopped.other_tracer
    }

    /// How many threads are frozen or in uninterruptible sleep, so that most of their registers are unknown.
    pub fn blocked_threads(&self) -> usize {
        self.stopped.blocked
    }

    /// Whether a thread that rsa could not stop has run since the pause began.
    pub fn has_moved(&self) -> bool {
        self.stopped
            .foreign
            .iter()
            .any(|&(tid, before)| before.is_none() || procfs::cpu_time(self.hold.process.pid(), tid) != before)
    }

    /// Whether the pause has ended by its limit or by [`release_all`].
    pub fn is_released(&self) -> bool {
        self.hold.released.load(Ordering::SeqCst)
    }

    /// Whether [`release_all`] ended the pause.
    pub fn was_interrupted(&self) -> bool {
        self.hold.interrupted.load(Ordering::SeqCst)
    }
}

impl Drop for Pause {
    fn drop(&mut self) {
        self.hold.release();
    }
}

/// The state of the one thread that may make ptrace requests.
struct Tracer {
    process: Process,
    known: FxHashSet<i32>,
    deadline: Instant,
    patience: Instant,
}

impl Tracer {
    fn serve(process: Process, limit: Duration, inbox: &Receiver<Request>, outbox: &Sender<Result<Stopped>>) {
        let mut request = inbox.recv().ok();
        let start = Instant::now();
        let mut tracer = Self {
            process,
            known: FxHashSet::default(),
            deadline: start + limit,
            patience: start + TRACER_PATIENCE.min(limit / 4),
        };
        while let Some(Request::Stop(tids)) = request {
            outbox.send(tracer.stop(tids)).ok();
            request = inbox.recv_timeout(tracer.deadline.saturating_duration_since(Instant::now())).ok();
        }
    }

    fn stop(&mut self, only: Option<Vec<i32>>) -> Result<Stopped> {
        let mut stopped = Stopped::default();
        let give_up = self.deadline.min(Instant::now() + STOP_LIMIT);
        // A thread that still runs can start another, so the list is read until it holds nothing new.
        loop {
            let mut new = only.clone().map_or_else(|| self.process.thread_ids(), Ok)?;
            new.retain(|&tid| self.known.insert(tid));
            if new.is_empty() {
                return Ok(stopped);
            }
            // Seizing stops nothing, so it is all done before the pause begins.
            let mut seized = Vec::with_capacity(new.len());
            for tid in new {
                if self.seize(tid, &mut stopped)? {
                    seized.push(tid);
                }
            }
            seized.retain(|&tid| ptrace::interrupt(Pid::from_raw(tid)).is_ok());
            self.await_stops(seized, give_up, &mut stopped);
            if Instant::now() > give_up {
                return Ok(stopped);
            }
        }
    }

    fn seize(&mut self, tid: i32, stopped: &mut Stopped) -> Result<bool> {
        let mut refusals = 0;
        loop {
            let cause = match ptrace::seize(Pid::from_raw(tid), ptrace::Options::empty()) {
                Ok(()) => return Ok(true),
                Err(Errno::ESRCH) => return Ok(false),
                Err(cause) => cause,
            };
            let Some(status) = Status::of(tid).ok().filter(|status| !status.is_dead()) else { return Ok(false) };
            match status.tracer() {
                Some(_) if Instant::now() < self.patience => std::thread::sleep(20 * POLL),
                Some(tracer) => {
                    let pid = self.process.pid();
                    stopped.other_tracer =
                        Status::of(tracer).ok().and_then(|status| status.value("Tgid", 0)).or(Some(tracer));
                    stopped.foreign.push((tid, procfs::cpu_time(pid, tid)));
                    stopped.threads.push(OsThread { tid, registers: procfs::blocked_registers(pid, tid) });
                    return Ok(false);
                }
                // The other tracer may have left between the two calls.
                None if refusals < 2 => refusals += 1,
                None => return Err::<bool, Error>(self.process.explain(cause.into())),
            }
        }
    }

    fn await_stops(&self, mut waiting: Vec<i32>, give_up: Instant, stopped: &mut Stopped) {
        let grace = Instant::now() + BLOCKED_GRACE.min(give_up.saturating_duration_since(Instant::now()) / 4);
        while !waiting.is_empty() {
            let now = Instant::now();
            waiting.retain(|&tid| {
                let mut registers = registers_of(tid);
                if registers.is_none() && has_ended(tid) {
                    return false;
                }
                if registers.is_none() && now > grace {
                    registers = procfs::blocked_registers(self.process.pid(), tid).map(|blocked| {
                        registers_of(tid).unwrap_or_else(|| {
                            stopped.blocked += 1;
                            blocked
                        })
                    });
                }
                let is_done = registers.is_some() || now > give_up;
                if is_done {
                    stopped.threads.push(OsThread { tid, registers });
                }
                !is_done
            });
            if !waiting.is_empty() {
                std::thread::sleep(POLL);
            }
        }
    }
}

/// The request fails until the thread has stopped, so it stands in for a wait that would consume the stop.
fn registers_of(tid: i32) -> Option<Registers> {
    let registers = ptrace::getregs(Pid::from_raw(tid)).ok()?;
    // SAFETY: `user_regs_struct` is 27 integers with no padding, and `transmute` checks the size.
    let bytes = unsafe { std::mem::transmute::<libc::user_regs_struct, [u8; Registers::BYTES]>(registers) };
    Some(Registers::from_bytes(&bytes))
}

fn has_ended(tid: i32) -> bool {
    let flags = WaitPidFlag::WEXITED | WaitPidFlag::WNOHANG | WaitPidFlag::WNOWAIT | WaitPidFlag::__WALL;
    matches!(
        waitid(Id::Pid(Pid::from_raw(tid)), flags),
        Ok(WaitStatus::Exited(..) | WaitStatus::Signaled(..)) | Err(Errno::ECHILD)
    )
}
