//! JVMTI environments and agents. The tables export next to nothing of them, so all that is read is validated.

use super::probe::{OopField, Probe};
use crate::memory::{Addr, Memory, MemoryExt, Read, ensure};

pub const FIRST_ENVIRONMENT: &str = "_ZN12JvmtiEnvBase17_head_environmentE";
pub const FIRST_THREAD_STATE: &str = "_ZN16JvmtiThreadState5_headE";
const AGENTS: &str = "_ZN14JvmtiAgentList5_listE";
const OLD_AGENTS: &str = "_ZN9Arguments10_agentListE";
const OLD_XRUN_AGENTS: &str = "_ZN9Arguments12_libraryListE";

pub const SYMBOLS: &[&str] = &[
    FIRST_ENVIRONMENT,
    FIRST_THREAD_STATE,
    AGENTS,
    OLD_AGENTS,
    OLD_XRUN_AGENTS,
    "_ZN11JvmtiExport33_should_post_class_file_load_hookE",
    "_ZN11JvmtiExport23_should_post_class_loadE",
    "_ZN11JvmtiExport26_should_post_class_prepareE",
    "_ZN11JvmtiExport25_should_post_class_unloadE",
    "_ZN11JvmtiExport33_should_post_compiled_method_loadE",
    "_ZN11JvmtiExport35_should_post_compiled_method_unloadE",
    "_ZN11JvmtiExport22_should_post_data_dumpE",
    "_ZN11JvmtiExport35_should_post_dynamic_code_generatedE",
    "_ZN11JvmtiExport25_should_post_field_accessE",
    "_ZN11JvmtiExport31_should_post_field_modificationE",
    "_ZN11JvmtiExport38_should_post_garbage_collection_finishE",
    "_ZN11JvmtiExport37_should_post_garbage_collection_startE",
    "_ZN11JvmtiExport36_should_post_monitor_contended_enterE",
    "_ZN11JvmtiExport38_should_post_monitor_contended_enteredE",
    "_ZN11JvmtiExport25_should_post_monitor_waitE",
    "_ZN11JvmtiExport27_should_post_monitor_waitedE",
    "_ZN11JvmtiExport31_should_post_native_method_bindE",
    "_ZN11JvmtiExport24_should_post_object_freeE",
    "_ZN11JvmtiExport26_should_post_on_exceptionsE",
    "_ZN11JvmtiExport31_should_post_resource_exhaustedE",
    "_ZN11JvmtiExport33_should_post_sampled_object_allocE",
    "_ZN11JvmtiExport24_should_post_single_stepE",
    "_ZN11JvmtiExport24_should_post_thread_lifeE",
    "_ZN11JvmtiExport28_should_post_vm_object_allocE",
    "_ZN11JvmtiExport24_should_post_vthread_endE",
    "_ZN11JvmtiExport26_should_post_vthread_mountE",
    "_ZN11JvmtiExport26_should_post_vthread_startE",
    "_ZN11JvmtiExport28_should_post_vthread_unmountE",
];

/// The name and the symbol of each byte that makes the JVM post a kind of event.
pub fn switches() -> impl Iterator<Item = (&'static str, &'static str)> {
    SYMBOLS.iter().filter_map(|&symbol| Some((symbol[symbol.find("should_post_")?..].strip_suffix('E')?, symbol)))
}

/// A list of the agents that were loaded.
#[derive(Debug, Clone, Copy)]
pub struct AgentList {
    pub symbol: &'static str,
    pub name: u64,
    pub options: u64,
    pub next: u64,
    pub is_newest_first: bool,
}

/// JDK 21 replaced the last two by the first.
pub const AGENT_LISTS: [AgentList; 3] = [
    AgentList { symbol: AGENTS, name: 40, options: 48, next: 32, is_newest_first: true },
    AgentList { symbol: OLD_AGENTS, name: 0, options: 8, next: 32, is_newest_first: false },
    AgentList { symbol: OLD_XRUN_AGENTS, name: 0, options: 8, next: 32, is_newest_first: false },
];

