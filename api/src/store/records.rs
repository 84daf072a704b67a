//! The shapes that are stored as JSON. A later release must read them: only add defaulted fields.

use std::collections::BTreeMap;

use caisson_launch::Identity;
use caisson_policy::{PolicySpec, Spend};
use serde::{Deserialize, Serialize};

use crate::model::{ImageInfo, SandboxInfo, Size, SnapshotInfo, Time};

/// The state of a machine: two chains of layer ids, oldest first. With no memory, it boots.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Stack {
    pub disk: Vec<String>,
    pub memory: Vec<String>,
}

impl Stack {
    pub fn layers(&self) -> impl Iterator<Item = &String> {
        self.disk.iter().chain(&self.memory)
    }

    pub fn disk_only(&self) -> Self {
        Self { disk: self.disk.clone(), memory: Vec::new() }
    }
}

/// How an image wants its commands run.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Settings {
    pub env: BTreeMap<String, String>,
    pub cwd: Option<String>,
    pub user: Option<String>,
    pub entrypoint: Vec<String>,
}

/// What has been drawn from each budget account.
pub(crate) type Ledger = BTreeMap<String, Spend>;

/// A policy with its grants written out, and what its tools need in the guest.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(crate) struct Expanded {
    pub policy: PolicySpec,
    pub env: BTreeMap<String, String>,
    pub files: BTreeMap<String, String>,
}

/// The grants of one command.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Window {
    pub command: String,
    pub until: Time,
    pub policy: PolicySpec,
}

/// A sandbox's VMM.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Running {
    /// Names the socket on which it can be adopted.
    pub id: String,
    pub process: Option<Identity>,
    /// The layers that it has open.
    pub mapped: Stack,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct SandboxRecord {
    pub info: SandboxInfo,
    pub owner: String,
    pub settings: Settings,
    pub policy: PolicySpec,
    pub expanded: Expanded,
    pub windows: Vec<Window>,
    pub ledger: Ledger,
    /// Its last saved state, to which its VMM's changes are relative.
    pub head: Stack,
    /// Its state when it was created.
    pub origin: Stack,
    pub origin_size: Size,
    pub running: Option<Running>,
    #[serde(default)]
    pub terms: Terms,
}

/// What E2B's API has promised about a sandbox.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Terms {
    /// What it was made from, as its maker named it. Absent if another front made it.
    pub template: Option<String>,
    /// When it is paused, if its time-out pauses it. Otherwise `expires_at` ends it.
    pub pause_at: Option<Time>,
    pub auto_pause: bool,
    pub auto_resume: bool,
    /// Its last time-out, which begins again when something other than `connect` wakes it.
    pub timeout_seconds: Option<u64>,
    /// When E2B's API paused it. A sandbox that is suspended for another reason counts as running.
    pub paused_at: Option<Time>,
    pub retention_seconds: Option<u64>,
    pub allow_internet_access: Option<bool>,
    pub allow_out: Vec<String>,
    pub deny_out: Vec<String>,
    /// By the digest of an API key, the seed of the access token that it was given.
    pub seeds: BTreeMap<String, String>,
}

impl SandboxRecord {
    pub fn layers(&self) -> impl Iterator<Item = &String> {
        let mapped = self.running.iter().flat_map(|running| running.mapped.layers());
        self.head.layers().chain(self.origin.layers()).chain(mapped)
    }
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct SnapshotRecord {
    pub info: SnapshotInfo,
    pub owner: String,
    pub settings: Settings,
    pub env: BTreeMap<String, String>,
    pub taint_reason: Option<String>,
    pub ledger: Ledger,
    pub stack: Stack,
    /// The state in which its sandbox was created. An export leaves that behind.
    pub origin: Option<(Stack, Size)>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct ImageRecord {
    pub info: ImageInfo,
    pub settings: Settings,
    pub stack: Stack,
    /// The size of its file system, which can grow and not shrink.
    pub disk_mib: u32,
    /// For a carried image, the carried parts that it was made from.
    pub fingerprint: Option<String>,
}
