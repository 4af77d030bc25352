//! What kind of frame belongs to a pc. Each distinct pc is decoded once.

use super::Stacks;
use super::debug_info::{DebugInfo, RawScope};
use crate::memory::{Addr, Fault, MemoryExt, PageCache, Read, ensure};
use crate::vm::Method;
use crate::vm::code::Blob;
use std::rc::Rc;

/// One method of the chain that is inlined at a pc.
pub(super) struct Scope<'s> {
    pub method: Method<'s>,
    pub raw: RawScope,
}

pub(super) enum Site<'s> {
    Interpreter,
    /// The stub through which the JVM calls Java code.
    Entry,
    /// The stub through which foreign code calls Java code.
    Upcall(Rc<Blob<'s>>),
    /// The innermost scope comes first. `objects` is the offset of the pool of scalar-replaced objects.
    Compiled {
        blob: Rc<Blob<'s>>,
        scopes: Vec<Scope<'s>>,
        objects: u32,
        is_exact: bool,
    },
    /// What the return address of a frame that awaits deoptimisation points at.
    DeoptHandler(Rc<Blob<'s>>),
    NativeWrapper(Rc<Blob<'s>>, Method<'s>),
    /// `Continuation.enterSpecial`, which lies between a virtual thread and its carrier.
    ContinuationEntry(Rc<Blob<'s>>),
    Stub(Rc<Blob<'s>>),
}

impl<'s> Site<'s> {
    pub fn blob(&self) -> Option<&Rc<Blob<'s>>> {
        match self {
            Self::Interpreter | Self::Entry => None,
            Self::Upcall(blob)
            | Self::Compiled { blob, .. }
            | Self::DeoptHandler(blob)
            | Self::NativeWrapper(blob, _)
            | Self::ContinuationEntry(blob)
            | Self::Stub(blob) => Some(blob),
        }
    }
}

impl<'s> Stacks<'s> {
    pub(super) fn site(&self, pc: Addr) -> Read<Rc<Site<'s>>> {
        if let Some(site) = self.sites.borrow().get(&pc) {
            return Ok(site.clone());
        }
        let site = Rc::new(self.classify(pc)?);
        self.sites.borrow_mut().insert(pc, site.clone());
        Ok(site)
    }

    fn classify(&self, pc: Addr) -> Read<Site<'s>> {
        if self.code.interpreter.contains(&pc) {
            return Ok(Site::Interpreter);
        }
        if pc == self.code.call_stub_return {
            return Ok(Site::Entry);
        }
        let blob = self.code.blob_at(pc)?;
        Ok(match blob.method {
            Some(_) if blob.is_compiled_method() && blob.is_deopt_handler(pc) => Site::DeoptHandler(blob),
            Some(_) if blob.is_compiled_method() => self.compiled_site(blob, pc, usize::MAX)?,
            // The linkers of method handles are wrappers that only jump onward.
            Some(_) if blob.frame_bytes == 0 => Site::Stub(blob),
            Some(method)
                if method.name()? == "enterSpecial" && method.class()?.has_name("jdk/internal/vm/Continuation") =>
            {
                Site::ContinuationEntry(blob)
            }
            Some(method) => Site::NativeWrapper(blob, method),
            None if blob.name.starts_with("upcall_stub") => Site::Upcall(blob),
            None => Site::Stub(blob),
        })
    }

    /// The site of `pc` with at most `depth` scopes, counted from the compiled method itself.
    pub(super) fn compiled_site(&self, blob: Rc<Blob<'s>>, pc: Addr, depth: usize) -> Read<Site<'s>> {
        let own = blob.method.ok_or(Fault::Invalid(pc, "compiled method"))?;
        let Some(description) = blob.description_near(pc)? else {
            let scopes = vec![Scope { method: own, raw: RawScope { method_index: 0, bci: 0, locals: 0, monitors: 0 } }];
            return Ok(Site::Compiled { blob, scopes, objects: 0, is_exact: false });
        };
        let metadata = blob.section(blob.layout.metadata)?;
        let resolve = |raw: RawScope| {
            Ok(Scope {
                method: self.vm.method_at(self.vm.memory.ptr(metadata.words(i64::from(raw.method_index) - 1))?)?,
                raw,
            })
        };
        let mut scopes: Vec<Scope> =
            self.debug_info(&blob)?.scopes(description.scope)?.into_iter().map(resolve).collect::<Read<_>>()?;
        // This also proves that the integers were decoded with the right bias.
        ensure(scopes.last().is_some_and(|outermost| outermost.method.address == own.address), pc, "scope")?;
        scopes.drain(..scopes.len().saturating_sub(depth));
        Ok(Site::Compiled { blob, scopes, objects: description.objects, is_exact: description.pc == pc })
    }

    pub(super) fn debug_info(&self, blob: &Blob) -> Read<DebugInfo<'s, PageCache>> {
        Ok(DebugInfo {
            memory: &self.vm.memory,
            start: blob.section(blob.layout.scopes)?,
            bias: self.vm.layout.method.integer_bias,
            objects_have_root_flag: blob.layout.objects_have_root_flag,
            definitions: Vec::new(),
        })
    }
}
