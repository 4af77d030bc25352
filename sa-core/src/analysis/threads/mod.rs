//! Thread dumps: every thread with its frames and locks, and the deadlocks among them.

mod class_init;
mod deadlock;
mod frames;
mod model;
mod native;
mod os;
mod owners;
mod platform;
mod virtual_threads;

pub use crate::native::NativeSymbol;
pub use crate::stack::{FoundBy, FrameKind};
pub use model::*;
pub(crate) use os::Clock;

use crate::Result;
use crate::heap::Heap;
use crate::layout::thread::ThreadList;
use crate::memory::{Addr, MemoryExt, Read};
use crate::reach::{Selection, jni_global_counts};
use crate::stack::Stacks;
use crate::vm::{Collection, Identity, Jvm, Need, Options, Report, Snapshot};
use frames::Places;
use rustc_hash::FxHashMap;

/// What a dump has besides the frames and the monitors of the platform threads.
#[derive(Debug, Clone, Copy, Default)]
pub struct Request {
    /// The `java.util.concurrent` locks that each thread owns. This walks the heap.
    pub synchronizers: bool,
    /// Native frames, and the threads that the JVM does not know.
    pub native_frames: bool,
    /// An entry for each virtual thread.
    pub virtual_threads: bool,
    /// Arguments and local variables.
    pub locals: bool,
}

/// The state of reading one dump.
struct Reader<'s> {
    vm: &'s Snapshot<'s>,
    stacks: Stacks<'s>,
    request: Request,
    places: Places,
}

impl<'s> Reader<'s> {
    fn new(vm: &'s Snapshot<'s>, request: Request) -> Read<Self> {
        Ok(Self { vm, stacks: Stacks::new(vm)?, request, places: Places::default() })
    }
}

impl ThreadDump {
    /// Reads the threads of a JVM.
    pub fn capture(jvm: &Jvm, options: &Options, request: Request) -> Result<Report<Self>> {
        let identity = jvm.identity()?;
        let need = if request.synchronizers { Need::Heap } else { Need::Threads };
        let mut report = jvm.capture(options, need, |vm| Self::read(vm, identity.clone(), request))?;
        report.content.complete(jvm, request);
        Ok(report)
    }

    /// The part that needs the JVM to hold still. [`Self::complete`] adds the rest.
    pub fn read(vm: &Snapshot, jvm: Identity, request: Request) -> Result<Self> {
        let mut reader = Reader::new(vm, request)?;
        let clock = os::Clock::of(vm.jvm());
        let java_threads = vm.java_threads();
        let mut threads: Vec<Thread> =
            java_threads.iter().filter_map(|&thread| reader.platform_thread(thread, &clock)).collect();
        let mut unmounted = reader.unmounted_threads(&java_threads, &threads)?;
        reader.name_owners(&java_threads, &mut threads, &mut unmounted);
        if request.synchronizers {
            let mut owned = vm.salvage(owned_synchronizers(vm), || "the ownable synchronizers are lost".into());
            let mut assign = |thread: &mut Thread| {
                thread.synchronizers = owned
                    .as_mut()
                    .map(|owned| thread.object.and_then(|object| owned.remove(&object)).unwrap_or_default())
            };
            for thread in threads.iter_mut().chain(&mut unmounted) {
                assign(thread);
                thread.mounted.as_deref_mut().into_iter().for_each(&mut assign);
            }
        }
        if vm.collection() == Collection::Compacting {
            vm.damage("the JVM was in a full collection or one of unknown kind: the frames are right, but thread names and lock objects may be stale");
        }
        let properties = vm.system_properties().unwrap_or_default();
        let counts = vm.salvage(jni_global_counts(vm), || "the JNI references are not counted".into());
        Ok(Self {
            jvm,
            mode: properties.into_iter().find(|(name, _)| name == "java.vm.info").map(|(_, mode)| mode),
            unix_millis: clock.unix_millis,
            thread_list: if let ThreadList::Array { list, .. } = vm.layout.thread.list {
                vm.memory.ptr(list).ok()
            } else {
                None
            },
            vm_threads: reader.other_threads(&java_threads, &clock),
            threads,
            virtual_threads: unmounted,
            jni_global_references: counts.map(|(strong, _)| strong),
            jni_weak_references: counts.map(|(_, weak)| weak),
            deadlocks: Vec::new(),
        })
    }

    /// Adds what can be had once the JVM runs again: what the kernel knows, native names, and the deadlocks.
    pub fn complete(&mut self, jvm: &Jvm, request: Request) {
        os::complete(self, jvm, request);
        if request.native_frames {
            native::name_frames(self, jvm);
        }
        self.deadlocks = deadlock::find(self);
        let mounted = self.threads.iter().filter_map(|carrier| carrier.mounted.as_deref().cloned());
        if request.virtual_threads {
            self.virtual_threads.extend(mounted);
            self.virtual_threads.sort_by_cached_key(|thread| thread.id);
        } else {
            self.virtual_threads.clear();
        }
    }

    /// The platform threads, the virtual threads that they carry, and the unmounted ones. Each comes once.
    pub fn java_threads(&self) -> impl Iterator<Item = &Thread> {
        let platform = self.threads.iter().flat_map(|thread| std::iter::once(thread).chain(thread.mounted.as_deref()));
        platform.chain(self.virtual_threads.iter().filter(|thread| thread.carrier.is_none()))
    }
}

/// The `java.util.concurrent` locks of each `Thread` object. Threads keep no list of them.
fn owned_synchronizers(vm: &Snapshot) -> Result<FxHashMap<Addr, Vec<ObjectName>>> {
    let mut owned = FxHashMap::<Addr, Vec<ObjectName>>::default();
    let Some(base) = vm.boot_class("java/util/concurrent/locks/AbstractOwnableSynchronizer") else { return Ok(owned) };
    let family = base.family()?;
    for lock in Heap::new(vm)?.instances(Selection::All, usize::MAX, |class| Ok(family.contains(&class.address)))? {
        let entry = || -> Read<_> {
            lock.reference("exclusiveOwnerThread")?.map(|owner| Ok((owner.address, ObjectName::of(lock)?))).transpose()
        };
        vm.salvage(entry(), || "a synchronizer is lost".into())
            .flatten()
            .into_iter()
            .for_each(|(owner, lock)| owned.entry(owner).or_default().push(lock));
    }
    Ok(owned)
}
