//! The shapes that are stored as JSON. A later release must read them: only add defaulted fields.

use std::collections::BTreeMap;

use caisson_launch::Identity;
use caisson_policy::{PolicySpec, Spend};
use serde::{Deserialize, Serialize, Serializer};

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

/// Environment variables, by name.
pub(crate) type Variables = BTreeMap<String, String>;

/// An amount for each budget, by the name that its policy gives it. The sandbox's own is `""`.
pub(crate) type Ledger = BTreeMap<String, Spend>;

/// The account that each budget draws on, by the same names.
pub(crate) type Accounts = BTreeMap<String, Account>;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Account {
    /// `OWNER/NAME`, so that an imported snapshot cannot name another owner's.
    pub id: String,
    /// The last limit that a policy gave this budget. Version 1 of a snapshot does not tell.
    pub limit: Option<Spend>,
}

impl Account {
    pub fn id(owner: &str, name: &str) -> String {
        format!("{owner}/{name}")
    }

    /// The id without its owner.
    pub fn name(&self) -> &str {
        self.id.rsplit('/').next().unwrap_or_default()
    }

    /// The accounts behind a ledger of version 1, in which each sandbox had its own.
    pub fn for_ledger(owner: &str, sandbox: &str, ledger: &Ledger) -> Accounts {
        let account = Self { id: Self::id(owner, sandbox), limit: None };
        ledger.keys().map(|budget| (budget.clone(), account.clone())).collect()
    }
}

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
    /// Its `env` is stored with the secrets, and its `spent` with its account.
    #[serde(serialize_with = "without_env")]
    pub info: SandboxInfo,
    /// Names its `env` in `secrets.db`, unless that is empty.
    pub variables: Option<String>,
    pub owner: String,
    pub settings: Settings,
    pub policy: PolicySpec,
    pub expanded: Expanded,
    pub windows: Vec<Window>,
    pub accounts: Accounts,
    /// Its key is revoked, so no policy is in force.
    #[serde(default)]
    pub revoked: bool,
    /// The period from which `expires_at` came. A fork gets the whole of it.
    pub ttl_seconds: Option<u64>,
    /// How long its trace and output outlive it, by the settings of the process that runs it.
    pub retention_seconds: Option<u64>,
    /// Its last saved state, to which its VMM's changes are relative.
    pub head: Stack,
    /// Whether the disk of `head` holds all that the guest had written.
    #[serde(default)]
    pub flushed: bool,
    /// Its state when it was created.
    pub origin: Stack,
    pub origin_size: Size,
    pub running: Option<Running>,
    #[serde(default)]
    pub terms: Terms,
}

fn without_env<S: Serializer>(info: &SandboxInfo, out: S) -> Result<S::Ok, S::Error> {
    SandboxInfo { env: Variables::new(), ..info.clone() }.serialize(out)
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
    /// Names its sandbox's `env` in `secrets.db`, unless that is empty.
    pub variables: Option<String>,
    pub taint_reason: Option<String>,
    pub accounts: Accounts,
    /// What those accounts had spent when it was stored.
    pub ledger: Ledger,
    pub stack: Stack,
    /// Whether its disk is known to hold all that the guest had written.
    #[serde(default)]
    pub flushed: bool,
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
    /// The name of the secret that it was pulled with, for when it must be built again.
    pub secret: Option<String>,
}
