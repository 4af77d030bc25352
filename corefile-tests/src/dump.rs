//! Compares thread dumps.

use regex::Regex;
use std::collections::{BTreeMap, BTreeSet};

fn replace(text: &str, pattern: &str, with: &str) -> String {
    Regex::new(pattern).expect("a pattern").replace_all(text, with).into_owned()
}

/// The entry of each thread, by its name.
pub fn entries(dump: &str) -> BTreeMap<String, String> {
    let threads = dump.split("\nJNI global ref").next().unwrap_or_default();
    let entry = |entry: &str| {
        (
            entry
                .rsplit_once("os_prio")
                .map_or(entry, |(head, _)| head)
                .lines()
                .next()
                .and_then(|header| header.rsplit_once('"'))
                .unwrap_or_default()
                .0
                .to_owned(),
            format!("\"{}\n", entry.trim_end_matches('\n')),
        )
    };
    threads.split("\n\"").skip(1).map(entry).collect()
}

/// The entry of one thread.
#[track_caller]
pub fn entry(dump: &str, name: &str) -> String {
    entries(dump).remove(name).unwrap_or_else(|| panic!("no thread {name} in\n{dump:.5000}"))
}

/// What follows the threads: the deadlocks.
pub fn tail(dump: &str) -> &str {
    dump.split_once("\nJNI global ref").and_then(|(_, rest)| rest.split_once('\n')).unwrap_or_default().1
}

/// Takes out what differs between two readings of the same thread. A core may lack the times altogether.
fn without_times(entry: &str, is_core: bool) -> String {
    // The JVM lists synchronizers in the order in which its collector happens to visit them.
    let (frames, owned) = entry.split_at(entry.find("Locked ownable").unwrap_or(entry.len()));
    let owned: BTreeSet<&str> = owned.split_inclusive('\n').collect();
    replace(
        &(frames.to_owned() + &owned.into_iter().collect::<String>()),
        r"(cpu|elapsed)=[0-9.]+m?s ",
        if is_core { "" } else { "$1 " },
    )
}

/// Corrects what a JDK before 17 gets wrong, and adds nothing that it leaves out.
pub fn corrected(theirs: &str, release: u32) -> String {
    let mut text = replace(theirs, r"(scalar replaced> \(a [^)]+\))\t", "$1\n\t");
    if release < 17 {
        text = replace(&text, r"(\tat [^\n]*[0-9]\)\n\t- )waiting to re-lock in wait\(\)", "${1}locked");
        text = replace(
            &text,
            r"(BLOCKED \(on object monitor\)\n\tat java.lang.Object.wait[^\n]*\n\t- )waiting on (<0x)",
            "${1}waiting to re-lock in wait() $2",
        );
    }
    text
}

/// Takes out of rsa's text what only rsa can say, where `theirs` does not have it.
pub fn as_known_to(ours: &str, theirs: &str) -> String {
    let mut text = ours.to_owned();
    if !theirs.contains("Class initialization monitor") {
        text = replace(&text, r"\t- waiting on the Class initialization monitor[^\n]*\n", "");
    }
    if theirs.contains("Object.wait(Native Method)\n\tat") {
        text = replace(&text, r"(Object.wait\(Native Method\)\n)\t- waiting [^\n]*\n", "$1");
    }
    text
}

/// Asserts that each thread of the JVM's own dump whose name starts with `prefix` has the same entry in rsa's.
#[track_caller]
pub fn assert_same_entries(ours: &str, theirs: &str, prefix: &str, release: u32, is_core: bool) {
    let (all_ours, all_theirs) = (entries(ours), entries(theirs));
    let lambda = Regex::new(r"\tat ([^/(\n]*Lambda[^/(\n]*)\.[^.(]+\(").expect("a pattern");
    let mut count = 0;
    for (name, theirs) in all_theirs.iter().filter(|(name, _)| name.starts_with(prefix)) {
        let mut expected = without_times(&corrected(theirs, release), is_core);
        let actual = without_times(
            &as_known_to(all_ours.get(name).unwrap_or_else(|| panic!("no thread {name}")), theirs),
            is_core,
        );
        // The JVM's own dump makes the hashes that a reader cannot.
        for unhashed in lambda.captures_iter(&actual).filter(|_| release <= 10) {
            if let Some((index, _)) = actual
                .lines()
                .enumerate()
                .find(|(index, line)| line.contains(&unhashed[0]) && Some(*line) != expected.lines().nth(*index))
            {
                let lines = expected
                    .lines()
                    .enumerate()
                    .map(|(at, line)| if at == index { replace(line, r"/[0-9]+\.", ".") } else { line.to_owned() });
                expected = lines.map(|line| line + "\n").collect();
            }
        }
        if let Some((ours, theirs)) =
            actual.lines().chain(["<end>"]).zip(expected.lines().chain(["<end>"])).find(|(ours, theirs)| ours != theirs)
        {
            panic!("thread {name} differs\nrsa: {ours:?}\nJVM: {theirs:?}\n\n{actual:.3000}\n{expected:.3000}");
        }
        count += 1;
    }
    assert!(count > 0, "no thread starts with {prefix}");
}
