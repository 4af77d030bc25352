//! Gets reports to standard output and notes to standard error, in a form that cannot drive a terminal.

use crate::failure::{Outcome, Status};
use sa_core::Doing;
use sa_core::output::OutputFile;
use sa_core::vm::Report;
use serde::Serialize;
use std::cell::Cell;
use std::fmt::{self, Display};
use std::io::{self, BufWriter, Write};

/// Standard error sums up at most this many gaps. JSON has them all.
const LISTED_GAPS: usize = 10;

thread_local! {
    static HEADING: Cell<Option<String>> = const { Cell::new(None) };
}

/// What text is written to.
pub type Out<'o> = BufWriter<&'o mut dyn Write>;

/// Text from the target, with its control characters escaped and nothing else.
#[derive(Clone, Copy)]
pub struct Escaped<'t>(pub &'t str);

impl Escaped<'_> {
    /// Nearly all text is plain, and this test is several times quicker than one for each character.
    pub fn is_plain(self) -> bool {
        // The second range of control characters starts with 0xc2 in UTF-8.
        !self.0.bytes().fold(false, |found, byte| found | (byte < 0x20) | (byte == 0x7f) | (byte == 0xc2))
    }
}

impl Display for Escaped<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        if self.is_plain() {
            return f.pad(self.0);
        }
        let escape = |character: char| match character {
            '\n' | '\r' | '\t' => character.escape_default().to_string(),
            _ if character.is_control() => format!("\\u{:04x}", u32::from(character)),
            _ => character.to_string(),
        };
        f.pad(&self.0.chars().map(escape).collect::<String>())
    }
}

/// JSON lets DEL and the second range of control characters stand as they are, and terminals obey those too.
struct InertJson;

impl serde_json::ser::Formatter for InertJson {
    fn write_string_fragment<W: ?Sized + Write>(&mut self, writer: &mut W, fragment: &str) -> io::Result<()> {
        if Escaped(fragment).is_plain() {
            writer.write_all(fragment.as_bytes())
        } else {
            write!(writer, "{}", Escaped(fragment))
        }
    }
}

pub fn write_json(out: impl Write, value: &impl Serialize) -> io::Result<()> {
    Ok(value.serialize(&mut serde_json::Serializer::with_formatter(out, InertJson))?)
}

/// Writes a line to standard error, which may be closed.
pub fn tell(line: fmt::Arguments) {
    writeln!(io::stderr(), "{line}").ok();
}

fn buffered(sink: &mut dyn Write, write: impl FnOnce(&mut Out) -> io::Result<()>) -> io::Result<()> {
    let mut out = BufWriter::with_capacity(64 << 10, sink);
    write(&mut out).and_then(|()| out.flush())
}

pub fn to_file(file: OutputFile, write: impl FnOnce(&mut Out) -> io::Result<()>) -> sa_core::Result<()> {
    file.writing(buffered(&mut file.file(), write))?;
    file.finish()
}

/// Sets a line that comes before the next output, so that a command that fails prints nothing at all.
pub fn set_heading(line: Option<String>) {
    HEADING.set(line);
}

/// Runs `write` on standard output, and tells whether anything still reads that.
pub fn to_stdout(write: impl FnOnce(&mut Out) -> io::Result<()>) -> sa_core::Result<bool> {
    let headed =
        |out: &mut Out| HEADING.take().map_or(Ok(()), |line| writeln!(out, "{line}")).and_then(|()| write(out));
    match buffered(&mut io::stdout().lock(), headed) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(false),
        outcome => outcome.map(|()| true).doing(|| "cannot write the output".into()),
    }
}

/// Prints a report as JSON or through `text`, and then its notes and gaps.
pub fn report<T: Serialize>(
    report: Report<T>,
    as_json: bool,
    text: impl FnOnce(&mut Out, &T) -> io::Result<()>,
) -> Outcome {
    report_to(None, report, as_json, text)
}

/// As [`report`], into a file if there is one.
pub fn report_to<T: Serialize>(
    file: Option<OutputFile>,
    report: Report<T>,
    as_json: bool,
    text: impl FnOnce(&mut Out, &T) -> io::Result<()>,
) -> Outcome {
    let write = |out: &mut Out| {
        if as_json { write_json(&mut *out, &report).and_then(|()| writeln!(out)) } else { text(out, &report.content) }
    };
    match file {
        Some(file) => to_file(file, write)?,
        None => drop(to_stdout(write)?),
    }
    let status = findings(&report);
    // The program ends next, and freeing a large report takes as long as printing it.
    std::mem::forget(report);
    Ok(status)
}

/// Prints a report's notes and gaps.
pub fn findings<T>(report: &Report<T>) -> Status {
    report.notes.iter().for_each(|note| tell(format_args!("rsa: note: {}", Escaped(note))));
    if report.damage.is_empty() {
        return Status::Complete;
    }
    tell(format_args!("rsa: the answer is partial:"));
    report
        .damage
        .iter()
        .take(LISTED_GAPS)
        .for_each(|damage| tell(format_args!("  - {}", Escaped(&damage.description))));
    if let Some(more @ 1..) = report.damage.len().checked_sub(LISTED_GAPS) {
        tell(format_args!("  - and {more} more gaps, which --json lists"));
    }
    Status::Partial
}

#[cfg(test)]
mod tests {
    use super::*;

    const HOSTILE: &str = "a\"b\n\x1b[2J\u{9b}\u{7f}é\\";

    #[test]
    fn only_control_characters_are_escaped() {
        assert_eq!(Escaped(HOSTILE).to_string(), r#"a"b\n\u001b[2J\u009b\u007fé\"#);
    }

    #[test]
    fn json_has_no_control_characters_and_keeps_the_text() {
        let mut json = Vec::new();
        write_json(&mut json, &HOSTILE).unwrap();
        let json = String::from_utf8(json).unwrap();
        assert!(!json.chars().any(char::is_control));
        assert_eq!(serde_json::from_str::<String>(&json).unwrap(), HOSTILE);
    }
}
