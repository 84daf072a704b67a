//! `/metrics`, and the count of the API's own answers.

use axum::extract::{Request, State};
use axum::http::header::CONTENT_TYPE;
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};

use crate::Caisson;
use crate::error::Result;

pub(super) async fn scrape(caisson: Caisson) -> Result<Response> {
    caisson.caller.require_operator("reading metrics")?;
    let text = caisson.engine.metrics.render(&caisson.engine)?;
    Ok(([(CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")], text).into_response())
}

pub(super) async fn count(
    State(caisson): State<Caisson>,
    request: Request,
    next: Next,
) -> Response {
    let response = next.run(request).await;
    caisson.engine.metrics.answered(response.status().as_u16());
    response
}
