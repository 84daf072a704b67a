//! Writing, making, moving and removing.

use std::fs::{self, File, Permissions};
use std::io::{self, BufWriter, ErrorKind, Read, Write};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt, chown, fchown};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use caisson_agent_protocol::CHUNK;
use rustix::fs::{AtFlags, CWD, Timespec, Timestamps, UTIME_OMIT, utimensat};

use super::MAX_LINKS;
use super::read::{read_small, require_regular};
use super::walk::{Walk, has_vanished};
use crate::fault::{About, Fault, Result};
use crate::users::User;

/// How the name of an unfinished upload starts, if its file is new, and if it replaces one.
pub const DRAFT_OF_NEW: &str = ".caisson-new-";
pub const DRAFT_OF_REPLACEMENT: &str = ".caisson-replacement-";

/// Replaces a file at once, when all of `content` has come. A link is written through, and what
/// is not given stays as the old file had it.
pub fn write(
    path: &Path,
    content: &mut impl Read,
    mode: Option<u32>,
    user: Option<&str>,
) -> Result {
    replace(path, content, mode, owner(user)?).about(path.display())
}

pub fn write_if_different(path: &Path, mut content: &[u8]) -> Result {
    if read_small(path).is_ok_and(|present| present == content) {
        return Ok(());
    }
    write(path, &mut content, None, None)
}

pub fn make_dir(path: &Path, user: Option<&str>) -> Result {
    make_folders(path, owner(user)?).about(path.display())
}

pub fn rename(from: &Path, to: &Path) -> Result {
    fs::rename(from, to).about(format_args!("cannot move {} to {}", from.display(), to.display()))
}

pub fn remove(path: &Path) -> Result {
    // Without a last `/`, which would make the kernel follow a link to a folder.
    let path: PathBuf = path.components().collect();
    if path.file_name().is_none() {
        return Err(Fault::invalid(format!("{} cannot be removed", path.display())));
    }
    fs::symlink_metadata(&path).and_then(|_| remove_tree(&path)).about(path.display())
}

/// Removes whatever is at `path`, if anything is.
pub fn remove_tree(path: &Path) -> io::Result<()> {
    let unless_gone = |result: io::Result<()>| match result {
        Err(error) if has_vanished(&error) => Ok(()),
        other => other,
    };
    match fs::remove_file(path) {
        Err(error) if error.kind() == ErrorKind::IsADirectory => {}
        other => return unless_gone(other),
    }
    // The folders that lead to the walk's present place. Each is empty once the walk leaves it.
    let mut entered = vec![path.to_owned()];
    for found in Walk::new(path)? {
        let found = found?;
        while let Some(left) = entered.pop_if(|folder| !found.path.starts_with(folder)) {
            unless_gone(fs::remove_dir(left))?;
        }
        if found.metadata.is_dir() {
            entered.push(found.path);
        } else {
            unless_gone(fs::remove_file(found.path))?;
        }
    }
    entered.iter().rev().try_for_each(|folder| unless_gone(fs::remove_dir(folder)))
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
    let last_access = Timespec { tv_sec: 0, tv_nsec: UTIME_OMIT };
    let times = Timestamps { last_access, last_modification: time };
    Ok(utimensat(CWD, path, &times, AtFlags::SYMLINK_NOFOLLOW)?)
}

type Owner = Option<(u32, u32)>;

fn owner(user: Option<&str>) -> Result<Owner> {
    user.map(|user| User::find(Some(user)).map(|user| (user.uid, user.gid))).transpose()
}

fn replace(path: &Path, content: &mut impl Read, mode: Option<u32>, owner: Owner) -> Result {
    static DRAFTS: AtomicU64 = AtomicU64::new(0);
    let path = through_links(path)?;
    let old = fs::metadata(&path).ok();
    old.as_ref().map(require_regular).transpose()?;
    let folder = path.parent().unwrap_or(&path);
    make_folders(folder, owner)?;

    let prefix = if old.is_some() { DRAFT_OF_REPLACEMENT } else { DRAFT_OF_NEW };
    let (draft, file) = loop {
        let draft = folder.join(format!("{prefix}{}", DRAFTS.fetch_add(1, Relaxed)));
        match File::options().write(true).create_new(true).mode(0o600).open(&draft) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => {}
            opened => break (draft, opened?),
        }
    };
    let mut finish = || {
        let mut writer = BufWriter::with_capacity(CHUNK, &file);
        io::copy(content, &mut writer)?;
        writer.flush()?;
        if let Some((uid, gid)) = owner.or(old.as_ref().map(|old| (old.uid(), old.gid()))) {
            fchown(&file, Some(uid), Some(gid))?;
        }
        let mode = mode.or(old.as_ref().map(MetadataExt::mode)).unwrap_or(0o644);
        file.set_permissions(Permissions::from_mode(mode & 0o7777))?;
        fs::rename(&draft, &path)
    };
    Ok(finish().inspect_err(|_| drop(fs::remove_file(&draft)))?)
}

/// Where the links at the end of `path` lead, which need not exist.
fn through_links(path: &Path) -> io::Result<PathBuf> {
    let mut path = path.to_owned();
    for _ in 0..=MAX_LINKS {
        let Ok(target) = fs::read_link(&path) else { return Ok(path) };
        path.pop();
        path.push(target);
    }
    Err(rustix::io::Errno::LOOP.into())
}

fn make_folders(path: &Path, owner: Owner) -> io::Result<()> {
    let missing: Vec<_> = path.ancestors().take_while(|folder| !folder.is_dir()).collect();
    for folder in missing.into_iter().rev() {
        match (fs::create_dir(folder), owner) {
            (Err(_), _) if folder.is_dir() => {}
            (Ok(()), Some((uid, gid))) => chown(folder, Some(uid), Some(gid))?,
            (made, _) => made?,
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;

    #[test]
    fn a_write_goes_through_a_link_and_keeps_the_mode() {
        let root = tempfile::tempdir().unwrap();
        let (link, file) = (root.path().join("link"), root.path().join("new/folder/file"));
        symlink("new/folder/file", &link).unwrap();
        write(&link, &mut &b"one"[..], Some(0o750), None).unwrap();
        write(&link, &mut &b"two"[..], None, None).unwrap();
        assert_eq!(fs::read(&file).unwrap(), b"two");
        assert_eq!(fs::metadata(&file).unwrap().mode() & 0o7777, 0o750);
        assert!(link.is_symlink());
    }

    #[test]
    fn an_upload_that_breaks_off_leaves_the_old_file_and_no_other() {
        let root = tempfile::tempdir().unwrap();
        let file = root.path().join("file");
        fs::write(&file, "old").unwrap();
        // Reading a folder fails.
        let mut broken = b"new".chain(File::open(&root).unwrap());
        write(&file, &mut broken, None, None).unwrap_err();
        assert_eq!(fs::read(&file).unwrap(), b"old");
        assert_eq!(fs::read_dir(&root).unwrap().count(), 1);
    }

    #[test]
    fn removing_takes_a_whole_tree_and_nothing_that_it_links_to() {
        let root = tempfile::tempdir().unwrap();
        let at = |name| root.path().join(name);
        for file in ["kept/file", "tree/a/b/file", "tree/ab/file", "tree/file"] {
            write(&at(file), &mut io::empty(), None, None).unwrap();
        }
        symlink(at("kept"), at("tree/a/link")).unwrap();
        symlink(at("kept"), at("link")).unwrap();
        remove(&at("tree")).unwrap();
        remove(&at("link/")).unwrap();
        assert_eq!(fs::read_dir(&root).unwrap().count(), 1);
        assert!(at("kept/file").exists());
    }
}
