//! Follows a path one name at a time, so that each link's owner is known before it is followed.

use std::ffi::{OsStr, OsString};
use std::fs::{File, Metadata};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use caisson_files::{handle_path, is_kernel_made, look_up, open_folder, open_handle};
use rustix::fs::{AtFlags, Gid, Mode, Uid, chownat, mkdirat, readlinkat};
use rustix::io::Errno;

use super::{MAX_LINKS, Rights};
use crate::fault::Result;

/// Who is to own what root makes.
pub type Owner = Option<(u32, u32)>;

/// A name in an open folder, which need not exist. Whoever uses it must follow no link.
pub struct Place {
    pub folder: File,
    /// `.` for the folder itself.
    pub name: OsString,
    /// Those of the call, less what the links on the way took.
    pub rights: Rights,
}

/// What is done on the way to a place.
#[derive(Clone, Copy)]
pub enum Traversal {
    /// A link at the end is the place itself.
    ToLink,
    /// A link at the end is followed.
    ThroughLink,
    /// That, and missing folders are made.
    MakingFolders(Owner),
}

impl Place {
    pub fn find(path: &Path, rights: &Rights, way: Traversal) -> Result<Self> {
        Self::below(&open_folder("/".as_ref())?, path, rights, way)
    }

    /// Finds `path` as if `root` were `/`.
    pub fn below(root: &File, path: &Path, rights: &Rights, way: Traversal) -> Result<Self> {
        let (mut folder, mut rights) = (root.try_clone()?, rights.clone());
        let (mut left, mut links) = (backwards(path), 0);
        while let Some(name) = left.pop() {
            if name == "." || (name == ".." && is_same(&folder, root)?) {
                continue;
            }
            let is_last = left.is_empty() && name != "..";
            if is_last && matches!(way, Traversal::ToLink) {
                return Ok(Self { folder, name, rights });
            }
            let (handle, metadata) = match (rights.read(|| Ok(look_up(&folder, &name)?))?, way) {
                (Some(found), _) if found.1.is_symlink() || !is_last => found,
                _ if is_last => return Ok(Self { folder, name, rights }),
                (_, Traversal::MakingFolders(owner)) => {
                    make_folder(&folder, &name, &rights, owner)?
                }
                _ => return Err(Errno::NOENT.into()),
            };
            if metadata.is_dir() {
                folder = handle;
                continue;
            }
            if !metadata.is_symlink() {
                return Err(Errno::NOTDIR.into());
            }
            links += 1;
            if links > MAX_LINKS {
                return Err(Errno::LOOP.into());
            }
            rights = rights.behind(name.as_ref(), metadata.uid())?;
            // The text of a link such as `/proc/PID/root` does not say where it leads.
            if rights.is_root() && !is_last && is_kernel_made(&handle)? {
                folder = open_folder(&handle_path(&folder).join(name))?;
                continue;
            }
            let target = rights.read(|| Ok(readlinkat(&handle, "", [])?))?;
            if target.as_bytes().starts_with(b"/") {
                folder = root.try_clone()?;
            }
            left.extend(backwards(OsStr::from_bytes(target.as_bytes()).as_ref()));
        }
        Ok(Self { folder, name: ".".into(), rights })
    }

    /// A handle of what is there.
    pub fn open(&self) -> Result<(File, Metadata)> {
        self.rights.read(|| Ok(open_handle(&self.folder, &self.name)?))
    }
}

/// The names in a path, last first. A last `/` becomes `.`, so that it asks for a folder.
fn backwards(path: &Path) -> Vec<OsString> {
    let names = path.as_os_str().as_bytes().rsplit(|byte| *byte == b'/');
    names.map(|name| OsStr::from_bytes(if name.is_empty() { b"." } else { name }).into()).collect()
}

fn is_same(one: &File, other: &File) -> Result<bool> {
    let (one, other) = (one.metadata()?, other.metadata()?);
    Ok((one.dev(), one.ino()) == (other.dev(), other.ino()))
}

fn make_folder(
    folder: &File,
    name: &OsStr,
    rights: &Rights,
    owner: Owner,
) -> Result<(File, Metadata)> {
    rights.change(|| {
        let is_ours = match mkdirat(folder, name, Mode::from_raw_mode(0o777)) {
            Err(Errno::EXIST) => false,
            made => made.map(|()| true)?,
        };
        let (handle, metadata) = open_handle(folder, name)?;
        if let Some((uid, gid)) = owner.filter(|_| is_ours && rights.is_root() && metadata.is_dir())
        {
            let (uid, gid) = (Uid::from_raw(uid), Gid::from_raw(gid));
            chownat(&handle, "", Some(uid), Some(gid), AtFlags::EMPTY_PATH)?;
        }
        Ok((handle, metadata))
    })
}
