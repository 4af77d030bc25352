//! Safepoints and the operations that run in them. None of this is exported.

use super::{JavaThread, Snapshot, ThreadState};
use crate::layout::runtime::Internal;
use crate::memory::{Addr, MemoryExt, PAGE, Read};

/// An object's pointer to its virtual functions lies this far into the table's symbol.
const VIRTUAL_TABLE_START: u64 = 16;
/// In a `ThreadSafepointState`: the thread, and a word that is zero until the thread has stopped.
const STATE_THREAD: u64 = 8;
const STATE_IS_SAFE: u64 = 16;

/// How far the JVM is with bringing its threads to a stop.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Safepoint {
    /// It is not trying to.
    None,
    /// It waits for some threads.
    Synchronizing,
    /// All have stopped, and an operation runs.
    Reached,
}

impl<'s> Snapshot<'s> {
    /// The state of the safepoint. Without libjvm's symbols it is inferred from the threads' polls.
    pub(crate) fn safepoint(&'s self, threads: &[JavaThread<'s>]) -> Read<Safepoint> {
        if let Some(state) = self.jvm().internal(Internal::SafepointState) {
            return Ok(match self.memory.u32(state)? {
                1 => Safepoint::Synchronizing,
                2 => Safepoint::Reached,
                _ => Safepoint::None,
            });
        }
        // A poll reads a page that is unreadable while threads are to stop. Where each thread has its own pointer
        // to it, the readable page that they poll otherwise is the next.
        let is_barred = |page: Addr| self.memory.source().u8(page).is_err();
        let is_armed = match self.layout.runtime.global_polling_page {
            Some(variable) => is_barred(self.memory.ptr(variable)?),
            None => {
                let is_single_page = |mapping: &&crate::target::Mapping| {
                    mapping.range.end - mapping.range.start == PAGE
                        && mapping.permissions.starts_with(b"r--")
                        && !mapping.is_file()
                };
                let pages: Vec<Addr> = self
                    .jvm()
                    .mappings()
                    .iter()
                    .filter(is_single_page)
                    .map(|mapping| mapping.range.start - PAGE)
                    .filter(|&page| is_barred(page))
                    .collect();
                let polls = |thread: &JavaThread| {
                    self.memory
                        .ptrs(thread.address, thread.layout().size / 8)
                        .is_ok_and(|words| words.iter().any(|word| pages.contains(&word.align_down(16))))
                };
                threads.iter().all(polls)
            }
        };
        Ok(match is_armed {
            false => Safepoint::None,
            true if threads.iter().any(|thread| thread.holds_up_safepoint()) => Safepoint::Synchronizing,
            true => Safepoint::Reached,
        })
    }

    /// The symbol and the address of the virtual table of the operation that the VM thread is carrying out.
    pub(crate) fn operation_table(&self) -> Option<(String, Addr)> {
        let jvm = self.jvm();
        let operation = self.memory.ptr(jvm.internal(Internal::CurrentOperation)?).ok()?.non_null()?;
        let table = self.memory.ptr(operation).ok()? - VIRTUAL_TABLE_START;
        let recorded = jvm
            .target()
            .as_core()
            .and_then(|core| core.capture()?.symbols.iter().find(|(_, address)| **address == table.0))
            .map(|(name, _)| name.clone());
        recorded
            .or_else(|| Some(String::from_utf8_lossy(jvm.symbol_table()?.containing(table)?.0).into_owned()))
            .map(|name| (name, table))
    }

    /// The name of the operation that the VM thread is carrying out, such as `GenCollectFull`.
    pub(crate) fn operation(&self) -> Option<String> {
        let (symbol, _) = self.operation_table()?;
        Some(
            symbol
                .strip_prefix("_ZTV")?
                .trim_start_matches(|letter: char| letter.is_ascii_digit())
                .trim_start_matches("VM_")
                .to_owned(),
        )
    }

    /// What the JVM says of a crash that it has caused itself, from JDK 9 on and with libjvm's symbols.
    pub(crate) fn crash_message(&self) -> Option<String> {
        let message = self.memory.c_bytes(self.jvm().internal(Internal::CrashMessage)?).ok()?;
        (!message.is_empty()).then(|| String::from_utf8_lossy(&message).into_owned())
    }

    /// The thread that is reporting a crash, from JDK 9 on.
    pub(crate) fn crashed_thread(&self) -> Option<Addr> {
        self.memory.ptr(self.layout.runtime.crashed_thread?).ok()?.non_null()
    }
}

impl JavaThread<'_> {
    /// Whether a safepoint that is being synchronised still waits for this thread.
    pub fn holds_up_safepoint(self) -> bool {
        let state = self
            .pointer(self.layout().safepoint_state)
            .ok()
            .filter(|&state| self.vm.memory.ptr(state + STATE_THREAD) == Ok(self.address));
        let is_running = matches!(self.state(), Ok(ThreadState::InJava | ThreadState::InVm));
        is_running && state.is_none_or(|state| self.vm.memory.u8(state + STATE_IS_SAFE) == Ok(0))
    }
}
