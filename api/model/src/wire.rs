//! The shapes that only the HTTP API has, which its server and its client share.

use http::StatusCode;
use serde::{Deserialize, Serialize};

use crate::error::{Code, Error};

/// Why a request failed, as in RFC 9457.
#[derive(Debug, Serialize, Deserialize, utoipa::ToSchema)]
pub struct Problem {
    /// Always `about:blank`: `code` tells problems apart.
    #[serde(rename = "type")]
    kind: String,
    /// The status's name.
    title: String,
    /// The status.
    status: u16,
    /// A stable word for the kind of failure.
    code: Code,
    /// The cause and, where there is one, the remedy.
    detail: String,
}

impl From<&Error> for Problem {
    fn from(error: &Error) -> Self {
        let status = status(error.code());
        Self {
            kind: "about:blank".into(),
            title: status.canonical_reason().unwrap_or_default().into(),
            status: status.as_u16(),
            code: error.code(),
            detail: error.to_string(),
        }
    }
}

impl From<Problem> for Error {
    fn from(problem: Problem) -> Self {
        Self::new(problem.code, problem.detail)
    }
}

/// The HTTP status of each kind of failure.
pub fn status(code: Code) -> StatusCode {
    match code {
        Code::InvalidRequest | Code::InvalidPolicy => StatusCode::BAD_REQUEST,
        Code::Unauthorized => StatusCode::UNAUTHORIZED,
        Code::Forbidden => StatusCode::FORBIDDEN,
        Code::NotFound => StatusCode::NOT_FOUND,
        Code::MethodNotAllowed => StatusCode::METHOD_NOT_ALLOWED,
        Code::Conflict | Code::SandboxFailed | Code::Incompatible => StatusCode::CONFLICT,
        Code::Gone => StatusCode::GONE,
        Code::TooLarge => StatusCode::PAYLOAD_TOO_LARGE,
        Code::Corrupt => StatusCode::UNPROCESSABLE_ENTITY,
        Code::LimitReached => StatusCode::TOO_MANY_REQUESTS,
        Code::DiskFull => StatusCode::INSUFFICIENT_STORAGE,
        Code::UpstreamFailed => StatusCode::BAD_GATEWAY,
        Code::Unavailable => StatusCode::SERVICE_UNAVAILABLE,
        Code::Unsupported => StatusCode::NOT_IMPLEMENTED,
        Code::Internal => StatusCode::INTERNAL_SERVER_ERROR,
    }
}

/// The data of a `stdout` or `stderr` event.
#[derive(Serialize, Deserialize, utoipa::ToSchema)]
pub struct Piece {
    /// Where in its stream it begins.
    pub offset: u64,
    /// Text, or base64.
    pub data: String,
}

/// A text message on a terminal's WebSocket.
#[derive(Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
#[allow(missing_docs, reason = "each variant describes its fields")]
pub enum Control {
    /// From the client.
    Resize { rows: u16, cols: u16 },
    /// From the daemon, last. `exit_code` is null if the command is lost.
    Exit { command_id: String, exit_code: Option<i32>, error: Option<String> },
}

/// What would let a denied attempt pass.
#[derive(Debug, Serialize, Deserialize, utoipa::ToSchema)]
pub struct Remedy {
    /// The narrowest change to the policy. Null where the client must change, or where only the
    /// policy's author can choose: the denial's `detail` then says what to do.
    pub change: Option<caisson_policy::PolicyChange>,
}
