//! The gateway's own answers, in the form that each client shows to whoever runs it.

use caisson_policy::{Reason, Verdict};
use http::header::{self, HeaderName};
use http::{HeaderMap, HeaderValue, Response, StatusCode};

use super::download::Download;
use crate::fault::Fault;

pub(super) const DENIED: HeaderName = HeaderName::from_static("caisson-denied");
pub(super) const FAILED: HeaderName = HeaderName::from_static("caisson-failed");

/// How their `User-Agent` starts.
const REGISTRY_CLIENTS: [&str; 5] =
    ["buildkit/", "containerd/", "containers/", "docker/", "skopeo/"];

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Form {
    /// All that git shows.
    Text,
    /// npm shows only the field `error`.
    Json,
    /// MCP's clients and OpenAI's SDKs show only `error.message`.
    Rpc,
    /// Clients of container registries show only a list `errors`.
    Registry,
    /// A gRPC client shows only its own status.
    Grpc,
}

impl Form {
    pub fn wanted_by(headers: &HeaderMap) -> Self {
        let get = |name| headers.get(name).map_or(&b""[..], HeaderValue::as_bytes);
        let is_json = |name| get(name).windows(4).any(|word| word == b"json");
        if get(header::CONTENT_TYPE).starts_with(b"application/grpc") {
            Self::Grpc
        } else if REGISTRY_CLIENTS
            .iter()
            .any(|it| get(header::USER_AGENT).starts_with(it.as_bytes()))
        {
            Self::Registry
        } else if headers.contains_key("x-stainless-lang")
            || is_json(header::ACCEPT) && get(header::ACCEPT).ends_with(b"text/event-stream")
        {
            Self::Rpc
        } else if is_json(header::ACCEPT) || get(header::USER_AGENT).starts_with(b"npm/") {
            Self::Json
        } else {
            Self::Text
        }
    }
}

pub(super) fn response(fault: &Fault, form: Form) -> Response<Download> {
    let is_denied = fault.verdict == Verdict::Deny;
    let status = match fault.reason {
        Reason::BadRequest => StatusCode::BAD_REQUEST,
        Reason::Limit | Reason::DaemonUnavailable => StatusCode::SERVICE_UNAVAILABLE,
        Reason::UpstreamTimeout => StatusCode::GATEWAY_TIMEOUT,
        _ if is_denied => StatusCode::FORBIDDEN,
        _ => StatusCode::BAD_GATEWAY,
    };
    let verb = if is_denied { "denied" } else { "could not complete" };
    let message = format!("caisson {verb} this request: {fault}");
    let reason = fault.reason.as_str();
    let (kind, body) = match form {
        Form::Text => ("text/plain; charset=utf-8", format!("{message}\n")),
        Form::Json => {
            let body =
                serde_json::json!({ "error": message, "reason": reason, "rule": fault.rule });
            ("application/json", format!("{body}\n"))
        }
        Form::Rpc => {
            let error = serde_json::json!({ "code": -32000, "message": message });
            let body = serde_json::json!({ "jsonrpc": "2.0", "id": null, "error": error });
            ("application/json", format!("{body}\n"))
        }
        Form::Registry => {
            let code = if is_denied { "DENIED" } else { "UNAVAILABLE" };
            let body = serde_json::json!({ "errors": [{ "code": code, "message": message }] });
            ("application/json", format!("{body}\n"))
        }
        Form::Grpc => ("application/grpc", String::new()),
    };
    let mut response = Response::new(Download::Own(Some(body.into())));
    *response.status_mut() = status;
    let headers = response.headers_mut();
    headers.insert(header::CONTENT_TYPE, HeaderValue::from_static(kind));
    headers.insert(if is_denied { DENIED } else { FAILED }, HeaderValue::from_static(reason));
    if form == Form::Grpc {
        // PERMISSION_DENIED, or UNAVAILABLE.
        let code = if status == StatusCode::FORBIDDEN { "7" } else { "14" };
        headers.insert("grpc-status", HeaderValue::from_static(code));
        if let Ok(message) = HeaderValue::try_from(message.replace('%', "%25")) {
            headers.insert("grpc-message", message);
        }
    }
    response
}
