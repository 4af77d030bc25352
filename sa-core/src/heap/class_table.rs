//! From the class word in a header to the object's class and size, in one lookup.

use crate::layout::object::Objects;
use crate::memory::{Addr, Memory, MemoryExt, Read};
use crate::vm::{Class, STACK_CHUNK, Shape, Snapshot};
use std::ops::Range;

/// A header with an array's length is never longer than this.
pub(crate) const HEADER_BYTES: usize = 24;
/// Class numbers share a word with the element size.
const MAX_CLASSES: usize = 1 << 24;
/// Stands for the element size of a class whose instances hold their own size.
const SIZED_BY_FIELD: u32 = 0xff;

const HASH_FACTOR: u64 = 0x9e37_79b9_7f4a_7c15;

#[derive(Clone, Copy)]
struct Slot {
    word: u64,
    /// The size without any elements, plus one less than the alignment.
    base: u32,
    /// The class's number, above a byte with the element size.
    number_and_scale: u32,
}

const EMPTY: Slot = Slot { word: u64::MAX, base: 0, number_and_scale: SIZED_BY_FIELD };

/// What a header turns out to be.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Measured {
    Object {
        class: u32,
        size: u64,
    },
    /// It came with the class archive, and its class has not been loaded. The JVM's tools leave it out.
    Dormant {
        size: u64,
    },
    Invalid,
}

/// All loaded classes. Freed metadata stays readable, so only a class that is in here can be trusted.
pub(crate) struct ClassTable {
    pub addresses: Vec<Addr>,
    pub objects: Objects,
    pub mirror_class: Option<u32>,
    /// The number of `StackChunk`, and the offset of its size.
    pub chunk_class: Option<(u32, u64)>,
    slots: Vec<Slot>,
    hash_shift: u32,
    archives: Vec<Range<Addr>>,
    layout_helper: u64,
}

impl ClassTable {
    pub fn new(vm: &Snapshot) -> Read<Self> {
        let (layout, objects, memory) = (&vm.layout.class, vm.layout.object, &vm.memory);
        let archives: Vec<Range<Addr>> = match layout.archive_bounds {
            Some((start, end)) => std::iter::once(memory.ptr(start)?..memory.ptr(end)?).collect(),
            None => vm
                .jvm()
                .mappings()
                .iter()
                .filter(|mapping| mapping.is_class_archive())
                .map(|mapping| mapping.range.clone())
                .collect(),
        };
        let mirror_class = vm.well_known(layout.class_class)?;
        let mut table = Self {
            addresses: Vec::new(),
            objects,
            mirror_class: None,
            chunk_class: None,
            slots: Vec::new(),
            hash_shift: 0,
            archives,
            layout_helper: layout.layout_helper,
        };
        let mut firsts = Vec::new();
        vm.visit_loaders(|loader| firsts.extend(loader.first_class().map(|class| class.address)));
        let sized = vm.in_parts(&firsts, |vm, firsts| {
            let classes = firsts.iter().flat_map(|&first| vm.class_at(first).and_later_in_loader());
            classes.take(MAX_CLASSES).filter_map(|class| table.size_of(class)).collect::<Vec<_>>()
        });
        let mut entries = Vec::new();
        for (number, (address, shape, is_chunk)) in (0..).zip(sized.into_iter().flatten().take(MAX_CLASSES)) {
            let (bytes, mut scale) = size_terms(shape);
            if address == mirror_class.address {
                (table.mirror_class, scale) = (Some(number), SIZED_BY_FIELD);
            }
            if is_chunk {
                let size_field = vm.class_at(address).inherited_field("size")?;
                (table.chunk_class, scale) = (size_field.map(|(offset, _)| (number, offset)), SIZED_BY_FIELD);
            }
            table.addresses.push(address);
            entries.push(Slot {
                word: table.word_of(address),
                base: bytes + objects.alignment as u32 - 1,
                number_and_scale: number << 8 | scale,
            });
        }
        // A sparse table makes it unlikely that two common classes share a slot.
        let slot_count = (2 * entries.len()).max((16 * entries.len()).min(1 << 16)).max(2).next_power_of_two();
        (table.slots, table.hash_shift) = (vec![EMPTY; slot_count], 64 - slot_count.trailing_zeros());
        for entry in entries {
            let index = table.ruler().index_of(entry.word);
            table.slots[index] = entry;
        }
        Ok(table)
    }

