//! How a stream lies in its file.
//!
//! The file is a header, then the bytes. It grows while its sandbox's allowance lasts. Then its
//! first `HEAD` bytes stay and the rest becomes a ring, so the start and the end are always there.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;

/// "Output, version 1". Then come the stream's length and the ring's, as little-endian `u64`s.
const MAGIC: [u8; 8] = *b"CSNOUT01";
pub const HEADER: u64 = 24;
pub const HEAD: u64 = 1 << 20;
/// The most that is appended at once. Readers stay this far clear of the writer.
pub const STEP: u64 = caisson_wire::MAX_BODY as u64;
pub const MIN_RING: u64 = HEAD + STEP;
/// More than any stream, and so little that no sum of offsets overflows.
const MAX_LENGTH: u64 = 1 << 60;

#[derive(Debug, Clone, Copy, Default)]
pub struct Extent {
    pub length: u64,
    /// The size of the ring; 0 while the file still grows.
    pub(super) ring: u64,
}

impl Extent {
    /// What a file's header says, unless it is damaged.
    pub(super) fn read(file: &File) -> Option<Self> {
        let mut fields = [[0; 8]; 3];
        file.read_exact_at(fields.as_flattened_mut(), 0).ok()?;
        let [magic, length, ring] = fields;
        let (length, ring) = (u64::from_le_bytes(length), u64::from_le_bytes(ring));
        Self::checked(length, ring).filter(|_| magic == MAGIC)
    }

    pub(super) fn checked(length: u64, ring: u64) -> Option<Self> {
        let fits = ring == 0 || (MIN_RING..=length.saturating_sub(HEAD)).contains(&ring);
        (length < MAX_LENGTH && fits).then_some(Self { length, ring })
    }

    pub(super) fn write(self, file: &File) -> io::Result<()> {
        let fields = [MAGIC, self.length.to_le_bytes(), self.ring.to_le_bytes()];
        file.write_all_at(fields.as_flattened(), 0)
    }

    /// The part that is no longer kept, once the stream is `more` bytes longer.
    pub fn lost(self, more: u64) -> Range<u64> {
        let oldest =
            if self.ring == 0 { 0 } else { (self.length + more + STEP).saturating_sub(self.ring) };
        HEAD..oldest.max(HEAD)
    }

    /// Where `offset` lies in the file, and how many of `count` bytes follow it there.
    pub(super) fn locate(self, offset: u64, count: usize) -> (u64, usize) {
        let place = if self.ring == 0 || offset < HEAD {
            offset
        } else {
            HEAD + (offset - HEAD) % self.ring
        };
        let room = if self.ring == 0 { u64::MAX } else { HEAD + self.ring - place };
        (HEADER + place, count.min(room.try_into().unwrap_or(count)))
    }

    pub(super) fn file_size(self) -> u64 {
        HEADER + if self.ring == 0 { self.length } else { HEAD + self.ring }
    }
}
