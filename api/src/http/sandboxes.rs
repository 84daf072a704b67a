//! `/sandboxes`: their making, their state and their end.

use axum::Json;
use axum::http::StatusCode;
use axum::response::Response;
use futures_util::{StreamExt, stream};
use serde::Deserialize;
use utoipa::ToSchema;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::extract::{Input, ListQuery, raw};
use crate::error::Result;
use crate::model::*;
use crate::{Caisson, Sandbox};

pub(super) fn routes() -> OpenApiRouter {
    OpenApiRouter::new()
        .routes(routes!(create_sandbox, list_sandboxes))
        .routes(routes!(get_sandbox, update_sandbox, delete_sandbox))
        .routes(routes!(pause))
        .routes(routes!(suspend))
        .routes(routes!(resume))
        .routes(routes!(fork))
        .routes(routes!(rollback))
        .routes(routes!(console))
}

/// Create a sandbox that is ready for a command.
#[utoipa::path(post, path = "/sandboxes", request_body = NewSandbox, responses((status = 201, body = SandboxInfo)))]
async fn create_sandbox(
    caisson: Caisson,
    Input(new): Input<NewSandbox>,
) -> Result<(StatusCode, Json<SandboxInfo>)> {
    Ok((StatusCode::CREATED, Json(caisson.create(new).await?.info()?)))
}

/// List the sandboxes.
#[utoipa::path(get, path = "/sandboxes", params(ListQuery), responses((status = 200, body = Page<SandboxInfo>)))]
async fn list_sandboxes(caisson: Caisson, filter: ListFilter) -> Result<Json<Page<SandboxInfo>>> {
    caisson.sandboxes(&filter).map(Json)
}

/// Describe a sandbox.
#[utoipa::path(get, path = "/sandboxes/{id}", responses((status = 200, body = SandboxInfo)))]
async fn get_sandbox(sandbox: Sandbox) -> Result<Json<SandboxInfo>> {
    sandbox.info().map(Json)
}

/// Change a sandbox's name, labels or lifetime.
#[utoipa::path(patch, path = "/sandboxes/{id}", request_body = SandboxUpdate, responses((status = 200, body = SandboxInfo)))]
async fn update_sandbox(
    sandbox: Sandbox,
    Input(update): Input<SandboxUpdate>,
) -> Result<Json<SandboxInfo>> {
    sandbox.update(update).map(Json)
}

/// Delete a sandbox. Its snapshots, trace and output stay.
#[utoipa::path(delete, path = "/sandboxes/{id}", responses((status = 204)))]
async fn delete_sandbox(sandbox: Sandbox) -> Result<StatusCode> {
    sandbox.delete().await.map(|()| StatusCode::NO_CONTENT)
}

/// Stop a sandbox's processors.
#[utoipa::path(post, path = "/sandboxes/{id}/pause", responses((status = 200, body = SandboxInfo)))]
async fn pause(sandbox: Sandbox) -> Result<Json<SandboxInfo>> {
    sandbox.pause().await.map(Json)
}

/// Save a sandbox to disk and end its process.
#[utoipa::path(post, path = "/sandboxes/{id}/suspend", responses((status = 200, body = SandboxInfo)))]
async fn suspend(sandbox: Sandbox) -> Result<Json<SandboxInfo>> {
    sandbox.suspend().await.map(Json)
}

/// How to resume.
#[derive(Default, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
struct Resume {
    /// Boots a suspended sandbox's disk, as when this host cannot restore its memory. The commands
    /// that were running are `lost`.
    disk_only: bool,
}

/// Let a paused or suspended sandbox run again.
#[utoipa::path(post, path = "/sandboxes/{id}/resume", request_body = Resume, responses((status = 200, body = SandboxInfo)))]
async fn resume(sandbox: Sandbox, Input(how): Input<Resume>) -> Result<Json<SandboxInfo>> {
    if how.disk_only { sandbox.resume_disk_only().await } else { sandbox.resume().await }.map(Json)
}

/// Copy a sandbox, with its memory and its processes: all the copies, or none.
#[utoipa::path(post, path = "/sandboxes/{id}/fork", request_body = Fork, responses((status = 201, body = Page<SandboxInfo>)))]
async fn fork(
    sandbox: Sandbox,
    Input(fork): Input<Fork>,
) -> Result<(StatusCode, Json<Page<SandboxInfo>>)> {
    let forks = sandbox.fork(fork).await?.iter().map(Sandbox::info).collect::<Result<_>>()?;
    Ok((StatusCode::CREATED, Json(Page::whole(forks))))
}

/// Where to go back to.
#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct Rollback {
    /// A snapshot's id or name.
    snapshot: String,
}

/// Take a sandbox back to a snapshot. Its policy, taint and spent budget stay.
#[utoipa::path(post, path = "/sandboxes/{id}/rollback", request_body = Rollback, responses((status = 200, body = SandboxInfo)))]
async fn rollback(sandbox: Sandbox, Input(to): Input<Rollback>) -> Result<Json<SandboxInfo>> {
    sandbox.rollback(&to.snapshot).await.map(Json)
}

/// Read the end of the guest's serial console.
#[utoipa::path(get, path = "/sandboxes/{id}/console", responses((status = 200, body = String, content_type = "text/plain")))]
async fn console(sandbox: Sandbox) -> Result<Response> {
    let text = sandbox.console().await?;
    Ok(raw("text/plain; charset=utf-8", stream::iter([Ok(text.into())]).boxed()))
}
