//! Snapshots.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::id::{KeyId, SandboxId, SnapshotId};
use crate::sandbox::{Size, present};
use crate::time::Time;

/// A snapshot to take.
#[derive(Debug, Clone, Default, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct NewSnapshot {
    /// A name that stands for the id, unique among the caller's snapshots.
    pub name: Option<String>,
    /// Text by which to find the snapshot again, set over its sandbox's labels.
    pub labels: BTreeMap<String, String>,
    /// What to save.
    pub kind: SnapshotKind,
    /// Stores every page, not only those that changed, so that it shares no layer with others.
    pub whole: bool,
    /// Deletes the snapshot after this long.
    pub ttl_seconds: Option<u64>,
}

/// Changes to a snapshot. What is absent stays as it is, and what is null is cleared.
#[derive(Debug, Clone, Default, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct SnapshotUpdate {
    /// A new name.
    #[serde(deserialize_with = "present")]
    #[schema(value_type = Option<String>)]
    pub name: Option<Option<String>>,
    /// Deletes the snapshot this long from now.
    #[serde(deserialize_with = "present")]
    #[schema(value_type = Option<u64>)]
    pub ttl_seconds: Option<Option<u64>>,
}

/// What a snapshot holds.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum SnapshotKind {
    /// Memory, processes and disk.
    #[default]
    Full,
    /// The disk alone, which boots afresh.
    Disk,
}

/// A snapshot.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct SnapshotInfo {
    /// Its id.
    #[schema(value_type = String)]
    pub id: SnapshotId,
    /// Its name.
    pub name: Option<String>,
    /// The id of the key that owns it, unless the operator does.
    #[schema(value_type = Option<String>)]
    pub key: Option<KeyId>,
    /// The snapshot before it. Deleting that one does no harm to this.
    #[schema(value_type = Option<String>)]
    pub parent: Option<SnapshotId>,
    /// The sandbox of which it was taken.
    #[schema(value_type = String)]
    pub sandbox: SandboxId,
    /// What it holds.
    pub kind: SnapshotKind,
    /// The bytes of memory that it added to the store.
    pub memory_bytes: u64,
    /// The bytes of disk that it added.
    pub disk_bytes: u64,
    /// How long the sandbox's commands stood still for it, in microseconds.
    pub paused_us: u64,
    /// Whether the sandbox was tainted, as anything started from this will be.
    pub tainted: bool,
    /// The image from which it descends.
    pub image: String,
    /// The size of its machine.
    pub machine: Size,
    /// Its labels.
    pub labels: BTreeMap<String, String>,
    /// When it was taken.
    pub created_at: Time,
    /// When it will be deleted.
    pub expires_at: Option<Time>,
}
