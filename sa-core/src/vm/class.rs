use super::{Method, Object, Shape, Snapshot};
use crate::layout::class::{ARRAY_POINTER_DATA, Classes};
use crate::memory::{Addr, Fault, MemoryExt, Read, chain, ensure};
use rustc_hash::FxHashSet;
use std::rc::Rc;
use std::sync::Arc;

/// A hidden class's name ends in an address, which is shorter if the class comes from the archive.
const MIN_HIDDEN_DIGITS: usize = 8;
const ACC_INTERFACE: u16 = 0x200;
/// Deeper than any real hierarchy, since the JVM links superclasses by recursion.
const MAX_SUPERCLASSES: usize = 10_000;

/// A loaded class or array type.
#[derive(Clone, Copy)]
pub struct Class<'s> {
    pub(crate) vm: &'s Snapshot<'s>,
    /// The address of the JVM's `Klass`.
    pub address: Addr,
}

/// What the JVM keeps for a class loader, or for one hidden class.
#[derive(Clone, Copy)]
pub struct LoaderData<'s> {
    vm: &'s Snapshot<'s>,
    /// The address of the JVM's `ClassLoaderData`.
    pub address: Addr,
}

/// A named module.
#[derive(Debug, Clone, PartialEq, Eq, Hash, serde::Serialize)]
#[allow(missing_docs)]
pub struct Module {
    pub name: String,
    pub version: Option<String>,
}

impl std::fmt::Display for Module {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str(&self.name)?;
        self.version.as_ref().map_or(Ok(()), |version| write!(f, "@{version}"))
    }
}

