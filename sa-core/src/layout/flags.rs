//! The JVM's table of `-XX` flags. The other parts of the layout depend on their values.

use super::probe::Probe;
use crate::memory::{Addr, Memory, MemoryExt, Read, ensure};
use serde::Serialize;

const MAX_FLAGS: u64 = 20_000;
/// From JDK 16 a flag's type is an index into this list.
const TYPE_NAMES: [&str; 10] =
    ["bool", "int", "uint", "intx", "uintx", "uint64_t", "size_t", "double", "ccstr", "ccstrlist"];
const ORIGIN_MASK: u32 = 15;
const KIND_PRODUCT: u32 = 1 << 4;
const KIND_MANAGEABLE: u32 = 1 << 5;
const KIND_DIAGNOSTIC: u32 = 1 << 6;
const KIND_EXPERIMENTAL: u32 = 1 << 7;

/// The value of a flag.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[serde(untagged)]
#[allow(missing_docs)]
pub enum FlagValue {
    Bool(bool),
    Signed(i64),
    Unsigned(u64),
    Double(f64),
    Text(String),
}

/// What last set a flag.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
#[allow(missing_docs)]
pub enum FlagOrigin {
    Default,
    CommandLine,
    Environment,
    ConfigFile,
    Management,
    Ergonomic,
    Attach,
    Internal,
    Jimage,
}

/// Who a flag is meant for.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum FlagKind {
    /// Any user.
    Product,
    /// Any user, also while the JVM runs.
    Manageable,
    /// Needs `-XX:+UnlockDiagnosticVMOptions`.
    Diagnostic,
    /// Needs `-XX:+UnlockExperimentalVMOptions`.
    Experimental,
    /// A constant outside debug builds.
    Develop,
}

/// One `-XX` flag.
#[derive(Debug, Clone)]
pub struct Flag {
    /// The name, such as `UseG1GC`.
    pub name: String,
    entry: Addr,
    layout: Entry,
}

#[derive(Debug, Clone, Copy)]
struct Entry {
    value: u64,
    bits: u64,
    type_name: u64,
    has_type_index: bool,
    /// The bits that name the flag's categories in `-XX:+PrintFlagsFinal`, in the order of printing.
    categories: &'static [(u32, &'static str)],
    develop: u32,
    command_line: u32,
}

/// All flags of one JVM, in the JVM's order.
#[derive(Debug, Clone)]
pub struct Flags(Vec<Flag>);

impl Flag {
    /// The C++ type, such as `bool` or `size_t`.
    pub fn type_name(&self, memory: &impl Memory) -> Read<String> {
        let field = self.entry + self.layout.type_name;
        if !self.layout.has_type_index {
            return memory.c_string_at(field);
        }
        Ok(TYPE_NAMES.get(memory.u32(field)? as usize).copied().unwrap_or("unknown").to_owned())
    }

    /// The value now.
    pub fn value(&self, memory: &impl Memory) -> Read<FlagValue> {
        let at = memory.ptr(self.entry + self.layout.value)?;
        Ok(match self.type_name(memory)?.as_str() {
            "bool" => FlagValue::Bool(memory.u8(at)? != 0),
            "int" => FlagValue::Signed(memory.i32(at)?.into()),
            "uint" => FlagValue::Unsigned(memory.u32(at)?.into()),
            "intx" => FlagValue::Signed(memory.u64(at)? as i64),
            "double" => FlagValue::Double(f64::from_bits(memory.u64(at)?)),
            "ccstr" | "ccstrlist" if memory.ptr(at)?.is_null() => FlagValue::Text(String::new()),
            "ccstr" | "ccstrlist" => FlagValue::Text(memory.c_string_at(at)?),
            _ => FlagValue::Unsigned(memory.u64(at)?),
        })
    }

    fn bits(&self, memory: &impl Memory) -> Read<u32> {
        memory.u32(self.entry + self.layout.bits)
    }

    /// What last set the flag.
    pub fn origin(&self, memory: &impl Memory) -> Read<FlagOrigin> {
        use FlagOrigin::*;
        let origins = [Default, CommandLine, Environment, ConfigFile, Management, Ergonomic, Attach, Internal, Jimage];
        Ok(origins.get((self.bits(memory)? & ORIGIN_MASK) as usize).copied().unwrap_or(Internal))
    }

    /// Whether the command line named the flag, even if the JVM changed it afterwards.
    pub fn was_on_command_line(&self, memory: &impl Memory) -> Read<bool> {
        Ok(self.bits(memory)? & self.layout.command_line != 0)
    }

    /// Who the flag is meant for.
    pub fn kind(&self, memory: &impl Memory) -> Read<FlagKind> {
        let bits = self.bits(memory)?;
        let kinds = [
            (self.layout.develop, FlagKind::Develop),
            (KIND_EXPERIMENTAL, FlagKind::Experimental),
            (KIND_DIAGNOSTIC, FlagKind::Diagnostic),
            (KIND_MANAGEABLE, FlagKind::Manageable),
        ];
        Ok(kinds.into_iter().find(|(mask, _)| bits & mask != 0).map_or(FlagKind::Product, |(_, kind)| kind))
    }