    /// The address and the shape of a class that can have instances, and whether it is `StackChunk`.
    fn size_of(&self, class: Class) -> Option<(Addr, Shape, bool)> {
        // A class is listed before its parser has given it a size, and an archived one before it has a mirror.
        let (vm, shape) = (class.vm, class.shape().ok()?);
        if self.is_archived(class.address) && class.pointer(vm.layout.class.mirror.offset) == Ok(Addr::NULL) {
            return None;
        }
        // Its size is marked as one that needs the slow path, which few other classes have.
        let may_be_chunk = vm.memory.i32(class.address + self.layout_helper).ok()? & 1 != 0;
        Some((class.address, shape, may_be_chunk && class.has_name(STACK_CHUNK)))
    }

    fn is_archived(&self, class: Addr) -> bool {
        self.archives.iter().any(|archive| archive.contains(&class))
    }

    /// What a loop over many objects needs, as a copy that can stay in registers.
    #[inline(always)]
    pub fn ruler(&self) -> Ruler<'_> {
        let objects = &self.objects;
        Ruler {
            table: self,
            slots: &self.slots,
            hash_shift: self.hash_shift,
            class_at: objects.class_offset as usize & 8,
            class_bits: objects.class_mask << objects.class_shift,
            length_at: (objects.array_length as usize).min(16),
            size_bits: objects.alignment.wrapping_neg(),
        }
    }

    pub fn number_of(&self, class: Addr) -> Option<u32> {
        let slot = self.slots[self.ruler().index_of(self.word_of(class))];
        (slot.word != EMPTY.word).then_some(slot.number_and_scale >> 8)
    }

    /// The bits that name `class`, where they stand in a header.
    fn word_of(&self, class: Addr) -> u64 {
        self.objects.class_words.narrow(class) << self.objects.class_shift
    }

    /// The header at `at`. One that ends with the mapped memory is padded with zeros.
    pub fn header(&self, at: Addr, memory: &(impl Memory + ?Sized)) -> Read<[u8; HEADER_BYTES]> {
        memory.array(at).or_else(|_| {
            let mut header = [0; HEADER_BYTES];
            memory.read(at, &mut header[..16]).or_else(|_| memory.read(at, &mut header[..8])).map(|()| header)
        })
    }

    /// As [`Ruler::measure`], for any bytes at all.
    pub fn measure(&self, at: Addr, memory: &(impl Memory + ?Sized)) -> Read<Measured> {
        let (header, ruler) = (self.header(at, memory)?, self.ruler());
        if let Some((class, size)) = ruler.measure(&header) {
            return Ok(Measured::Object { class, size });
        }
        let (word, objects) = (ruler.class_word(&header), &self.objects);
        let slot = self.slots[ruler.index_of(word)];
        if slot.word == EMPTY.word {
            let class = objects.class_words.widen(objects.class_word(word));
            let shape = (word != 0 && self.is_archived(class))
                .then(|| Shape::decode(memory.i32(class + self.layout_helper).ok()?))
                .flatten();
            let size = shape.map(size_terms).map(|(bytes, scale)| {
                (u64::from(bytes) + ruler.length(&header) * u64::from(scale)).next_multiple_of(objects.alignment)
            });
            return Ok(size.map_or(Measured::Invalid, |size| Measured::Dormant { size }));
        }
        let (class, fields_bytes) = (slot.number_and_scale >> 8, u64::from(slot.base) + 1 - objects.alignment);
        let size = match self.chunk_class {
            Some((chunk, size_field)) if chunk == class => {
                objects.stack_chunk_bytes(fields_bytes, memory.u32(at + size_field)?.into())
            }
            _ => (8 * u64::from(memory.u32(at + objects.mirror_words)?)).next_multiple_of(objects.alignment),
        };
        Ok(if size >= fields_bytes { Measured::Object { class, size } } else { Measured::Invalid })
    }
}

