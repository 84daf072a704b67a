//! Compares two lists of a disk's files.

use std::collections::HashMap;

use caisson_agent_protocol::Entry;
use caisson_model::{Change, ChangeKind, FileKind};
use rustix::fs::FileType;

/// What differs, by path.
pub fn compare(before: Vec<Entry>, after: Vec<Entry>) -> Vec<Change> {
    let mut before: HashMap<_, _> = before.into_iter().map(|e| (e.path.clone(), e)).collect();
    let mut changes = Vec::new();
    for entry in after {
        match before.remove(&entry.path) {
            None => changes.push(change(entry, ChangeKind::Added)),
            Some(old) if differs(&old, &entry) => changes.push(change(entry, ChangeKind::Changed)),
            Some(_) => {}
        }
    }
    changes.extend(before.into_values().map(|entry| change(entry, ChangeKind::Removed)));
    changes.sort_unstable_by(|a, b| a.path.cmp(&b.path));
    changes
}

/// A write moves a file's `ctime`, even if its size and `mtime` are put back. A folder's times
/// only say that something in it changed, which is listed by itself.
fn differs(old: &Entry, new: &Entry) -> bool {
    match file_kind(new) {
        FileKind::Dir => (old.mode, old.uid, old.gid) != (new.mode, new.uid, new.gid),
        _ => old != new,
    }
}

fn change(entry: Entry, change: ChangeKind) -> Change {
    Change { kind: file_kind(&entry), size: entry.size, path: entry.path, change }
}

pub fn file_kind(entry: &Entry) -> FileKind {
    match FileType::from_raw_mode(entry.mode) {
        FileType::RegularFile => FileKind::File,
        FileType::Directory => FileKind::Dir,
        FileType::Symlink => FileKind::Symlink,
        _ => FileKind::Other,
    }
}
