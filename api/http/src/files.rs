//! `…/files`, `…/dir`, `…/archive` and `…/changes`: a sandbox's files.

use axum::Json;
use axum::body::Body;
use axum::http::StatusCode;
use axum::response::Response;
use caisson_model::{Change, Error, FileInfo, Page};
use caisson_service::Sandbox;
use serde::Deserialize;
use utoipa::IntoParams;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use crate::bodies::Binary;
use crate::extract::{Found, Params, raw, streamed};
use crate::problem::Answer;

pub(crate) fn routes() -> OpenApiRouter {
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
pub(crate) struct At {
    /// An absolute path in the guest.
    pub path: String,
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
struct Access {
    /// An absolute path in the guest.
    path: String,
    /// Whose rights the call has; root's by default.
    user: Option<String>,
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
struct NewFile {
    /// An absolute path in the guest. Missing folders are made.
    path: String,
    /// Its permissions, in octal.
    mode: Option<String>,
    /// Whose rights the call has, and who owns a new file; root by default.
    user: Option<String>,
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub(crate) struct Since {
    /// A snapshot's id or name; by default, the sandbox's creation.
    pub since: Option<String>,
}

/// Read a file.
#[utoipa::path(get, path = "/sandboxes/{id}/files", params(Access),
    responses((status = 200, body = Binary, content_type = "application/octet-stream")))]
async fn read_file(Found(sandbox): Found<Sandbox>, Params(at): Params<Access>) -> Answer<Response> {
    Ok(raw("application/octet-stream", sandbox.files(at.user.as_deref()).download(&at.path).await?))
}

/// Write a file. If the body breaks off, any old file stays as it was.
#[utoipa::path(put, path = "/sandboxes/{id}/files", params(NewFile),
    request_body(content = Binary, content_type = "application/octet-stream"), responses((status = 204)))]
async fn write_file(
    Found(sandbox): Found<Sandbox>,
    Params(new): Params<NewFile>,
    body: Body,
) -> Answer<StatusCode> {
    let octal = |text: String| {
        let mode = u32::from_str_radix(&text, 8).ok().filter(|&mode| mode <= 0o7777);
        mode.ok_or_else(|| {
            Error::invalid(format!("`mode` must be octal, like 644, not {text:.32?}"))
        })
    };
    let (files, mode) = (sandbox.files(new.user.as_deref()), new.mode.map(octal).transpose()?);
    files.upload(&new.path, mode, streamed(body)).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Remove a file, or a folder with all that it holds.
#[utoipa::path(delete, path = "/sandboxes/{id}/files", params(Access), responses((status = 204)))]
async fn remove_file(
    Found(sandbox): Found<Sandbox>,
    Params(at): Params<Access>,
) -> Answer<StatusCode> {
    sandbox.files(at.user.as_deref()).remove(&at.path).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Describe a file.
#[utoipa::path(get, path = "/sandboxes/{id}/stat", params(Access), responses((status = 200, body = FileInfo)))]
async fn stat_file(
    Found(sandbox): Found<Sandbox>,
    Params(at): Params<Access>,
) -> Answer<Json<FileInfo>> {
    Ok(Json(sandbox.files(at.user.as_deref()).stat(&at.path).await?))
}

/// List a folder.
#[utoipa::path(get, path = "/sandboxes/{id}/dir", params(Access), responses((status = 200, body = Page<FileInfo>)))]
async fn list_dir(
    Found(sandbox): Found<Sandbox>,
    Params(at): Params<Access>,
) -> Answer<Json<Page<FileInfo>>> {
    Ok(Json(sandbox.files(at.user.as_deref()).list(&at.path).await.map(Page::whole)?))
}

/// Read what a folder holds, or one file, as a tar.
#[utoipa::path(get, path = "/sandboxes/{id}/archive", params(Access),
    responses((status = 200, body = Binary, content_type = "application/x-tar")))]
async fn pack(Found(sandbox): Found<Sandbox>, Params(at): Params<Access>) -> Answer<Response> {
    Ok(raw("application/x-tar", sandbox.files(at.user.as_deref()).pack(&at.path).await?))
}

/// Unpack a tar into a folder. If the body breaks off, each file is the old one or the new one.
#[utoipa::path(put, path = "/sandboxes/{id}/archive", params(Access),
    request_body(content((Binary = "application/x-tar"), (Binary = "application/octet-stream"))),
    responses((status = 204)))]
async fn unpack(
    Found(sandbox): Found<Sandbox>,
    Params(at): Params<Access>,
    body: Body,
) -> Answer<StatusCode> {
    sandbox.files(at.user.as_deref()).unpack(&at.path, streamed(body)).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// List the files that a sandbox has added, changed and removed.
#[utoipa::path(get, path = "/sandboxes/{id}/changes", params(Since), responses((status = 200, body = Page<Change>)))]
async fn sandbox_changes(
    Found(sandbox): Found<Sandbox>,
    Params(from): Params<Since>,
) -> Answer<Json<Page<Change>>> {
    Ok(Json(sandbox.changes(from.since.as_deref()).await.map(Page::whole)?))
}
