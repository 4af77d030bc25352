//! Virtual threads, of which the JVM itself keeps no list and exports nothing.

use super::{Stacks, Step};
use crate::memory::{Fault, Read};
use crate::vm::{Class, Object, Snapshot, ThreadObject};
use rustc_hash::FxHashSet;

/// A bit that a debugger adds to a state.
const SUSPENDED: i64 = 1 << 8;

/// What a virtual thread is doing.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum VirtualState {
    New,
    /// It waits for a carrier.
    Runnable,
    /// It is on a carrier, or on its way on or off.
    Running,
    Parked {
        is_timed: bool,
        is_pinned: bool,
    },
    Blocked,
    Waiting {
        is_timed: bool,
    },
    Terminated,
}

/// The virtual threads of one snapshot.
pub struct VirtualThreads<'s> {
    vm: &'s Snapshot<'s>,
    /// `java.lang.VirtualThread`.
    pub class: Class<'s>,
    states: Vec<(i64, VirtualState)>,
}

impl<'s> VirtualThreads<'s> {
    /// `None` if the program has never made a virtual thread.
    pub fn find(vm: &'s Snapshot<'s>) -> Read<Option<Self>> {
        if vm.layout.thread.virtual_thread.is_none() {
            return Ok(None);
        }
        let mut class = vm.well_known(vm.layout.class.thread_class)?;
        for name in ["java/lang/BaseVirtualThread", "java/lang/VirtualThread"] {
            let Some(subclass) = class.subclasses()?.into_iter().find(|subclass| subclass.has_name(name)) else {
                return Ok(None);
            };
            class = subclass;
        }
        let Some(mirror) = class.mirror()?.filter(|_| class.is_initialized() == Ok(true)) else { return Ok(None) };
        // The numbers change between releases, and the class's constants name them.
        let mut states = Vec::new();
        for field in class.fields()?.iter().filter(|field| field.is_static() && field.kind() == b'I') {
            let (is_timed, name) =
                field.name.strip_prefix("TIMED_").map_or((false, field.name.as_str()), |name| (true, name));
            let state = match name {
                "NEW" => VirtualState::New,
                "STARTED" | "RUNNABLE" | "UNPARKED" | "YIELDED" => VirtualState::Runnable,
                "RUNNING" | "PARKING" | "YIELDING" | "BLOCKING" | "WAITING" => VirtualState::Running,
                "PARKED" | "PINNED" => VirtualState::Parked { is_timed, is_pinned: name == "PINNED" },
                "BLOCKED" | "UNBLOCKED" => VirtualState::Blocked,
                "WAIT" => VirtualState::Waiting { is_timed },
                "TERMINATED" => VirtualState::Terminated,
                _ => continue,
            };
            states.extend(mirror.value_of(field)?.integer().map(|number| (number, state)));
        }
        Ok(Some(Self { vm, class, states }))
    }

    /// What `thread` is doing.
    pub fn state(&self, thread: ThreadObject) -> Read<VirtualState> {
        let number = thread.0.integer("state")? & !SUSPENDED;
        self.states
            .iter()
            .find(|(known, _)| *known == number)
            .map(|&(_, state)| state)
            .ok_or(Fault::Invalid(thread.0.address, "virtual thread"))
    }

    /// Up to about `limit` threads from the JDK's thread containers, and whether those are all there are.
    pub fn tracked(&self, platform_threads: &[ThreadObject<'s>], limit: usize) -> Read<(Vec<ThreadObject<'s>>, bool)> {
        let static_object = |class: &str, field: &'static str| {
            Ok::<_, Fault>(
                self.vm
                    .boot_class(class)
                    .map(|class| class.static_value(field))
                    .transpose()?
                    .and_then(|value| value.object()),
            )
        };
        let elements = |set: Option<Object<'s>>| -> Read<Vec<Object<'s>>> {
            let all = set.map_or(Ok(None), Object::collection_elements)?.into_iter().flatten();
            all.take(limit).filter_map(Result::transpose).collect()
        };
        let root = static_object("jdk/internal/vm/ThreadContainers$RootContainer$TrackingRootContainer", "VTHREADS")
            .unwrap_or(None);
        let mut threads: Vec<Object> = elements(root)?;
        let registered = elements(static_object("jdk/internal/vm/ThreadContainers", "CONTAINER_REGISTRY")?)?
            .into_iter()
            .map(|weak| weak.reference("referent"));
        let mut containers: Vec<Object> = registered.filter_map(Result::transpose).collect::<Read<_>>()?;
        // The container of a structured scope is known only to the thread that owns it.
        let mut owners: Vec<Object> = platform_threads.iter().map(|thread| thread.0).collect();
        let (mut seen, mut examined) = (FxHashSet::default(), 0);
        while threads.len() < limit {
            if let Some(container) = containers.pop() {
                let holder = if container.has("flock")? { container.reference("flock")? } else { Some(container) };
                for (holder, name) in
                    holder.into_iter().flat_map(|holder| [(holder, "threads"), (holder, "virtualThreads")])
                {
                    if holder.has(name)? && seen.insert((holder.address, name)) {
                        threads.extend(elements(holder.reference(name)?)?);
                    }
                }
            } else if let Some(owner) =
                owners.pop().or_else(|| threads.get(examined).copied().inspect(|_| examined += 1))
            {
                for scope in
                    owner.reference("headStackableScopes")?.into_iter().flat_map(|head| head.linked_by("previous"))
                {
                    containers.push(scope?);
                }
            } else {
                break;
            }
        }
        let is_complete = root.is_some() && threads.len() < limit;
        threads.sort_unstable_by_key(|thread| thread.address);
        threads.retain(|thread| thread.class() == Ok(self.class));
        Ok((threads.into_iter().map(ThreadObject).collect(), is_complete))
    }
}

impl<'s> Stacks<'s> {
    /// The frames of a virtual thread that is on no carrier, the newest first.
    pub fn walk_unmounted(&self, thread: ThreadObject<'s>) -> Vec<Step<'s>> {
        let mut steps = Vec::new();
        let outcome = thread.0.class().and_then(Class::fields).and_then(|fields| {
            // `Thread` declares a `cont` too, which only a carrier uses.
            let own = fields.iter().find(|field| field.name == "cont").ok_or(Fault::Missing("cont"))?;
            thread.0.value_of(own)?.object().map_or(Ok(()), |continuation| self.follow_chunks(continuation, &mut steps))
        });
        steps.extend(outcome.err().map(Step::Gap));
        steps
    }
}
