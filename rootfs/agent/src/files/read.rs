//! Reading files, and listing and packing folders.

use std::ffi::OsStr;
use std::fs::{File, Metadata};
use std::io::{self, BufWriter, Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::Path;

use caisson_agent_protocol::{Entry, Reply, escape_path};
use caisson_files::{
    PackError, Walk, WholeFile, is_kernel_made, open_folder, open_regular, require_regular,
};

use super::Rights;
use super::metadata::metadata_of;
use super::place::{Place, Traversal};
use crate::fault::{About, Result};
use crate::link::{Download, Link};

/// The most that the agent reads of a file for its own use, such as `/etc/passwd`.
const MAX_SMALL_FILE: u64 = 4 << 20;
/// A frame of entries is sent once it is about this long. Even at six bytes of JSON for each of
/// these, and with the longest path and target after them, that is far below a frame's limit.
const BATCH_BYTES: usize = 64 << 10;
const BYTES_PER_ENTRY: usize = 160;

pub fn read(path: &Path, rights: &Rights, link: &Link) -> Result {
    let read = || {
        let Place { folder, name, rights } = Place::find(path, rights, Traversal::ThroughLink)?;
        // Some of the kernel's files ask who reads them, and not only who opened them.
        rights.read(|| {
            let (mut file, metadata) = open_regular(&folder, &name)?;
            link.send(&Reply::Entries(vec![entry(path, &file, &metadata)]))?;
            download(link, |out| {
                match is_kernel_made(&file)? {
                    true => io::copy(&mut file, out)?,
                    false => io::copy(&mut WholeFile::new(file)?, out)?,
                };
                Ok(())
            })
        })
    };
    read().about(path.display())
}

pub fn pack(path: &Path, rights: &Rights, link: &Link) -> Result {
    let place = Place::find(path, rights, Traversal::ThroughLink).about(path.display())?;
    let pack = |out: &mut BufWriter<_>| {
        caisson_files::pack(&place.folder, &place.name, out, |_, _| {}).or_else(|failed| {
            let PackError { member, cause } = failed;
            Err(cause).about(path.join(member).components().as_path().display())
        })
    };
    place.rights.read(|| download(link, pack))
}

/// Sends what `write` writes. If that fails, what is still buffered is dropped.
pub fn download<'a>(
    link: &'a Link,
    write: impl FnOnce(&mut BufWriter<Download<'a>>) -> Result,
) -> Result {
    let mut out = link.download();
    let written = write(&mut out).and_then(|()| Ok(out.flush()?));
    drop(out.into_parts());
    written
}

pub fn read_small(path: &Path) -> io::Result<Vec<u8>> {
    let flags = libc::O_NONBLOCK | libc::O_NOCTTY;
    let file = File::options().read(true).custom_flags(flags).open(path)?;
    let metadata = file.metadata()?;
    require_regular(&metadata)?;
    let size = metadata.len().min(MAX_SMALL_FILE);
    let mut bytes = Vec::with_capacity(size.try_into().unwrap_or_default());
    file.take(size).read_to_end(&mut bytes)?;
    Ok(bytes)
}

pub fn stat(path: &Path, rights: &Rights) -> Result<Entry> {
    let describe = |place: Place| {
        let (handle, metadata) = place.open()?;
        place.rights.read(|| Ok(with_metadata(path, &handle, &metadata)))
    };
    Place::find(path, rights, Traversal::ToLink).and_then(describe).about(path.display())
}

pub fn list(path: &Path, rights: &Rights, link: &Link) -> Result {
    let list = |Place { folder, rights, .. }| {
        Rights::read(&rights, || send_entries(Walk::below(folder, "".as_ref())?, false, link))
    };
    Place::find(&path.join("."), rights, Traversal::ThroughLink)
        .and_then(list)
        .about(path.display())
}

/// Lists everything below `root`, with paths as if that were `/`.
pub fn manifest(root: &Path, link: &Link) -> Result {
    let walk = Walk::below(open_folder(root)?, "/".as_ref())?;
    send_entries(walk, true, link).about("cannot list the disk")
}

fn send_entries(mut walk: Walk, recursive: bool, link: &Link) -> Result {
    let (mut batch, describe) = (Batch::new(link), if recursive { entry } else { with_metadata });
    while let Some(found) = walk.next().transpose()? {
        if !recursive {
            walk.skip_folder();
        }
        batch.add(describe(&found.path, &found.handle, &found.metadata))?;
    }
    batch.finish()
}

/// Entries that wait until they fill a frame.
pub(super) struct Batch<'a> {
    link: &'a Link,
    entries: Vec<Entry>,
    bytes: usize,
}

impl<'a> Batch<'a> {
    pub fn new(link: &'a Link) -> Self {
        Self { link, entries: Vec::new(), bytes: 0 }
    }

    pub fn add(&mut self, entry: Entry) -> Result {
        self.bytes += BYTES_PER_ENTRY + entry.text_bytes();
        self.entries.push(entry);
        if self.bytes >= BATCH_BYTES {
            std::mem::replace(self, Self::new(self.link)).finish()?;
        }
        Ok(())
    }

    pub fn finish(self) -> Result {
        if !self.entries.is_empty() {
            self.link.send(&Reply::Entries(self.entries))?;
        }
        Ok(())
    }
}

fn with_metadata(name: &Path, handle: &File, metadata: &Metadata) -> Entry {
    let entry = entry(name, handle, metadata);
    if metadata.is_symlink() { entry } else { Entry { metadata: metadata_of(handle), ..entry } }
}

pub(super) fn entry(name: &Path, handle: &File, metadata: &Metadata) -> Entry {
    let nanoseconds =
        |seconds: i64, rest| seconds.saturating_mul(1_000_000_000).saturating_add(rest);
    let target = metadata.is_symlink().then(|| rustix::fs::readlinkat(handle, "", []).ok());
    Entry {
        path: escape_path(name),
        mode: metadata.mode(),
        uid: metadata.uid(),
        gid: metadata.gid(),
        size: metadata.len(),
        inode: metadata.ino(),
        mtime_ns: nanoseconds(metadata.mtime(), metadata.mtime_nsec()),
        ctime_ns: nanoseconds(metadata.ctime(), metadata.ctime_nsec()),
        target: target.flatten().map(|it| escape_path(OsStr::from_bytes(it.as_bytes()).as_ref())),
        ..Entry::default()
    }
}
