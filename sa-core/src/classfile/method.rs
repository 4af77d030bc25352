//! Rebuilds methods, and undoes what the JVM and debuggers have done to their code.

use super::class::{ANNOTATIONS, TYPE_ANNOTATIONS};
use super::model::{Attributes, Code, Member, shorts};
use super::pool::{Pool, tag};
use super::source::Source;
use crate::layout::class_file::CacheTable;
use crate::memory::{Addr, Fault, MemoryExt, Read};
use crate::vm::Method;
use crate::vm::bytecode::{Opcodes, op};
use rustc_hash::FxHashMap;

pub const STACK_MAP: &str = "StackMapTable";
const MAX_BREAKPOINTS: usize = 1 << 20;

/// What the operand of a rewritten instruction is an index into.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Table {
    References,
    Fields,
    Methods,
    CallSites,
}

/// What a class's methods share.
struct Rewriting<'s> {
    source: &'s Source<'s>,
    pool: &'s Pool,
    /// The pool's cache, which a class gets when its code is rewritten.
    cache: Option<Addr>,
    references: Vec<u16>,
    /// For the indexes of a method's name and descriptor, the place and the covered opcode of each breakpoint.
    breakpoints: FxHashMap<(u16, u16), Vec<(u32, u8)>>,
}

pub fn rebuild_all(source: &Source, pool: &Pool) -> Read<Vec<Member>> {
    let rewriting = Rewriting::read(source, pool)?;
    let mut methods = Vec::new();
    for method in source.class.methods()? {
        if !method.is_overpass()? {
            methods.push(method);
        }
    }
    // The JVM sorts methods. Unless it has kept their first order, that of their allocation comes close.
    let order = source.array(source.class.pointer(source.layout.method_order)?, 4)?.unwrap_or_default();
    let order = Some(order.as_chunks().0).filter(|order| order.len() == methods.len());
    let mut methods: Vec<(usize, Method)> = methods.into_iter().enumerate().collect();
    methods
        .sort_by_key(|&(index, method)| order.map_or(method.body.0, |order| u32::from_le_bytes(order[index]).into()));
    methods.into_iter().map(|(_, method)| rewriting.method(method)).collect()
}

impl<'s> Rewriting<'s> {
    fn read(source: &'s Source<'s>, pool: &'s Pool) -> Read<Self> {
        let (memory, layout) = (source.memory, source.layout);
        let cache = memory.ptr(source.constants + source.class.vm.layout.class.pool_cache)?.non_null();
        let (is_in_cache, map) = layout.reference_map;
        let owner = cache.map(|cache| if is_in_cache { cache } else { source.constants });
        let references = owner.map_or(Ok(Vec::new()), |owner| source.shorts_in(owner + map))?;
        let (fields, mut breakpoints) = (layout.breakpoints, FxHashMap::<_, Vec<_>>::default());
        for at in memory.list(source.class.pointer(fields.first)?, fields.next).take(MAX_BREAKPOINTS) {
            let at = at?;
            let method = (memory.u16(at + fields.name_index)?, memory.u16(at + fields.signature_index)?);
            let breakpoint = (memory.u32(at + fields.bci)?, memory.u8(at + fields.opcode)?);
            breakpoints.entry(method).or_default().push(breakpoint);
        }
        Ok(Self { source, pool, cache, references, breakpoints })
    }

    fn pool_index(&self, cache: Addr, table: Table, index: u32) -> Read<u16> {
        let (memory, layout) = (self.source.memory, self.source.layout);
        let CacheTable { array, first_entry, entry_size, pool_index } = match table {
            Table::References => {
                return self.references.get(index as usize).copied().ok_or(Fault::Invalid(cache, "constant"));
            }
            Table::Fields => layout.field_cache,
            Table::Methods => layout.method_cache,
            Table::CallSites => layout.call_site_cache,
        };
        let entries = array.map_or(Ok(cache), |array| memory.ptr(cache + array))?;
        memory.u16(entries + first_entry + entry_size * u64::from(index) + pool_index)
    }

    fn method(&self, method: Method) -> Read<Member> {
        let (source, tables, mut attributes) = (self.source, method.tables()?, Attributes::default());
        let (name, descriptor) =
            (method.short(method.layout().name_index)?, method.short(method.layout().signature_index)?);
        let is_text = |index| self.pool.tag(index) == tag::UTF8;
        source.check(method.constants()? == source.constants && is_text(name) && is_text(descriptor), "method")?;
        source.spend(2 * (tables.checked_exceptions.len() + tables.exception_handlers.len()))?;
        attributes.add_table("Exceptions", &tables.checked_exceptions, 1);
        // Some JDKs do not update these indexes when a class is redefined.
        let parameters = tables.parameters.filter(|values| {
            values.len() / 2 <= u8::MAX.into() && values.iter().step_by(2).all(|&name| name == 0 || is_text(name))
        });
        let parameters = parameters.map(|values| [vec![(values.len() / 2) as u8], shorts(&values)].concat());
        attributes.add("MethodParameters", parameters);
        attributes.add_index("Signature", tables.generic_signature.unwrap_or(0));
        let names = [ANNOTATIONS, "RuntimeVisibleParameterAnnotations", TYPE_ANNOTATIONS, "AnnotationDefault"];
        for (name, array) in names.into_iter().zip(tables.annotations) {
            attributes.add(name, source.array(array, 1)?);
        }
        let code = (method.code_size()? > 0).then(|| {
            Ok(Code {
                max_stack: method.short(source.layout.max_stack)?,
                max_locals: method.short(method.layout().max_locals)?,
                bytes: self.code(method, (name, descriptor))?,
                handlers: tables.exception_handlers.as_chunks().0.into(),
                attributes: self.code_attributes(method, &tables.local_variables)?,
            })
        });
        Ok(Member { flags: method.access_flags()?, name, descriptor, code: code.transpose()?, attributes })
    }

