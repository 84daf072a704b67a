//! Words the library's errors as E2B's SDKs expect them, and refuses what is not supported.

use axum::Json;
use axum::extract::Request;
use axum::http::header::CONTENT_TYPE;
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use futures_util::stream;
use serde_json::{Map, Value, json};

use super::connect;
use crate::error::{Code, Error, Result};

/// Fields that ask for nothing when they are empty. An unknown one might forbid something.
const EMPTY_IS_ABSENT: [&str; 6] =
    ["mcp", "iam", "volumeMounts", "rules", "dnsServers", "httpsPorts"];

/// Replaces a handler's problem with the form of the protocol that the request spoke.
pub(super) async fn reword(request: Request, next: Next) -> Response {
    let path = request.uri().path();
    let is_rpc = path.starts_with("/process.") || path.starts_with("/filesystem.");
    let is_stream = request.headers().get(CONTENT_TYPE).is_some_and(|it| it == connect::STREAM);
    let response = next.run(request).await;
    let Some(error) = response.extensions().get::<Error>() else { return response };
    let status = crate::http::status(error.code());
    if is_stream {
        connect::respond(stream::iter([Err(error.clone().into())]), None)
    } else if is_rpc {
        (status, Json(connect::Fault::from(error.clone()))).into_response()
    } else {
        (status, Json(json!({ "code": status.as_u16(), "message": error.to_string() })))
            .into_response()
    }
}

/// The 502 by whose words the SDKs know that a sandbox no longer runs.
pub(super) fn gone(id: &str, why: &str) -> Error {
    Error::new(Code::UpstreamFailed, format!("the sandbox {id:.64} was not found: {why}"))
}

pub(super) fn ended(id: &str) -> Error {
    gone(id, "it was killed, or its time ran out")
}

pub(super) fn unsupported(what: impl std::fmt::Display) -> Error {
    Error::new(Code::Unsupported, format!("caisson does not support {what}; see docs/e2b.md"))
}

pub(super) fn unsupported_call(request: &Request) -> Error {
    unsupported(format_args!("E2B's call {} {:.200}", request.method(), request.uri().path()))
}

/// Refuses the fields of a request that no handler reads, so that none is ignored.
pub(super) fn refuse_rest(prefix: &str, rest: &Map<String, Value>) -> Result<()> {
    let asks = |(name, value): &(&String, &Value)| {
        let empty = **value == json!([]) || **value == json!({});
        !(value.is_null() || (empty && EMPTY_IS_ABSENT.contains(&name.as_str())))
    };
    match rest.iter().find(asks) {
        Some((name, _)) => Err(unsupported(format_args!("E2B's option `{prefix}{name:.64}`"))),
        None => Ok(()),
    }
}
