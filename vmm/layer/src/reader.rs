//! Opens and checks one layer. It makes no system call but `fstat` and `pread`, so that it works
//! in the VMM's jail and never moves the file's offset.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

use crate::format::{
    HEADER_LEN, Header, RUN_LEN, TRAILER_LEN, check_runs, data_offset, decode_runs,
};
use crate::{Kind, LayerError, Run, piece};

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

impl Layer {
    /// Reads and checks everything but the pages, which the daemon verifies.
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

    /// Where the first stored page lies in the file.
    pub fn data_offset(&self) -> u64 {
        data_offset(self.runs.len(), self.attachment.len())
    }
}

fn length(file: &File) -> io::Result<u64> {
    Ok(rustix::fs::fstat(file)?.st_size.unsigned_abs())
}

fn read(file: &File, offset: u64, length: usize) -> io::Result<Vec<u8>> {
    let mut bytes = vec![0; length];
    file.read_exact_at(&mut bytes, offset)?;
    Ok(bytes)
}
