//! A strict reader of HPROF files, which compares rsa's dumps with the JVM's own.

use std::collections::{BTreeMap, HashMap};

/// A field's or an element's type and bits.
pub type Value = (u8, u64);

const OBJECT: u8 = 2;

/// A class record.
#[derive(Debug, Default)]
pub struct Class {
    superclass: u64,
    references: Vec<u64>,
    statics: Vec<(u64, Value)>,
    fields: Vec<(u64, u8)>,
}

/// An instance or an array.
#[derive(Debug)]
pub enum Object {
    /// The class and the bytes of the values.
    Instance(u64, Vec<u8>),
    /// The class, or 0 for primitives, and the elements.
    Array(u64, Vec<Value>),
}

/// A whole dump.
#[derive(Debug, Default)]
pub struct Hprof {
    strings: HashMap<u64, String>,
    class_names: HashMap<u64, u64>,
    classes: HashMap<u64, Class>,
    /// The objects by their identifiers.
    pub objects: HashMap<u64, Object>,
    /// The tag and the object of each root.
    pub roots: Vec<(u8, u64)>,
}

struct Input<'b>(&'b [u8]);

impl<'b> Input<'b> {
    fn take(&mut self, len: u64) -> &'b [u8] {
        self.0.split_off(..len as usize).expect("a whole record")
    }

    fn number(&mut self, len: u64) -> u64 {
        self.take(len).iter().fold(0, |number, &byte| number << 8 | u64::from(byte))
    }

    fn value(&mut self, kind: u8) -> Value {
        (kind, self.number(if kind == OBJECT { 8 } else { 1 << (kind & 3) }))
    }

    fn repeat<T>(&mut self, count_len: u64, mut read: impl FnMut(&mut Self) -> T) -> Vec<T> {
        (0..self.number(count_len)).map(|_| read(self)).collect()
    }
}

impl Hprof {
    /// Parses a file, and panics at anything that the format does not allow.
    pub fn parse(bytes: &[u8]) -> Self {
        let (mut input, mut dump, mut last_tag) = (Input(bytes), Self::default(), 0);
        assert_eq!(input.take(23), b"JAVA PROFILE 1.0.2\0\0\0\0\x08");
        input.take(8);
        while !input.0.is_empty() {
            let (tag, _, len) = (input.number(1), input.number(4), input.number(4));
            let mut record = Input(input.take(len));
            match tag {
                0x01 => drop(dump.strings.insert(record.number(8), String::from_utf8_lossy(record.0).into_owned())),
                0x02 => {
                    let (_, id, _, name) = (record.number(4), record.number(8), record.number(4), record.number(8));
                    dump.class_names.insert(id, name);
                }
                0x1c => {
                    while !record.0.is_empty() {
                        dump.sub_record(&mut record);
                    }
                }
                _ => assert!(matches!(tag, 0x04 | 0x05 | 0x2c), "tag {tag}"),
            }
            last_tag = tag;
        }
        assert_eq!(last_tag, 0x2c);
        dump
    }

    fn sub_record(&mut self, input: &mut Input) {
        let (tag, id) = (input.number(1) as u8, input.number(8));
        let object = match tag {
            0x20 => {
                let (_, superclass) = (input.number(4), input.number(8));
                let references = (0..5).map(|_| input.number(8)).collect();
                assert_eq!((input.number(4), input.number(2)).1, 0);
                let statics = input.repeat(2, |input| {
                    let (name, kind) = (input.number(8), input.number(1) as u8);
                    (name, input.value(kind))
                });
                let fields = input.repeat(2, |input| (input.number(8), input.number(1) as u8));
                assert!(self.classes.insert(id, Class { superclass, references, statics, fields }).is_none());
                return;
            }
            0x21 => {
                let (_, class, len) = (input.number(4), input.number(8), input.number(4));
                Object::Instance(class, input.take(len).to_vec())
            }
            0x22 | 0x23 => {
                let (_, len) = (input.number(4), input.number(4));
                let (class, kind) = if tag == 0x22 { (input.number(8), OBJECT) } else { (0, input.number(1) as u8) };
                Object::Array(class, (0..len).map(|_| input.value(kind)).collect())
            }
            _ => {
                input.take(
                    [(0xff, 0), (1, 8), (2, 8), (3, 8), (4, 4), (5, 0), (6, 4), (7, 0), (8, 8)]
                        .into_iter()
                        .find(|(known, _)| *known == tag)
                        .expect("a known tag")
                        .1,
                );
                return self.roots.push((tag, id));
            }
        };
        assert!(self.objects.insert(id, object).is_none(), "{id:#x} is there twice");
    }

