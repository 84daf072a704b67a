//! `/hosts`, which are the operator's alone.

use axum::Json;
use caisson_model::{HostInfo, Page};
use caisson_service::Caisson;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use crate::extract::{Found, Name, Paging, Params};
use crate::problem::Answer;

pub(crate) fn routes() -> OpenApiRouter {
    OpenApiRouter::new().routes(routes!(list_hosts)).routes(routes!(drain)).routes(routes!(undrain))
}

/// List the fleet's hosts. A single host lists itself.
#[utoipa::path(get, path = "/hosts", params(Paging), responses((status = 200, body = Page<HostInfo>)))]
async fn list_hosts(
    Found(caisson): Found<Caisson>,
    Params(paging): Params<Paging>,
) -> Answer<Json<Page<HostInfo>>> {
    Ok(Json(Page::of(caisson.hosts().await?, &paging.into())?))
}

/// Have a host take no more work, and answer when its sandboxes have moved to others.
#[utoipa::path(post, path = "/hosts/{name}/drain", responses((status = 200, body = HostInfo)))]
async fn drain(Found(caisson): Found<Caisson>, Name(name): Name) -> Answer<Json<HostInfo>> {
    Ok(Json(caisson.set_draining(&name, true).await?))
}

/// Have a host take work again.
#[utoipa::path(post, path = "/hosts/{name}/undrain", responses((status = 200, body = HostInfo)))]
async fn undrain(Found(caisson): Found<Caisson>, Name(name): Name) -> Answer<Json<HostInfo>> {
    Ok(Json(caisson.set_draining(&name, false).await?))
}
