//! What is known of the JVM before a debugger asks, and the way from a command to its answer.

use super::classes::Classes;
use super::frames::Stack;
use super::packet::{Answer, Code, Command, Input, Refusal, Reply, require};
use super::threads::Threads;
use super::values::ReplacedObjects;
use crate::heap::Heap;
use crate::layout::debugger::Debugger;
use crate::memory::Addr;
use crate::stack::Stacks;
use crate::vm::Snapshot;
use crate::{Error, Result};
use rustc_hash::FxHashMap;
use std::cell::{Cell, OnceCell, RefCell};
use std::rc::Rc;

/// `ClassType.NewInstance`, and the `InvokeMethod` of classes, interfaces and objects.
const INVOCATIONS: [(u8, u8); 4] = [(3, 4), (3, 3), (5, 1), (9, 6)];

/// A snapshot as a debugger sees it: a JVM in which every thread is suspended for good.
pub struct Debuggee<'s> {
    pub(super) vm: &'s Snapshot<'s>,
    pub(super) layout: Debugger,
    pub(super) stacks: Stacks<'s>,
    pub(super) classes: Classes<'s>,
    pub(super) threads: Threads<'s>,
    /// The stacks that have been walked, by the thread's number.
    pub(super) walked: RefCell<FxHashMap<usize, Rc<Stack<'s>>>>,
    pub(super) replaced: RefCell<ReplacedObjects>,
    /// The tag of each class's instances.
    pub(super) tags: RefCell<FxHashMap<Addr, u8>>,
    pub(super) instance_counts: OnceCell<FxHashMap<Addr, u64>>,
    pub(super) last_event_request: Cell<i32>,
    heap: OnceCell<Heap<'s>>,
}

impl<'s> Debuggee<'s> {
    /// Reads the classes and the threads. Their gaps are recorded in `vm`.
    pub fn new(vm: &'s Snapshot<'s>) -> Result<Self> {
        let target = vm.jvm().target();
        if target.lacks_heap() {
            return Err(Error::Refused(format!(
                "{} holds only the threads, and a debugger needs the classes too\nhelp: write the core without --threads-only, or use `rsa jstack --locals`",
                target.name()
            )));
        }
        Ok(Self {
            vm,
            layout: Debugger::resolve(vm.jvm().probe()),
            stacks: Stacks::new(vm)?,
            classes: Classes::read(vm),
            threads: Threads::read(vm)?,
            walked: RefCell::default(),
            replaced: RefCell::default(),
            tags: RefCell::default(),
            instance_counts: OnceCell::new(),
            last_event_request: Cell::new(0),
            heap: OnceCell::new(),
        })
    }

    /// Whether the heap of this collector can be searched.
    pub(super) fn has_heap(&self) -> bool {
        self.vm.layout.gc.spaces.get().is_ok()
    }

    pub(super) fn heap(&self) -> Answer<&Heap<'s>> {
        require(self.has_heap(), Code::NotImplemented)?;
        if let Some(heap) = self.heap.get() {
            return Ok(heap);
        }
        let heap = Heap::new(self.vm).map_err(Refusal::Failed)?;
        Ok(self.heap.get_or_init(|| heap))
    }

    /// The packet that answers `command`.
    pub(super) fn answer(&self, command: &Command) -> Vec<u8> {
        let (number, input, mut reply) = (command.number, &mut Input(&command.data), Reply::new());
        let outcome = match command.set {
            // Only a thread that an event has suspended may invoke a method or a constructor, and none has been.
            _ if INVOCATIONS.contains(&(command.set, number)) => Err(Code::InvalidThread.into()),
            1 => self.virtual_machine(number, input, &mut reply),
            2 => self.reference_type(number, input, &mut reply),
            3 => self.class_type(number, input, &mut reply),
            6 => self.method(number, input, &mut reply),
            9 => self.object_reference(number, input, &mut reply),
            10 => self.string_reference(number, input, &mut reply),
            11 => self.thread_reference(number, input, &mut reply),
            12 => self.thread_group_reference(number, input, &mut reply),
            13 => self.array_reference(number, input, &mut reply),
            14 => self.class_loader_reference(number, input, &mut reply),
            15 => self.event_request(number, input, &mut reply),
            16 => self.stack_frame(number, input, &mut reply),
            17 => self.class_object_reference(number, input, &mut reply),
            18 => self.module_reference(number, input, &mut reply),
            _ => Err(Code::NotImplemented.into()),
        };
        let code = |refusal| match refusal {
            Refusal::Code(code) => code,
            Refusal::Failed(error) => {
                self.vm.damage(format!("command {number} of command set {} got no answer: {error}", command.set));
                Code::Internal
            }
        };
        reply.finish(command.id, outcome.err().map(code))
    }
}
