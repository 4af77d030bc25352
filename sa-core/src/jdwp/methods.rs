//! The command set `Method`, and locations. A method's id is its address.

use super::Debuggee;
use super::packet::{Answer, Code, Input, Reply, require};
use crate::memory::Read;
use crate::vm::{Class, Method};

/// The id of a method that a redefinition has replaced while a frame still runs it.
const OBSOLETE: u64 = 0;

/// The methods of the class file. The JVM sorts them for look-up, but their addresses mostly keep the file's order.
pub(super) fn declared_methods(class: Class) -> Read<Vec<Method>> {
    let mut methods = class.methods()?;
    methods.retain(|method| method.is_overpass() != Ok(true));
    methods.sort_by_key(|method| method.address);
    Ok(methods)
}

/// The id of a method that a frame runs. A redefinition copies even the methods that it leaves as they are.
fn running_method_id(method: Method) -> Read<u64> {
    let current = method.class()?.methods()?;
    if current.iter().any(|other| other.address == method.address) {
        return Ok(if method.is_overpass()? { OBSOLETE } else { method.address.0 });
    }
    // The bytecodes cannot be compared, since they hold indexes into different constant pools.
    let outline = |method: Method| -> Read<_> {
        Ok((method.name()?, method.descriptor()?, method.code_size()?, method.line_table()?, method.local_variables()?))
    };
    let own = Ok(outline(method)?);
    Ok(current.into_iter().find(|&other| outline(other) == own).map_or(OBSOLETE, |other| other.address.0))
}

impl Reply {
    pub(super) fn location(&mut self, method: Method, bci: u32) -> Read<&mut Self> {
        let index = if method.is_native()? { -1 } else { bci.into() };
        Ok(self.class(method.class()?)?.id(running_method_id(method)?).long(index))
    }
}

impl Debuggee<'_> {
    pub(super) fn method(&self, number: u8, input: &mut Input, reply: &mut Reply) -> Answer {
        require(matches!(number, 1 | 2 | 4 | 5), Code::NotImplemented)?;
        let (class, id) = (self.classes.get(input.id()?)?, input.id()?);
        let method = class.methods()?.into_iter().find(|method| method.address.0 == id).ok_or(Code::InvalidMethod);
        match number {
            // IsObsolete
            4 if id == OBSOLETE => reply.boolean(true).done(),
            4 => reply.boolean(method.map(|_| false)?).done(),
            // LineTable
            1 => line_table(method?, reply),
            // VariableTable, VariableTableWithGeneric
            _ => variable_table(method?, number == 5, reply),
        }
    }
}

fn line_table(method: Method, reply: &mut Reply) -> Answer {
    let last = i64::from(method.code_size()?) - 1;
    let mut lines = method.line_table()?;
    lines.sort_by_key(|&(bci, _)| bci);
    reply.long(last.min(0)).long(last).list(lines, |reply, (bci, line)| reply.long(bci.into()).int(line as i32).done())
}

fn variable_table(method: Method, with_generic: bool, reply: &mut Reply) -> Answer {
    require(!method.is_native()?, Code::NativeMethod)?;
    let variables = method.local_variables()?;
    // A method without variables has no table even in a class that was compiled with them.
    let has_table = |other: &Method| other.local_variables().is_ok_and(|variables| !variables.is_empty());
    require(!variables.is_empty() || method.class()?.methods()?.iter().any(has_table), Code::AbsentInformation)?;
    reply.int(method.parameter_slots()?.into()).list(variables, |reply, variable| {
        reply.long(variable.scope.start.into()).string(&variable.name).string(&variable.descriptor);
        if with_generic {
            reply.string(&variable.generic_signature.unwrap_or_default());
        }
        reply.int(variable.scope.len() as i32).int(variable.slot.into()).done()
    })
}
