//! The structures of each collector.

use super::object::Objects;
use super::probe::{Int, Probe};
use super::{Flags, Part};
use crate::memory::{Addr, Fault, Memory, MemoryExt, Read};

/// A garbage collector.
#[derive(Debug, Clone, Copy, PartialEq, Eq, serde::Serialize)]
#[allow(missing_docs)]
pub enum Collector {
    Serial,
    Parallel,
    #[serde(rename = "CMS")]
    Cms,
    G1,
    Epsilon,
    Shenandoah,
    #[serde(rename = "ZGC")]
    Z,
    Unknown,
}

/// A chain of pointers that leads from a variable or from the heap object to a structure.
#[derive(Debug, Clone)]
pub struct Path {
    start: Addr,
    offsets: Vec<u64>,
}

impl Path {
    fn then(&self, offset: u64) -> Self {
        Self { start: self.start, offsets: [self.offsets.as_slice(), &[offset]].concat() }
    }

    pub fn follow(&self, memory: &impl Memory) -> Read<Addr> {
        self.offsets.iter().try_fold(self.start, |at, &offset| memory.ptr(at + offset))
    }
}

/// Spaces that are each filled from their bottom.
#[derive(Debug, Clone)]
pub struct Contiguous {
    /// Eden and the two survivor spaces.
    pub young: Option<[Path; 3]>,
    pub old: Path,
    pub bottom: u64,
    pub top: u64,
    pub end: u64,
    /// For CMS, whose old space has free chunks all the way to its end.
    pub free_list: Option<FreeList>,
}

#[derive(Debug, Clone, Copy)]
pub struct FreeList {
    /// The start of the block that small objects are cut from. Its size in words follows.
    pub linear_block: u64,
    pub free_bit: u32,
    pub size_shift: u32,
    pub tree: u64,
    pub tree_words: u64,
    pub lists: u64,
    pub list_size: u64,
    pub list_count: u64,
}

impl FreeList {
    pub const LISTS: u64 = 257;
}

#[derive(Debug, Clone, Copy)]
pub struct G1 {
    pub heap_size: u64,
    pub table: u64,
    pub table_length: u64,
    pub region_size: u64,
    pub bottom: u64,
    pub top: u64,
    pub end: u64,
    /// Not exported before JDK 10.
    pub tag: Option<u64>,
    /// Before JDK 20 there are two marking bitmaps, and two limits in each region.
    pub has_two_bitmaps: bool,
}

#[derive(Debug, Clone, Copy)]
pub struct Shenandoah {
    pub regions: u64,
    pub region_count: u64,
    pub bottom: u64,
    pub top: u64,
    pub end: u64,
    pub state: u64,
    pub uncommitted: i64,
    pub trash: i64,
    pub is_generational: bool,
}

/// How ZGC colours its pointers.
#[derive(Debug, Clone, Copy)]
pub enum ZColours {
    /// Above the offset, with one forwarding table. These are the addresses of pointers to the masks.
    High { good_mask: u64, weak_bad_mask: u64, forwarding: ZForwardingPlace },
    /// In the low 16 bits, with a forwarding table for each generation.
    Low { load_good_mask: u64, heap_size: u64, page_allocator: u64 },
}

#[derive(Debug, Clone, Copy)]
pub enum ZForwardingPlace {
    /// JDK 11 keeps the entries in the page, as a pointer and a count. So a freed page stays in the page table, and
    /// only its number of users tells.
    InPage { entries: u64, count: u64, page_type: u64, users: u64 },
    /// The offset in the heap of the pointer to the table.
    Table(u64),
}

#[derive(Debug, Clone, Copy)]
pub struct ZForwarding {
    pub start: u64,
    pub shift: u64,
    pub count: u64,
    /// The entries follow the structure.
    pub entries: u64,
}

#[derive(Debug, Clone, Copy)]
pub struct Z {
    /// The `ZHeap` inside the collected heap.
    pub heap: u64,
    pub globals: Addr,
    /// The offset of the pointer to the mask, or else the mask itself.
    pub offset_mask: Result<u64, u64>,
    pub page_table: u64,
    pub page_table_entries: u64,
    /// The number of entries, where the table has fewer than the offset mask allows.
    pub page_table_length: Option<u64>,
    pub page_start: u64,
    pub page_end: u64,
    /// Whether `page_end` is a size.
    pub page_has_size: bool,
    pub page_top: u64,
    pub colours: ZColours,
    pub forwarding: Option<ZForwarding>,
}

