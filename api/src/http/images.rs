//! `/images`.

use axum::Json;
use axum::http::StatusCode;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::extract::{Input, Name, Paging, Params};
use crate::Caisson;
use crate::error::Result;
use crate::model::{ImageInfo, NewImage, Page};

pub(super) fn routes() -> OpenApiRouter {
    OpenApiRouter::new().routes(routes!(build_image, list_images)).routes(routes!(delete_image))
}

/// Build an image, and answer when it is ready.
#[utoipa::path(post, path = "/images", request_body = NewImage, responses((status = 201, body = ImageInfo)))]
async fn build_image(
    caisson: Caisson,
    Input(new): Input<NewImage>,
) -> Result<(StatusCode, Json<ImageInfo>)> {
    Ok((StatusCode::CREATED, Json(caisson.build_image(new).await?)))
}

/// List the images, with the progress of those that are being built.
#[utoipa::path(get, path = "/images", params(Paging), responses((status = 200, body = Page<ImageInfo>)))]
async fn list_images(
    caisson: Caisson,
    Params(paging): Params<Paging>,
) -> Result<Json<Page<ImageInfo>>> {
    Page::of(caisson.images()?, &paging.into()).map(Json)
}

/// Delete an image. What descends from it keeps what it needs.
#[utoipa::path(delete, path = "/images/{name}", responses((status = 204)))]
async fn delete_image(caisson: Caisson, Name(name): Name) -> Result<StatusCode> {
    caisson.delete_image(&name).await.map(|()| StatusCode::NO_CONTENT)
}
