//! A class file's constant pool.

use rustc_hash::FxHashMap;

/// The tags of the Java Virtual Machine Specification.
pub mod tag {
    /// Entry 0, and the second half of a long or a double.
    pub const UNUSED: u8 = 0;
    pub const UTF8: u8 = 1;
    pub const INTEGER: u8 = 3;
    pub const FLOAT: u8 = 4;
    pub const LONG: u8 = 5;
    pub const DOUBLE: u8 = 6;
    pub const CLASS: u8 = 7;
    pub const STRING: u8 = 8;
    pub const FIELD: u8 = 9;
    pub const METHOD: u8 = 10;
    pub const INTERFACE_METHOD: u8 = 11;
    pub const NAME_AND_TYPE: u8 = 12;
    pub const METHOD_HANDLE: u8 = 15;
    pub const METHOD_TYPE: u8 = 16;
    pub const DYNAMIC: u8 = 17;
    pub const CALL_SITE: u8 = 18;
}

/// An entry with the bytes that follow its tag, less the length of a text.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
pub struct Constant {
    pub tag: u8,
    pub body: Vec<u8>,
}

/// The entries that the JVM has keep their indexes, so that whatever names them can be copied as it is.
#[derive(Debug, Default)]
pub struct Pool {
    entries: Vec<Constant>,
    indexes: FxHashMap<Constant, u16>,
}

impl Pool {
    pub fn new(entries: Vec<Constant>) -> Self {
        let mut pool = Self { entries: vec![Constant::default(); entries.len()], indexes: FxHashMap::default() };
        (0..=u16::MAX).zip(entries).for_each(|(index, constant)| pool.set(index, constant));
        pool
    }

    pub fn set(&mut self, index: u16, constant: Constant) {
        if matches!(constant.tag, tag::UTF8 | tag::CLASS) {
            self.indexes.entry(constant.clone()).or_insert(index);
        }
        self.entries[usize::from(index)] = constant;
    }

    /// An index that does not fit is caught when the pool is written.
    fn intern(&mut self, constant: Constant) -> u16 {
        self.indexes.get(&constant).copied().unwrap_or_else(|| {
            let index = self.entries.len() as u16;
            self.indexes.insert(constant.clone(), index);
            self.entries.push(constant);
            index
        })
    }

    pub fn add_text(&mut self, text: &[u8]) -> u16 {
        self.intern(Constant { tag: tag::UTF8, body: text.into() })
    }

    pub fn add_class(&mut self, name: &[u8]) -> u16 {
        let body = self.add_text(name).to_be_bytes().into();
        self.intern(Constant { tag: tag::CLASS, body })
    }

    pub fn tag(&self, index: u16) -> u8 {
        self.entries.get(usize::from(index)).map_or(tag::UNUSED, |constant| constant.tag)
    }

    pub fn text(&self, index: u16) -> Option<&[u8]> {
        self.entries.get(usize::from(index)).filter(|constant| constant.tag == tag::UTF8).map(|text| &*text.body)
    }

    /// The first or the second index that an entry holds.
    fn link(&self, index: u16, nth: usize) -> Option<u16> {
        self.entries.get(usize::from(index))?.body.as_chunks().0.get(nth).copied().map(u16::from_be_bytes)
    }

    pub fn class_name(&self, index: u16) -> Option<&[u8]> {
        self.text(self.link(index, 0)?)
    }

    /// The class of a field or a method.
    pub fn owner(&self, index: u16) -> Option<&[u8]> {
        self.class_name(self.link(index, 0)?)
    }

    /// The name and the descriptor of a field, a method, a call site or a dynamic constant.
    pub fn name_and_type(&self, index: u16) -> Option<(&[u8], &[u8])> {
        let both = self.link(index, 1)?;
        Some((self.text(self.link(both, 0)?)?, self.text(self.link(both, 1)?)?))
    }

    /// The count and the entries, unless they are more than a class file can hold.
    pub fn to_bytes(&self) -> Option<Vec<u8>> {
        let mut out = Vec::from(u16::try_from(self.entries.len()).ok()?.to_be_bytes());
        for constant in self.entries.iter().filter(|constant| constant.tag != tag::UNUSED) {
            out.push(constant.tag);
            if constant.tag == tag::UTF8 {
                out.extend(u16::try_from(constant.body.len()).ok()?.to_be_bytes());
            }
            out.extend(&constant.body);
        }
        Some(out)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn entries_are_shared_and_a_pool_that_overflows_is_refused() {
        let mut pool = Pool::new(vec![Constant::default()]);
        assert_eq!([pool.add_class(b"A"), pool.add_text(b"A"), pool.add_class(b"A")], [2, 1, 2]);
        assert_eq!(pool.to_bytes().unwrap(), [0, 3, 1, 0, 1, b'A', 7, 0, 1]);
        for number in 3..u16::MAX {
            assert_eq!(pool.add_text(&number.to_be_bytes()), number);
        }
        assert!(pool.to_bytes().is_some());
        pool.add_text(b"one too many");
        assert_eq!(pool.to_bytes(), None);
    }
}
