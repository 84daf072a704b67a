//! `/snapshots`: taking, reading and moving them.

use axum::Json;
use axum::body::Body;
use axum::http::StatusCode;
use axum::response::Response;
use caisson_model::{Change, ListFilter, NewSnapshot, Page, SnapshotInfo, SnapshotUpdate};
use caisson_service::{Caisson, Sandbox, Snapshot};
use serde::Deserialize;
use utoipa::IntoParams;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use crate::bodies::Binary;
use crate::extract::{Found, Input, ListQuery, Params, raw, streamed};
use crate::files::{At, Since};
use crate::problem::Answer;

pub(crate) fn routes() -> OpenApiRouter {
    OpenApiRouter::new()
        .routes(routes!(take_snapshot))
        .routes(routes!(list_snapshots))
        .routes(routes!(get_snapshot, update_snapshot, delete_snapshot))
        .routes(routes!(snapshot_changes))
        .routes(routes!(read_snapshot_file))
        .routes(routes!(pack_snapshot))
        .routes(routes!(snapshot_patch))
        .routes(routes!(export))
        .routes(routes!(import))
}

/// Save what has changed in a sandbox since its last saved state.
#[utoipa::path(post, path = "/sandboxes/{id}/snapshots", request_body = NewSnapshot, responses((status = 201, body = SnapshotInfo)))]
async fn take_snapshot(
    Found(sandbox): Found<Sandbox>,
    Input(new): Input<NewSnapshot>,
) -> Answer<(StatusCode, Json<SnapshotInfo>)> {
    Ok((StatusCode::CREATED, Json(sandbox.snapshot(new).await?)))
}

/// List the snapshots.
#[utoipa::path(get, path = "/snapshots", params(ListQuery), responses((status = 200, body = Page<SnapshotInfo>)))]
async fn list_snapshots(
    Found(caisson): Found<Caisson>,
    Found(filter): Found<ListFilter>,
) -> Answer<Json<Page<SnapshotInfo>>> {
    Ok(Json(caisson.snapshots(&filter).await?))
}

/// Describe a snapshot.
#[utoipa::path(get, path = "/snapshots/{id}", responses((status = 200, body = SnapshotInfo)))]
async fn get_snapshot(Found(snapshot): Found<Snapshot>) -> Json<SnapshotInfo> {
    Json(snapshot.info())
}

/// Change a snapshot's name or lifetime.
#[utoipa::path(patch, path = "/snapshots/{id}", request_body = SnapshotUpdate, responses((status = 200, body = SnapshotInfo)))]
async fn update_snapshot(
    Found(snapshot): Found<Snapshot>,
    Input(update): Input<SnapshotUpdate>,
) -> Answer<Json<SnapshotInfo>> {
    Ok(Json(snapshot.update(update).await?))
}

/// Delete a snapshot. What descends from it keeps what it needs.
#[utoipa::path(delete, path = "/snapshots/{id}", responses((status = 204)))]
async fn delete_snapshot(Found(snapshot): Found<Snapshot>) -> Answer<StatusCode> {
    snapshot.delete().await?;
    Ok(StatusCode::NO_CONTENT)
}

/// List the files that differ between two snapshots.
#[utoipa::path(get, path = "/snapshots/{id}/changes", params(Since), responses((status = 200, body = Page<Change>)))]
async fn snapshot_changes(
    Found(snapshot): Found<Snapshot>,
    Params(from): Params<Since>,
) -> Answer<Json<Page<Change>>> {
    from.list(async |since| snapshot.changes(since).await).await
}

/// Read one of a snapshot's files.
#[utoipa::path(get, path = "/snapshots/{id}/files", params(At),
    responses((status = 200, body = Binary, content_type = "application/octet-stream")))]
async fn read_snapshot_file(
    Found(snapshot): Found<Snapshot>,
    Params(at): Params<At>,
) -> Answer<Response> {
    Ok(raw("application/octet-stream", snapshot.download(&at.path).await?))
}

/// Read what one of a snapshot's folders holds, or one file, as a tar.
#[utoipa::path(get, path = "/snapshots/{id}/archive", params(At), responses((status = 200, body = Binary, content_type = "application/x-tar")))]
async fn pack_snapshot(
    Found(snapshot): Found<Snapshot>,
    Params(at): Params<At>,
) -> Answer<Response> {
    Ok(raw("application/x-tar", snapshot.pack(&at.path).await?))
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
struct Comparison {
    /// The folder, as an absolute path. The patch's paths start there.
    path: String,
    /// An earlier snapshot's id or name; by default, the sandbox's creation.
    since: Option<String>,
}

/// Read what changed in a folder, as `git apply` takes it. New files that git ignores are left out.
#[utoipa::path(get, path = "/snapshots/{id}/patch", params(Comparison), responses((status = 200, body = Binary, content_type = "text/x-diff")))]
async fn snapshot_patch(
    Found(snapshot): Found<Snapshot>,
    Params(of): Params<Comparison>,
) -> Answer<Response> {
    Ok(raw("text/x-diff", snapshot.patch(of.since.as_deref(), &of.path).await?))
}

/// Read a snapshot as one portable archive.
#[utoipa::path(get, path = "/snapshots/{id}/export", responses((status = 200, body = Binary, content_type = "application/x-tar")))]
async fn export(Found(snapshot): Found<Snapshot>) -> Answer<Response> {
    Ok(raw("application/x-tar", snapshot.export().await?))
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
struct Naming {
    /// The snapshot's name, in place of the one in the archive.
    name: Option<String>,
}

/// Store an exported snapshot, under a new id.
#[utoipa::path(post, path = "/snapshots/import", params(Naming), request_body(content((Binary = "application/x-tar"), (Binary = "application/octet-stream"))),
    responses((status = 201, body = SnapshotInfo)))]
async fn import(
    Found(caisson): Found<Caisson>,
    Params(Naming { name }): Params<Naming>,
    body: Body,
) -> Answer<(StatusCode, Json<SnapshotInfo>)> {
    let snapshot = caisson.import(name, streamed(body)).await?;
    Ok((StatusCode::CREATED, Json(snapshot.info())))
}
