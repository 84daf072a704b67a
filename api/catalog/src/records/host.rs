//! A host of a fleet.

use caisson_model::Time;
use serde::{Deserialize, Serialize};

/// What a host says of itself each time that it renews its lease.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct HostRecord {
    /// Where its peers reach it, as `HOST:PORT`.
    pub address: String,
    pub api_port: u16,
    pub version: String,
    /// The fingerprint of the assets that its binary embeds.
    pub assets: String,
    pub lease_seconds: u64,
    pub free_memory_mib: u64,
    /// By its own clock, so no lease is judged by this.
    pub renewed_at: Time,
}
