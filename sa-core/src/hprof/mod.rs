//! Writes heap dumps in the HPROF 1.0.2 format, with 8-byte identifiers that are the objects' addresses.
//!
//! A first pass finds the objects, so that the second can write null for any reference that leads to none of them.

mod classes;
mod format;
mod objects;
mod pipeline;
mod record;
mod threads;

use crate::Result;
use crate::heap::{Counts, Found, Heap, Instances, Scratch};
use crate::output::OutputFile;
use crate::reach::{Census, Exactness, Selection};
use crate::stack::VirtualThreads;
use crate::vm::{Jvm, Need, Options, Report, Snapshot};
use pipeline::Pipeline;
use record::{Records, tag};
use serde::Serialize;
use std::time::SystemTime;

/// What to write.
#[derive(Debug, Clone, Copy)]
pub struct Request {
    /// Which objects.
    pub selection: Selection,
    /// The gzip level from 1 to 9, or none for a plain file.
    pub gzip: Option<u32>,
}

/// What was written.
#[derive(Debug, Clone, Serialize)]
pub struct HeapDump {
    /// The path, with any bytes that are not UTF-8 replaced.
    pub file: String,
    /// The size of the file.
    pub bytes: u64,
    /// The number of objects, with those that stand for classes.
    pub objects: u64,
    /// How the objects were found.
    #[serde(flatten)]
    pub census: Census,
}

impl HeapDump {
    /// Writes the heap of a JVM into `output` and finishes that. The JVM is stopped while the file is written.
    pub fn write(jvm: &Jvm, options: &Options, request: Request, output: OutputFile) -> Result<Report<Self>> {
        jvm.layout.gc.spaces.get()?;
        let report = jvm.capture(options, Need::Heap, |vm| write_snapshot(vm, request, &output))?;
        output.finish().map(|()| report)
    }
}

fn write_snapshot(vm: &Snapshot, request: Request, output: &OutputFile) -> Result<HeapDump> {
    let heap = Heap::new(vm)?;
    let virtual_threads = VirtualThreads::find(vm)?;
    let thread_class =
        virtual_threads.as_ref().and_then(|threads| heap.shared.classes.number_of(threads.class.address));
    let is_special = |object: &Found| object.size > objects::LARGE_BYTES || Some(object.class) == thread_class;
    let class_count = heap.classes().len();
    let (mut census, set, sinks) = heap.collect(request.selection, Scratch::SpillTo(output.folder()), || {
        (Counts::new(class_count), Instances::new(is_special, usize::MAX))
    })?;
    // Another instant is cheaper than a file that would be thrown away.
    vm.give_up_if_damaged()?;
    let instance_counts: Vec<u64> = (0..class_count)
        .map(|class| {
            Counts::total(sinks.iter().map(|(counts, _)| counts), class).iter().map(|tally| tally.instances).sum()
        })
        .collect();
    let (threads, large): (Vec<Found>, Vec<Found>) = Instances::merge(sinks.into_iter().map(|(_, special)| special))
        .into_iter()
        .partition(|object| Some(object.class) == thread_class);

    let pipeline = Pipeline::new(output, request.gzip)?;
    let time = vm.jvm().target().as_core().map_or(Some(SystemTime::now()), |core| core.time());
    let mut records = Records::new(
        &pipeline,
        time.and_then(|time| time.duration_since(SystemTime::UNIX_EPOCH).ok()).unwrap_or_default(),
    );
    let catalog = classes::Catalog::load(&heap, &set, &instance_counts, &mut records)?;
    let roots = threads::write_traces(&heap, &set, &catalog, &threads, request.selection, &mut records)?;
    let plans = catalog.dump(&mut records)?;
    roots.write(&mut records)?;
    records.flush()?;
    vm.check_held()?;
    objects::write(&heap, &set, &plans, &large, &pipeline)?;
    records.top_level(tag::HEAP_DUMP_END, |record| record)?;
    records.flush()?;
    if census.exactness == Exactness::Exact && vm.has_damage() {
        census.exactness = Exactness::Partial;
    }
    Ok(HeapDump {
        file: output.path().to_string_lossy().into_owned(),
        bytes: pipeline.finish()?,
        objects: instance_counts.iter().sum(),
        census,
    })
}
