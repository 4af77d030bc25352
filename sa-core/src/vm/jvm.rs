use crate::elf::{Image, SymbolTable};
use crate::gc::Collector;
use crate::layout::probe::Probe;
use crate::layout::runtime::Internal;
use crate::layout::{Flags, Layout, Style};
use crate::memory::{Addr, Fault, Memory, MemoryExt, PageCache, Read, ensure};
use crate::perfdata::{self, Counters};
use crate::target::{Mapping, Target};
use crate::{Error, Result};
use std::sync::OnceLock;
use vmstructs::VmStructs;

const TABLE_CACHE_BYTES: usize = 4 << 20;
const MAX_ARGUMENTS: u32 = 100_000;

/// A HotSpot JVM in a process or a core, with all that never changes in it. Opening it does not stop it.
pub struct Jvm {
    target: Target,
    mappings: Vec<Mapping>,
    library_mapping: Mapping,
    pub(crate) library: Image,
    symbols: OnceLock<Option<SymbolTable>>,
    tables: VmStructs,
    flags: Flags,
    pub(crate) layout: Layout,
}

/// Which JVM this is.
#[derive(Debug, Clone, serde::Serialize)]
pub struct Identity {
    /// Such as `OpenJDK 64-Bit Server VM`.
    pub name: String,
    /// Such as `25.0.2+10`.
    pub version: String,
    /// The feature release, such as 25.
    pub release: u32,
    /// The garbage collector.
    pub collector: Collector,
}

struct TableSource<'m>(&'m SymbolTable, &'m PageCache);

impl vmstructs::Source for TableSource<'_> {
    fn symbol(&self, name: &str) -> Option<u64> {
        self.0.find(name).map(|address| address.0)
    }

    fn read(&self, address: u64, buffer: &mut [u8]) -> bool {
        self.1.read(Addr(address), buffer).is_ok()
    }
}

impl Jvm {
    /// Finds the JVM in `target` and reads its tables.
    pub fn open(target: Target) -> Result<Self> {
        let mappings = target.mappings()?;
        if let Some(process) = target.as_process() {
            process.check_access()?;
        }
        let memory = PageCache::new(target.memory(), TABLE_CACHE_BYTES);
        let resolve = || -> Result<_> {
            let (mapping, library, exports) = find_library(&target, &mappings, &memory)?;
            let tables = match VmStructs::read(&TableSource(&exports, &memory)) {
                Err(vmstructs::Error::Empty) => return Err(Error::Starting(target.name())),
                // The dynamic linker has not relocated the pointers yet.
                Err(vmstructs::Error::Unreadable(at)) if at < library.bias.0 && target.as_process().is_some() => {
                    return Err(Error::Starting(target.name()));
                }
                tables => tables?,
            };
            if !Layout::is_started(&tables, &memory)? {
                return Err(Error::Starting(target.name()));
            }
            // Pages from before that check may hold flags as they were before the JVM settled them.
            let (layout, flags) = Layout::resolve(&tables, &PageCache::new(target.memory(), TABLE_CACHE_BYTES))?;
            Ok((mapping.clone(), library, tables, layout, flags))
        };
        let (library_mapping, library, tables, layout, flags) =
            resolve().map_err(|error| explain(&target, &mappings, error))?;
        Ok(Self { target, mappings, library_mapping, library, symbols: OnceLock::new(), tables, flags, layout })
    }

    /// The process or the core.
    pub fn target(&self) -> &Target {
        &self.target
    }

    /// The mappings as they were when the JVM was opened.
    pub(crate) fn mappings(&self) -> &[Mapping] {
        &self.mappings
    }

    /// The tables in which the JVM describes its own structures.
    pub(crate) fn tables(&self) -> &VmStructs {
        &self.tables
    }

