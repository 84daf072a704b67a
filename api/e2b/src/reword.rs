//! Words the service's errors as E2B's SDKs expect them.

use axum::Json;
use axum::extract::Request;
use axum::http::header::CONTENT_TYPE;
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use caisson_model::Error;
use futures_util::stream;
use serde_json::json;

use crate::connect;

/// Replaces a handler's problem with the form of the protocol that the request spoke.
pub async fn errors(request: Request, next: Next) -> Response {
    let path = request.uri().path();
    let is_rpc = path.starts_with("/process.") || path.starts_with("/filesystem.");
    let is_stream = request.headers().get(CONTENT_TYPE).is_some_and(|it| it == connect::STREAM);
    let response = next.run(request).await;
    let Some(error) = response.extensions().get::<Error>() else { return response };
    let status = caisson_model::wire::status(error.code());
    if is_stream {
        connect::respond(stream::iter([Err(error.clone().into())]), None)
    } else if is_rpc {
        (status, Json(connect::Fault::from(error.clone()))).into_response()
    } else {
        (status, Json(json!({ "code": status.as_u16(), "message": error.to_string() })))
            .into_response()
    }
}
