//! Symbols and identities of ELF libraries, from their image in memory or from a file.

mod file;
mod image;

pub use file::{ElfFile, SymbolTable, map_file};
pub use image::Image;

use goblin::container::{Container, Ctx, Endian};
use goblin::elf::note::NT_GNU_BUILD_ID;

/// The only ELF flavour that rsa reads.
pub(crate) const X86_64: Ctx = Ctx { container: Container::Big, le: Endian::Little };

/// One entry of a note segment.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Note<'b> {
    /// The owner's name, without its NUL.
    pub owner: &'b [u8],
    /// The owner's number for this kind of note.
    pub kind: u32,
    /// The content.
    pub data: &'b [u8],
}

impl Note<'_> {
    /// Appends the note as it stands in a file.
    pub fn encode(&self, out: &mut Vec<u8>) {
        for word in [self.owner.len() as u32 + 1, self.data.len() as u32, self.kind] {
            out.extend(word.to_le_bytes());
        }
        out.extend(self.owner);
        out.resize((out.len() + 1).next_multiple_of(4), 0);
        out.extend(self.data);
        out.resize(out.len().next_multiple_of(4), 0);
    }
}

/// The notes of a segment, as far as they are whole. goblin's iterator needs a whole parsed file.
pub fn notes(mut bytes: &[u8]) -> impl Iterator<Item = Note<'_>> {
    std::iter::from_fn(move || {
        let (header, rest) = bytes.split_first_chunk::<12>()?;
        let [owner_len, data_len, kind]: [u32; 3] = bytemuck::cast(*header);
        let (owner, rest) = rest.split_at_checked((owner_len as usize).next_multiple_of(4))?;
        let data = rest.get(..data_len as usize)?;
        bytes = rest.get(data.len().next_multiple_of(4)..).unwrap_or_default();
        Some(Note { owner: c_name(owner), kind, data })
    })
}

fn build_id_in(segment: &[u8]) -> Option<String> {
    let note = notes(segment).find(|note| note.owner == b"GNU" && note.kind == NT_GNU_BUILD_ID)?;
    Some(note.data.iter().map(|byte| format!("{byte:02x}")).collect())
}

/// The bytes before the first NUL.
pub(crate) fn c_name(bytes: &[u8]) -> &[u8] {
    &bytes[..memchr::memchr(0, bytes).unwrap_or(bytes.len())]
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    proptest! {
        #![proptest_config(crate::seeded())]
        #[test]
        fn notes_survive_encoding_and_any_cut(owner in "[A-Z]{0,9}", kind: u32, data: Vec<u8>, cut: prop::sample::Index) {
            let note = Note { owner: owner.as_bytes(), kind, data: &data };
            let mut bytes = Vec::new();
            note.encode(&mut bytes);
            note.encode(&mut bytes);
            prop_assert_eq!(notes(&bytes).collect::<Vec<_>>(), [note, note]);
            prop_assert!(notes(&bytes[..cut.index(bytes.len())]).all(|read| read == note));
        }
    }
}
