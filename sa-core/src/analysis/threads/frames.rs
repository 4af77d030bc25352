//! From the steps of a walk to the frames of a report, with their locks and locals.

use super::{Frame, JavaPlace, Lock, LockState, ObjectName, Place, Reader, Variable};
use crate::analysis::value::{Extent, Viewer};
use crate::memory::{Addr, Fault, MemoryExt, Read};
use crate::stack::{Activation, FoundBy, FrameKind, FrameLock, Step};
use crate::vm::{Collection, Method};
use rustc_hash::FxHashMap;
use std::sync::Arc;
use thin_vec::ThinVec;

const LOCAL_EXTENT: Extent = Extent { depth: 0, elements: 0, characters: 200 };

/// Each distinct method and bytecode index is named once.
#[derive(Default)]
pub(super) struct Places(FxHashMap<(Addr, u32), Arc<Place>>);

impl JavaPlace {
    /// Whether the class is one of the JDK's own, by its package.
    pub fn is_jdk(&self) -> bool {
        ["java.", "jdk.", "sun."].iter().any(|package| self.class.starts_with(package))
    }

    pub(crate) fn of(method: Method, bci: u32) -> Read<Self> {
        let (class, native) = (method.class()?, method.is_native()?);
        // The module is in the heap, which a full collection may have made unreadable.
        let module = class
            .module()
            .or_else(|fault| if class.vm.collection() == Collection::Compacting { Ok(None) } else { Err(fault) })?;
        let mut place = Self {
            class: class.name()?,
            method: method.name()?,
            module,
            file: class.source_file()?,
            line: if native { None } else { method.line_of(bci)? },
            bci,
            native,
            hidden: is_hidden(method)?,
            text: String::new(),
        };
        let text = format!(
            "{}.{}({}",
            place.class,
            place.method,
            place.module.as_ref().map(|module| format!("{module}/")).unwrap_or_default()
        );
        place.text = match (&place.file, place.line) {
            _ if native => text + "Native Method)",
            _ if class.vm.layout.style.hides_redefined_source && method.constants()? != class.constants()? => {
                text + "Unknown Source)"
            }
            (Some(file), Some(line)) => format!("{text}{file}:{line})"),
            (Some(file), None) => format!("{text}{file})"),
            (None, _) => text + "Unknown Source)",
        };
        Ok(place)
    }
}

impl Frame {
    pub(super) fn plain(kind: FrameKind, place: Arc<Place>, found_by: FoundBy) -> Self {
        Self {
            kind,
            place,
            found_by,
            approximate: false,
            deoptimized: false,
            locks: ThinVec::new(),
            locals: ThinVec::new(),
        }
    }
}

impl<'s> Reader<'s> {
    /// Marks a gap in the frames of the thread `name`, and records it.
    pub(super) fn gap(&self, name: &str, fault: Fault) -> Frame {
        self.vm.damage(if fault == Fault::Released {
            "some stacks were not read".into()
        } else {
            format!("frames of thread \"{name}\" are missing: {fault}")
        });
        Frame::plain(FrameKind::Gap, Arc::new(Place::Gap { reason: fault.to_string() }), FoundBy::Callee)
    }

    /// Appends the frames of `steps`, which belong to the thread `name`.
    pub(super) fn add_frames(&mut self, name: &str, steps: &[Step<'s>], frames: &mut Vec<Frame>) {
        frames.reserve(steps.iter().map(|step| step.frame().map_or(1, |frame| frame.activations().count())).sum());
        for step in steps {
            match step {
                Step::Carrier => {}
                Step::Gap(fault) => frames.push(self.gap(name, *fault)),
                Step::Frame(frame) => {
                    for activation in frame.activations() {
                        let described = self.frame(name, &activation);
                        frames.push(described.unwrap_or_else(|fault| self.gap(name, fault)));
                    }
                    if self.request.native_frames {
                        self.add_native_below(frame, frames);
                    }
                }
            }
        }
    }

    fn frame(&mut self, name: &str, activation: &Activation<'_, 's>) -> Read<Frame> {
        let key = (activation.method.address, activation.bci);
        let place = match self.places.0.get(&key) {
            Some(place) => place.clone(),
            None => self
                .places
                .0
                .entry(key)
                .or_insert(Arc::new(Place::Java(JavaPlace::of(activation.method, activation.bci)?)))
                .clone(),
        };
        let physical = activation.frame;
        let locks = self.stacks.locks(activation).and_then(|locks| locks.into_iter().map(describe_lock).collect());
        // The monitors of a running frame may be half written.
        let locks = if physical.is_approximate {
            locks.ok()
        } else {
            self.vm.salvage(locks, || format!("locks of thread \"{name}\" are missing"))
        };
        let locals = self
            .request
            .locals
            .then(|| self.vm.salvage(self.variables(activation), || format!("locals of thread \"{name}\" are missing")))
            .flatten();
        Ok(Frame {
            approximate: physical.is_approximate,
            deoptimized: physical.is_deoptimized,
            locks: locks.unwrap_or_default(),
            locals: locals.unwrap_or_default(),
            ..Frame::plain(activation.kind, place, physical.found_by)
        })
    }

    fn variables(&self, activation: &Activation<'_, 's>) -> Read<ThinVec<Variable>> {
        let mut viewer = Viewer::new(LOCAL_EXTENT);
        Ok(self
            .stacks
            .locals(activation)?
            .into_iter()
            .map(|local| Variable {
                value: viewer.show_local(&local.value),
                name: local.name,
                descriptor: local.descriptor,
            })
            .collect())
    }
}

fn describe_lock(lock: FrameLock) -> Read<Lock> {
    Ok(match lock {
        FrameLock::Object(object) => Lock { state: LockState::Locked, object: ObjectName::of(object)? },
        FrameLock::Eliminated(object) => Lock { state: LockState::Eliminated, object: ObjectName::of(object)? },
        FrameLock::Replaced(class) => Lock {
            state: LockState::Eliminated,
            object: ObjectName { address: None, class: class.name()?, mirror_of: None },
        },
    })
}

fn is_hidden(method: Method) -> Read<bool> {
    let is_marked = |(is_in_body, offset, bit): (bool, u64, u16)| {
        Ok(method.vm.memory.u16(if is_in_body { method.body } else { method.address } + offset)? & bit != 0)
    };
    Ok(method.class()?.name()?.contains('/') || method.layout().hidden.map_or(Ok(false), is_marked)?)
}
