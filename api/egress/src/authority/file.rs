//! Writes the authority's file in one step, durably, and for this user alone.

use std::fs::{DirBuilder, File};
use std::io::{self, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::Path;

use tempfile::NamedTempFile;

/// A file that another process made meanwhile stays.
pub(super) fn create(dir: &Path, path: &Path, text: &str) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(dir)?;
    match temporary(dir, text)?.persist_noclobber(path) {
        Err(lost) if lost.error.kind() != io::ErrorKind::AlreadyExists => Err(lost.error),
        _ => File::open(dir)?.sync_all(),
    }
}

pub(super) fn replace(dir: &Path, path: &Path, text: &str) -> io::Result<()> {
    temporary(dir, text)?.persist(path)?;
    File::open(dir)?.sync_all()
}

/// It has mode 0600 from its first moment.
fn temporary(dir: &Path, text: &str) -> io::Result<NamedTempFile> {
    let mut file = NamedTempFile::new_in(dir)?;
    file.write_all(text.as_bytes())?;
    file.as_file().sync_all().map(|()| file)
}
