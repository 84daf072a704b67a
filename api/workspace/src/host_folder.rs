//! The user's folder. No link in it is ever followed.

use std::ffi::OsStr;
use std::fs::{self, File, Metadata};
use std::io::{self, Read};
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use caisson_files::{WholeFile, handle_path, look_up, open_folder, open_handle, open_regular};
use caisson_model::text::{escape_path, printable};
use caisson_model::{Error, Result};
use caisson_patch::{Blob, Mode};

/// A file or a link, on either side.
pub(crate) struct Content {
    pub blob: Blob,
    /// Its permission bits.
    pub permissions: u32,
}

impl Content {
    pub fn file(content: Vec<u8>, mode: u32) -> Self {
        Self { blob: Blob { mode: Mode::of_file(mode), content }, permissions: mode & 0o777 }
    }

    pub fn link(target: PathBuf) -> Self {
        let content = target.into_os_string().into_vec();
        Self { blob: Blob { mode: Mode::Link, content }, permissions: 0o777 }
    }
}

pub(crate) struct HostFolder {
    /// It has no link in it.
    pub path: PathBuf,
    handle: File,
}

impl HostFolder {
    pub fn open(path: &Path) -> Result<Self> {
        let open = || Ok(Self { path: path.canonicalize()?, handle: open_folder(path)? });
        open().map_err(about(path))
    }

    /// The folder at `path`, if there is one, with only folders on the way.
    pub fn folder(&self, path: &Path) -> io::Result<Option<File>> {
        let mut folder = self.handle.try_clone()?;
        for name in path {
            match look_up(&folder, name)? {
                Some((next, found)) if found.is_dir() => folder = next,
                _ => return Ok(None),
            }
        }
        Ok(Some(folder))
    }

    /// The same, made if it is missing.
    pub fn make_folder(&self, path: &Path) -> io::Result<File> {
        let mut folder = self.handle.try_clone()?;
        for name in path {
            if look_up(&folder, name)?.is_none() {
                fs::create_dir(handle_path(&folder).join(name))?;
            }
            let (next, found) = open_handle(&folder, name)?;
            folder =
                if found.is_dir() { next } else { return Err(io::ErrorKind::NotADirectory.into()) };
        }
        Ok(folder)
    }

    pub fn describe(&self, path: &Path) -> Result<Option<Metadata>> {
        let (parent, name) = split(path);
        let find = || self.folder(parent)?.map_or(Ok(None), |folder| look_up(&folder, name));
        Ok(find().map_err(about(path))?.map(|(_, found)| found))
    }

    /// The file or link at `path`, if that is what is there.
    pub fn read(&self, path: &Path) -> Result<Option<Content>> {
        let (parent, name) = split(path);
        let read = || {
            let Some(folder) = self.folder(parent)? else { return Ok(None) };
            Ok(match look_up(&folder, name)? {
                Some((_, found)) if found.is_symlink() => {
                    Some(Content::link(fs::read_link(handle_path(&folder).join(name))?))
                }
                Some((_, found)) if found.is_file() => {
                    let mut content = Vec::new();
                    WholeFile::new(open_regular(&folder, name)?.0)?.read_to_end(&mut content)?;
                    Some(Content::file(content, found.mode()))
                }
                _ => None,
            })
        };
        read().map_err(about(path))
    }
}

/// A path's folder and its last name.
pub(crate) fn split(path: &Path) -> (&Path, &OsStr) {
    (path.parent().unwrap_or(path), path.file_name().unwrap_or_default())
}

/// The folders above a path, from the nearest, without the top.
pub(crate) fn folders_above(path: &Path) -> impl Iterator<Item = &Path> {
    path.ancestors().skip(1).filter(|above| !above.as_os_str().is_empty())
}

pub(crate) fn shown(path: &Path) -> String {
    printable(&escape_path(path))
}

pub(crate) fn about(path: &Path) -> impl Fn(io::Error) -> Error + '_ {
    move |error| Error::invalid(error).during(shown(path))
}
