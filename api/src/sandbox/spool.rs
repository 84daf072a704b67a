//! One stream of a command's output, in a file whose size is bounded.
//!
//! The file is a header, then the bytes. It grows while its sandbox's allowance lasts. Then its
//! first `HEAD` bytes stay and the rest becomes a ring, so the start and the end are always there.

use std::fs::{self, File};
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use crate::error::{Code, Error, Result};

/// "Output, version 1". Then come the stream's length and the ring's, as little-endian `u64`s.
const MAGIC: [u8; 8] = *b"CSNOUT01";
const HEADER: u64 = 24;
const HEAD: u64 = 1 << 20;
/// The most that is appended at once. Readers stay this far clear of the writer.
const STEP: u64 = caisson_wire::MAX_BODY as u64;
/// The most that a command's result holds of each stream.
const TEXT: usize = 1 << 20;
const MIN_RING: u64 = TEXT as u64 + STEP;

/// What one sandbox's output may take of the disk.
#[derive(Debug)]
pub(super) struct Allowance {
    used: AtomicU64,
    limit: u64,
}

impl Allowance {
    pub fn new(limit: u64) -> Arc<Self> {
        Arc::new(Self { used: AtomicU64::new(0), limit })
    }

    /// Counts what `folder` holds already.
    pub fn count(&self, folder: &Path) {
        let files = fs::read_dir(folder).into_iter().flatten().flatten();
        let bytes = files.filter_map(|file| file.metadata().ok()).map(|file| file.len());
        self.used.store(bytes.map(|bytes| bytes.saturating_sub(HEADER)).sum(), Ordering::Relaxed);
    }

    /// Whether old output should go, to leave a new command half of the allowance.
    pub fn is_crowded(&self) -> bool {
        self.used.load(Ordering::Relaxed) > self.limit / 2
    }

    pub fn remove(&self, spool: &Path) {
        let bytes = fs::metadata(spool).map_or(0, |file| file.len().saturating_sub(HEADER));
        if fs::remove_file(spool).is_ok() {
            let less = |used: u64| Some(used.saturating_sub(bytes));
            let _ = self.used.fetch_update(Ordering::Relaxed, Ordering::Relaxed, less);
        }
    }
}

/// How long a stream is, and how it lies in its file.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Extent {
    pub length: u64,
    /// The size of the ring; 0 while the file still grows.
    ring: u64,
}

impl Extent {
    /// The part that is no longer kept, once the stream is `more` bytes longer.
    pub fn lost(self, more: u64) -> Range<u64> {
        let oldest =
            if self.ring == 0 { 0 } else { (self.length + more + STEP).saturating_sub(self.ring) };
        HEAD..oldest.max(HEAD)
    }

    /// Where `offset` lies in the file, and how many of `count` bytes follow it there.
    fn locate(self, offset: u64, count: usize) -> (u64, usize) {
        let place = if self.ring == 0 || offset < HEAD {
            offset
        } else {
            HEAD + (offset - HEAD) % self.ring
        };
        let room = if self.ring == 0 { u64::MAX } else { HEAD + self.ring - place };
        (HEADER + place, count.min(room.try_into().unwrap_or(count)))
    }
}

#[derive(Debug)]
pub(super) struct Spool {
    path: PathBuf,
    /// Opened at the first need, as most streams stay empty.
    file: Option<File>,
    extent: Extent,
}

impl Spool {
    /// A stream that has no file yet is empty.
    pub fn open(path: PathBuf) -> Result<Self> {
        let mut spool = Self { path, file: None, extent: Extent::default() };
        spool.refresh()?;
        Ok(spool)
    }

    pub fn extent(&self) -> Extent {
        self.extent
    }

    /// Catches up with the writer.
    pub fn refresh(&mut self) -> Result<()> {
        if self.file.is_none() {
            self.file = match File::options().read(true).write(true).open(&self.path) {
                Err(error) if error.kind() == io::ErrorKind::NotFound => None,
                file => Some(file?),
            };
        }
        let Some(file) = &self.file else { return Ok(()) };
        let mut fields = [[0; 8]; 3];
        file.read_at(fields.as_flattened_mut(), 0)?;
        let [magic, length, ring] = fields;
        if magic != MAGIC && magic != [0; 8] {
            return Err(Error::new(Code::Corrupt, "the stored output is in a newer format"));
        }
        self.extent = Extent { length: u64::from_le_bytes(length), ring: u64::from_le_bytes(ring) };
        Ok(())
    }

    /// Stops the file's growth if `more` bytes would pass the allowance.
    pub fn plan(&mut self, more: u64, allowance: &Allowance) {
        let Extent { length, ring } = self.extent;
        let spent = allowance.used.load(Ordering::Relaxed) + more > allowance.limit;
        if ring == 0 && spent && length >= HEAD + MIN_RING {
            self.extent.ring = length - HEAD;
        }
    }

