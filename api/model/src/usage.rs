//! What a sandbox or a command has used.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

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
