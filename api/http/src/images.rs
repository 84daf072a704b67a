//! `/images`.

use axum::Json;
use axum::http::{StatusCode, Uri};
use caisson_model::{ImageInfo, ImageUpdate, NewImage, Page};
use caisson_service::Caisson;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use crate::extract::{Found, Input, Name, Paging, Whose, parse_query, take_parameter};
use crate::problem::Answer;

pub(crate) fn routes() -> OpenApiRouter {
    OpenApiRouter::new()
        .routes(routes!(build_image, list_images))
        .routes(routes!(update_image, delete_image))
}

/// Build an image, and answer when it is ready.
#[utoipa::path(post, path = "/images", request_body = NewImage, responses((status = 201, body = ImageInfo)))]
async fn build_image(
    Found(caisson): Found<Caisson>,
    Input(new): Input<NewImage>,
) -> Answer<(StatusCode, Json<ImageInfo>)> {
    Ok((StatusCode::CREATED, Json(caisson.build_image(new).await?)))
}

/// List the images, with the progress of those that are being built.
#[utoipa::path(get, path = "/images", params(Paging, Whose), responses((status = 200, body = Page<ImageInfo>)))]
async fn list_images(Found(caisson): Found<Caisson>, uri: Uri) -> Answer<Json<Page<ImageInfo>>> {
    let (Whose { all }, rest) = take_parameter(&uri, "all")?;
    let filter = parse_query::<Paging>(&rest)?.into();
    let images = if all { caisson.all_images().await } else { caisson.images().await };
    Ok(Json(Page::of(images?, &filter)?))
}

/// Share one of the operator's images with every key, or stop that.
#[utoipa::path(patch, path = "/images/{name}", request_body = ImageUpdate, responses((status = 200, body = ImageInfo)))]
async fn update_image(
    Found(caisson): Found<Caisson>,
    Name(name): Name,
    Input(update): Input<ImageUpdate>,
) -> Answer<Json<ImageInfo>> {
    Ok(Json(caisson.update_image(&name, update).await?))
}

/// Delete an image. What descends from it keeps what it needs.
#[utoipa::path(delete, path = "/images/{name}", responses((status = 204)))]
async fn delete_image(Found(caisson): Found<Caisson>, Name(name): Name) -> Answer<StatusCode> {
    caisson.delete_image(&name).await?;
    Ok(StatusCode::NO_CONTENT)
}
