//! What each instruction does to the types in a frame.

use super::hierarchy::{Name, Supertypes, array_of, element};
use super::pool::{Pool, tag};
use crate::vm::bytecode::op;
use crate::vm::split_descriptor;
use rustc_hash::FxHashMap;

pub const THROWABLE: &[u8] = b"java/lang/Throwable";
/// The types of the instructions that come in families, such as `iadd`, `ladd`, `fadd` and `dadd`.
const FAMILY: &[u8] = b"IJFD";

/// The type of one slot. A long or a double is followed by a `Top`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Type {
    Top,
    /// `I`, `J`, `F` or `D`.
    Primitive(u8),
    UninitializedThis,
    /// An object that the `new` at this index has made.
    Uninitialized(u16),
    /// Any of these classes, as sorted indexes into [`Machine::names`]. With none it is null.
    Reference(Vec<usize>),
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Frame {
    pub locals: Vec<Type>,
    pub stack: Vec<Type>,
}

/// Runs one method's instructions on types.
pub struct Machine<'m> {
    pool: &'m Pool,
    code: &'m [u8],
    this_class: &'m [u8],
    result: &'m [u8],
    pub supertypes: Supertypes<'m>,
    pub names: Vec<Name>,
    indexes: FxHashMap<Name, usize>,
    /// How many bytes of names and descriptors have been gone through.
    pub text_read: usize,
}

impl Type {
    pub fn is_wide(&self) -> bool {
        matches!(self, Self::Primitive(b'J' | b'D'))
    }

    fn merge(&self, other: &Self) -> Self {
        match (self, other) {
            _ if self == other => self.clone(),
            (Self::Reference(ours), Self::Reference(theirs)) => {
                let mut both = [&ours[..], theirs].concat();
                both.sort_unstable();
                both.dedup();
                Self::Reference(both)
            }
            _ => Self::Top,
        }
    }
}

impl Frame {
    /// The frame that fits both, unless their stacks differ in depth.
    pub fn merge(&self, other: &Self) -> Option<Self> {
        let merge = |ours: &[Type], theirs: &[Type]| ours.iter().zip(theirs).map(|(a, b)| a.merge(b)).collect();
        (self.stack.len() == other.stack.len())
            .then(|| Self { locals: merge(&self.locals, &other.locals), stack: merge(&self.stack, &other.stack) })
    }

    /// A measure of the work that copying the frame takes.
    pub fn weight(&self) -> usize {
        let weight = |slot: &Type| if let Type::Reference(classes) = slot { 1 + classes.len() } else { 1 };
        1 + self.locals.iter().chain(&self.stack).map(weight).sum::<usize>()
    }

    fn push(&mut self, value: Type) {
        let padding = value.is_wide().then_some(Type::Top);
        self.stack.extend([value].into_iter().chain(padding));
    }

    fn discard(&mut self, slots: usize) -> Option<()> {
        self.stack.truncate(self.stack.len().checked_sub(slots)?);
        Some(())
    }

    /// Takes operands of these kinds and pushes a result of that kind, or nothing for `V`.
    fn compute(&mut self, operands: &[u8], result: u8) -> Option<()> {
        self.discard(operands.iter().map(|&kind| slots(kind)).sum())?;
        if result != b'V' {
            self.push(Type::Primitive(result));
        }
        Some(())
    }

    /// `family` counts int, long, float, double and reference from 0.
    fn load(&mut self, family: u8, slot: usize) -> Option<()> {
        let value = match FAMILY.get(usize::from(family)) {
            Some(&kind) => Type::Primitive(kind),
            None => self.locals.get(slot)?.clone(),
        };
        self.push(value);
        Some(())
    }

    fn store(&mut self, family: u8, slot: usize) -> Option<()> {
        let value = self.stack.split_off(self.stack.len().checked_sub(1 + usize::from(family % 2))?);
        self.locals.get_mut(slot..slot + value.len())?.clone_from_slice(&value);
        if let Some(halved) = self.locals[..slot].last_mut().filter(|before| before.is_wide()) {
            *halved = Type::Top;
        }
        Some(())
    }
}

fn slots(kind: u8) -> usize {
    if matches!(kind, b'J' | b'D') { 2 } else { 1 }
}

/// The class or the array type that a descriptor names.
fn class_in(descriptor: &[u8]) -> Option<&[u8]> {
    match descriptor {
        [b'L', name @ .., b';'] => Some(name),
        [b'[', ..] => Some(descriptor),
        _ => None,
    }
}

impl<'m> Machine<'m> {
    pub fn new(pool: &'m Pool, code: &'m [u8], this_class: &'m [u8], supertypes: Supertypes<'m>) -> Self {
        Self {
            pool,
            code,
            this_class,
            result: b"V",
            supertypes,
            names: Vec::new(),
            indexes: FxHashMap::default(),
            text_read: 0,
        }
    }

