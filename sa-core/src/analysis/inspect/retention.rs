//! The chain of references that keeps an object alive, with the names of its fields.

use super::family::Family;
use crate::Result;
use crate::analysis::threads::JavaPlace;
use crate::analysis::value::{Extent, Shown, Viewer};
use crate::heap::{Found, Heap};
use crate::memory::{Addr, Read};
use crate::reach::{Choice, Link, RootKind, RootPath};
use crate::stack::Stacks;
use crate::vm::{Class, Object, Shape, Snapshot, Value};
use rustc_hash::FxHashSet;
use serde::Serialize;

/// The chains of about this many instances are compared.
const COMPARED: u64 = 1000;
const SHOWN_CHAINS: usize = 3;

/// Why an object is alive, or the instances of a class.
#[derive(Debug, Clone, Serialize)]
pub struct Retention {
    /// The chain that holds the most.
    #[serde(flatten)]
    pub main: Chain,
    /// Other chains, each through other classes or fields.
    pub others: Vec<Chain>,
    /// For a class, the number of its live instances. If it has none, the chains lead to the class itself.
    pub instances: Option<u64>,
    /// The number of objects whose chains were compared.
    pub compared: usize,
}

/// A chain of references.
#[derive(Debug, Clone, Default, Serialize)]
pub struct Chain {
    /// What holds the first object, or nothing if there is no chain because what was asked for is garbage.
    pub root: Option<String>,
    /// The objects from the root on. The last is one that was asked for.
    pub chain: Vec<Hop>,
    /// How many of the objects that were compared have a chain through the same classes and fields.
    pub holds: usize,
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
    pub(super) fn of_classes<'s>(vm: &'s Snapshot<'s>, classes: &[Class<'s>]) -> Result<Self> {
        let heap = Heap::new(vm)?;
        let Family { members, total, .. } = Family::count(&heap, classes, 0)?;
        let found = if total.instances > 0 {
            // One instance is taken for each equal share of all their bytes, wherever the search meets it.
            let (share, mut met) = ((total.bytes / COMPARED).max(1), 0);
            Self::find(&heap, |object| {
                let before = met;
                met += if members[object.class as usize] { object.size } else { 0 };
                Choice { weight: met / share - before / share, is_last: met >= total.bytes }
            })
        } else {
            let mirrors = classes.iter().filter_map(|class| Some(class.mirror().ok()??.address));
            Self::of_objects(&heap, &mirrors.collect::<Vec<_>>())
        };
        Ok(Self { instances: Some(total.instances), ..found? })
    }

    pub(super) fn of_objects(heap: &Heap, objects: &[Addr]) -> Result<Self> {
        let mut left: FxHashSet<Addr> = objects.iter().copied().collect();
        Self::find(heap, |object| Choice { weight: left.remove(&object.address).into(), is_last: left.is_empty() })
    }

    fn find(heap: &Heap, choose: impl FnMut(Found) -> Choice) -> Result<Self> {
        let (paths, compared) = heap.paths_to_roots(SHOWN_CHAINS, choose)?;
        let mut chains = paths.iter().map(|path| Chain::of(heap.vm, path)).collect::<Read<Vec<_>>>()?.into_iter();
        Ok(Self { main: chains.next().unwrap_or_default(), others: chains.collect(), instances: None, compared })
    }
}

impl Chain {
    fn of<'s>(vm: &'s Snapshot<'s>, path: &RootPath<'s>) -> Read<Self> {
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
        let chain = path.chain.chunk_by(is_alike).map(hop).collect::<Read<_>>()?;
        Ok(Self { root: Some(root(vm, path)?), chain, holds: path.alike })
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
    let own = class
        .all_fields()?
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
