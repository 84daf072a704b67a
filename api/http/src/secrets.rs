//! `/secrets`. No route returns a value.

use axum::Json;
use axum::http::StatusCode;
use caisson_model::{Code, Error, NewSecret, Page, SecretInfo};
use caisson_service::Caisson;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use crate::extract::{Found, Input, Name, Paging, Params};
use crate::problem::{Answer, Failure};

pub(crate) fn routes() -> OpenApiRouter {
    OpenApiRouter::new().routes(routes!(list_secrets)).routes(routes!(set_secret, delete_secret))
}

/// List the secrets' names and hosts.
#[utoipa::path(get, path = "/secrets", params(Paging), responses((status = 200, body = Page<SecretInfo>)))]
async fn list_secrets(
    Found(caisson): Found<Caisson>,
    Params(paging): Params<Paging>,
) -> Answer<Json<Page<SecretInfo>>> {
    Ok(Json(Page::of(caisson.secrets().await?, &paging.into())?))
}

/// Store a secret. Running sandboxes use it from their next request.
#[utoipa::path(put, path = "/secrets/{name}", request_body = NewSecret, responses((status = 204)))]
async fn set_secret(
    Found(caisson): Found<Caisson>,
    Name(name): Name,
    new: Answer<Input<NewSecret>>,
) -> Answer<StatusCode> {
    // The parser quotes a value of the wrong type.
    let discreet = |Failure(error)| match error.code() {
        Code::InvalidRequest if error.to_string().starts_with("value: ") => {
            Error::invalid("`value` must be a string")
        }
        _ => error,
    };
    caisson.set_secret(&name, new.map_err(discreet)?.0).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Remove a secret.
#[utoipa::path(delete, path = "/secrets/{name}", responses((status = 204)))]
async fn delete_secret(Found(caisson): Found<Caisson>, Name(name): Name) -> Answer<StatusCode> {
    caisson.delete_secret(&name).await?;
    Ok(StatusCode::NO_CONTENT)
}
