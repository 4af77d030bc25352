//! Where the objects of each class hold references.

use crate::gc::References;
use crate::heap::{ClassTable, Found, HEADER_BYTES, Heap, Window};
use crate::memory::{Addr, Fault, MemoryExt, PageCache, Read, words};
use crate::vm::{Class, Shape};
use std::ops::Range;

/// How a class's objects are scanned.
#[derive(Debug, Clone)]
enum Scan {
    /// At these entries of the list of offsets.
    Fields(Range<u32>),
    /// From this offset on.
    Elements(u8),
    /// Its fields, and the static fields of the class that it stands for.
    Mirror(Range<u32>),
    /// Its fields, and a referent that keeps nothing alive.
    Weak(Range<u32>),
    /// Its fields, and a stack that only the frames in it describe.
    Chunk(Range<u32>),
}

/// Where a class says that its objects hold references.
enum Slots {
    /// From this offset on.
    Elements(u8),
    /// At these offsets. A weak reference has its `referent` and `discovered` besides.
    Fields(Vec<u32>, Option<[u64; 2]>),
}

impl Slots {
    fn of(class: Class) -> Read<Self> {
        if let Shape::Array { header, element: b'L', .. } = class.shape()? {
            return Ok(Self::Elements(header));
        }
        let (mut offsets, mut weak) = (class.reference_offsets()?, None);
        if !class.is_array()?
            && class.vm.memory.u8(class.address + class.vm.layout.class.reference_kind)? != 0
            && let Some((referent, _)) = class.inherited_field("referent")?
        {
            // The collectors' map leaves out the fields that they treat in their own way.
            let offset = |name: &'static str| Ok(class.inherited_field(name)?.ok_or(Fault::Missing(name))?.0);
            offsets.push(offset("next")? as u32);
            if class.extends("java/lang/ref/SoftReference")? || class.extends("java/lang/ref/FinalReference")? {
                offsets.push(referent as u32);
            } else {
                weak = Some([referent, offset("discovered")?]);
            }
            offsets.sort_unstable();
            offsets.dedup();
        }
        Ok(Self::Fields(offsets, weak))
    }
}

/// What a scan finds.
pub(super) trait Edges {
    /// The field or element at `slot` names `target`, which is not null.
    fn strong(&mut self, slot: Addr, target: Addr);
    /// A weak or phantom reference names `target`.
    fn weak(&mut self, target: Addr);
    /// The stack in this chunk remains to be scanned.
    fn chunk(&mut self, chunk: Addr);
}

/// The scan of every class, by the class's number.
pub(super) struct Scanner<'h> {
    classes: &'h ClassTable,
    pub references: References,
    scans: Vec<Scan>,
    offsets: Vec<u32>,
    /// The offsets of `referent` and `discovered` in every `Reference`.
    reference_fields: [u64; 2],
    static_fields: u64,
}

impl<'h> Scanner<'h> {
    pub fn new(heap: &'h Heap) -> Read<Self> {
        let (vm, classes) = (heap.vm, &heap.shared.classes);
        let Shape::Instance { bytes } = vm.well_known(vm.layout.class.class_class)?.shape()? else {
            return Err(Fault::Missing("java.lang.Class"));
        };
        let mut scanner = Self {
            classes,
            references: vm.references.clone(),
            scans: Vec::new(),
            offsets: Vec::new(),
            reference_fields: [0; 2],
            static_fields: bytes.into(),
        };
        let described = vm.in_parts(&classes.addresses, |vm, addresses| {
            let describe = |&address: &Addr| {
                let lost = || format!("the references of class {address:?} are not followed");
                vm.salvage(Slots::of(vm.class_at(address)), lost).unwrap_or(Slots::Fields(Vec::new(), None))
            };
            addresses.iter().map(describe).collect::<Vec<Slots>>()
        });
        (0..).zip(described.into_iter().flatten()).for_each(|(number, slots)| scanner.add(number, slots));
        Ok(scanner)
    }

    fn add(&mut self, number: u32, slots: Slots) {
        let (offsets, weak) = match slots {
            Slots::Elements(header) => return self.scans.push(Scan::Elements(header)),
            Slots::Fields(offsets, weak) => (offsets, weak),
        };
        let fields = self.offsets.len() as u32..(self.offsets.len() + offsets.len()) as u32;
        self.offsets.extend(offsets);
        self.reference_fields = weak.unwrap_or(self.reference_fields);
        self.scans.push(match Some(number) {
            _ if weak.is_some() => Scan::Weak(fields),
            number if number == self.classes.mirror_class => Scan::Mirror(fields),
            number if number == self.classes.chunk_class.map(|(chunk, _)| chunk) => Scan::Chunk(fields),
            _ => Scan::Fields(fields),
        });
    }

