//! Replaces a file at once, and leaves nothing behind if that is never done.

use std::ffi::OsStr;
use std::fs::{File, Metadata};
use std::io;
use std::os::unix::fs::{MetadataExt, fchown};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Mutex, MutexGuard, PoisonError};

use rustix::fs::{AtFlags, CWD, Mode, OFlags, XattrFlags, linkat, openat, renameat, unlinkat};
use rustix::io::Errno;

use crate::handle_path;

/// How the passing name of a draft starts, if its file is new.
pub const DRAFT_OF_NEW: &str = ".caisson-new-";
/// How it starts if the draft replaces a file.
pub const DRAFT_OF_REPLACEMENT: &str = ".caisson-replacement-";
const ACL: &str = "system.posix_acl_access";
const MAX_ACL: usize = 64 << 10;

/// A file that has no name until it is published, so that no crash or snapshot can show a part.
pub struct Draft<'a> {
    file: File,
    folder: &'a File,
    /// Only on a file system that has no `O_TMPFILE`, such as NFS.
    name: Option<String>,
}

impl<'a> Draft<'a> {
    /// Starts an empty file in `folder`. The umask applies to `mode`.
    pub fn new(folder: &'a File, mode: u32) -> io::Result<Self> {
        let (flags, mode) = (OFlags::WRONLY | OFlags::CLOEXEC, Mode::from_raw_mode(mode));
        let (name, file) = match openat(folder, ".", flags | OFlags::TMPFILE, mode) {
            Err(Errno::OPNOTSUPP) => {
                let flags = flags | OFlags::CREATE | OFlags::EXCL;
                let (name, file) = named(DRAFT_OF_NEW, |name| openat(folder, name, flags, mode))?;
                (Some(name), file)
            }
            opened => (None, opened?),
        };
        Ok(Self { file: file.into(), folder, name })
    }

    /// The file to write to.
    pub fn file(&self) -> &File {
        &self.file
    }

    /// Takes the owner, group and access list of the file that it is to replace, as far as it
    /// may. Returns that file's mode, less the group's rights if the group is now another.
    pub fn inherit(&self, (old, metadata): &(File, Metadata)) -> io::Result<u32> {
        let mut acl = vec![0; MAX_ACL];
        match rustix::fs::getxattr(handle_path(old), ACL, &mut acl[..]) {
            Ok(size) => rustix::fs::fsetxattr(&self.file, ACL, &acl[..size], XattrFlags::empty())?,
            // The folder may have given the draft one.
            Err(Errno::NODATA) => drop(rustix::fs::fremovexattr(&self.file, ACL)),
            Err(Errno::OPNOTSUPP) => {}
            Err(errno) => return Err(errno.into()),
        }
        let _ = fchown(&self.file, None, Some(metadata.gid()));
        let _ = fchown(&self.file, Some(metadata.uid()), None);
        let has_group = self.file.metadata()?.gid() == metadata.gid();
        Ok(metadata.mode() & if has_group { 0o7777 } else { 0o5707 })
    }

    /// Gives it this name, in place of any other file.
    pub fn publish(self, name: &OsStr) -> io::Result<()> {
        if self.name.is_none() && self.link(name).is_ok() {
            return Ok(());
        }
        self.publish_by_rename(name)
    }

    /// The same, always by a rename, which tells those who watch the folder that it is whole.
    pub fn publish_by_rename(mut self, name: &OsStr) -> io::Result<()> {
        match &self.name {
            None => replace(self.folder, name, |draft| self.link(draft.as_ref())),
            Some(draft) => {
                renameat(self.folder, draft, self.folder, name)?;
                self.name = None;
                Ok(())
            }
        }
    }

    fn link(&self, name: &OsStr) -> Result<(), Errno> {
        linkat(CWD, handle_path(&self.file), self.folder, name, AtFlags::SYMLINK_FOLLOW)
    }
}

impl Drop for Draft<'_> {
    fn drop(&mut self) {
        if let Some(name) = &self.name {
            let _ = unlinkat(self.folder, name, AtFlags::empty());
        }
    }
}

/// Puts what `make` makes under a passing name in place of whatever file has `name`. Linux has
/// no call that does both.
pub fn replace(
    folder: &File,
    name: &OsStr,
    make: impl Fn(&str) -> Result<(), Errno>,
) -> io::Result<()> {
    let exists = rustix::fs::statat(folder, name, AtFlags::SYMLINK_NOFOLLOW).is_ok();
    let _held = hold_drafts();
    let (draft, ()) = named(if exists { DRAFT_OF_REPLACEMENT } else { DRAFT_OF_NEW }, make)?;
    let renamed = renameat(folder, &draft, folder, name);
    // The draft also stays if both names are of one file.
    let _ = unlinkat(folder, &draft, AtFlags::empty());
    Ok(renamed?)
}

/// While this is held, [`replace`] has no passing name on any disk.
pub fn hold_drafts() -> MutexGuard<'static, ()> {
    static NAMED: Mutex<()> = Mutex::new(());
    NAMED.lock().unwrap_or_else(PoisonError::into_inner)
}

fn named<T>(prefix: &str, make: impl Fn(&str) -> Result<T, Errno>) -> io::Result<(String, T)> {
    static DRAFTS: AtomicU64 = AtomicU64::new(0);
    loop {
        let name = format!("{prefix}{}-{}", std::process::id(), DRAFTS.fetch_add(1, Relaxed));
        match make(&name) {
            Err(Errno::EXIST) => {}
            made => return Ok((name, made?)),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::io::Write;

    use super::*;

    #[test]
    fn a_draft_has_no_name_until_it_replaces_its_file() {
        let root = tempfile::tempdir().unwrap();
        let (folder, path) = (crate::open_folder(root.path()).unwrap(), root.path().join("file"));
        let state = || (fs::read_dir(&root).unwrap().count(), fs::read_to_string(&path).unwrap());
        fs::write(&path, "old").unwrap();
        let draft = Draft::new(&folder, 0o600).unwrap();
        draft.file().write_all(b"new").unwrap();
        assert_eq!(state(), (1, "old".into()));
        draft.publish("file".as_ref()).unwrap();
        assert_eq!(state(), (1, "new".into()));
    }
}
