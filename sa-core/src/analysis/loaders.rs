//! Class loaders, and the tree of classes.

use crate::Result;
use crate::layout::class::ACCESSOR_TARGET;
use crate::memory::{Addr, MemoryExt, Read};
use crate::vm::{Class, Jvm, LoaderData, Need, Options, Report};
use rustc_hash::FxHashMap;
use serde::Serialize;
use std::sync::Arc;

/// The class loaders of a JVM.
#[derive(Debug, Clone, Serialize)]
pub struct Loaders {
    /// The loaders that the JVM has data for, the boot loader first.
    pub loaders: Vec<Loader>,
}

/// A number of classes and the size of their metadata.
#[derive(Debug, Clone, Copy, Default, Serialize)]
pub struct ClassTally {
    /// The number of classes, array types included.
    pub classes: u64,
    /// The bytes of the classes, their constant pools and their methods. The JVM's own figure adds profiles,
    /// annotations and the unused ends of its chunks, which it does not export.
    pub bytes: u64,
}

/// One class loader.
#[derive(Debug, Clone, Default, Serialize)]
pub struct Loader {
    /// The `ClassLoader` object, which the boot loader does not have.
    pub object: Option<Addr>,
    /// The JVM's `ClassLoaderData`. A parent that has never been asked for a class has none.
    pub data: Option<Addr>,
    /// The parent's object, unless that is the boot loader.
    pub parent: Option<Addr>,
    /// The address of the loader's class, by which the JVM's own table names a loader.
    pub class_address: Option<Addr>,
    /// The loader's class.
    pub class: Option<Arc<str>>,
    /// The name that the program gave the loader.
    pub name: Option<String>,
    /// The classes that it has defined.
    #[serde(flatten)]
    pub defined: ClassTally,
    /// Its hidden or anonymous classes that can be unloaded alone.
    pub hidden: ClassTally,
    /// The names of all those classes, if they were asked for.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub class_names: Vec<Arc<str>>,
}

impl Loaders {
    /// Reads the loaders, with or without the names of their classes.
    pub fn capture(jvm: &Jvm, options: &Options, with_names: bool) -> Result<Report<Self>> {
        jvm.capture(options, Need::Threads, |vm| {
            let mut list = List::default();
            for data in vm.loaders().rev() {
                vm.salvage(list.add(data, with_names), || {
                    format!("the class loader at {:?} is incomplete", data.address)
                });
            }
            Ok(Self { loaders: list.loaders })
        })
    }
}

#[derive(Default)]
struct List {
    loaders: Vec<Loader>,
    by_object: FxHashMap<Option<Addr>, usize>,
}

impl List {
    fn add(&mut self, data: LoaderData, with_names: bool) -> Read<()> {
        let object = data.object()?;
        if object.is_none() && self.loaders.is_empty() {
            self.by_object.insert(None, 0);
            self.loaders.push(Loader::default());
        }
        let mut unknown = Vec::new();
        for loader in object.into_iter().flat_map(|object| object.linked_by("parent")).take_while(|loader| {
            !loader.as_ref().is_ok_and(|loader| self.by_object.contains_key(&Some(loader.address)))
        }) {
            unknown.push(loader?);
        }
        for loader in unknown.into_iter().rev() {
            // From JDK 9 `ClassLoader` itself has the field. Before, one of that name belongs to a subclass.
            let name = if loader.vm.layout.style.modules { loader.string("name")? } else { None };
            let parent = loader.reference("parent")?.map(|parent| parent.address);
            self.loaders.push(Loader {
                object: Some(loader.address),
                parent,
                class_address: Some(loader.class()?.address),
                class: Some(loader.class()?.name()?),
                name,
                ..Loader::default()
            });
            self.by_object.insert(Some(loader.address), self.loaders.len() - 1);
        }
        let Some(&index) = self.by_object.get(&object.map(|object| object.address)) else { return Ok(()) };
        let (loader, is_hidden) = (&mut self.loaders[index], data.is_for_one_class()?);
        loader.data = loader.data.or((!is_hidden).then_some(data.address));
        for class in data.classes() {
            let tally = if is_hidden { &mut loader.hidden } else { &mut loader.defined };
            tally.classes += 1;
            // A class that is still being parsed has no size yet.
            tally.bytes += metadata_bytes(class).unwrap_or(0);
            loader.class_names.extend(with_names.then(|| class.name().ok()).flatten());
        }
        Ok(())
    }
}

fn metadata_bytes(class: Class) -> Read<u64> {
    let (layout, memory) = (&class.vm.layout.class, class.vm.memory());
    let count = |at: Addr| memory.u32(at).map(u64::from);
    if class.is_array()? {
        return Ok(layout.array_class_size);
    }
    let table_words = count(class.address + layout.virtual_table_words)?
        + count(class.address + layout.interface_table_words)?
        + count(class.address + layout.reference_map_length)?;
    // Each constant has a slot and a tag.
    let pool = layout.constant_pool_size + 9 * count(class.constants()? + layout.pool_length)?;
    let methods = class
        .methods()?
        .into_iter()
        .map(|method| Ok(method.layout().size + 8 * count(method.body + method.layout().words)?));
    Ok(layout.instance_class_size + 8 * table_words + pool + methods.sum::<Read<u64>>()?)
}

/// All loaded classes that are not array types.
#[derive(Debug, Clone, Serialize)]
pub struct Hierarchy {
    /// The classes, in the order of the loaders' lists.
    pub classes: Vec<HierarchyClass>,
}

/// One class, with its relatives as indexes into the list of all.
#[derive(Debug, Clone, Serialize)]
#[allow(missing_docs)]
pub struct HierarchyClass {
    pub name: Arc<str>,
    /// The JVM's `ClassLoaderData`, unless the loader is the boot loader.
    pub loader: Option<Addr>,
    pub is_interface: bool,
    pub superclass: Option<usize>,
    pub interfaces: Vec<usize>,
    /// The method that a generated accessor of reflection calls.
    pub invokes: Option<String>,
}

fn accessor_target(class: Class) -> Option<String> {
    let vm = class.vm;
    (vm.layout.style.accessor_targets && class.name().ok()?.starts_with("jdk.internal.reflect.Generated"))
        .then_some(())?;
    let [owner, name, descriptor] = ACCESSOR_TARGET.map(|index| vm.symbol(vm.pool_symbol(class.constants()?, index)?));
    Some(format!("{}::{} {}", owner.ok()?, name.ok()?, descriptor.ok()?))
}

impl Hierarchy {
    /// Reads all classes.
    pub fn capture(jvm: &Jvm, options: &Options) -> Result<Report<Self>> {
        jvm.capture(options, Need::Threads, |vm| {
            let classes: Vec<Class> = vm
                .classes()
                .filter(|class| class.is_array() == Ok(false) && class.mirror().is_ok_and(|mirror| mirror.is_some()))
                .collect();
            let indexes: FxHashMap<Addr, usize> =
                classes.iter().enumerate().map(|(index, class)| (class.address, index)).collect();
            let index_of = |class: Class| indexes.get(&class.address).copied();
            let describe = |class: &Class| {
                let loader = class.loader()?;
                Ok(HierarchyClass {
                    name: class.name()?,
                    loader: loader.object()?.map(|_| loader.address),
                    is_interface: class.is_interface()?,
                    invokes: accessor_target(*class),
                    superclass: class.superclass()?.and_then(index_of),
                    interfaces: class.interfaces()?.into_iter().filter_map(index_of).collect(),
                })
            };
            Ok(Self { classes: classes.iter().map(describe).collect::<Read<_>>()? })
        })
    }
}
