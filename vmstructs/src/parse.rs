//! Decodes the four arrays, whose entry layout is itself given by exported variables.

use crate::{Error, Field, Place, Source, VmStructs};

/// The largest table of any known JDK has about 900 entries.
const MAX_ENTRIES: u64 = 20_000;
const MAX_NAME_BYTES: usize = 1024;
/// Names are read in aligned pieces, which never reach into a page that the name does not touch.
const NAME_PIECE: usize = 64;

struct Reader<'s, S>(&'s S);

impl<S: Source> Reader<'_, S> {
    fn bytes<const N: usize>(&self, address: u64) -> Result<[u8; N], Error> {
        let mut bytes = [0; N];
        self.0.read(address, &mut bytes).then_some(bytes).ok_or(Error::Unreadable(address))
    }

    fn word(&self, entry: u64, offset: u64) -> Result<u64, Error> {
        self.bytes(entry.wrapping_add(offset)).map(u64::from_le_bytes)
    }

    fn int(&self, entry: u64, offset: u64) -> Result<i32, Error> {
        self.bytes(entry.wrapping_add(offset)).map(i32::from_le_bytes)
    }

    fn variable(&self, name: &str) -> Result<u64, Error> {
        let symbol = format!("gHotSpotVM{name}");
        self.word(self.0.symbol(&symbol).ok_or(Error::NoSymbol(symbol))?, 0)
    }

    fn offsets<const N: usize>(&self, table: &str, members: [&str; N]) -> Result<[u64; N], Error> {
        let mut offsets = [0; N];
        for (offset, member) in offsets.iter_mut().zip(members) {
            *offset = self.variable(&format!("{table}Entry{member}Offset"))?;
        }
        Ok(offsets)
    }

    fn name(&self, entry: u64, offset: u64) -> Result<Option<String>, Error> {
        let start = self.word(entry, offset)?;
        if start == 0 {
            return Ok(None);
        }
        let mut name = Vec::new();
        while name.len() < MAX_NAME_BYTES {
            let address = start.wrapping_add(name.len() as u64);
            let skipped = address as usize % NAME_PIECE;
            let piece = self.bytes::<NAME_PIECE>(address - skipped as u64)?;
            let piece = &piece[skipped..];
            let end = piece.iter().position(|&byte| byte == 0);
            name.extend_from_slice(&piece[..end.unwrap_or(piece.len())]);
            if end.is_some() {
                return String::from_utf8(name).map(Some).map_err(|_| Error::Endless(start));
            }
        }
        Err(Error::Endless(start))
    }

    /// Calls `visit` with the address and the name of each entry, up to the one that has no name.
    fn each_entry(
        &self,
        table: &str,
        name_member: &str,
        mut visit: impl FnMut(u64, String) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let start = self.variable(&format!("{table}s"))?;
        let stride = self.variable(&format!("{table}EntryArrayStride"))?;
        if start == 0 || stride == 0 {
            return Err(Error::Empty);
        }
        let [name_offset] = self.offsets(table, [name_member])?;
        for index in 0..MAX_ENTRIES {
            let entry = start.wrapping_add(index.wrapping_mul(stride));
            match self.name(entry, name_offset)? {
                Some(name) => visit(entry, name)?,
                None if index == 0 => return Err(Error::Empty),
                None => return Ok(()),
            }
        }
        Err(Error::Endless(start))
    }
}

