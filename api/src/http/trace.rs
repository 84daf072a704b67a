//! What a sandbox's gateway saw: the trace, and the frames themselves.

use axum::Json;
use axum::http::HeaderMap;
use axum::http::header::ACCEPT;
use axum::response::{IntoResponse, Response};
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::extract::{Params, raw};
use super::spec::Binary;
use super::spec::SentEvent;
use crate::Sandbox;
use crate::error::Result;
use crate::model::{Event, Page, TraceFilter};

pub(super) fn routes() -> OpenApiRouter {
    OpenApiRouter::new().routes(routes!(trace)).routes(routes!(capture))
}

/// List a sandbox's events. With `Accept: text/event-stream`, follow them until it is deleted.
#[utoipa::path(get, path = "/sandboxes/{id}/trace", params(TraceFilter), responses(
    (status = 200, content((Page<Event> = "application/json"), (SentEvent = "text/event-stream")))))]
async fn trace(
    sandbox: Sandbox,
    headers: HeaderMap,
    Params(filter): Params<TraceFilter>,
) -> Result<Response> {
    let accept = headers.get(ACCEPT).and_then(|accept| accept.to_str().ok());
    if accept.is_some_and(|accept| accept.contains("text/event-stream")) {
        return super::sse::trace(&sandbox, &headers, filter);
    }
    Ok(Json(sandbox.trace(&filter).await?).into_response())
}

/// Capture a sandbox's virtual link as pcapng, until this connection closes.
#[utoipa::path(get, path = "/sandboxes/{id}/capture", responses((status = 200, body = Binary, content_type = "application/x-pcapng")))]
async fn capture(sandbox: Sandbox) -> Result<Response> {
    Ok(raw("application/x-pcapng", sandbox.capture().await?))
}
