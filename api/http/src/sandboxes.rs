//! `/sandboxes`: their making, their state and their end.

use axum::Json;
use axum::http::{StatusCode, Uri};
use axum::response::Response;
use caisson_model::*;
use caisson_service::{Caisson, Sandbox};
use futures_util::future::try_join_all;
use futures_util::{StreamExt, stream};
use serde::Deserialize;
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use crate::extract::{Found, Input, ListQuery, Params, list_filter, raw, take_parameter};
use crate::problem::Answer;

pub(crate) fn routes() -> OpenApiRouter {
    OpenApiRouter::new()
        .routes(routes!(create_sandbox, list_sandboxes))
        .routes(routes!(get_sandbox, update_sandbox, delete_sandbox))
        .routes(routes!(pause))
        .routes(routes!(suspend))
        .routes(routes!(resume))
        .routes(routes!(fork))
        .routes(routes!(rollback))
        .routes(routes!(usage))
        .routes(routes!(console))
}

/// Create a sandbox that is ready for a command.
#[utoipa::path(post, path = "/sandboxes", request_body = NewSandbox, responses((status = 201, body = SandboxInfo)))]
async fn create_sandbox(
    Found(caisson): Found<Caisson>,
    Input(new): Input<NewSandbox>,
) -> Answer<(StatusCode, Json<SandboxInfo>)> {
    Ok((StatusCode::CREATED, Json(caisson.create(new).await?.info().await?)))
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
struct InState {
    /// Only those in this state. `deleted` lists those whose trace is still kept.
    #[param(inline)]
    state: Option<SandboxState>,
}

/// List the sandboxes.
#[utoipa::path(get, path = "/sandboxes", params(ListQuery, InState), responses((status = 200, body = Page<SandboxInfo>)))]
async fn list_sandboxes(
    Found(caisson): Found<Caisson>,
    uri: Uri,
) -> Answer<Json<Page<SandboxInfo>>> {
    let (InState { state }, rest) = take_parameter(&uri, "state")?;
    Ok(Json(caisson.sandboxes(&list_filter(&rest)?, state).await?))
}

/// Read what a sandbox has used, also after it is deleted.
#[utoipa::path(get, path = "/sandboxes/{id}/usage", responses((status = 200, body = Usage)))]
async fn usage(Found(sandbox): Found<Sandbox>) -> Answer<Json<Usage>> {
    Ok(Json(sandbox.usage().await?))
}

/// Describe a sandbox.
#[utoipa::path(get, path = "/sandboxes/{id}", responses((status = 200, body = SandboxInfo)))]
async fn get_sandbox(Found(sandbox): Found<Sandbox>) -> Answer<Json<SandboxInfo>> {
    Ok(Json(sandbox.info().await?))
}

/// Change a sandbox's name, labels or lifetime.
#[utoipa::path(patch, path = "/sandboxes/{id}", request_body = SandboxUpdate, responses((status = 200, body = SandboxInfo)))]
async fn update_sandbox(
    Found(sandbox): Found<Sandbox>,
    Input(update): Input<SandboxUpdate>,
) -> Answer<Json<SandboxInfo>> {
    Ok(Json(sandbox.update(update).await?))
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
struct Deleting {
    /// Leaves its volumes at their last commit, and so gives up what it has written since.
    discard: Option<bool>,
    /// Removes its trace, its output and its record too. It may have been deleted already.
    purge: Option<bool>,
}

/// Commit a sandbox's volumes, and delete it. Its snapshots, trace and output stay.
#[utoipa::path(delete, path = "/sandboxes/{id}", params(Deleting), responses((status = 204)))]
async fn delete_sandbox(
    Found(sandbox): Found<Sandbox>,
    Params(how): Params<Deleting>,
) -> Answer<StatusCode> {
    let deleted =
        if how.discard == Some(true) { sandbox.discard().await } else { sandbox.delete().await };
    match deleted {
        Err(error) if error.code() != Code::NotFound => Err(error),
        _ if how.purge == Some(true) => sandbox.purge().await,
        deleted => deleted,
    }?;
    Ok(StatusCode::NO_CONTENT)
}

/// Stop a sandbox's processors.
#[utoipa::path(post, path = "/sandboxes/{id}/pause", responses((status = 200, body = SandboxInfo)))]
async fn pause(Found(sandbox): Found<Sandbox>) -> Answer<Json<SandboxInfo>> {
    Ok(Json(sandbox.pause().await?))
}

/// Save a sandbox to disk and end its process.
#[utoipa::path(post, path = "/sandboxes/{id}/suspend", responses((status = 200, body = SandboxInfo)))]
async fn suspend(Found(sandbox): Found<Sandbox>) -> Answer<Json<SandboxInfo>> {
    Ok(Json(sandbox.suspend().await?))
}

/// How to resume.
#[derive(Default, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
struct Resume {
    /// Boots the disk of a failed sandbox, or of a suspended one whose memory this host cannot
    /// restore. The commands that were running are `lost`.
    disk_only: bool,
}

/// Let a paused or suspended sandbox run again.
#[utoipa::path(post, path = "/sandboxes/{id}/resume", request_body = Resume, responses((status = 200, body = SandboxInfo)))]
async fn resume(
    Found(sandbox): Found<Sandbox>,
    Input(how): Input<Resume>,
) -> Answer<Json<SandboxInfo>> {
    Ok(Json(if how.disk_only { sandbox.resume_disk_only().await } else { sandbox.resume().await }?))
}

/// Copy a sandbox, with its memory and its processes: all the copies, or none.
#[utoipa::path(post, path = "/sandboxes/{id}/fork", request_body = Fork, responses((status = 201, body = Page<SandboxInfo>)))]
async fn fork(
    Found(sandbox): Found<Sandbox>,
    Input(fork): Input<Fork>,
) -> Answer<(StatusCode, Json<Page<SandboxInfo>>)> {
    let forks = try_join_all(sandbox.fork(fork).await?.iter().map(Sandbox::info)).await?;
    Ok((StatusCode::CREATED, Json(Page::whole(forks))))
}

/// Where to go back to.
#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct Rollback {
    /// A snapshot's id or name; by default, its last suspend or checkpoint.
    snapshot: Option<String>,
}

/// Take a sandbox back to a saved state. Its policy, taint and spent budget stay.
#[utoipa::path(post, path = "/sandboxes/{id}/rollback", request_body = Rollback, responses((status = 200, body = SandboxInfo)))]
async fn rollback(
    Found(sandbox): Found<Sandbox>,
    Input(to): Input<Rollback>,
) -> Answer<Json<SandboxInfo>> {
    Ok(Json(match to.snapshot {
        Some(snapshot) => sandbox.rollback(&snapshot).await,
        None => sandbox.rollback_to_last().await,
    }?))
}

/// Read the end of the guest's serial console.
#[utoipa::path(get, path = "/sandboxes/{id}/console", responses((status = 200, body = String, content_type = "text/plain")))]
async fn console(Found(sandbox): Found<Sandbox>) -> Answer<Response> {
    let text = sandbox.console().await?;
    Ok(raw("text/plain; charset=utf-8", stream::iter([Ok(text.into())]).boxed()))
}
