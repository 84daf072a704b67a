//! `/volumes`.

use axum::Json;
use axum::http::{StatusCode, Uri};
use caisson_model::{NewVolume, Page, VolumeInfo};
use caisson_service::Caisson;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use crate::extract::{Found, Input, ListQuery, Name, Whose, list_filter, take_parameter};
use crate::problem::Answer;

pub(crate) fn routes() -> OpenApiRouter {
    OpenApiRouter::new()
        .routes(routes!(create_volume, list_volumes))
        .routes(routes!(get_volume, delete_volume))
}

/// Create an empty disk that outlives sandboxes.
#[utoipa::path(post, path = "/volumes", request_body = NewVolume, responses((status = 201, body = VolumeInfo)))]
async fn create_volume(
    Found(caisson): Found<Caisson>,
    Input(new): Input<NewVolume>,
) -> Answer<(StatusCode, Json<VolumeInfo>)> {
    Ok((StatusCode::CREATED, Json(caisson.create_volume(new).await?)))
}

/// List the caller's volumes.
#[utoipa::path(get, path = "/volumes", params(ListQuery, Whose), responses((status = 200, body = Page<VolumeInfo>)))]
async fn list_volumes(Found(caisson): Found<Caisson>, uri: Uri) -> Answer<Json<Page<VolumeInfo>>> {
    let (Whose { all }, rest) = take_parameter(&uri, "all")?;
    let filter = list_filter(&rest)?;
    Ok(Json(if all { caisson.all_volumes(&filter).await } else { caisson.volumes(&filter).await }?))
}

/// Describe a volume.
#[utoipa::path(get, path = "/volumes/{name}", responses((status = 200, body = VolumeInfo)))]
async fn get_volume(Found(caisson): Found<Caisson>, Name(name): Name) -> Answer<Json<VolumeInfo>> {
    Ok(Json(caisson.volume(&name).await?))
}

/// Delete a volume that no sandbox has, with all that it holds.
#[utoipa::path(delete, path = "/volumes/{name}", responses((status = 204)))]
async fn delete_volume(Found(caisson): Found<Caisson>, Name(name): Name) -> Answer<StatusCode> {
    caisson.delete_volume(&name).await?;
    Ok(StatusCode::NO_CONTENT)
}
