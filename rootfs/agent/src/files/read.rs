//! Reading files and listing folders.

use std::fs::{self, File, Metadata};
use std::io::{self, ErrorKind, Read, Write};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::Path;

use caisson_agent_protocol::{Entry, Reply};

use super::text;
use super::walk::{Walk, has_vanished};
use crate::fault::{About, Result};
use crate::link::Link;

/// The most that the agent reads of a file for its own use, such as `/etc/passwd`.
const MAX_SMALL_FILE: u64 = 4 << 20;
/// A frame of entries is sent once it is about this long.
const BATCH_BYTES: usize = 64 << 10;
const BYTES_PER_ENTRY: usize = 160;

pub fn read(path: &Path, link: &Link) -> Result {
    let (mut file, metadata) = open_regular(path).about(path.display())?;
    link.send(&Reply::Entries(vec![entry(path, path, &metadata)]))?;
    let mut download = link.download();
    io::copy(&mut file, &mut download).about(path.display())?;
    Ok(download.flush()?)
}

pub fn read_small(path: &Path) -> io::Result<Vec<u8>> {
    let (file, metadata) = open_regular(path)?;
    let size = metadata.len().min(MAX_SMALL_FILE);
    let mut bytes = Vec::with_capacity(size.try_into().unwrap_or_default());
    file.take(size).read_to_end(&mut bytes)?;
    Ok(bytes)
}

/// Opens a file for reading, and refuses at once a pipe or a device, which might never end.
pub fn open_regular(path: &Path) -> io::Result<(File, Metadata)> {
    let flags = libc::O_NONBLOCK | libc::O_NOCTTY;
    let file = File::options().read(true).custom_flags(flags).open(path)?;
    let metadata = file.metadata()?;
    require_regular(&metadata)?;
    Ok((file, metadata))
}

pub fn require_regular(metadata: &Metadata) -> io::Result<()> {
    let cause = match metadata.file_type() {
        kind if kind.is_file() => return Ok(()),
        kind if kind.is_dir() => "this is a folder, not a file",
        _ => "this is a device, a pipe or a socket, not a regular file",
    };
    Err(io::Error::new(ErrorKind::InvalidInput, cause))
}

pub fn stat(path: &Path) -> Result<Entry> {
    Ok(entry(path, path, &fs::symlink_metadata(path).about(path.display())?))
}

pub fn list(path: &Path, link: &Link) -> Result {
    let entries = fs::read_dir(path).about(path.display())?.map(|item| {
        let item = item?;
        Ok(entry(item.file_name().as_ref(), &item.path(), &item.metadata()?))
    });
    send_entries(entries, link).about(path.display())
}

/// Lists everything below `root`, with paths as if that were `/`.
pub fn manifest(root: &Path, link: &Link) -> Result {
    let entries = Walk::new(root)?.map(|found| {
        let found = found?;
        let name = Path::new("/").join(found.path.strip_prefix(root).unwrap_or(&found.path));
        Ok(entry(&name, &found.path, &found.metadata))
    });
    send_entries(entries, link).about("cannot list the disk")
}

fn send_entries(entries: impl Iterator<Item = io::Result<Entry>>, link: &Link) -> io::Result<()> {
    let (mut batch, mut bytes) = (Vec::new(), 0);
    for entry in entries.filter(|entry| !entry.as_ref().is_err_and(has_vanished)) {
        let entry = entry?;
        bytes += BYTES_PER_ENTRY + entry.path.len() + entry.target.as_ref().map_or(0, String::len);
        batch.push(entry);
        if bytes >= BATCH_BYTES {
            link.send(&Reply::Entries(std::mem::take(&mut batch)))?;
            bytes = 0;
        }
    }
    if batch.is_empty() { Ok(()) } else { link.send(&Reply::Entries(batch)) }
}

fn entry(name: &Path, path: &Path, metadata: &Metadata) -> Entry {
    let nanoseconds =
        |seconds: i64, rest| seconds.saturating_mul(1_000_000_000).saturating_add(rest);
    let target = metadata.is_symlink().then(|| fs::read_link(path).ok()).flatten();
    Entry {
        path: text(name),
        mode: metadata.mode(),
        uid: metadata.uid(),
        gid: metadata.gid(),
        size: metadata.len(),
        inode: metadata.ino(),
        mtime_ns: nanoseconds(metadata.mtime(), metadata.mtime_nsec()),
        ctime_ns: nanoseconds(metadata.ctime(), metadata.ctime_nsec()),
        target: target.as_deref().map(text),
    }
}
