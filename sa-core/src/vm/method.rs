use super::stream::Stream;
use super::{Class, Snapshot};
use crate::layout::class::{Methods, method_has};
use crate::memory::{Addr, Fault, Memory, MemoryExt, Read, ensure};

const ACC_STATIC: u16 = 0x8;
const ACC_SYNCHRONIZED: u16 = 0x20;
const ACC_NATIVE: u16 = 0x100;
const CLASS_FILE_FLAGS: u16 = 0x1dff;
/// In a line table, this byte announces two compressed integers.
const WIDE_LINE_ENTRY: u8 = 0xff;
const MAX_LINE_ENTRIES: usize = 1 << 17;

/// A method of a class, or an older version of one that a frame still runs.
#[derive(Clone, Copy)]
pub struct Method<'s> {
    pub(crate) vm: &'s Snapshot<'s>,
    /// The address of the JVM's `Method`.
    pub address: Addr,
    /// The address of its `ConstMethod`.
    pub(crate) body: Addr,
}

/// An entry of a method's table of local variables.
#[derive(Debug, Clone, PartialEq, Eq)]
#[allow(missing_docs)]
pub struct LocalVariable {
    pub name: String,
    pub descriptor: String,
    pub generic_signature: Option<String>,
    pub slot: u16,
    /// The bytecode indexes at which the variable is in scope.
    pub scope: std::ops::Range<u32>,
}

/// An entry of a method's exception table, as bytecode indexes and a constant pool index.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[allow(missing_docs)]
pub struct ExceptionHandler {
    pub start: u16,
    pub end: u16,
    pub handler: u16,
    pub class_index: u16,
}

/// The tables at the end of a `ConstMethod`, each as its 16-bit values.
#[derive(Debug, Default)]
pub(crate) struct MethodTables {
    /// The arrays of method, parameter, type and default annotations.
    pub annotations: [Addr; 4],
    pub generic_signature: Option<u16>,
    pub parameters: Option<Vec<u16>>,
    pub checked_exceptions: Vec<u16>,
    pub exception_handlers: Vec<u16>,
    pub local_variables: Vec<u16>,
}

impl<'s> Snapshot<'s> {
    /// The method whose `Method` is at `address`.
    pub(crate) fn method_at(&'s self, address: Addr) -> Read<Method<'s>> {
        ensure(!address.is_null() && address.is_word_aligned(), address, "method")?;
        Ok(Method { vm: self, address, body: self.memory.ptr(address + self.layout.method.const_method)? })
    }
}

impl<'s> Method<'s> {
    pub(crate) fn layout(self) -> &'s Methods {
        &self.vm.layout.method
    }

    pub(crate) fn short(self, offset: u64) -> Read<u16> {
        self.vm.memory.u16(self.body + offset)
    }

    /// The method's own constant pool. After a redefinition its class has another.
    pub(crate) fn constants(self) -> Read<Addr> {
        self.vm.memory.ptr(self.body + self.layout().constants)
    }

    fn constant_text(self, index: u16) -> Read<String> {
        self.vm.symbol(self.vm.pool_symbol(self.constants()?, index.into())?)
    }

