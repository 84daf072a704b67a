//! Scoped API keys.

use caisson_policy::{HostPattern, Mode};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::id::KeyId;
use crate::time::Time;

/// A key to create.
#[derive(Debug, Clone, Default, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct NewKey {
    /// A name that stands for the id.
    pub name: Option<String>,
    /// How much it may hold at once.
    pub quota: Quota,
    /// The most that its policies may allow; by default, any public host.
    pub ceiling: Option<Ceiling>,
    /// The ids or names of the keys whose sandboxes' approvals it may answer, or `*` for all
    /// sandboxes. No key answers for its own.
    pub approves: Vec<String>,
}

/// How much a key may hold at once. What is absent has only the host's limit.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Quota {
    /// Sandboxes, in any state.
    pub sandboxes: Option<u64>,
    /// The memory of those sandboxes together.
    pub memory_mib: Option<u64>,
    /// Snapshots, taken or imported.
    pub snapshots: Option<u64>,
    /// The sizes of its volumes together.
    pub volume_mib: Option<u64>,
}

/// The most that a key's policies may allow. By default, nothing.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Ceiling {
    /// What rules, and the URLs of grants, may name: names, `*.example.com` or `*`.
    #[schema(value_type = Vec<String>)]
    pub hosts: Vec<HostPattern>,
    /// What rules may also name if they say `ask`.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schema(value_type = Vec<String>)]
    pub ask: Vec<HostPattern>,
    /// The modes that rules may have; `http` alone by default.
    pub modes: Vec<Mode>,
    /// The tools that may be granted. Their registries on this host need no entry in `hosts`.
    pub grants: Vec<String>,
    /// Whether its sandboxes may have URLs, through which data reaches a viewer's browser.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub urls: bool,
}

impl Default for Ceiling {
    fn default() -> Self {
        Self {
            hosts: Vec::new(),
            ask: Vec::new(),
            modes: vec![Mode::Http],
            grants: Vec::new(),
            urls: false,
        }
    }
}

/// A key, without its token.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct KeyInfo {
    /// Its id.
    #[schema(value_type = String)]
    pub id: KeyId,
    /// Its name.
    pub name: Option<String>,
    /// How much it may hold at once.
    pub quota: Quota,
    /// The most that its policies may allow.
    pub ceiling: Option<Ceiling>,
    /// The ids of the keys whose sandboxes' approvals it may answer, or `*`.
    #[serde(default)]
    pub approves: Vec<String>,
    /// When it was created.
    pub created_at: Time,
}

/// A key that was just created.
#[derive(Clone, Serialize, Deserialize, ToSchema)]
pub struct IssuedKey {
    /// What it is.
    #[serde(flatten)]
    pub info: KeyInfo,
    /// Its bearer token, in lowercase hex. It is not stored, so a replayed answer has it empty.
    pub token: String,
}

impl std::fmt::Debug for IssuedKey {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        out.debug_struct("IssuedKey").field("info", &self.info).finish_non_exhaustive()
    }
}
