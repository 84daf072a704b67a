//! Secrets.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

/// A secret to store. Give one of `value`, `file` and `env`.
#[derive(Clone, Default, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct NewSecret {
    /// The secret itself.
    pub value: Option<String>,
    /// A file on the host that holds it, and is read again when it changes. Operator only.
    #[schema(value_type = Option<String>)]
    pub file: Option<PathBuf>,
    /// A variable of the daemon's environment that holds it. Operator only.
    pub env: Option<String>,
    /// The only hosts to which it may be sent: names, or `*.example.com`.
    pub hosts: Vec<String>,
}

impl std::fmt::Debug for NewSecret {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        out.debug_struct("NewSecret").field("hosts", &self.hosts).finish_non_exhaustive()
    }
}

/// A secret, without its value.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct SecretInfo {
    /// Its name.
    pub name: String,
    /// The only hosts to which it may be sent.
    pub hosts: Vec<String>,
    /// `value`, `file` or `env`.
    pub source: String,
}
