//! Requests that wait for an approval, and the answers to them.

use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use crate::error::Result;
use crate::id::{ApprovalId, CommandId, SandboxId};
use crate::time::Time;

/// A request, or a connection, that a rule with `ask` holds. The guest wrote its host, method, path,
/// query, headers and body, so show those as text.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct Approval {
    /// Its id.
    #[schema(value_type = String)]
    pub id: ApprovalId,
    /// The sandbox that it comes from.
    #[schema(value_type = String)]
    pub sandbox_id: SandboxId,
    /// Whether that was tainted when it came.
    pub tainted: bool,
    /// The rule that asks.
    pub rule: String,
    /// `http` or `https`; `ws` or `wss` for a WebSocket; `tls` or `tcp` for a connection.
    pub protocol: String,
    /// The name, or the address, that it would go to.
    pub host: String,
    /// The port.
    pub port: u16,
    /// The request's method. A connection has none, and no path or body.
    pub method: Option<String>,
    /// Its path.
    pub path: Option<String>,
    /// Its query, without the `?`.
    pub query: Option<String>,
    /// Its headers in order of name, each as `name: value`, without the secrets that the gateway adds.
    pub headers: Vec<String>,
    /// The first 4,096 bytes of its body. What is not UTF-8 is replaced.
    pub body: Option<String>,
    /// Whether more than `body` may follow.
    pub body_truncated: bool,
    /// The command that caused it. Root in the guest can lie about that.
    #[schema(value_type = Option<String>)]
    pub command_id: Option<CommandId>,
    /// That command's tool call.
    pub tool_call_id: Option<String>,
    /// When it began to wait.
    pub created_at: Time,
    /// When it is denied for want of an answer.
    pub expires_at: Time,
}

impl Approval {
    /// What it is, such as `GET https://example.com/x?y`. This is not yet safe to print.
    pub fn attempt(&self) -> String {
        let Self { protocol, host, port, .. } = self;
        let Some(method) = &self.method else { return format!("{protocol} to {host}:{port}") };
        let port = match (protocol.as_str(), port) {
            ("https" | "wss", 443) | ("http" | "ws", 80) => String::new(),
            _ => format!(":{port}"),
        };
        let query = self.query.as_ref().map(|query| format!("?{query}")).unwrap_or_default();
        format!("{method} {protocol}://{host}{port}{}{query}", self.path.as_deref().unwrap_or(""))
    }
}

/// The answer to an [`Approval`].
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct ApprovalAnswer {
    /// Whether it may go on.
    pub decision: Decision,
    /// What the decision is for; by default `once`.
    #[serde(default)]
    pub scope: ApprovalScope,
}

/// Whether a request may go on.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Decision {
    /// It may.
    Allow,
    /// It is denied as `not_approved`.
    Deny,
}

/// What a decision is for.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum ApprovalScope {
    /// The request that was shown.
    #[default]
    Once,
    /// All that the sandbox would ask about this host and port, until it gets a new policy. A
    /// taint ends an `allow` too.
    Host,
}

/// Which approvals to list.
#[derive(Debug, Clone, Default, Serialize, Deserialize, IntoParams)]
#[serde(default, deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct ApprovalFilter {
    /// Only those of the sandbox with this id.
    pub sandbox_id: Option<String>,
    /// The `next` of the page before.
    pub after: Option<u64>,
    /// At most this many; 1,000 at the most and by default.
    pub limit: Option<usize>,
}

impl ApprovalFilter {
    /// The cursor, and the page's size.
    pub fn window(&self) -> Result<(u64, usize)> {
        crate::page::window(self.after, self.limit)
    }
}
