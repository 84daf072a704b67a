//! Writing, making, moving and removing.

use std::ffi::OsStr;
use std::fs::{self, File, Permissions};
use std::io::{self, BufWriter, Read, Write};
use std::os::unix::fs::{MetadataExt, PermissionsExt, fchown};
use std::path::{Path, PathBuf};

use caisson_agent_protocol::{CHUNK, Failure};
use caisson_files::{
    Draft, Found, Walk, handle_path, has_vanished, look_up, open_folder, open_handle,
    require_regular,
};
use rustix::fs::{
    Access, AtFlags, CWD, Timespec, Timestamps, UTIME_OMIT, accessat, renameat, unlinkat, utimensat,
};
use rustix::io::Errno;

use super::place::{Owner, Place, Traversal};
use super::read::read_small;
use super::{Rights, overwrite};
use crate::fault::{About, Fault, Result};
use crate::users::User;

/// Replaces a file at once, when all of `content` has come. A link of either kind is written through,
/// and what is not given stays as the old file had it. Only root's rights can give a file to an `owner`.
pub fn write(
    path: &Path,
    content: &mut impl Read,
    mode: Option<u32>,
    owner: Option<&str>,
    rights: &Rights,
) -> Result {
    let owner = ids(owner)?;
    let place = Place::find(path, rights, Traversal::MakingFolders(owner));
    place.and_then(|place| replace(&place, content, mode, owner)).about(path.display())
}

pub fn write_if_different(path: &Path, mut content: &[u8]) -> Result {
    if read_small(path).is_ok_and(|present| present == content) {
        return Ok(());
    }
    write(path, &mut content, None, None, &Rights::ROOT)
}

pub fn make_dir(path: &Path, owner: Option<&str>, rights: &Rights) -> Result {
    let way = Traversal::MakingFolders(ids(owner)?);
    Place::find(&path.join("."), rights, way).map(drop).about(path.display())
}

pub fn rename(from: &Path, to: &Path, rights: &Rights) -> Result {
    let rename = || {
        let (from, to) = (entry(from, rights)?, entry(to, rights)?);
        let rights = from.rights.shared_with(to.rights);
        rights.change(|| Ok(renameat(&from.folder, &from.name, &to.folder, &to.name)?))
    };
    rename().about(format_args!("cannot move {} to {}", from.display(), to.display()))
}

pub fn remove(path: &Path, rights: &Rights) -> Result {
    let remove = || {
        let place = entry(path, rights)?;
        place.open()?;
        place.rights.change(|| Ok(remove_from(&place.folder, &place.name)?))
    };
    remove().about(path.display())
}

/// The entry that `path` names in its folder. A last `/` does not lead through a link.
fn entry(path: &Path, rights: &Rights) -> Result<Place> {
    let path: PathBuf = path.components().collect();
    if path.file_name().is_none() {
        return Err(Fault::invalid("this folder cannot be removed or moved"));
    }
    Place::find(&path, rights, Traversal::ToLink)
}

/// Removes whatever is at a path of the agent's own, if anything is.
pub fn remove_tree(path: &Path) -> io::Result<()> {
    let (folder, name) = path.parent().zip(path.file_name()).ok_or(Errno::INVAL)?;
    unless_gone(open_folder(folder).and_then(|folder| remove_from(&folder, name)))
}

fn remove_from(folder: &File, name: &OsStr) -> io::Result<()> {
    let unlink = |folder: &File, name: &OsStr, flags| {
        unless_gone(unlinkat(folder, name, flags).map_err(Into::into))
    };
    match unlink(folder, name, AtFlags::empty()) {
        Err(error) if error.kind() == io::ErrorKind::IsADirectory => {}
        other => return other,
    }
    let leave = |left: Found| unlink(&left.folder, left.name(), AtFlags::REMOVEDIR);
    // The folders that lead to the walk's present place. Each is empty once the walk leaves it.
    let mut entered: Vec<Found> = Vec::new();
    for found in Walk::below(open_handle(folder, name)?.0, "".as_ref())? {
        let found = found?;
        while let Some(left) = entered.pop_if(|folder| !found.path.starts_with(&folder.path)) {
            leave(left)?;
        }
        if found.metadata.is_dir() {
            entered.push(found);
        } else {
            unlink(&found.folder, found.name(), AtFlags::empty())?;
        }
    }
    entered.into_iter().rev().try_for_each(leave)?;
    unlink(folder, name, AtFlags::REMOVEDIR)
}

fn unless_gone(result: io::Result<()>) -> io::Result<()> {
    result.or_else(|error| if has_vanished(&error) { Ok(()) } else { Err(error) })
}

/// Changes what a folder holds, and leaves its time as the image had it.
pub fn keeping_mtime(folder: &Path, change: impl FnOnce() -> io::Result<()>) -> io::Result<()> {
    let before = mtime(folder)?;
    change()?;
    if mtime(folder)? == before { Ok(()) } else { set_mtime(folder, before) }
}

pub fn mtime(path: &Path) -> io::Result<Timespec> {
    let metadata = fs::symlink_metadata(path)?;
    Ok(Timespec { tv_sec: metadata.mtime(), tv_nsec: metadata.mtime_nsec() })
}

pub fn set_mtime(path: &Path, time: Timespec) -> io::Result<()> {
    Ok(utimensat(CWD, path, &only_mtime(time), AtFlags::SYMLINK_NOFOLLOW)?)
}

pub fn only_mtime(time: Timespec) -> Timestamps {
    Timestamps { last_access: Timespec { tv_sec: 0, tv_nsec: UTIME_OMIT }, last_modification: time }
}

