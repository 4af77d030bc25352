use super::{Image, X86_64, build_id_in, c_name};
use crate::memory::{Addr, Memory, MemoryExt, PAGE};
use goblin::elf::section_header::{SHT_NOTE, SHT_SYMTAB};
use goblin::elf::sym::{STT_FUNC, STT_GNU_IFUNC, STT_OBJECT, st_type};
use goblin::elf::{Elf, SectionHeader};
use goblin::elf64::sym::SIZEOF_SYM;
use memmap2::Mmap;
use std::fs::File;
use std::io;
use std::ops::Range;
use std::sync::{Arc, OnceLock};

/// Maps a whole regular file for reading.
pub fn map_file(file: &File) -> io::Result<Mmap> {
    if !file.metadata()?.is_file() {
        return Err(io::Error::other("it is not a regular file"));
    }
    // SAFETY: the bytes are treated as untrusted, so a concurrent writer can only make the answer wrong.
    // A concurrent truncation raises SIGBUS, which ends rsa and releases the JVM.
    unsafe { Mmap::map(file) }
}

/// A library or debug file on disk.
pub struct ElfFile {
    bytes: Arc<Mmap>,
    sections: Vec<SectionHeader>,
}

impl ElfFile {
    /// Maps `file`, if it is an ELF file.
    pub fn open(file: &File) -> Option<Self> {
        let bytes = Arc::new(map_file(file).ok()?);
        let header = Elf::parse_header(&bytes).ok()?;
        let sections =
            SectionHeader::parse(&bytes, header.e_shoff as usize, header.e_shnum.into(), X86_64).unwrap_or_default();
        Some(Self { bytes, sections })
    }

    /// The whole file.
    pub fn bytes(&self) -> &Arc<Mmap> {
        &self.bytes
    }

    fn range_of(&self, section: &SectionHeader) -> Option<Range<usize>> {
        let range = section.sh_offset as usize..section.sh_offset.checked_add(section.sh_size)? as usize;
        (range.end <= self.bytes.len()).then_some(range)
    }

    /// The GNU build id in hexadecimal.
    pub fn build_id(&self) -> Option<String> {
        let mut notes = self.sections.iter().filter(|section| section.sh_type == SHT_NOTE);
        notes.find_map(|section| build_id_in(&self.bytes[self.range_of(section)?]))
    }

    /// Whether this is the build that is mapped at `base`.
    ///
    /// Not every vendor links with a build id. The first page then stands in for it, since it holds the size of
    /// every segment and the place of the section table.
    pub fn is_mapped_at(&self, memory: &(impl Memory + ?Sized), base: Addr) -> bool {
        if let Some(build_id) = Image::read(memory, base).ok().and_then(|image| image.build_id(memory)) {
            return self.build_id() == Some(build_id);
        }
        let first_page = &self.bytes[..self.bytes.len().min(PAGE as usize)];
        memory.bytes(base, first_page.len() as u64).is_ok_and(|mapped| mapped == first_page)
    }

    /// The `.symtab` section, for a library that is loaded with `bias`.
    pub fn symbols(&self, bias: Addr) -> Option<SymbolTable> {
        let symbols = self.sections.iter().find(|section| section.sh_type == SHT_SYMTAB)?;
        let names = self.range_of(self.sections.get(symbols.sh_link as usize)?)?;
        Some(SymbolTable {
            bytes: self.bytes.clone(),
            symbols: self.range_of(symbols)?,
            names,
            bias,
            by_address: OnceLock::new(),
        })
    }
}

/// An ELF symbol table, with run-time addresses.
pub struct SymbolTable {
    bytes: Arc<dyn AsRef<[u8]> + Send + Sync>,
    symbols: Range<usize>,
    names: Range<usize>,
    bias: Addr,
    by_address: OnceLock<Vec<Symbol>>,
}

#[derive(Clone, Copy)]
struct Symbol {
    name: u32,
    start: Addr,
    size: u64,
}

impl SymbolTable {
    pub(super) fn copied(mut symbols: Vec<u8>, names: Vec<u8>, bias: Addr) -> Self {
        let split = symbols.len();
        symbols.extend(names);
        Self {
            symbols: 0..split,
            names: split..symbols.len(),
            bytes: Arc::new(symbols),
            bias,
            by_address: OnceLock::new(),
        }
    }

    fn part(&self, range: &Range<usize>) -> &[u8] {
        &(*self.bytes).as_ref()[range.clone()]
    }

    fn defined(&self) -> impl Iterator<Item = Symbol> {
        self.part(&self.symbols).as_chunks::<SIZEOF_SYM>().0.iter().filter_map(|entry| {
            let [head, value, size]: [u64; 3] = bytemuck::cast(*entry);
            let (kind, section) = (st_type((head >> 32) as u8), head >> 48);
            let wanted = section != 0 && matches!(kind, STT_FUNC | STT_OBJECT | STT_GNU_IFUNC);
            wanted.then_some(Symbol { name: head as u32, start: self.bias + value, size })
        })
    }

    fn name_of(&self, symbol: &Symbol) -> &[u8] {
        c_name(self.part(&self.names).get(symbol.name as usize..).unwrap_or_default())
    }

    /// The address of the symbol `name`.
    pub fn find(&self, name: &str) -> Option<Addr> {
        // One pass over the names and one over the entries is far quicker than a comparison for each entry.
        let terminated = format!("{name}\0");
        let places: Vec<usize> = memchr::memmem::find_iter(self.part(&self.names), &terminated).take(64).collect();
        self.defined().find(|symbol| places.contains(&(symbol.name as usize))).map(|symbol| symbol.start)
    }

    /// The name and the start of the symbol that holds `at`.
    pub fn containing(&self, at: Addr) -> Option<(&[u8], Addr)> {
        let sorted = self.by_address.get_or_init(|| {
            let mut sorted: Vec<Symbol> = self.defined().collect();
            sorted.sort_unstable_by_key(|symbol| (symbol.start, symbol.size, symbol.name));
            sorted
        });
        let symbol = sorted[..sorted.partition_point(|symbol| symbol.start <= at)].last()?;
        (at - symbol.start < symbol.size.max(1)).then(|| (self.name_of(symbol), symbol.start))
    }
}