impl<'s> Snapshot<'s> {
    /// The class whose `Klass` is at `address`.
    pub(crate) fn class_at(&'s self, address: Addr) -> Class<'s> {
        Class { vm: self, address }
    }

    /// Every loader's data, the newest first. A list that cannot be followed is recorded as a gap.
    pub(crate) fn loaders(&'s self) -> impl DoubleEndedIterator<Item = LoaderData<'s>> {
        let known = self.caches.borrow().loaders.clone();
        let addresses = known.unwrap_or_else(|| self.visit_loaders(|_| ()));
        (0..addresses.len()).map(move |index| LoaderData { vm: self, address: addresses[index] })
    }

    /// Follows the list and remembers it. Each loader is visited while its memory is in the cache.
    pub(crate) fn visit_loaders(&'s self, mut visit: impl FnMut(LoaderData<'s>)) -> Rc<[Addr]> {
        let layout = &self.layout.class;
        let first = self.salvage(self.memory.ptr(layout.first_loader), || "the class loaders are lost".into());
        let addresses: Rc<[Addr]> = (self.memory.list(first.unwrap_or_default(), layout.loader_next))
            .filter_map(|loader| self.salvage(loader, || "some class loaders are lost".into()))
            .inspect(|&address| visit(LoaderData { vm: self, address }))
            .collect();
        self.caches.borrow_mut().loaders.insert(addresses).clone()
    }

    pub(crate) fn loader_at(&'s self, address: Addr) -> LoaderData<'s> {
        LoaderData { vm: self, address }
    }

    /// Every loaded class, with array types and hidden classes.
    pub fn classes(&'s self) -> impl Iterator<Item = Class<'s>> {
        self.loaders().flat_map(LoaderData::classes)
    }

    /// The JDK's own class of this name, which is written with slashes, if it has been loaded.
    pub fn boot_class(&'s self, name: &str) -> Option<Class<'s>> {
        // The boot loader is the oldest.
        self.loaders().next_back()?.classes().find(|class| class.has_name(name))
    }

    /// The system properties, in the order of their table.
    pub fn system_properties(&'s self) -> Read<Vec<(String, String)>> {
        let properties = self.well_known(self.layout.class.system_class)?.static_value("props")?.object();
        let entries =
            properties.map_or(Ok(None), Object::map_entries)?.into_iter().flatten().collect::<Read<Vec<_>>>()?;
        // `Properties` is a map of objects, and only strings count as properties.
        let strings = entries
            .into_iter()
            .filter_map(|(key, value)| key.zip(value))
            .filter(|(key, value)| key.is_string() == Ok(true) && value.is_string() == Ok(true));
        strings.map(|(key, value)| Ok((key.text()?, value.text()?))).collect()
    }

    pub(crate) fn well_known(&'s self, variable: Addr) -> Read<Class<'s>> {
        self.memory.ptr(variable).map(|address| self.class_at(address))
    }

    /// The symbol at `index` of the constant pool at `pool`.
    pub(crate) fn pool_symbol(&self, pool: Addr, index: u32) -> Read<Addr> {
        let layout = &self.layout.class;
        ensure(index != 0 && index < self.memory.u32(pool + layout.pool_length)?, pool, "constant pool index")?;
        self.memory.ptr(pool + layout.constant_pool_size + 8 * u64::from(index))
    }

    /// The elements of the JVM's `Array<T*>` that `slot` points at.
    pub(crate) fn pointer_array(&self, slot: Addr) -> Read<Vec<Addr>> {
        let Some(array) = self.memory.ptr(slot)?.non_null() else { return Ok(Vec::new()) };
        let length = self.memory.u32(array)?;
        ensure(length <= u32::from(u16::MAX), array, "array")?;
        self.memory.ptrs(array + ARRAY_POINTER_DATA, length.into())
    }
}

impl<'s> LoaderData<'s> {
    /// The classes that the loader has defined. A list that cannot be followed is recorded as a gap.
    pub fn classes(self) -> impl Iterator<Item = Class<'s>> {
        self.first_class().into_iter().flat_map(Class::and_later_in_loader)
    }

    pub(crate) fn first_class(self) -> Option<Class<'s>> {
        let first = self.vm.memory.ptr(self.address + self.vm.layout.class.loader_classes);
        Some(self.vm.class_at(self.vm.salvage(first, || "some classes are lost".into())?.non_null()?))
    }

    /// The `ClassLoader`, which the boot loader does not have.
    pub fn object(self) -> Read<Option<Object<'s>>> {
        self.vm.object_in(self.address, self.vm.layout.class.loader_object)
    }

    /// Whether this exists only so that one hidden or anonymous class can be unloaded alone.
    pub fn is_for_one_class(self) -> Read<bool> {
        Ok(self.vm.memory.u8(self.address + self.vm.layout.class.loader_is_for_one_class)? != 0)
    }
}

impl PartialEq for Class<'_> {
    fn eq(&self, other: &Self) -> bool {
        self.address == other.address
    }
}

impl<'s> Class<'s> {
    pub(super) fn layout(self) -> &'s Classes {
        &self.vm.layout.class
    }

    pub(crate) fn pointer(self, offset: u64) -> Read<Addr> {
        self.vm.memory.ptr(self.address + offset)
    }

    /// This class and those that follow it in its loader's list.
    pub(crate) fn and_later_in_loader(self) -> impl Iterator<Item = Self> {
        let vm = self.vm;
        let addresses = vm.memory.list(self.address, self.layout().next_in_loader);
        addresses.filter_map(|class| vm.salvage(class, || "some classes are lost".into())).map(|at| vm.class_at(at))
    }

    /// The name as a class file has it, such as `java/lang/String` or `[I`, in modified UTF-8.
    pub(crate) fn symbol(self) -> Read<Vec<u8>> {
        self.vm.symbol_bytes(self.pointer(self.layout().name)?)
    }

    /// Whether the name, written with slashes, is `name`.
    pub(crate) fn has_name(self, name: &str) -> bool {
        self.symbol().is_ok_and(|symbol| symbol == name.as_bytes())
    }

