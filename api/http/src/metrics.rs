//! `/metrics`, and the count of the API's own answers.

use axum::extract::{Request, State};
use axum::http::header::CONTENT_TYPE;
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use caisson_service::Caisson;

use crate::extract::Found;
use crate::problem::Answer;

pub(crate) async fn scrape(Found(caisson): Found<Caisson>) -> Answer<Response> {
    let text = caisson.metrics().await?;
    Ok(([(CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")], text).into_response())
}

pub async fn count(State(caisson): State<Caisson>, request: Request, next: Next) -> Response {
    let response = next.run(request).await;
    caisson.count_answer(response.status().as_u16());
    response
}
