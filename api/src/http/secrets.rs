//! `/secrets`. No route returns a value.

use axum::Json;
use axum::http::StatusCode;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::extract::{Input, Name, Paging, Params};
use crate::Caisson;
use crate::error::{Code, Error, Result};
use crate::model::{NewSecret, Page, SecretInfo};

pub(super) fn routes() -> OpenApiRouter {
    OpenApiRouter::new().routes(routes!(list_secrets)).routes(routes!(set_secret, delete_secret))
}

/// List the secrets' names and hosts.
#[utoipa::path(get, path = "/secrets", params(Paging), responses((status = 200, body = Page<SecretInfo>)))]
async fn list_secrets(
    caisson: Caisson,
    Params(paging): Params<Paging>,
) -> Result<Json<Page<SecretInfo>>> {
    Page::of(caisson.secrets()?, &paging.into()).map(Json)
}

/// Store a secret. Running sandboxes use it from their next request.
#[utoipa::path(put, path = "/secrets/{name}", request_body = NewSecret, responses((status = 204)))]
async fn set_secret(
    caisson: Caisson,
    Name(name): Name,
    new: Result<Input<NewSecret>>,
) -> Result<StatusCode> {
    // The parser quotes a value of the wrong type.
    let discreet = |error: Error| match error.code() {
        Code::InvalidRequest if error.to_string().starts_with("value: ") => {
            Error::invalid("`value` must be a string")
        }
        _ => error,
    };
    caisson.set_secret(&name, new.map_err(discreet)?.0).await.map(|()| StatusCode::NO_CONTENT)
}

/// Remove a secret.
#[utoipa::path(delete, path = "/secrets/{name}", responses((status = 204)))]
async fn delete_secret(caisson: Caisson, Name(name): Name) -> Result<StatusCode> {
    caisson.delete_secret(&name).await.map(|()| StatusCode::NO_CONTENT)
}