#[derive(Debug, Clone)]
pub enum Spaces {
    Contiguous(Contiguous),
    G1(G1),
    Shenandoah(Shenandoah),
    Z(Z),
}

pub struct Heap {
    pub collector: Collector,
    pub object: Addr,
    pub reserved: u64,
    pub is_collecting: u64,
    pub collections: Int,
    /// What the JVM keeps free at the end of each allocation buffer.
    pub buffer_reserve: u64,
    /// Whether a full collection moves objects without noting the destination in their mark words.
    pub compacts_without_marks: bool,
    /// Whether a full collection notes a destination as a distance in words from the start of the heap.
    pub compacts_by_offset: bool,
    pub spaces: Part<Spaces>,
}

impl Heap {
    pub(super) fn resolve(probe: Probe, flags: &Flags, objects: &Objects, memory: &impl Memory) -> Read<Self> {
        use Collector::*;
        let by_flag = [
            ("UseG1GC", G1),
            ("UseZGC", Z),
            ("UseShenandoahGC", Shenandoah),
            ("UseEpsilonGC", Epsilon),
            ("UseConcMarkSweepGC", Cms),
            ("UseParallelGC", Parallel),
            ("UseSerialGC", Serial),
            ("UseParNewGC", Serial),
        ];
        let object = memory.ptr(probe.address("Universe::_collectedHeap")?)?;
        let mut collector = by_flag
            .into_iter()
            .find(|(flag, _)| flags.is_on(flag, memory) == Ok(true))
            .map_or(Unknown, |(_, collector)| collector);
        // On a small machine JDK 8 falls back to the serial collector without setting its flag.
        if collector == Unknown
            && probe.has("GenCollectedHeap::_gch")
            && memory.ptr(probe.address("GenCollectedHeap::_gch")?)? == object
        {
            collector = Serial;
        }
        let spaces = match collector {
            Serial | Parallel | Cms | Epsilon => Contiguous::resolve(probe, collector, object).map(Spaces::Contiguous),
            G1 => self::G1::resolve(probe).map(Spaces::G1),
            Shenandoah => self::Shenandoah::resolve(probe, flags, memory).map(Spaces::Shenandoah),
            Z => {
                self::Z::resolve(probe, flags.get("ZGenerational").is_some() && !flags.is_on("ZGenerational", memory)?)
                    .map(Spaces::Z)
            }
            Unknown => Err(Fault::Missing(
                "a collector that rsa knows (Serial, Parallel, CMS, G1, Epsilon, Shenandoah or ZGC)",
            )),
        };
        let prefetch = probe.address("ThreadLocalAllocBuffer::_reserve_for_allocation_prefetch | Abstract_VM_Version::_reserve_for_allocation_prefetch")?;
        let filler_bytes = match probe.address("CollectedHeap::_lab_alignment_reserve") {
            Ok(words) => 8 * u64::from(memory.u16(words)?),
            Err(_) => objects.array_length + 4,
        };
        Ok(Self {
            collector,
            object,
            reserved: probe.offset("CollectedHeap::_reserved")?,
            is_collecting: probe.offset("CollectedHeap::_is_stw_gc_active | CollectedHeap::_is_gc_active")?,
            collections: Int::signed(probe.offset("CollectedHeap::_total_collections")?, 4),
            buffer_reserve: filler_bytes.max(8 * u64::from(memory.u16(prefetch)?)).next_multiple_of(objects.alignment),
            compacts_without_marks: collector == Parallel
                && probe.release < 23
                && (probe.release > 14 || flags.is_on("UseParallelOldGC", memory)?),
            compacts_by_offset: probe.constant("markWord::klass_shift").is_ok(),
            spaces: Part(spaces),
        })
    }
}