/// Measures ordinary objects.
#[derive(Clone, Copy)]
pub(crate) struct Ruler<'t> {
    table: &'t ClassTable,
    slots: &'t [Slot],
    hash_shift: u32,
    class_at: usize,
    class_bits: u64,
    length_at: usize,
    size_bits: u64,
}

impl Ruler<'_> {
    /// The slot that has `word`, or the empty one where it would go.
    #[inline(always)]
    fn index_of(self, word: u64) -> usize {
        let mut index = (word.wrapping_mul(HASH_FACTOR) >> self.hash_shift) as usize;
        while self.slots[index].word != word && self.slots[index].word != EMPTY.word {
            std::hint::cold_path();
            index = (index + 1) & (self.slots.len() - 1);
        }
        index
    }

    #[inline(always)]
    fn class_word(self, header: &[u8; HEADER_BYTES]) -> u64 {
        u64::from_le_bytes(header[self.class_at..][..8].try_into().unwrap_or_default()) & self.class_bits
    }

    /// The word where an array has its length. In an instance it means nothing, and is multiplied by zero.
    #[inline(always)]
    pub fn length(self, header: &[u8; HEADER_BYTES]) -> u64 {
        u32::from_le_bytes(header[self.length_at..][..4].try_into().unwrap_or_default()).into()
    }

    /// The class and the size, without a branch on the kind of object.
    #[inline(always)]
    pub fn measure(self, header: &[u8; HEADER_BYTES]) -> Option<(u32, u64)> {
        let slot = self.slots[self.index_of(self.class_word(header))];
        let scale = slot.number_and_scale & 0xff;
        let size = (u64::from(slot.base) + self.length(header) * u64::from(scale)) & self.size_bits;
        (scale != SIZED_BY_FIELD).then_some((slot.number_and_scale >> 8, size))
    }
}

#[derive(Clone, Copy)]
struct RecentClass {
    word: u64,
    base: u64,
    scale: u64,
    number: u32,
}

impl RecentClass {
    #[cold]
    #[inline(never)]
    fn load(&mut self, table: &ClassTable, word: u64) {
        let Slot { base, number_and_scale, .. } = table.slots[table.ruler().index_of(word)];
        *self = match number_and_scale & 0xff {
            SIZED_BY_FIELD => Self { word, ..Recent::UNKNOWN },
            scale => Self { word, base: base.into(), scale: scale.into(), number: number_and_scale >> 8 },
        };
    }
}

/// The classes that one worker has met lately, in a form that takes the fewest instructions to use.
pub(crate) struct Recent(Box<[RecentClass; Self::SLOTS]>);

impl Recent {
    const SLOTS: usize = 2048;
    /// The size given to all that [`Ruler::measure`] cannot measure, so that a check of the room catches it too.
    const TOO_LARGE: u64 = 1 << 48;
    const UNKNOWN: RecentClass = RecentClass { word: EMPTY.word, base: Self::TOO_LARGE, scale: 0, number: 0 };

    pub fn new() -> Self {
        Self(Box::new([Self::UNKNOWN; Self::SLOTS]))
    }

    /// The class and the size, or a size that no heap has room for.
    #[inline(always)]
    pub fn measure(&mut self, ruler: Ruler, header: &[u8; HEADER_BYTES]) -> (u32, u64) {
        let word = ruler.class_word(header);
        let recent = &mut self.0[(word.wrapping_mul(HASH_FACTOR) >> (64 - Self::SLOTS.ilog2())) as usize];
        if recent.word != word {
            recent.load(ruler.table, word);
        }
        (recent.number, (recent.base + ruler.length(header) * recent.scale) & ruler.size_bits)
    }
}

/// The size without elements, and that of one element.
fn size_terms(shape: Shape) -> (u32, u32) {
    match shape {
        Shape::Instance { bytes } => (bytes, 0),
        Shape::Array { header, element_bytes, .. } => (header.into(), element_bytes.into()),
    }
}
