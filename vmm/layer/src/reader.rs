//! Opens and checks one layer. It makes no system call but `fstat` and `pread`, so that it works
//! in the VMM's jail and never moves the file's offset.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

use crc32fast::Hasher;

use crate::format::{
    HEADER_LEN, Header, RUN_LEN, TRAILER_LEN, check_runs, data_offset, decode_runs,
};
use crate::{CHUNK, Kind, LayerError, Run, piece};

const ALTERED_PAGES: LayerError = LayerError::Altered("its pages do not match its checksum");

/// A layer whose structure is sound.
#[derive(Debug)]
pub struct Layer {
    file: File,
    file_size: u64,
    kind: Kind,
    size: u64,
    runs: Vec<Run>,
    attachment: Vec<u8>,
}

/// Where a verified layer's pages lie in its file, and their checksum. Whoever has the layer open
/// reads nothing else, and so is not harmed by damage to the rest.
#[derive(Debug, Clone, Copy)]
pub struct PageSum {
    start: u64,
    end: u64,
    checksum: u32,
}

impl Layer {
    /// Reads and checks everything but the pages, which are left to [`Layer::verify`].
    pub fn open(file: File) -> Result<Self, LayerError> {
        let found = length(&file)?;
        let at_least = |expected| match found < expected {
            true => Err(LayerError::Truncated { expected, found }),
            false => Ok(()),
        };

        let header = Header::decode(&read(&file, 0, piece(found, HEADER_LEN))?)?;
        let data_offset = data_offset(header.runs, header.attachment_len);
        // Before allocating: a short file cannot make its reader hold a large table.
        at_least(data_offset)?;
        let table_len = header.runs * RUN_LEN;
        let index = read(&file, HEADER_LEN as u64, table_len + header.attachment_len)?;
        if crc32fast::hash(&index) != header.index_checksum {
            return Err(LayerError::Altered("its table or attachment does not match its checksum"));
        }
        let (table, attachment) = index.split_at(table_len);
        let runs = decode_runs(table)?;

        let file_size = data_offset + check_runs(&runs, header.size)? + TRAILER_LEN;
        at_least(file_size)?;
        if found > file_size {
            return Err(LayerError::Altered("other bytes follow its end"));
        }
        let Header { kind, size, .. } = header;
        Ok(Self { file, file_size, kind, size, runs, attachment: attachment.to_vec() })
    }

    /// Reads the whole file and compares it with its checksum.
    pub fn verify(&self) -> Result<(), LayerError> {
        self.verify_and_sum().map(drop)
    }

    /// Like [`Layer::verify`], and gives a checksum of the pages alone.
    pub fn verify_and_sum(&self) -> Result<PageSum, LayerError> {
        let (start, end) = (self.data_offset(), self.file_size - TRAILER_LEN);
        let (mut all, pages) = (sum(&self.file, 0, start)?, sum(&self.file, start, end)?);
        all.combine(&pages);
        if read(&self.file, end, 4)? != all.finalize().to_le_bytes() {
            return Err(ALTERED_PAGES);
        }
        Ok(PageSum { start, end, checksum: pages.finalize() })
    }

    /// What the pages belong to.
    pub fn kind(&self) -> Kind {
        self.kind
    }

    /// The bytes of the device, not of the file.
    pub fn size(&self) -> u64 {
        self.size
    }

    /// The bytes of the file.
    pub fn file_size(&self) -> u64 {
        self.file_size
    }

    /// The pages that this layer replaces, ascending.
    pub fn runs(&self) -> &[Run] {
        &self.runs
    }

    /// The bytes that the writer attached.
    pub fn attachment(&self) -> &[u8] {
        &self.attachment
    }

    /// The file, to map or read pages from.
    pub fn file(&self) -> &File {
        &self.file
    }

    pub(crate) fn data_offset(&self) -> u64 {
        data_offset(self.runs.len(), self.attachment.len())
    }
}

impl PageSum {
    /// Reads the pages in `file`, and checks that they are still those that were verified.
    pub fn verify(&self, file: &File) -> Result<(), LayerError> {
        let found = length(file)?;
        if found < self.end {
            return Err(LayerError::Truncated { expected: self.end, found });
        }
        let same = sum(file, self.start, self.end)?.finalize() == self.checksum;
        if same { Ok(()) } else { Err(ALTERED_PAGES) }
    }
}

fn length(file: &File) -> io::Result<u64> {
    Ok(rustix::fs::fstat(file)?.st_size.unsigned_abs())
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

fn read(file: &File, offset: u64, length: usize) -> io::Result<Vec<u8>> {
    let mut bytes = vec![0; length];
    file.read_exact_at(&mut bytes, offset)?;
    Ok(bytes)
}