    /// The name as the JVM's tools print it, such as `java.lang.String` or `A$$Lambda/0x000000008c040840`.
    pub fn name(self) -> Read<Arc<str>> {
        if let Some(name) = self.vm.caches.borrow().class_names.get(&self.address) {
            return Ok(name.clone());
        }
        let shape = self.shape()?;
        let mut name = self.vm.symbol(self.pointer(self.layout().name)?)?.replace('/', ".");
        if let Some((stem, digits)) = name.trim_end_matches(';').rsplit_once("+0x")
            && digits.len() >= MIN_HIDDEN_DIGITS
            && digits.bytes().all(|digit| digit.is_ascii_hexdigit())
        {
            name.replace_range(stem.len()..=stem.len(), "/");
        }
        if let (Some(anonymous), Shape::Instance { .. }) = (self.layout().anonymous, shape)
            && self.vm.memory.u16(self.address + anonymous.flags)? & anonymous.mask != 0
        {
            // A hash that does not exist yet would have to be written, which a reader cannot do.
            let hash = || Some(self.mirror().ok()??.identity_hash().ok()??.to_string());
            name.extend(
                if anonymous.uses_hash { hash() } else { Some(self.address.to_string()) }
                    .map(|suffix| format!("/{suffix}")),
            );
        }
        let name: Arc<str> = name.into();
        self.vm.caches.borrow_mut().class_names.insert(self.address, name.clone());
        Ok(name)
    }

    /// The size and kind of the class's objects.
    pub(crate) fn shape(self) -> Read<Shape> {
        Shape::decode(self.vm.memory.i32(self.address + self.layout().layout_helper)?)
            .ok_or(Fault::Invalid(self.address, "class"))
    }

    /// Whether this is an array type.
    pub fn is_array(self) -> Read<bool> {
        Ok(matches!(self.shape()?, Shape::Array { .. }))
    }

    /// The superclass. An array's is `Object` or the array of its element's superclass.
    pub fn superclass(self) -> Read<Option<Self>> {
        Ok(self.pointer(self.layout().superclass)?.non_null().map(|address| self.vm.class_at(address)))
    }

    /// This class and its superclasses, from here up to `Object`.
    pub fn lineage(self) -> Read<Vec<Self>> {
        let classes = chain(self.address, |class| self.vm.class_at(class).pointer(self.layout().superclass));
        classes.take(MAX_SUPERCLASSES).map(|address| Ok(self.vm.class_at(address?))).collect()
    }

    /// The direct subclasses.
    pub(crate) fn subclasses(self) -> Read<Vec<Self>> {
        let siblings = self.vm.memory.list(self.pointer(self.layout().first_subclass)?, self.layout().next_sibling);
        siblings.map(|address| Ok(self.vm.class_at(address?))).collect()
    }

    /// Whether this class or a superclass declares `interface`, or an interface that extends it.
    pub fn implements(self, interface: Self) -> Read<bool> {
        let (mut seen, mut pending) = (FxHashSet::default(), self.lineage()?);
        while let Some(class) = pending.pop() {
            pending.extend(class.interfaces()?.into_iter().filter(|declared| seen.insert(declared.address)));
        }
        Ok(seen.contains(&interface.address))
    }

    /// The addresses of this class and of all that extend it.
    pub(crate) fn family(self) -> Read<FxHashSet<Addr>> {
        let (mut family, mut pending) = (FxHashSet::default(), vec![self]);
        while let Some(class) = pending.pop() {
            if family.insert(class.address) {
                pending.extend(class.subclasses()?);
            }
        }
        Ok(family)
    }

    /// Whether this class or a superclass has this name, which is written with slashes.
    pub fn extends(self, name: &str) -> Read<bool> {
        Ok(self.lineage()?.into_iter().any(|class| class.has_name(name)))
    }

    /// The interfaces that the class itself declares.
    pub fn interfaces(self) -> Read<Vec<Self>> {
        let addresses = if self.is_array()? {
            Vec::new()
        } else {
            self.vm.pointer_array(self.address + self.layout().interfaces)?
        };
        Ok(addresses.into_iter().map(|address| self.vm.class_at(address)).collect())
    }

