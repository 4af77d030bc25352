//! Native frames, and the threads that run no Java code.

use super::os::Clock;
use super::{Frame, Place, Reader, Signal, Thread, ThreadDump};
use crate::native::{Libraries, NativeFrame};
use crate::stack::{self, FoundBy, FrameKind};
use crate::target::{OsThread, Registers};
use crate::vm::{JavaThread, Jvm};
use rustc_hash::{FxHashMap, FxHashSet};
use std::sync::Arc;

impl<'s> Reader<'s> {
    /// Appends the frames from `registers` up to the first one of generated code, leaving out the first `skipped`.
    pub(super) fn add_native(&self, registers: Registers, skipped: usize, frames: &mut Vec<Frame>) {
        for (index, frame) in self.stacks.libraries.frames(registers, skipped > 0).enumerate().skip(skipped) {
            let NativeFrame { registers, is_return_address, signal } = frame;
            let is_generated = self.stacks.code.contains(registers.pc());
            // A signal in generated code gets a frame of its own, since the Java frame has no place for it.
            if !is_generated || signal.is_some() {
                let signal = signal.map(|signal| Signal { number: signal.number, address: signal.address });
                let found_by = if index == 0 { FoundBy::Registers } else { FoundBy::UnwindTables };
                frames.push(Frame::plain(
                    FrameKind::Native,
                    Arc::new(Place::Native { pc: registers.pc(), symbol: None, is_return_address, signal }),
                    found_by,
                ));
            }
            if is_generated {
                break;
            }
        }
    }

    /// Appends a stub's own frame and, below an entry, the native frames that called it.
    pub(super) fn add_native_below(&self, frame: &stack::Frame, frames: &mut Vec<Frame>) {
        frames.extend(frame.stub_name().map(|name| {
            Frame::plain(FrameKind::Stub, Arc::new(Place::Stub { pc: frame.pc(), name: name.into() }), frame.found_by)
        }));
        if frame.is_entry() {
            self.add_native(frame.as_registers(), 1, frames);
        }
    }

    /// The threads of the process that are not Java threads. Those that the JVM does not know have no address.
    pub(super) fn other_threads(&self, java_threads: &[JavaThread<'s>], clock: &Clock) -> Vec<Thread> {
        let claimed: FxHashSet<i32> = java_threads.iter().filter_map(JavaThread::os_thread).map(|os| os.tid).collect();
        let describe = |os: &'s OsThread| {
            let known = self.vm.vm_thread(os);
            let mut thread = known
                .map(|known| Thread { name: known.vm_name().unwrap_or_default(), ..Thread::of_vm(known, clock) })
                .unwrap_or_default();
            thread.host_id = Some(os.tid);
            os.registers
                .filter(|_| self.request.native_frames)
                .into_iter()
                .for_each(|registers| self.add_native(registers, 0, &mut thread.frames));
            thread
        };
        let mut threads: Vec<Thread> =
            self.vm.os_threads().iter().filter(|os| !claimed.contains(&os.tid)).map(describe).collect();
        threads.sort_by_key(|thread| (thread.name != "VM Thread", thread.address.is_none(), thread.host_id));
        threads
    }
}

/// Looks up the symbols of all native frames, which takes too long to be part of the pause.
pub(super) fn name_frames(dump: &mut ThreadDump, jvm: &Jvm) {
    let memory = jvm.peek();
    let libraries = Libraries::new(jvm.target(), jvm.mappings(), &memory);
    let mut named = FxHashMap::default();
    let mut name_all = |frames: &mut [Frame]| {
        for frame in frames {
            if let Place::Native { pc, is_return_address, signal, .. } = *frame.place {
                let describe = || {
                    Arc::new(Place::Native {
                        pc,
                        symbol: libraries.describe(pc, is_return_address),
                        is_return_address,
                        signal,
                    })
                };
                frame.place = if signal.is_some() {
                    describe()
                } else {
                    named.entry((pc, is_return_address)).or_insert_with(describe).clone()
                };
            }
        }
    };
    for thread in dump.threads.iter_mut().chain(&mut dump.vm_threads) {
        name_all(&mut thread.frames);
        thread.mounted.iter_mut().for_each(|mounted| name_all(&mut mounted.frames));
    }
}
