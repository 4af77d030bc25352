//! The command set `StackFrame`, and the frames of each thread.

use super::Debuggee;
use super::packet::{Answer, Code, Input, Reply, require};
use super::values::OBJECT_TAG;
use crate::stack::{Activation, Frame, LocalValue, Step};
use std::rc::Rc;

/// The tags under which a debugger can ask for a variable.
const VARIABLE_TAGS: &[u8] = b"ZBCSIJFDL[stglc";

/// A frame as a debugger counts them, with each inlined method as one of its own.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct FrameId {
    /// The number of the thread.
    pub thread: usize,
    pub depth: usize,
}

impl FrameId {
    pub fn encode(self) -> u64 {
        (self.thread as u64 + 1) << 32 | self.depth as u64
    }
}

/// The frames of one thread.
pub(super) struct Stack<'s> {
    frames: Vec<Frame<'s>>,
    /// For each depth, the index of the physical frame and that of the method within it.
    depths: Vec<(usize, usize)>,
}

impl<'s> Stack<'s> {
    /// The protocol has no way to show a gap, so the frames around one follow each other.
    fn new(steps: &[Step<'s>]) -> Self {
        let frames: Vec<Frame> = steps.iter().filter_map(Step::frame).cloned().collect();
        let depths = frames
            .iter()
            .enumerate()
            .flat_map(|(index, frame)| (0..frame.activations().count()).map(move |within| (index, within)))
            .collect();
        Self { frames, depths }
    }

    pub fn depth(&self) -> usize {
        self.depths.len()
    }

    pub fn activation(&self, depth: usize) -> Answer<Activation<'_, 's>> {
        let activation =
            self.depths.get(depth).and_then(|&(index, within)| self.frames[index].activations().nth(within));
        Ok(activation.ok_or(Code::InvalidFrame)?)
    }
}

impl<'s> Debuggee<'s> {
    /// The stack of the thread with this number.
    pub(super) fn stack(&self, thread: usize) -> Rc<Stack<'s>> {
        let walk = || Rc::new(Stack::new(&self.threads.walk(thread, &self.stacks)));
        self.walked.borrow_mut().entry(thread).or_insert_with(walk).clone()
    }

    pub(super) fn stack_frame(&self, number: u8, input: &mut Input, reply: &mut Reply) -> Answer {
        require(matches!(number, 1 | 3), Code::NotImplemented)?;
        let (thread, id) = (self.threads.number(input.id()?)?, input.id()?);
        let (stack, depth) = (self.stack(thread), id as u32 as usize);
        require(FrameId { thread, depth }.encode() == id, Code::InvalidFrame)?;
        let activation = stack.activation(depth)?;
        // Methods that are inlined into one frame share its scalar-replaced objects.
        let physical = FrameId { thread, depth: depth - stack.depths[depth].1 };
        let method = activation.method;
        let write_slot = |reply: &mut Reply, slot: u16, kind: u8| {
            let value = self.vm.salvage(self.stacks.local_value(&activation, slot, kind), || {
                "a local variable is lost, and reads as zero or null".into()
            });
            self.write_local(reply, physical, &value.unwrap_or(LocalValue::Unavailable), kind)
        };
        match number {
            // ThisObject
            3 if method.is_static()? || method.is_native()? => self.write_object(reply, None),
            3 => write_slot(reply, 0, OBJECT_TAG),
            // GetValues
            _ => reply.list(0..input.count()?, |reply, _| {
                let (slot, tag) = (input.int()?, input.byte()?);
                require(!method.is_native()?, Code::OpaqueFrame)?;
                require(VARIABLE_TAGS.contains(&tag), Code::InvalidTag)?;
                require((0..method.local_slots()?.into()).contains(&slot), Code::InvalidSlot)?;
                write_slot(reply, slot as u16, if tag.is_ascii_uppercase() { tag } else { OBJECT_TAG })
            }),
        }
    }
}
