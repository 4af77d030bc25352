//! The chain of references that keeps an object alive, with the names of its fields.

use super::resolve::all_fields;
use crate::Result;
use crate::analysis::threads::JavaPlace;
use crate::analysis::value::{Extent, Shown, Viewer};
use crate::heap::Heap;
use crate::memory::{Addr, Read};
use crate::reach::{Link, RootKind, RootPath};
use crate::stack::Stacks;
use crate::vm::{Object, Shape, Snapshot, Value};
use serde::Serialize;

/// Why an object is alive.
#[derive(Debug, Clone, Serialize)]
pub struct Retention {
    /// What holds the first object, or nothing if the object is garbage or the class has no live instance.
    pub root: Option<String>,
    /// The objects from the root on. The last is the one that was asked for.
    pub chain: Vec<Hop>,
}

/// One object of a chain.
#[derive(Debug, Clone, Serialize)]
pub struct Hop {
    /// The object.
    pub object: Shown,
    /// How it holds the next: `.field`, `static NAME`, `[index]`, or a few words.
    pub via: Option<String>,
    /// How many more objects of the same class follow through the same field, as in a linked list.
    pub repeats: u64,
}

impl Retention {
    pub(super) fn find<'s>(vm: &'s Snapshot<'s>, is_wanted: impl Fn(Addr, Addr) -> bool) -> Result<Self> {
        let Some(path) = Heap::new(vm)?.path_to_root(is_wanted)? else {
            return Ok(Self { root: None, chain: Vec::new() });
        };
        let mut viewer = Viewer::new(Extent { depth: 0, elements: 0, characters: 80 });
        let is_alike = |a: &(Object, Option<Link>), b: &(Object, Option<Link>)| {
            a.1 == b.1 && a.0.class() == b.0.class() && a.0.is_mirror() == Ok(false)
        };
        let hop = |run: &[(Object<'s>, Option<Link>)]| {
            let (object, link) = run[0];
            Ok(Hop {
                object: viewer.show(Value::Reference(Some(object))),
                via: link.map(|link| via(object, link)).transpose()?,
                repeats: run.len() as u64 - 1,
            })
        };
        Ok(Self { root: Some(root(vm, &path)?), chain: path.chain.chunk_by(is_alike).map(hop).collect::<Read<_>>()? })
    }
}

fn via(object: Object, link: Link) -> Read<String> {
    let offset = match link {
        Link::Slot(offset) => offset,
        Link::Frame => return Ok("a frame in its stack".into()),
        Link::Loader => return Ok("the classes and constants of its loader".into()),
    };
    let class = object.class()?;
    if let Shape::Array { header, element_bytes, .. } = class.shape()? {
        return Ok(format!("[{}]", (offset - u64::from(header)) / u64::from(element_bytes)));
    }
    let own = all_fields(class)?
        .into_iter()
        .find(|(_, field)| !field.is_static() && field.offset() == offset)
        .map(|(_, field)| format!(".{}", field.name));
    let statics = object.mirrored_class()?.map(|mirrored| mirrored.fields()).transpose()?;
    let of_class = statics
        .iter()
        .flat_map(|fields| fields.iter())
        .find(|field| field.is_static() && field.offset() == offset)
        .map(|field| format!("static {}", field.name));
    Ok(own.or(of_class).unwrap_or_else(|| format!("the field at offset {offset}")))
}

fn root<'s>(vm: &'s Snapshot<'s>, path: &RootPath<'s>) -> Read<String> {
    let name = path
        .thread
        .map(|thread| thread.object())
        .transpose()?
        .flatten()
        .map(|thread| thread.name())
        .transpose()?
        .unwrap_or_default();
    Ok(match (path.root, path.thread) {
        (RootKind::Frame { step, .. }, Some(thread)) => {
            let steps = Stacks::new(vm)?.walk(thread);
            let activation =
                steps.iter().skip(step).filter_map(|step| step.frame()).find_map(|frame| frame.activations().last());
            let place = activation.map(|activation| JavaPlace::of(activation.method, activation.bci)).transpose()?;
            format!(
                "a local variable of thread \"{name}\"{}",
                place.map(|place| format!(", in {}", place.text)).unwrap_or_default()
            )
        }
        (RootKind::Thread { .. } | RootKind::Frame { .. }, _) => format!("thread \"{name}\""),
        (RootKind::JniLocal { .. }, _) => format!("a local JNI reference of thread \"{name}\""),
        (RootKind::JniGlobal, _) => "a global JNI reference".into(),
        (RootKind::BootLoader, _) => "a class loader that is never unloaded".into(),
        (RootKind::Vm | RootKind::Weak, _) => "the JVM itself".into(),
    })
}
