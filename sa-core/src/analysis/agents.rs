//! JVMTI agents, the events that they receive, and the threads that those keep in the interpreter.

use crate::Result;
use crate::elf::Image;
use crate::layout::jvmti::{self, AgentList, Events, Jvmti, ThreadEntry};
use crate::memory::{Addr, Fault, MemoryExt, Read};
use crate::vm::{Damage, JavaThread, Jvm, Need, Options, Report, Snapshot, ThreadObject};
use rustc_hash::FxHashSet;
use serde::Serialize;
use std::collections::BTreeMap;

/// Far more agents and environments than any JVM has.
const MAX_LISTED: usize = 4096;

/// The events of the specification by number, after HotSpot's three extensions.
#[rustfmt::skip]
const EVENTS: [(u32, &str); 37] = [
    (47, "VirtualThreadUnmount"), (48, "VirtualThreadMount"), (49, "ClassUnload"), (50, "VMInit"), (51, "VMDeath"),
    (52, "ThreadStart"), (53, "ThreadEnd"), (54, "ClassFileLoadHook"), (55, "ClassLoad"), (56, "ClassPrepare"),
    (57, "VMStart"), (58, "Exception"), (59, "ExceptionCatch"), (60, "SingleStep"), (61, "FramePop"),
    (62, "Breakpoint"), (63, "FieldAccess"), (64, "FieldModification"), (65, "MethodEntry"), (66, "MethodExit"),
    (67, "NativeMethodBind"), (68, "CompiledMethodLoad"), (69, "CompiledMethodUnload"), (70, "DynamicCodeGenerated"),
    (71, "DataDumpRequest"), (73, "MonitorWait"), (74, "MonitorWaited"), (75, "MonitorContendedEnter"),
    (76, "MonitorContendedEntered"), (80, "ResourceExhausted"), (81, "GarbageCollectionStart"),
    (82, "GarbageCollectionFinish"), (83, "ObjectFree"), (84, "VMObjectAlloc"), (86, "SampledObjectAlloc"),
    (87, "VirtualThreadStart"), (88, "VirtualThreadEnd"),
];

/// The events that compiled code cannot post.
const INTERPRETER_EVENTS: [&str; 6] =
    ["SingleStep", "FramePop", "FieldAccess", "FieldModification", "MethodEntry", "MethodExit"];

/// The bits of `jvmtiCapabilities`, in order.
const CAPABILITIES: &str = "\
    can_tag_objects can_generate_field_modification_events can_generate_field_access_events can_get_bytecodes \
    can_get_synthetic_attribute can_get_owned_monitor_info can_get_current_contended_monitor can_get_monitor_info \
    can_pop_frame can_redefine_classes can_signal_thread can_get_source_file_name can_get_line_numbers \
    can_get_source_debug_extension can_access_local_variables can_maintain_original_method_order \
    can_generate_single_step_events can_generate_exception_events can_generate_frame_pop_events \
    can_generate_breakpoint_events can_suspend can_redefine_any_class can_get_current_thread_cpu_time \
    can_get_thread_cpu_time can_generate_method_entry_events can_generate_method_exit_events \
    can_generate_all_class_hook_events can_generate_compiled_method_load_events can_generate_monitor_events \
    can_generate_vm_object_alloc_events can_generate_native_method_bind_events \
    can_generate_garbage_collection_events can_generate_object_free_events can_force_early_return \
    can_get_owned_monitor_stack_depth_info can_get_constant_pool can_set_native_method_prefix \
    can_retransform_classes can_retransform_any_class can_generate_resource_exhaustion_heap_events \
    can_generate_resource_exhaustion_threads_events can_generate_early_vmstart can_generate_early_class_hook_events \
    can_generate_sampled_object_alloc_events can_support_virtual_threads";

/// What JVMTI is doing in a JVM.
#[derive(Debug, Clone, Default, Serialize)]
pub struct Agents {
    /// The agents, in the order of loading.
    pub agents: Vec<Agent>,
    /// Whether `agents` is the JVM's own list. Otherwise there may be more.
    pub has_all_agents: bool,
    /// The environments, unless a stripped JVM hides them.
    pub environments: Option<Vec<Environment>>,
    /// Whether the JVM posts each kind of event, unless a stripped JVM hides that.
    pub switches: Option<BTreeMap<&'static str, bool>>,
    /// The threads that may not run compiled code.
    pub interpreted_threads: Vec<InterpretedThread>,
}

