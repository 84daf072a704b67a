//! `…/code`: running code in contexts.

use axum::Json;
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Response};
use caisson_model::{CodeResult, ContextInfo, NewCode, Page};
use caisson_service::{ContextAction, Sandbox};
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use crate::backlog::Backlog;
use crate::bodies::SentEvent;
use crate::extract::{Found, Input, Name};
use crate::problem::Answer;
use crate::sse;

pub(crate) fn routes() -> OpenApiRouter {
    OpenApiRouter::new()
        .routes(routes!(run_code))
        .routes(routes!(list_contexts))
        .routes(routes!(delete_context))
        .routes(routes!(interrupt))
}

/// Run code in a context, which keeps its state. With `Accept: text/event-stream`, follow it. If the
/// client goes away, the code is interrupted.
#[utoipa::path(post, path = "/sandboxes/{id}/code", request_body = NewCode, responses(
    (status = 200, content((CodeResult = "application/json"), (SentEvent = "text/event-stream")))))]
async fn run_code(
    Found(sandbox): Found<Sandbox>,
    backlog: Backlog,
    headers: HeaderMap,
    Input(new): Input<NewCode>,
) -> Answer<Response> {
    // A result is held whole, and cannot be refused once its code has run.
    backlog.admit(usize::MAX)?;
    let run = sandbox.start_code(new, false).await?;
    if sse::is_wanted(&headers) {
        return Ok(sse::code(run));
    }
    Ok(Json(run.finish().await?).into_response())
}

/// List a sandbox's contexts.
#[utoipa::path(get, path = "/sandboxes/{id}/contexts", responses((status = 200, body = Page<ContextInfo>)))]
async fn list_contexts(Found(sandbox): Found<Sandbox>) -> Answer<Json<Page<ContextInfo>>> {
    Ok(Json(Page::whole(sandbox.contexts().await?)))
}

/// End a context, with its state and its processes.
#[utoipa::path(delete, path = "/sandboxes/{id}/contexts/{name}", responses((status = 204)))]
async fn delete_context(Found(sandbox): Found<Sandbox>, Name(name): Name) -> Answer<StatusCode> {
    sandbox.change_context(&name, ContextAction::Remove).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Interrupt the code that runs in a context, as Ctrl-C would.
#[utoipa::path(post, path = "/sandboxes/{id}/contexts/{name}/interrupt", responses((status = 204)))]
async fn interrupt(Found(sandbox): Found<Sandbox>, Name(name): Name) -> Answer<StatusCode> {
    sandbox.change_context(&name, ContextAction::Interrupt).await?;
    Ok(StatusCode::NO_CONTENT)
}
