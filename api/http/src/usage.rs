//! `/usage`, `/disk` and `/prune`: who uses what, and getting room back.

use axum::Json;
use caisson_model::{DiskUsage, OwnerUsage, Page, Prune, Pruned};
use caisson_service::Caisson;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use crate::extract::{Found, Input, Paging, Params};
use crate::problem::Answer;

pub(crate) fn routes() -> OpenApiRouter {
    OpenApiRouter::new()
        .routes(routes!(list_usage))
        .routes(routes!(disk_usage))
        .routes(routes!(prune))
}

/// List what the operator and each key hold and have used. A key gets only its own.
#[utoipa::path(get, path = "/usage", params(Paging), responses((status = 200, body = Page<OwnerUsage>)))]
async fn list_usage(
    Found(caisson): Found<Caisson>,
    Params(paging): Params<Paging>,
) -> Answer<Json<Page<OwnerUsage>>> {
    Ok(Json(Page::of(caisson.usage().await?, &paging.into())?))
}

/// Account for each byte of every host's data folder, and of a fleet's bucket.
#[utoipa::path(get, path = "/disk", responses((status = 200, body = DiskUsage)))]
async fn disk_usage(Found(caisson): Found<Caisson>) -> Answer<Json<DiskUsage>> {
    Ok(Json(caisson.disk_usage().await?))
}

/// Remove caches, and on request the images, snapshots and traces that nothing uses.
#[utoipa::path(post, path = "/prune", request_body = Prune, responses((status = 200, body = Pruned)))]
async fn prune(
    Found(caisson): Found<Caisson>,
    Input(wanted): Input<Prune>,
) -> Answer<Json<Pruned>> {
    Ok(Json(caisson.prune(wanted).await?))
}
