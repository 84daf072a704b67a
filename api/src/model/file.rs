//! Files in a guest.

use caisson_agent_protocol::Entry;
use rustix::fs::FileType;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::Time;

/// A file, as the guest describes it.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
#[non_exhaustive]
pub struct FileInfo {
    /// The last part of its path. A byte that is not UTF-8 is written `\xNN`, as calls take it.
    pub name: String,
    /// Its type.
    pub kind: FileKind,
    /// Its size in bytes.
    pub size: u64,
    /// Its permission bits.
    pub mode: u32,
    /// Its owner.
    pub uid: u32,
    /// Its group.
    pub gid: u32,
    /// When its content last changed.
    pub modified_at: Time,
    /// What it points to, if it is a symbolic link.
    pub target: Option<String>,
}

impl From<Entry> for FileInfo {
    fn from(entry: Entry) -> Self {
        Self {
            name: entry.path.rsplit('/').find(|part| !part.is_empty()).unwrap_or("/").into(),
            kind: FileKind::of(&entry),
            size: entry.size,
            mode: entry.mode & 0o7777,
            uid: entry.uid,
            gid: entry.gid,
            modified_at: Time::from_unix_ms((entry.mtime_ns / 1_000_000).try_into().unwrap_or(0)),
            target: entry.target,
        }
    }
}

/// The type of a file.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum FileKind {
    /// A regular file.
    File,
    /// A folder.
    Dir,
    /// A symbolic link.
    Symlink,
    /// A device, pipe or socket.
    Other,
}

impl FileKind {
    pub(crate) fn of(entry: &Entry) -> Self {
        match FileType::from_raw_mode(entry.mode) {
            FileType::RegularFile => Self::File,
            FileType::Directory => Self::Dir,
            FileType::Symlink => Self::Symlink,
            _ => Self::Other,
        }
    }
}

/// A file that differs between two states of a disk.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[non_exhaustive]
pub struct Change {
    /// Its absolute path. A byte that is not UTF-8 is written `\xNN`, as calls take it.
    pub path: String,
    /// What happened to it.
    pub change: ChangeKind,
    /// Its type: the later one, unless it was removed.
    pub kind: FileKind,
    /// Its size, likewise.
    pub size: u64,
}

/// What happened to a file.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum ChangeKind {
    /// It is new.
    Added,
    /// It was written, replaced, or given another mode or owner.
    Changed,
    /// It is gone.
    Removed,
}