    /// The frame in which the method starts.
    pub fn enter(&mut self, name: &[u8], descriptor: &'m [u8], is_static: bool, max_locals: u16) -> Option<Frame> {
        let (mut frame, (parameters, result)) = (Frame::default(), split_descriptor(descriptor)?);
        self.result = result;
        if name == b"<init>" && self.this_class != super::hierarchy::OBJECT {
            frame.push(Type::UninitializedThis);
        } else if !is_static {
            frame.push(self.reference(self.this_class));
        }
        parameters.into_iter().try_for_each(|parameter| self.give(&mut frame, parameter))?;
        frame.stack.resize(frame.stack.len().max(max_locals.into()), Type::Top);
        Some(Frame { locals: frame.stack, stack: Vec::new() })
    }

    pub fn reference(&mut self, name: &[u8]) -> Type {
        self.text_read += name.len();
        let index = self.indexes.get(name).copied().unwrap_or_else(|| {
            self.indexes.insert(name.into(), self.names.len());
            self.names.push(name.into());
            self.names.len() - 1
        });
        Type::Reference(vec![index])
    }

    /// Pushes a value that has this descriptor.
    fn give(&mut self, frame: &mut Frame, descriptor: &[u8]) -> Option<()> {
        match (class_in(descriptor), *descriptor.first()?) {
            (Some(class), _) => frame.push(self.reference(class)),
            (_, kind @ (b'J' | b'F' | b'D' | b'V')) => frame.compute(b"", kind)?,
            _ => frame.compute(b"", b'I')?,
        }
        Some(())
    }

    /// Pops a value that has this descriptor.
    fn take(&mut self, frame: &mut Frame, descriptor: &[u8]) -> Option<()> {
        match class_in(descriptor) {
            Some(class) => self.take_object(frame, class),
            None => frame.discard(slots(*descriptor.first()?)),
        }
    }

    fn take_object(&mut self, frame: &mut Frame, wanted: &[u8]) -> Option<()> {
        if let Type::Reference(classes) = frame.stack.pop()? {
            for class in classes {
                self.text_read += self.names[class].len() + wanted.len();
                self.supertypes.imply(&self.names[class], wanted);
            }
        }
        Some(())
    }

    fn short(&self, at: usize) -> Option<u16> {
        self.code.get(at..)?.first_chunk().copied().map(u16::from_be_bytes)
    }

    fn constant(&mut self, frame: &mut Frame, index: u16) -> Option<()> {
        let descriptor: &[u8] = match self.pool.tag(index) {
            tag::INTEGER => b"I",
            tag::FLOAT => b"F",
            tag::LONG => b"J",
            tag::DOUBLE => b"D",
            tag::CLASS => b"Ljava/lang/Class;",
            tag::STRING => b"Ljava/lang/String;",
            tag::METHOD_HANDLE => b"Ljava/lang/invoke/MethodHandle;",
            tag::METHOD_TYPE => b"Ljava/lang/invoke/MethodType;",
            _ => self.pool.name_and_type(index)?.1,
        };
        self.give(frame, descriptor)
    }

    fn field(&mut self, frame: &mut Frame, opcode: u8, index: u16) -> Option<()> {
        let (descriptor, is_put) = (self.pool.name_and_type(index)?.1, opcode % 2 == 1);
        if is_put {
            self.take(frame, descriptor)?;
        }
        if opcode >= op::GETFIELD {
            self.take_object(frame, self.pool.owner(index)?)?;
        }
        if is_put { Some(()) } else { self.give(frame, descriptor) }
    }

    fn invoke(&mut self, frame: &mut Frame, opcode: u8, index: u16) -> Option<()> {
        let (name, descriptor) = self.pool.name_and_type(index)?;
        self.text_read += descriptor.len();
        let (parameters, result) = split_descriptor(descriptor)?;
        parameters.into_iter().rev().try_for_each(|parameter| self.take(frame, parameter))?;
        match opcode {
            op::INVOKESPECIAL if name == b"<init>" => {
                let new = frame.stack.pop()?;
                let class = if new == Type::UninitializedThis { self.this_class } else { self.pool.owner(index)? };
                let made = self.reference(class);
                let copies = frame.locals.iter_mut().chain(&mut frame.stack).filter(|slot| **slot == new);
                copies.for_each(|slot| slot.clone_from(&made));
            }
            op::INVOKEVIRTUAL | op::INVOKESPECIAL => self.take_object(frame, self.pool.owner(index)?)?,
            op::INVOKEINTERFACE => frame.discard(1)?,
            _ => {}
        }
        self.give(frame, result)
    }

