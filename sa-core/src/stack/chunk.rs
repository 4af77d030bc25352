//! The frames that a virtual thread keeps in the heap while they are not on a carrier.

use super::Stacks;
use super::frame::{Encoding, FoundBy, Frame, Position, Step};
use super::site::Site;
use crate::memory::{Addr, Fault, MemoryExt, Read, ensure};
use crate::vm::{Object, Shape};
use std::ops::Range;

/// In a chunk's flags: a collector has made its bitmap, and has compressed its references if the heap's are.
const HAS_BITMAP: i64 = 0x10;
/// Where there is no `bottom` field, this many words lie between the last frame and its arguments' end.
const FRAME_METADATA_WORDS: i64 = 2;

/// The stack inside a `StackChunk`.
pub(super) struct Chunk {
    pub stack: Range<Addr>,
    /// The part that holds frames.
    pub frames: Range<Addr>,
    pub encoding: Encoding,
    pub has_bitmap: bool,
}

impl<'s> Stacks<'s> {
    pub(super) fn chunk(&self, chunk: Object<'s>) -> Read<Chunk> {
        let Shape::Instance { bytes } = chunk.class()?.shape()? else {
            return Err(Fault::Invalid(chunk.address, "stack chunk"));
        };
        let (size, sp) = (chunk.integer("size")?, chunk.integer("sp")?);
        let bottom = if chunk.has("bottom")? {
            chunk.integer("bottom")?
        } else {
            size - chunk.integer("argsize")? - FRAME_METADATA_WORDS
        };
        ensure(0 <= sp && sp <= size && bottom <= size, chunk.address, "stack chunk")?;
        let has_bitmap = chunk.integer("flags")? & HAS_BITMAP != 0;
        let encoding = if has_bitmap && self.vm.layout.object.narrow_references.is_some() {
            Encoding::Narrow
        } else {
            Encoding::Wide
        };
        let start = chunk.address + bytes.into();
        Ok(Chunk {
            stack: start..start.words(size),
            frames: start.words(sp)..start.words(bottom),
            encoding,
            has_bitmap,
        })
    }

    /// Appends the frames in the chunks of `continuation`.
    pub(super) fn follow_chunks(&self, continuation: Object<'s>, steps: &mut Vec<Step<'s>>) -> Read<()> {
        continuation
            .reference("tail")?
            .into_iter()
            .flat_map(|tail| tail.linked_by("parent"))
            .try_for_each(|chunk| self.follow_chunk(&self.chunk(chunk?)?, steps))
    }

    pub(super) fn follow_chunk(&self, chunk: &Chunk, steps: &mut Vec<Step<'s>>) -> Read<()> {
        let (mut sp, mut unextended_sp, mut callee_stub) = (chunk.frames.start, None, None);
        while sp < chunk.frames.end {
            let mut at = self.above(sp)?;
            at.unextended_sp = unextended_sp.unwrap_or(sp);
            if self.code.interpreter.contains(&at.pc) {
                // A chunk can move, so the link to an interpreter frame is a distance from its own slot.
                at.fp = (sp - 16).words(at.fp.0 as i64);
                ensure(at.fp < chunk.stack.end, at.fp, "frame")?;
            }
            let frame = Frame { callee_stub, ..self.frame_at(at, chunk.encoding, FoundBy::StackChunk)? };
            callee_stub = matches!(*frame.site, Site::Stub(_)).then_some((at.pc, at.unextended_sp));
            let caller: Position = self.caller(&frame)?.ok_or(Fault::Invalid(sp, "frame"))?;
            // The return address of the last frame leads out of the chunk, and must not be followed.
            let is_last = frame.interpreted.is_some()
                && self.interpreter_slot(at.fp, self.code.layout.frame.locals)? + 8 >= chunk.frames.end;
            steps.push(Step::Frame(frame));
            if is_last {
                break;
            }
            ensure(caller.sp > sp, sp, "frame")?;
            (sp, unextended_sp) = (caller.sp, Some(caller.unextended_sp));
        }
        Ok(())
    }

    /// The slots of the objects that an unmounted virtual thread holds by lightweight locking.
    pub(super) fn chunk_lock_slots(&self, object: Object<'s>, chunk: &Chunk) -> Read<Vec<u64>> {
        let count = if object.has("lockStackSize")? { object.integer("lockStackSize")? as u8 } else { 0 };
        (0..count).map(|index| self.vm.memory.u64(chunk.stack.start.words(index.into()))).collect()
    }
}
