//! Errors as RFC 9457 problems.

use axum::http::StatusCode;
use axum::http::header::{CONTENT_TYPE, RETRY_AFTER, WWW_AUTHENTICATE};
use axum::response::{IntoResponse, Response};
use axum::{Extension, Json};
use serde::{Deserialize, Serialize};

use crate::error::{Code, Error};

pub(super) const MEDIA_TYPE: &str = "application/problem+json";

/// Why a request failed, as in RFC 9457.
#[derive(Debug, Serialize, Deserialize, utoipa::ToSchema)]
pub(crate) struct Problem {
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

impl IntoResponse for Error {
    fn into_response(self) -> Response {
        let advice = match self.code() {
            Code::Unauthorized => Some([(WWW_AUTHENTICATE, "Bearer")]),
            Code::LimitReached | Code::Unavailable => Some([(RETRY_AFTER, "1")]),
            Code::Internal => {
                tracing::error!(error = %self, "a request failed");
                None
            }
            _ => None,
        };
        let body = Json(Problem::from(&self));
        // The error rides along, for a front that words it in another way.
        (status(self.code()), advice, [(CONTENT_TYPE, MEDIA_TYPE)], Extension(self), body)
            .into_response()
    }
}

pub(crate) fn status(code: Code) -> StatusCode {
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
