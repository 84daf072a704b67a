//! Reads a file as it was at one moment, while others may write to it.

use std::fs::{File, Metadata};
use std::io::{self, Cursor, ErrorKind, Read};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::time::UNIX_EPOCH;

use crc32fast::Hasher;

/// How much of a file's end is read at once. Most files are shorter.
const TAIL: usize = 256 << 10;
/// How often that is tried before a file is taken for a log that never rests.
const ATTEMPTS: usize = 8;
/// A file's times are coarse, and are set as a write starts. So they may not show a write to a
/// file that changed this few seconds before it was opened.
const SETTLING_SECONDS: u64 = 1;

/// Gives exactly the bytes that a file had when it was opened, or fails with
/// [`ErrorKind::ResourceBusy`] before the last of them. Appending to the file does no harm.
pub struct WholeFile {
    file: File,
    metadata: Metadata,
    is_settled: bool,
    /// How much comes before the tail, how much of that was read, and its checksum.
    body: u64,
    offset: u64,
    sum: Hasher,
    tail: Cursor<Vec<u8>>,
}

impl WholeFile {
    /// Takes a regular file that is open for reading.
    pub fn new(file: File) -> io::Result<Self> {
        for attempt in 0..2 * ATTEMPTS {
            let metadata = file.metadata()?;
            let body = metadata.len().saturating_sub(TAIL as u64);
            let Some(tail) = read_range(&file, body, metadata.len())? else { continue };
            if read_range(&file, body, metadata.len())?.as_ref() == Some(&tail)
                && (attempt >= ATTEMPTS || version(&file.metadata()?) == version(&metadata))
            {
                let now = UNIX_EPOCH.elapsed().unwrap_or_default().as_secs();
                let is_settled = now.abs_diff(metadata.ctime().cast_unsigned()) > SETTLING_SECONDS;
                let (sum, tail) = (Hasher::new(), Cursor::new(tail));
                return Ok(Self { file, metadata, is_settled, body, offset: 0, sum, tail });
            }
        }
        Err(changed())
    }

    /// The file as it was at that moment.
    pub fn metadata(&self) -> &Metadata {
        &self.metadata
    }

    /// Whether the file still starts with all that was read of it.
    fn is_intact(&self) -> io::Result<bool> {
        if self.is_settled && version(&self.file.metadata()?) == version(&self.metadata) {
            return Ok(true);
        }
        let mut sum = Hasher::new();
        for start in (0..self.body).step_by(TAIL) {
            let end = self.body.min(start + TAIL as u64);
            let Some(piece) = read_range(&self.file, start, end)? else { return Ok(false) };
            sum.update(&piece);
        }
        let tail = read_range(&self.file, self.body, self.metadata.len())?;
        Ok(sum.finalize() == self.sum.clone().finalize()
            && tail.as_ref() == Some(self.tail.get_ref()))
    }
}

impl Read for WholeFile {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let left = usize::try_from(self.body - self.offset).unwrap_or(usize::MAX);
        let wanted = left.min(buffer.len());
        if wanted == 0 {
            return self.tail.read(buffer);
        }
        let count = self.file.read_at(&mut buffer[..wanted], self.offset)?;
        self.sum.update(&buffer[..count]);
        if count == 0 || (count == left && !self.is_intact()?) {
            return Err(changed());
        }
        self.offset += count as u64;
        Ok(count)
    }
}

/// At most [`TAIL`] bytes, or nothing if the file ends too soon.
fn read_range(file: &File, start: u64, end: u64) -> io::Result<Option<Vec<u8>>> {
    let mut bytes = vec![0; usize::try_from(end - start).unwrap_or(TAIL)];
    match file.read_exact_at(&mut bytes, start) {
        Err(error) if error.kind() == ErrorKind::UnexpectedEof => Ok(None),
        read => read.map(|()| Some(bytes)),
    }
}

fn version(metadata: &Metadata) -> (u64, i64, i64) {
    (metadata.len(), metadata.ctime(), metadata.ctime_nsec())
}

fn changed() -> io::Error {
    let cause = "the file changed while it was read; try again when nothing writes to it";
    io::Error::new(ErrorKind::ResourceBusy, cause)
}

#[cfg(test)]
mod tests {
    use super::*;

    const LARGE: usize = 3 * TAIL;

    /// Reads `before` bytes of a file of ones, changes the file, and reads on.
    fn read_across(size: usize, before: usize, change: fn(&File)) -> io::Result<Vec<u8>> {
        let file = tempfile::tempfile().unwrap();
        file.write_all_at(&vec![1; size], 0).unwrap();
        let mut whole = WholeFile::new(file.try_clone().unwrap()).unwrap();
        let mut bytes = vec![0; before];
        whole.read_exact(&mut bytes).unwrap();
        change(&file);
        let read = whole.read_to_end(&mut bytes);
        assert!(read.is_ok() || bytes.len() < size);
        read.map(|_| bytes)
    }

    #[test]
    fn a_file_is_read_as_it_was_or_not_to_its_end() {
        let shrink: fn(&File) = |file| file.set_len(5).unwrap();
        let rewrite: fn(&File) = |file| file.write_all_at(&vec![2; 2 * LARGE], 0).unwrap();
        let edit: fn(&File) = |file| file.write_all_at(&vec![2; TAIL], 0).unwrap();
        for (before, change) in [(10, shrink), (10, rewrite), (0, rewrite), (10, edit)] {
            assert_eq!(read_across(100, before, change).unwrap(), [1; 100]);
            let error = read_across(LARGE, before, change).unwrap_err();
            assert_eq!(error.kind(), ErrorKind::ResourceBusy);
        }
    }

    #[test]
    fn a_log_that_grows_is_read_as_it_was() {
        let append = |file: &File| file.write_all_at(b"more", LARGE as u64).unwrap();
        assert!(read_across(LARGE, 10, append).unwrap() == vec![1; LARGE]);
    }
}