    /// The methods that the class itself declares, in the JVM's order.
    pub fn methods(self) -> Read<Vec<Method<'s>>> {
        let addresses =
            if self.is_array()? { Vec::new() } else { self.vm.pointer_array(self.address + self.layout().methods)? };
        addresses.into_iter().map(|address| self.vm.method_at(address)).collect()
    }

    /// The `java.lang.Class` object, which a class that is still being loaded does not have.
    pub fn mirror(self) -> Read<Option<Object<'s>>> {
        self.vm.object_in(self.address, self.layout().mirror)
    }

    /// The data of the defining loader.
    pub(crate) fn loader(self) -> Read<LoaderData<'s>> {
        Ok(LoaderData { vm: self.vm, address: self.pointer(self.layout().loader)? })
    }

    /// The class of the defining loader, unless that is the boot loader.
    pub fn loader_name(self) -> Read<Option<Arc<str>>> {
        self.loader()?.object()?.map(|loader| loader.class()?.name()).transpose()
    }

    /// The module, unless it is an unnamed one or the JDK has none.
    pub fn module(self) -> Read<Option<Arc<Module>>> {
        if !self.vm.layout.style.modules {
            return Ok(None);
        }
        let Some(module) = self.mirror()?.map(|mirror| mirror.reference("module")).transpose()?.flatten() else {
            return Ok(None);
        };
        if let Some(known) = self.vm.caches.borrow().modules.get(&module.address) {
            return Ok(known.clone());
        }
        let version = module.path(&["descriptor", "version", "version"])?.map(Object::text).transpose()?;
        let named = module.string("name")?.map(|name| Arc::new(Module { name, version }));
        self.vm.caches.borrow_mut().modules.insert(module.address, named.clone());
        Ok(named)
    }

    /// The access flags of the class file. An array type has none.
    pub fn access_flags(self) -> Read<u16> {
        if self.is_array()? { Ok(0) } else { self.vm.memory.u16(self.address + self.layout().access_flags) }
    }

    /// Whether this is an interface.
    pub fn is_interface(self) -> Read<bool> {
        Ok(self.access_flags()? & ACC_INTERFACE != 0)
    }

    fn init_state(self) -> Read<i64> {
        if self.is_array()? {
            Ok(self.layout().fully_initialized)
        } else {
            self.layout().init_state.of(&self.vm.memory, self.address)
        }
    }

    /// Whether the class has been verified and prepared.
    pub(crate) fn is_linked(self) -> Read<bool> {
        Ok(self.init_state()? >= self.layout().linked)
    }

    /// Whether the static initialiser has finished without an error.
    pub fn is_initialized(self) -> Read<bool> {
        Ok(self.init_state()? == self.layout().fully_initialized)
    }

    /// The `JavaThread` that is initialising the class.
    pub(crate) fn initializer(self) -> Read<Option<Addr>> {
        if self.init_state()? == self.layout().being_initialized {
            self.pointer(self.layout().init_thread).map(Addr::non_null)
        } else {
            Ok(None)
        }
    }

    pub(crate) fn constants(self) -> Read<Addr> {
        self.pointer(self.layout().constants)
    }

    /// One of the 16-bit values that the class file's header and attributes gave.
    pub(crate) fn class_file_value(self, offset: u64) -> Read<u16> {
        let owner = if self.layout().class_file.is_in_constant_pool { self.constants()? } else { self.address };
        self.vm.memory.u16(owner + offset)
    }

    fn optional_name(self, index_offset: u64) -> Read<Option<String>> {
        let index = if self.is_array()? { 0 } else { self.class_file_value(index_offset)? };
        (index != 0).then(|| self.vm.symbol(self.vm.pool_symbol(self.constants()?, index.into())?)).transpose()
    }

    /// The name of the source file.
    pub fn source_file(self) -> Read<Option<String>> {
        self.optional_name(self.layout().class_file.source_file)
    }

    /// The signature with type parameters.
    pub fn generic_signature(self) -> Read<Option<String>> {
        self.optional_name(self.layout().class_file.generic_signature)
    }

    /// The array of the constant strings and call sites that the class has resolved.
    pub(crate) fn resolved_references(self) -> Read<Option<Object<'s>>> {
        let (is_in_cache, offset) = self.layout().resolved_references;
        let owner = if is_in_cache {
            self.vm.memory.ptr(self.constants()? + self.layout().pool_cache)?
        } else {
            self.constants()?
        };
        owner
            .non_null()
            .map_or(Ok(None), |owner| self.vm.object_in(owner, crate::layout::OopField { offset, is_handle: true }))
    }
}
