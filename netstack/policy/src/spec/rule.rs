//! One rule, as written.

use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Serialize};

use super::{BudgetSpec, is_default};
use crate::Hosts;
use crate::inspection::{GraphqlSpec, JsonTest, McpSpec};

/// Which traffic a rule is about, and for an `allow` rule how it is treated.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(utoipa::ToSchema))]
#[cfg_attr(feature = "authoring", serde(remote = "Self"))]
#[cfg_attr(not(feature = "authoring"), serde(deny_unknown_fields))]
#[non_exhaustive]
pub struct RuleSpec {
    /// A name, `*.name`, `*`, an address or a CIDR range. It may be written with `:PORT`.
    #[cfg_attr(feature = "schema", schema(value_type = String))]
    pub host: Hosts,
    /// What the trace calls the rule, in place of its position.
    #[serde(default, skip_serializing_if = "is_default")]
    pub name: Option<String>,
    /// By default 80 and 443; 443 with `inject` or in `tls` mode; every port in `deny`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub ports: Option<Vec<u16>>,
    /// How much of the traffic the gateway reads.
    #[serde(default, skip_serializing_if = "is_default")]
    pub mode: Mode,
    /// Whether the upstream may have an address that is not public.
    #[serde(default, skip_serializing_if = "is_default")]
    pub private: bool,
    /// By default, any.
    #[serde(default, skip_serializing_if = "is_default")]
    pub methods: Option<Vec<String>>,
    /// Globs: `*` stays within a segment, and `**` is any number of segments. By default, any.
    #[serde(default, skip_serializing_if = "is_default")]
    pub paths: Option<Vec<String>>,
    /// A regular expression that the whole decoded path must also match.
    #[serde(default, skip_serializing_if = "is_default")]
    pub path_pattern: Option<String>,
    /// Whether the query passes, or which of its parameters do.
    #[serde(default, skip_serializing_if = "is_default")]
    pub query: QuerySpec,
    /// The guest's headers that pass. Without it, all do.
    #[serde(default, skip_serializing_if = "is_default")]
    pub headers: Option<Vec<String>>,
    /// Headers that pass only if a regular expression matches their whole value.
    #[serde(default, skip_serializing_if = "is_default")]
    pub header_patterns: BTreeMap<String, String>,
    /// Headers that are set to fixed values.
    #[serde(default, skip_serializing_if = "is_default")]
    pub set_headers: BTreeMap<String, String>,
    /// The longest request body, in bytes.
    #[serde(default, skip_serializing_if = "is_default")]
    pub max_body: Option<u64>,
    /// The body must be a git push that writes only these refs, and deletes none.
    #[serde(default, skip_serializing_if = "is_default")]
    pub push: Option<Vec<String>>,
    /// The body must be JSON that passes each of these tests.
    #[serde(default, skip_serializing_if = "is_default")]
    pub json: Option<Vec<JsonTest>>,
    /// The host is an MCP server, of which only this may be seen and used.
    #[serde(default, skip_serializing_if = "is_default")]
    pub mcp: Option<McpSpec>,
    /// The host is a GraphQL server, of which only this may be asked.
    #[serde(default, skip_serializing_if = "is_default")]
    pub graphql: Option<GraphqlSpec>,
    /// Whether a redirect from one such rule to another may be followed to its exact URL.
    #[serde(default, skip_serializing_if = "is_default")]
    pub redirects: bool,
    /// The rule matches nothing but such a URL, given under a rule with the same `name`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub only_redirects: bool,
    /// The host is a container registry, and the gateway answers its challenges itself.
    #[serde(default, skip_serializing_if = "is_default")]
    pub registry_login: bool,
    /// The rule matches nothing but the gateway's requests for tokens for the registry at this
    /// `HOST:PORT`, whose rule has the same `inject`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub tokens_for: Option<String>,
    /// Whether a request may become a WebSocket.
    #[serde(default, skip_serializing_if = "is_default")]
    pub websocket: bool,
    /// Credentials that are added outside the guest.
    #[serde(default, skip_serializing_if = "is_default")]
    pub inject: Vec<InjectSpec>,
    /// Whether each request, or connection, waits for an approval.
    #[serde(default, skip_serializing_if = "is_default")]
    pub ask: bool,
    /// How long it waits; by default 60.
    #[serde(default, skip_serializing_if = "is_default")]
    pub ask_seconds: Option<u32>,
    /// Whether a response taints the sandbox.
    #[serde(default, skip_serializing_if = "is_default")]
    pub taints: bool,
    /// Whether the rule still applies in a tainted sandbox.
    #[serde(default, skip_serializing_if = "is_default")]
    pub when_tainted: WhenTainted,
    /// The most that may be sent under this rule.
    #[serde(default, skip_serializing_if = "is_default")]
    pub budget: Option<BudgetSpec>,
}

