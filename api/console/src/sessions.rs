//! Signing in and out: a key gets a code, and a browser tab trades that for a session's token.

use axum::extract::{DefaultBodyLimit, State};
use axum::http::{HeaderMap, StatusCode};
use axum::routing::post;
use axum::{Json, Router};
use caisson_http::auth::bearer;
use caisson_http::problem::Answer;
use caisson_model::{Session, SignInCode};
use caisson_service::Authenticator;

/// Anyone may send a code, so little is read of it.
const MAX_CODE: usize = 1024;

pub(crate) fn routes(authenticator: &Authenticator) -> Router {
    Router::new()
        .route("/v1/console/codes", post(issue_code))
        .route("/console/session", post(sign_in).delete(sign_out))
        .layer(DefaultBodyLimit::max(MAX_CODE))
        .with_state(authenticator.clone())
}

async fn issue_code(
    State(authenticator): State<Authenticator>,
    headers: HeaderMap,
) -> Answer<(StatusCode, Json<SignInCode>)> {
    Ok((StatusCode::CREATED, Json(authenticator.issue_code(bearer(&headers)?).await?)))
}

async fn sign_in(
    State(authenticator): State<Authenticator>,
    code: String,
) -> Answer<(StatusCode, Json<Session>)> {
    Ok((StatusCode::CREATED, Json(authenticator.sign_in(code.trim()).await?)))
}

async fn sign_out(
    State(authenticator): State<Authenticator>,
    headers: HeaderMap,
) -> Answer<StatusCode> {
    authenticator.sign_out(bearer(&headers)?).await?;
    Ok(StatusCode::NO_CONTENT)
}
