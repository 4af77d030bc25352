//! Flags, properties, the command line, mappings and compiled code, as the JVM's diagnostic commands word them.

use crate::print::{Escaped, Out};
use sa_core::analysis::code::CodeSummary;
use sa_core::analysis::info::{CommandLine, FlagSetting, FlagSettings, Mappings, Properties};
use sa_core::vm::{FlagOrigin, FlagValue, Style};
use std::io::{Result, Write};

/// The column of a `maps` line at which the kernel starts the path.
const PATH_COLUMN: usize = 72;

/// The flag as a command line would set it. A list takes one option for each item.
pub fn as_options(flag: &FlagSetting) -> String {
    match &flag.value {
        FlagValue::Bool(is_on) => format!("-XX:{}{}", if *is_on { '+' } else { '-' }, Escaped(&flag.name)),
        value => value
            .to_string()
            .split('\n')
            .map(|item| format!("-XX:{}={}", Escaped(&flag.name), Escaped(item)))
            .collect::<Vec<_>>()
            .join(" "),
    }
}

pub fn flag_line(out: &mut Out, settings: &FlagSettings) -> Result<()> {
    settings.flags.iter().try_for_each(|flag| write!(out, "{} ", as_options(flag)))?;
    writeln!(out)
}

pub fn flag_table(out: &mut Out, settings: &FlagSettings, style: Style) -> Result<()> {
    for flag in &settings.flags {
        let (name, value) = (Escaped(&flag.name), flag.value.to_string());
        let mut items = value.split('\n').map(Escaped);
        let assignment = if style.flag_origins || flag.origin == FlagOrigin::Default { " =" } else { ":=" };
        let mut line =
            format!("{:>9} {name:39} {assignment} {}", Escaped(&flag.type_name), items.next().unwrap_or(Escaped("")));
        for item in items {
            writeln!(out, "{line}")?;
            line = format!("{:9} {name:39} += {item}", "");
        }
        let categories = format!("{{{}}}", flag.categories.join(" "));
        if !style.flag_origins {
            writeln!(out, "{line:89} {categories}")?;
            continue;
        }
        let origin = match flag.origin {
            FlagOrigin::Default => "default",
            FlagOrigin::CommandLine => "command line",
            FlagOrigin::Environment => "environment",
            FlagOrigin::ConfigFile => "config file",
            FlagOrigin::Management => "management",
            FlagOrigin::Ergonomic if flag.on_command_line => "command line, ergonomic",
            FlagOrigin::Ergonomic => "ergonomic",
            FlagOrigin::Attach => "attach",
            FlagOrigin::Internal => "internal",
            FlagOrigin::Jimage => "jimage",
        };
        writeln!(out, "{line:83} {categories:>20} {{{origin}}}")?;
    }
    Ok(())
}

/// As `Properties.store` writes them, so that the text can be loaded again.
pub fn properties(out: &mut Out, properties: &Properties) -> Result<()> {
    let escape = |text: &str, is_key: bool| {
        let units = text.encode_utf16().enumerate().map(|(index, unit)| match u8::try_from(unit).map(char::from) {
            Ok(' ') if is_key || index == 0 => "\\ ".into(),
            Ok(special @ ('=' | ':' | '#' | '!' | '\\')) => format!("\\{special}"),
            Ok(control @ ('\t' | '\n' | '\r')) => control.escape_default().to_string(),
            Ok('\x0c') => "\\f".into(),
            Ok(plain @ ' '..='~') => plain.to_string(),
            _ => format!("\\u{unit:04X}"),
        });
        units.collect::<String>()
    };
    writeln!(out, "#{}", chrono::Utc::now().format("%a %b %d %H:%M:%S UTC %Y"))?;
    properties
        .properties
        .iter()
        .try_for_each(|(name, value)| writeln!(out, "{}={}", escape(name, true), escape(value, false)))
}

pub fn command_line(out: &mut Out, line: &CommandLine) -> Result<()> {
    writeln!(out, "VM Arguments:")?;
    for (title, options) in [("jvm_flags", &line.flag_file_options), ("jvm_args", &line.options)]
        .into_iter()
        .filter(|(_, options)| !options.is_empty())
    {
        writeln!(out, "{title}: {} ", Escaped(&options.join(" ")))?;
    }
    writeln!(out, "java_command: {}", Escaped(line.command.as_deref().unwrap_or("<unknown>")))?;
    writeln!(
        out,
        "java_class_path (initial): {}",
        Escaped(line.class_path.as_deref().filter(|path| !path.is_empty()).unwrap_or("<not set>"))
    )?;
    writeln!(out, "Launcher Type: {}", Escaped(line.launcher.as_deref().unwrap_or("generic")))
}

pub fn mappings(out: &mut Out, all: &Mappings) -> Result<()> {
    writeln!(out, "Dynamic libraries:")?;
    all.mappings.iter().try_for_each(|mapping| {
        let head = format!(
            "{:08x}-{:08x} {} {:08x} {} {}",
            mapping.start.0,
            mapping.end.0,
            Escaped(&mapping.permissions),
            mapping.offset,
            mapping.device,
            mapping.inode
        );
        writeln!(out, "{head:0$} {1}", if mapping.path.is_empty() { 0 } else { PATH_COLUMN }, Escaped(&mapping.path))
    })
}

/// The JVM adds whether compilation is enabled and how often the cache was full, which it does not export.
pub fn code_cache(out: &mut Out, code: &CodeSummary, style: Style) -> Result<()> {
    let mut sums = [0; 4];
    for heap in &code.heaps {
        let reserved = heap.reserved_end - heap.start;
        let sizes @ [size, used, max_used, free] =
            [reserved, heap.used, heap.max_used, reserved.saturating_sub(heap.used)].map(|bytes| bytes / 1024);
        writeln!(
            out,
            "{}: size={size}Kb used={used}Kb max_used={max_used}Kb free={free}Kb",
            heap.name.map_or("CodeCache".into(), |name| format!("CodeHeap '{name}'"))
        )?;
        writeln!(out, " bounds [{}, {}, {}]", heap.start, heap.committed_end, heap.reserved_end)?;
        sums = std::array::from_fn(|index| sums[index] + sizes[index]);
    }
    if style.code_cache_total && code.heaps.len() > 1 {
        writeln!(out, "CodeCache: size={}Kb, used={}Kb, max_used={}Kb, free={}Kb", sums[0], sums[1], sums[2], sums[3])?;
    }
    writeln!(
        out,
        " total_blobs={}{comma} nmethods={}{comma} adapters={}",
        code.blobs,
        code.nmethods,
        code.adapters,
        comma = if style.code_cache_total { "," } else { "" }
    )
}

pub fn code_list(out: &mut Out, code: &CodeSummary, style: Style) -> Result<()> {
    code.methods.iter().try_for_each(|method| {
        let state = if style.code_states { format!("{} ", method.state) } else { String::new() };
        writeln!(
            out,
            "{} {} {state}{} [{}, {} - {}]",
            method.compile_id,
            method.level,
            Escaped(&method.method),
            method.address,
            method.code_start,
            method.code_end
        )
    })
}
