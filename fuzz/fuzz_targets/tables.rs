//! HotSpot's exported tables. The input is the whole address space.
#![no_main]

struct Space<'b>(&'b [u8]);

impl vmstructs::Source for Space<'_> {
    fn symbol(&self, name: &str) -> Option<u64> {
        Some(8 * (name.bytes().map(u64::from).sum::<u64>() % 64))
    }

    fn read(&self, address: u64, into: &mut [u8]) -> bool {
        let bytes = self.0.get(address as usize..).and_then(|rest| rest.get(..into.len()));
        bytes.map(|bytes| into.copy_from_slice(bytes)).is_some()
    }
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let Ok(tables) = vmstructs::VmStructs::read(&Space(bytes)) else { return };
    for name in tables.type_names() {
        tables.field(name, "_next");
    }
});
