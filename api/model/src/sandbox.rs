//! Sandboxes.

use std::collections::BTreeMap;

use caisson_policy::{GrantSpec, PolicySpec, RuleSpec};
use serde::{Deserialize, Deserializer, Serialize};
use utoipa::ToSchema;

use crate::id::{KeyId, SandboxId, SnapshotId};
use crate::time::Time;
use crate::usage::Usage;
use crate::volume::VolumeMount;

/// A sandbox to create.
#[derive(Debug, Clone, Default, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct NewSandbox {
    /// The image to start from; `busybox` by default.
    pub image: Option<String>,
    /// The snapshot to start from, in place of an image.
    pub snapshot: Option<String>,
    /// Boots the snapshot's disk afresh, without its memory, as on a host that cannot restore it.
    pub disk_only: bool,
    /// A name that stands for the id, unique among the caller's sandboxes.
    pub name: Option<String>,
    /// Virtual processors, 1 to 32; 1 by default.
    pub vcpus: Option<u32>,
    /// Memory; 512 MiB by default.
    pub memory_mib: Option<u32>,
    /// The disk's size; 2 GiB by default, and more for a large image.
    pub disk_mib: Option<u32>,
    /// The volumes to mount, at most 8. It has them until it is deleted. A snapshot brings none.
    pub volumes: Vec<VolumeMount>,
    /// Variables for every command.
    pub env: BTreeMap<String, String>,
    /// The user of a command that names none; by default the image's, or else root.
    pub user: Option<String>,
    /// The working directory of a command that gives none; by default the image's.
    pub cwd: Option<String>,
    /// Text by which to find the sandbox again.
    pub labels: BTreeMap<String, String>,
    /// What the sandbox may reach; nothing by default.
    pub policy: Option<PolicySpec>,
    /// Gives it the rest of its budget to itself. By default a budget with the same limit as the
    /// snapshot's is shared with the snapshot's sandbox, and with all that descends from that.
    pub own_budget: bool,
    /// Deletes the sandbox after this long.
    pub ttl_seconds: Option<u64>,
    /// Suspends the sandbox when no command has run and no call has used it for this long.
    pub idle_seconds: Option<u64>,
    /// Saves the sandbox this often while it changes. If its host is lost, it goes back to the last
    /// of these checkpoints.
    pub checkpoint_seconds: Option<u64>,
    /// The host on which to start it. Only the operator may choose.
    pub host: Option<String>,
}

/// Changes to a sandbox. What is absent stays as it is, and what is null is cleared.
#[derive(Debug, Clone, Default, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct SandboxUpdate {
    /// A new name.
    #[serde(deserialize_with = "present")]
    #[schema(value_type = Option<String>)]
    pub name: Option<Option<String>>,
    /// Replaces the labels.
    #[serde(deserialize_with = "present")]
    #[schema(value_type = Option<BTreeMap<String, String>>)]
    pub labels: Option<Option<BTreeMap<String, String>>>,
    /// Deletes the sandbox this long from now.
    #[serde(deserialize_with = "present")]
    #[schema(value_type = Option<u64>)]
    pub ttl_seconds: Option<Option<u64>>,
    /// A new idle period.
    #[serde(deserialize_with = "present")]
    #[schema(value_type = Option<u64>)]
    pub idle_seconds: Option<Option<u64>>,
    /// A new period between checkpoints.
    #[serde(deserialize_with = "present")]
    #[schema(value_type = Option<u64>)]
    pub checkpoint_seconds: Option<Option<u64>>,
}

/// Tells a field that is null from one that is absent.
pub(crate) fn present<'de, D: Deserializer<'de>, T: Deserialize<'de>>(
    input: D,
) -> Result<Option<T>, D::Error> {
    T::deserialize(input).map(Some)
}

