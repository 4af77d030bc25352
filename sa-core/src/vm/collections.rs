//! The contents of the JDK's own lists, sets and maps.

use super::{Object, Value};
use crate::memory::{Addr, Read, chain};

/// What a collection holds, read on demand.
pub type Items<'s, T> = Box<dyn Iterator<Item = Read<T>> + 's>;
/// A key and its value.
pub type Entry<'s> = (Option<Object<'s>>, Option<Object<'s>>);

/// The hashes by which `ConcurrentHashMap` marks a bin that has moved to its next table, and one that is a tree.
const MOVED: i64 = -1;
const TREE_BIN: i64 = -2;
/// A red-black tree of every address there is would be less deep.
const MAX_TREE_DEPTH: usize = 128;

impl<'s> Object<'s> {
    /// The names of those of the JDK's own classes that this object is an instance of.
    fn jdk_lineage(self) -> Read<Vec<String>> {
        let names = self.class()?.lineage()?.into_iter().map(|class| class.name()).collect::<Read<Vec<_>>>()?;
        Ok(names.iter().filter_map(|name| name.strip_prefix("java.util.")).map(str::to_owned).collect())
    }

    /// This node and those that follow it through the field `next`, up to null or a node that follows itself.
    pub(crate) fn linked_by(self, next: &'static str) -> impl Iterator<Item = Read<Self>> {
        let node = move |address: Addr| Self { vm: self.vm, address };
        chain(self.address, move |address| {
            Ok(node(address)
                .reference(next)?
                .map(|next| next.address)
                .filter(|&next| next != address)
                .unwrap_or_default())
        })
        .map(move |address| address.map(node))
    }

