//! Java values and their primitive types.

use super::Object;

/// The value of a field, an array element or a local variable.
#[derive(Clone, Copy, PartialEq)]
#[allow(missing_docs)]
pub enum Value<'s> {
    Boolean(bool),
    Byte(i8),
    Char(u16),
    Short(i16),
    Int(i32),
    Long(i64),
    Float(f32),
    Double(f64),
    Reference(Option<Object<'s>>),
}

/// A primitive type.
#[derive(Debug, Clone, Copy)]
pub struct Primitive {
    /// Its descriptor, such as `I`.
    pub letter: &'static str,
    /// Its name in source code, such as `int`.
    pub name: &'static str,
    /// Its class in `java.lang`, such as `Integer`.
    pub wrapper: &'static str,
}

impl Primitive {
    /// The eight that values have, and `void`.
    pub const ALL: [Self; 9] = [
        Self { letter: "Z", name: "boolean", wrapper: "Boolean" },
        Self { letter: "B", name: "byte", wrapper: "Byte" },
        Self { letter: "C", name: "char", wrapper: "Character" },
        Self { letter: "S", name: "short", wrapper: "Short" },
        Self { letter: "I", name: "int", wrapper: "Integer" },
        Self { letter: "J", name: "long", wrapper: "Long" },
        Self { letter: "F", name: "float", wrapper: "Float" },
        Self { letter: "D", name: "double", wrapper: "Double" },
        Self { letter: "V", name: "void", wrapper: "Void" },
    ];
}

impl<'s> Value<'s> {
    /// A primitive from the low bits of `bits`, by the first letter of its descriptor. Any other kind gives null.
    pub(crate) fn from_bits(kind: u8, bits: u64) -> Self {
        match kind {
            b'Z' => Self::Boolean(bits as u8 != 0),
            b'B' => Self::Byte(bits as i8),
            b'C' => Self::Char(bits as u16),
            b'S' => Self::Short(bits as i16),
            b'I' => Self::Int(bits as i32),
            b'J' => Self::Long(bits as i64),
            b'F' => Self::Float(f32::from_bits(bits as u32)),
            b'D' => Self::Double(f64::from_bits(bits)),
            _ => Self::Reference(None),
        }
    }

    /// An integer, a character or a boolean as a number.
    pub fn integer(self) -> Option<i64> {
        Some(match self {
            Self::Boolean(value) => value.into(),
            Self::Byte(value) => value.into(),
            Self::Char(value) => value.into(),
            Self::Short(value) => value.into(),
            Self::Int(value) => value.into(),
            Self::Long(value) => value,
            _ => return None,
        })
    }

    /// The object, unless this is null or a primitive.
    pub fn object(self) -> Option<Object<'s>> {
        if let Self::Reference(object) = self { object } else { None }
    }
}