/// Copies to make of a sandbox, with its memory and its processes.
#[derive(Debug, Clone, Default, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Fork {
    /// How many, 1 to 256; 1 by default.
    pub count: Option<u32>,
    /// A name for the one copy. Several get it with `-1`, `-2` and so on.
    pub name: Option<String>,
    /// Their policy; the parent's by default.
    pub policy: Option<PolicySpec>,
    /// Rules to add to that policy, after its own.
    #[schema(value_type = Vec<caisson_policy::RuleOrHost>)]
    pub allow: Vec<RuleSpec>,
    /// Grants to add to it.
    #[schema(value_type = Vec<caisson_policy::GrantOrTool>)]
    pub grants: Vec<GrantSpec>,
    /// Gives each the rest of its budget to itself. By default a budget with the same limit as the
    /// parent's is shared with the parent, and with all that descends from it.
    pub own_budget: bool,
    /// Variables, set over the parent's.
    pub env: BTreeMap<String, String>,
    /// Labels, set over the parent's.
    pub labels: BTreeMap<String, String>,
    /// Deletes them after this long; by default, after the whole period that the parent was given.
    pub ttl_seconds: Option<u64>,
    /// Their idle period; the parent's by default.
    pub idle_seconds: Option<u64>,
}

/// A sandbox, as it is now.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct SandboxInfo {
    /// Its id.
    #[schema(value_type = String)]
    pub id: SandboxId,
    /// Its name.
    pub name: Option<String>,
    /// The id of the key that owns it, unless the operator does.
    #[schema(value_type = Option<String>)]
    pub key: Option<KeyId>,
    /// Whether it runs.
    pub state: SandboxState,
    /// The host on which it runs; null while it has no process.
    pub host: Option<String>,
    /// Why it failed, with the end of its console.
    pub error: Option<String>,
    /// Whether it has been exposed to hostile text. This never clears.
    pub tainted: bool,
    /// What tainted it.
    pub taint_reason: Option<String>,
    /// The image from which it descends.
    pub image: String,
    /// The snapshot that it last took or was started from.
    #[schema(value_type = Option<String>)]
    pub snapshot: Option<SnapshotId>,
    /// The sandbox of which it is a fork.
    #[schema(value_type = Option<String>)]
    pub parent: Option<SandboxId>,
    /// Its size.
    #[serde(flatten)]
    pub size: Size,
    /// Its volumes.
    #[serde(default)]
    pub volumes: Vec<VolumeMount>,
    /// Variables for every command.
    pub env: BTreeMap<String, String>,
    /// The user of a command that names none, unless that is root.
    pub user: Option<String>,
    /// The working directory of a command that gives none, unless that is its user's home.
    pub cwd: Option<String>,
    /// Its labels.
    pub labels: BTreeMap<String, String>,
    /// What has been drawn from its budget, by it and by those that share it. While a command runs,
    /// that includes an unused slice. With no budget, what it has sent itself.
    pub spent: Spent,
    /// What it has used, over all its machines.
    #[serde(default)]
    pub usage: Usage,
    /// When it was created.
    pub created_at: Time,
    /// When it will be deleted.
    pub expires_at: Option<Time>,
    /// How long it may idle before it is suspended.
    pub idle_seconds: Option<u64>,
    /// How often it is saved while it changes.
    pub checkpoint_seconds: Option<u64>,
    /// If the loss of its host has sent it back to a checkpoint, when that one was taken.
    pub rolled_back_to: Option<Time>,
    /// When it was deleted.
    pub deleted_at: Option<Time>,
    /// Why it was deleted. If it had failed before that, `error` says how.
    pub end_reason: Option<EndReason>,
}

/// Why a sandbox was deleted.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum EndReason {
    /// A caller asked for that, or the `run` or the build that it served has ended.
    Deleted,
    /// Its TTL, or E2B's time-out, passed.
    Expired,
    /// The program that embedded it died.
    OwnerDied,
}

/// The size of a sandbox's machine.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Size {
    /// Virtual processors.
    pub vcpus: u8,
    /// Memory.
    pub memory_mib: u32,
    /// The disk.
    pub disk_mib: u32,
}

/// What a sandbox has drawn from its budget.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Spent {
    /// Requests and connections.
    pub requests: u64,
    /// Bytes sent.
    pub bytes_out: u64,
}

/// Whether a sandbox runs.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum SandboxState {
    /// It runs.
    Running,
    /// Its processors are stopped, and it keeps its memory.
    Paused,
    /// It is on disk, and has no process.
    Suspended,
    /// Its guest crashed or stopped answering, or its host was lost. Its `error` says which. It can
    /// be rolled back or deleted, and if its disk was saved, read or resumed with `disk_only`.
    Failed,
    /// It is gone, and its trace is still kept. Only a list that asks for these has any.
    Deleted,
}
