//! Visits everything below a folder, without recursion: no depth can overflow the stack.

use std::ffi::OsStr;
use std::fs::{File, Metadata};
use std::io::{self, ErrorKind};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustix::fs::{Dir, Mode, OFlags, openat, readlinkat};
use rustix::io::Errno;

use crate::{MAX_PATH, open_folder, open_handle};

/// Yields each folder before what it holds. It follows no link below its start, enters no other
/// file system, and passes over what vanishes meanwhile.
pub struct Walk {
    open: Vec<(Arc<File>, PathBuf, Dir)>,
    /// The folder that was yielded last, and is entered next.
    pending: Option<Arc<File>>,
    current: PathBuf,
    /// The only file system to enter.
    device: Option<u64>,
    max_path: usize,
}

/// A file that a [`Walk`] came to.
pub struct Found {
    /// The walk's start, and the names from there.
    pub path: PathBuf,
    /// Its description.
    pub metadata: Metadata,
    /// Its own handle.
    pub handle: Arc<File>,
    /// The handle of the folder that holds it.
    pub folder: Arc<File>,
}

impl Found {
    /// Its name in its folder.
    pub fn name(&self) -> &OsStr {
        self.path.file_name().unwrap_or_default()
    }

    /// What it points to, if it is a symbolic link.
    pub fn target(&self) -> io::Result<PathBuf> {
        Ok(std::ffi::OsString::from_vec(readlinkat(&self.handle, "", [])?.into_bytes()).into())
    }
}

impl Walk {
    /// Starts at a path.
    pub fn new(start: &Path) -> io::Result<Self> {
        Self::below(open_folder(start)?, start)
    }

    /// Starts at a handle, whose path is to be `start`.
    pub fn below(folder: File, start: &Path) -> io::Result<Self> {
        let (device, max_path) = (folder.metadata()?.dev(), start.as_os_str().len() + MAX_PATH);
        let current = start.into();
        let mut walk =
            Self { open: Vec::new(), pending: None, current, device: Some(device), max_path };
        walk.enter(folder.into())?;
        Ok(walk)
    }

    /// Enters other file systems too.
    pub fn across_mounts(self) -> Self {
        Self { device: None, ..self }
    }

    /// Does not enter the folder that was yielded last.
    pub fn skip_folder(&mut self) {
        self.pending = None;
    }

    /// The path that was tried last, which an error is about.
    pub fn current(&self) -> &Path {
        &self.current
    }

    fn enter(&mut self, folder: Arc<File>) -> io::Result<()> {
        let flags = OFlags::RDONLY | OFlags::DIRECTORY | OFlags::CLOEXEC;
        let entries = Dir::new(openat(&folder, ".", flags, Mode::empty())?)?;
        self.open.push((folder, self.current.clone(), entries));
        Ok(())
    }

    fn advance(&mut self) -> io::Result<Option<Found>> {
        if let Some(folder) = self.pending.take() {
            self.enter(folder)?;
        }
        while let Some((folder, path, entries)) = self.open.last_mut() {
            let Some(entry) = entries.next().transpose()? else {
                self.open.pop();
                continue;
            };
            let name = OsStr::from_bytes(entry.file_name().to_bytes());
            if name == "." || name == ".." {
                continue;
            }
            self.current = path.join(name);
            if self.current.as_os_str().len() > self.max_path {
                return Err(Errno::NAMETOOLONG.into());
            }
            let (handle, metadata) = open_handle(folder, name)?;
            let (path, handle) = (self.current.clone(), Arc::new(handle));
            if metadata.is_dir() && self.device.is_none_or(|device| device == metadata.dev()) {
                self.pending = Some(handle.clone());
            }
            return Ok(Some(Found { path, metadata, handle, folder: folder.clone() }));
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

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn a_folder_that_becomes_a_link_does_not_lead_the_walk_away() {
        let root = tempfile::tempdir().unwrap();
        let at = |name| root.path().join(name);
        fs::create_dir_all(at("tree/folder/own")).unwrap();
        fs::create_dir_all(at("elsewhere/secret")).unwrap();
        let mut walk = Walk::new(&at("tree")).unwrap();
        assert_eq!(walk.next().unwrap().unwrap().name(), "folder");
        fs::rename(at("tree/folder"), at("moved")).unwrap();
        std::os::unix::fs::symlink(at("elsewhere"), at("tree/folder")).unwrap();
        assert_eq!(walk.next().unwrap().unwrap().name(), "own");
    }
}