    fn load_element(&mut self, frame: &mut Frame) -> Option<()> {
        frame.discard(1)?;
        let Type::Reference(arrays) = frame.stack.pop()? else { return None };
        let mut any = Type::Reference(Vec::new());
        for array in arrays {
            let name = element(&self.names[array])?.to_vec();
            any = any.merge(&self.reference(&name));
        }
        frame.push(any);
        Some(())
    }

    /// Changes `frame` as the instruction at `bci` does. Fails on code that the verifier would refuse.
    pub fn step(&mut self, frame: &mut Frame, bci: usize) -> Option<()> {
        let (pool, opcode) = (self.pool, *self.code.get(bci)?);
        let (byte, short) = (self.code.get(bci + 1).copied(), self.short(bci + 1));
        let nth = |first: u8| usize::from(opcode - first);
        let kind = |first: u8| FAMILY[nth(first) % 4];
        let mut replace = |frame: &mut Frame, operands: usize, class: &[u8]| {
            frame.discard(operands).map(|()| frame.push(self.reference(class)))
        };
        match opcode {
            0 | op::IINC | op::GOTO | op::GOTO_W | op::RETURN => Some(()),
            // Constants.
            1 => {
                frame.push(Type::Reference(Vec::new()));
                Some(())
            }
            2..=17 => frame.compute(b"", b"IIIIIIIJJFFFDDII"[nth(2)]),
            op::LDC => self.constant(frame, byte?.into()),
            19 | 20 => self.constant(frame, short?),
            // Loads and stores, of variables and of array elements.
            21..=25 => frame.load(opcode - 21, byte?.into()),
            26..=45 => frame.load((opcode - 26) / 4, nth(26) % 4),
            50 => self.load_element(frame),
            46..=53 => frame.compute(b"LI", b"IJFDLIII"[nth(46)]),
            54..=58 => frame.store(opcode - 54, byte?.into()),
            59..=78 => frame.store((opcode - 59) / 4, nth(59) % 4),
            79..=86 => frame.compute(&[b'L', b'I', b"IJFDLIII"[nth(79)]], b'V'),
            op::WIDE => match (byte?, self.short(bci + 2)?.into()) {
                (load @ 21..=25, slot) => frame.load(load - 21, slot),
                (store @ 54..=58, slot) => frame.store(store - 54, slot),
                (other, _) => (other == op::IINC).then_some(()),
            },
            // The pops, the dups and swap.
            87 | 88 => frame.discard(1 + nth(87)),
            89..=94 => {
                let (copied, skipped) = (1 + nth(89) / 3, nth(89) % 3);
                let place = frame.stack.len().checked_sub(copied + skipped)?;
                frame.stack.extend_from_within(place + skipped..);
                frame.stack[place..].rotate_right(copied);
                Some(())
            }
            95 => frame.stack.last_chunk_mut::<2>().map(|top| top.reverse()),
            // Arithmetic, negation, shifts, logic, conversions and comparisons.
            96..=115 => frame.compute(&[kind(96); 2], kind(96)),
            116..=119 => Some(()),
            120..=125 => frame.discard(1),
            126..=131 => frame.discard(1 + nth(126) % 2),
            133..=147 => frame.compute(&[b"IIIJJJFFFDDDIII"[nth(133)]], b"JFDIFDIJDIJFIII"[nth(133)]),
            148..=152 => frame.compute(&[b"JFFDD"[nth(148)]; 2], b'I'),
            // Branches, returns and monitors.
            153..=158 | 170 | 171 | 194 | 195 | op::IFNULL | op::IFNONNULL => frame.discard(1),
            159..=166 => frame.discard(2),
            172..=176 => self.take(frame, self.result),
            op::ATHROW => self.take_object(frame, THROWABLE),
            op::GETSTATIC..=op::PUTFIELD => self.field(frame, opcode, short?),
            op::INVOKEVIRTUAL..=op::INVOKEDYNAMIC => self.invoke(frame, opcode, short?),
            // New objects and arrays, and questions about them.
            187 => u16::try_from(bci).ok().map(|bci| frame.push(Type::Uninitialized(bci))),
            188 => replace(frame, 1, &[b'[', *b"ZCFDBSIJ".get(usize::from(byte?.checked_sub(4)?))?]),
            189 => replace(frame, 1, &array_of(pool.class_name(short?)?)),
            190 | 193 => frame.compute(b"L", b'I'),
            192 => replace(frame, 1, pool.class_name(short?)?),
            197 => {
                frame.discard((*self.code.get(bci + 3)?).into())?;
                let array = self.reference(pool.class_name(short?)?);
                frame.push(array);
                Some(())
            }
            _ => None,
        }
    }
}
