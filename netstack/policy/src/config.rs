//! What the daemon hands a gateway to enforce: rules, taint, secrets and slices of budget.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::PolicySpec;

/// Everything that a gateway needs to judge one sandbox.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct GatewayConfig {
    /// The rules, as `Policy::spec` gives them.
    #[cfg_attr(
        feature = "authoring",
        serde(serialize_with = "crate::authoring::spec::without_short_forms")
    )]
    pub policy: PolicySpec,
    /// Whether the sandbox is tainted.
    pub tainted: bool,
    /// The secrets that the rules inject, by name. The daemon is asked for one that has no value
    /// at each request. A VMM that cannot do that cannot read this either, and is replaced.
    pub secrets: BTreeMap<String, Option<Revealed>>,
    /// Those of them that the sandbox's owner may use, and must not learn.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub shared: BTreeSet<String>,
}

/// A secret on its way to a gateway. Nowhere else can one be serialised.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Revealed(pub Secret);

impl Serialize for Revealed {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        to.serialize_str(self.0.expose())
    }
}

impl<'de> Deserialize<'de> for Revealed {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        String::deserialize(from).map(|value| Self(Secret(value)))
    }
}

/// A credential. It cannot be printed or serialised by accident.
#[derive(Clone, PartialEq, Eq)]
pub struct Secret(String);

impl Secret {
    /// Wraps `value`.
    pub fn new(value: String) -> Self {
        Self(value)
    }

    /// The value. Search for this name to find each place where a secret is used.
    pub fn expose(&self) -> &str {
        &self.0
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Secret(..)")
    }
}

/// An amount of budget.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(utoipa::ToSchema))]
pub struct Spend {
    /// Requests, and connections in the modes `tls` and `tcp`.
    pub requests: u64,
    /// Bytes sent to upstreams, with names, paths and headers.
    pub bytes_out: u64,
}
