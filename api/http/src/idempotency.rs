//! A `POST` that repeats an `Idempotency-Key` gets the first one's answer, and does nothing.

use axum::body::Body;
use axum::extract::Request;
use axum::http::header::CONTENT_TYPE;
use axum::http::{Method, StatusCode};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use caisson_model::Error;
use caisson_service::{Attempt, Caisson, Remembered};
use caisson_telemetry::{current, within};

use crate::extract::{Found, whole};
use crate::problem::Answer;

const MAX_KEY: usize = 256;
/// Routes whose body is a stream, and so is not part of what makes two requests the same.
const STREAMED: [&str; 3] = ["/builds", "/import", "/stdin"];

/// Among an answer's extensions: the body to remember, in place of one that must not be stored.
#[derive(Clone)]
pub(crate) struct Replay(pub String);

pub async fn once(
    Found(caisson): Found<Caisson>,
    request: Request,
    next: Next,
) -> Answer<Response> {
    let key = request.headers().get("idempotency-key");
    let mut route = request.uri().path().split('/').skip_while(|part| *part != "sandboxes");
    let is_the_guests = route.nth(2) == Some("ports");
    let Some(key) = key.filter(|_| request.method() == Method::POST && !is_the_guests) else {
        return Ok(next.run(request).await);
    };
    let key = key.to_str().ok().filter(|key| (1..=MAX_KEY).contains(&key.len())).map(String::from);
    let key = key.ok_or_else(|| {
        Error::invalid(format!("Idempotency-Key must be 1 to {MAX_KEY} ASCII characters"))
    })?;

    let (mut parts, mut body) = request.into_parts();
    let mut asked = parts.uri.to_string().into_bytes();
    if !STREAMED.iter().any(|route| parts.uri.path().ends_with(route)) {
        let bytes = whole(&parts, body).await?;
        // Two spellings of the same JSON are the same request.
        let value = serde_json::from_slice::<serde_json::Value>(&bytes);
        asked.extend(value.map_or_else(|_| bytes.to_vec(), |value| value.to_string().into_bytes()));
        body = bytes.into();
    }
    let asked = caisson_model::digest(&asked);

    // A client that gave up will try again, and must then find the answer.
    let answer = async move {
        let attempt = match caisson.attempt(key, asked).await? {
            Attempt::First(attempt) => attempt,
            Attempt::Repeat(Remembered { status, body }) => {
                let status = StatusCode::from_u16(status).map_err(Error::internal)?;
                let headers =
                    [(CONTENT_TYPE.as_str(), "application/json"), ("idempotent-replayed", "true")];
                return Ok((status, headers, body).into_response());
            }
        };
        parts.extensions.insert(attempt.caisson.clone());
        let response = next.run(Request::from_parts(parts, body)).await;
        if !response.status().is_success() {
            return Ok(response);
        }
        let (parts, body) = response.into_parts();
        let bytes = axum::body::to_bytes(body, usize::MAX).await.map_err(Error::internal)?;
        let body = match parts.extensions.get() {
            Some(Replay(body)) => body.clone(),
            None => String::from_utf8_lossy(&bytes).into_owned(),
        };
        attempt.remember(Remembered { status: parts.status.as_u16(), body }).await;
        Ok(Response::from_parts(parts, Body::from(bytes)))
    };
    tokio::spawn(within(current(), answer)).await?
}
