//! One object, class, address or structure of a JVM, and why an object is alive.

mod address;
mod class;
mod expression;
mod family;
mod resolve;
mod retention;
mod structure;

pub use address::Whereabouts;
pub use class::{ClassLayout, FieldLayout};
pub use expression::Expression;
pub use retention::{Chain, Hop, Retention};
pub use structure::{Member, Structure};

use super::value::{Extent, Shown, Viewer};
use crate::heap::{Heap, Tally};
use crate::vm::{Jvm, Need, Object, Options, Report, Value};
use crate::{Error, Result};
use family::Family;
use resolve::Subject;
use serde::Serialize;
use std::sync::Arc;

/// What is asked about the subject of an expression.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Question {
    /// What it is and what it holds.
    Content,
    /// The live instances of a class and of its subtypes.
    Instances,
    /// The shortest chain of references that keeps an object alive, or those that keep most instances of a class.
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
                (Subject::Classes(classes), Question::Content) => Self::Class(ClassLayout::of(resolve::only(&classes)?, viewer.less_deep())?),
                (Subject::Address(at), Question::Content) => Self::Address(Whereabouts::of(vm, at)?),
                (Subject::Structure(structure), Question::Content) => Self::Structure(structure),
                (Subject::Classes(classes), Question::Instances) => {
                    let family = Family::count(&Heap::new(vm)?, &classes, extent.elements)?;
                    let shown = family.some.iter().map(|&address| viewer.show(Value::Reference(Some(Object { vm, address }))));
                    Self::Instances { class: classes[0].name()?, total: family.total, instances: shown.collect() }
                }
                (Subject::Classes(classes), Question::PathToRoot) => Self::Path(Retention::of_classes(vm, &classes)?),
                (Subject::Value(Value::Reference(Some(object))), Question::PathToRoot) => {
                    Self::Path(Retention::of_objects(&Heap::new(vm)?, &[object.address])?)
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
