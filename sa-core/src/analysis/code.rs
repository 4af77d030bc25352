//! The code cache and the compiled methods in it.

use crate::Result;
use crate::memory::{Addr, MemoryExt, Read};
use crate::vm::code::{Blob, CodeCache};
use crate::vm::{Jvm, Need, Options, Report};
use serde::Serialize;

/// The use of the code cache.
#[derive(Debug, Clone, Serialize)]
pub struct CodeSummary {
    /// Its parts.
    pub heaps: Vec<CodeHeapUsage>,
    /// The number of all blobs.
    pub blobs: u64,
    /// The number of compiled methods and native wrappers.
    pub nmethods: u64,
    /// The number of adapters between interpreted and compiled code.
    pub adapters: u64,
    /// The compiled methods in address order, if they were asked for.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub methods: Vec<CompiledMethod>,
}

/// One part of the code cache. Sizes are in bytes.
#[derive(Debug, Clone, Serialize)]
#[allow(missing_docs)]
pub struct CodeHeapUsage {
    /// The JVM's name for it, unless it is the only one.
    pub name: Option<&'static str>,
    pub start: Addr,
    pub committed_end: Addr,
    pub reserved_end: Addr,
    pub used: u64,
    /// Up to the end of the last block.
    pub max_used: u64,
}

/// One compiled method or native wrapper.
#[derive(Debug, Clone, Serialize)]
#[allow(missing_docs)]
pub struct CompiledMethod {
    pub compile_id: i32,
    pub level: u8,
    /// 0 while it is in use. The JVM's number for later states differs between releases.
    pub state: i8,
    /// The class, the name and the descriptor.
    pub method: String,
    pub address: Addr,
    pub code_start: Addr,
    pub code_end: Addr,
}

impl CodeSummary {
    /// Walks the code cache.
    pub fn capture(jvm: &Jvm, options: &Options, with_methods: bool) -> Result<Report<Self>> {
        jvm.capture(options, Need::Threads, |vm| {
            let code = CodeCache::new(vm)?;
            let names: &[&str] = match code.heaps.len() {
                3 => &["non-profiled nmethods", "profiled nmethods", "non-nmethods"],
                2 => &["non-profiled nmethods", "non-nmethods"],
                _ => &[],
            };
            let mut summary = Self { heaps: Vec::new(), blobs: 0, nmethods: 0, adapters: 0, methods: Vec::new() };
            for (index, heap) in code.heaps.iter().enumerate() {
                let mut usage = CodeHeapUsage {
                    name: names.get(index).copied(),
                    start: heap.committed.start,
                    committed_end: heap.committed.end,
                    reserved_end: heap.reserved_end,
                    used: 0,
                    max_used: 0,
                };
                for (bytes, blob) in code.blocks(heap)? {
                    usage.max_used += bytes;
                    let Some(blob) = blob else { continue };
                    usage.used += bytes;
                    summary.blobs += 1;
                    summary.nmethods += u64::from(blob.name.ends_with("nmethod"));
                    summary.adapters += u64::from(blob.name == "I2C/C2I adapters");
                    // The method of dead code may have been unloaded.
                    summary.methods.extend(with_methods.then(|| CompiledMethod::of(&blob).ok()).flatten().flatten());
                }
                summary.heaps.push(usage);
            }
            Ok(summary)
        })
    }
}

impl CompiledMethod {
    pub(super) fn of(blob: &Blob) -> Read<Option<Self>> {
        let Some(method) = blob.method else { return Ok(None) };
        let (memory, layout) = (method.vm.memory(), blob.layout);
        Ok(Some(Self {
            compile_id: memory.i32(blob.address + layout.compile_id)?,
            level: memory.u8(blob.address + layout.compile_level)?,
            state: memory.u8(blob.address + layout.state)? as i8,
            method: method.full_name()?,
            address: blob.address,
            code_start: blob.code.start,
            code_end: blob.code.end,
        }))
    }
}
