//! What the daemon hands a gateway to enforce: rules, taint, secrets and slices of budget.

use std::collections::BTreeMap;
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
    /// The secrets that the rules inject, by name. Nowhere else can a secret be serialised.
    #[serde(serialize_with = "reveal", deserialize_with = "conceal")]
    pub secrets: BTreeMap<String, Secret>,
}

fn reveal<S: Serializer>(secrets: &BTreeMap<String, Secret>, to: S) -> Result<S::Ok, S::Error> {
    to.collect_map(secrets.iter().map(|(name, secret)| (name, secret.expose())))
}

fn conceal<'de, D: Deserializer<'de>>(from: D) -> Result<BTreeMap<String, Secret>, D::Error> {
    let values = BTreeMap::<String, String>::deserialize(from)?;
    Ok(values.into_iter().map(|(name, value)| (name, Secret(value))).collect())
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
