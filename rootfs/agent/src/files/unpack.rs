//! Merges an uploaded tar into a folder that commands may be using. Each file is replaced at once.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::fs::{self, File, Metadata, Permissions};
use std::io::{self, Read, Write};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use caisson_agent_protocol::CHUNK;
use caisson_files::archive::{self, Member, malformed, relative};
use caisson_files::{Draft, handle_path, look_up, open_handle, replace};
use rustix::fs::{AtFlags, FileType, Mode, Timespec, futimens, linkat, mkdirat, mknodat};
use rustix::fs::{Gid, Uid, chownat, statat, symlinkat, unlinkat, utimensat};
use rustix::io::Errno;
use tar::EntryType;

use super::Rights;
use super::change::{ids, only_mtime};
use super::layer::decompress;
use super::place::{Owner, Place, Traversal};
use crate::fault::{About, Fault, Result};

/// The window of a copy: 8 MiB, which is all that `zstd -19` needs.
const WINDOW_LOG: u32 = 23;

/// Unpacks a tar into a folder, which is made if it is missing. With root's rights, `owner` gets what
/// is made, and the folder too if that is empty.
pub fn unpack(folder: &Path, source: impl Read, owner: Option<&str>, rights: &Rights) -> Result {
    let owner = ids(owner)?;
    let root = Place::find(&folder.join("."), rights, Traversal::MakingFolders(owner));
    let root = root.about(folder.display())?;
    // An empty `/tmp` is everyone's.
    let is_shared = root.folder.metadata()?.mode() & Mode::SVTX.bits() != 0;
    if owner.is_some() && !is_shared && fs::read_dir(handle_path(&root.folder))?.next().is_none() {
        give(&root.folder, "".as_ref(), owner, &root.rights)?;
    }
    let (listed, buffer) = (HashSet::new(), vec![0; CHUNK]);
    let mut unpacker = Unpacker { root, owner, listed, current: None, buffer };
    let end = archive::read(decompress(source, WINDOW_LOG)?, |member, content| {
        unpacker.add(member, content).about(member.path.display())
    });
    let left = unpacker.current.map_or(Ok(()), Folder::leave);
    end?.require()?;
    left
}

struct Unpacker {
    root: Place,
    owner: Owner,
    /// The inodes of the folders that got their mode and time from this archive.
    listed: HashSet<u64>,
    /// The folder of the last member, where the next most likely is too.
    current: Option<Folder>,
    buffer: Vec<u8>,
}

struct Folder {
    name: PathBuf,
    place: Place,
    /// The mode and time to give it back when its members are in.
    before: Option<Metadata>,
}

impl Unpacker {
    fn add(&mut self, member: &Member, content: &mut dyn Read) -> Result {
        let path = relative(&member.path)?;
        let Some((parent, name)) = path.parent().zip(path.file_name()) else { return Ok(()) };
        let current = match self.current.take() {
            Some(current) if current.name == parent => current,
            other => other.map_or(Ok(()), Folder::leave).and_then(|()| self.enter(parent))?,
        };
        let added = self.create(&current.place, name, member, content);
        self.current = Some(current);
        added
    }

    fn find(&self, path: &Path, way: Traversal) -> Result<Place> {
        Place::below(&self.root.folder, path, &self.root.rights, way)
    }

    fn enter(&self, name: &Path) -> Result<Folder> {
        let place = self.find(&name.join("."), Traversal::MakingFolders(self.owner))?;
        let metadata = place.folder.metadata()?;
        let is_listed = self.listed.contains(&metadata.ino());
        let before = (is_listed && place.rights.covers(metadata.uid())).then_some(metadata);
        if let Some(before) = before.as_ref().filter(|before| is_closed(before)) {
            place.rights.change(|| set_mode(&place.folder, before.mode() | 0o700))?;
        }
        Ok(Folder { name: name.into(), place, before })
    }

