//! The monitors that a frame holds. Frames show them under every locking mode.

use super::Stacks;
use super::debug_info::Described;
use super::frame::{Activation, Frame};
use super::locals::LocalValue;
use super::site::Site;
use crate::layout::code::InterpreterFrame;
use crate::memory::{Addr, Fault, MemoryExt, Read, ensure};
use crate::vm::code::Blob;
use crate::vm::{Class, JavaThread, Object, Value};

/// More than a method's 64 KB of bytecode can nest.
const MAX_MONITORS: u64 = 1 << 15;
/// A native wrapper's lock lies above the slots for the handles of its six register arguments.
const HANDLE_AREA_BYTES: u32 = 48;

/// A `synchronized` block or method that a frame is in, or is entering.
#[derive(Clone, Copy)]
pub enum FrameLock<'s> {
    /// An ordinary lock.
    Object(Object<'s>),
    /// The compiler has proved the lock needless, so it is not held.
    Eliminated(Object<'s>),
    /// Neither the lock nor its object, which is of this class, exists.
    Replaced(Class<'s>),
}

impl<'s> Stacks<'s> {
    /// The locks of one method, the newest first.
    pub fn locks(&self, activation: &Activation<'_, 's>) -> Read<Vec<FrameLock<'s>>> {
        let frame = activation.frame;
        let objects = |slots: Vec<u64>| {
            slots
                .into_iter()
                .filter_map(|bits| self.object_in_slot(frame.encoding, bits).transpose())
                .map(|object| object.map(FrameLock::Object))
                .collect()
        };
        match (&*frame.site, activation.scope) {
            (Site::Interpreter, _) => self
                .monitor_slots(frame)
                .and_then(objects)
                .or_else(|fault| if frame.is_approximate { Ok(Vec::new()) } else { Err(fault) }),
            _ if frame.is_approximate => Ok(Vec::new()),
            (Site::NativeWrapper(blob, method), _) if method.is_synchronized()? => {
                objects(vec![self.vm.memory.u64(frame.at.unextended_sp + self.receiver_offset(blob)?)?])
            }
            (Site::Compiled { blob, objects, .. }, Some(scope)) if scope.raw.monitors != 0 => {
                let mut info = self.debug_info(blob)?;
                info.values(*objects)?;
                let monitors = info.monitors(scope.raw.monitors)?;
                let lock = |(owner, is_eliminated): &(Described, bool)| {
                    Ok(match self.resolve(frame, blob, &info.definitions, owner, b'L', 0)? {
                        LocalValue::Known(Value::Reference(Some(object))) => {
                            Some(if *is_eliminated { FrameLock::Eliminated(object) } else { FrameLock::Object(object) })
                        }
                        LocalValue::Replaced(object) => Some(FrameLock::Replaced(object.class)),
                        _ => None,
                    })
                };
                monitors.iter().rev().filter_map(|monitor| lock(monitor).transpose()).collect()
            }
            _ => Ok(Vec::new()),
        }
    }

    /// The addresses from the newest monitor record of an interpreter frame to the end of the oldest.
    pub(super) fn monitor_block(&self, frame: &Frame) -> Read<std::ops::Range<Addr>> {
        let slot = self.code.layout.frame.monitors_top;
        let block = self.interpreter_slot(frame.at.fp, slot)?..frame.at.fp.words(slot);
        ensure(
            block.end - block.start <= MAX_MONITORS * InterpreterFrame::MONITOR_BYTES,
            frame.at.fp,
            "interpreter frame",
        )
        .map(|()| block)
    }

    pub(super) fn monitor_slots(&self, frame: &Frame) -> Read<Vec<u64>> {
        let block = self.monitor_block(frame)?;
        let records = (0..(block.end - block.start) / InterpreterFrame::MONITOR_BYTES)
            .map(|index| block.start + index * InterpreterFrame::MONITOR_BYTES);
        records.map(|record| self.vm.memory.u64(record + 8)).collect()
    }

    /// The frame offsets of the receiver and of its lock are two adjacent unexported fields.
    fn receiver_offset(&self, blob: &Blob) -> Read<u64> {
        let (start, end) = blob.layout.native_lock_search;
        let fields = self.vm.memory.bytes(blob.address + start, end.saturating_sub(start))?;
        let fields: Vec<u32> = fields.as_chunks().0.iter().map(|field| u32::from_le_bytes(*field)).collect();
        let is_pair = |pair: &&[u32]| {
            pair[0] < pair[1]
                && pair[1] >= HANDLE_AREA_BYTES
                && u64::from(pair[1]) < blob.frame_bytes
                && (pair[0] | pair[1]).is_multiple_of(8)
        };
        fields.windows(2).rfind(is_pair).map(|pair| pair[0].into()).ok_or(Fault::Missing("the lock of a native method"))
    }

    /// The objects that a platform thread holds by lightweight locking.
    pub fn lock_stack(&self, thread: JavaThread<'s>) -> Read<Vec<Object<'s>>> {
        let encoding = self.thread_stack(thread)?.encoding_at(Addr::NULL);
        thread
            .lock_stack()?
            .filter_map(|slot| {
                self.vm.memory.u64(slot).and_then(|bits| self.object_in_slot(encoding, bits)).transpose()
            })
            .collect()
    }
}
