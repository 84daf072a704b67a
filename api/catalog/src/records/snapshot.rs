//! A snapshot.

use std::collections::BTreeMap;

use caisson_model::{
    KeyId, Owner, SandboxId, Size, SnapshotId, SnapshotInfo, SnapshotKind, Time, VariablesId,
};
use serde::{Deserialize, Serialize};

use super::parts::{Accounts, Chains, Ledger, Settings};

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct SnapshotRecord {
    pub info: SnapshotFields,
    pub owner: Owner,
    pub settings: Settings,
    /// Names its sandbox's `env` in `secrets.db`, unless that is empty.
    pub variables: Option<VariablesId>,
    pub taint_reason: Option<String>,
    pub accounts: Accounts,
    /// What those accounts had spent when it was stored.
    pub ledger: Ledger,
    #[serde(rename = "stack")]
    pub chains: Chains,
    /// Whether its disk is known to hold all that the guest had written.
    #[serde(default)]
    pub flushed: bool,
    /// The state in which its sandbox was created. An export leaves that behind.
    pub origin: Option<(Chains, Size)>,
    /// In a fleet, the processor that its guest booted with.
    pub processor: Option<String>,
}

/// The part of the record that callers see. An export holds it too.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct SnapshotFields {
    pub id: SnapshotId,
    pub name: Option<String>,
    pub key: Option<KeyId>,
    pub parent: Option<SnapshotId>,
    pub sandbox: SandboxId,
    pub kind: SnapshotKind,
    pub memory_bytes: u64,
    pub disk_bytes: u64,
    pub paused_us: u64,
    pub tainted: bool,
    pub image: String,
    pub machine: Size,
    pub labels: BTreeMap<String, String>,
    pub created_at: Time,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub expires_at: Option<Time>,
}

impl From<SnapshotFields> for SnapshotInfo {
    fn from(stored: SnapshotFields) -> Self {
        let SnapshotFields {
            id,
            name,
            key,
            parent,
            sandbox,
            kind,
            memory_bytes,
            disk_bytes,
            paused_us,
            tainted,
            image,
            machine,
            labels,
            created_at,
            expires_at,
        } = stored;
        Self {
            id,
            name,
            key,
            parent,
            sandbox,
            kind,
            memory_bytes,
            disk_bytes,
            paused_us,
            tainted,
            image,
            machine,
            labels,
            created_at,
            expires_at,
        }
    }
}