impl RuleSpec {
    /// Whether it judges what a body says.
    pub fn reads_content(&self) -> bool {
        self.json.is_some() || self.mcp.is_some() || self.graphql.is_some()
    }

    /// The ports that the rule opens when it stands in `allow`.
    pub(crate) fn allowed_ports(&self) -> &[u16] {
        match &self.ports {
            Some(ports) => ports,
            None if self.mode == Mode::Http && self.inject.is_empty() => &[80, 443],
            None => &[443],
        }
    }
}

/// How much of a connection the gateway reads.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash, Serialize)]
#[cfg_attr(feature = "schema", derive(utoipa::ToSchema))]
#[cfg_attr(not(feature = "authoring"), derive(Deserialize))]
#[serde(rename_all = "snake_case")]
pub enum Mode {
    /// TLS is terminated, and each request is judged.
    #[default]
    Http,
    /// The TLS server name is checked, and the bytes pass. Open to domain fronting.
    Tls,
    /// The bytes pass. Open to domain fronting.
    Tcp,
}

impl Mode {
    pub(crate) const WORDS: &[&str] = &["http", "tls", "tcp"];
}

impl fmt::Display for Mode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(Self::WORDS[*self as usize])
    }
}

/// What taint does to a rule.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize)]
#[cfg_attr(feature = "schema", derive(utoipa::ToSchema))]
#[cfg_attr(not(feature = "authoring"), derive(Deserialize))]
#[serde(rename_all = "snake_case")]
pub enum WhenTainted {
    /// It no longer applies.
    #[default]
    Drop,
    /// It still applies.
    Keep,
}

/// What passes of a request's query.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(utoipa::ToSchema))]
#[serde(untagged, expecting = "`query` is true, false, or a list such as [\"page\", \"sort=asc\"]")]
pub enum QuerySpec {
    /// All of it, or none.
    Whole(bool),
    /// These parameters, each `NAME` or `NAME=VALUE`. Other names are dropped.
    Only(Vec<String>),
}

impl Default for QuerySpec {
    fn default() -> Self {
        Self::Whole(true)
    }
}

/// A credential that the gateway adds to a request.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(utoipa::ToSchema))]
#[cfg_attr(feature = "authoring", serde(remote = "Self"))]
#[cfg_attr(not(feature = "authoring"), serde(deny_unknown_fields))]
#[non_exhaustive]
pub struct InjectSpec {
    /// The name of a stored secret.
    pub secret: String,
    /// The header to set; by default `Authorization`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub header: Option<String>,
    /// Its value, with `{}` for the secret. By default `Bearer {}` if `header` is not given, and
    /// `{}` if it is.
    #[serde(default, skip_serializing_if = "is_default")]
    pub format: Option<String>,
    /// In place of `header` and `format`: send the secret as this user's Basic password.
    #[serde(default, skip_serializing_if = "is_default")]
    pub basic_user: Option<String>,
    /// Likewise, for a secret that is the whole login: `USER:PASSWORD`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub basic: bool,
    /// In place of all those: sign the request with the secret, which holds AWS keys.
    #[serde(default, skip_serializing_if = "is_default")]
    pub sigv4: Option<SigV4Spec>,
    /// A variable that holds a worthless value in the guest, for tools that insist on a key.
    #[serde(default, skip_serializing_if = "is_default")]
    pub env: Option<String>,
    /// That value.
    #[serde(default, skip_serializing_if = "is_default")]
    pub placeholder: Option<String>,
}

/// What an AWS signature is made for.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(utoipa::ToSchema))]
#[cfg_attr(feature = "authoring", serde(remote = "Self"))]
#[cfg_attr(not(feature = "authoring"), serde(deny_unknown_fields))]
#[non_exhaustive]
pub struct SigV4Spec {
    /// The service's signing name, such as `s3`.
    pub service: String,
    /// Such as `us-east-1`.
    pub region: String,
}
