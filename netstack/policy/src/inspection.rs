//! What a gateway asks the daemon about a request whose rule has `json`, `mcp`, `graphql` or `push`.
//!
//! The daemon judges such a body, with `caisson-content`. A VMM only carries those fields.

use http::request::Parts;
use serde::{Deserialize, Serialize};

use crate::Denial;
#[cfg(feature = "authoring")]
pub(crate) use crate::{GraphqlSpec, JsonTest, McpSpec};
#[cfg(not(feature = "authoring"))]
pub(crate) use serde_json::{Value as GraphqlSpec, Value as JsonTest, Value as McpSpec};

/// The longest body that is held to be judged.
pub const MAX_JUDGED_BODY: usize = 32 << 20;

/// The commands of a git push must end within so many bytes. The pack that follows is not held.
pub const MAX_PUSH_START: usize = (1 << 20) + 4;

/// A request's head as it would be sent, but for its secrets, and the rules that its body must pass.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[allow(missing_docs, reason = "these are the request's own")]
pub struct Inspection {
    pub rules: Vec<ContentRule>,
    pub method: String,
    pub query: String,
    pub headers: Vec<(String, String)>,
    pub length: usize,
}

impl Inspection {
    /// For a request with `head`, and a body of `length` bytes.
    pub fn new(rules: Vec<ContentRule>, head: &Parts, length: usize) -> Self {
        let text = |value: &http::HeaderValue| String::from_utf8_lossy(value.as_bytes()).into();
        let headers = head.headers.iter().map(|(name, it)| (name.to_string(), text(it))).collect();
        let (method, query) = (head.method.to_string(), head.uri.query().unwrap_or("").into());
        Self { rules, method, query, headers, length }
    }
}

/// What one rule asks of a body, and what the trace calls the rule.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[allow(missing_docs, reason = "these are the rule's own")]
pub struct ContentRule {
    pub label: String,
    pub json: Option<Vec<JsonTest>>,
    pub mcp: Option<McpSpec>,
    pub graphql: Option<GraphqlSpec>,
    pub push: Option<Vec<String>>,
}

/// The daemon's verdict.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Inspected {
    /// Why the request may not be sent.
    pub denial: Option<Denial>,
    /// The model, tool or operation that it names.
    pub subject: Option<String>,
    /// Whether the response must go through the daemon too.
    pub filters: bool,
}
