//! What a command, a sandbox or an owner has used.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::id::KeyId;
use crate::key::Quota;

/// What a sandbox or a command has used. The host measures a sandbox's, and all bytes. A command's
/// time and memory are its guest's word, and are known once it has exited.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Usage {
    /// Processor time. A sandbox's includes its guest's kernel and its gateway.
    pub cpu_seconds: Option<f64>,
    /// The most memory that it had at once.
    pub peak_memory_mib: Option<u64>,
    /// What upstreams sent it.
    pub bytes_in: u64,
    /// What it sent to upstreams.
    pub bytes_out: u64,
}

/// What the operator or one key holds now, and what its sandboxes have used.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct OwnerUsage {
    /// The key's id; null for the operator.
    #[schema(value_type = Option<String>)]
    pub key: Option<KeyId>,
    /// The key's name.
    pub name: Option<String>,
    /// Whether the key is revoked, and only its records are left.
    pub revoked: bool,
    /// How much it may hold at once.
    pub quota: Quota,
    /// Its sandboxes, in any state.
    pub sandboxes: u64,
    /// Those of them that run.
    pub running: u64,
    /// The memory of all of them together.
    pub memory_mib: u64,
    /// Its snapshots.
    pub snapshots: u64,
    /// Its volumes.
    pub volumes: u64,
    /// Their sizes together.
    pub volume_mib: u64,
    /// Its images.
    pub images: u64,
    /// The layers that it shares with no other owner, and with no built-in image.
    pub disk_bytes: u64,
    /// The processor time of its sandboxes, with the deleted ones whose trace is still kept.
    pub cpu_seconds: f64,
    /// The requests and connections that they were allowed.
    pub requests: u64,
    /// What upstreams sent them.
    pub bytes_in: u64,
    /// What they sent to upstreams.
    pub bytes_out: u64,
}
