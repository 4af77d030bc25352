//! The JVMs that run on this machine. None is stopped or signalled.

use crate::perfdata::shared_counters;
use crate::target::{Process, Target, procfs};
use crate::vm::Jvm;
use crate::{Doing, Result};
use serde::Serialize;
use std::os::unix::fs::MetadataExt;

/// A `task` folder has two links and one for each thread, and even the smallest JVM has several threads.
const MIN_TASK_LINKS: u64 = 2 + 3;
/// The launcher's options whose value is the next argument.
const WITH_VALUE: [&str; 13] = [
    "-cp",
    "-classpath",
    "--class-path",
    "-p",
    "--module-path",
    "--upgrade-module-path",
    "--add-modules",
    "--limit-modules",
    "--add-reads",
    "--add-exports",
    "--add-opens",
    "--patch-module",
    "--enable-native-access",
];

/// The JVMs that the caller may see.
#[derive(Debug, Clone, Serialize)]
pub struct Processes {
    /// The JVMs, by process id.
    pub jvms: Vec<JvmProcess>,
}

/// One running JVM.
#[derive(Debug, Clone, Serialize)]
pub struct JvmProcess {
    /// The process id where rsa runs.
    pub pid: i32,
    /// The main class, module or jar. A JVM that is embedded in another program has that program's path.
    pub main: String,
    /// The arguments of the main method.
    pub arguments: String,
    /// The JVM's options.
    pub options: String,
    /// The options from a flags file.
    pub flag_file_options: String,
}

impl Processes {
    /// Searches `/proc`, which shows the processes of every container below this PID namespace too.
    pub fn find() -> Result<Self> {
        let mut ids = procfs::ids_in("/proc").doing(|| "cannot read /proc".into())?;
        ids.retain(|id| std::fs::metadata(format!("/proc/{id}/task")).is_ok_and(|task| task.nlink() >= MIN_TASK_LINKS));
        ids.sort_unstable();
        Ok(Self { jvms: ids.into_iter().filter_map(JvmProcess::of).collect() })
    }
}

impl JvmProcess {
    fn of(pid: i32) -> Option<Self> {
        let process = Process::open(pid).ok()?;
        let maps = process.proc_file("maps").ok().filter(|maps| memchr::memmem::find(maps, b"/libjvm.so").is_some())?;
        let mappings =
            Some(procfs::parse_maps(&maps)).filter(|mappings| !mappings.iter().any(|mapping| mapping.is_openj9()))?;
        let command_line = String::from_utf8_lossy(&process.proc_file("cmdline").ok()?).into_owned();
        let words: Vec<&str> = command_line.split_terminator('\0').collect();
        let from_counters = || {
            let counters = shared_counters(&process, &mappings)?;
            ["sun.rt.javaCommand", "java.rt.vmArgs", "java.rt.vmFlags"]
                .map(|name| counters.text(name).map(str::to_owned))
                .into_iter()
                .collect::<Option<Vec<_>>>()?
                .try_into()
                .ok()
        };
        let from_memory = || {
            let jvm = Jvm::open(Target::Process(process.clone())).ok()?;
            Some([
                jvm.command().ok()?.unwrap_or_default(),
                jvm.arguments().ok()?.join(" "),
                jvm.flag_file_arguments().ok()?.join(" "),
            ])
        };
        let [command, options, flag_file_options] =
            from_counters().or_else(from_memory).unwrap_or_else(|| split_command_line(&words));
        // The JVM joins these with spaces, and a jar's path can have some too.
        let spaced = words
            .iter()
            .find(|word| word.contains(' ') && command.starts_with(**word))
            .map(|main| (*main, command[main.len()..].trim_start()));
        let (main, arguments) = spaced.or(command.split_once(' ')).unwrap_or((&command, ""));
        let main = if main.is_empty() { words.first().copied().unwrap_or_default() } else { main };
        Some(Self { pid, main: main.into(), arguments: arguments.into(), options, flag_file_options })
    }

    /// The main class without its package, or the jar without its folder.
    pub fn short_main(&self) -> &str {
        let name = self.main.rsplit('/').next().unwrap_or_default();
        if name.ends_with(".jar") || name.ends_with(".war") {
            name
        } else {
            name.rsplit('.').next().unwrap_or_default()
        }
    }
}

/// For a JVM that has no counters and may not be traced.
fn split_command_line(words: &[&str]) -> [String; 3] {
    let (mut options, mut rest) = (Vec::new(), words.get(1..).unwrap_or_default());
    while let [option, after @ ..] = rest
        && option.starts_with(['-', '@'])
    {
        rest = if WITH_VALUE.contains(option) { after.get(1..).unwrap_or_default() } else { after };
        if ["-jar", "-m", "--module"].contains(option) {
            break;
        }
        options.extend((!WITH_VALUE.contains(option)).then_some(*option));
    }
    [rest.join(" "), options.join(" "), String::new()]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_command_line_is_split_at_the_main_class() {
        assert_eq!(
            split_command_line(&["java", "-Xmx1g", "-cp", "a.jar", "x.Main", "-v"]),
            ["x.Main -v", "-Xmx1g", ""]
        );
        assert_eq!(split_command_line(&["java", "-jar", "a.jar", "-v"]), ["a.jar -v", "", ""]);
    }
}
