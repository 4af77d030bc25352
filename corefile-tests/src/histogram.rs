//! Compares class histograms.

use std::collections::BTreeMap;

/// Instances and bytes, by class name with its module.
pub type Histogram = BTreeMap<String, (u64, u64)>;

/// Parses the table of `jmap -histo`. Classes of the same name are added up.
pub fn parse(table: &str) -> Histogram {
    let mut rows = Histogram::new();
    for line in table.lines() {
        let mut words = line.split_whitespace();
        if let (Some(true), Some(Ok(instances)), Some(Ok(bytes))) = (
            words.next().map(|rank| rank.ends_with(':')),
            words.next().map(str::parse::<u64>),
            words.next().map(str::parse::<u64>),
        ) {
            let name = words.collect::<Vec<_>>().join(" ");
            // Up to JDK 10 the suffix is a hash, which the JVM's own histogram makes.
            let is_hashed = name
                .split(' ')
                .next()
                .and_then(|name| name.rsplit_once('/'))
                .is_some_and(|(_, suffix)| suffix.parse::<u32>().is_ok());
            let name = if is_hashed {
                name.replacen(&name[name.find('/').unwrap_or(0)..name.find(' ').unwrap_or(name.len())], "", 1)
            } else {
                name
            };
            let row = rows.entry(name).or_default();
            *row = (row.0 + instances, row.1 + bytes);
        }
    }
    assert!(!rows.is_empty(), "no histogram in\n{table}");
    rows
}

/// The instances of one class.
pub fn instances(histogram: &Histogram, name: &str) -> u64 {
    histogram.get(name).map_or(0, |row| row.0)
}

/// The bytes of all classes.
pub fn total_bytes(histogram: &Histogram) -> u64 {
    histogram.values().map(|row| row.1).sum()
}

/// The rows that pass `is_compared` and differ.
pub fn differences(ours: &Histogram, theirs: &Histogram, is_compared: impl Fn(&str) -> bool) -> Vec<String> {
    let names = ours.keys().chain(theirs.keys().filter(|name| !ours.contains_key(*name)));
    names
        .filter(|name| is_compared(name) && ours.get(*name) != theirs.get(*name))
        .map(|name| format!("{name}: rsa {:?}, JVM {:?}", ours.get(name), theirs.get(name)))
        .collect()
}

/// Asserts that all rows are equal, but for one filler in each of at most `buffers` open allocation buffers.
#[track_caller]
pub fn assert_same(ours: &Histogram, theirs: &Histogram, buffers: u64) {
    let has_own_fillers = theirs.keys().any(|name| name.contains("vm.Filler"));
    let is_filler = |name: &str| {
        if has_own_fillers {
            name.contains("vm.Filler")
        } else {
            matches!(name.split(' ').next(), Some("[I" | "java.lang.Object"))
        }
    };
    assert_eq!(differences(ours, theirs, |name| !is_filler(name)), [""; 0]);
    let fillers =
        |histogram: &Histogram| histogram.iter().filter(|(name, _)| is_filler(name)).map(|(_, row)| row.0).sum::<u64>();
    assert!(
        (fillers(ours)..=fillers(ours) + buffers).contains(&fillers(theirs)),
        "{:?}",
        differences(ours, theirs, is_filler)
    );
}
