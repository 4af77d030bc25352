//! The diagnostic commands that rsa answers from outside.

use super::arguments::Arguments;
use crate::commands::{jmap, jsnap, jstack};
use crate::failure::{Failure, Outcome};
use crate::print::{self, Escaped, Out};
use crate::target::{Place, TargetArgs};
use crate::text;
use sa_core::analysis::code::CodeSummary;
use sa_core::analysis::heap_summary::HeapSummary;
use sa_core::analysis::info::{self, CommandLine, FlagSettings, Mappings, Properties};
use sa_core::analysis::loaders::{Hierarchy, Loaders};
use sa_core::analysis::names;
use sa_core::analysis::threads::{Request, ThreadDump};
use sa_core::hprof;
use sa_core::output::OutputFile;
use sa_core::reach::Selection;
use sa_core::vm::{Jvm, Options, Report};
use serde::Serialize;
use serde_json::json;
use std::io::Write;
use std::path::{Path, PathBuf};

#[derive(Serialize)]
pub struct Command {
    pub name: &'static str,
    summary: &'static str,
    /// The switches.
    pub options: &'static [&'static str],
    /// The options that take any other value than true or false.
    pub valued: &'static [&'static str],
    pub operand: Option<&'static str>,
    #[serde(skip)]
    pub run: fn(&Call) -> Outcome,
}

pub struct Call<'c> {
    pub place: &'c Place,
    pub target: &'c TargetArgs,
    pub arguments: Arguments<'c>,
    /// The whole command, for the JVM itself if ptrace is denied.
    pub line: &'c str,
}

const fn command(
    name: &'static str,
    summary: &'static str,
    options: &'static [&'static str],
    run: fn(&Call) -> Outcome,
) -> Command {
    Command { name, summary, options, valued: &[], operand: None, run }
}

pub const COMMANDS: [Command; 18] = [
    command("Compiler.codecache", "Print the use of the code cache.", &[], |call| {
        call.report(
            |jvm, options| CodeSummary::capture(jvm, options, false),
            |out, code, jvm| text::info::code_cache(out, code, jvm.style()),
        )
    }),
    command("Compiler.codelist", "List the compiled methods.", &[], |call| {
        call.report(
            |jvm, options| CodeSummary::capture(jvm, options, true),
            |out, code, jvm| text::info::code_list(out, code, jvm.style()),
        )
    }),
    Command {
        valued: &["-parallel"],
        ..command(
            "GC.class_histogram",
            "Count the reachable objects, or with -all every object, by class. No collection runs.",
            &["-all"],
            class_histogram,
        )
    },
    command("GC.finalizer_info", "Count the objects that await finalization.", &[], |call| {
        call.with_jvm(|jvm| jmap::print_finalizers(jvm, call.target))
    }),
    Command {
        operand: Some("filename"),
        valued: &["-gz", "-parallel"],
        ..command(
            "GC.heap_dump",
            "Write the reachable objects, or with -all every object, as an HPROF file. No collection runs.",
            &["-all", "-overwrite"],
            heap_dump,
        )
    },
    command("GC.heap_info", "Print the use of the heap.", &[], |call| {
        call.report(HeapSummary::capture, |out, heap, jvm| text::heap_info::heap_info(out, heap, jvm.style()))
    }),
    command("PerfCounter.print", "Print all performance counters.", &[], |call| {
        jsnap::print_counters(call.place, call.target)
    }),
    Command {
        operand: Some("filepath"),
        valued: &["-format"],
        ..command(
            "Thread.dump_to_file",
            "Write all threads, virtual ones too, into a file. -format is plain or json.",
            &["-overwrite"],
            dump_to_file,
        )
    },
    command("Thread.print", "Print all threads. -l adds java.util.concurrent locks.", &["-l", "-e"], |call| {
        call.with_jvm(|jvm| {
            jstack::print_threads(
                jvm,
                call.target,
                Request { synchronizers: call.arguments.is_on("-l"), ..Request::default() },
            )
        })
    }),
    Command {
        operand: Some("classname"),
        ..command(
            "VM.class_hierarchy",
            "Print the tree of classes. -i adds interfaces, and -s the subclasses of classname.",
            &["-i", "-s"],
            class_hierarchy,
        )
    },
    command("VM.classloader_stats", "Count each class loader's classes.", &[], |call| {
        call.with_jvm(|jvm| jmap::print_loaders(jvm, call.target))
    }),
    command("VM.classloaders", "Print the tree of class loaders.", &["show-classes", "verbose", "fold"], class_loaders),
    command("VM.command_line", "Print what the JVM was started with.", &[], command_line),
    command("VM.dynlibs", "Print the mappings of the process.", &[], |call| {
        call.report(
            |jvm, _| Ok(jvm.report(Mappings::read(jvm))),
            |out, mappings, _| text::info::mappings(out, mappings),
        )
    }),
    command("VM.flags", "Print the flags that differ from their defaults, or with -all every flag.", &["-all"], flags),
    command("VM.system_properties", "Print the system properties.", &[], |call| {
        call.report(Properties::capture, |out, properties, _| text::info::properties(out, properties))
    }),
    command("VM.uptime", "Print the time since the JVM started. -date adds the date.", &["-date"], uptime),
    command("VM.version", "Print the JVM's version.", &[], version),
];

