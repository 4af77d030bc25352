//! One object, class, address or structure of a JVM, and why an object is alive.

mod address;
mod class;
mod expression;
mod resolve;
mod retention;
mod structure;

pub use address::Whereabouts;
pub use class::{ClassLayout, FieldLayout};
pub use expression::Expression;
pub use retention::{Hop, Retention};
pub use structure::{Member, Structure};

use super::value::{Extent, Shown, Viewer};
use crate::heap::{Counts, Found, Heap, Instances, Tally};
use crate::reach::Selection;
use crate::vm::{Class, Jvm, Need, Options, Report, Snapshot, Value};
use crate::{Error, Result};
use resolve::Subject;
use serde::Serialize;
use std::sync::Arc;

/// What is asked about the subject of an expression.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Question {
    /// What it is and what it holds.
    Content,
    /// The live instances of a class.
    Instances,
    /// The shortest chain of references that keeps an object, or any instance of a class, alive.
    PathToRoot,
}

/// The answer.
#[derive(Debug, Clone, Serialize)]
#[serde(rename_all = "kebab-case", tag = "answer")]
#[allow(missing_docs)]
pub enum Inspection {
    Value { value: Shown },
    Class(ClassLayout),
    Instances { class: Arc<str>, total: Tally, instances: Vec<Shown> },
    Address(Whereabouts),
    Structure(Structure),
    Path(Retention),
}

impl Inspection {
    /// Answers `question` about what `expression` names.
    pub fn capture(
        jvm: &Jvm,
        options: &Options,
        expression: &Expression,
        question: Question,
        extent: Extent,
    ) -> Result<Report<Self>> {
        jvm.capture(options, if question == Question::Content { Need::Threads } else { Need::Heap }, |vm| {
            let mut viewer = Viewer::new(extent);
            let answer = match (resolve::subject(vm, expression)?, question) {
                (Subject::Value(value), Question::Content) => Self::Value { value: viewer.show(value) },
                (Subject::Class(class), Question::Content) => Self::Class(ClassLayout::of(class, viewer.less_deep())?),
                (Subject::Address(at), Question::Content) => Self::Address(Whereabouts::of(vm, at)?),
                (Subject::Structure(structure), Question::Content) => Self::Structure(structure),
                (Subject::Class(class), Question::Instances) => instances(vm, class, extent.elements, &mut viewer)?,
                (Subject::Class(class), Question::PathToRoot) => {
                    let family = if class.is_array()? || class.superclass()?.is_none() {
                        [class.address].into_iter().collect()
                    } else {
                        class.family()?
                    };
                    Self::Path(Retention::find(vm, |_, class| family.contains(&class))?)
                }
                (Subject::Value(Value::Reference(Some(object))), Question::PathToRoot) => {
                    Self::Path(Retention::find(vm, |address, _| address == object.address)?)
                }
                (_, Question::Instances) => {
                    return Err(Error::Refused("only a class has instances, and the expression names none".into()));
                }
                (_, Question::PathToRoot) => {
                    return Err(Error::Refused(
                        "only an object or a class has a path to a root, and the expression names neither".into(),
                    ));
                }
            };
            vm.salvage(viewer.first_fault.map_or(Ok(()), Err), || "some values cannot be read".into());
            if vm.collection() == crate::vm::Collection::Compacting {
                vm.damage("the JVM was in a full collection or one of unknown kind, so references may lead to the wrong objects");
            }
            Ok(answer)
        })
    }
}

fn instances<'s>(vm: &'s Snapshot<'s>, class: Class<'s>, limit: usize, viewer: &mut Viewer) -> Result<Inspection> {
    let heap = Heap::new(vm)?;
    let (number, class_count) = (heap.shared.classes.number_of(class.address), heap.classes().len());
    let (_, sinks) = heap.count(Selection::Live, || {
        (Counts::new(class_count), Instances::new(move |object: &Found| Some(object.class) == number, limit))
    })?;
    let total = number
        .into_iter()
        .flat_map(|number| Counts::total(sinks.iter().map(|(counts, _)| counts), number as usize))
        .sum();
    let found = Instances::merge(sinks.into_iter().map(|(_, instances)| instances));
    let instances =
        found.into_iter().take(limit).map(|found| Ok(viewer.show(Value::Reference(vm.object_at(found.address)?))));
    Ok(Inspection::Instances { class: class.name()?, total, instances: instances.collect::<Result<_>>()? })
}