    /// The words that the JVM prints in braces, such as `C2 product`.
    pub fn categories(&self, memory: &impl Memory) -> Read<Vec<&'static str>> {
        let bits = self.bits(memory)?;
        Ok(self.layout.categories.iter().filter(|(mask, _)| bits & mask != 0).map(|&(_, name)| name).collect())
    }
}

/// The category bits have moved each time that HotSpot dropped a category, and they are not exported.
fn categories(release: u32) -> (&'static [(u32, &'static str)], u32) {
    macro_rules! list {
        ($($jvmci:literal)?; $c1:literal, $arch:literal, $pd:literal, $lp64:literal; $($rw:literal)?) => {
            &[$((1 << $jvmci, "JVMCI"),)? (1 << $c1, "C1"), (2 << $c1, "C2"), (1 << $arch, "ARCH"), (1 << $pd, "pd"), (KIND_PRODUCT, "product"),
              (KIND_MANAGEABLE, "manageable"), (KIND_DIAGNOSTIC, "diagnostic"), (KIND_EXPERIMENTAL, "experimental"), (1 << $lp64, "lp64_product"), $((1 << $rw, "rw"),)?]
        };
    }
    match release {
        ..=8 => (list!(; 12, 14, 10, 16; 11), 3 << 8),
        9 => (list!(18; 12, 14, 10, 16; 11), 3 << 8),
        10..=11 => (list!(17; 12, 14, 10, 15; 11), 3 << 8),
        12..=15 => (list!(16; 12, 14, 10, 15; 11), 3 << 8),
        16..=22 => (list!(15; 11, 13, 10, 14;), 3 << 8),
        _ => (list!(14; 10, 12, 9, 13;), 1 << 8),
    }
}

impl Flags {
    pub(super) fn read(probe: Probe, memory: &impl Memory) -> Read<Self> {
        let table = memory.ptr(probe.address("JVMFlag::flags | Flag::flags")?)?;
        let count = memory.u64(probe.address("JVMFlag::numFlags | Flag::numFlags")?)?;
        ensure(count <= MAX_FLAGS, table, "flag table")?;
        let (stride, name) = (probe.size("JVMFlag | Flag")?, probe.offset("JVMFlag::_name | Flag::_name")?);
        let bits = probe.offset("JVMFlag::_flags | Flag::_flags")?;
        // Updates of JDK 11 have dropped the bit for commercial flags, which no flag had, and so look like JDK 12.
        let uses_bit_16 =
            || (0..count).any(|index| memory.u32(table + index * stride + bits).is_ok_and(|bits| bits & 1 << 16 != 0));
        let release = if probe.release == 11 && uses_bit_16() { 12 } else { probe.release };
        let (categories, develop) = categories(release);
        let older_command_line = match release {
            ..=8 => 0,
            9 => 1 << 19,
            10..=11 => 1 << 18,
            _ => 1 << 17,
        };
        let layout = Entry {
            value: probe.offset("JVMFlag::_addr | Flag::_addr")?,
            bits,
            type_name: probe.offset("JVMFlag::_type | Flag::_type")?,
            has_type_index: probe.is_declared_as("JVMFlag::_type", "int"),
            categories,
            develop,
            command_line: probe
                .constant("JVMFlag::WAS_SET_ON_COMMAND_LINE")
                .map_or(older_command_line, |bit| bit as u32),
        };
        // The last entry only ends the table.
        let entries = (0..count.saturating_sub(1)).map(|index| table + index * stride);
        entries
            .map(|entry| Ok(Flag { name: memory.c_string_at(entry + name)?, entry, layout }))
            .collect::<Read<_>>()
            .map(Self)
    }

    /// All flags.
    pub fn iter(&self) -> impl Iterator<Item = &Flag> {
        self.0.iter()
    }

    /// The flag of this name.
    pub fn get(&self, name: &str) -> Option<&Flag> {
        self.iter().find(|flag| flag.name == name)
    }

    /// Whether a boolean flag exists and is on.
    pub fn is_on(&self, name: &str, memory: &impl Memory) -> Read<bool> {
        Ok(self.get(name).map(|flag| flag.value(memory)).transpose()? == Some(FlagValue::Bool(true)))
    }

    /// The value of an integer flag, if it exists and is not negative.
    pub fn number(&self, name: &str, memory: &impl Memory) -> Option<u64> {
        match self.get(name)?.value(memory).ok()? {
            FlagValue::Unsigned(value) => Some(value),
            FlagValue::Signed(value) => value.try_into().ok(),
            _ => None,
        }
    }
}

/// As the JVM prints it.
impl std::fmt::Display for FlagValue {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.pad(&match self {
            Self::Bool(value) => value.to_string(),
            Self::Signed(value) => value.to_string(),
            Self::Unsigned(value) => value.to_string(),
            Self::Double(value) => format!("{value:.6}"),
            Self::Text(value) => value.clone(),
        })
    }
}
