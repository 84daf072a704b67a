//! Writes a file or a folder as a tar, while commands may be changing it.

use std::collections::HashMap;
use std::fs::{self, Metadata};
use std::io::{self, Read, Write};
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};

use tar::{Builder, EntryType, Header};

use super::read::open_regular;
use super::walk::{Walk, has_vanished};
use crate::fault::{About, Result};

/// The most bytes of names kept to find hard links. Later ones are packed as copies.
const MAX_LINK_NAMES: usize = 4 << 20;

pub fn pack(path: &Path, out: impl Write) -> Result {
    let metadata = fs::metadata(path).about(path.display())?;
    let mut packer = Packer { tar: Builder::new(out), linked: HashMap::new(), link_names: 0 };
    if metadata.is_dir() {
        for found in Walk::new(path).about(path.display())? {
            let found = found.about(path.display())?;
            let name = found.path.strip_prefix(path).unwrap_or(&found.path);
            match packer.add(name, &found.path, &found.metadata) {
                Err(error) if has_vanished(&error) => {}
                other => other.about(found.path.display())?,
            }
        }
    } else {
        let name = path.file_name().unwrap_or_default();
        packer.add(name.as_ref(), path, &metadata).about(path.display())?;
    }
    Ok(packer.tar.into_inner()?.flush()?)
}

struct Packer<W: Write> {
    tar: Builder<W>,
    /// The name under which each file with several was packed, by device and inode.
    linked: HashMap<(u64, u64), PathBuf>,
    link_names: usize,
}

impl<W: Write> Packer<W> {
    fn add(&mut self, name: &Path, path: &Path, metadata: &Metadata) -> io::Result<()> {
        let mut header = Header::new_gnu();
        header.set_metadata(metadata);
        header.set_mode(metadata.mode() & 0o7777);
        header.set_mtime(metadata.mtime().try_into().unwrap_or(0));
        let (kind, inode) = (metadata.file_type(), (metadata.dev(), metadata.ino()));
        if kind.is_socket() {
            Ok(())
        } else if kind.is_symlink() {
            self.tar.append_link(&mut header, name, fs::read_link(path)?)
        } else if !kind.is_file() {
            header.set_device_major(rustix::fs::major(metadata.rdev()))?;
            header.set_device_minor(rustix::fs::minor(metadata.rdev()))?;
            self.tar.append_data(&mut header, name, io::empty())
        } else if let Some(first) = self.linked.get(&inode) {
            header.set_entry_type(EntryType::Link);
            header.set_size(0);
            self.tar.append_link(&mut header, name, first)
        } else {
            let (file, _) = open_regular(path)?;
            if metadata.nlink() > 1 && self.link_names < MAX_LINK_NAMES {
                self.link_names += name.as_os_str().len() + size_of::<((u64, u64), PathBuf)>();
                self.linked.insert(inode, name.into());
            }
            // Exactly the size in the header, even if the file shrinks or grows meanwhile.
            let content = file.chain(io::repeat(0)).take(metadata.len());
            self.tar.append_data(&mut header, name, content)
        }
    }
}
