//! The command sets `VirtualMachine`, `EventRequest` and `ModuleReference`.

use super::Debuggee;
use super::classes::{signature, status};
use super::packet::{Answer, Code, Input, Reply, require};
use super::values::id_of;
use crate::heap::{Counts, Tally};
use crate::memory::{Addr, Read};
use crate::reach::Selection;
use crate::vm::Object;
use rustc_hash::FxHashMap;
use std::collections::BTreeSet;

const OLD_CAPABILITIES: usize = 7;
const NEW_CAPABILITIES: usize = 32;

impl<'s> Debuggee<'s> {
    pub(super) fn virtual_machine(&self, number: u8, input: &mut Input, reply: &mut Reply) -> Answer {
        match number {
            // Version
            1 => self.version(reply),
            // ClassesBySignature
            2 => reply.list(self.classes.with_signature(&input.string()?), |reply, class| {
                reply.class(class)?.int(status(class)?).done()
            }),
            // AllClasses, AllClassesWithGeneric
            3 | 20 => reply.list(self.classes.prepared(), |reply, class| {
                reply.class(class)?.string(&signature(class)?);
                if number == 20 {
                    reply.string(&class.generic_signature()?.unwrap_or_default());
                }
                reply.int(status(class)?).done()
            }),
            // AllThreads
            4 => reply.ids(self.threads.objects().map(|thread| thread.0.address.0)),
            // TopLevelThreadGroups
            5 => reply.ids(self.threads.top_groups()),
            // Dispose, Suspend, DisposeObjects, HoldEvents, ReleaseEvents and SetDefaultStratum have nothing to do,
            // since nothing runs and ids cost nothing.
            6 | 8 | 14 | 15 | 16 | 19 => Ok(()),
            // IDSizes, of fields, methods, objects, types and frames
            7 => reply.int(8).int(8).int(8).int(8).int(8).done(),
            // Capabilities
            12 => reply.bytes(&self.capabilities()[..OLD_CAPABILITIES]).done(),
            // ClassPaths
            13 => {
                reply.string(&self.property("user.dir")?);
                ["java.class.path", "sun.boot.class.path"].into_iter().try_for_each(|name| {
                    let paths = self.property(name)?;
                    reply
                        .list(paths.split(':').filter(|path| !path.is_empty()), |reply, path| reply.string(path).done())
                })
            }
            // CapabilitiesNew
            17 => reply.bytes(&self.capabilities()).done(),
            // InstanceCounts
            21 => reply.list(0..input.count()?, |reply, _| {
                let count = self.instance_counts()?.get(&Addr(input.id()?));
                reply.long(count.map_or(0, |&count| count as i64)).done()
            }),
            // AllModules
            22 if self.vm.layout.style.modules => reply.ids(self.modules()?),
            _ => Err(Code::NotImplemented.into()),
        }
    }

    fn property(&self, name: &str) -> Read<String> {
        let properties = self.vm.system_properties()?;
        Ok(properties.into_iter().find(|(key, _)| key == name).map(|(_, value)| value).unwrap_or_default())
    }

    fn version(&self, reply: &mut Reply) -> Answer {
        let jvm = self.vm.jvm().identity()?;
        // Debuggers choose their commands by this number.
        let (major, minor) = self.layout.protocol;
        let version = self.property("java.version").ok().filter(|version| !version.is_empty());
        reply.string(&format!("rsa, a read-only JDWP back end, on {} {}", jvm.name, jvm.version));
        reply.int(major).int(minor).string(&version.unwrap_or(jvm.version)).string(&jvm.name).done()
    }

    /// A byte for each capability, in the order of `CapabilitiesNew`.
    fn capabilities(&self) -> [u8; NEW_CAPABILITIES] {
        std::array::from_fn(|index| match index {
            // canGetSyntheticAttribute, canGetOwnedMonitorInfo, canGetCurrentContendedMonitor, canGetMonitorInfo,
            // canSetDefaultStratum, canGetMonitorFrameInfo
            3..=6 | 14 | 17 => true,
            // canGetSourceDebugExtension
            12 => self.layout.source_debug_extension.is_some(),
            // canGetInstanceInfo
            15 => self.has_heap(),
            _ => false,
        })
        .map(u8::from)
    }

    /// The number of live instances of each class. One pass counts them all.
    fn instance_counts(&self) -> Answer<&FxHashMap<Addr, u64>> {
        if let Some(counts) = self.instance_counts.get() {
            return Ok(counts);
        }
        let heap = self.heap()?;
        let class_count = heap.classes().len();
        let (_, workers) = heap.count(Selection::Live, || Counts::new(class_count))?;
        let total = |number| Counts::total(workers.iter(), number).into_iter().sum::<Tally>().instances;
        let counts = heap.classes().enumerate().map(|(number, class)| (class.address, total(number)));
        Ok(self.instance_counts.get_or_init(|| counts.collect()))
    }

    /// The modules of the boot layer, of every loaded class, and the unnamed one of every loader.
    fn modules(&self) -> Read<BTreeSet<u64>> {
        let boot_layer = self.vm.well_known(self.vm.layout.class.system_class)?.static_value("bootLayer")?.object();
        let by_name = boot_layer.map(|layer| layer.reference("nameToModule")).transpose()?.flatten();
        let entries = by_name.map_or(Ok(None), |map| map.map_entries())?.into_iter().flatten();
        let entries = entries.collect::<Read<Vec<_>>>()?;
        let mut modules: Vec<Object> = entries.into_iter().filter_map(|(_, module)| module).collect();
        for class in self.classes.prepared() {
            modules.extend(class.mirror()?.map(|mirror| mirror.reference("module")).transpose()?.flatten());
        }
        for loader in self.vm.loaders() {
            modules.extend(loader.object()?.map(|loader| loader.reference("unnamedModule")).transpose()?.flatten());
        }
        Ok(modules.into_iter().map(|module| module.address.0).collect())
    }

    pub(super) fn module_reference(&self, number: u8, input: &mut Input, reply: &mut Reply) -> Answer {
        let module = self.instance_of(input.id()?, "java/lang/Module", Code::InvalidModule)?;
        match number {
            // Name
            1 => reply.string(&module.string("name")?.unwrap_or_default()).done(),
            // ClassLoader
            2 => reply.id(id_of(module.reference("loader")?)).done(),
            _ => Err(Code::NotImplemented.into()),
        }
    }

    /// Debuggers ask for events as soon as they attach, so requests are accepted, though none can ever fire.
    pub(super) fn event_request(&self, number: u8, input: &mut Input, reply: &mut Reply) -> Answer {
        match number {
            // Set
            1 => {
                require(matches!(input.byte()?, 1..=10 | 20 | 21 | 30 | 40..=46 | 90 | 99), Code::InvalidEventType)?;
                self.last_event_request.update(|last| last % i32::MAX + 1);
                reply.int(self.last_event_request.get()).done()
            }
            // Clear, ClearAllBreakpoints
            2 | 3 => Ok(()),
            _ => Err(Code::NotImplemented.into()),
        }
    }
}