pub(crate) fn tables(source: &impl Source) -> Result<VmStructs, Error> {
    let reader = Reader(source);
    let mut tables = VmStructs::default();

    let [superclass, size, is_integer, is_unsigned] =
        reader.offsets("Type", ["SuperclassName", "Size", "IsIntegerType", "IsUnsigned"])?;
    reader.each_entry("Type", "TypeName", |entry, name| {
        let described = tables.types.entry(name).or_default();
        described.superclass = reader.name(entry, superclass)?;
        described.size = reader.word(entry, size)?;
        described.is_integer = reader.int(entry, is_integer)? != 0;
        described.is_unsigned = reader.int(entry, is_unsigned)? != 0;
        Ok(())
    })?;

    let [name, type_name, is_static, offset, address] =
        reader.offsets("Struct", ["FieldName", "TypeString", "IsStatic", "Offset", "Address"])?;
    reader.each_entry("Struct", "TypeName", |entry, owner| {
        let place = match reader.int(entry, is_static)? {
            0 => Place::Offset(reader.word(entry, offset)?),
            _ => Place::Static(reader.word(entry, address)?),
        };
        let field = Field { place, type_name: reader.name(entry, type_name)?.unwrap_or_default() };
        let name = reader.name(entry, name)?.unwrap_or_default();
        tables.types.entry(owner).or_default().fields.insert(name, field);
        Ok(())
    })?;

    for (table, is_long) in [("IntConstant", false), ("LongConstant", true)] {
        let [value] = reader.offsets(table, ["Value"])?;
        reader.each_entry(table, "Name", |entry, name| {
            let value = if is_long { reader.word(entry, value)? as i64 } else { reader.int(entry, value)?.into() };
            tables.constants.insert(name, value);
            Ok(())
        })?;
    }
    Ok(tables)
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;
    use std::collections::HashMap;

    /// A made-up library image, in which an address is an index.
    #[derive(Default)]
    struct Image {
        bytes: Vec<u8>,
        symbols: HashMap<String, u64>,
    }

    impl Image {
        fn put(&mut self, bytes: &[u8]) -> u64 {
            self.bytes.extend_from_slice(bytes);
            (self.bytes.len() - bytes.len()) as u64
        }

        fn text(&mut self, text: &str) -> u64 {
            self.put(format!("{text}\0").as_bytes())
        }

        fn variable(&mut self, name: String, value: u64) {
            let address = self.put(&value.to_le_bytes());
            self.symbols.insert(format!("gHotSpotVM{name}"), address);
        }

        fn table(&mut self, table: &str, members: &[&str], words: &[u64]) {
            let start = self.put(&words.iter().flat_map(|word| word.to_le_bytes()).collect::<Vec<_>>());
            self.put(&[0; 64]);
            self.variable(format!("{table}s"), start);
            self.variable(format!("{table}EntryArrayStride"), 8 * members.len() as u64);
            for (index, member) in members.iter().enumerate() {
                self.variable(format!("{table}Entry{member}Offset"), 8 * index as u64);
            }
        }

        fn sample() -> Self {
            let mut image = Self::default();
            image.put(&[0; 8]);
            let [base, derived, field, int, small, large] =
                ["Base", "Derived", "_x", "int", "small", "large"].map(|text| image.text(text));
            let type_members = ["TypeName", "SuperclassName", "Size", "IsIntegerType", "IsUnsigned"];
            image.table("Type", &type_members, &[base, 0, 16, 0, 0, derived, base, 24, 0, 0]);
            let field_members = ["TypeName", "FieldName", "TypeString", "IsStatic", "Offset", "Address"];
            image.table("Struct", &field_members, &[base, field, int, 0, 12, 0]);
            image.table("IntConstant", &["Name", "Value"], &[small, u64::from(-2i32 as u32)]);
            image.table("LongConstant", &["Name", "Value"], &[large, 1 << 40]);
            image
        }
    }

    impl Source for Image {
        fn symbol(&self, name: &str) -> Option<u64> {
            self.symbols.get(name).copied()
        }

        fn read(&self, address: u64, buffer: &mut [u8]) -> bool {
            let found = self.bytes.get(address as usize..).and_then(|rest| rest.get(..buffer.len()));
            found.map(|bytes| buffer.copy_from_slice(bytes)).is_some()
        }
    }

    #[test]
    fn finds_inherited_fields_and_signed_constants() {
        let tables = VmStructs::read(&Image::sample()).unwrap();
        assert_eq!(tables.field("Derived", "_x").unwrap().place, Place::Offset(12));
        assert_eq!(tables.get_type("Derived").unwrap().size, 24);
        assert_eq!(tables.constant("small"), Some(-2));
        assert_eq!(tables.constant("large"), Some(1 << 40));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]
        #[test]
        fn damaged_tables_end(edits in prop::collection::vec(any::<(prop::sample::Index, u8)>(), 1..8)) {
            let mut image = Image::sample();
            for (index, byte) in edits {
                *index.get_mut(&mut image.bytes) = byte;
            }
            if let Ok(tables) = VmStructs::read(&image) {
                prop_assert!(tables.lineage("Derived").count() <= crate::MAX_INHERITANCE);
            }
        }
    }
}
