//! `…/files`, `…/dir`, `…/archive` and `…/changes`: a sandbox's files.

use axum::Json;
use axum::body::Body;
use axum::http::StatusCode;
use axum::response::Response;
use serde::Deserialize;
use utoipa::IntoParams;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::extract::{Params, raw, streamed};
use super::spec::Binary;
use crate::error::{Error, Result};
use crate::model::{Change, FileInfo, Page};
use crate::{FileOptions, Sandbox};

pub(super) fn routes() -> OpenApiRouter {
    OpenApiRouter::new()
        .routes(routes!(read_file, write_file, remove_file))
        .routes(routes!(stat_file))
        .routes(routes!(list_dir))
        .routes(routes!(pack, unpack))
        .routes(routes!(sandbox_changes))
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub(super) struct At {
    /// An absolute path in the guest.
    pub path: String,
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
struct NewFile {
    /// An absolute path in the guest. Missing folders are made.
    path: String,
    /// Its permissions, in octal.
    mode: Option<String>,
    /// Its owner; root by default.
    user: Option<String>,
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub(super) struct Since {
    /// A snapshot's id or name; by default, the sandbox's creation.
    pub since: Option<String>,
}

/// Read a file.
#[utoipa::path(get, path = "/sandboxes/{id}/files", params(At),
    responses((status = 200, body = Binary, content_type = "application/octet-stream")))]
async fn read_file(sandbox: Sandbox, Params(at): Params<At>) -> Result<Response> {
    Ok(raw("application/octet-stream", sandbox.download(&at.path).await?))
}

/// Write a file. If the body breaks off, any old file stays as it was.
#[utoipa::path(put, path = "/sandboxes/{id}/files", params(NewFile),
    request_body(content = Binary, content_type = "application/octet-stream"), responses((status = 204)))]
async fn write_file(
    sandbox: Sandbox,
    Params(new): Params<NewFile>,
    body: Body,
) -> Result<StatusCode> {
    let octal = |text: String| {
        let mode = u32::from_str_radix(&text, 8).ok().filter(|&mode| mode <= 0o7777);
        mode.ok_or_else(|| {
            Error::invalid(format!("`mode` must be octal, like 644, not {text:.32?}"))
        })
    };
    let options = FileOptions { mode: new.mode.map(octal).transpose()?, user: new.user };
    sandbox.upload(&new.path, options, streamed(body)).await.map(|()| StatusCode::NO_CONTENT)
}

/// Remove a file, or a folder with all that it holds.
#[utoipa::path(delete, path = "/sandboxes/{id}/files", params(At), responses((status = 204)))]
async fn remove_file(sandbox: Sandbox, Params(at): Params<At>) -> Result<StatusCode> {
    sandbox.remove(&at.path).await.map(|()| StatusCode::NO_CONTENT)
}

/// Describe a file.
#[utoipa::path(get, path = "/sandboxes/{id}/stat", params(At), responses((status = 200, body = FileInfo)))]
async fn stat_file(sandbox: Sandbox, Params(at): Params<At>) -> Result<Json<FileInfo>> {
    sandbox.stat(&at.path).await.map(Json)
}

/// List a folder.
#[utoipa::path(get, path = "/sandboxes/{id}/dir", params(At), responses((status = 200, body = Page<FileInfo>)))]
async fn list_dir(sandbox: Sandbox, Params(at): Params<At>) -> Result<Json<Page<FileInfo>>> {
    sandbox.list(&at.path).await.map(Page::whole).map(Json)
}

/// Read what a folder holds, or one file, as a tar.
#[utoipa::path(get, path = "/sandboxes/{id}/archive", params(At),
    responses((status = 200, body = Binary, content_type = "application/x-tar")))]
async fn pack(sandbox: Sandbox, Params(at): Params<At>) -> Result<Response> {
    Ok(raw("application/x-tar", sandbox.pack(&at.path).await?))
}

/// Unpack a tar into a folder.
#[utoipa::path(put, path = "/sandboxes/{id}/archive", params(At),
    request_body(content((Binary = "application/x-tar"), (Binary = "application/octet-stream"))),
    responses((status = 204)))]
async fn unpack(sandbox: Sandbox, Params(at): Params<At>, body: Body) -> Result<StatusCode> {
    sandbox.unpack(&at.path, streamed(body)).await.map(|()| StatusCode::NO_CONTENT)
}

/// List the files that a sandbox has added, changed and removed.
#[utoipa::path(get, path = "/sandboxes/{id}/changes", params(Since), responses((status = 200, body = Page<Change>)))]
async fn sandbox_changes(
    sandbox: Sandbox,
    Params(from): Params<Since>,
) -> Result<Json<Page<Change>>> {
    sandbox.changes(from.since.as_deref()).await.map(Page::whole).map(Json)
}
