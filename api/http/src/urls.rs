//! `…/urls`: making, listing and revoking them. `sites` serves them.

use axum::Json;
use axum::http::StatusCode;
use caisson_model::{NewUrl, Page, UrlInfo};
use caisson_service::Sandbox;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use crate::extract::{Found, Input, Name};
use crate::problem::Answer;

pub(crate) fn routes() -> OpenApiRouter {
    OpenApiRouter::new().routes(routes!(create_url, list_urls)).routes(routes!(revoke_url))
}

/// Give a server in the guest a URL, with a host name of its own.
#[utoipa::path(post, path = "/sandboxes/{id}/urls", request_body = NewUrl, responses((status = 201, body = UrlInfo)))]
async fn create_url(
    Found(sandbox): Found<Sandbox>,
    Input(new): Input<NewUrl>,
) -> Answer<(StatusCode, Json<UrlInfo>)> {
    Ok((StatusCode::CREATED, Json(sandbox.create_url(new).await?)))
}

/// List a sandbox's URLs that have not ended.
#[utoipa::path(get, path = "/sandboxes/{id}/urls", responses((status = 200, body = Page<UrlInfo>)))]
async fn list_urls(Found(sandbox): Found<Sandbox>) -> Answer<Json<Page<UrlInfo>>> {
    Ok(Json(Page::whole(sandbox.urls().await?)))
}

/// End a URL, given by its id, and the connections that it has open.
#[utoipa::path(delete, path = "/sandboxes/{id}/urls/{name}", responses((status = 204)))]
async fn revoke_url(Found(sandbox): Found<Sandbox>, Name(id): Name) -> Answer<StatusCode> {
    sandbox.revoke_url(&id).await?;
    Ok(StatusCode::NO_CONTENT)
}
