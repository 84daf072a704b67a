//! Compares a layer's pages with their checksum.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

use caisson_layer::{Layer, LayerError, piece};
use crc32fast::Hasher;

use crate::CHUNK;

const ALTERED_PAGES: LayerError = LayerError::Altered("its pages do not match its checksum");

/// Where a verified layer's pages lie in its file, and their checksum. Whoever has the layer open
/// reads nothing else, and so is not harmed by damage to the rest.
#[derive(Debug, Clone, Copy)]
pub struct PageSum {
    start: u64,
    end: u64,
    checksum: u32,
}

/// Reads the whole file and compares it with its checksum. Gives a checksum of the pages alone.
pub fn verify(layer: &Layer) -> Result<PageSum, LayerError> {
    let (file, mut stored) = (layer.file(), [0; size_of::<u32>()]);
    let (start, end) = (layer.data_offset(), layer.file_size() - stored.len() as u64);
    let (mut all, pages) = (sum(file, 0, start)?, sum(file, start, end)?);
    all.combine(&pages);
    file.read_exact_at(&mut stored, end)?;
    if stored != all.finalize().to_le_bytes() {
        return Err(ALTERED_PAGES);
    }
    Ok(PageSum { start, end, checksum: pages.finalize() })
}

impl PageSum {
    /// Reads the pages in `file`, and checks that they are still those that were verified.
    pub fn verify(&self, file: &File) -> Result<(), LayerError> {
        let found = file.metadata()?.len();
        if found < self.end {
            return Err(LayerError::Truncated { expected: self.end, found });
        }
        let same = sum(file, self.start, self.end)?.finalize() == self.checksum;
        if same { Ok(()) } else { Err(ALTERED_PAGES) }
    }
}

fn sum(file: &File, start: u64, end: u64) -> io::Result<Hasher> {
    let (mut checksum, mut buffer) = (Hasher::new(), vec![0; piece(end - start, CHUNK)]);
    for offset in (start..end).step_by(CHUNK) {
        let chunk = &mut buffer[..piece(end - offset, CHUNK)];
        file.read_exact_at(chunk, offset)?;
        checksum.update(chunk);
    }
    Ok(checksum)
}