    #[inline(always)]
    fn target(&self, bytes: &[u8], offset: usize, memory: &PageCache) -> Read<Addr> {
        let slot = bytes.get(offset..).unwrap_or_default();
        let bits = match self.classes.objects.narrow_references {
            Some(_) => slot.first_chunk().map(|bits| u32::from_le_bytes(*bits).into()),
            None => slot.first_chunk().map(|bits| u64::from_le_bytes(*bits)),
        };
        self.references.field(bits.unwrap_or(0), memory)
    }

    /// Finds the references of `object`. `bytes` is what is at hand of it, and `spare` reads the rest.
    #[inline(always)]
    pub fn scan(
        &self,
        object: Found,
        bytes: &[u8],
        spare: &mut Window,
        memory: &PageCache,
        edges: &mut impl Edges,
    ) -> Read<()> {
        match &self.scans[object.class as usize] {
            Scan::Fields(fields) if fields.is_empty() => Ok(()),
            Scan::Fields(fields) if object.size <= bytes.len() as u64 => {
                self.fields(object.address, bytes, fields, memory, edges)
            }
            scan => self.scan_other(scan, object, bytes, spare, memory, edges),
        }
    }

    #[inline(always)]
    fn fields(
        &self,
        address: Addr,
        bytes: &[u8],
        fields: &Range<u32>,
        memory: &PageCache,
        edges: &mut impl Edges,
    ) -> Read<()> {
        for &offset in &self.offsets[fields.start as usize..fields.end as usize] {
            if let Some(target) = self.target(bytes, offset as usize, memory)?.non_null() {
                edges.strong(address + offset.into(), target);
            }
        }
        Ok(())
    }

    #[inline(always)]
    fn elements(&self, first: Addr, bytes: &[u8], memory: &PageCache, edges: &mut impl Edges) -> Read<()> {
        if let Some(narrow) = self.classes.objects.narrow_references {
            let all =
                (0..).zip(bytes.as_chunks().0).map(|(index, bits)| (first + 4 * index, u32::from_le_bytes(*bits)));
            all.filter(|&(_, bits)| bits != 0).for_each(|(slot, bits)| edges.strong(slot, narrow.widen(bits.into())));
            return Ok(());
        }
        for (index, bits) in (0..).zip(words(bytes)) {
            self.references
                .wide(bits, memory)?
                .non_null()
                .into_iter()
                .for_each(|target| edges.strong(first + 8 * index, target));
        }
        Ok(())
    }

    fn scan_other(
        &self,
        scan: &Scan,
        object: Found,
        bytes: &[u8],
        spare: &mut Window,
        memory: &PageCache,
        edges: &mut impl Edges,
    ) -> Read<()> {
        let (address, objects) = (object.address, &self.classes.objects);
        let slots = match scan {
            Scan::Elements(header) => {
                let length = self.classes.ruler().length(
                    &bytes
                        .first_chunk::<HEADER_BYTES>()
                        .map_or_else(|| self.classes.header(address, memory), |header| Ok(*header))?,
                );
                u64::from(*header)..u64::from(*header) + length * objects.reference_bytes()
            }
            Scan::Fields(fields) | Scan::Mirror(fields) | Scan::Weak(fields) | Scan::Chunk(fields) => {
                let last = self.offsets[fields.start as usize..fields.end as usize]
                    .iter()
                    .max()
                    .map_or(0, |&offset| u64::from(offset) + 8);
                let needed = if matches!(scan, Scan::Weak(_)) { last.max(self.reference_fields[1] + 8) } else { last }
                    .min(object.size);
                let whole =
                    if needed <= bytes.len() as u64 { bytes } else { spare.view(address, needed, address + needed)? };
                self.fields(address, whole, fields, memory, edges)?;
                match scan {
                    Scan::Weak(_) => match self.target(whole, self.reference_fields[0] as usize, memory)?.non_null() {
                        Some(referent) => edges.weak(referent),
                        // A cleared reference is linked to the others that wait for their queues.
                        None => self
                            .target(whole, self.reference_fields[1] as usize, memory)?
                            .non_null()
                            .into_iter()
                            .for_each(|next| edges.strong(address + self.reference_fields[1], next)),
                    },
                    Scan::Chunk(_) => edges.chunk(address),
                    _ => {}
                }
                let static_count = if matches!(scan, Scan::Mirror(_)) {
                    memory.u32(address + objects.mirror_static_references)?
                } else {
                    0
                };
                self.static_fields..self.static_fields + u64::from(static_count) * objects.reference_bytes()
            }
        };
        let (mut offset, end) = (slots.start, slots.end.min(object.size));
        while offset < end {
            let len = (end - offset).min(Window::BYTES);
            let piece = match bytes.get(offset as usize..(offset + len) as usize) {
                Some(piece) => piece,
                None => spare.view(address + offset, len, address + end)?,
            };
            self.elements(address + offset, &piece[..len as usize], memory, edges)?;
            offset += len;
        }
        Ok(())
    }
}
