//! `…/files`, `…/dir`, `…/tree`, `…/archive` and `…/changes`: a sandbox's files.

use std::path::Path;

use axum::Json;
use axum::body::Body;
use axum::http::StatusCode;
use axum::response::Response;
use caisson_model::{Change, Error, FileInfo, Page, Result};
use caisson_service::{Files, Sandbox};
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
        .routes(routes!(list_tree))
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
    /// In place of `user`: who is given what root's rights make.
    owner: Option<String>,
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
struct NewFolder {
    /// An absolute path in the guest. Missing folders are made.
    path: String,
    /// Whose rights the call has; root's by default.
    user: Option<String>,
    /// In place of `user`: who is given what root's rights make.
    owner: Option<String>,
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
struct Tree {
    /// An absolute path in the guest.
    path: String,
    /// Leaves out all but the folders.
    #[serde(default)]
    only_folders: bool,
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub(crate) struct Since {
    /// A snapshot's id or name; by default, the sandbox's creation.
    since: Option<String>,
    /// Only what is at or below this absolute path.
    path: Option<String>,
}

impl Since {
    /// The part of what `compare` finds that was asked for.
    pub async fn list(
        &self,
        compare: impl AsyncFnOnce(Option<&str>) -> Result<Vec<Change>>,
    ) -> Answer<Json<Page<Change>>> {
        let path = self.path.as_deref().unwrap_or("/");
        if !path.starts_with('/') {
            return Err(Error::invalid(format!("the path {path:.200?} must be absolute")).into());
        }
        let mut changes = compare(self.since.as_deref()).await?;
        changes.retain(|change| Path::new(&change.path).starts_with(path));
        Ok(Json(Page::whole(changes)))
    }
}

fn writer(sandbox: &Sandbox, user: Option<&str>, owner: Option<String>) -> Result<Files> {
    let files = sandbox.files(user);
    match (user, owner) {
        (Some(_), Some(_)) => Err(Error::invalid("give `user` or `owner`, not both")),
        (Some(_), None) => Ok(files),
        (None, owner) => Ok(owner.into_iter().fold(files, |files, owner| files.owned_by(&owner))),
    }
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
    let (files, mode) =
        (writer(&sandbox, new.user.as_deref(), new.owner)?, new.mode.map(octal).transpose()?);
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

/// List a folder and all below it. A folder's `version` tells whether its own files have changed.
#[utoipa::path(get, path = "/sandboxes/{id}/tree", params(Tree), responses((status = 200, body = Page<FileInfo>)))]
async fn list_tree(
    Found(sandbox): Found<Sandbox>,
    Params(at): Params<Tree>,
) -> Answer<Json<Page<FileInfo>>> {
    Ok(Json(Page::whole(sandbox.files(None).tree(&at.path, !at.only_folders).await?)))
}

/// Read what a folder holds, or one file, as a tar.
#[utoipa::path(get, path = "/sandboxes/{id}/archive", params(Access),
    responses((status = 200, body = Binary, content_type = "application/x-tar")))]
async fn pack(Found(sandbox): Found<Sandbox>, Params(at): Params<Access>) -> Answer<Response> {
    Ok(raw("application/x-tar", sandbox.files(at.user.as_deref()).pack(&at.path).await?))
}

/// Unpack a tar into a folder. If the body breaks off, each file is the old one or the new one.
#[utoipa::path(put, path = "/sandboxes/{id}/archive", params(NewFolder),
    request_body(content((Binary = "application/x-tar"), (Binary = "application/octet-stream"))),
    responses((status = 204)))]
async fn unpack(
    Found(sandbox): Found<Sandbox>,
    Params(at): Params<NewFolder>,
    body: Body,
) -> Answer<StatusCode> {
    writer(&sandbox, at.user.as_deref(), at.owner)?.unpack(&at.path, streamed(body)).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// List the files that a sandbox has added, changed and removed.
#[utoipa::path(get, path = "/sandboxes/{id}/changes", params(Since), responses((status = 200, body = Page<Change>)))]
async fn sandbox_changes(
    Found(sandbox): Found<Sandbox>,
    Params(from): Params<Since>,
) -> Answer<Json<Page<Change>>> {
    from.list(async |since| sandbox.changes(since).await).await
}
