//! Infers the stack maps that the JVM drops from the classes that it does not verify, such as the JDK's own.

use super::frames::{Frame, Machine, THROWABLE, Type};
use super::hierarchy::{Hierarchy, Supertypes};
use super::method::STACK_MAP;
use super::model::{Code, Member, Model, shorts};
use super::pool::Pool;
use crate::vm::bytecode::{Opcodes, op, successors};
use std::collections::{BTreeMap, BTreeSet};

/// An older class file is verified without stack maps if need be.
const FIRST_VERSION_WITH_MAPS: u16 = 51;
const ACC_STATIC: u16 = 8;
const FULL_FRAME: u8 = 255;
/// The most slots that may be copied, and bytes of names that may be read, for one method.
const MAX_WORK: usize = 1 << 24;
/// The most slots that the frames of one method may have.
const MAX_SLOTS: usize = 1 << 21;

/// The places that need a frame: those that are reached other than from the instruction before.
fn joins(code: &Code) -> Option<BTreeSet<usize>> {
    let mut joins: BTreeSet<usize> = code.handlers.iter().map(|&[_, _, handler, _]| handler.into()).collect();
    for (bci, opcode, length) in Opcodes::standard().instructions(&code.bytes)? {
        let (targets, goes_on) = successors(&code.bytes, bci, opcode)?;
        joins.extend(targets.into_iter().chain((!goes_on && bci + length < code.bytes.len()).then_some(bci + length)));
    }
    Some(joins)
}

fn lacks_map(method: &Member) -> bool {
    let needs_map = |code| joins(code).is_none_or(|joins| !joins.is_empty());
    method.code.as_ref().is_some_and(|code| !code.attributes.has(STACK_MAP) && needs_map(code))
}

pub fn is_incomplete(model: &Model) -> bool {
    model.major_version >= FIRST_VERSION_WITH_MAPS && model.methods.iter().any(lacks_map)
}

/// Adds the maps that are missing, and tells whether all of them could be inferred.
pub fn complete(model: &mut Model, hierarchy: &Hierarchy) -> bool {
    let mut is_complete = true;
    for method in model.methods.iter_mut().filter(|method| lacks_map(method)) {
        let map = infer(method, model.this_class, &mut model.pool, hierarchy);
        is_complete &= map.is_some();
        if let Some(code) = &mut method.code {
            code.attributes.add(STACK_MAP, map);
        }
    }
    is_complete
}

fn infer(method: &Member, this_class: u16, pool: &mut Pool, hierarchy: &Hierarchy) -> Option<Vec<u8>> {
    let code = method.code.as_ref()?;
    let mut machine = Machine::new(pool, &code.bytes, pool.class_name(this_class)?, Supertypes::new(hierarchy));
    let is_static = method.flags & ACC_STATIC != 0;
    let first = machine.enter(pool.text(method.name)?, pool.text(method.descriptor)?, is_static, code.max_locals)?;
    let frames = flow(&mut machine, code, pool, first)?;
    let mut classes = BTreeMap::new();
    for slot in frames.values().flat_map(|frame| frame.locals.iter().chain(&frame.stack)) {
        if let Type::Reference(any) = slot {
            let names = || any.iter().map(|&name| &*machine.names[name]).collect::<Vec<_>>();
            classes.entry(any).or_insert_with(|| machine.supertypes.common(&names()));
        }
    }
    let (mut out, mut next) = (shorts(&[frames.len() as u16]), 0);
    for (&bci, frame) in &frames {
        out.push(FULL_FRAME);
        out.extend(shorts(&[(bci - next) as u16]));
        next = bci + 1;
        let used = frame.locals.iter().rposition(|slot| *slot != Type::Top).map_or(0, |last| last + 1);
        for slots in [&frame.locals[..used], &frame.stack] {
            encode(slots, |any| pool.add_class(&classes[any]), &mut out);
        }
    }
    Some(out)
}