/// A native or Java agent.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct Agent {
    /// The name or path of the library. For a Java agent it is `instrument`, and the options start with the jar.
    pub name: String,
    /// The options, where there are any and they are known.
    pub options: Option<String>,
}

/// An agent's connection to the JVM.
#[derive(Debug, Clone, Serialize)]
pub struct Environment {
    /// The address of the `jvmtiEnv`.
    pub address: Addr,
    /// The path of the library that holds the callbacks, if any is set.
    pub library: Option<String>,
    /// The capabilities that the agent has added.
    pub capabilities: Vec<&'static str>,
    /// The events that the agent has enabled, for all threads or for some.
    pub enabled: Vec<&'static str>,
    /// Those of them that are enabled for all threads.
    pub enabled_for_all_threads: Vec<&'static str>,
    /// The events that have a callback.
    pub callbacks: Vec<&'static str>,
    /// The events that fire, in all threads or in some.
    pub effective: Vec<&'static str>,
    /// The threads that have events of their own.
    pub threads: Vec<ThreadEvents>,
}

/// The events that an environment has enabled for one thread.
#[derive(Debug, Clone, Serialize)]
pub struct ThreadEvents {
    /// The thread's name.
    pub name: String,
    /// The events that are enabled for this thread in particular.
    pub enabled: Vec<&'static str>,
    /// Those of them that fire.
    pub effective: Vec<&'static str>,
}

/// A thread in interpreter-only mode.
#[derive(Debug, Clone, Serialize)]
pub struct InterpretedThread {
    /// The thread's name.
    pub name: String,
    /// The events that keep it there.
    pub events: Vec<&'static str>,
    /// The libraries that receive those events.
    pub libraries: Vec<String>,
}

/// What JVMTI keeps for a thread that has events.
struct ThreadState {
    name: String,
    entries: Vec<ThreadEntry>,
    is_interpreted: bool,
}

impl Agents {
    /// Reads all of it. What a stripped JVM hides is a gap.
    pub fn capture(jvm: &Jvm, options: &Options) -> Result<Report<Self>> {
        let switches: Vec<_> =
            jvmti::switches().filter_map(|(name, symbol)| Some((name, jvm.symbol(symbol)?))).collect();
        let mut report = jvm.capture(options, Need::Threads, |vm| {
            let values = switches.iter().map(|&(name, at)| Ok((name, vm.memory.u8(at)? != 0)));
            let values = vm.salvage(values.collect::<Read<_>>(), || "the event switches are lost".into());
            Ok(Self { switches: values.filter(|_| !switches.is_empty()), ..Self::read(vm) })
        })?;
        if !report.content.has_all_agents {
            // There is a gap for the list already, which covers a command line that cannot be read.
            report.content.add_visible_agents(jvm, &jvm.arguments().unwrap_or_default());
        }
        if switches.is_empty() {
            let environments = if report.content.environments.is_none() { "the JVMTI environments, " } else { "" };
            report.damage.push(Damage {
                description: format!(
                    "libjvm.so has no symbol table here, so {environments}the event switches, the options of agents \
                     that were attached later and the events of unmounted virtual threads are unknown"
                ),
            });
        }
        Ok(report)
    }

    /// Reads all but the switches. The interpreted platform threads are found in a stripped JVM too.
    pub(crate) fn read(vm: &Snapshot) -> Self {
        let lists: Vec<_> =
            jvmti::AGENT_LISTS.iter().filter_map(|list| Some((list, vm.jvm().symbol(list.symbol)?))).collect();
        let agents = lists.iter().map(|&(list, head)| listed_agents(vm, list, head)).collect::<Read<Vec<_>>>();
        let agents = vm.salvage(agents, || "the list of agents is lost".into()).filter(|_| !lists.is_empty());
        let mut report =
            Self { has_all_agents: agents.is_some(), agents: agents.unwrap_or_default().concat(), ..Self::default() };
        vm.salvage(report.read_environments(vm), || "the JVMTI environments are lost".into());
        report
    }

