//! The JVM's performance counters, from its own memory or from the file that it shares them through.

use crate::elf::c_name;
use crate::memory::{Addr, MemoryExt, Read, ensure};
use crate::target::{Mapping, Process};
use serde::Serialize;
use std::fs::File;
use std::os::unix::fs::FileExt;

// Version 2 of the format, which is that of every supported JDK. All offsets are in bytes.
const MAGIC: [u8; 4] = [0xca, 0xfe, 0xc0, 0xc0];
const MAJOR_VERSION: Addr = Addr(5);
const USED: Addr = Addr(8);
const OVERFLOW: Addr = Addr(12);
const TIMESTAMP: Addr = Addr(16);
const FIRST_ENTRY: Addr = Addr(24);
const ENTRY_COUNT: Addr = Addr(28);
const ENTRY_NAME: u64 = 4;
const ENTRY_VECTOR_LENGTH: u64 = 8;
const ENTRY_TYPE: u64 = 12;
const ENTRY_UNITS: u64 = 14;
const ENTRY_VARIABILITY: u64 = 15;
const ENTRY_DATA: u64 = 16;
const ENTRY_HEADER_BYTES: u32 = 20;
const CONSTANT: u8 = 1;

/// The largest value of `-XX:PerfDataMemorySize`.
pub(crate) const MAX_BYTES: u64 = 2 << 20;

/// The value of a counter.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[serde(untagged)]
#[allow(missing_docs)]
pub enum CounterValue {
    Number(i64),
    Text(String),
}

/// One counter.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct Counter {
    /// The name, such as `sun.gc.collector.0.invocations`.
    pub name: String,
    /// The value.
    pub value: CounterValue,
    /// `bytes`, `ticks`, `events` or `hertz`, where the counter has a unit.
    pub unit: Option<&'static str>,
    /// Whether the value never changes.
    pub is_constant: bool,
}

/// All counters of a JVM, sorted by name.
#[derive(Debug, Clone, Default, Serialize)]
pub struct Counters {
    /// The counters.
    pub counters: Vec<Counter>,
}

/// Only a file that the JVM has mapped is taken, so one that an earlier process has left never is.
pub(crate) fn shared_file(process: &Process, mappings: &[Mapping]) -> Option<File> {
    let own_name =
        process.status().ok()?.values("NStgid").last().map_or_else(|| process.pid().to_string(), str::to_owned);
    let is_own = |mapping: &&Mapping| {
        mapping.permissions == *b"rw-s"
            && mapping.path.ends_with(&own_name)
            && mapping.path.to_string_lossy().contains("/hsperfdata_")
    };
    process.root()?.file(&mappings.iter().find(is_own)?.path).ok()
}

pub(crate) fn read_file(file: &File) -> Option<Counters> {
    let mut bytes = vec![0; file.metadata().ok()?.len().min(MAX_BYTES) as usize];
    file.read_exact_at(&mut bytes, 0).ok()?;
    Counters::parse(&bytes).ok()
}

pub(crate) fn shared_counters(process: &Process, mappings: &[Mapping]) -> Option<Counters> {
    read_file(&shared_file(process, mappings)?)
}

impl Counters {
    /// Decodes a copy of the JVM's buffer.
    pub fn parse(buffer: &[u8]) -> Read<Self> {
        ensure(buffer.starts_with(&MAGIC), Addr::NULL, "PerfData buffer")?;
        let mut entry = Addr(buffer.u32(FIRST_ENTRY)?.into());
        // The JDK's tools show the buffer's own header as counters.
        let header = [
            ("majorVersion", buffer.u8(MAJOR_VERSION)?.into()),
            ("minorVersion", buffer.u8(MAJOR_VERSION + 1)?.into()),
            ("size", buffer.len() as i64),
            ("used", buffer.u32(USED)?.into()),
            ("overflow", buffer.u32(OVERFLOW)?.into()),
            ("timestamp", buffer.u64(TIMESTAMP)? as i64),
        ];
        let mut counters = Vec::from(header.map(|(name, value)| Counter {
            name: format!("sun.perfdata.{name}"),
            value: CounterValue::Number(value),
            unit: None,
            is_constant: false,
        }));
        for _ in 0..buffer.u32(ENTRY_COUNT)? {
            // The JVM counts an entry before it fills it in.
            let Some(bytes) = buffer
                .u32(entry)
                .ok()
                .filter(|&len| len >= ENTRY_HEADER_BYTES)
                .and_then(|len| buffer.get(entry.0 as usize..)?.get(..len as usize))
            else {
                break;
            };
            counters.extend(Counter::parse(bytes));
            entry += bytes.len() as u64;
        }
        counters.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(Self { counters })
    }

