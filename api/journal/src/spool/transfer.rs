//! Copies a stream to another host's file, a piece at a time, while it is being written.

use std::fs::{self, File};
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::Path;

use caisson_model::Result;
use serde::{Deserialize, Serialize};

use super::extent::{Extent, HEAD, STEP};
use super::state::State;
use super::writer::Spool;
use crate::commands::StoredOutput;

/// Where some bytes lie in a stream that has this length and this ring.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct Piece {
    pub offset: u64,
    pub length: u64,
    ring: u64,
}

impl Spool {
    /// Gives `send` all that the file holds from offset `from` on, and says what the stream then
    /// was. What cannot be read is left out, for the copy's readers to report.
    ///
    /// One append may be under way. Any later one must not overwrite what lies past the last offset
    /// given to `passed`.
    pub fn export(
        &self,
        from: u64,
        passed: impl Fn(u64),
        mut send: impl FnMut(Piece, &[u8]) -> Result<()>,
    ) -> Result<StoredOutput> {
        let state = self.state.lock();
        let (stored, Extent { length, ring }) = (state.stored(), state.extent);
        let frozen = State { file: state.file.clone(), extent: state.extent, ..State::default() };
        // A loss of power can take back what was sent.
        let from = if from > length { 0 } else { from };
        let oldest = from.max(HEAD).max(if ring == 0 { 0 } else { length.saturating_sub(ring) });
        // These are the bytes that the append under way may overwrite.
        let first: Vec<_> = frozen.pieces(oldest..length.min(oldest + STEP)).collect();
        drop(state);
        let head = frozen.pieces(from..length.min(HEAD));
        for (offset, bytes) in head.chain(first).chain(frozen.pieces(oldest + STEP..length)) {
            send(Piece { offset, length, ring }, &bytes)?;
            passed(offset + bytes.len() as u64);
        }
        Ok(stored)
    }
}

impl State {
    fn pieces(&self, mut range: Range<u64>) -> impl Iterator<Item = (u64, Vec<u8>)> {
        std::iter::from_fn(move || {
            let (offset, left) = (range.start, range.end.saturating_sub(range.start));
            let count = usize::try_from(left.min(STEP)).ok().filter(|&count| count > 0)?;
            let bytes = self.bytes(offset, count).ok()?;
            range.start += bytes.len() as u64;
            Some((offset, bytes))
        })
    }
}

impl Piece {
    /// Whether a stream can have `count` bytes here.
    pub fn is_possible(self, count: usize) -> bool {
        Extent::checked(self.length, self.ring).is_some()
            && self.offset.saturating_add(count as u64) <= self.length
    }

    /// Puts the bytes in their place in the stream's file, and does not sync it.
    pub fn write(self, path: &Path, mut bytes: &[u8]) -> io::Result<()> {
        path.parent().map_or(Ok(()), fs::create_dir_all)?;
        let file = File::options().write(true).create(true).truncate(false).open(path)?;
        let Self { mut offset, length, ring } = self;
        let extent = Extent { length, ring };
        while !bytes.is_empty() {
            let (place, count) = extent.locate(offset, bytes.len());
            file.write_all_at(&bytes[..count], place)?;
            (offset, bytes) = (offset + count as u64, &bytes[count..]);
        }
        extent.write(&file)
    }
}