impl Contiguous {
    fn resolve(probe: Probe, collector: Collector, heap: Addr) -> Read<Self> {
        let from = |start: Addr, offset: u64| Path { start, offsets: vec![offset] };
        let three = |generation: Path, names: [&'static str; 3]| -> Read<_> {
            let [eden, from, to] = names.map(|name| probe.offset(name));
            Ok(Some([eden?, from?, to?].map(|offset| generation.then(offset))))
        };
        if collector == Collector::Parallel {
            return Ok(Self {
                young: three(
                    from(probe.address("ParallelScavengeHeap::_young_gen")?, 0),
                    ["PSYoungGen::_eden_space", "PSYoungGen::_from_space", "PSYoungGen::_to_space"],
                )?,
                old: from(probe.address("ParallelScavengeHeap::_old_gen")?, 0)
                    .then(probe.offset("PSOldGen::_object_space")?),
                bottom: probe.offset("MutableSpace::_bottom")?,
                top: probe.offset("MutableSpace::_top")?,
                end: probe.offset("MutableSpace::_end")?,
                free_list: None,
            });
        }
        let (young, old) = if collector == Collector::Epsilon {
            (None, from(heap, probe.offset("EpsilonHeap::_space")?))
        } else {
            let young =
                probe.offset("SerialHeap::_young_gen | GenCollectedHeap::_young_gen | GenCollectedHeap::_gens")?;
            let old = probe.offset("SerialHeap::_old_gen | GenCollectedHeap::_old_gen").unwrap_or(young + 8);
            let old_space = match collector {
                Collector::Cms => "ConcurrentMarkSweepGeneration::_cmsSpace",
                _ => "TenuredGeneration::_the_space | OneContigSpaceCardGeneration::_the_space",
            };
            let names =
                ["DefNewGeneration::_eden_space", "DefNewGeneration::_from_space", "DefNewGeneration::_to_space"];
            (three(from(heap, young), names)?, from(heap, old).then(probe.offset(old_space)?))
        };
        let free_list = (collector == Collector::Cms).then(|| -> Read<_> {
            Ok(FreeList {
                linear_block: probe.offset("CompactibleFreeListSpace::_smallLinearAllocBlock")?,
                tree: probe.offset("CompactibleFreeListSpace::_dictionary")?,
                tree_words: probe.offset("AFLBinaryTreeDictionary::_total_size")?,
                lists: probe.offset("CompactibleFreeListSpace::_indexedFreeList[0]")?,
                list_size: probe.size("AdaptiveFreeList<FreeChunk>")?,
                list_count: probe.offset("AdaptiveFreeList<FreeChunk>::_count")?,
                free_bit: probe.shift("markOopDesc::cms_shift | markWord::cms_shift")?,
                size_shift: probe.shift("markOopDesc::size_shift | markWord::size_shift")?,
            })
        });
        Ok(Self {
            young,
            old,
            bottom: probe.offset("ContiguousSpace::_bottom")?,
            top: probe.offset("ContiguousSpace::_top")?,
            end: probe.offset("ContiguousSpace::_end")?,
            free_list: free_list.transpose()?,
        })
    }
}

impl G1 {
    fn resolve(probe: Probe) -> Read<Self> {
        let table = probe.offset("G1CollectedHeap::_hrm | G1CollectedHeap::_hrs")?
            + probe.offset("G1HeapRegionManager::_regions | HeapRegionManager::_regions | HeapRegionSeq::_regions")?;
        Ok(Self {
            heap_size: probe.size("G1CollectedHeap")?,
            table: table + probe.offset("G1HeapRegionTable::_base")?,
            table_length: table + probe.offset("G1HeapRegionTable::_length")?,
            region_size: probe.size("G1HeapRegion | HeapRegion")?,
            bottom: probe.offset("G1HeapRegion::_bottom | HeapRegion::_bottom")?,
            top: probe.offset("G1HeapRegion::_top | HeapRegion::_top")?,
            end: probe.offset("G1HeapRegion::_end | HeapRegion::_end")?,
            tag: probe.offset("G1HeapRegion::_type | HeapRegion::_type").ok(),
            has_two_bitmaps: probe.release < 20,
        })
    }
}

impl Shenandoah {
    fn resolve(probe: Probe, flags: &Flags, memory: &impl Memory) -> Read<Self> {
        let mode = flags.get("ShenandoahGCMode").and_then(|flag| flag.value(memory).ok());
        Ok(Self {
            regions: probe.offset("ShenandoahHeap::_regions")?,
            region_count: probe.offset("ShenandoahHeap::_num_regions")?,
            bottom: probe.offset("ShenandoahHeapRegion::_bottom")?,
            top: probe.offset("ShenandoahHeapRegion::_top")?,
            end: probe.offset("ShenandoahHeapRegion::_end")?,
            state: probe.offset("ShenandoahHeapRegion::_state")?,
            uncommitted: probe.constant("ShenandoahHeapRegion::_empty_uncommitted")?,
            trash: probe.constant("ShenandoahHeapRegion::_trash")?,
            is_generational: mode == Some(super::FlagValue::Text("generational".into())),
        })
    }
}

