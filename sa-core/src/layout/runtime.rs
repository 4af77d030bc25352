//! The JVM's identity, its arguments, its counters, and the unexported symbols that improve some answers.

use super::probe::Probe;
use crate::memory::{Addr, Read};

/// Variables and tables that only `.symtab` names. `rsa gcore` records each of them.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Internal {
    SafepointState,
    CurrentOperation,
    ThreadList,
    WatcherThread,
    CrashMessage,
}

impl Internal {
    pub const ALL: [Self; 5] =
        [Self::SafepointState, Self::CurrentOperation, Self::ThreadList, Self::WatcherThread, Self::CrashMessage];

    pub fn symbol(self) -> &'static str {
        match self {
            Self::SafepointState => "_ZN20SafepointSynchronize6_stateE",
            Self::CurrentOperation => "_ZN8VMThread17_cur_vm_operationE",
            Self::ThreadList => "_ZN17ThreadsSMRSupport17_java_thread_listE",
            Self::CrashMessage => "_ZN7VMError11_detail_msgE",
            Self::WatcherThread => "_ZN13WatcherThread15_watcher_threadE",
        }
    }
}

#[derive(Debug, Clone, Copy)]
pub struct Runtime {
    pub release_text: Addr,
    pub build_text: Addr,
    pub minor_version: Addr,
    pub java_command: Addr,
    /// Variables that hold an array of strings and its length.
    pub arguments: (Addr, Addr),
    pub flag_file_arguments: (Addr, Addr),
    pub counters_start: Addr,
    pub counters_end: Addr,
    /// The variable that holds the thread that is reporting a crash.
    pub crashed_thread: Option<Addr>,
    /// The variable that holds the one page that all threads poll, before each had its own pointer.
    pub global_polling_page: Option<Addr>,
}

impl Runtime {
    pub(super) fn resolve(probe: Probe) -> Read<Self> {
        Ok(Self {
            release_text: probe.address("Abstract_VM_Version::_s_vm_release")?,
            build_text: probe.address("Abstract_VM_Version::_s_internal_vm_info_string")?,
            minor_version: probe.address("Abstract_VM_Version::_vm_minor_version")?,
            java_command: probe.address("Arguments::_java_command")?,
            arguments: (probe.address("Arguments::_jvm_args_array")?, probe.address("Arguments::_num_jvm_args")?),
            flag_file_arguments: (
                probe.address("Arguments::_jvm_flags_array")?,
                probe.address("Arguments::_num_jvm_flags")?,
            ),
            counters_start: probe.address("PerfMemory::_start")?,
            counters_end: probe.address("PerfMemory::_end")?,
            global_polling_page: probe.address("os::_polling_page").ok().filter(|_| probe.release < 10),
            crashed_thread: probe.address("VMError::_thread").ok(),
        })
    }
}
