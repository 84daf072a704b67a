//! What a gateway shows of a request, or of a connection, that waits for an approval.

use serde::{Deserialize, Serialize};

use crate::Target;

/// An attempt under a rule with `ask`. All but `rule` and `seconds` is the guest's own.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Question {
    /// As in a [`Record`](crate::Record).
    pub tag: u64,
    /// Where it would go.
    pub target: Target,
    /// `http`, `https`, `ws`, `wss`, `tls` or `tcp`.
    pub protocol: String,
    /// The rule that asks.
    pub rule: String,
    /// How long it waits.
    pub seconds: u32,
    /// A connection has none.
    pub request: Option<ShownRequest>,
}

/// A request as it would be sent, but without its secrets. What is not UTF-8 is replaced.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct ShownRequest {
    /// Its method.
    pub method: String,
    /// Its path and query.
    pub uri: String,
    /// Its headers, each as `name: value`.
    pub headers: Vec<String>,
    /// At most [`Self::BODY_BYTES`] from the start of its body.
    pub body: String,
    /// Whether more may follow.
    pub body_truncated: bool,
}

impl ShownRequest {
    /// How much of a body is shown.
    pub const BODY_BYTES: usize = 4096;
}
