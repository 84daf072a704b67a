//! Errors as RFC 9457 problems.

use axum::http::header::{CONTENT_TYPE, RETRY_AFTER, WWW_AUTHENTICATE};
use axum::response::{IntoResponse, Response};
use axum::{Extension, Json};
use caisson_model::wire::{Problem, status};
use caisson_model::{Code, Error};

pub(crate) const MEDIA_TYPE: &str = "application/problem+json";

/// What a handler gives.
pub type Answer<T> = Result<T, Failure>;

/// An error that is about to be answered.
#[derive(Debug)]
pub struct Failure(pub Error);

impl<E: Into<Error>> From<E> for Failure {
    fn from(error: E) -> Self {
        Self(error.into())
    }
}

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        let Self(error) = self;
        let advice = match error.code() {
            Code::Unauthorized => Some([(WWW_AUTHENTICATE, "Bearer")]),
            Code::LimitReached | Code::Unavailable => Some([(RETRY_AFTER, "1")]),
            Code::Internal => {
                tracing::error!(%error, "a request failed");
                None
            }
            _ => None,
        };
        let body = Json(Problem::from(&error));
        // The error rides along, for a front that words it in another way.
        (status(error.code()), advice, [(CONTENT_TYPE, MEDIA_TYPE)], Extension(error), body)
            .into_response()
    }
}