    fn nodes_from(self, first: &'static str, next: &'static str) -> Read<Items<'s, Self>> {
        Ok(Box::new(self.reference(first)?.into_iter().flat_map(move |node| node.linked_by(next))))
    }

    fn array_in(self, name: &'static str) -> Read<Items<'s, Option<Self>>> {
        let elements = self.reference(name)?.map(|array| array.elements(0)).transpose()?;
        Ok(Box::new(elements.into_iter().flatten().map(|element| element.map(Value::object))))
    }

    /// The entries of a map, in its order of iteration. Any other object gives `None`.
    pub fn map_entries(self) -> Read<Option<Items<'s, Entry<'s>>>> {
        let entries = |nodes: Items<'s, Self>, value: &'static str| -> Items<'s, Entry<'s>> {
            Box::new(nodes.map(move |node| Ok((node?.reference("key")?, node?.reference(value)?))))
        };
        let one = |key, value| Read::Ok(Box::new(std::iter::once(Ok((self.reference(key)?, self.reference(value)?)))));
        let inner = |name: &'static str| {
            self.reference(name)?.filter(|map| map.has(name) == Ok(false)).map_or(Ok(None), Self::map_entries)
        };
        for class in self.jdk_lineage()? {
            return Ok(Some(match class.as_str() {
                "Properties" if self.has("map")? => return inner("map"),
                "Collections$UnmodifiableMap" | "Collections$SynchronizedMap" => return inner("m"),
                "LinkedHashMap" => entries(self.nodes_from("head", "after")?, "value"),
                "HashMap" | "Hashtable" => entries(self.hash_nodes("table")?, "value"),
                // During a resize, the bins that have moved are in the next table, where no other bin is filled.
                "concurrent.ConcurrentHashMap" => {
                    entries(Box::new(self.hash_nodes("table")?.chain(self.hash_nodes("nextTable")?)), "val")
                }
                "TreeMap" => entries(self.tree_nodes()?, "value"),
                "Collections$SingletonMap" => one("k", "v")?,
                "ImmutableCollections$Map1" => one("k0", "v0")?,
                "IdentityHashMap" | "ImmutableCollections$MapN" => {
                    let mut slots = self.array_in("table")?;
                    let pairs = std::iter::from_fn(move || slots.next().zip(slots.next()));
                    Box::new(pairs.filter(|(key, _)| *key != Ok(None)).map(|(key, value)| Ok((key?, value?))))
                }
                _ => continue,
            }));
        }
        Ok(None)
    }

    fn hash_nodes(self, table: &'static str) -> Read<Items<'s, Self>> {
        let is_concurrent = self.has("nextTable")?;
        let first_node = move |head: Self| match if is_concurrent { head.integer("hash")? } else { 0 } {
            TREE_BIN => head.reference("first"),
            ..=MOVED => Ok(None),
            _ => Ok(Some(head)),
        };
        let firsts = self
            .array_in(table)?
            .filter_map(move |head| head.and_then(|head| head.map_or(Ok(None), first_node)).transpose());
        Ok(Box::new(firsts.flat_map(|first| {
            first.err().map(Err).into_iter().chain(first.into_iter().flat_map(|first| first.linked_by("next")))
        })))
    }

    fn tree_nodes(self) -> Read<Items<'s, Self>> {
        let (mut ancestors, mut next) = (Vec::new(), self.reference("root")?);
        let mut step = move || {
            while let Some(node) = next.take().filter(|_| ancestors.len() < MAX_TREE_DEPTH) {
                ancestors.push(node);
                next = node.reference("left")?;
            }
            let Some(node) = ancestors.pop() else { return Ok(None) };
            next = node.reference("right")?;
            Ok(Some(node))
        };
        Ok(Box::new(std::iter::from_fn(move || step().transpose()).take(self.integer("size")? as usize)))
    }

    /// The elements of a list, a set or a queue. Any other object gives `None`.
    pub fn collection_elements(self) -> Read<Option<Items<'s, Option<Self>>>> {
        let counted = |array, count| Read::Ok(Box::new(self.array_in(array)?.take(self.integer(count)? as usize)));
        let keys = |map: &'static str| -> Read<Option<Items<'s, Option<Self>>>> {
            let Some(entries) = self.reference(map)?.map_or(Ok(None), Self::map_entries)? else { return Ok(None) };
            Ok(Some(Box::new(entries.map(|entry| Ok(entry?.0)))))
        };
        let items = |first| Read::Ok(self.nodes_from(first, "next")?.map(|node| node?.reference("item")));
        for class in self.jdk_lineage()? {
            return Ok(Some(match class.as_str() {
                "ArrayList" => counted("elementData", "size")?,
                "Vector" => counted("elementData", "elementCount")?,
                "PriorityQueue" => counted("queue", "size")?,
                "Arrays$ArrayList" => self.array_in("a")?,
                "concurrent.CopyOnWriteArrayList" => self.array_in("array")?,
                "ImmutableCollections$ListN" => self.array_in("elements")?,
                "Collections$SingletonList" | "Collections$SingletonSet" => {
                    Box::new(std::iter::once(self.reference("element")))
                }
                "ImmutableCollections$List12" | "ImmutableCollections$Set12" => {
                    // A lone element's neighbour is null or a plain `Object`.
                    let second = self
                        .reference("e1")?
                        .filter(|second| second.class().is_ok_and(|class| !class.has_name("java/lang/Object")));
                    Box::new(std::iter::once(self.reference("e0")).chain(second.map(|second| Ok(Some(second)))))
                }
                "LinkedList" => Box::new(items("first")?),
                "concurrent.LinkedBlockingQueue" => Box::new(items("head")?.skip(1)),
                "HashSet" | "concurrent.ConcurrentHashMap$KeySetView" => return keys("map"),
                "TreeSet" | "Collections$SetFromMap" => return keys("m"),
                "Collections$UnmodifiableCollection" | "Collections$SynchronizedCollection" => {
                    let inner = self.reference("c")?.filter(|inner| inner.has("c") == Ok(false));
                    return inner.map_or(Ok(None), Self::collection_elements);
                }
                _ => continue,
            }));
        }
        Ok(None)
    }
}
