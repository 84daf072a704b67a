//! Turns a bearer token into a caller.

use axum::extract::{Request, State};
use axum::http::header::AUTHORIZATION;
use axum::middleware::Next;
use axum::response::Response;
use caisson_model::{Code, Error};
use caisson_service::Authenticator;

use crate::problem::Answer;
use crate::revocable;

pub async fn admit(
    State(authenticator): State<Authenticator>,
    mut request: Request,
    next: Next,
) -> Answer<Response> {
    let header = request.headers().get(AUTHORIZATION).and_then(|value| value.to_str().ok());
    let token = header.and_then(|header| header.split_once(' '));
    let Some((_, token)) = token.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer")) else {
        let message =
            "send `Authorization: Bearer TOKEN`; the token is in the data folder's `token`";
        return Err(Error::new(Code::Unauthorized, message).into());
    };
    let caisson = authenticator.open(token.trim()).await?;
    request.extensions_mut().insert(caisson.clone());
    Ok(revocable::serve(&caisson, request, |request| next.run(request)).await?)
}