    /// The declaring class.
    pub fn class(self) -> Read<Class<'s>> {
        Ok(self.vm.class_at(self.vm.memory.ptr(self.constants()? + self.vm.layout.class.pool_holder)?))
    }

    /// The name.
    pub fn name(self) -> Read<String> {
        self.constant_text(self.short(self.layout().name_index)?)
    }

    /// The descriptor, such as `(I)V`.
    pub fn descriptor(self) -> Read<String> {
        self.constant_text(self.short(self.layout().signature_index)?)
    }

    /// The class, the name and the descriptor, such as `java.lang.Object.wait(J)V`.
    pub fn full_name(self) -> Read<String> {
        Ok(format!("{}.{}{}", self.class()?.name()?, self.name()?, self.descriptor()?))
    }

    /// The signature with type parameters.
    pub fn generic_signature(self) -> Read<Option<String>> {
        self.tables()?.generic_signature.map(|index| self.constant_text(index)).transpose()
    }

    /// The flags of the class file.
    pub fn access_flags(self) -> Read<u16> {
        Ok(self.vm.memory.u16(self.address + self.layout().access_flags)? & CLASS_FILE_FLAGS)
    }

    /// Whether the method has no receiver.
    pub fn is_static(self) -> Read<bool> {
        Ok(self.access_flags()? & ACC_STATIC != 0)
    }

    /// Whether the method has no bytecodes because it is native.
    pub fn is_native(self) -> Read<bool> {
        Ok(self.access_flags()? & ACC_NATIVE != 0)
    }

    /// Whether the method locks its receiver or its class.
    pub fn is_synchronized(self) -> Read<bool> {
        Ok(self.access_flags()? & ACC_SYNCHRONIZED != 0)
    }

    /// Whether the JVM has made the method up, to report a default method that is missing or in conflict.
    pub(crate) fn is_overpass(self) -> Read<bool> {
        Ok(self.short(self.layout().flags)? & method_has::OVERPASS != 0)
    }

    /// The number of slots that the receiver and the parameters take.
    pub(crate) fn parameter_slots(self) -> Read<u16> {
        self.short(self.layout().parameter_slots)
    }

    /// The number of slots for local variables, parameters included.
    pub(crate) fn local_slots(self) -> Read<u16> {
        Ok(self.short(self.layout().max_locals)?.max(self.parameter_slots()?))
    }

    /// The number of bytes of bytecode.
    pub(crate) fn code_size(self) -> Read<u32> {
        self.short(self.layout().code_size).map(u32::from)
    }

    pub(crate) fn code_start(self) -> Addr {
        self.body + self.layout().bytecodes
    }

    /// The bytecodes, as the JVM has rewritten them.
    pub(crate) fn code(self) -> Read<Vec<u8>> {
        self.vm.memory.bytes(self.code_start(), self.code_size()?.into())
    }

    /// Pairs of a bytecode index and the source line that starts there, in no order.
    pub(crate) fn line_table(self) -> Read<Vec<(u32, u32)>> {
        if self.short(self.layout().flags)? & method_has::LINES == 0 {
            return Ok(Vec::new());
        }
        decode_lines(Stream::new(
            &self.vm.memory,
            self.code_start() + self.code_size()?.into(),
            self.layout().integer_bias,
        ))
    }

    /// The source line of the bytecode at `bci`.
    pub fn line_of(self, bci: u32) -> Read<Option<u32>> {
        let table = self.line_table()?;
        let exact = table.iter().find(|(start, _)| *start == bci);
        Ok(exact
            .or_else(|| table.iter().filter(|(start, _)| *start < bci).max_by_key(|(start, _)| *start))
            .map(|&(_, line)| line))
    }

    /// Reads the tables backwards from the end, where each stands before its length.
    pub(crate) fn tables(self) -> Read<MethodTables> {
        let (memory, flags) = (&self.vm.memory, self.short(self.layout().flags)?);
        let mut end = self.body.words(memory.i32(self.body + self.layout().words)?.into());
        let mut tables = MethodTables::default();
        for (annotations, _) in
            tables.annotations.iter_mut().zip(method_has::ANNOTATIONS).filter(|(_, flag)| flags & flag != 0)
        {
            end = end - 8;
            *annotations = memory.ptr(end)?;
        }
        if flags & method_has::GENERIC_SIGNATURE != 0 {
            end = end - 2;
            tables.generic_signature = Some(memory.u16(end)?);
        }
        let mut table = |flag: u16, values_per_entry: u64| -> Read<Option<Vec<u16>>> {
            if flags & flag == 0 {
                return Ok(None);
            }
            let bytes = 2 * values_per_entry * u64::from(memory.u16(end - 2)?);
            end = end - 2 - bytes;
            ensure(end >= self.code_start(), self.address, "method")?;
            memory.u16s(end, bytes / 2).map(Some)
        };
        tables.parameters = table(method_has::PARAMETERS, 2)?;
        tables.checked_exceptions = table(method_has::CHECKED_EXCEPTIONS, 1)?.unwrap_or_default();
        tables.exception_handlers = table(method_has::EXCEPTION_TABLE, 4)?.unwrap_or_default();
        tables.local_variables = table(method_has::LOCAL_VARIABLES, 6)?.unwrap_or_default();
        Ok(tables)
    }

    /// The exception table.
    pub(crate) fn exception_handlers(self) -> Read<Vec<ExceptionHandler>> {
        let values = self.tables()?.exception_handlers;
        Ok(values
            .as_chunks()
            .0
            .iter()
            .map(|&[start, end, handler, class_index]| ExceptionHandler { start, end, handler, class_index })
            .collect())
    }

    /// The table of local variables, which only `javac -g` writes.
    pub(crate) fn local_variables(self) -> Read<Vec<LocalVariable>> {
        let variable = |&[start, length, name, descriptor, generic, slot]: &[u16; 6]| {
            Ok(LocalVariable {
                name: self.constant_text(name)?,
                descriptor: self.constant_text(descriptor)?,
                generic_signature: (generic != 0).then(|| self.constant_text(generic)).transpose()?,
                slot,
                scope: start.into()..u32::from(start) + u32::from(length),
            })
        };
        self.tables()?.local_variables.as_chunks().0.iter().map(variable).collect()
    }

    /// The descriptor of each parameter with its slot. A receiver comes first.
    pub(crate) fn parameters(self) -> Read<Vec<(u16, String)>> {
        let descriptor = self.descriptor()?;
        let receiver = (!self.is_static()?)
            .then(|| Ok(format!("L{};", String::from_utf8_lossy(&self.class()?.symbol()?))))
            .transpose()?;
        let (parameters, _) = split_descriptor(descriptor.as_bytes()).ok_or(Fault::Invalid(self.address, "method"))?;
        let parameters = parameters.into_iter().map(|parameter| String::from_utf8_lossy(parameter).into_owned());
        let mut slot = 0u16;
        let slotted = receiver.into_iter().chain(parameters).map(|parameter| {
            let own = slot;
            slot = slot.saturating_add(if parameter == "J" || parameter == "D" { 2 } else { 1 });
            (own, parameter)
        });
        Ok(slotted.collect())
    }
}