impl Z {
    /// JDK 21 to 23 have both kinds of ZGC, and the types of the older one start with `X`.
    fn resolve(probe: Probe, is_renamed: bool) -> Read<Self> {
        macro_rules! name {
            ($owner:literal, $field:literal) => {
                if is_renamed { concat!("X", $owner, "::", $field) } else { concat!("Z", $owner, "::", $field) }
            };
            (global $field:literal) => {
                if is_renamed {
                    concat!("XGlobalsForVMStructs::_X", $field)
                } else {
                    concat!("ZGlobalsForVMStructs::_Z", $field)
                }
            };
        }
        let (page_table, page_table_entries) = match probe.offset("ZHeap::_pagetable") {
            Ok(table) => {
                (table, table + probe.offset("ZPageTable::_map")? + probe.offset("ZAddressRangeMapForPageTable::_map")?)
            }
            Err(_) => {
                let table = probe.offset(name!("Heap", "_page_table"))?;
                (
                    table,
                    table
                        + probe.offset(name!("PageTable", "_map"))?
                        + probe.offset(name!("GranuleMapForPageTable", "_map"))?,
                )
            }
        };
        let colours = match probe.offset(name!(global "AddressGoodMask")) {
            Ok(good_mask) => {
                let forwarding = match probe.offset("ZPage::_forwarding") {
                    Ok(table) => ZForwardingPlace::InPage {
                        entries: table + probe.offset("ZForwardingTable::_table")?,
                        count: table + probe.offset("ZForwardingTable::_size")?,
                        page_type: probe.offset("ZPage::_type")?,
                        users: probe.near("ZPage::_forwarding", -8)?,
                    },
                    Err(_) => ZForwardingPlace::Table(
                        probe.offset(name!("Heap", "_forwarding_table"))?
                            + probe.offset(name!("ForwardingTable", "_map"))?
                            + probe.offset(name!("GranuleMapForForwarding", "_map"))?,
                    ),
                };
                ZColours::High {
                    good_mask,
                    weak_bad_mask: probe.offset(name!(global "AddressWeakBadMask"))?,
                    forwarding,
                }
            }
            Err(_) => ZColours::Low {
                load_good_mask: probe.offset("ZGlobalsForVMStructs::_ZPointerLoadGoodMask")?,
                heap_size: probe.size("ZHeap")?,
                page_allocator: probe.offset("ZHeap::_page_allocator")?,
            },
        };
        let forwarding = || -> Read<_> {
            Ok(ZForwarding {
                start: probe.offset(name!("Forwarding", "_virtual"))?
                    + probe.offset(name!("VirtualMemory", "_start"))?,
                shift: probe.offset(name!("Forwarding", "_object_alignment_shift"))?,
                count: probe.offset(name!("Forwarding", "_entries"))?
                    + probe.offset(name!("AttachedArrayForForwarding", "_length"))?,
                entries: probe.size(if is_renamed { "XForwarding" } else { "ZForwarding" })?,
            })
        };
        let range = probe.offset(name!("Page", "_virtual"))?;
        let size = probe.offset(name!("VirtualMemory", "_size"));
        let page_end = range + size.or_else(|_| probe.offset(name!("VirtualMemory", "_end")))?;
        Ok(Self {
            heap: probe.offset(name!("CollectedHeap", "_heap"))?,
            globals: probe.address(name!("GlobalsForVMStructs", "_instance_p"))?,
            offset_mask: match probe.offset(name!(global "AddressOffsetMask")) {
                Ok(pointer) => Ok(pointer),
                Err(_) => Err(probe.constant("ZAddressOffsetMask")? as u64),
            },
            page_table,
            page_table_entries,
            page_table_length: (page_table_entries > page_table).then_some(page_table),
            page_start: range + probe.offset(name!("VirtualMemory", "_start"))?,
            page_end,
            page_has_size: size.is_ok(),
            page_top: probe.offset(name!("Page", "_top")).unwrap_or(page_end + 8),
            colours,
            forwarding: forwarding().ok(),
        })
    }
}