/// The number of the specification's first event. HotSpot's own extensions count down from here.
pub const FIRST_EVENT: u32 = 50;
pub const ENVIRONMENT_NEXT: u64 = 16;
const ENVIRONMENT_MAGIC: u64 = 8;
const ENVIRONMENT_CALLBACKS: u64 = 40;
const IN_USE: u32 = 0x71ee;
const DISPOSED: u32 = 0xdefc;

// A thread's state has a list with one entry for each environment.
const ENTRY_ENVIRONMENT: u64 = 8;
const ENTRY_NEXT: u64 = 16;
const ENTRY_ENABLED: u64 = 40;
const ENTRY_EFFECTIVE: u64 = 48;
/// Where the head of that list has been in a thread's state.
const ENTRIES_WITHIN: std::ops::Range<u64> = 40..128;
/// How far after `JavaThread::_exception_pc` the pointer to the thread's state is looked for.
const STATE_WITHIN_WORDS: u64 = 48;

/// A set of events, in which event `n` of the specification is bit `n - 32` on every JDK.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Events(pub u64);

impl Events {
    pub fn has(self, event: u32) -> bool {
        self.0 >> (event - 32) & 1 != 0
    }
}

impl std::ops::BitOrAssign for Events {
    fn bitor_assign(&mut self, other: Self) {
        self.0 |= other.0;
    }
}

/// What an environment holds.
pub struct EnvironmentFields {
    pub functions: Vec<Addr>,
    pub enabled: Events,
    pub callbacks: Events,
    pub effective: Events,
    /// A `jvmtiCapabilities`.
    pub capabilities: u128,
}

/// What a thread's state holds for one environment.
pub struct ThreadEntry {
    pub environment: Addr,
    pub enabled: Events,
    pub effective: Events,
}

#[derive(Debug, Clone, Copy)]
pub struct Jvmti {
    standard_events: u32,
    extension_events: u32,
    near_state: u64,
    /// The distance in a `JavaThread` from the pointer to its state to the count that keeps it in the interpreter.
    interpreter_flag: Option<u64>,
    /// The `java.lang.Thread` of a state, from the time when that may be a virtual one.
    pub thread_object: Option<OopField>,
}

impl Jvmti {
    pub fn resolve(probe: Probe) -> Read<Self> {
        let has_virtual_threads = probe.has("JavaThread::_vthread");
        let (standard_events, extension_events) = match probe.release {
            _ if has_virtual_threads => (39, 3),
            11.. => (37, 1),
            _ => (35, 1),
        };
        Ok(Self {
            standard_events,
            extension_events,
            near_state: probe.offset("JavaThread::_exception_pc")?,
            // A field between the two was removed in one of the releases that are not tested.
            interpreter_flag: match probe.release {
                ..=11 => Some(16),
                12..=16 => None,
                _ => Some(8),
            },
            thread_object: has_virtual_threads.then_some(OopField { offset: 16, is_handle: true }),
        })
    }

    fn events(self, memory: &impl Memory, at: Addr) -> Read<Events> {
        Ok(Events(memory.u64(at)? << (FIRST_EVENT - self.extension_events - 32)))
    }

    /// The environment at `at`, unless its agent has disposed of it.
    pub fn environment(self, memory: &impl Memory, at: Addr) -> Read<Option<EnvironmentFields>> {
        let magic = memory.u32(at + ENVIRONMENT_MAGIC)?;
        if magic == DISPOSED {
            return Ok(None);
        }
        let slots = u64::from(self.standard_events + self.extension_events);
        let functions = memory.ptrs(at + ENVIRONMENT_CALLBACKS, slots)?;
        // The table of tags lies between the callbacks and the masks.
        let masks = at + ENVIRONMENT_CALLBACKS + 8 * (slots + 1);
        let callbacks = self.events(memory, masks + 8)?;
        let mut standard = (FIRST_EVENT..FIRST_EVENT + self.standard_events).zip(&functions);
        let mask_fits_table = standard.all(|(event, function)| callbacks.has(event) != function.is_null());
        ensure(magic == IN_USE && mask_fits_table, at, "JVMTI environment")?;
        Ok(Some(EnvironmentFields {
            functions,
            enabled: self.events(memory, masks)?,
            callbacks,
            effective: self.events(memory, masks + 16)?,
            capabilities: u128::from_le_bytes(memory.array(masks + 24)?),
        }))
    }

