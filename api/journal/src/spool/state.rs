//! What is known of a stream, and checked reads of its file.

use std::collections::BTreeMap;
use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use caisson_model::{Code, Error, Result};

use super::extent::{Extent, STEP};
use crate::commands::StoredOutput;

/// The bytes under one checksum. As it is no more than `STEP`, a block that is kept in part is
/// still whole in the ring, and can be checked.
pub const BLOCK: u64 = STEP;
/// The most that is read at once for a checksum.
const PIECE: usize = 64 << 10;

#[derive(Debug, Default)]
pub struct State {
    /// Made at the first need, as most streams stay empty.
    pub file: Option<Arc<File>>,
    /// Read in place of the file.
    pub copy: Option<Vec<u8>>,
    pub extent: Extent,
    pub sums: BTreeMap<u64, u32>,
    /// How much is known to survive a loss of power.
    pub synced: u64,
    pub sealed: bool,
    /// Another process may still write to it.
    pub foreign: bool,
}

/// The start of one block, which was found to have this checksum.
#[derive(Default)]
pub struct Checked {
    range: Range<u64>,
    sum: u32,
}

impl State {
    /// Counts bytes that are in the file.
    pub fn add(&mut self, mut bytes: &[u8]) {
        while !bytes.is_empty() {
            let (block, within) = (self.extent.length / BLOCK, self.extent.length % BLOCK);
            let room = usize::try_from(BLOCK - within).unwrap_or(usize::MAX);
            let (piece, rest) = bytes.split_at(bytes.len().min(room));
            if let Some(sum) = if within == 0 { Some(0) } else { self.sums.get(&block).copied() } {
                self.sums.insert(block, extend(sum, piece));
            }
            self.extent.length += piece.len() as u64;
            bytes = rest;
        }
        let lost = self.extent.lost(0);
        while let Some((&block, _)) = self.sums.range(lost.start / BLOCK..lost.end / BLOCK).next() {
            self.sums.remove(&block);
        }
    }

    /// Takes in what was written after the database was last told. That has no checksum.
    pub fn catch_up(&mut self, written: Extent) {
        if written.length > self.extent.length {
            self.sums.remove(&(self.extent.length / BLOCK));
            self.extent = written;
        }
    }

    pub fn stored(&self) -> StoredOutput {
        StoredOutput {
            length: self.extent.length,
            ring: self.extent.ring,
            sums: self.sums.clone(),
            copy: self.copy.as_ref().map(|copy| BASE64_STANDARD.encode(copy)),
            sealed: self.sealed,
        }
    }

    pub fn read(&self, checked: &mut Checked, offset: u64, count: usize) -> Result<(u64, Vec<u8>)> {
        let lost = self.extent.lost(0);
        let start = if lost.contains(&offset) { lost.end } else { offset };
        if start >= self.extent.length {
            return Ok((start, Vec::new()));
        }
        let (block, first) = (start / BLOCK, start / BLOCK * BLOCK);
        let end = self.extent.length.min(first + BLOCK);
        if checked.range.start != first {
            *checked = Checked { range: first..first, sum: 0 };
        }
        if checked.range.end < end {
            self.check_size()?;
            if let Some(&expected) = self.sums.get(&block) {
                if self.sum(checked.sum, checked.range.end..end)? != expected {
                    return Err(damaged("was altered"));
                }
                checked.sum = expected;
            }
            checked.range.end = end;
        }
        let bytes = self.bytes(start, count.min((end - start).try_into().unwrap_or(count)))?;
        let now = self.file.as_deref().filter(|_| self.foreign).and_then(Extent::read);
        if now.is_some_and(|now| now.lost(0).contains(&start)) {
            return Err(Error::new(Code::Gone, "the output was overwritten while it was read"));
        }
        Ok((start, bytes))
    }

    /// Goes on from the checksum `sum` over a range of the stream.
    pub fn sum(&self, mut sum: u32, Range { mut start, end }: Range<u64>) -> Result<u32> {
        while start < end {
            let bytes = self.bytes(start, PIECE.min((end - start).try_into().unwrap_or(PIECE)))?;
            (sum, start) = (extend(sum, &bytes), start + bytes.len() as u64);
        }
        Ok(sum)
    }

    /// Unchecked bytes from `offset`: `count`, or as many as come before the ring wraps.
    pub fn bytes(&self, offset: u64, count: usize) -> Result<Vec<u8>> {
        if let Some(copy) = &self.copy {
            let bytes = usize::try_from(offset).ok().and_then(|at| copy.get(at..at + count));
            return bytes.map(Vec::from).ok_or_else(|| damaged("is cut"));
        }
        let Some(file) = &self.file else {
            let message = "the command's output is gone: it was removed to keep within \
                           limits.output_mib, or its file is missing from the data folder";
            return Err(Error::new(Code::Gone, message));
        };
        let (place, count) = self.extent.locate(offset, count);
        let mut bytes = vec![0; count];
        let read = file.read_exact_at(&mut bytes, place);
        read.map(|()| bytes).map_err(|error| damaged(&format!("cannot be read ({error})")))
    }

    fn check_size(&self) -> Result<()> {
        match self.file.as_ref().filter(|_| self.copy.is_none()) {
            Some(file) if file.metadata()?.len() < self.extent.file_size() => {
                Err(damaged("is cut"))
            }
            _ => Ok(()),
        }
    }
}

impl From<StoredOutput> for State {
    fn from(StoredOutput { length, ring, sums, copy, sealed }: StoredOutput) -> Self {
        let copy = copy.and_then(|copy| BASE64_STANDARD.decode(copy).ok());
        let extent = Extent { length, ring };
        Self { file: None, copy, extent, sums, synced: length, sealed, foreign: false }
    }
}

/// The CRC-32 of some bytes whose own is `sum`, followed by `bytes`.
fn extend(sum: u32, bytes: &[u8]) -> u32 {
    let mut hasher = crc32fast::Hasher::new_with_initial(sum);
    hasher.update(bytes);
    hasher.finalize()
}

pub fn damaged(how: &str) -> Error {
    let message = format!("the command's stored output {how}; restore output/ in the data folder");
    Error::new(Code::Corrupt, message)
}