    fn code(&self, method: Method, key: (u16, u16)) -> Read<Vec<u8>> {
        let mut code = method.code()?;
        self.source.spend(code.len())?;
        for &(bci, covered) in self.breakpoints.get(&key).into_iter().flatten() {
            if let Some(opcode @ &mut op::BREAKPOINT) = code.get_mut(bci as usize) {
                *opcode = covered;
            }
        }
        let lookup = self.cache.map(|cache| move |table, index| self.pool_index(cache, table, index));
        let is_restored = restore(&mut code, self.source.opcodes, lookup, |index| self.pool.tag(index))?;
        if is_restored { Ok(code) } else { Err(Fault::Invalid(method.address, "bytecode")) }
    }

    fn code_attributes(&self, method: Method, variables: &[u16]) -> Read<Attributes> {
        let lines: Vec<u16> = method.line_table()?.iter().flat_map(|&(bci, line)| [bci as u16, line as u16]).collect();
        self.source.check(lines.len() / 2 <= u16::MAX.into(), "line table")?;
        self.source.spend(2 * lines.len() + 4 * variables.len())?;
        // The JVM merges the table of generic types into that of descriptors.
        let (mut plain, mut generic) = (Vec::new(), Vec::new());
        for &[start, length, name, descriptor, signature, slot] in variables.as_chunks().0 {
            plain.extend([start, length, name, descriptor, slot]);
            if signature != 0 {
                generic.extend([start, length, name, signature, slot]);
            }
        }
        let mut attributes = Attributes::default();
        attributes.add_table("LineNumberTable", &lines, 2);
        attributes.add_table("LocalVariableTable", &plain, 5);
        attributes.add_table("LocalVariableTypeTable", &generic, 5);
        attributes.add(STACK_MAP, self.source.bytes_in(method.body + self.source.layout.stack_map)?);
        Ok(attributes)
    }
}

/// Gives each instruction its standard opcode and, through `lookup` if the code was rewritten, its pool index.
/// Tells whether all of them then name a constant of the right kind, as they do not in the middle of rewriting.
fn restore(
    code: &mut [u8],
    opcodes: &Opcodes,
    lookup: Option<impl Fn(Table, u32) -> Read<u16>>,
    tag_of: impl Fn(u16) -> u8,
) -> Read<bool> {
    let Some(instructions) = opcodes.instructions(code) else { return Ok(false) };
    for (bci, opcode, _) in instructions {
        let was_standard = std::mem::replace(&mut code[bci], opcode) == opcode;
        let (table, width, tags): (_, _, &[u8]) = match opcode {
            op::LDC | op::LDC_W if !was_standard => (
                Table::References,
                if opcode == op::LDC { 1 } else { 2 },
                &[tag::STRING, tag::METHOD_HANDLE, tag::METHOD_TYPE, tag::DYNAMIC],
            ),
            op::GETSTATIC..=op::PUTFIELD => (Table::Fields, 2, &[tag::FIELD]),
            op::INVOKEVIRTUAL..op::INVOKEDYNAMIC => (Table::Methods, 2, &[tag::METHOD, tag::INTERFACE_METHOD]),
            op::INVOKEDYNAMIC => (Table::CallSites, 4, &[tag::CALL_SITE]),
            _ => continue,
        };
        let operand = &mut code[bci + 1..][..width];
        if let Some(lookup) = &lookup {
            // Rewritten operands are little-endian, and older JDKs invert that of a call site.
            let index = operand.iter().rev().fold(0, |index, &byte| index << 8 | i32::from(byte));
            let [high, low] = lookup(table, index.max(!index) as u32)?.to_be_bytes();
            match operand {
                [only] if high == 0 => *only = low,
                [_] => return Ok(false),
                _ => operand.copy_from_slice(&[high, low, 0, 0][..width]),
            }
        }
        if !tags.contains(&tag_of(operand.iter().take(2).fold(0, |index, &byte| index << 8 | u16::from(byte)))) {
            return Ok(false);
        }
    }
    Ok(true)
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    proptest! {
        #![proptest_config(crate::seeded())]
        #[test]
        fn operands_come_back(field in 0u16..1000, site in 0i32..1000, is_inverted: bool) {
            let site_operand = if is_inverted { !site } else { site }.to_le_bytes();
            let mut code = [&[op::GETFIELD][..], &field.to_le_bytes(), &[op::INVOKEDYNAMIC], &site_operand].concat();
            let lookup = |table, index: u32| Ok(index as u16 + if table == Table::Fields { 1 } else { 2000 });
            let tag_of = |index| if index < 2000 { tag::FIELD } else { tag::CALL_SITE };
            prop_assert_eq!(restore(&mut code, &Opcodes::standard(), Some(lookup), tag_of), Ok(true));
            let expected = [&[op::GETFIELD][..], &shorts(&[field + 1]), &[op::INVOKEDYNAMIC], &shorts(&[site as u16 + 2000, 0])];
            prop_assert_eq!(code, expected.concat());
        }

        #[test]
        fn any_code_keeps_its_instructions(code in prop::collection::vec(prop_oneof![0u8..20, 168u8..204], 0..30), tag in 8u8..19) {
            let (mut restored, opcodes) = (code.clone(), Opcodes::standard());
            restore(&mut restored, &opcodes, Some(|_, index| Ok(index as u16)), |_| tag).unwrap();
            prop_assert_eq!(opcodes.instructions(&restored), opcodes.instructions(&code));
        }
    }
}
