//! `/keys`, which are the operator's alone.

use axum::http::StatusCode;
use axum::http::header::CACHE_CONTROL;
use axum::response::{IntoResponse, Response};
use axum::{Extension, Json};
use caisson_model::{IssuedKey, KeyInfo, NewKey, Page};
use caisson_service::Caisson;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use crate::extract::{Found, Input, Paging, Params, segment};
use crate::idempotency::Replay;
use crate::problem::Answer;

pub(crate) fn routes() -> OpenApiRouter {
    OpenApiRouter::new().routes(routes!(create_key, list_keys)).routes(routes!(revoke_key))
}

/// Create a key. Only this answer holds its token.
#[utoipa::path(post, path = "/keys", request_body = NewKey, responses((status = 201, body = IssuedKey)))]
async fn create_key(Found(caisson): Found<Caisson>, Input(new): Input<NewKey>) -> Answer<Response> {
    let key = caisson.create_key(new).await?;
    let replay = serde_json::to_string(&IssuedKey { token: String::new(), ..key.clone() })?;
    let headers = [(CACHE_CONTROL, "no-store")];
    Ok((StatusCode::CREATED, headers, Extension(Replay(replay)), Json(key)).into_response())
}

/// List the keys.
#[utoipa::path(get, path = "/keys", params(Paging), responses((status = 200, body = Page<KeyInfo>)))]
async fn list_keys(
    Found(caisson): Found<Caisson>,
    Params(paging): Params<Paging>,
) -> Answer<Json<Page<KeyInfo>>> {
    Ok(Json(Page::of(caisson.keys().await?, &paging.into())?))
}

/// Revoke a key. Its open requests end, its secrets and images go, and its sandboxes and snapshots stay.
#[utoipa::path(delete, path = "/keys/{id}", responses((status = 204)))]
async fn revoke_key(
    Found(caisson): Found<Caisson>,
    mut parts: http::request::Parts,
) -> Answer<StatusCode> {
    caisson.revoke_key(&segment(&mut parts, "id").await?).await?;
    Ok(StatusCode::NO_CONTENT)
}
