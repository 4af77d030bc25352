//! The contents of the JDK's own lists, sets and maps.

use super::{Object, Value};
use crate::memory::{Addr, Read, chain};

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

    fn nodes_from(self, first: &'static str, next: &'static str, limit: usize) -> Read<Vec<Self>> {
        self.reference(first)?.into_iter().flat_map(|node| node.linked_by(next)).take(limit).collect()
    }

    fn array_in(self, name: &'static str, limit: usize) -> Read<Vec<Option<Self>>> {
        self.reference(name)?.map_or(Ok(Vec::new()), |array| {
            array.elements(0)?.take(limit).map(|element| element.map(Value::object)).collect()
        })
    }

    /// The first `limit` entries of a map, in its order of iteration. Any other object gives `None`.
    pub fn map_entries(self, limit: usize) -> Read<Option<Vec<Entry<'s>>>> {
        let entries = |nodes: Vec<Self>, value: &'static str| {
            nodes
                .into_iter()
                .map(|node| Ok((node.reference("key")?, node.reference(value)?)))
                .collect::<Read<_>>()
                .map(Some)
        };
        let inner = |name: &'static str| {
            self.reference(name)?
                .filter(|map| map.has(name) == Ok(false))
                .map_or(Ok(None), |map| map.map_entries(limit))
        };
        for class in self.jdk_lineage()? {
            return match class.as_str() {
                "Properties" if self.has("map")? => inner("map"),
                "Collections$UnmodifiableMap" | "Collections$SynchronizedMap" => inner("m"),
                "LinkedHashMap" => entries(self.nodes_from("head", "after", limit)?, "value"),
                "HashMap" | "Hashtable" => entries(self.hash_nodes("table", limit)?, "value"),
                "concurrent.ConcurrentHashMap" => {
                    // During a resize, the bins that have moved are in the next table, where no other bin is filled.
                    let mut nodes = self.hash_nodes("table", limit)?;
                    nodes.extend(self.hash_nodes("nextTable", limit - nodes.len())?);
                    entries(nodes, "val")
                }
                "TreeMap" => entries(self.tree_nodes(limit)?, "value"),
                "Collections$SingletonMap" => Ok(Some(vec![(self.reference("k")?, self.reference("v")?)])),
                "ImmutableCollections$Map1" => Ok(Some(vec![(self.reference("k0")?, self.reference("v0")?)])),
                "IdentityHashMap" | "ImmutableCollections$MapN" => {
                    let slots = self.array_in("table", limit.saturating_mul(16))?;
                    Ok(Some(
                        slots
                            .as_chunks()
                            .0
                            .iter()
                            .map(|&[key, value]| (key, value))
                            .filter(|(key, _)| key.is_some())
                            .take(limit)
                            .collect(),
                    ))
                }
                _ => continue,
            };
        }
        Ok(None)
    }

    fn hash_nodes(self, table: &'static str, limit: usize) -> Read<Vec<Self>> {
        let mut nodes = Vec::new();
        let Some(table) = self.reference(table)? else { return Ok(nodes) };
        let is_concurrent = self.has("nextTable")?;
        for bin in table.elements(0)? {
            let Some(head) = bin?.object() else { continue };
            let first = match if is_concurrent { head.integer("hash")? } else { 0 } {
                TREE_BIN => head.reference("first")?,
                ..=MOVED => None,
                _ => Some(head),
            };
            for node in first.into_iter().flat_map(|node| node.linked_by("next")) {
                if nodes.len() == limit {
                    return Ok(nodes);
                }
                nodes.push(node?);
            }
        }
        Ok(nodes)
    }

    fn tree_nodes(self, limit: usize) -> Read<Vec<Self>> {
        let limit = limit.min(self.integer("size")? as usize);
        let (mut nodes, mut ancestors, mut next) = (Vec::new(), Vec::new(), self.reference("root")?);
        while nodes.len() < limit {
            while let Some(node) = next.filter(|_| ancestors.len() < MAX_TREE_DEPTH) {
                ancestors.push(node);
                next = node.reference("left")?;
            }
            let Some(node) = ancestors.pop() else { break };
            nodes.push(node);
            next = node.reference("right")?;
        }
        Ok(nodes)
    }

    /// The first `limit` elements of a list, a set or a queue. Any other object gives `None`.
    pub fn collection_elements(self, limit: usize) -> Read<Option<Vec<Option<Self>>>> {
        let counted = |array: &'static str, count: &'static str| {
            self.array_in(array, limit.min(self.integer(count)? as usize)).map(Some)
        };
        let keys = |map: &'static str| {
            Ok(self
                .reference(map)?
                .map(|map| map.map_entries(limit))
                .transpose()?
                .flatten()
                .map(|entries| entries.into_iter().map(|(key, _)| key).collect()))
        };
        let items = |nodes: &[Self]| nodes.iter().map(|node| node.reference("item")).collect::<Read<_>>().map(Some);
        for class in self.jdk_lineage()? {
            return match class.as_str() {
                "ArrayList" => counted("elementData", "size"),
                "Vector" => counted("elementData", "elementCount"),
                "PriorityQueue" => counted("queue", "size"),
                "Arrays$ArrayList" => self.array_in("a", limit).map(Some),
                "concurrent.CopyOnWriteArrayList" => self.array_in("array", limit).map(Some),
                "ImmutableCollections$ListN" => self.array_in("elements", limit).map(Some),
                "Collections$SingletonList" | "Collections$SingletonSet" => Ok(Some(vec![self.reference("element")?])),
                "ImmutableCollections$List12" | "ImmutableCollections$Set12" => {
                    // A lone element's neighbour is null or a plain `Object`.
                    let second = self
                        .reference("e1")?
                        .filter(|second| second.class().is_ok_and(|class| !class.has_name("java/lang/Object")));
                    Ok(Some(std::iter::once(self.reference("e0")?).chain(second.map(Some)).collect()))
                }
                "LinkedList" => items(&self.nodes_from("first", "next", limit)?),
                "concurrent.LinkedBlockingQueue" => {
                    items(self.nodes_from("head", "next", limit.saturating_add(1))?.get(1..).unwrap_or_default())
                }
                "HashSet" | "concurrent.ConcurrentHashMap$KeySetView" => keys("map"),
                "TreeSet" | "Collections$SetFromMap" => keys("m"),
                "Collections$UnmodifiableCollection" | "Collections$SynchronizedCollection" => self
                    .reference("c")?
                    .filter(|inner| inner.has("c") == Ok(false))
                    .map_or(Ok(None), |inner| inner.collection_elements(limit)),
                _ => continue,
            };
        }
        Ok(None)
    }
}