    fn read_environments(&mut self, vm: &Snapshot) -> Read<()> {
        let layout = Jvmti::resolve(vm.jvm().probe())?;
        let head = vm.jvm().symbol(jvmti::FIRST_ENVIRONMENT).map(|head| vm.memory.ptr(head)).transpose()?;
        if head == Some(Addr::NULL) {
            self.environments = Some(Vec::new());
            return Ok(());
        }
        let (mut states, mut known) = (Vec::new(), Vec::new());
        for_each_state(vm, layout, |state, thread, flag| {
            let entries = layout.entries(&vm.memory, state)?;
            // Each thread's state names every environment, which is the only way to them in a stripped JVM.
            if known.is_empty() {
                known.extend(entries.iter().rev().map(|entry| entry.environment).take(MAX_LISTED));
            }
            let is_interpreted = flag.unwrap_or_else(|| entries.iter().any(|entry| slows(entry.effective)));
            if is_interpreted || entries.iter().any(|entry| entry.enabled != Events::default()) {
                states.push(ThreadState { name: thread_name(vm, layout, state, thread)?, entries, is_interpreted });
            }
            Ok(())
        });
        let addresses = match head {
            Some(first) => vm.memory.list(first, jvmti::ENVIRONMENT_NEXT).take(MAX_LISTED).collect::<Read<_>>()?,
            None if known.is_empty() => return Ok(()),
            None => known,
        };
        let environments: Vec<Environment> = addresses
            .into_iter()
            .filter_map(|at| {
                vm.salvage(environment(vm, layout, at, &states), || "an environment is left out".into())?
            })
            .collect();
        let interpreted = states.iter().filter(|state| state.is_interpreted);
        self.interpreted_threads = interpreted.map(|state| state.explain(&environments)).collect();
        self.environments = Some(environments);
        Ok(())
    }

    /// Without the JVM's list, the command line and the mapped libraries still show agents.
    fn add_visible_agents(&mut self, jvm: &Jvm, arguments: &[String]) {
        self.agents = arguments.iter().filter_map(|argument| Agent::of_argument(argument)).collect();
        let memory = jvm.peek();
        for mapping in jvm.mappings().iter().filter(|mapping| mapping.may_start_image()) {
            let Ok(image) = Image::read(&memory, mapping.range.start) else { continue };
            let is_agent = image.dynamic_symbols(&memory).is_ok_and(|exports| {
                ["Agent_OnLoad", "Agent_OnAttach"].iter().any(|entry| exports.find(entry).is_some())
            });
            let file = mapping.file_name();
            let is_listed =
                |agent: &Agent| agent.name.rsplit('/').next() == Some(&file) || format!("lib{}.so", agent.name) == file;
            if is_agent && !self.agents.iter().any(is_listed) {
                self.agents.push(Agent { name: mapping.file_path().to_string_lossy().into_owned(), options: None });
            }
        }
    }
}

impl Agent {
    fn of_argument(argument: &str) -> Option<Self> {
        if let Some(options) = argument.strip_prefix("-javaagent:") {
            return Some(Self { name: "instrument".into(), options: Some(options.into()) });
        }
        let (rest, separator) = [("-agentlib:", '='), ("-agentpath:", '='), ("-Xrun", ':')]
            .into_iter()
            .find_map(|(prefix, separator)| Some((argument.strip_prefix(prefix)?, separator)))?;
        let (name, options) = rest.split_once(separator).map_or((rest, None), |(name, options)| (name, Some(options)));
        Some(Self { name: name.into(), options: options.map(str::to_owned) })
    }
}

impl ThreadState {
    fn explain(&self, environments: &[Environment]) -> InterpretedThread {
        let (mut all, mut libraries) = (Events::default(), Vec::new());
        for entry in self.entries.iter().filter(|entry| slows(entry.effective)) {
            all |= entry.effective;
            let environment = environments.iter().find(|environment| environment.address == entry.environment);
            libraries.extend(environment.and_then(|environment| environment.library.clone()));
        }
        libraries.sort();
        libraries.dedup();
        let mut events: Vec<_> = names(all).into_iter().filter(|name| INTERPRETER_EVENTS.contains(name)).collect();
        if events.is_empty() {
            // A request to be told of a frame's end holds the thread even while the event is disabled.
            events.push("FramePop");
        }
        InterpretedThread { name: self.name.clone(), events, libraries }
    }
}

fn names(events: Events) -> Vec<&'static str> {
    EVENTS.iter().filter(|(number, _)| events.has(*number)).map(|&(_, name)| name).collect()
}

fn slows(events: Events) -> bool {
    names(events).iter().any(|name| INTERPRETER_EVENTS.contains(name))
}

fn listed_agents(vm: &Snapshot, list: &AgentList, head: Addr) -> Read<Vec<Agent>> {
    /// The most of a name or of options that is kept, so that a damaged list cannot fill the memory.
    const MAX_TEXT: usize = 1 << 16;
    let text = |slot: Addr| vm.memory.c_string_at(slot).map(|text| text.chars().take(MAX_TEXT).collect::<String>());
    let agent = |at: Read<Addr>| {
        let at = at?;
        let options = vm.memory.ptr(at + list.options)?.non_null().map(|_| text(at + list.options)).transpose()?;
        Ok(Agent { name: text(at + list.name)?, options: options.filter(|options| !options.is_empty()) })
    };
    let mut agents =
        vm.memory.list(vm.memory.ptr(head)?, list.next).take(MAX_LISTED).map(agent).collect::<Read<Vec<_>>>()?;
    if list.is_newest_first {
        agents.reverse();
    }
    Ok(agents)
}

