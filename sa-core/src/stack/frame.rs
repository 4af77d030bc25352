use super::site::{Scope, Site};
use crate::memory::{Addr, Fault};
use crate::target::Registers;
use crate::vm::Method;
use serde::Serialize;
use std::rc::Rc;

/// How a frame was found, from the most certain way to the least.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum FoundBy {
    /// The frame that it called points at it.
    Callee,
    /// The JVM noted it when the thread left Java code.
    Anchor,
    /// It is in the stack chunk of a virtual thread.
    StackChunk,
    /// The thread's registers point at it.
    Registers,
    /// The unwind tables of native code lead to it.
    UnwindTables,
    /// The instructions ahead of the thread lead to it.
    Instructions,
    /// The JVM's record of a deoptimisation in progress names it.
    Deoptimization,
    /// It was guessed from the words on the stack, and the walk from it reached the thread's root.
    Scan,
}

/// What runs in a frame.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum FrameKind {
    /// The interpreter, which can also be calling a native method.
    Interpreted,
    /// A compiled method.
    Compiled,
    /// A method that was inlined into the next one.
    Inlined,
    /// The compiled wrapper of a native method.
    NativeWrapper,
    /// Generated code that belongs to no method.
    Stub,
    /// C or C++.
    Native,
    /// Frames that could not be read.
    Gap,
}

/// The four values that a walk carries from a frame to its caller.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct Position {
    pub pc: Addr,
    pub sp: Addr,
    /// The sp before an interpreted callee extended it. A compiled frame is measured from here.
    pub unextended_sp: Addr,
    pub fp: Addr,
}

impl Position {
    pub fn new(pc: Addr, sp: Addr, fp: Addr) -> Self {
        Self { pc, sp, unextended_sp: sp, fp }
    }
}

/// How a frame's slots hold references.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Encoding {
    Wide,
    /// A collector has compressed every reference of this stack chunk.
    Narrow,
    /// Plain addresses from the time when this was generational ZGC's good colour.
    Coloured(u16),
}

/// One physical frame. A compiled one can hold several inlined methods.
#[derive(Clone)]
pub struct Frame<'s> {
    pub(super) at: Position,
    pub(super) site: Rc<Site<'s>>,
    /// The method and the bytecode index of an interpreted frame.
    pub(super) interpreted: Option<(Method<'s>, u32)>,
    /// The pc and sp of the stub that this frame called, which may have saved its registers.
    pub(super) callee_stub: Option<(Addr, Addr)>,
    pub(super) encoding: Encoding,
    /// How the frame was found.
    pub found_by: FoundBy,
    /// Whether the code was running between two described instructions. The method is then certain, its inlined
    /// methods and its line are close, and its locals and locks cannot be read.
    pub is_approximate: bool,
    /// Whether the compiled code is no longer valid, so that the frame will go on in the interpreter.
    pub is_deoptimized: bool,
}

/// One item of a walk.
#[derive(Clone)]
pub enum Step<'s> {
    /// A frame.
    Frame(Frame<'s>),
    /// The frames of a mounted virtual thread end here, and those of its carrier follow.
    Carrier,
    /// Frames are missing here.
    Gap(Fault),
}

/// One method that is running, as a stack trace shows it.
#[derive(Clone, Copy)]
pub struct Activation<'f, 's> {
    /// The physical frame.
    pub frame: &'f Frame<'s>,
    /// The method.
    pub method: Method<'s>,
    /// The bytecode index, which is 0 for a native method.
    pub bci: u32,
    /// How the method runs.
    pub kind: FrameKind,
    pub(super) scope: Option<&'f Scope<'s>>,
}

impl<'s> Step<'s> {
    /// The frame, if this is one.
    pub fn frame(&self) -> Option<&Frame<'s>> {
        if let Self::Frame(frame) = self { Some(frame) } else { None }
    }
}

impl<'s> Frame<'s> {
    /// The instruction pointer.
    pub fn pc(&self) -> Addr {
        self.at.pc
    }

    /// The stack pointer.
    pub fn sp(&self) -> Addr {
        self.at.sp
    }

    /// The methods that run in this frame, the innermost first. A stub has none.
    pub fn activations(&self) -> impl Iterator<Item = Activation<'_, 's>> {
        let (single, scopes) = match &*self.site {
            Site::Compiled { scopes, .. } => (None, scopes.as_slice()),
            Site::NativeWrapper(_, method) => (Some((*method, 0, FrameKind::NativeWrapper)), [].as_slice()),
            _ => (self.interpreted.map(|(method, bci)| (method, bci, FrameKind::Interpreted)), [].as_slice()),
        };
        let single = single.map(|(method, bci, kind)| Activation { frame: self, method, bci, kind, scope: None });
        single.into_iter().chain(scopes.iter().enumerate().map(|(index, scope)| {
            let kind = if index + 1 < scopes.len() { FrameKind::Inlined } else { FrameKind::Compiled };
            Activation { frame: self, method: scope.method, bci: scope.raw.bci, kind, scope: Some(scope) }
        }))
    }

    /// The name of the stub, for a frame that runs no method.
    pub fn stub_name(&self) -> Option<&str> {
        match &*self.site {
            Site::Entry => Some("call_stub"),
            Site::Stub(blob) | Site::Upcall(blob) => Some(&blob.name),
            _ => None,
        }
    }

    /// Whether native code has called Java code through this frame.
    pub fn is_entry(&self) -> bool {
        matches!(*self.site, Site::Entry | Site::Upcall(_))
    }

    /// For an entry frame, registers from which native unwinding by frame pointer reaches its caller.
    pub(crate) fn as_registers(&self) -> Registers {
        Registers::at(self.at.pc, self.at.sp, self.at.fp)
    }
}
