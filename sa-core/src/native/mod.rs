//! Native code: which library holds an address, what the function is called, and who called it.

mod unwind;

pub use unwind::NativeFrame;

use crate::elf::{Image, SymbolTable};
use crate::memory::{Addr, PageCache};
use crate::target::{Mapping, Target, mapping_at};
use rustc_hash::FxHashMap;
use std::cell::{OnceCell, RefCell};
use std::rc::Rc;
use unwind::UnwindTables;

/// How many mappings may lie between the start of a library and its last segment.
const MAX_SEGMENT_MAPPINGS: usize = 16;

/// A place in a library.
#[derive(Debug, Clone, PartialEq, Eq, Hash, serde::Serialize)]
pub struct NativeSymbol {
    /// The library's file name.
    pub library: String,
    /// The demangled name, if a symbol table has one.
    pub symbol: Option<String>,
    /// The distance from the symbol or, without one, from the library's load address.
    pub offset: u64,
}

impl std::fmt::Display for NativeSymbol {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        match &self.symbol {
            Some(symbol) => write!(f, "{symbol}+{:#x} ({})", self.offset, self.library),
            None => write!(f, "{}+{:#x}", self.library, self.offset),
        }
    }
}

struct Library {
    first: Mapping,
    image: Image,
    symbols: OnceCell<Option<SymbolTable>>,
    unwind: OnceCell<Option<UnwindTables>>,
}

/// The libraries of one snapshot, each loaded when it is first needed.
pub struct Libraries<'t> {
    target: &'t Target,
    /// Mappings from before the pause, which are nearly always enough and cost the JVM nothing.
    earlier: &'t [Mapping],
    current: OnceCell<Vec<Mapping>>,
    memory: &'t PageCache,
    loaded: RefCell<FxHashMap<Addr, Option<Rc<Library>>>>,
}

impl<'t> Libraries<'t> {
    pub(crate) fn new(target: &'t Target, earlier: &'t [Mapping], memory: &'t PageCache) -> Self {
        Self { target, earlier, current: OnceCell::new(), memory, loaded: RefCell::default() }
    }

    fn library_at(&self, at: Addr) -> Option<Rc<Library>> {
        let mappings = match mapping_at(self.earlier, at) {
            Some(_) => self.earlier,
            None => self.current.get_or_init(|| self.target.mappings().unwrap_or_default()),
        };
        let before = &mappings[..mappings.partition_point(|mapping| mapping.range.start <= at)];
        let starts = before.iter().rev().take(MAX_SEGMENT_MAPPINGS).filter(|mapping| mapping.may_start_image());
        starts.filter_map(|first| self.load(first)).find(|library| library.image.segment_at(at).is_some())
    }

    fn load(&self, first: &Mapping) -> Option<Rc<Library>> {
        let read = || {
            let image = Image::read(self.memory, first.range.start).ok()?;
            Some(Rc::new(Library { first: first.clone(), image, symbols: OnceCell::new(), unwind: OnceCell::new() }))
        };
        self.loaded.borrow_mut().entry(first.range.start).or_insert_with(read).clone()
    }

    /// The path of the library that holds `at`.
    pub fn path_of(&self, at: Addr) -> Option<String> {
        Some(self.library_at(at)?.first.file_path().to_string_lossy().into_owned())
    }

    /// Names `at`. A return address is looked up by the call before it, which may be the end of its function.
    pub fn describe(&self, at: Addr, is_return_address: bool) -> Option<NativeSymbol> {
        let inside = at - u64::from(is_return_address);
        let library = self.library_at(inside)?;
        let symbols = library.symbols.get_or_init(|| {
            self.target
                .symbol_table(&library.first, &library.image)
                .or_else(|| library.image.dynamic_symbols(self.memory).ok())
        });
        let found = symbols.as_ref().and_then(|symbols| symbols.containing(inside));
        Some(NativeSymbol {
            library: library.first.file_name(),
            symbol: found.map(|(name, _)| demangle(name)),
            offset: at - found.map_or(library.image.bias, |(_, start)| start),
        })
    }
}

/// A C++ name as source code spells it. Any other name stays as it is.
pub fn demangle(name: &[u8]) -> String {
    // Without the test, a short C name such as `f` would be read as the mangled form of a type.
    let demangled = name.starts_with(b"_Z").then(|| cpp_demangle::Symbol::new(name).ok()?.demangle().ok());
    demangled.flatten().unwrap_or_else(|| String::from_utf8_lossy(name).into_owned())
}
