//! A build, and what its owner's cache keeps of it.

use caisson_model::{BuildId, BuildInfo, BuildState, Code, Error, Owner, SandboxId, Time};
use serde::{Deserialize, Serialize};

use super::parts::Chains;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct BuildRecord {
    pub id: BuildId,
    pub owner: Owner,
    pub name: String,
    pub state: BuildState,
    pub error: Option<(Code, String)>,
    pub sandbox: Option<SandboxId>,
    pub started_at: Time,
    pub ended_at: Option<Time>,
}

/// The disk after a step. For a cache mount or an upload, its one layer holds those bytes.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct CachedDisk {
    pub chains: Chains,
    pub disk_mib: u32,
    pub taint_reason: Option<String>,
    /// A client has sent it for a build that is yet to start.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_upload: bool,
}

impl CachedDisk {
    pub fn new(chains: Chains, disk_mib: u32, taint_reason: Option<String>) -> Self {
        Self { chains, disk_mib, taint_reason, is_upload: false }
    }
}

impl BuildRecord {
    pub fn end(&mut self, state: BuildState, error: Option<&Error>, at: Time) {
        (self.state, self.ended_at) = (state, Some(at));
        self.error = error.map(|error| (error.code(), error.to_string()));
    }
}

impl From<BuildRecord> for BuildInfo {
    fn from(stored: BuildRecord) -> Self {
        let BuildRecord { id, owner, name, state, error, sandbox, started_at, ended_at } = stored;
        let (code, error) = error.unzip();
        Self { id, name, key: owner.key(), state, error, code, sandbox, started_at, ended_at }
    }
}
