//! The errors that E2B's SDKs know by their words, and the refusal of what is not supported.

use axum::extract::Request;
use caisson_model::{Code, Error, Result};
use serde_json::{Map, Value, json};

/// Fields that ask for nothing when they are empty. An unknown one might forbid something.
const EMPTY_IS_ABSENT: [&str; 4] = ["mcp", "iam", "dnsServers", "httpsPorts"];

/// The 502 by whose words the SDKs know that a sandbox no longer runs.
pub(crate) fn gone(id: &str, why: &str) -> Error {
    Error::new(Code::UpstreamFailed, format!("the sandbox {id:.64} was not found: {why}"))
}

pub(crate) fn ended(id: &str) -> Error {
    gone(id, "it was killed, or its time ran out")
}

pub(crate) fn unsupported(what: impl std::fmt::Display) -> Error {
    Error::new(Code::Unsupported, format!("caisson does not support {what}; see docs/e2b.md"))
}

pub(crate) fn unsupported_call(request: &Request) -> Error {
    unsupported(format_args!("E2B's call {} {:.200}", request.method(), request.uri().path()))
}

/// Refuses the fields of a request that no handler reads, so that none is ignored.
pub(crate) fn refuse_rest(prefix: &str, rest: &Map<String, Value>) -> Result<()> {
    let asks = |(name, value): &(&String, &Value)| {
        let empty = **value == json!([]) || **value == json!({});
        !(value.is_null() || (empty && EMPTY_IS_ABSENT.contains(&name.as_str())))
    };
    match rest.iter().find(asks) {
        Some((name, _)) => Err(unsupported(format_args!("E2B's option `{prefix}{name:.64}`"))),
        None => Ok(()),
    }
}
