//! C++ offsets and variants, resolved once. This is the only module that knows how JDKs differ.
//!
//! A part that a JVM does not export is kept as its [`Fault`], so that it disables one feature and not the tool.

pub(crate) mod class;
pub(crate) mod class_file;
pub(crate) mod code;
pub(crate) mod debugger;
mod flags;
pub(crate) mod gc;
pub(crate) mod jvmti;
pub(crate) mod object;
pub(crate) mod probe;
pub(crate) mod roots;
pub(crate) mod runtime;
mod style;
pub(crate) mod thread;

pub use flags::{Flag, FlagKind, FlagOrigin, FlagValue, Flags};
pub(crate) use probe::OopField;
pub use style::Style;

use crate::memory::{Fault, Memory, MemoryExt, Read};
use probe::Probe;
use vmstructs::VmStructs;

/// The newest feature release that the tests cover.
pub const NEWEST_TESTED: u32 = 25;

/// The unexported symbols of libjvm that rsa uses, which `rsa gcore` records because no core holds them.
pub(crate) fn recorded_symbols() -> impl Iterator<Item = &'static str> {
    runtime::Internal::ALL.into_iter().map(runtime::Internal::symbol).chain(jvmti::SYMBOLS.iter().copied())
}

/// A part of the layout that this JVM may lack.
pub(crate) struct Part<T>(Read<T>);

impl<T> Part<T> {
    pub fn get(&self) -> Read<&T> {
        self.0.as_ref().map_err(|fault| *fault)
    }
}

pub(crate) struct Layout {
    pub release: u32,
    pub style: Style,
    pub object: object::Objects,
    pub class: class::Classes,
    pub method: class::Methods,
    pub thread: thread::Threads,
    pub monitor: Part<thread::Monitors>,
    pub code: Part<code::Code>,
    pub gc: gc::Heap,
    pub roots: Part<roots::Roots>,
    pub runtime: runtime::Runtime,
}

impl Layout {
    pub fn resolve(tables: &VmStructs, memory: &impl Memory) -> Read<(Self, Flags)> {
        let probe = probe(tables, memory)?;
        let flags = Flags::read(probe, memory)?;
        let object = object::Objects::resolve(probe, &flags, memory)?;
        let layout = Self {
            release: probe.release,
            style: Style::of(probe.release),
            class: class::Classes::resolve(probe)?,
            method: class::Methods::resolve(probe)?,
            thread: thread::Threads::resolve(probe)?,
            monitor: Part(thread::Monitors::resolve(probe, &flags, memory)),
            code: Part(code::Code::resolve(probe)),
            gc: gc::Heap::resolve(probe, &flags, &object, memory)?,
            roots: Part(roots::Roots::resolve(probe)),
            runtime: runtime::Runtime::resolve(probe)?,
            object,
        };
        Ok((layout, flags))
    }

    /// Whether the JVM has settled its flags and made its heap and first thread, which the layout depends on.
    pub fn is_started(tables: &VmStructs, memory: &impl Memory) -> Read<bool> {
        if tables.get_type("klassOopDesc").is_some() {
            return Err(Fault::Missing("the class metadata of JDK 8 and later"));
        }
        let probe = Probe { tables, release: 0 };
        let is_set = |name: &'static str| Ok(memory.i32(probe.address(name)?)? != 0);
        let has_heap = !memory.ptr(probe.address("Universe::_collectedHeap")?)?.is_null();
        Ok(has_heap && is_set("java_lang_Class::_klass_offset")? && is_set("Threads::_number_of_threads")?)
    }
}

fn probe<'t>(tables: &'t VmStructs, memory: &impl Memory) -> Read<Probe<'t>> {
    let mut probe = Probe { tables, release: 8 };
    // JDK 8 has HotSpot's own number, 25, as its major version.
    if probe.has("Abstract_VM_Version::_vm_security_version") {
        probe.release = memory.u32(probe.address("Abstract_VM_Version::_vm_major_version")?)?;
    }
    Ok(probe)
}
