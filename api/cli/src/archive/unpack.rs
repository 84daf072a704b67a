//! Unpacks a guest's tar. It follows no link, so nothing in it can write outside the destination;
//! and it makes no device or set-id file.

use std::collections::HashSet;
use std::ffi::{OsStr, OsString};
use std::fs::{self, DirBuilder, File, Permissions};
use std::io::{self, BufWriter, Read, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use caisson_files::archive::{self, Member, malformed, relative};
use caisson_files::{handle_path, look_up, open_folder, open_handle, open_regular, replace};
use caisson_workspace::guard::{GitGuard, Zone, is_head};
use rustix::fs::{AtFlags, CWD, Mode, Timestamps, futimens, linkat, mkdirat, symlinkat};
use tar::EntryType;

use super::left_out::{LeftOut, shown};
use crate::local::{PIECE, draft_of};

/// The most folders in one copy. Each takes a block of the disk, for 512 bytes of the guest's.
const MAX_FOLDERS: usize = 250_000;
/// The most folders within each other. Each is held open.
const MAX_DEPTH: usize = 256;
/// How much of a file is read before it is judged.
const MAX_HEAD: u64 = 256 << 10;

/// Merges `tar` into `folder`, which gets `mode` if it is new. If this fails, each file is the old
/// one or the new one.
pub(crate) fn unpack(
    tar: impl Read,
    folder: &Path,
    mode: u32,
    trust_git: bool,
    left_out: &mut LeftOut,
) -> io::Result<()> {
    fs::create_dir_all(folder.parent().unwrap_or(folder))?;
    DirBuilder::new().recursive(true).mode(mode & 0o755 | 0o700).create(folder)?;
    let path = folder.canonicalize()?;
    let (git, zone) = if trust_git {
        (None, Zone::Outside)
    } else {
        GitGuard::at(&path).map(|(git, zone)| (Some(git), zone))?
    };
    let root = Folder { name: OsString::new(), handle: open_folder(&path)?, zone, withheld: 0 };
    let (open, written) = Default::default();
    let mut unpacker = Unpacker { path, root, open, folders: 0, written, git, left_out };
    let end = archive::read(tar, |member, content| {
        let about = |error: io::Error| format!("{}: {error}", shown(&member.path));
        unpacker.add(member, content).map_err(|error| io::Error::other(about(error)))
    });
    let left = unpacker.leave_to(0);
    end?.require().and(left)
}

struct Unpacker<'a> {
    path: PathBuf,
    root: Folder,
    /// The folders from the root to the last member.
    open: Vec<Folder>,
    folders: usize,
    /// The inodes of this copy's files, the only ones that a hard link may name.
    written: HashSet<u64>,
    git: Option<GitGuard>,
    left_out: &'a mut LeftOut,
}

struct Folder {
    name: OsString,
    handle: File,
    zone: Zone,
    /// The owner's rights that a new folder loses once its members are in.
    withheld: u32,
}

