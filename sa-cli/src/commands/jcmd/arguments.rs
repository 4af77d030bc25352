//! The arguments of a diagnostic command: `-flag`, `name=value`, and at most one other.

use super::local::Command;
use crate::failure::Failure;
use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;

pub struct Arguments<'w> {
    options: BTreeMap<&'static str, String>,
    pub operand: Option<&'w OsStr>,
}

/// The JDK joins all words and splits them again, so scripts often give a whole command as one.
pub fn words(given: &[OsString]) -> Vec<OsString> {
    match given {
        [whole] => whole
            .to_str()
            .and_then(shlex::split)
            .map_or_else(|| given.to_vec(), |words| words.into_iter().map(OsString::from).collect()),
        _ => given.to_vec(),
    }
}

/// The commands of a file, up to a line that says `stop`.
pub fn script(text: &str) -> Vec<Vec<OsString>> {
    let lines =
        text.trim_start_matches('\u{feff}').split(['\r', '\n']).map(str::trim).take_while(|line| *line != "stop");
    lines.map(|line| words(&[line.into()])).filter(|words| !words.is_empty()).collect()
}

/// The command as the JVM's own parser takes it, which ends a value at a space unless it is quoted.
pub fn joined(words: &[OsString]) -> Vec<u8> {
    let quote = |word: &OsString| {
        let word = word.as_bytes();
        let (name, value) = word.split_at(word.iter().position(|&byte| byte == b'=').map_or(0, |equals| equals + 1));
        let needs_quotes = word.contains(&b' ') && !word.iter().any(|byte| b"\"'".contains(byte));
        [name, value, b""].join(if needs_quotes { &b"\""[..] } else { b"" })
    };
    words.iter().map(quote).collect::<Vec<_>>().join(&b' ')
}

impl<'w> Arguments<'w> {
    pub fn parse(command: &Command, words: &'w [OsString]) -> Result<Self, Failure> {
        let mut parsed = Self { options: BTreeMap::new(), operand: None };
        for word in words {
            let text = word.to_string_lossy();
            let (name, value) = text.split_once('=').unwrap_or((&text, "true"));
            if let Some(option) = command.options.iter().chain(command.valued).find(|option| **option == name) {
                if command.options.contains(option)
                    && !["true", "false"].iter().any(|known| value.eq_ignore_ascii_case(known))
                {
                    return Err(Failure::Usage(format!("{name} is either true or false")));
                }
                parsed.options.insert(option, value.into());
            } else if command.operand.is_some() && parsed.operand.is_none() && !name.starts_with('-') {
                // The JDK's documentation also spells the operand with its name, and quotes one that has spaces.
                let bytes = word.as_bytes().strip_prefix(b"filename=").unwrap_or(word.as_bytes());
                parsed.operand = Some(OsStr::from_bytes(
                    bytes.strip_prefix(b"\"").and_then(|inner| inner.strip_suffix(b"\"")).unwrap_or(bytes),
                ));
            } else {
                return Err(Failure::Usage(format!(
                    "{} has no argument '{text}'; it takes {}",
                    command.name,
                    command.syntax()
                )));
            }
        }
        Ok(parsed)
    }

    pub fn value(&self, name: &str) -> Option<&str> {
        self.options.get(name).map(String::as_str)
    }

    pub fn is_on(&self, name: &str) -> bool {
        self.value(name).is_some_and(|value| !value.eq_ignore_ascii_case("false"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_script_from_any_editor_gives_the_same_commands() {
        let expected = [vec!["VM.version"], vec!["GC.heap_dump", "a b.hprof"]];
        assert_eq!(script("\u{feff}VM.version\r\n\r\n# why\r  GC.heap_dump \"a b.hprof\"\r\nstop\r\nGC.run"), expected);
    }

    #[test]
    fn a_value_with_spaces_is_quoted_for_the_jvm() {
        assert_eq!(joined(&["JFR.dump".into(), "filename=a b.jfr".into()]), b"JFR.dump filename=\"a b.jfr\"");
        assert_eq!(joined(&["JFR.dump".into(), OsStr::from_bytes(b"\xe9").into()]), b"JFR.dump \xe9");
    }
}
