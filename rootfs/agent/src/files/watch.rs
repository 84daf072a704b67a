//! Reports what happens in a folder, from inotify.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::fs::{self, File};
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use caisson_agent_protocol::{Change, ChangeKind, Failure, Reply, escape_path};
use caisson_files::{DRAFT_OF_NEW, DRAFT_OF_REPLACEMENT, Walk, handle_path};
use rustix::event::{PollFd, PollFlags, poll};
use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};
use rustix::fs::{CWD, Mode, OFlags, ResolveFlags, openat2};
use rustix::io::Errno;

use super::Rights;
use super::place::{Place, Traversal};
use crate::fault::{About, Fault, Result};
use crate::link::Link;

/// The most folders in one recursive watch.
const MAX_FOLDERS: usize = 32_768;
/// The most changes in one frame, which holds that many of the longest paths at six bytes of JSON
/// for each of theirs.
const BATCH: usize = 64;

const WANTED: WatchFlags = WatchFlags::CREATE
    .union(WatchFlags::MODIFY)
    .union(WatchFlags::DELETE)
    .union(WatchFlags::MOVE)
    .union(WatchFlags::ATTRIB)
    .union(WatchFlags::MOVE_SELF)
    .union(WatchFlags::EXCL_UNLINK)
    .union(WatchFlags::ONLYDIR);

const KINDS: [(ReadFlags, ChangeKind); 6] = [
    (ReadFlags::CREATE, ChangeKind::Create),
    (ReadFlags::MOVED_TO, ChangeKind::Create),
    (ReadFlags::MODIFY, ChangeKind::Write),
    (ReadFlags::DELETE, ChangeKind::Remove),
    (ReadFlags::MOVED_FROM, ChangeKind::Rename),
    (ReadFlags::ATTRIB, ChangeKind::Chmod),
];

/// Sends `Done`, and then changes until the daemon closes the connection.
pub fn watch(path: &Path, recursive: bool, rights: &Rights, link: &Link) -> Result {
    let Place { folder, rights, .. } =
        Place::find(&path.join("."), rights, Traversal::ThroughLink).about(path.display())?;
    // The kernel does not report the removal of a folder that is held open.
    let root = fs::read_link(handle_path(&folder))?;
    drop(folder);
    rights.read(|| report_changes(&root, recursive, link))
}

/// `root` holds no link.
fn report_changes(root: &Path, recursive: bool, link: &Link) -> Result {
    let inotify = &inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK)?;
    let (folders, changes) = Default::default();
    let mut watcher = Watcher { root, recursive, link, inotify, folders, changes, upload: None };
    watcher.add_tree("".as_ref(), false).about(root.display())?;
    link.send(&Reply::Done)?;

    let mut buffer = [MaybeUninit::uninit(); 4096];
    let mut events = inotify::Reader::new(inotify, &mut buffer);
    loop {
        let mut waits =
            [PollFd::new(link.socket(), PollFlags::IN), PollFd::new(inotify, PollFlags::IN)];
        rustix::io::retry_on_intr(|| poll(&mut waits, None))?;
        if !waits[0].revents().is_empty() {
            return Ok(());
        }
        let mut outcome = Ok(());
        while outcome.is_ok()
            && let Ok(event) = events.next()
        {
            outcome = watcher.handle(&event);
            if events.is_buffer_empty() {
                break;
            }
        }
        watcher.flush()?;
        outcome.about(root.display())?;
    }
}

struct Watcher<'a> {
    root: &'a Path,
    recursive: bool,
    link: &'a Link,
    inotify: &'a OwnedFd,
    /// Each watch's folder, relative to the root.
    folders: HashMap<i32, PathBuf>,
    changes: Vec<Change>,
    /// The cookie of the last upload that was moved into place, and whether its file is new.
    upload: Option<(u32, bool)>,
}