impl Command {
    pub fn syntax(&self) -> String {
        let parts: Vec<String> = self
            .options
            .iter()
            .map(|option| format!("[{option}]"))
            .chain(self.valued.iter().map(|option| format!("[{option}=VALUE]")))
            .chain(self.operand.map(|operand| format!("<{operand}>")))
            .collect();
        if parts.is_empty() { "none".into() } else { parts.join(" ") }
    }

    pub fn describe(&self, out: &mut Out) -> std::io::Result<()> {
        writeln!(
            out,
            "{}\n{}\nrsa answers it from outside, also on hung JVMs and cores.\n\nArguments: {}",
            self.name,
            self.summary,
            self.syntax()
        )
    }
}

/// The error for a command that is nearly one of these.
pub fn mistyped(name: &str) -> Option<Failure> {
    let is_near = COMMANDS.iter().any(|command| command.name.to_lowercase().starts_with(&name.to_lowercase()));
    is_near.then(|| names::unknown("command", name, COMMANDS.iter().map(|command| command.name)).into())
}

impl Call<'_> {
    fn with_jvm(&self, read: impl FnOnce(&Jvm) -> Outcome) -> Outcome {
        self.target.read_or_ask(self.place, Some(self.line), read)
    }

    fn report<T: Serialize>(
        &self,
        capture: impl FnOnce(&Jvm, &Options) -> sa_core::Result<Report<T>>,
        text: impl FnOnce(&mut Out, &T, &Jvm) -> std::io::Result<()>,
    ) -> Outcome {
        self.with_jvm(|jvm| {
            print::report(self.target.read(|options| capture(jvm, options))?, self.target.json, |out, content| {
                text(out, content, jvm)
            })
        })
    }

    fn selection(&self) -> Selection {
        if self.arguments.is_on("-all") { Selection::All } else { Selection::Live }
    }

    /// As in the JDK, `%p` stands for the process id.
    fn file(&self, jvm: &Jvm) -> Result<PathBuf, Failure> {
        let given = self.arguments.operand.ok_or_else(|| Failure::Usage("the name of a file is needed".into()))?;
        Ok(given
            .to_str()
            .map_or_else(|| Path::new(given).into(), |name| name.replace("%p", &jvm.target().pid().to_string()).into()))
    }
}

fn class_histogram(call: &Call) -> Outcome {
    // Without -all the JVM would run a collection.
    let same = (call.selection() == Selection::All).then_some(call.line);
    call.target
        .read_or_ask(call.place, same, |jvm| jmap::print_histogram(jvm, call.target, call.selection(), false, None))
}

fn heap_dump(call: &Call) -> Outcome {
    let request = hprof::Request {
        selection: call.selection(),
        gzip: call.arguments.value("-gz").map(jmap::gzip_level).transpose()?,
    };
    let jvm = call.target.open(call.place)?;
    jmap::write_dump(&jvm, call.target, request, &call.file(&jvm)?, call.arguments.is_on("-overwrite"))
}

