//! The hosts of a fleet.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

/// A host, as it is now.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct HostInfo {
    /// Its name.
    pub name: String,
    /// Whether it takes work.
    pub state: HostState,
    /// How many sandboxes it holds.
    pub sandboxes: u64,
    /// The memory that it can still give to guests.
    pub free_memory_mib: u64,
    /// The version of caisson that it runs.
    pub version: String,
}

/// Whether a host takes work.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum HostState {
    /// It does.
    Ready,
    /// It starts no sandbox, and hands over those that it has.
    Draining,
    /// Its lease has ended, and others have taken its sandboxes.
    Lost,
}
