//! The records of threads, their stack traces, and roots.

use super::classes::Catalog;
use super::record::{NO_TRACE, Put, Records, tag};
use crate::Result;
use crate::heap::{Found, Heap, ObjectSet};
use crate::memory::Addr;
use crate::reach::{RootKind, Roots, Selection};
use crate::stack::{Activation, Stacks, Step};
use crate::vm::{Object, ThreadObject};
use rustc_hash::{FxHashMap, FxHashSet};

const NATIVE_LINE: i32 = -3;
const UNKNOWN_LINE: i32 = -1;
const UNKNOWN_DEPTH: u32 = u32::MAX;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Held {
    Thread { serial: u32 },
    Frame { serial: u32, depth: u32 },
    JniLocal { serial: u32 },
    JniGlobal,
    Vm,
}

/// The roots, which are written after the classes.
pub(super) struct RootRecords(Vec<(Addr, Held)>);

struct Traces<'t, 'p> {
    catalog: &'t Catalog,
    records: &'t mut Records<'p>,
    frame_ids: FxHashMap<(Addr, u32), Addr>,
    thread_count: u32,
}

/// Whose frame each step of a walk is: the thread's serial number, and the frame's depth in that thread's trace.
type Owners = Vec<(u32, u32)>;

impl Traces<'_, '_> {
    fn frame_id(&mut self, activation: &Activation) -> Result<Option<Addr>> {
        let Activation { method, bci, .. } = *activation;
        if let Some(&id) = self.frame_ids.get(&(method.address, bci)) {
            return Ok(Some(id));
        }
        let class = method.class()?;
        let Some(&(_, serial)) = self.catalog.classes.get(&class.address) else { return Ok(None) };
        let line = if method.is_native()? {
            NATIVE_LINE
        } else {
            method.line_of(bci)?.map_or(UNKNOWN_LINE, |line| line as i32)
        };
        let [name, descriptor, file] =
            [method.name()?, method.descriptor()?, class.source_file()?.unwrap_or_else(|| "Unknown Source".into())]
                .map(|text| self.records.string(text.as_bytes()));
        let (id, name, descriptor, file) = (Addr(self.frame_ids.len() as u64 + 1), name?, descriptor?, file?);
        self.records.top_level(tag::STACK_FRAME, |record| {
            record.id(id).id(name).id(descriptor).id(file).u32(serial).u32(line as u32)
        })?;
        self.frame_ids.insert((method.address, bci), id);
        Ok(Some(id))
    }

    /// Writes the trace of one thread, and returns its serial number.
    fn thread(&mut self, steps: &[Step], owners: &mut Owners) -> Result<u32> {
        self.thread_count += 1;
        let (serial, mut ids) = (self.thread_count, Vec::new());
        for step in steps {
            let depth = ids.len() as u32;
            for activation in step.frame().into_iter().flat_map(|frame| frame.activations()) {
                ids.extend(self.frame_id(&activation)?);
            }
            owners.push((serial, if depth < ids.len() as u32 { depth } else { UNKNOWN_DEPTH }));
        }
        self.records.top_level(tag::STACK_TRACE, |record| {
            record.u32(NO_TRACE + serial).u32(serial).u32(ids.len() as u32);
            ids.iter().fold(record, |record, &id| record.id(id))
        })?;
        Ok(serial)
    }
}