fn dump_to_file(call: &Call) -> Outcome {
    let write = match call.arguments.value("-format").unwrap_or("plain").to_lowercase().as_str() {
        "plain" | "text" => text::dump_file::plain,
        "json" => text::dump_file::json,
        other => return Err(Failure::Usage(format!("-format is plain or json, not '{other}'"))),
    };
    let jvm = call.target.open(call.place)?;
    let path = call.file(&jvm)?;
    let file = OutputFile::create(&path, call.arguments.is_on("-overwrite"))?;
    let dump = call
        .target
        .read(|options| ThreadDump::capture(&jvm, options, Request { virtual_threads: true, ..Request::default() }))?;
    print::to_file(file, |out| write(out, &dump.content, jvm.target().pid(), jvm.style()))?;
    let name = std::path::absolute(&path).unwrap_or(path).to_string_lossy().into_owned();
    print::report(dump.map(|_| json!({"file": name})), call.target.json, |out, _| {
        writeln!(out, "Created {}", Escaped(&name))
    })
}

fn class_hierarchy(call: &Call) -> Outcome {
    let only = call.arguments.operand.map(|name| name.to_string_lossy().replace('/', "."));
    let view = text::loaders::HierarchyView {
        only: only.as_deref(),
        interfaces: call.arguments.is_on("-i"),
        subclasses: call.arguments.is_on("-s"),
    };
    let capture = |jvm: &Jvm, options: &Options| {
        let report = Hierarchy::capture(jvm, options)?;
        let known = || report.content.classes.iter().map(|class| &*class.name);
        view.only
            .filter(|name| !known().any(|known| known == *name))
            .map_or(Ok(()), |name| Err(names::unknown("class", name, known())))?;
        Ok(report)
    };
    call.report(capture, |out, hierarchy, _| text::loaders::hierarchy(out, hierarchy, &view))
}

fn class_loaders(call: &Call) -> Outcome {
    let [with_classes, is_verbose] = ["show-classes", "verbose"].map(|option| call.arguments.is_on(option));
    let folds =
        (call.arguments.value("fold").is_none() || call.arguments.is_on("fold")) && !with_classes && !is_verbose;
    call.report(
        |jvm, options| Loaders::capture(jvm, options, with_classes),
        |out, loaders, _| text::loaders::tree(out, loaders, is_verbose, folds),
    )
}

fn command_line(call: &Call) -> Outcome {
    let capture = |jvm: &Jvm, options: &Options| {
        let properties = Properties::capture(jvm, options)?;
        let line = CommandLine::read(jvm, &properties.content)?;
        Ok(properties.map(|_| line))
    };
    call.report(capture, |out, line, _| text::info::command_line(out, line))
}

fn flags(call: &Call) -> Outcome {
    let all = call.arguments.is_on("-all");
    call.report(
        |jvm, _| Ok(jvm.report(FlagSettings::read(jvm, all)?)),
        |out, flags, jvm| {
            if all {
                writeln!(out, "[Global flags]").and_then(|()| text::info::flag_table(out, flags, jvm.style()))
            } else {
                text::info::flag_line(out, flags)
            }
        },
    )
}

fn uptime(call: &Call) -> Outcome {
    call.with_jvm(|jvm| {
        let seconds = info::uptime(jvm).ok_or_else(|| {
            Failure::refused("the core does not say when the JVM started, since it holds no performance counters")
        })?;
        let now = jvm.target().as_core().and_then(|core| core.time()).map_or_else(chrono::Local::now, Into::into);
        let date = call.arguments.is_on("-date").then(|| now.format("%Y-%m-%dT%H:%M:%S%.3f%z: ").to_string());
        print::report(jvm.report(json!({"uptime_seconds": seconds})), call.target.json, |out, _| {
            writeln!(out, "{}{seconds:.3} s", date.unwrap_or_default())
        })
    })
}

fn version(call: &Call) -> Outcome {
    call.with_jvm(|jvm| {
        let (identity, jdk) = (jvm.identity()?, info::jdk_version(jvm)?);
        print::report(jvm.report(json!({"jvm": identity, "jdk_version": jdk})), call.target.json, |out, _| {
            writeln!(out, "{} version {}\nJDK {}", Escaped(&identity.name), Escaped(&identity.version), Escaped(&jdk))
        })
    })
}
