//! `/approvals`: the requests that rules with `ask` hold.

use axum::Json;
use axum::extract::Request;
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Response};
use caisson_model::{Approval, ApprovalAnswer, ApprovalFilter, Page};
use caisson_service::Caisson;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use crate::bodies::SentEvent;
use crate::extract::{Found, Input, Params, segment, whole};
use crate::problem::Answer;
use crate::sse;

pub(crate) fn routes() -> OpenApiRouter {
    OpenApiRouter::new().routes(routes!(list_approvals)).routes(routes!(answer_approval))
}

/// List the requests that wait for an approval. With `Accept: text/event-stream`, follow them: an
/// event holds each that waits, and an event `ended` the `id` of each that waits no longer.
#[utoipa::path(get, path = "/approvals", params(ApprovalFilter), responses(
    (status = 200, content((Page<Approval> = "application/json"), (SentEvent = "text/event-stream")))))]
async fn list_approvals(
    Found(caisson): Found<Caisson>,
    headers: HeaderMap,
    Params(filter): Params<ApprovalFilter>,
) -> Answer<Response> {
    if sse::is_wanted(&headers) {
        return Ok(sse::approvals(&caisson, filter)?);
    }
    Ok(Json(caisson.approvals(&filter).await?).into_response())
}

/// Allow or deny a request that waits. No key can do that for its own sandboxes.
#[utoipa::path(post, path = "/approvals/{id}", request_body = ApprovalAnswer, responses((status = 204)))]
async fn answer_approval(Found(caisson): Found<Caisson>, request: Request) -> Answer<StatusCode> {
    let (mut parts, body) = request.into_parts();
    let id = segment(&mut parts, "id").await?;
    let Input(answer) = Input::<ApprovalAnswer>::parse(&whole(&parts, body).await?)?;
    caisson.answer_approval(&id, answer).await?;
    Ok(StatusCode::NO_CONTENT)
}