    /// For the parts of the layout that only one command needs, which are resolved on demand.
    pub(crate) fn probe(&self) -> Probe<'_> {
        Probe { tables: &self.tables, release: self.layout.release }
    }

    /// The `-XX` flags.
    pub(crate) fn flags(&self) -> &Flags {
        &self.flags
    }

    /// How this JDK's tools word their output.
    pub fn style(&self) -> Style {
        self.layout.style
    }

    /// The garbage collector.
    pub fn collector(&self) -> Collector {
        self.layout.gc.collector
    }

    /// A fresh cache over the memory as it is now, for what can be read without a pause.
    pub(crate) fn peek(&self) -> PageCache {
        PageCache::new(self.target.memory(), TABLE_CACHE_BYTES)
    }

    /// The JVM's name and version.
    pub fn identity(&self) -> Read<Identity> {
        let (memory, runtime) = (self.peek(), &self.layout.runtime);
        let build = memory.c_string_at(runtime.build_text)?;
        let name = build.split(" (").next().unwrap_or_default().to_owned();
        Ok(Identity {
            name,
            version: memory.c_string_at(runtime.release_text)?,
            release: self.layout.release,
            collector: self.collector(),
        })
    }

    /// The main class or jar with its arguments, unless a program other than the launcher made the JVM.
    pub fn command(&self) -> Read<Option<String>> {
        let (memory, command) = (self.peek(), self.layout.runtime.java_command);
        memory.ptr(command)?.non_null().map(|_| memory.c_string_at(command)).transpose()
    }

    /// The options that the JVM was started with.
    pub fn arguments(&self) -> Read<Vec<String>> {
        self.strings(self.layout.runtime.arguments)
    }

    /// The options that came from a flags file, such as `.hotspotrc`.
    pub fn flag_file_arguments(&self) -> Read<Vec<String>> {
        self.strings(self.layout.runtime.flag_file_arguments)
    }

    fn strings(&self, (array, count): (Addr, Addr)) -> Read<Vec<String>> {
        let memory = self.peek();
        let (array, count) = (memory.ptr(array)?, memory.u32(count)?);
        ensure(count <= MAX_ARGUMENTS, array, "argument list")?;
        (0..count).map(|index| memory.c_string_at(array.words(index.into()))).collect()
    }

    /// The performance counters as they are now.
    pub fn counters(&self) -> Read<Counters> {
        let (memory, runtime) = (self.target.memory(), &self.layout.runtime);
        let start = memory
            .ptr(runtime.counters_start)?
            .non_null()
            .ok_or(Fault::Missing("performance counters, since it runs with -XX:-UsePerfData"))?;
        Counters::parse(&memory.bytes(start, (memory.ptr(runtime.counters_end)? - start).min(perfdata::MAX_BYTES))?)
    }

    /// The full symbol table of libjvm, which distributions may strip and no core holds.
    pub(crate) fn symbol_table(&self) -> Option<&SymbolTable> {
        self.symbols.get_or_init(|| self.target.symbol_table(&self.library_mapping, &self.library)).as_ref()
    }

    /// The address of an unexported symbol, from what `rsa gcore` recorded or from the symbol table.
    pub(crate) fn symbol(&self, name: &str) -> Option<Addr> {
        let recorded = self.target.as_core().and_then(|core| core.capture()?.symbols.get(name).copied());
        recorded.map(Addr).or_else(|| self.symbol_table()?.find(name))
    }

    pub(crate) fn internal(&self, variable: Internal) -> Option<Addr> {
        self.symbol(variable.symbol())
    }
}

/// Finds the library that exports HotSpot's tables. Only its image in memory is needed.
fn find_library<'m>(
    target: &Target,
    mappings: &'m [Mapping],
    memory: &PageCache,
) -> Result<(&'m Mapping, Image, SymbolTable)> {
    // A core that has lost its notes has no names for its mappings, and an embedder may have renamed the library.
    let has_names = mappings.iter().any(Mapping::is_file);
    let (named, others): (Vec<&Mapping>, Vec<&Mapping>) = mappings
        .iter()
        .filter(|mapping| mapping.may_start_image() || !has_names)
        .partition(|mapping| mapping.is_libjvm());
    let mut is_native_image = false;
    for &mapping in named.iter().chain(&others) {
        let Ok(image) = Image::read(memory, mapping.range.start) else { continue };
        let Ok(exports) = image.dynamic_symbols(memory) else { continue };
        if exports.find(vmstructs::MARKER_SYMBOL).is_some() {
            return Ok((mapping, image, exports));
        }
        is_native_image |=
            ["__svm_version_info", "graal_create_isolate"].iter().any(|name| exports.find(name).is_some());
    }
    Err(match (named.first(), target) {
        _ if is_native_image => Error::NativeImage(target.name()),
        (Some(libjvm), Target::Core(_)) if !mappings.iter().any(Mapping::is_openj9) => {
            Fault::Unreadable(libjvm.range.start).into()
        }
        _ => not_hotspot(target.name(), mappings),
    })
}

/// What `name` is instead of a HotSpot JVM that can be read, as far as its mappings show.
pub(crate) fn not_hotspot(name: String, mappings: &[Mapping]) -> Error {
    if mappings.iter().any(Mapping::is_openj9) {
        Error::OpenJ9(name)
    } else if mappings.iter().any(|mapping| mapping.is_libjvm() || mapping.file_name() == "libjli.so") {
        Error::Starting(name)
    } else {
        Error::NotJvm(name)
    }
}

/// Replaces a failed read by its cause, where the target shows one.
fn explain(target: &Target, mappings: &[Mapping], error: Error) -> Error {
    match target {
        Target::Process(process) if !process.is_alive() => Error::Exited(process.pid()),
        Target::Core(core) if matches!(error, Error::Tables(_) | Error::Fault(_) | Error::NotJvm(_)) => {
            let truncated = core.truncation().map(|truncation| Error::Truncated { truncation: truncation.into() });
            truncated
                .or_else(|| core.explain_missing(mappings.iter().find(|mapping| mapping.is_libjvm())?))
                .unwrap_or(error)
        }
        _ => error,
    }
}
