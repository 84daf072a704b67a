//! A `POST` that repeats an `Idempotency-Key` gets the first one's answer, and does nothing.

use axum::body::Body;
use axum::extract::Request;
use axum::http::header::CONTENT_TYPE;
use axum::http::{Method, StatusCode};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};

use super::extract::whole;
use crate::engine::detached;
use crate::error::{Code, Error, Result};
use crate::store::replies::{self, Reply};
use crate::{Caisson, id};

const MAX_KEY: usize = 256;
/// Routes whose body is a stream, and so is not part of what makes two requests the same.
const STREAMED: [&str; 2] = ["/import", "/stdin"];

/// Among an answer's extensions: the body to remember, in place of one that must not be stored.
#[derive(Clone)]
pub(super) struct Replay(pub String);

pub(crate) async fn once(caisson: Caisson, request: Request, next: Next) -> Result<Response> {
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

    let (parts, mut body) = request.into_parts();
    let mut asked = parts.uri.to_string().into_bytes();
    if !STREAMED.iter().any(|route| parts.uri.path().ends_with(route)) {
        let bytes = whole(&parts, body).await?;
        // Two spellings of the same JSON are the same request.
        let value = serde_json::from_slice::<serde_json::Value>(&bytes);
        asked.extend(value.map_or_else(|_| bytes.to_vec(), |value| value.to_string().into_bytes()));
        body = bytes.into();
    }
    let asked = id::digest(&asked);

    // A client that gave up will try again, and must then find the answer.
    detached(async move {
        let (engine, owner) = (&caisson.engine, caisson.caller.owner());
        let _turn = engine.idempotency_keys.lock(format!("{owner}/{key}")).await;
        if let Some(mut reply) = engine.store.read(|db| replies::get(db, owner, &key))? {
            if reply.request != asked {
                let message = "this Idempotency-Key was used for another request; use a new key";
                return Err(Error::new(Code::Conflict, message));
            }
            let describe = |id: &str| caisson.sandbox(id)?.info();
            reply.set_variables(|id| describe(id).map(|info| info.env).unwrap_or_default())?;
            let status = StatusCode::from_u16(reply.status).map_err(Error::internal)?;
            let headers =
                [(CONTENT_TYPE.as_str(), "application/json"), ("idempotent-replayed", "true")];
            return Ok((status, headers, reply.body).into_response());
        }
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
        let reply = Reply { request: asked, status: parts.status.as_u16(), body };
        // The work is done, and the caller must hear so even if this cannot be stored.
        if let Err(error) = engine.store.write(|db| replies::put(db, owner, &key, reply)) {
            tracing::warn!(%error, "cannot remember an Idempotency-Key");
        }
        Ok(Response::from_parts(parts, Body::from(bytes)))
    })
    .await
}