/// The frame at each join, unless some code cannot be reached or makes no sense.
fn flow(machine: &mut Machine, code: &Code, pool: &Pool, first: Frame) -> Option<BTreeMap<usize, Frame>> {
    let (joins, instructions) = (joins(code)?, Opcodes::standard().instructions(&code.bytes)?);
    if joins.len() * (first.locals.len() + usize::from(code.max_stack)) > MAX_SLOTS {
        return None;
    }
    let mut handlers = Vec::new();
    for &[start, end, handler, class] in &code.handlers {
        let caught = if class == 0 { THROWABLE } else { pool.class_name(class)? };
        machine.supertypes.imply(caught, THROWABLE);
        handlers.push((usize::from(start)..usize::from(end), usize::from(handler), machine.reference(caught)));
    }
    let (mut frames, mut pending, mut work) = (BTreeMap::from([(0, first)]), BTreeSet::from([0]), MAX_WORK);
    while let Some(start) = pending.pop_first() {
        let mut frame = frames.get(&start)?.clone();
        let mut reach = |target: usize, frame: &Frame| {
            let merged = frames.get(&target).map_or_else(|| Some(frame.clone()), |known| known.merge(frame))?;
            if frames.get(&target) != Some(&merged) {
                frames.insert(target, merged);
                pending.insert(target);
            }
            Some(())
        };
        let first = instructions.binary_search_by_key(&start, |&(bci, ..)| bci).ok()?;
        for &(bci, opcode, length) in &instructions[first..] {
            let (targets, goes_on) = successors(&code.bytes, bci, opcode)?;
            let catching: Vec<_> = handlers.iter().filter(|(range, ..)| range.contains(&bci)).collect();
            work = work.checked_sub(handlers.len() + frame.weight() * (1 + targets.len() + catching.len()))?;
            work = work.checked_sub(std::mem::take(&mut machine.text_read))?;
            let mut throw = |frame: &Frame| {
                catching.iter().try_for_each(|(_, handler, caught)| {
                    reach(*handler, &Frame { locals: frame.locals.clone(), stack: vec![caught.clone()] })
                })
            };
            throw(&frame)?;
            machine.step(&mut frame, bci)?;
            // A constructor may throw before or after it has initialised its object.
            if opcode == op::INVOKESPECIAL {
                throw(&frame)?;
            }
            let falls_into_join = goes_on && joins.contains(&(bci + length));
            let mut targets = targets.into_iter().chain(falls_into_join.then_some(bci + length));
            targets.try_for_each(|target| reach(target, &frame))?;
            if falls_into_join || !goes_on {
                break;
            }
        }
    }
    frames.retain(|bci, _| joins.contains(bci));
    (frames.len() == joins.len()).then_some(frames)
}

/// A count and the verification types of the specification, in which a long or a double is one entry.
fn encode(slots: &[Type], mut class_index: impl FnMut(&Vec<usize>) -> u16, out: &mut Vec<u8>) {
    let is_second_half = |index: usize| slots[..index].last().is_some_and(Type::is_wide);
    let types: Vec<&Type> =
        (0..slots.len()).filter(|&index| !is_second_half(index)).map(|index| &slots[index]).collect();
    out.extend(shorts(&[types.len() as u16]));
    for slot in types {
        let (tag, operand) = match slot {
            Type::Top => (0, None),
            Type::Primitive(b'F') => (2, None),
            Type::Primitive(b'D') => (3, None),
            Type::Primitive(b'J') => (4, None),
            Type::Primitive(_) => (1, None),
            Type::Reference(any) if any.is_empty() => (5, None),
            Type::UninitializedThis => (6, None),
            Type::Reference(any) => (7, Some(class_index(any))),
            Type::Uninitialized(bci) => (8, Some(*bci)),
        };
        out.push(tag);
        out.extend(shorts(operand.as_slice()));
    }
}

#[cfg(test)]
mod tests {
    use super::super::model::Attributes;
    use super::super::pool::Constant;
    use super::*;
    use proptest::prelude::*;

    fn map_of(bytes: Vec<u8>, handlers: Vec<[u16; 4]>) -> Option<Vec<u8>> {
        let mut pool = Pool::new(vec![Constant::default()]);
        let (class, name, descriptor) = (pool.add_class(b"A"), pool.add_text(b"f"), pool.add_text(b"(J[LA;)V"));
        let code = Some(Code { max_stack: 9, max_locals: 5, bytes, handlers, attributes: Attributes::default() });
        let method = Member { flags: ACC_STATIC, name, descriptor, code, attributes: Attributes::default() };
        infer(&method, class, &mut pool, &Hierarchy::default())
    }

    #[test]
    fn a_variable_of_one_path_is_gone_where_the_paths_meet() {
        // 0: aload_2; ifnull 6; fconst_0; fstore_3; 6: return
        let map = map_of(vec![44, 198, 0, 5, 11, 70, 177], Vec::new());
        assert_eq!(map.unwrap(), [0, 1, FULL_FRAME, 0, 6, 0, 2, 4, 7, 0, 6, 0, 0]);
    }

    proptest! {
        #![proptest_config(crate::seeded())]
        #[test]
        fn any_code_is_mapped_or_refused(code in prop::collection::vec(prop_oneof![3 => 0u8..16, 1 => 0u8..203], 0..24), handlers in prop::collection::vec([0u16..9, 0..9, 0..9, 0..3], 0..2)) {
            let most = code.len();
            prop_assert!(map_of(code, handlers).is_none_or(|map| usize::from(map[1]) <= most));
        }
    }
}