impl Watcher<'_> {
    fn handle(&mut self, event: &inotify::Event<'_>) -> Result {
        let flags = event.events();
        if flags.contains(ReadFlags::QUEUE_OVERFLOW) {
            let message = "changes came faster than they were read; watch it again";
            return Err(Fault::new(Failure::Exhausted, message));
        }
        let Some(folder) = self.folders.get(&event.wd()) else { return Ok(()) };
        let Some(name) = event.file_name().map(|name| name.to_bytes()) else {
            let gone = flags.intersects(ReadFlags::IGNORED | ReadFlags::MOVE_SELF);
            if gone && folder.as_os_str().is_empty() {
                return Err(Fault::new(Failure::NotFound, "the folder was removed or moved"));
            }
            if flags.contains(ReadFlags::IGNORED) {
                self.folders.remove(&event.wd());
            }
            return Ok(());
        };
        let path = folder.join(OsStr::from_bytes(name));

        // An upload shows as a write to its file, and not as the draft that carried it.
        if is_unnamed(name, flags) && self.root.join(&path).symlink_metadata().is_err() {
            return Ok(());
        }
        if let Some(is_new) = draft(name) {
            if flags.contains(ReadFlags::MOVED_FROM) {
                self.upload = Some((event.cookie(), is_new));
            }
            return Ok(());
        }
        if let Some((_, is_new)) = self.upload.take_if(|(cookie, _)| *cookie == event.cookie()) {
            if is_new {
                self.report(&path, ChangeKind::Create)?;
            }
            return self.report(&path, ChangeKind::Write);
        }

        let Some(&(_, kind)) = KINDS.iter().find(|(flag, _)| flags.contains(*flag)) else {
            return Ok(());
        };
        self.report(&path, kind)?;
        match (self.recursive && flags.contains(ReadFlags::ISDIR), kind) {
            (true, ChangeKind::Create) => match self.add_tree(&path, true) {
                // It has gone again, and a later event says so.
                Err(_) if !self.root.join(&path).symlink_metadata().is_ok_and(|it| it.is_dir()) => {
                }
                Err(fault) if fault.kind == Failure::NotFound => {}
                other => other?,
            },
            (true, ChangeKind::Rename) => {
                for (watch, _) in self.folders.extract_if(|_, folder| folder.starts_with(&path)) {
                    let _ = inotify::remove_watch(self.inotify, watch);
                }
            }
            _ => {}
        }
        Ok(())
    }

    /// Watches a folder. If it `is_new`, what got into it before the watch is reported as created.
    fn add_tree(&mut self, folder: &Path, is_new: bool) -> Result {
        let flags = OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC;
        let path = self.root.join(folder);
        let handle = openat2(CWD, path, flags, Mode::empty(), ResolveFlags::NO_SYMLINKS)?.into();
        self.add_folder(folder, &handle)?;
        if !self.recursive {
            return Ok(());
        }
        for found in Walk::below(handle, folder)? {
            let found = found?;
            let path = &found.path;
            if is_new && path.file_name().and_then(|name| draft(name.as_bytes())).is_none() {
                self.report(path, ChangeKind::Create)?;
            }
            if found.metadata.is_dir() {
                self.add_folder(path, &found.handle).about(path.display())?;
            }
        }
        Ok(())
    }

    fn add_folder(&mut self, folder: &Path, handle: &File) -> Result {
        if self.folders.len() >= MAX_FOLDERS {
            return Err(Errno::MFILE).about(format_args!("a watch holds {MAX_FOLDERS} folders"));
        }
        let watch = inotify::add_watch(self.inotify, handle_path(handle), WANTED)?;
        self.folders.insert(watch, folder.into());
        Ok(())
    }

    fn report(&mut self, path: &Path, kind: ChangeKind) -> Result {
        self.changes.push(Change { path: escape_path(path), kind });
        if self.changes.len() < BATCH { Ok(()) } else { self.flush() }
    }

    fn flush(&mut self) -> Result {
        if !self.changes.is_empty() {
            self.link.send(&Reply::Changes(std::mem::take(&mut self.changes)))?;
        }
        Ok(())
    }
}

/// Whether this may be a change to a draft that has no name yet, which the kernel calls `#INODE`.
fn is_unnamed(name: &[u8], flags: ReadFlags) -> bool {
    flags.intersects(ReadFlags::ATTRIB | ReadFlags::MODIFY)
        && name.strip_prefix(b"#").is_some_and(|inode| inode.iter().all(u8::is_ascii_digit))
}

/// If this is the name of an unfinished upload, whether its file is new.
fn draft(name: &[u8]) -> Option<bool> {
    let is_new = name.starts_with(DRAFT_OF_NEW.as_bytes());
    (is_new || name.starts_with(DRAFT_OF_REPLACEMENT.as_bytes())).then_some(is_new)
}