    /// The value of the counter `name`.
    pub fn get(&self, name: &str) -> Option<&CounterValue> {
        self.counters
            .binary_search_by(|counter| counter.name.as_str().cmp(name))
            .ok()
            .map(|index| &self.counters[index].value)
    }

    /// The value of a numeric counter.
    pub fn number(&self, name: &str) -> Option<i64> {
        if let CounterValue::Number(number) = self.get(name)? { Some(*number) } else { None }
    }

    /// The value of a string counter.
    pub fn text(&self, name: &str) -> Option<&str> {
        if let CounterValue::Text(text) = self.get(name)? { Some(text) } else { None }
    }

    /// A counter of ticks, in seconds.
    pub fn seconds(&self, name: &str) -> Option<f64> {
        Some(self.number(name)? as f64 / self.number("sun.os.hrt.frequency").filter(|&hertz| hertz > 0)? as f64)
    }

    /// Whether the collector with this number has started a collection and not finished it.
    pub(crate) fn is_collector_busy(&self, number: u32) -> bool {
        let time = |edge: &str| self.number(&format!("sun.gc.collector.{number}.last{edge}Time"));
        time("Entry") > time("Exit")
    }
}

impl Counter {
    fn parse(entry: &[u8]) -> Option<Self> {
        let field = |offset: u64| entry.u32(Addr(offset)).ok().map(|value| value as usize);
        let text = |bytes: &[u8]| String::from_utf8_lossy(c_name(bytes)).into_owned();
        let data = entry.get(field(ENTRY_DATA)?..)?;
        let value = match (entry[ENTRY_TYPE as usize], field(ENTRY_VECTOR_LENGTH)?) {
            (b'J', 0) => CounterValue::Number(i64::from_le_bytes(*data.first_chunk()?)),
            (b'B', len) => CounterValue::Text(text(data.get(..len)?)),
            _ => return None,
        };
        let unit = [(2, "bytes"), (3, "ticks"), (4, "events"), (6, "hertz")]
            .into_iter()
            .find(|(code, _)| *code == entry[ENTRY_UNITS as usize]);
        Some(Self {
            name: text(entry.get(field(ENTRY_NAME)?..)?),
            value,
            unit: unit.map(|(_, name)| name),
            is_constant: entry[ENTRY_VARIABILITY as usize] == CONSTANT,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    fn buffer_with(value: i64) -> Vec<u8> {
        let words = |words: &[u32]| words.iter().flat_map(|word| word.to_le_bytes()).collect::<Vec<_>>();
        [
            &MAGIC[..],
            &[0; 20],
            &words(&[32, 1, 32, 20, 0]),
            b"J\0\x02\x03",
            &words(&[24]),
            b"a.b\0",
            &value.to_le_bytes(),
        ]
        .concat()
    }

    proptest! {
        #![proptest_config(crate::seeded())]
        #[test]
        fn a_counter_comes_back_and_damage_adds_none(value: i64, edits: Vec<(prop::sample::Index, u8)>) {
            let mut buffer = buffer_with(value);
            prop_assert_eq!(Counters::parse(&buffer).unwrap().number("a.b"), Some(value));
            for (index, byte) in edits.into_iter().take(4) {
                *index.get_mut(&mut buffer) = byte;
            }
            prop_assert!(Counters::parse(&buffer).map_or(0, |read| read.counters.len()) <= 9);
        }
    }
}