    /// The name of a class.
    pub fn class_name(&self, class: u64) -> &str {
        &self.strings[&self.class_names[&class]]
    }

    /// The names of all classes.
    pub fn class_names(&self) -> Vec<&str> {
        self.classes.keys().map(|&class| self.class_name(class)).collect()
    }

    /// The instances of the classes with this name.
    pub fn instances_of(&self, name: &str) -> Vec<u64> {
        self.objects
            .iter()
            .filter(|(_, object)| matches!(object, Object::Instance(class, _) if self.class_name(*class) == name))
            .map(|(&id, _)| id)
            .collect()
    }

    /// The values of an object by field name or index, or the static fields of a class.
    pub fn values(&self, id: u64) -> BTreeMap<String, Value> {
        match self.objects.get(&id) {
            Some(Object::Array(_, elements)) => {
                elements.iter().enumerate().map(|(index, &value)| (index.to_string(), value)).collect()
            }
            Some(Object::Instance(class, bytes)) => {
                let mut input = Input(bytes);
                let lineage = std::iter::successors(Some(*class), |class| {
                    Some(self.classes[class].superclass).filter(|&superclass| superclass != 0)
                });
                let fields =
                    lineage.flat_map(|class| self.classes[&class].fields.iter().map(move |field| (class, field)));
                let values = fields
                    .map(|(class, (name, kind))| {
                        (format!("{}.{}", self.class_name(class), self.strings[name]), input.value(*kind))
                    })
                    .collect();
                assert!(input.0.is_empty());
                values
            }
            None => self.classes[&id]
                .statics
                .iter()
                .map(|(name, value)| (self.strings[name].clone(), *value))
                .filter(|(name, _)| !name.starts_with('<'))
                .collect(),
        }
    }

    /// Asserts that every identifier in the file names something in the file.
    pub fn assert_closed(&self) {
        let assert_known = |id: u64| {
            assert!(
                id == 0 || self.objects.contains_key(&id) || self.classes.contains_key(&id),
                "{id:#x} is not in the file"
            )
        };
        self.roots.iter().for_each(|&(_, id)| assert_known(id));
        for class in self.classes.values() {
            class
                .references
                .iter()
                .copied()
                .chain([class.superclass])
                .chain(class.statics.iter().filter(|(_, value)| value.0 == OBJECT).map(|(_, value)| value.1))
                .for_each(assert_known);
        }
        for (&id, object) in &self.objects {
            match object {
                Object::Array(class, elements) => elements
                    .iter()
                    .filter(|value| value.0 == OBJECT)
                    .map(|value| value.1)
                    .chain([*class])
                    .for_each(assert_known),
                Object::Instance(..) => self
                    .values(id)
                    .into_values()
                    .filter(|value| value.0 == OBJECT)
                    .for_each(|value| assert_known(value.1)),
            }
        }
    }

    fn type_of(&self, id: u64) -> String {
        match self.objects.get(&id) {
            Some(Object::Instance(class, _) | Object::Array(class @ 1.., _)) => self.class_name(*class).into(),
            Some(Object::Array(..)) => "primitives".into(),
            None => format!("class {}", self.class_name(id)),
        }
    }

    /// Asserts that the static fields of class `name` lead to the same graph in both dumps, wherever its objects
    /// are, and returns the number of objects in it. Classes, loaders, threads and weak referents are not entered.
    pub fn assert_same_graph(&self, other: &Self, name: &str) -> usize {
        let start =
            |dump: &Self| *dump.classes.keys().find(|&&class| dump.class_name(class) == name).expect("the class");
        let (mut pending, mut matched) = (vec![(start(self), start(other))], HashMap::new());
        while let Some((ours, theirs)) = pending.pop() {
            let (our_values, their_values) = (self.values(ours), other.values(theirs));
            assert!(
                our_values.keys().eq(their_values.keys()),
                "{}: {our_values:?} {their_values:?}",
                self.type_of(ours)
            );
            for ((field, a), b) in our_values
                .into_iter()
                .zip(their_values.into_values())
                .filter(|((field, _), _)| !field.starts_with("java/lang/ref/"))
            {
                if a.0 != OBJECT || a.1 == 0 || b.1 == 0 {
                    assert_eq!(a, b, "{field} of {}", self.type_of(ours));
                } else if let Some(known) = matched.insert(a.1, b.1) {
                    assert_eq!(known, b.1, "{field}");
                } else {
                    let kind = self.type_of(a.1);
                    assert_eq!(kind, other.type_of(b.1), "{field}");
                    pending.extend(
                        (!["class ", "Loader", "Thread", "java/lang/Class"].iter().any(|part| kind.contains(part)))
                            .then_some((a.1, b.1)),
                    );
                }
            }
        }
        matched.len()
    }
}
