//! A sandbox.

use std::collections::BTreeMap;

use caisson_model::{
    CommandId, Decision, EndReason, LayerId, MachineId, Owner, SandboxId, SandboxInfo,
    SandboxState, Size, SnapshotId, Spent, Time, VariablesId,
};
use caisson_policy::PolicySpec;
use serde::{Deserialize, Serialize};

use super::parts::{Accounts, Chains, Settings, Variables};
use super::url::UrlRecord;
use super::usage::UsageRecord;
use super::volume::Attachment;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct SandboxRecord {
    pub info: SandboxFields,
    /// Stored in `secrets.db`.
    #[serde(skip)]
    pub env: Variables,
    /// Names its `env` there, unless that is empty.
    pub variables: Option<VariablesId>,
    pub owner: Owner,
    pub settings: Settings,
    pub policy: PolicySpec,
    pub expanded: Expanded,
    #[serde(rename = "windows")]
    pub command_grants: Vec<CommandGrant>,
    /// The answers with the scope `host`, by `HOST:PORT`.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub host_decisions: BTreeMap<String, Decision>,
    pub accounts: Accounts,
    /// Its key is revoked, so no policy is in force.
    #[serde(default)]
    pub revoked: bool,
    /// The period from which `expires_at` came. A fork gets the whole of it.
    pub ttl_seconds: Option<u64>,
    /// How long its trace and output outlive it, by the settings of the process that runs it.
    pub retention_seconds: Option<u64>,
    /// Its last saved state, to which its VMM's changes are relative.
    pub head: Chains,
    /// Whether the disk of `head` holds all that the guest had written.
    #[serde(default)]
    pub flushed: bool,
    /// It has failed, and `head` is its disk as the guest left it.
    #[serde(default)]
    pub disk_saved: bool,
    /// Its state when it was created.
    pub origin: Chains,
    pub origin_size: Size,
    #[serde(rename = "running")]
    pub machine: Option<MachineRecord>,
    #[serde(default, rename = "terms")]
    pub e2b: E2bState,
    /// Its last suspend or checkpoints, oldest first. In a fleet the bucket has their layers.
    #[serde(default)]
    pub restore_points: Vec<RestorePoint>,
    /// It was suspended only to be moved, so whoever takes it next wakes it.
    #[serde(default)]
    pub must_wake: bool,
    /// The name of the host that holds it, or last did.
    pub host: Option<String>,
    /// In a fleet, the processor that its guest booted with.
    pub processor: Option<String>,
    /// It serves a build, and ends with the process that runs that.
    #[serde(default)]
    pub is_builder: bool,
    /// In the order of their slots.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub volumes: Vec<Attachment>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub urls: Vec<UrlRecord>,
    /// As of the last time that the record was stored.
    #[serde(default)]
    pub usage: UsageRecord,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub end_reason: Option<EndReason>,
}

/// A state to which a sandbox can go back without a snapshot.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct RestorePoint {
    pub chains: Chains,
    pub size: Size,
    pub flushed: bool,
    /// When the sandbox was last in this state.
    pub at: Time,
}

/// The part of the record that callers see.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct SandboxFields {
    pub id: SandboxId,
    pub name: Option<String>,
    pub state: SandboxState,
    pub error: Option<String>,
    pub tainted: bool,
    pub taint_reason: Option<String>,
    pub image: String,
    pub snapshot: Option<SnapshotId>,
    pub parent: Option<SandboxId>,
    #[serde(flatten)]
    pub size: Size,
    pub labels: BTreeMap<String, String>,
    pub created_at: Time,
    pub expires_at: Option<Time>,
    pub idle_seconds: Option<u64>,
    pub checkpoint_seconds: Option<u64>,
    pub rolled_back_to: Option<Time>,
}

/// A policy with its grants written out, and what its tools need in the guest.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Expanded {
    pub policy: PolicySpec,
    pub env: BTreeMap<String, String>,
    pub files: BTreeMap<String, String>,
}

/// The rules that one command's grants add, until it ends.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct CommandGrant {
    pub command: CommandId,
    pub until: Time,
    pub policy: PolicySpec,
}

/// What a later daemon needs to adopt a sandbox's VMM.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct MachineRecord {
    pub id: MachineId,
    /// Only whoever started the process can read this.
    pub process: Option<serde_json::Value>,
    /// The layers that it has open.
    pub mapped: Chains,
    /// Its volumes, with the layers that it has open.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub volumes: Vec<Attachment>,
}

/// What E2B's API has promised about a sandbox.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct E2bState {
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
    /// Its time-out pauses it without its memory.
    pub auto_pause_drops_memory: bool,
    pub urls: E2bUrls,
}

/// How the host names of E2B's `get_host` reach a sandbox.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct E2bUrls {
    /// They need no traffic token.
    pub is_public: bool,
    /// They reach nothing.
    pub is_closed: bool,
    /// The `Host` that the server sees, with `${PORT}` for its port.
    pub masked_host: Option<String>,
}