impl Unpacker<'_> {
    fn add(&mut self, member: &Member, content: &mut dyn Read) -> io::Result<()> {
        let path = relative(&member.path)?;
        let Some((parent, name)) = path.parent().zip(path.file_name()) else { return Ok(()) };
        match member.kind {
            EntryType::Directory => {
                if member.is_emptied {
                    self.left_out.add(&path, "what the guest's kernel shows in this folder");
                }
                self.leave_to(self.shared_depth(parent))?;
                return self.enter(&path, member.mode).map(drop);
            }
            EntryType::Regular | EntryType::Symlink | EntryType::Link => {}
            EntryType::Char | EntryType::Block | EntryType::Fifo => {
                self.left_out.add(&path, "a device or a pipe");
                return Ok(());
            }
            _ => return Err(malformed("this member is of a type that no agent sends")),
        }
        let mut head = Vec::new();
        content.take(MAX_HEAD).read_to_end(&mut head)?;
        if !self.enter(parent, 0o755)? {
            self.left_out.add_git(&path);
            return Ok(());
        }
        let Folder { handle: folder, zone, .. } = self.open.last().unwrap_or(&self.root);
        let text = member.kind.is_file().then_some(&head[..]);
        let is_guarded = |git: &GitGuard| {
            let is_plain = text.is_some() || (member.kind.is_hard_link() && !is_head(name));
            git.refuses(*zone, &self.path.join(&path), is_plain, &head)
        };
        if self.git.as_ref().is_some_and(is_guarded) {
            if !is_there_already(folder, name, member, &head) {
                self.left_out.add_git(&path);
            }
            return Ok(());
        }
        match member.kind {
            EntryType::Symlink => replace(folder, name, |at| symlinkat(&member.target, folder, at)),
            EntryType::Link => match self.written_file(&member.target)? {
                Some(first) => replace(folder, name, |at| {
                    linkat(CWD, handle_path(&first), folder, at, AtFlags::SYMLINK_FOLLOW)
                }),
                None => {
                    self.left_out.add(&path, "a hard link to a file that was not copied");
                    Ok(())
                }
            },
            _ => {
                let inode = write_file(folder, name, member, head.chain(content))?;
                self.written.insert(inode);
                Ok(())
            }
        }
    }

    fn shared_depth(&self, path: &Path) -> usize {
        self.open.iter().zip(path).take_while(|(open, name)| open.name == *name).count()
    }

    /// Opens each folder on `path`, and makes those that are missing with `mode`. Says whether
    /// git's guard let it.
    fn enter(&mut self, path: &Path, mode: u32) -> io::Result<bool> {
        let depth = self.shared_depth(path);
        self.leave_to(depth)?;
        let mut whole = self.path.clone();
        whole.extend(path.iter().take(depth));
        for name in path.iter().skip(depth) {
            self.folders += 1;
            if self.folders > MAX_FOLDERS || self.open.len() == MAX_DEPTH {
                return Err(malformed(&format!(
                    "a copy holds at most {MAX_FOLDERS} folders, {MAX_DEPTH} deep; copy it in parts"
                )));
            }
            whole.push(name);
            let parent = self.open.last().unwrap_or(&self.root);
            let zone = match &mut self.git {
                Some(git) => git.enter(parent.zone, &whole)?,
                None => Zone::Outside,
            };
            let mut withheld = 0;
            let (handle, metadata) = match look_up(&parent.handle, name)? {
                Some(found) if found.1.is_dir() => found,
                _ if zone == Zone::Closed => return Ok(false),
                Some(found) => found,
                None => {
                    mkdirat(&parent.handle, name, Mode::from_raw_mode(mode & 0o755 | 0o700))?;
                    withheld = !mode & 0o700;
                    open_handle(&parent.handle, name)?
                }
            };
            if !metadata.is_dir() {
                let name = shown(name.as_ref());
                let cause = format!("{name} is a folder in the guest, and a link or a file here");
                return Err(io::Error::other(cause + "; remove it, or copy to another place"));
            }
            self.open.push(Folder { name: name.into(), handle, zone, withheld });
        }
        Ok(true)
    }

    fn leave_to(&mut self, depth: usize) -> io::Result<()> {
        for left in self.open.drain(depth..).rev().filter(|left| left.withheld != 0) {
            let mode = left.handle.metadata()?.mode() & 0o7777 & !left.withheld;
            fs::set_permissions(handle_path(&left.handle), Permissions::from_mode(mode))?;
        }
        Ok(())
    }

    /// The handle of the member of this name, if this copy wrote it.
    fn written_file(&self, member: &Path) -> io::Result<Option<File>> {
        let mut found = open_handle(&self.root.handle, ".".as_ref())?;
        for name in &relative(member)? {
            let next = if found.1.is_dir() { look_up(&found.0, name)? } else { None };
            let Some(next) = next else { return Ok(None) };
            found = next;
        }
        Ok((found.1.is_file() && self.written.contains(&found.1.ino())).then_some(found.0))
    }
}

/// Returns the new file's inode.
fn write_file(
    folder: &File,
    name: &OsStr,
    member: &Member,
    mut content: impl Read,
) -> io::Result<u64> {
    let draft = draft_of(folder, name, member.mode)?;
    let mut out = BufWriter::with_capacity(PIECE, draft.file());
    io::copy(&mut content, &mut out)?;
    out.flush()?;
    drop(out);
    let times = Timestamps { last_access: member.mtime, last_modification: member.mtime };
    futimens(draft.file(), &times)?;
    let inode = draft.file().metadata()?.ino();
    draft.publish(name).map(|()| inode)
}

/// Whether the member is what the folder holds under its name, so that leaving it out loses nothing.
fn is_there_already(folder: &File, name: &OsStr, member: &Member, head: &[u8]) -> bool {
    if member.kind.is_symlink() {
        return fs::read_link(handle_path(folder).join(name)).is_ok_and(|it| it == member.target);
    }
    open_regular(folder, name).is_ok_and(|(file, metadata)| {
        let mut present = Vec::new();
        member.kind.is_file()
            && metadata.len() == member.size
            && file.take(MAX_HEAD + 1).read_to_end(&mut present).is_ok()
            && present == head
    })
}
