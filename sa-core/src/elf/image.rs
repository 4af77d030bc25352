use super::{SymbolTable, X86_64, build_id_in};
use crate::memory::{Addr, Fault, Memory, MemoryExt, PAGE, Read, ensure, words};
use goblin::elf::dynamic::{DT_GNU_HASH, DT_HASH, DT_NULL, DT_STRSZ, DT_STRTAB, DT_SYMTAB};
use goblin::elf::program_header::{PT_DYNAMIC, PT_LOAD, PT_NOTE};
use goblin::elf::{Elf, ProgramHeader};
use goblin::elf64::{header, program_header, sym};
use std::ops::Range;

const MAX_MOVED_HEADERS: usize = 64;
const MAX_MOVED_DISTANCE: u64 = 64 << 20;
const MAX_SMALL_SEGMENT: u64 = 1 << 20;
const MAX_DYNAMIC_SYMBOLS: u64 = 4 << 20;

/// An ELF file as the dynamic linker has mapped it. It needs no file on disk.
#[derive(Debug, Clone)]
pub struct Image {
    /// The address of the ELF header.
    pub base: Addr,
    /// What to add to an address in the file to get the address in memory.
    pub bias: Addr,
    /// The program headers.
    pub segments: Vec<ProgramHeader>,
}

impl Image {
    /// Reads the headers of the image at `base`.
    pub fn read(memory: &(impl Memory + ?Sized), base: Addr) -> Read<Self> {
        let invalid = Fault::Invalid(base, "ELF header");
        let header = Elf::parse_header(&memory.array::<{ header::SIZEOF_EHDR }>(base)?).map_err(|_| invalid)?;
        ensure(header.e_machine == goblin::elf::header::EM_X86_64, base, "x86-64 ELF header")?;
        let count = usize::from(header.e_phnum);
        let with_table_at = |at: Addr| {
            let table = memory.bytes(at, (count * program_header::SIZEOF_PHDR) as u64)?;
            let segments = ProgramHeader::parse(&table, 0, count, X86_64).map_err(|_| invalid)?;
            let first = segments.iter().find(|segment| segment.p_type == PT_LOAD).ok_or(invalid)?;
            Ok(Self { base, bias: base - (first.p_vaddr & !(PAGE - 1)), segments })
        };
        if header.e_phoff < PAGE || count > MAX_MOVED_HEADERS {
            return with_table_at(base + header.e_phoff);
        }
        // patchelf moves the table into a segment of its own, whose address only the table itself tells.
        let is_at = |image: &Self, at: Addr| {
            let maps_table = |load: &ProgramHeader| image.bias + load.p_vaddr + header.e_phoff - load.p_offset == at;
            image.segments_of(PT_LOAD).any(maps_table)
        };
        let mut places = (header.e_phoff % PAGE..MAX_MOVED_DISTANCE).step_by(PAGE as usize).map(|offset| base + offset);
        places.find_map(|at| with_table_at(at).ok().filter(|image| is_at(image, at))).ok_or(invalid)
    }

    /// Where a segment lies in memory.
    pub fn range_of(&self, segment: &ProgramHeader) -> Range<Addr> {
        self.bias + segment.p_vaddr..self.bias + segment.p_vaddr + segment.p_memsz
    }

    /// The segments of one type.
    pub fn segments_of(&self, kind: u32) -> impl Iterator<Item = &ProgramHeader> {
        self.segments.iter().filter(move |segment| segment.p_type == kind)
    }

    /// The loaded segment that holds `at`.
    pub fn segment_at(&self, at: Addr) -> Option<Range<Addr>> {
        self.segments_of(PT_LOAD).map(|segment| self.range_of(segment)).find(|range| range.contains(&at))
    }

    /// The library's variables.
    pub fn writable_data(&self) -> impl Iterator<Item = Range<Addr>> {
        self.segments_of(PT_LOAD).filter(|segment| segment.is_write()).map(|segment| self.range_of(segment))
    }

    fn small_segment(&self, memory: &(impl Memory + ?Sized), segment: &ProgramHeader) -> Read<Vec<u8>> {
        memory.bytes(self.bias + segment.p_vaddr, segment.p_filesz.min(MAX_SMALL_SEGMENT))
    }

    /// The GNU build id in hexadecimal, if the library was linked with one.
    pub fn build_id(&self, memory: &(impl Memory + ?Sized)) -> Option<String> {
        self.segments_of(PT_NOTE).find_map(|segment| build_id_in(&self.small_segment(memory, segment).ok()?))
    }

    /// The symbols that the library exports.
    pub fn dynamic_symbols(&self, memory: &(impl Memory + ?Sized)) -> Read<SymbolTable> {
        let invalid = Fault::Invalid(self.base, "dynamic section");
        let section = self.small_segment(memory, self.segments_of(PT_DYNAMIC).next().ok_or(invalid)?)?;
        let section: Vec<u64> = words(&section).collect();
        let entries = section.as_chunks::<2>().0.iter().take_while(|entry| entry[0] != DT_NULL);
        let value = |tag: u64| entries.clone().find(|entry| entry[0] == tag).map(|entry| entry[1]).ok_or(invalid);
        // glibc relocates these entries in place. musl and the vDSO do not.
        let address =
            |tag: u64| value(tag).map(|value| if value < self.bias.0 { self.bias + value } else { Addr(value) });
        let count = match address(DT_HASH) {
            Ok(table) => memory.u32(table + 4)?.into(),
            Err(_) => gnu_hash_symbol_count(memory, address(DT_GNU_HASH)?)?,
        };
        ensure(count <= MAX_DYNAMIC_SYMBOLS, self.base, "dynamic symbol table")?;
        let symbols = memory.bytes(address(DT_SYMTAB)?, count * sym::SIZEOF_SYM as u64)?;
        Ok(SymbolTable::copied(symbols, memory.bytes(address(DT_STRTAB)?, value(DT_STRSZ)?)?, self.bias))
    }
}

/// A GNU hash table does not state the count. The last chain ends at the last symbol.
fn gnu_hash_symbol_count(memory: &(impl Memory + ?Sized), table: Addr) -> Read<u64> {
    let [bucket_count, first_hashed, bloom_words] =
        bytemuck::cast::<[u8; 12], [u32; 3]>(memory.array(table)?).map(u64::from);
    let buckets = table + 16 + 8 * bloom_words;
    let heads = memory.bytes(buckets, 4 * bucket_count)?;
    let last_head = heads.as_chunks().0.iter().map(|head| u64::from(u32::from_le_bytes(*head))).max().unwrap_or(0);
    if last_head < first_hashed {
        return Ok(first_hashed);
    }
    for index in last_head..MAX_DYNAMIC_SYMBOLS {
        if memory.u32(buckets + 4 * (bucket_count + index - first_hashed))? & 1 != 0 {
            return Ok(index + 1);
        }
    }
    Err(Fault::Invalid(table, "symbol hash table"))
}
