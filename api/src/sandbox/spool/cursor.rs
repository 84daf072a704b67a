//! Reads a stream, and checks each block before it gives any of it.

use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use super::{BLOCK, Extent, Spool, State, damaged, extend};
use crate::error::{Code, Error, Result};

/// The most that is read at once for a checksum.
const PIECE: usize = 64 << 10;
/// How many blocks [`Spool::check`] looks at.
const CHECKED_AHEAD: usize = 16;

/// One reader of a stream.
pub(in crate::sandbox) struct Cursor {
    spool: Arc<Spool>,
    checked: Checked,
}

/// The start of one block, which was found to have this checksum.
#[derive(Default)]
pub(super) struct Checked {
    range: Range<u64>,
    sum: u32,
}

impl Cursor {
    pub fn new(spool: Arc<Spool>) -> Self {
        Self { spool, checked: Checked::default() }
    }

    /// Up to `count` bytes from `offset`, or from the first kept byte after it, and their offset.
    pub fn read(&mut self, offset: u64, count: usize) -> Result<(u64, Vec<u8>)> {
        self.spool.state.lock().read(&mut self.checked, offset, count)
    }
}

impl Spool {
    /// Looks for damage from `offset` on, while an answer's status can still tell of it.
    pub fn check(&self, mut offset: u64) -> Result<()> {
        for _ in 0..CHECKED_AHEAD {
            let (start, bytes) = self.state.lock().read(&mut Checked::default(), offset, 1)?;
            if bytes.is_empty() {
                break;
            }
            offset = (start / BLOCK + 1) * BLOCK;
        }
        Ok(())
    }
}

impl State {
    pub(super) fn read(
        &self,
        checked: &mut Checked,
        offset: u64,
        count: usize,
    ) -> Result<(u64, Vec<u8>)> {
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
    pub(super) fn sum(&self, mut sum: u32, Range { mut start, end }: Range<u64>) -> Result<u32> {
        while start < end {
            let bytes = self.bytes(start, PIECE.min((end - start).try_into().unwrap_or(PIECE)))?;
            (sum, start) = (extend(sum, &bytes), start + bytes.len() as u64);
        }
        Ok(sum)
    }

    /// Unchecked bytes from `offset`: `count`, or as many as come before the ring wraps.
    pub(super) fn bytes(&self, offset: u64, count: usize) -> Result<Vec<u8>> {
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
