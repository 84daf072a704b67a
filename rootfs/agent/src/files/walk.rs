//! Visits everything below a folder, without recursion: no depth can overflow the agent's stack.

use std::fs::{self, Metadata, ReadDir};
use std::io::{self, ErrorKind};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

/// Yields each folder before what it holds. It follows no link below its start, enters no other
/// file system, and passes over what vanishes meanwhile.
pub struct Walk {
    open: Vec<ReadDir>,
    /// The folder that was yielded last, and is entered next.
    pending: Option<PathBuf>,
    device: u64,
}

pub struct Found {
    pub path: PathBuf,
    pub metadata: Metadata,
}

impl Walk {
    pub fn new(start: &Path) -> io::Result<Self> {
        let device = fs::metadata(start)?.dev();
        Ok(Self { open: vec![fs::read_dir(start)?], pending: None, device })
    }

    /// Does not enter the folder that was yielded last.
    pub fn skip_folder(&mut self) {
        self.pending = None;
    }

    fn advance(&mut self) -> io::Result<Option<Found>> {
        if let Some(folder) = self.pending.take() {
            self.open.push(fs::read_dir(folder)?);
        }
        while let Some(folder) = self.open.last_mut() {
            let Some(entry) = folder.next().transpose()? else {
                self.open.pop();
                continue;
            };
            let found = Found { path: entry.path(), metadata: entry.metadata()? };
            if found.metadata.is_dir() && found.metadata.dev() == self.device {
                self.pending = Some(found.path.clone());
            }
            return Ok(Some(found));
        }
        Ok(None)
    }
}

impl Iterator for Walk {
    type Item = io::Result<Found>;

    fn next(&mut self) -> Option<Self::Item> {
        loop {
            match self.advance() {
                Err(error) if has_vanished(&error) => {}
                other => return other.transpose(),
            }
        }
    }
}

/// Whether the error says that a file is no longer where it was seen.
pub fn has_vanished(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory)
}
