use crate::failure::{Failure, Outcome};
use crate::target::TargetArgs;
use crate::{print, text};
use sa_core::analysis::heap_summary::{FinalizerQueue, HeapSummary};
use sa_core::analysis::histogram::Histogram;
use sa_core::analysis::loaders::Loaders;
use sa_core::hprof::{self, HeapDump};
use sa_core::output::OutputFile;
use sa_core::reach::Selection;
use sa_core::vm::Jvm;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::Instant;

#[derive(Debug, clap::Args)]
#[command(
    after_help = "Examples:\n  rsa jmap -histo:live 4242\n  rsa jmap -dump:live,gz=1,file=heap.hprof.gz core.4242"
)]
#[command(group = clap::ArgGroup::new("report").required(true))]
pub struct Jmap {
    /// Count instances and bytes by class. OPTIONS: live or all, file=F
    #[arg(long, group = "report", value_name = "OPTIONS", num_args = 0..=1, require_equals = true, default_missing_value = "")]
    histo: Option<OsString>,
    /// Split each row of the histogram into eden, survivor and old
    #[arg(long, requires = "histo", conflicts_with_all = ["dump", "heap", "clstats", "finalizerinfo", "binaryheap"])]
    generations: bool,
    /// Write an HPROF file. OPTIONS: file=F, live or all, gz=1 to 9, format=b
    #[arg(long, group = "report", value_name = "OPTIONS")]
    dump: Option<OsString>,
    /// Print the heap's configuration and use
    #[arg(long, group = "report")]
    heap: bool,
    /// Print the class loaders
    #[arg(long, group = "report", alias = "permstat")]
    clstats: bool,
    /// Print the objects that await finalization
    #[arg(long, group = "report")]
    finalizerinfo: bool,
    /// As jhsdb spells -dump
    #[arg(long, group = "report", hide = true)]
    binaryheap: bool,
    #[arg(long, requires = "binaryheap", hide = true)]
    dumpfile: Option<PathBuf>,
    #[arg(long, requires = "binaryheap", hide = true)]
    gz: Option<String>,
    /// A process id, or the path of a core file
    #[arg(value_name = "TARGET")]
    operands: Vec<OsString>,
    #[command(flatten)]
    target: TargetArgs,
}

/// The comma-separated options of `-histo` and `-dump`.
#[derive(Debug, PartialEq)]
struct SubOptions {
    selection: Selection,
    file: Option<PathBuf>,
    gzip: Option<u32>,
}

pub fn gzip_level(level: &str) -> Result<u32, Failure> {
    level
        .parse()
        .ok()
        .filter(|level| (1..=9).contains(level))
        .ok_or_else(|| Failure::Usage(format!("the gzip level is from 1 to 9, not '{level}'")))
}

impl SubOptions {
    fn parse(options: &OsStr) -> Result<Self, Failure> {
        let mut parsed = Self { selection: Selection::All, file: None, gzip: None };
        for option in options.as_bytes().split(|&byte| byte == b',') {
            match (option.strip_prefix(b"file="), &*String::from_utf8_lossy(option)) {
                (Some(file @ [_, ..]), _) => parsed.file = Some(OsStr::from_bytes(file).into()),
                (_, "live") => parsed.selection = Selection::Live,
                (_, "all") => parsed.selection = Selection::All,
                (_, "" | "format=b") => {}
                // rsa uses all cores that it is allowed.
                (_, parallel) if parallel.starts_with("parallel=") => {}
                (_, gzip) if gzip.starts_with("gz=") => parsed.gzip = Some(gzip_level(&gzip[3..])?),
                (_, other) => {
                    return Err(Failure::Usage(format!(
                        "unknown option '{other}'; options are separated by commas, so a file name cannot have one"
                    )));
                }
            }
        }
        Ok(parsed)
    }
}

impl Jmap {
    pub fn run(self) -> Outcome {
        let (target, place) = (&self.target, self.target.only(&self.operands)?);
        if let Some(options) = &self.histo {
            let SubOptions { selection, file, .. } = SubOptions::parse(options)?;
            let output = file.map(|file| OutputFile::create(&file, false)).transpose()?;
            let same = (selection == Selection::All && !self.generations && output.is_none())
                .then_some("GC.class_histogram -all");
            return target
                .read_or_ask(&place, same, |jvm| print_histogram(jvm, target, selection, self.generations, output));
        }
        if self.dump.is_some() || self.binaryheap {
            let SubOptions { selection, file, gzip } = SubOptions::parse(self.dump.as_deref().unwrap_or_default())?;
            let file = file
                .or(self.dumpfile)
                .or(self.binaryheap.then(|| "heap.bin".into()))
                .ok_or_else(|| Failure::Usage("-dump needs file=F".into()))?;
            let request = hprof::Request { selection, gzip: gzip.or(self.gz.as_deref().map(gzip_level).transpose()?) };
            return write_dump(&target.open(&place)?, target, request, &file, false);
        }
        if self.heap {
            let jvm = target.open(&place)?;
            print::report(target.read(|options| HeapSummary::capture(&jvm, options))?, target.json, text::heap::summary)
        } else if self.clstats {
            target.read_or_ask(&place, Some("VM.classloader_stats"), |jvm| print_loaders(jvm, target))
        } else {
            target.read_or_ask(&place, Some("GC.finalizer_info"), |jvm| print_finalizers(jvm, target))
        }
    }
}

pub fn print_histogram(
    jvm: &Jvm,
    target: &TargetArgs,
    selection: Selection,
    by_generation: bool,
    output: Option<OutputFile>,
) -> Outcome {
    let mut histogram = target.read(|options| Histogram::capture(jvm, options, selection))?;
    if by_generation && histogram.content.generations.is_none() {
        histogram.notes.push("this collector has no generations, so the rows are not split".into());
    }
    print::report_to(output, histogram, target.json, |out, histogram| {
        text::histogram::table(out, histogram, jvm.style(), by_generation)
    })
}

pub fn write_dump(jvm: &Jvm, target: &TargetArgs, request: hprof::Request, file: &Path, may_replace: bool) -> Outcome {
    let (output, start) = (OutputFile::create(file, may_replace)?, Instant::now());
    let dump = target.read(|options| HeapDump::write(jvm, options, request, output))?;
    print::report(dump, target.json, |out, dump| text::heap::dumped(out, dump, start.elapsed()))
}

pub fn print_loaders(jvm: &Jvm, target: &TargetArgs) -> Outcome {
    print::report(target.read(|options| Loaders::capture(jvm, options, false))?, target.json, text::loaders::statistics)
}

pub fn print_finalizers(jvm: &Jvm, target: &TargetArgs) -> Outcome {
    print::report(target.read(|options| FinalizerQueue::capture(jvm, options))?, target.json, text::heap::finalizers)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn dump_options_come_in_any_order() {
        let expected = SubOptions { selection: Selection::Live, file: Some("a b=c".into()), gzip: Some(3) };
        for options in ["live,format=b,gz=3,file=a b=c", "file=a b=c,gz=3,live"] {
            assert_eq!(SubOptions::parse(OsStr::new(options)).unwrap(), expected);
        }
        for options in ["gz=0", "format=x", "file=", "file=a,b"] {
            assert!(SubOptions::parse(OsStr::new(options)).is_err());
        }
    }
}
