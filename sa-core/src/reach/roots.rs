//! The references from outside the heap.

use super::handles::{Storage, each_in_blocks, each_jni_global};
use crate::heap::Heap;
use crate::memory::{Addr, MemoryExt, Read, words};
use crate::stack::{Stacks, Step, Trust};
use crate::vm::{JavaThread, LoaderData, Snapshot};

/// Why an object is a root.
#[derive(Debug, Clone, Copy, PartialEq, Eq, serde::Serialize)]
#[serde(rename_all = "kebab-case", tag = "kind")]
pub enum RootKind {
    /// It is the `Thread` of the platform thread with this index.
    Thread {
        /// The index in the list of threads.
        thread: usize,
    },
    /// A frame holds it.
    Frame {
        /// The index in the list of threads.
        thread: usize,
        /// The index of the frame's step in the thread's walk.
        step: usize,
    },
    /// A local JNI handle holds it.
    JniLocal {
        /// The index in the list of threads.
        thread: usize,
    },
    /// A global JNI handle holds it.
    JniGlobal,
    /// It is a class, a module or a constant of a loader that is never unloaded.
    BootLoader,
    /// The JVM holds it for its own use.
    Vm,
    /// Only a weak table of the JVM holds it, such as that of interned strings.
    Weak,
}

#[derive(Debug, Clone, Copy)]
pub(crate) struct Root {
    pub address: Addr,
    pub kind: RootKind,
    pub trust: Trust,
}

impl Root {
    /// Whether it lasts only until a method returns.
    pub fn is_local(&self) -> bool {
        matches!(self.kind, RootKind::Frame { .. } | RootKind::JniLocal { .. })
    }
}

/// The roots of one snapshot. A source that cannot be read is recorded as a gap.
pub(crate) struct Roots<'s> {
    pub list: Vec<Root>,
    pub threads: Vec<JavaThread<'s>>,
    /// The loaders that keep their classes alive only while they are reachable themselves.
    pub loaders: Vec<LoaderData<'s>>,
}

impl<'s> Roots<'s> {
    pub fn find(heap: &Heap<'s>, stacks: &Stacks<'s>, with_weak: bool) -> Read<Self> {
        let vm = heap.vm;
        let mut roots = Self { list: Vec::new(), threads: vm.java_threads(), loaders: vm.loaders().collect() };
        let mut add = |address: Addr, kind: RootKind, trust: Trust| {
            // Most guesses are not even near the heap.
            if !address.is_null() && (trust == Trust::Exact || heap.map().space_at(address).is_some()) {
                roots.list.push(Root { address, kind, trust });
            }
        };
        for (index, &thread) in roots.threads.iter().enumerate() {
            vm.salvage(thread_roots(stacks, thread, index, &mut add), || {
                format!("some references of thread {} are lost", thread.address)
            });
        }
        vm.salvage(vm_roots(heap, with_weak, &mut add), || "some of the JVM's own references are lost".into());
        // The boot loader is the oldest. Without class unloading, every loader is like it.
        let unloads = vm.jvm().flags().is_on("ClassUnloading", &vm.memory)?;
        for loader in roots.loaders.split_off(if unloads { roots.loaders.len().saturating_sub(1) } else { 0 }) {
            vm.salvage(
                loader_references(vm, loader, &mut |address, trust| add(address, RootKind::BootLoader, trust)),
                || "some references of a class loader are lost".into(),
            );
        }
        Ok(roots)
    }
}

fn thread_roots<'s>(
    stacks: &Stacks<'s>,
    thread: JavaThread<'s>,
    index: usize,
    add: &mut impl FnMut(Addr, RootKind, Trust),
) -> Read<()> {
    if let Some(object) = thread.object()? {
        add(object.0.address, RootKind::Thread { thread: index }, Trust::Exact);
    }
    let steps = stacks.walk(thread);
    // A stack with a gap is taken word by word, which loses nothing.
    let mut is_guessed = steps.iter().any(|step| matches!(step, Step::Gap(_)));
    is_guessed |= stacks
        .frame_references(&steps, &mut |step, address, trust| {
            add(address, RootKind::Frame { thread: index, step }, trust)
        })
        .is_err();
    stacks.loose_references(thread, &steps, is_guessed, &mut |address, trust| {
        add(address, RootKind::Frame { thread: index, step: 0 }, trust)
    })?;
    let (chains, decode) = stacks.handle_chains(thread, &steps)?;
    for first in chains {
        each_in_blocks(thread.vm, first, true, |bits| {
            decode(bits).map(|address| add(address, RootKind::JniLocal { thread: index }, Trust::Guessed))
        })?;
    }
    Ok(())
}

fn vm_roots(heap: &Heap, with_weak: bool, add: &mut impl FnMut(Addr, RootKind, Trust)) -> Read<()> {
    let vm = heap.vm;
    let layout = vm.layout.roots.get()?;
    let mut add_bits = |bits: u64, kind: RootKind, trust: Trust| {
        vm.references.wide(bits, &vm.memory).map(|address| add(address, kind, trust))
    };
    each_jni_global(vm, false, |bits| {
        add_bits(bits, RootKind::JniGlobal, if layout.jni_in_storages { Trust::Exact } else { Trust::Guessed })
    })?;

    let mut data = Vec::new();
    for segment in vm.jvm().library.writable_data() {
        data.extend(words(
            &vm.memory.bytes(segment.start.align_up(8), (segment.end - segment.start.align_up(8)) & !7)?,
        ));
    }
    let globals = vm.memory.ptr(layout.jni_globals)?;
    for storage in Storage::find_all(vm, &data)?
        .into_iter()
        .filter(|storage| storage.address != globals && (with_weak || !storage.is_weak))
    {
        let (kind, trust) =
            if storage.is_weak { (RootKind::Weak, Trust::Guessed) } else { (RootKind::Vm, Trust::Exact) };
        Storage::each(vm, storage.address, |bits| add_bits(bits, kind, trust))?;
    }
    if !layout.all_in_storages {
        // The other roots are plain variables. Those that hold the bounds of a space are not meant.
        let is_bound = |bits: u64| heap.map().space_at(Addr(bits)).is_some_and(|space| space.used.start == Addr(bits));
        for bits in data.into_iter().filter(|&bits| bits >> 20 != 0 && !is_bound(bits)) {
            add_bits(bits, RootKind::Vm, Trust::Guessed).ok();
        }
    }
    Ok(())
}

/// Visits what a loader keeps alive: its object, the mirrors of its classes, its modules and its constants.
pub(super) fn loader_references<'s>(
    vm: &'s Snapshot<'s>,
    loader: LoaderData<'s>,
    visit: &mut impl FnMut(Addr, Trust),
) -> Read<()> {
    let layout = vm.layout.roots.get()?;
    loader.object()?.into_iter().for_each(|object| visit(object.address, Trust::Exact));
    let trust = if layout.mirrors_in_handles { Trust::Exact } else { Trust::Guessed };
    each_in_blocks(vm, vm.memory.ptr(loader.address + layout.loader_handles)?, false, |bits| {
        vm.references.wide(bits, &vm.memory).map(|address| visit(address, trust))
    })?;
    if !layout.mirrors_in_handles {
        // The word after the loader's object is the list of the other loaders that it depends on.
        visit(vm.memory.ptr(loader.address + vm.layout.class.loader_object.offset + 8)?, Trust::Guessed);
        for class in loader.classes() {
            class.mirror()?.into_iter().for_each(|mirror| visit(mirror.address, Trust::Exact));
        }
    }
    Ok(())
}
