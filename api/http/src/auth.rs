//! Turns a bearer token into a caller.

use axum::extract::{MatchedPath, Request, State};
use axum::http::HeaderMap;
use axum::http::header::{AUTHORIZATION, SEC_WEBSOCKET_PROTOCOL};
use axum::middleware::Next;
use axum::response::Response;
use caisson_model::{Code, Error, Result};
use caisson_service::Authenticator;

use crate::problem::Answer;
use crate::revocable;

pub async fn admit(
    State(authenticator): State<Authenticator>,
    mut request: Request,
    next: Next,
) -> Answer<Response> {
    let token = terminal_token(&request).map_or_else(|| bearer(request.headers()), Ok)?;
    let caisson = authenticator.open(token).await?;
    request.extensions_mut().insert(caisson.clone());
    Ok(revocable::serve(&caisson, request, |request| next.run(request)).await?)
}

pub fn bearer(headers: &HeaderMap) -> Result<&str> {
    let header = headers.get(AUTHORIZATION).and_then(|value| value.to_str().ok());
    let token = header.and_then(|header| header.split_once(' '));
    let Some((_, token)) = token.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer")) else {
        let message =
            "send `Authorization: Bearer TOKEN`; the token is in the data folder's `token`";
        return Err(Error::new(Code::Unauthorized, message));
    };
    Ok(token.trim())
}

/// A browser can set no header of a WebSocket but its subprotocols, so it offers `bearer.TOKEN`.
/// Only a terminal takes that: a request to a guest's port would carry it into the guest.
fn terminal_token(request: &Request) -> Option<&str> {
    request.extensions().get::<MatchedPath>().filter(|it| it.as_str().ends_with("/terminal"))?;
    let offered = request.headers().get(SEC_WEBSOCKET_PROTOCOL)?.to_str().ok()?;
    offered.split(',').find_map(|protocol| protocol.trim().strip_prefix("bearer."))
}