    /// The field of a thread's state that heads its entries, which is known by what it points at.
    fn entries_field(memory: &impl Memory, state: Addr) -> Option<Addr> {
        let owners = [state, memory.ptr(state).ok()?];
        let is_head = |field: Addr| -> Read<bool> {
            let Some(entry) = memory.ptr(field)?.non_null() else { return Ok(false) };
            Ok(owners.contains(&memory.ptr(entry)?)
                && matches!(memory.u32(memory.ptr(entry + ENTRY_ENVIRONMENT)? + ENVIRONMENT_MAGIC)?, IN_USE | DISPOSED))
        };
        ENTRIES_WITHIN.step_by(8).map(|offset| state + offset).find(|&field| is_head(field) == Ok(true))
    }

    fn valid_entries_field(memory: &impl Memory, state: Addr) -> Read<Addr> {
        Self::entries_field(memory, state).ok_or(crate::memory::Fault::Invalid(state, "JVMTI thread state"))
    }

    /// The distance from a thread's state to its link to the next.
    pub fn state_next(memory: &impl Memory, state: Addr) -> Read<u64> {
        Ok(Self::valid_entries_field(memory, state)? + 8 - state)
    }

    pub fn entries(self, memory: &impl Memory, state: Addr) -> Read<Vec<ThreadEntry>> {
        let entry = |at: Read<Addr>| {
            let at = at?;
            Ok(ThreadEntry {
                environment: memory.ptr(at + ENTRY_ENVIRONMENT)?,
                enabled: self.events(memory, at + ENTRY_ENABLED)?,
                effective: self.events(memory, at + ENTRY_EFFECTIVE)?,
            })
        };
        memory.list(memory.ptr(Self::valid_entries_field(memory, state)?)?, ENTRY_NEXT).map(entry).collect()
    }

    /// The state of a `JavaThread`, if it has one, and whether the thread is held in the interpreter, if that shows.
    pub fn state_of(self, memory: &impl Memory, thread: Addr) -> Read<Option<(Addr, Option<bool>)>> {
        let start = thread + self.near_state;
        let is_state = |&(_, state): &(i64, Addr)| {
            state.0 >> 16 != 0
                && state.is_word_aligned()
                && memory.ptr(state) == Ok(thread)
                && Self::entries_field(memory, state).is_some()
        };
        let found = (0..).zip(memory.ptrs(start, STATE_WITHIN_WORDS)?).find(is_state);
        let Some((index, state)) = found else { return Ok(None) };
        let flag = self.interpreter_flag.map(|distance| memory.u8(start.words(index) + distance)).transpose()?;
        Ok(Some((state, flag.map(|count| count != 0))))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    fn layout(standard_events: u32, extension_events: u32) -> Jvmti {
        Jvmti { standard_events, extension_events, near_state: 0, interpreter_flag: Some(8), thread_object: None }
    }

    struct Words(Vec<u64>);

    impl Memory for Words {
        fn read(&self, at: Addr, buffer: &mut [u8]) -> Read<()> {
            bytemuck::cast_slice::<u64, u8>(&self.0).read(at, buffer)
        }
    }

    proptest! {
        #![proptest_config(crate::seeded())]
        #[test]
        fn an_environment_is_accepted_only_with_the_right_layout(event in 50u32..85) {
            let mut words = vec![0; 64];
            words[1] = IN_USE.into();
            words[5 + (event - FIRST_EVENT) as usize] = 0x1000;
            words[49] = 1 << (event - 47);
            let memory = Words(words);
            let fields = layout(39, 3).environment(&memory, Addr::NULL).unwrap().unwrap();
            prop_assert!((47..89).all(|other| fields.callbacks.has(other) == (other == event)));
            prop_assert!(layout(37, 1).environment(&memory, Addr::NULL).is_err());
        }

        #[test]
        fn any_links_give_a_bounded_list(words in prop::collection::vec(prop_oneof![(0u64..24).prop_map(|word| 8 * word), Just(0), Just(IN_USE.into())], 32)) {
            prop_assert!(layout(39, 3).entries(&Words(words), Addr::NULL).map_or(0, |entries| entries.len()) <= 24);
        }
    }
}