/// The descriptors of a method's parameters and of its result.
pub(crate) fn split_descriptor(descriptor: &[u8]) -> Option<(Vec<&[u8]>, &[u8])> {
    let (mut parameters, mut rest) = (Vec::new(), descriptor.strip_prefix(b"(")?);
    while *rest.first()? != b')' && parameters.len() <= u8::MAX.into() {
        let base = rest.iter().position(|&letter| letter != b'[')?;
        let last = if rest[base] == b'L' { rest.iter().position(|&letter| letter == b';')? } else { base };
        parameters.push(rest.split_off(..=last)?);
    }
    Some((parameters, rest.strip_prefix(b")")?))
}

fn decode_lines(mut stream: Stream<impl Memory + ?Sized>) -> Read<Vec<(u32, u32)>> {
    let (mut table, mut bci, mut line) = (Vec::new(), 0u32, 0u32);
    loop {
        let (bci_step, line_step) = match stream.byte()? {
            0 => return Ok(table),
            WIDE_LINE_ENTRY => (stream.signed()?, stream.signed()?),
            both => ((both >> 3).into(), (both & 7).into()),
        };
        ensure(table.len() < MAX_LINE_ENTRIES, stream.position(), "line table")?;
        (bci, line) = (bci.wrapping_add_signed(bci_step), line.wrapping_add_signed(line_step));
        table.push((bci, line));
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::vm::stream::tests::encode;
    use proptest::prelude::*;

    proptest! {
        #![proptest_config(crate::seeded())]
        #[test]
        fn a_line_table_comes_back(table in prop::collection::vec((0u32..40, 1u32..12), 0..20), bias in 0u8..2) {
            let (mut bytes, mut last) = (Vec::new(), (0, 0));
            for &(bci, line) in &table {
                let (bci_step, line_step) = (bci as i32 - last.0 as i32, line as i32 - last.1 as i32);
                if (1..31).contains(&bci_step) && (0..8).contains(&line_step) {
                    bytes.push((bci_step << 3 | line_step) as u8);
                } else {
                    bytes.push(WIDE_LINE_ENTRY);
                    bytes.extend([bci_step, line_step].into_iter().flat_map(|step| encode((step << 1 ^ step >> 31) as u32, bias)));
                }
                last = (bci, line);
            }
            bytes.push(0);
            prop_assert_eq!(decode_lines(Stream::new(bytes.as_slice(), Addr::NULL, bias)), Ok(table));
        }

        #[test]
        fn parameters_come_back(parameters in prop::collection::vec(r"\[{0,2}([IJZ]|L[a-zé/)]{1,6};)", 0..6), junk: String) {
            let descriptor = format!("({})V", parameters.concat());
            let expected = parameters.iter().map(String::as_bytes).collect();
            prop_assert_eq!(split_descriptor(descriptor.as_bytes()), Some((expected, &b"V"[..])));
            let junk_descriptor = format!("({junk}");
            let found = split_descriptor(junk_descriptor.as_bytes()).unwrap_or_default().0.concat();
            prop_assert!(junk.as_bytes().starts_with(&found));
        }
    }
}