/// Writes a stack trace for each platform thread and for each of `virtual_threads` that has frames.
pub(super) fn write_traces(
    heap: &Heap,
    set: &ObjectSet,
    catalog: &Catalog,
    virtual_threads: &[Found],
    selection: Selection,
    records: &mut Records,
) -> Result<RootRecords> {
    let (vm, stacks) = (heap.vm, Stacks::new(heap.vm)?);
    records.top_level(tag::STACK_TRACE, |record| record.u32(NO_TRACE).u32(0).u32(0))?;
    let mut traces = Traces { catalog, records, frame_ids: FxHashMap::default(), thread_count: 0 };
    let roots = Roots::find(heap, &stacks, false)?;
    let (mut held, mut mounted_threads) = (Vec::new(), FxHashSet::default());

    let mut platform: Vec<Option<(u32, Owners)>> = Vec::new();
    for &thread in &roots.threads {
        let Some(object) = vm
            .salvage(thread.object(), || format!("thread {} is left out", thread.address))
            .flatten()
            .filter(|object| set.contains(object.0.address))
        else {
            platform.push(None);
            continue;
        };
        let (steps, mut owners) = (stacks.walk(thread), Owners::new());
        let mounted = vm
            .salvage(thread.mounted(), || "a virtual thread is left out".into())
            .flatten()
            .filter(|mounted| set.contains(mounted.0.address))
            .zip(steps.iter().position(|step| matches!(step, Step::Carrier)));
        if let Some((mounted, split)) = mounted {
            held.push((mounted.0.address, Held::Thread { serial: traces.thread(&steps[..split], &mut owners)? }));
            mounted_threads.insert(mounted.0.address);
        }
        let serial = traces.thread(&steps[owners.len()..], &mut owners)?;
        held.push((object.0.address, Held::Thread { serial }));
        platform.push(Some((serial, owners)));
    }
    for root in roots.list {
        let how = match root.kind {
            RootKind::Thread { .. } => continue,
            RootKind::Frame { thread, step } => platform[thread].as_ref().map_or(Held::Vm, |(own, owners)| {
                let (serial, depth) = owners.get(step).copied().unwrap_or((*own, UNKNOWN_DEPTH));
                Held::Frame { serial, depth }
            }),
            RootKind::JniLocal { thread } => {
                platform[thread].as_ref().map_or(Held::Vm, |&(serial, _)| Held::JniLocal { serial })
            }
            RootKind::JniGlobal => Held::JniGlobal,
            RootKind::BootLoader | RootKind::Vm | RootKind::Weak => Held::Vm,
        };
        held.push((root.address, how));
    }

    // A stack chunk's record has no room for its frames, so what they hold is written as roots.
    for found in virtual_threads.iter().filter(|found| !mounted_threads.contains(&found.address)) {
        let (steps, mut owners) =
            (stacks.walk_unmounted(ThreadObject(Object { vm, address: found.address })), Owners::new());
        if steps.iter().any(|step| step.frame().is_some()) {
            held.push((found.address, Held::Thread { serial: traces.thread(&steps, &mut owners)? }));
            let visited = stacks.frame_references(&steps, &mut |step, address, _| {
                held.push((address, Held::Frame { serial: owners[step].0, depth: owners[step].1 }))
            });
            // A dead thread's frames may name code that is gone.
            vm.salvage(visited.or_else(|fault| if selection == Selection::Live { Err(fault) } else { Ok(()) }), || {
                "the locals of a virtual thread are lost".into()
            });
        }
    }
    held.iter_mut().for_each(|(address, _)| *address = vm.references.current(*address, &vm.memory).unwrap_or_default());
    held.retain(|(address, _)| set.contains(*address));
    held.dedup();
    Ok(RootRecords(held))
}

impl RootRecords {
    pub fn write(self, records: &mut Records) -> Result<()> {
        // Readers want to know a thread before its locals.
        let (threads, others): (Vec<_>, Vec<_>) =
            self.0.into_iter().partition(|(_, held)| matches!(held, Held::Thread { .. }));
        threads.into_iter().chain(others).try_for_each(|(id, held)| match held {
            Held::Thread { serial } => {
                records.in_segment(tag::ROOT_THREAD_OBJECT, |record| record.id(id).u32(serial).u32(NO_TRACE + serial))
            }
            Held::Frame { serial, depth } => {
                records.in_segment(tag::ROOT_JAVA_FRAME, |record| record.id(id).u32(serial).u32(depth))
            }
            Held::JniLocal { serial } => {
                records.in_segment(tag::ROOT_JNI_LOCAL, |record| record.id(id).u32(serial).u32(UNKNOWN_DEPTH))
            }
            Held::JniGlobal => records.in_segment(tag::ROOT_JNI_GLOBAL, |record| record.id(id).id(Addr::NULL)),
            Held::Vm => records.in_segment(tag::ROOT_UNKNOWN, |record| record.id(id)),
        })
    }
}