    /// Adds at most `STEP` bytes. If that fails, it can be tried again.
    pub fn append(&mut self, mut bytes: &[u8], allowance: &Allowance) -> io::Result<()> {
        let file = match &self.file {
            Some(file) => file,
            None => {
                self.path.parent().map_or(Ok(()), fs::create_dir_all)?;
                let file =
                    File::options().read(true).write(true).create_new(true).open(&self.path)?;
                self.file.insert(file)
            }
        };
        let write_header = |Extent { length, ring }| {
            file.write_all_at([MAGIC, length.to_le_bytes(), ring.to_le_bytes()].as_flattened(), 0)
        };
        let mut extent = self.extent;
        if extent.length == HEAD + extent.ring {
            // Readers must know of the ring before it overwrites anything.
            write_header(extent)?;
        }
        while !bytes.is_empty() {
            let (place, count) = extent.locate(extent.length, bytes.len());
            file.write_all_at(&bytes[..count], place)?;
            extent.length += count as u64;
            bytes = &bytes[count..];
        }
        write_header(extent)?;
        if extent.ring == 0 {
            allowance.used.fetch_add(extent.length - self.extent.length, Ordering::Relaxed);
        }
        self.extent = extent;
        Ok(())
    }

    /// Up to `count` bytes from `offset`, or from the first kept byte after it, and their offset.
    pub fn read(&mut self, offset: u64, count: usize) -> Result<(u64, Vec<u8>)> {
        loop {
            self.refresh()?;
            let (extent, lost) = (self.extent, self.extent.lost(0));
            let start = if lost.contains(&offset) { lost.end } else { offset };
            let end =
                if start < lost.start && !lost.is_empty() { lost.start } else { extent.length };
            let available = end.saturating_sub(start).try_into().unwrap_or(count);
            let Some(file) = self.file.as_ref().filter(|_| available > 0) else {
                return Ok((start, Vec::new()));
            };
            let (place, count) = extent.locate(start, count.min(available));
            let mut bytes = vec![0; count];
            file.read_exact_at(&mut bytes, place)?;
            self.refresh()?;
            let lost = self.extent.lost(0);
            if lost.is_empty() || start >= lost.end || start + count as u64 <= lost.start {
                return Ok((start, bytes));
            }
        }
    }

    /// The stream as at most `TEXT` bytes of text, and whether its middle was cut for that.
    pub fn text(&mut self) -> Result<(String, bool)> {
        let length = self.extent.length;
        let head = self.lossy(0, length)?;
        if length <= TEXT as u64 && head.len() <= TEXT {
            return Ok((head, false));
        }
        let tail = self.lossy(length.saturating_sub(TEXT as u64), length)?;
        let head = &head[..head.floor_char_boundary(TEXT / 2)];
        let tail = &tail[tail.ceil_char_boundary(tail.len().saturating_sub(TEXT / 2))..];
        Ok(([head, tail].concat(), true))
    }

    fn lossy(&mut self, mut offset: u64, end: u64) -> Result<String> {
        let mut all = Vec::new();
        let wanted = (end - offset).try_into().unwrap_or(TEXT).min(TEXT);
        while all.len() < wanted {
            let (start, bytes) = self.read(offset, wanted - all.len())?;
            if bytes.is_empty() {
                break;
            }
            offset = start + bytes.len() as u64;
            all.extend(bytes);
        }
        Ok(String::from_utf8_lossy(&all).into_owned())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn byte_at(offset: u64) -> u8 {
        b'a' + u8::try_from(offset % 23).unwrap()
    }

    fn fill(path: &Path, length: u64, limit: u64) -> Spool {
        let (mut spool, allowance) = (Spool::open(path.into()).unwrap(), Allowance::new(limit));
        let all: Vec<_> = (0..length).map(byte_at).collect();
        for piece in all.chunks(300_007) {
            spool.plan(piece.len() as u64, &allowance);
            spool.append(piece, &allowance).unwrap();
        }
        Spool::open(path.into()).unwrap()
    }

    #[test]
    fn past_the_allowance_the_start_and_the_end_are_kept_at_their_offsets() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("out");
        let mut spool = fill(&path, 12 << 20, 4 << 20);
        assert!(fs::metadata(&path).unwrap().len() <= HEADER + (4 << 20));
        let (mut offset, mut kept) = (0, 0);
        while offset < 12 << 20 {
            let (start, bytes) = spool.read(offset, 70_000).unwrap();
            assert!(bytes.iter().zip(start..).all(|(&byte, at)| byte == byte_at(at)));
            (offset, kept) = (start + bytes.len() as u64, kept + bytes.len());
        }
        assert!((2 << 20..4 << 20).contains(&kept), "{kept}");
        let (text, cut) = spool.text().unwrap();
        assert!(cut && text.len() == TEXT);
        assert_eq!(text.as_bytes()[TEXT - 1], byte_at((12 << 20) - 1));
    }

    #[test]
    fn text_of_exactly_the_limit_is_whole() {
        let folder = tempfile::tempdir().unwrap();
        let (text, cut) = fill(&folder.path().join("out"), TEXT as u64, u64::MAX).text().unwrap();
        assert_eq!((text.len(), cut), (TEXT, false));
    }
}
