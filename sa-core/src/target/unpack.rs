//! Unpacks a compressed core into a private, sparse file that has no name.

use crate::memory::PAGE;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::os::unix::fs::{FileExt, FileTypeExt};

const BLOCK: u64 = 1 << 20;
/// What `zstd --long=31` needs, which is the most that the format's own tool writes.
const ZSTD_WINDOW_LOG: u32 = 31;

/// lz4_flex reports an end after each frame, though another may follow.
struct Lz4Frames<R: BufRead>(lz4_flex::frame::FrameDecoder<R>);

impl<R: BufRead> Read for Lz4Frames<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        loop {
            let len = self.0.read(buffer)?;
            if len > 0 || buffer.is_empty() || self.0.get_mut().fill_buf()?.is_empty() {
                return Ok(len);
            }
        }
    }
}

/// An unpacked core.
pub(super) struct Unpacked {
    pub file: File,
    /// Why the stream ended early. What came before is in the file.
    pub broken: Option<io::Error>,
}

/// Unpacks `file` if it is compressed or a pipe, and otherwise returns it as it is.
pub(super) fn unpack(file: File) -> io::Result<Unpacked> {
    let kind = file.metadata()?.file_type();
    if !kind.is_file() && !kind.is_fifo() {
        return Err(io::Error::other("it is not a regular file or a pipe"));
    }
    let mut packed = BufReader::with_capacity(BLOCK as usize / 8, &file);
    let mut stream: Box<dyn Read> = match packed.fill_buf()? {
        [0x1f, 0x8b, ..] => Box::new(flate2::bufread::MultiGzDecoder::new(packed)),
        // pzstd starts with a skippable frame.
        [0x28, 0xb5, 0x2f, 0xfd, ..] | [0x50..=0x5f, 0x2a, 0x4d, 0x18, ..] => {
            let mut decoder = zstd::Decoder::with_buffer(packed)?;
            decoder.window_log_max(ZSTD_WINDOW_LOG)?;
            Box::new(decoder)
        }
        [0x04, 0x22, 0x4d, 0x18, ..] | [0x02, 0x21, 0x4c, 0x18, ..] => {
            Box::new(Lz4Frames(lz4_flex::frame::FrameDecoder::new(packed)))
        }
        [0xfd, b'7', b'z', b'X', b'Z', 0, ..] => Box::new(lzma_rust2::XzReader::new(packed, true)),
        _ if kind.is_file() => return Ok(Unpacked { file, broken: None }),
        _ => Box::new(packed),
    };
    let no_room = |cause: io::Error| {
        io::Error::new(
            cause.kind(),
            format!("cannot unpack it in {} (set TMPDIR to change that): {cause}", std::env::temp_dir().display()),
        )
    };
    let unpacked = tempfile::tempfile().map_err(no_room)?;
    let (mut len, mut block) = (0, Vec::new());
    let broken = loop {
        block.clear();
        let outcome = stream.by_ref().take(BLOCK).read_to_end(&mut block);
        write_sparse(&unpacked, len, &block).map_err(no_room)?;
        let is_other_content = len == 0 && !block.starts_with(goblin::elf::header::ELFMAG);
        len += block.len() as u64;
        if outcome.is_err() || block.is_empty() || is_other_content {
            break outcome.err();
        }
    };
    unpacked.set_len(len).map_err(no_room)?;
    Ok(Unpacked { file: unpacked, broken })
}

/// Writes `bytes` at `offset`, leaving a hole for each page of zeros.
pub(crate) fn write_sparse(file: &File, offset: u64, bytes: &[u8]) -> io::Result<()> {
    const ZEROS: [u8; PAGE as usize] = [0; PAGE as usize];
    let mut run_start = 0;
    for (index, page) in bytes.chunks(ZEROS.len()).enumerate() {
        if page == &ZEROS[..page.len()] {
            let page_start = index * ZEROS.len();
            file.write_all_at(&bytes[run_start..page_start], offset + run_start as u64)?;
            run_start = page_start + page.len();
        }
    }
    file.write_all_at(&bytes[run_start..], offset + run_start as u64)
}