impl SandboxRecord {
    /// A sandbox that has nothing yet: no state, no policy and no end.
    pub fn new(id: SandboxId, owner: Owner, size: Size) -> Self {
        let info = SandboxFields {
            id,
            name: None,
            state: SandboxState::Running,
            error: None,
            tainted: false,
            taint_reason: None,
            image: String::new(),
            snapshot: None,
            parent: None,
            size,
            labels: BTreeMap::new(),
            created_at: Time::now(),
            expires_at: None,
            idle_seconds: None,
            checkpoint_seconds: None,
            rolled_back_to: None,
        };
        Self {
            info,
            env: Variables::new(),
            variables: None,
            owner,
            settings: Settings::default(),
            policy: PolicySpec::default(),
            expanded: Expanded::default(),
            command_grants: Vec::new(),
            host_decisions: BTreeMap::new(),
            accounts: Accounts::new(),
            revoked: false,
            ttl_seconds: None,
            retention_seconds: None,
            head: Chains::default(),
            flushed: false,
            disk_saved: false,
            origin: Chains::default(),
            origin_size: size,
            machine: None,
            e2b: E2bState::default(),
            restore_points: Vec::new(),
            must_wake: false,
            host: None,
            processor: None,
            is_builder: false,
            volumes: Vec::new(),
            urls: Vec::new(),
            usage: UsageRecord::default(),
            end_reason: None,
        }
    }

    pub fn layers(&self) -> impl Iterator<Item = &LayerId> {
        let mapped = self.machine.iter().flat_map(|machine| machine.mapped.layers());
        let points = self.restore_points.iter().flat_map(|point| point.chains.layers());
        let volumes = self.machine.iter().flat_map(|it| &it.volumes).chain(&self.volumes);
        let saved = self.head.layers().chain(self.origin.layers());
        saved.chain(mapped).chain(points).chain(volumes.flat_map(|volume| &volume.layers))
    }

    /// The volumes of which it is the writer.
    pub fn written_volumes(&self) -> impl Iterator<Item = &Attachment> {
        self.volumes.iter().filter(|volume| !volume.read_only)
    }

    pub fn is_writer(&self) -> bool {
        self.written_volumes().next().is_some()
    }

    /// Whether its guest is in some host's memory.
    pub fn is_in_memory(&self) -> bool {
        matches!(self.info.state, SandboxState::Running | SandboxState::Paused)
    }

    /// Its `head`, as of now.
    pub fn head_as_point(&self) -> RestorePoint {
        let (chains, size, flushed) = (self.head.clone(), self.info.size, self.flushed);
        RestorePoint { chains, size, flushed, at: Time::now() }
    }

    /// Adds a restore point, unless it has a later one. With checkpoints the one before is kept too,
    /// in case this one is damaged.
    pub fn add_point(&mut self, point: RestorePoint) {
        let points = &mut self.restore_points;
        if points.last().is_none_or(|last| last.at <= point.at && last.chains != point.chains) {
            points.push(point);
            let kept = if self.info.checkpoint_seconds.is_some() { 2 } else { 1 };
            points.drain(..points.len().saturating_sub(kept));
        }
    }

    /// Takes on a taint, unless it has one.
    pub fn taint(&mut self, reason: Option<&str>) {
        if let Some(reason) = reason.filter(|_| !self.info.tainted) {
            (self.info.tainted, self.info.taint_reason) = (true, Some(reason.into()));
            self.host_decisions.retain(|_, decision| *decision == Decision::Deny);
        }
    }

    /// Its policy, followed by the rules that its commands' grants add.
    pub fn effective_policy(&self) -> PolicySpec {
        if self.revoked {
            return PolicySpec::default();
        }
        let mut policy = self.expanded.policy.clone();
        for grant in &self.command_grants {
            policy.add_rules(grant.policy.allow.iter().cloned());
        }
        policy
    }

    pub fn describe(&self, spent: Spent) -> SandboxInfo {
        let info = self.info.clone();
        SandboxInfo {
            id: info.id,
            name: info.name,
            key: self.owner.key(),
            state: info.state,
            host: self.host.clone().filter(|_| self.is_in_memory()),
            error: info.error,
            tainted: info.tainted,
            taint_reason: info.taint_reason,
            image: info.image,
            snapshot: info.snapshot,
            parent: info.parent,
            size: info.size,
            volumes: self.volumes.iter().map(Attachment::describe).collect(),
            env: self.env.clone(),
            user: self.settings.user.clone(),
            cwd: self.settings.cwd.clone(),
            labels: info.labels,
            spent,
            usage: self.usage.describe(),
            created_at: info.created_at,
            expires_at: info.expires_at,
            idle_seconds: info.idle_seconds,
            checkpoint_seconds: info.checkpoint_seconds,
            rolled_back_to: info.rolled_back_to,
            deleted_at: None,
            end_reason: self.end_reason,
        }
    }
}
