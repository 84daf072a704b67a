//! Streams a layer out, with no seeking, so that a VMM can send one through a socket.

use std::io::{self, Write};

use crc32fast::Hasher;

use crate::format::{Header, check_runs, data_offset, encode_runs};
use crate::{Kind, LayerError, Run};

/// A layer that is being written. [`Write`] the pages of its stored runs to it, in order and in
/// pieces of any size, then call [`Writer::finish`]. It does not buffer.
#[derive(Debug)]
pub struct Writer<W> {
    out: W,
    checksum: Hasher,
    bytes_left: u64,
}

impl<W: Write> Writer<W> {
    /// Writes everything that precedes the pages. `size` is the device's, in bytes, and `runs`
    /// ascend without overlap.
    pub fn new(
        mut out: W,
        kind: Kind,
        size: u64,
        runs: &[Run],
        attachment: &[u8],
    ) -> Result<Self, LayerError> {
        let attachment_len = attachment.len();
        let mut header = Header { kind, size, runs: runs.len(), attachment_len, index_checksum: 0 };
        header.check_limits()?;
        let bytes_left = check_runs(runs, size)?;

        let mut index = encode_runs(runs);
        index.extend_from_slice(attachment);
        header.index_checksum = crc32fast::hash(&index);
        let mut head = header.encode();
        head.append(&mut index);
        head.resize(crate::piece(data_offset(runs.len(), attachment_len), usize::MAX), 0);

        out.write_all(&head)?;
        let mut checksum = Hasher::new();
        checksum.update(&head);
        Ok(Self { out, checksum, bytes_left })
    }

    /// Writes the checksum, flushes, and gives the stream back.
    pub fn finish(mut self) -> Result<W, LayerError> {
        if self.bytes_left != 0 {
            let fault = format!("{} bytes of its pages were not written", self.bytes_left);
            return Err(LayerError::Invalid(fault));
        }
        self.out.write_all(&self.checksum.finalize().to_le_bytes())?;
        self.out.flush()?;
        Ok(self.out)
    }
}

impl<W: Write> Write for Writer<W> {
    fn write(&mut self, pages: &[u8]) -> io::Result<usize> {
        if pages.len() as u64 > self.bytes_left {
            return Err(LayerError::Invalid("more pages than its runs hold".into()).into());
        }
        let written = self.out.write(pages)?;
        self.checksum.update(&pages[..written]);
        self.bytes_left -= written as u64;
        Ok(written)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.out.flush()
    }
}
