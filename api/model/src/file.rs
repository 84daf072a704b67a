//! Files in a guest.

use std::collections::BTreeMap;

use bytes::Bytes;
use futures_util::stream::BoxStream;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::error::Result;
use crate::time::Time;

/// Bytes that arrive in pieces. An error means that they are not whole.
pub type ByteStream = BoxStream<'static, Result<Bytes>>;

/// A file, as the guest describes it.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct FileInfo {
    /// The last part of its path, or in a `tree` its path from there. A byte that is not UTF-8 is written `\xNN`, as calls take it.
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
    /// Text that changes when the file does. In a `tree`, a folder's changes with the names in it and
    /// with its files.
    #[serde(default)]
    pub version: String,
    /// What E2B's API has attached to it.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub metadata: BTreeMap<String, String>,
}

/// The type of a file.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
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

/// A file that differs between two states of a disk.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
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
pub enum ChangeKind {
    /// It is new.
    Added,
    /// It was written, replaced, or given another mode or owner.
    Changed,
    /// It is gone.
    Removed,
}