pub(super) fn ids(user: Option<&str>) -> Result<Owner> {
    user.map(|user| User::find(Some(user)).map(|user| (user.uid, user.gid))).transpose()
}

fn replace(place: &Place, content: &mut impl Read, mode: Option<u32>, owner: Owner) -> Result {
    let Place { folder, name, rights } = place;
    let old = rights.read(|| Ok(look_up(folder, name)?))?;
    let is_own = old.as_ref().is_none_or(|(_, old)| rights.covers(old.uid()));
    if let Some((handle, old)) = &old {
        require_regular(old)?;
        let path = handle_path(handle);
        rights.change(|| Ok(accessat(CWD, path, Access::WRITE_OK, AtFlags::EACCESS)?))?;
        if !is_own && mode.is_some_and(|mode| mode != old.mode() & 0o7777) {
            return Err(Fault::new(Failure::Forbidden, "only its owner may change its mode"));
        }
    }
    // Whoever may write to a file may do so in any folder, and does not become its owner.
    let maker = if old.is_some() { &Rights::ROOT } else { rights };
    let draft = maker.change(|| Ok(Draft::new(folder, 0o600)?))?;
    let mut writer = BufWriter::with_capacity(CHUNK, draft.file());
    io::copy(content, &mut writer)?;
    writer.flush()?;
    drop(writer);

    let inherited = old.as_ref().map(|old| draft.inherit(old)).transpose()?;
    let shared = match &old {
        Some((handle, _)) if overwrite::has_other_names(handle, folder)? => {
            let file =
                rights.change(|| Ok(File::options().write(true).open(handle_path(handle))?))?;
            overwrite::copy(draft.file(), &file)?;
            Some(file)
        }
        _ => None,
    };
    let file = shared.as_ref().unwrap_or(draft.file());
    if let Some((uid, gid)) = owner.filter(|_| rights.is_root()) {
        fchown(file, Some(uid), Some(gid))?;
    }
    let mode = mode.or(inherited).unwrap_or(0o644);
    // As in the kernel, another's write clears the set-id bits.
    let (setter, mode) = if is_own { (rights, mode & 0o7777) } else { (maker, mode & 0o1777) };
    setter.change(|| Ok(file.set_permissions(Permissions::from_mode(mode))?))?;
    if shared.is_some() {
        return Ok(());
    }
    maker.change(|| Ok(draft.publish_by_rename(name)?))
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;

    const ROOT: &Rights = &Rights::ROOT;

    #[test]
    fn a_write_goes_through_a_link_and_keeps_the_mode() {
        let root = tempfile::tempdir().unwrap();
        let (link, file) = (root.path().join("link"), root.path().join("new/folder/file"));
        symlink("new/folder/file", &link).unwrap();
        write(&link, &mut &b"one"[..], Some(0o750), None, ROOT).unwrap();
        write(&link, &mut &b"two"[..], None, None, ROOT).unwrap();
        assert_eq!(fs::read(&file).unwrap(), b"two");
        assert_eq!(fs::metadata(&file).unwrap().mode() & 0o7777, 0o750);
        assert!(link.is_symlink());
    }

    #[test]
    fn a_write_reaches_every_name_of_a_file_once_all_has_arrived() {
        let root = tempfile::tempdir().unwrap();
        let (one, other) = (root.path().join("one"), root.path().join("other"));
        write(&one, &mut &b"the old bytes"[..], Some(0o640), None, ROOT).unwrap();
        fs::hard_link(&one, &other).unwrap();
        let mut broken = b"new".chain(File::open(&root).unwrap());
        write(&one, &mut broken, None, None, ROOT).unwrap_err();
        assert_eq!(fs::read(&other).unwrap(), b"the old bytes");
        for content in [&b"short"[..], b"", &[7; 3 * CHUNK]] {
            write(&one, &mut &*content, None, None, ROOT).unwrap();
            assert_eq!(fs::read(&other).unwrap(), content);
        }
        let metadata = fs::metadata(&one).unwrap();
        assert_eq!((metadata.nlink(), metadata.mode() & 0o7777), (2, 0o640));
        assert_eq!(fs::read_dir(&root).unwrap().count(), 2);
    }

    #[test]
    fn an_upload_that_breaks_off_leaves_the_old_file_and_no_other() {
        let root = tempfile::tempdir().unwrap();
        let file = root.path().join("file");
        fs::write(&file, "old").unwrap();
        // Reading a folder fails.
        let mut broken = b"new".chain(File::open(&root).unwrap());
        write(&file, &mut broken, None, None, ROOT).unwrap_err();
        assert_eq!(fs::read(&file).unwrap(), b"old");
        assert_eq!(fs::read_dir(&root).unwrap().count(), 1);
    }

    #[test]
    fn removing_takes_a_whole_tree_and_nothing_that_it_links_to() {
        let root = tempfile::tempdir().unwrap();
        let at = |name| root.path().join(name);
        for file in ["kept/file", "tree/a/b/file", "tree/ab/file", "tree/file"] {
            write(&at(file), &mut io::empty(), None, None, ROOT).unwrap();
        }
        symlink(at("kept"), at("tree/a/link")).unwrap();
        symlink(at("kept"), at("link")).unwrap();
        remove(&at("tree"), ROOT).unwrap();
        remove(&at("link/"), ROOT).unwrap();
        assert_eq!(fs::read_dir(&root).unwrap().count(), 1);
        assert!(at("kept/file").exists());
    }
}
