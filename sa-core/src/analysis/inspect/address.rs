//! What is at an address where neither an object nor a class starts.

use crate::Result;
use crate::analysis::code::CompiledMethod;
use crate::heap::Heap;
use crate::memory::{Addr, Read};
use crate::stack::{Stacks, Step};
use crate::target::mapping_at;
use crate::vm::{Class, JavaThread, Object, Snapshot};
use serde::Serialize;

/// How far back the start of the object around an address is looked for.
const SEARCHED_BYTES: u64 = 4 << 20;

/// What an address is.
#[derive(Debug, Clone, Serialize)]
pub struct Whereabouts {
    /// The address.
    pub address: Addr,
    /// `heap`, `code`, `stack`, `thread`, `metadata`, `library`, `mapping` or `unmapped`.
    pub kind: &'static str,
    /// What it is, in words.
    pub description: String,
}

impl Whereabouts {
    /// Finds out what `address` is.
    pub fn of<'s>(vm: &'s Snapshot<'s>, address: Addr) -> Result<Self> {
        let (heap, stacks) = (heap_if_held(vm)?, Stacks::new(vm)?);
        let mappings = vm.jvm().target().mappings()?;
        let in_mapping = || {
            mapping_at(&mappings, address).map(|mapping| {
                let name = if mapping.path.as_os_str().is_empty() {
                    "anonymous memory".into()
                } else {
                    mapping.path.to_string_lossy()
                };
                (
                    "mapping",
                    format!(
                        "in {name} at {:?}..{:?} ({})",
                        mapping.range.start,
                        mapping.range.end,
                        String::from_utf8_lossy(&mapping.permissions)
                    ),
                )
            })
        };
        let found = heap
            .as_ref()
            .and_then(|heap| in_heap(heap, address))
            .map(|words| ("heap", words))
            .or_else(|| in_code(&stacks, address).map(|words| ("code", words)))
            .or_else(|| vm.java_threads().into_iter().find_map(|thread| in_thread(&stacks, thread, address)))
            .or_else(|| stacks.libraries.describe(address, false).map(|symbol| ("library", symbol.to_string())))
            .or_else(|| {
                heap.as_ref()?
                    .classes()
                    .find_map(|class| in_metadata(class, address).ok()?)
                    .map(|words| ("metadata", words))
            })
            .or_else(in_mapping);
        let nowhere = if heap.is_some() { "not mapped" } else { "not in this core, which holds only the threads" };
        let (kind, description) = found.unwrap_or(("unmapped", nowhere.into()));
        Ok(Self { address, kind, description })
    }
}

pub(super) fn heap_if_held<'s>(vm: &'s Snapshot<'s>) -> Result<Option<Heap<'s>>> {
    (!vm.jvm().target().lacks_heap()).then(|| Heap::new(vm)).transpose()
}

fn in_heap(heap: &Heap, at: Addr) -> Option<String> {
    let space = heap.map().space_at(at)?;
    let candidates = (0..(at - space.used.start).min(SEARCHED_BYTES) / 8 + 1)
        .map(|words| at.align_down(8) - 8 * words)
        .chain([space.used.start]);
    let object = candidates
        .filter(|&start| heap.is_object(start))
        .map(|address| Object { vm: heap.vm, address })
        .next()
        .filter(|object| object.size().is_ok_and(|size| at - object.address < size));
    let inside = object.and_then(|object| {
        Some(format!("{} bytes into {}@{:?}, ", at - object.address, object.class().ok()?.name().ok()?, object.address))
    });
    Some(format!(
        "{}in the heap{}",
        inside.unwrap_or_default(),
        if heap.map().is_generational { format!(" ({:?})", space.generation).to_lowercase() } else { String::new() }
    ))
}

fn in_code(stacks: &Stacks, at: Addr) -> Option<String> {
    if let Some(codelet) = stacks.code.codelet_at(at) {
        return Some(format!("in the interpreter: {}", codelet.name));
    }
    let blob = stacks.code.blob_at(at).ok();
    let what = blob.map(|blob| match CompiledMethod::of(&blob) {
        Ok(Some(compiled)) => {
            format!(": {} bytes into {}, compiled at level {}", at - blob.code.start, compiled.method, compiled.level)
        }
        _ => format!(": {} bytes into {}", at - blob.code.start, blob.name),
    });
    stacks.code.contains(at).then(|| format!("in the code cache{}", what.unwrap_or_default()))
}

fn in_thread<'s>(stacks: &Stacks<'s>, thread: JavaThread<'s>, at: Addr) -> Option<(&'static str, String)> {
    let name = || thread.object().ok().flatten().and_then(|object| object.name().ok()).unwrap_or_default();
    if at - thread.address < thread.layout().size {
        return Some((
            "thread",
            format!(
                "{} bytes into JavaThread@{:?}, which is thread \"{}\"",
                at - thread.address,
                thread.address,
                name()
            ),
        ));
    }
    let stack = thread.stack().ok().filter(|stack| stack.contains(&at))?;
    let steps = stacks.walk(thread);
    let frame = steps.iter().filter_map(Step::frame).rfind(|frame| stack.contains(&frame.sp()) && frame.sp() <= at);
    let method = frame.and_then(|frame| frame.activations().last()?.method.full_name().ok());
    Some((
        "stack",
        format!(
            "in the stack of thread \"{}\"{}",
            name(),
            method.map(|method| format!(", in the frame of {method}")).unwrap_or_default()
        ),
    ))
}

fn in_metadata(class: Class, at: Addr) -> Read<Option<String>> {
    if class.loader()?.address == at {
        return Ok(Some(format!("the ClassLoaderData of the loader of {}", class.name()?)));
    }
    if class.is_array()? {
        return Ok(None);
    }
    for (start, size, what) in [
        (class.address, class.vm.layout.class.instance_class_size, "InstanceKlass"),
        (class.constants()?, class.vm.layout.class.constant_pool_size, "ConstantPool"),
    ] {
        if at - start < size {
            return Ok(Some(format!("{} bytes into {what}@{start:?}, of {}", at - start, class.name()?)));
        }
    }
    for method in class.methods()? {
        if at - method.address < method.layout().size {
            return Ok(Some(format!(
                "{} bytes into Method@{:?}, which is {}",
                at - method.address,
                method.address,
                method.full_name()?
            )));
        }
        if at - method.code_start() < method.code_size()?.into() {
            return Ok(Some(format!("bytecode {} of {}", at - method.code_start(), method.full_name()?)));
        }
    }
    Ok(None)
}