    fn create(
        &mut self,
        Place { folder, rights, .. }: &Place,
        name: &OsStr,
        member: &Member,
        content: &mut dyn Read,
    ) -> Result {
        // A copy belongs to whoever makes it, so its set-id bits would mean something else.
        let (mode, times) = (member.mode & 0o1777, only_mtime(member.mtime));
        let set_time = || Ok(utimensat(folder, name, &times, AtFlags::SYMLINK_NOFOLLOW)?);
        let owner = self.owner;
        let node = |kind| {
            replace(folder, name, |at| mknodat(folder, at, kind, Mode::empty(), member.device))?;
            give(folder, name, owner, rights)?;
            set_mode(&open_handle(folder, name)?.0, mode).and_then(|()| set_time())
        };
        match member.kind {
            EntryType::Directory => rights.change(|| {
                let is_new = look_up(folder, name)?.is_none_or(|(_, old)| !old.is_dir());
                let Some((handle, metadata)) = make_folder(folder, name)? else { return Ok(()) };
                give(&handle, "".as_ref(), owner.filter(|_| is_new), rights)?;
                if !rights.covers(metadata.uid()) {
                    return Ok(());
                }
                self.listed.insert(metadata.ino());
                set_mode(&handle, mode).and_then(|()| set_time())
            }),
            EntryType::Regular | EntryType::Continuous | EntryType::GNUSparse => {
                let draft = rights.change(|| Ok(Draft::new(folder, 0o600)?))?;
                self.fill(draft.file(), member.size, content)?;
                give(draft.file(), "".as_ref(), owner, rights)?;
                draft.file().set_permissions(Permissions::from_mode(mode))?;
                futimens(draft.file(), &times)?;
                rights.change(|| Ok(draft.publish_by_rename(name)?))
            }
            EntryType::Symlink => rights.change(|| {
                replace(folder, name, |at| symlinkat(&member.target, folder, at))?;
                give(folder, name, owner, rights)?;
                set_time()
            }),
            EntryType::Link => {
                let first = self.find(&relative(&member.target)?, Traversal::ToLink)?;
                let link =
                    |at: &str| linkat(&first.folder, &first.name, folder, at, AtFlags::empty());
                let rights = rights.clone().shared_with(first.rights.clone());
                rights.change(|| Ok(replace(folder, name, link)?))
            }
            EntryType::Char => rights.change(|| node(FileType::CharacterDevice)),
            EntryType::Block => rights.change(|| node(FileType::BlockDevice)),
            EntryType::Fifo => rights.change(|| node(FileType::Fifo)),
            _ => Err(malformed("this member is of an unknown type").into()),
        }
    }

    fn fill(&mut self, mut file: &File, mut left: u64, content: &mut dyn Read) -> io::Result<()> {
        while left > 0 {
            let piece = &mut self.buffer[..usize::try_from(left).unwrap_or(CHUNK).min(CHUNK)];
            content.read_exact(piece)?;
            file.write_all(piece)?;
            left -= piece.len() as u64;
        }
        Ok(())
    }
}

impl Folder {
    fn leave(self) -> Result {
        let (Place { folder, rights, .. }, Some(before)) = (self.place, self.before) else {
            return Ok(());
        };
        let mtime = Timespec { tv_sec: before.mtime(), tv_nsec: before.mtime_nsec() };
        rights.change(|| {
            utimensat(&folder, ".", &only_mtime(mtime), AtFlags::empty())?;
            if is_closed(&before) { set_mode(&folder, before.mode()) } else { Ok(()) }
        })
    }
}

/// Gives away the file `name` of `folder`, or with no name the handle's own. Only root's rights do.
fn give(folder: &File, name: &OsStr, owner: Owner, rights: &Rights) -> Result {
    if let Some((uid, gid)) = owner.filter(|_| rights.is_root()) {
        let flags = AtFlags::EMPTY_PATH | AtFlags::SYMLINK_NOFOLLOW;
        chownat(folder, name, Some(Uid::from_raw(uid)), Some(Gid::from_raw(gid)), flags)?;
    }
    Ok(())
}

/// Whether a folder's own owner cannot add to it.
fn is_closed(folder: &Metadata) -> bool {
    folder.mode() & 0o700 != 0o700
}

fn set_mode(handle: &File, mode: u32) -> Result {
    Ok(fs::set_permissions(handle_path(handle), Permissions::from_mode(mode & 0o7777))?)
}

/// The folder of this name, made in place of any other file. A link to a folder stays, and gives
/// nothing: a copy of `bin/` must not undo a system's `bin -> usr/bin`.
fn make_folder(folder: &File, name: &OsStr) -> Result<Option<(File, Metadata)>> {
    let is_folder = |stat: rustix::fs::Stat| FileType::from_raw_mode(stat.st_mode).is_dir();
    match look_up(folder, name)? {
        Some(found) if found.1.is_dir() => return Ok(Some(found)),
        Some(_) if statat(folder, name, AtFlags::empty()).is_ok_and(is_folder) => return Ok(None),
        Some(_) => unlinkat(folder, name, AtFlags::empty())?,
        None => {}
    }
    match mkdirat(folder, name, Mode::RWXU) {
        Ok(()) | Err(Errno::EXIST) => {}
        Err(errno) => return Err(errno.into()),
    }
    let made = open_handle(folder, name)?;
    if made.1.is_dir() { Ok(Some(made)) } else { Err(Fault::from(Errno::NOTDIR)) }
}
