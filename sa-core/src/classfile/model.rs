//! The parts of a class file, and their encoding.

use super::pool::Pool;

const MAGIC: [u16; 2] = [0xcafe, 0xbabe];

pub struct Attribute {
    pub name: &'static str,
    pub body: Vec<u8>,
}

#[derive(Default)]
pub struct Attributes(Vec<Attribute>);

pub struct Code {
    pub max_stack: u16,
    pub max_locals: u16,
    pub bytes: Vec<u8>,
    /// The start, the end, the handler and the class of each.
    pub handlers: Vec<[u16; 4]>,
    pub attributes: Attributes,
}

/// A field or a method.
pub struct Member {
    pub flags: u16,
    pub name: u16,
    pub descriptor: u16,
    pub code: Option<Code>,
    pub attributes: Attributes,
}

pub struct Model {
    pub minor_version: u16,
    pub major_version: u16,
    pub pool: Pool,
    pub flags: u16,
    pub this_class: u16,
    pub superclass: u16,
    pub interfaces: Vec<u16>,
    pub fields: Vec<Member>,
    pub methods: Vec<Member>,
    pub attributes: Attributes,
}

pub fn shorts(values: &[u16]) -> Vec<u8> {
    values.iter().flat_map(|value| value.to_be_bytes()).collect()
}

/// The number of entries, each of `width` values, and then the values.
pub fn table(values: &[u16], width: usize) -> Vec<u8> {
    [shorts(&[(values.len() / width) as u16]), shorts(values)].concat()
}

impl Attributes {
    pub fn add(&mut self, name: &'static str, body: Option<Vec<u8>>) {
        self.0.extend(body.map(|body| Attribute { name, body }));
    }

    /// Adds an attribute that is one index, unless that is 0.
    pub fn add_index(&mut self, name: &'static str, index: u16) {
        self.add(name, (index != 0).then(|| shorts(&[index])));
    }

    /// Adds an attribute that is a table, unless that is empty.
    pub fn add_table(&mut self, name: &'static str, values: &[u16], width: usize) {
        self.add(name, (!values.is_empty()).then(|| table(values, width)));
    }

    pub fn has(&self, name: &str) -> bool {
        self.0.iter().any(|attribute| attribute.name == name)
    }

    pub fn write(self, pool: &mut Pool, out: &mut Vec<u8>) {
        out.extend(shorts(&[self.0.len() as u16]));
        for attribute in self.0 {
            out.extend(pool.add_text(attribute.name.as_bytes()).to_be_bytes());
            out.extend((attribute.body.len() as u32).to_be_bytes());
            out.extend(attribute.body);
        }
    }
}

impl Code {
    fn into_bytes(self, pool: &mut Pool) -> Vec<u8> {
        let mut out = shorts(&[self.max_stack, self.max_locals]);
        out.extend((self.bytes.len() as u32).to_be_bytes());
        out.extend(self.bytes);
        out.extend(table(self.handlers.as_flattened(), 4));
        self.attributes.write(pool, &mut out);
        out
    }
}

impl Model {
    /// The class file, unless the class has outgrown the format.
    pub fn into_bytes(mut self) -> Option<Vec<u8>> {
        let mut rest = shorts(&[self.flags, self.this_class, self.superclass]);
        rest.extend(table(&self.interfaces, 1));
        for members in [self.fields, self.methods] {
            rest.extend(u16::try_from(members.len()).ok()?.to_be_bytes());
            for member in members {
                rest.extend(shorts(&[member.flags, member.name, member.descriptor]));
                let mut attributes = Attributes::default();
                attributes.add("Code", member.code.map(|code| code.into_bytes(&mut self.pool)));
                attributes.0.extend(member.attributes.0);
                attributes.write(&mut self.pool, &mut rest);
            }
        }
        self.attributes.write(&mut self.pool, &mut rest);
        Some([shorts(&MAGIC), shorts(&[self.minor_version, self.major_version]), self.pool.to_bytes()?, rest].concat())
    }
}
