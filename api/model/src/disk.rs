//! What takes up the disk, and pruning it.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::id::KeyId;

/// What is stored, on each host and in a fleet's bucket.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct DiskUsage {
    /// Each host's data folder.
    pub hosts: Vec<HostDisk>,
    /// What a fleet's bucket holds, before compression.
    pub bucket: Option<Vec<DiskPart>>,
}

/// One host's data folder.
#[derive(Debug, Clone, Default, Serialize, Deserialize, ToSchema)]
pub struct HostDisk {
    /// The host's name.
    pub host: String,
    /// Why it could not be measured. All else is then empty.
    pub error: Option<String>,
    /// The folder's path.
    pub folder: String,
    /// The sum of the parts, which is what `du` counts.
    pub bytes: u64,
    /// What is free on its disk.
    pub free_bytes: u64,
    /// One for each kind.
    pub parts: Vec<DiskPart>,
    /// The 100 largest files and folders of the kind `unknown`.
    pub unknown: Vec<UnknownFile>,
}

/// All of one kind.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct DiskPart {
    /// What it is.
    pub kind: DiskKind,
    /// How many images, volumes, snapshots, sandboxes or cached steps there are; how many sandboxes
    /// have output; for the other kinds, how many files.
    pub count: u64,
    /// The room that they take.
    pub bytes: u64,
    /// How much of that a prune frees, if it is asked to remove this kind.
    pub reclaimable_bytes: u64,
}

/// What stored bytes are for. A layer that several kinds share counts in the first of them.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum DiskKind {
    /// Images, and their boot snapshots.
    Images,
    /// Volumes.
    Volumes,
    /// Snapshots.
    Snapshots,
    /// The saved memory and disks of sandboxes.
    Sandboxes,
    /// The steps, cache mounts and uploads of builds.
    BuildCache,
    /// Layers that are being written, or are about to be removed.
    Pending,
    /// What pulls have downloaded from registries.
    Downloads,
    /// Commands' output. In a bucket, the traces too.
    Output,
    /// The databases, which hold the records and the traces.
    Database,
    /// The token, the CA, grants, locks, the space held for a full disk, and the folders themselves.
    System,
    /// What caisson did not put there, or has no record of. It never removes that.
    Unknown,
}

/// A file or a folder that caisson does not know.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct UnknownFile {
    /// Its path in the data folder.
    pub path: String,
    /// The room that it takes.
    pub bytes: u64,
}

/// What to prune. By default only caches go, which caisson fills again when it needs them.
#[derive(Debug, Clone, Default, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Prune {
    /// Says what would go, and removes nothing.
    pub dry_run: bool,
    /// Also every owner's images that are not shared, and that no sandbox, snapshot or pool uses.
    pub images: bool,
    /// Also every owner's snapshots that have no name and no TTL, unless a sandbox that still exists
    /// took one or started from it.
    pub snapshots: bool,
    /// Also the traces and output of deleted sandboxes, before their retention ends.
    pub traces: bool,
    /// Only what was made, deleted or, in a cache, last used at least this long ago.
    pub older_than_seconds: Option<u64>,
    /// Only the items with these ids, as a dry run gave them.
    pub only: Option<Vec<String>>,
}

/// What a prune has removed, or would.
#[derive(Debug, Clone, Default, Serialize, Deserialize, ToSchema)]
pub struct Pruned {
    /// Whether nothing was removed.
    pub dry_run: bool,
    /// The sum of the items.
    pub bytes: u64,
    /// What went.
    pub items: Vec<PrunedItem>,
    /// Whether there is more than one call removes.
    pub truncated: bool,
    /// Why a fleet's hosts, if any, have kept their downloads.
    pub skipped: Vec<String>,
}

/// One thing that a prune removes.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct PrunedItem {
    /// Stands for it in `only`.
    pub id: String,
    /// What it is.
    pub kind: PrunedKind,
    /// What to call it.
    pub name: String,
    /// The id of the key that owns it, if one does.
    #[schema(value_type = Option<String>)]
    pub key: Option<KeyId>,
    /// The room that it frees. A layer that several items share counts in the first.
    pub bytes: u64,
}

/// What a prune can remove.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum PrunedKind {
    /// One owner's build cache.
    BuildCache,
    /// One host's downloads.
    Downloads,
    /// A boot snapshot whose image has gone, or that another release made.
    BootSnapshot,
    /// An image.
    Image,
    /// A snapshot.
    Snapshot,
    /// A deleted sandbox's trace and output.
    Trace,
}

impl DiskKind {
    /// Every kind, in order.
    pub const ALL: [Self; 11] = [
        Self::Images,
        Self::Volumes,
        Self::Snapshots,
        Self::Sandboxes,
        Self::BuildCache,
        Self::Pending,
        Self::Downloads,
        Self::Output,
        Self::Database,
        Self::System,
        Self::Unknown,
    ];
}

impl PrunedKind {
    /// Whether caisson makes it again by itself, so that nothing is lost with it.
    pub fn is_cache(self) -> bool {
        matches!(self, Self::BuildCache | Self::Downloads | Self::BootSnapshot)
    }
}