/// Visits each thread's state, with the platform thread that runs it and that thread's interpreter-only flag.
fn for_each_state<'s>(
    vm: &'s Snapshot<'s>,
    layout: Jvmti,
    mut visit: impl FnMut(Addr, Option<JavaThread<'s>>, Option<bool>) -> Read<()>,
) {
    let (lost, mut seen) = (|| "the events of a thread are lost".to_owned(), FxHashSet::default());
    for thread in vm.java_threads() {
        if let Some((state, flag)) = vm.salvage(layout.state_of(&vm.memory, thread.address), lost).flatten() {
            seen.insert(state);
            vm.salvage(visit(state, Some(thread), flag), lost);
        }
    }
    // Only the JVM's list has the unmounted virtual threads, and the carriers of the mounted ones.
    let Some(head) = layout.thread_object.and_then(|_| vm.jvm().symbol(jvmti::FIRST_THREAD_STATE)) else { return };
    let mut rest = || -> Read<()> {
        let Some(first) = vm.memory.ptr(head)?.non_null() else { return Ok(()) };
        for state in vm.memory.list(first, Jvmti::state_next(&vm.memory, first)?) {
            if !seen.contains(&state?) {
                visit(state?, None, None)?;
            }
        }
        Ok(())
    };
    vm.salvage(rest(), || "the events of some virtual threads are lost".into());
}

fn thread_name(vm: &Snapshot, layout: Jvmti, state: Addr, thread: Option<JavaThread>) -> Read<String> {
    let own = layout.thread_object.map(|field| vm.object_in(state, field)).transpose()?.flatten().map(ThreadObject);
    let named = |object: ThreadObject| {
        let name = object.name()?;
        Ok::<_, Fault>(if name.is_empty() { format!("#{}", object.id()?) } else { name })
    };
    match (own, thread.map(JavaThread::object).transpose()?.flatten()) {
        (Some(object), _) => named(object),
        (_, Some(object)) => named(object),
        _ => Ok("<no name yet>".into()),
    }
}

fn environment(vm: &Snapshot, layout: Jvmti, address: Addr, states: &[ThreadState]) -> Read<Option<Environment>> {
    let Some(fields) = layout.environment(&vm.memory, address)? else { return Ok(None) };
    let (mut enabled, mut effective, mut threads) = (fields.enabled, fields.effective, Vec::new());
    for state in states {
        let own = |entry: &&ThreadEntry| entry.environment == address && entry.enabled != Events::default();
        if let Some(entry) = state.entries.iter().find(own) {
            let firing = Events(entry.effective.0 & entry.enabled.0);
            enabled |= entry.enabled;
            effective |= firing;
            threads.push(ThreadEvents {
                name: state.name.clone(),
                enabled: names(entry.enabled),
                effective: names(firing),
            });
        }
    }
    let libraries = vm.libraries();
    let capabilities = CAPABILITIES.split(' ').enumerate().filter(|(bit, _)| fields.capabilities >> bit & 1 != 0);
    Ok(Some(Environment {
        address,
        library: fields.functions.iter().find_map(|function| libraries.path_of(function.non_null()?)),
        capabilities: capabilities.map(|(_, name)| name).collect(),
        enabled: names(enabled),
        enabled_for_all_threads: names(fields.enabled),
        callbacks: names(fields.callbacks),
        effective: names(effective),
        threads,
    }))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_spelling_of_an_agent_is_recognised() {
        let parsed = |argument| Agent::of_argument(argument).map(|agent| format!("{} {:?}", agent.name, agent.options));
        assert_eq!(parsed("-agentlib:jdwp=server=y").unwrap(), r#"jdwp Some("server=y")"#);
        assert_eq!(parsed("-Xrunjdwp:server=y").unwrap(), r#"jdwp Some("server=y")"#);
        assert_eq!(parsed("-agentpath:/a/b.so").unwrap(), "/a/b.so None");
        assert_eq!(parsed("-javaagent:a.jar=x").unwrap(), r#"instrument Some("a.jar=x")"#);
        assert_eq!(parsed("-Xmx1g"), None);
    }
}
