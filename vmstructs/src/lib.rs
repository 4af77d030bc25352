//! Reads the tables in which a HotSpot JVM describes its own C++ types, fields and constants.
//!
//! The crate needs only a [`Source`]: a way to look up a dynamic symbol of `libjvm.so` and to read the JVM's
//! memory. It knows no JDK version and no offset.

mod parse;

use rustc_hash::FxHashMap;

/// The dynamic symbol that every HotSpot library exports.
pub const MARKER_SYMBOL: &str = "gHotSpotVMStructs";

/// More levels of inheritance than HotSpot has, so that a cycle in damaged tables ends.
const MAX_INHERITANCE: usize = 32;

/// Access to the JVM whose tables are read.
pub trait Source {
    /// The run-time address of a dynamic symbol of the JVM's library.
    fn symbol(&self, name: &str) -> Option<u64>;
    /// Fills `buffer` from `address`, and tells whether all of it could be read.
    fn read(&self, address: u64, buffer: &mut [u8]) -> bool;
}

/// Why the tables could not be read.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    /// The library does not export this symbol.
    #[error("the symbol {0} is not exported")]
    NoSymbol(String),
    /// The memory at this address is not there.
    #[error("the memory at {0:#x} cannot be read")]
    Unreadable(u64),
    /// The library is loaded, but its initialisers have not run.
    #[error("the tables are not filled in yet")]
    Empty,
    /// A table or a name in it has no end.
    #[error("the data at {0:#x} is damaged")]
    Endless(u64),
}

/// Where a field is.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Place {
    /// A distance in bytes from the start of the object.
    Offset(u64),
    /// The address of a static field.
    Static(u64),
}

/// One exported C++ field.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Field {
    /// Where the field is.
    pub place: Place,
    /// The declared type, or an empty string where HotSpot gives none.
    pub type_name: String,
}

/// One exported C++ type.
#[derive(Debug, Clone, Default)]
pub struct Type {
    /// The size in bytes, or 0 if only fields of the type are exported.
    pub size: u64,
    /// The name of the base class.
    pub superclass: Option<String>,
    /// Whether the type is an integer.
    pub is_integer: bool,
    /// Whether an integer type has no sign.
    pub is_unsigned: bool,
    /// The fields that the type itself declares.
    pub fields: FxHashMap<String, Field>,
}

/// The exported tables of one JVM.
#[derive(Debug, Clone, Default)]
pub struct VmStructs {
    types: FxHashMap<String, Type>,
    constants: FxHashMap<String, i64>,
}

impl VmStructs {
    /// Reads all four tables.
    pub fn read(source: &impl Source) -> Result<Self, Error> {
        parse::tables(source)
    }

    /// The type of this name.
    pub fn get_type(&self, name: &str) -> Option<&Type> {
        self.types.get(name)
    }

    /// The names of all types, in no order.
    pub fn type_names(&self) -> impl Iterator<Item = &str> {
        self.types.keys().map(String::as_str)
    }

    /// The type of this name and then its base classes.
    pub fn lineage(&self, name: &str) -> impl Iterator<Item = &Type> {
        std::iter::successors(self.get_type(name), |derived| self.get_type(derived.superclass.as_deref()?))
            .take(MAX_INHERITANCE)
    }

    /// A field of a type or of one of its base classes.
    pub fn field(&self, type_name: &str, field_name: &str) -> Option<&Field> {
        self.lineage(type_name).find_map(|owner| owner.fields.get(field_name))
    }

    /// An integer or long constant, such as `Klass::_lh_header_size_shift`.
    pub fn constant(&self, name: &str) -> Option<i64> {
        self.constants.get(name).copied()
    }
}
