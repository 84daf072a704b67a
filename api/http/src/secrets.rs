//! `/secrets`. No route returns a value.

use axum::Json;
use axum::http::StatusCode;
use caisson_model::{Code, Error, NewSecret, Page, SecretInfo, SecretSharing};
use caisson_service::Caisson;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use crate::extract::{Found, Input, Name, Paging, Params};
use crate::problem::{Answer, Failure};

pub(crate) fn routes() -> OpenApiRouter {
    OpenApiRouter::new()
        .routes(routes!(list_secrets))
        .routes(routes!(set_secret, delete_secret))
        .routes(routes!(share_secret))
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
    caisson.set_secret(&name, new.map_err(discreet)?.0).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// The parser's error, without the value of the wrong type that it quotes.
fn discreet(Failure(error): Failure) -> Error {
    let message = error.to_string();
    let wrong = message.split_once(": invalid ").filter(|_| error.code() == Code::InvalidRequest);
    match wrong.map(|(field, rest)| (field, rest.rsplit_once(", expected "))) {
        Some(("value", _)) => Error::invalid("`value` must be a string"),
        // What is too long to be quoted whole has lost its end.
        Some((field, Some((_, kind)))) if message.len() < 1024 => {
            let kind = if kind.starts_with("struct ") { "an object" } else { kind };
            Error::invalid(format!("`{field}` must be {kind}"))
        }
        Some((field, _)) => Error::invalid(format!("`{field}` has the wrong type")),
        None if message.contains("unknown field `command`") => Error::invalid(
            "a secret that runs a `command` is never taken over HTTP; write it as [secrets.NAME] \
             in the daemon's configuration",
        ),
        None => error,
    }
}

/// Replace which keys may inject a secret. It binds their running sandboxes. Operator only.
#[utoipa::path(put, path = "/secrets/{name}/sharing", request_body = SecretSharing, responses((status = 204)))]
async fn share_secret(
    Found(caisson): Found<Caisson>,
    Name(name): Name,
    Input(sharing): Input<SecretSharing>,
) -> Answer<StatusCode> {
    caisson.share_secret(&name, sharing).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Remove a secret.
#[utoipa::path(delete, path = "/secrets/{name}", responses((status = 204)))]
async fn delete_secret(Found(caisson): Found<Caisson>, Name(name): Name) -> Answer<StatusCode> {
    caisson.delete_secret(&name).await?;
    Ok(StatusCode::NO_CONTENT)
}
