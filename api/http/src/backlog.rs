//! Bounds the memory of answers that clients have not read, for each owner apart.

use std::collections::BTreeMap;

use axum::body::{Body, HttpBody};
use axum::extract::{FromRequestParts, MatchedPath, Request};
use axum::http::Method;
use axum::http::request::Parts;
use axum::middleware::Next;
use axum::response::Response;
use bytes::Bytes;
use caisson_model::{Code, Error, Result};
use caisson_service::{Caisson, Sandbox};
use parking_lot::Mutex;

use crate::extract::Found;
use crate::problem::{Answer, Failure};

/// An answer of up to this size is not counted: a connection's own buffers hold more.
const SMALL: usize = 64 << 10;
/// What one owner's larger answers may hold, past which further ones are refused.
const MAX_UNREAD: usize = 32 << 20;
/// The ends of the paths of E2B's `POST`s that only read.
const READING_POSTS: [&str; 2] = [".Process/List", ".Filesystem/ListDir"];

static UNREAD: Mutex<BTreeMap<String, usize>> = Mutex::new(BTreeMap::new());

/// One owner's unread answers.
#[derive(Clone)]
pub struct Backlog(String);

impl Backlog {
    pub fn of(sandbox: &Sandbox) -> Self {
        Self(sandbox.caller().to_string())
    }

    /// Refuses a large answer that can be asked for again, if too much is unread.
    pub(crate) fn admit(&self, size: usize) -> Result<()> {
        if size <= SMALL || UNREAD.lock().get(&self.0).is_none_or(|unread| *unread < MAX_UNREAD) {
            return Ok(());
        }
        let message = format!(
            "{} MiB of this key's answers wait to be read; read them, or close their connections",
            MAX_UNREAD >> 20
        );
        Err(Error::new(Code::LimitReached, message))
    }

    /// Counts these bytes until the last of them is sent, or their connection closes.
    pub(crate) fn count(&self, bytes: Bytes) -> Bytes {
        if bytes.len() <= SMALL {
            return bytes;
        }
        *UNREAD.lock().entry(self.0.clone()).or_default() += bytes.len();
        Bytes::from_owner(Counted { bytes, backlog: self.clone() })
    }
}

impl<S: Sync> FromRequestParts<S> for Backlog {
    type Rejection = Failure;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Answer<Self> {
        Ok(Self(Found::<Caisson>::from_request_parts(parts, state).await?.0.owner().to_string()))
    }
}

struct Counted {
    bytes: Bytes,
    backlog: Backlog,
}

impl AsRef<[u8]> for Counted {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

impl Drop for Counted {
    fn drop(&mut self) {
        let mut all = UNREAD.lock();
        if let Some(unread) = all.get_mut(&self.backlog.0) {
            *unread -= self.bytes.len();
        }
        all.retain(|_, unread| *unread > 0);
    }
}

/// Counts each answer that is held whole. One that tells of a change is never refused.
pub async fn bound(backlog: Backlog, request: Request, next: Next) -> Answer<Response> {
    let route = request.extensions().get::<MatchedPath>().map_or("", MatchedPath::as_str);
    // A guest's answer has a known size too, but is streamed.
    if route.contains("/ports/{port}") {
        return Ok(next.run(request).await);
    }
    let reads =
        request.method() == Method::GET || READING_POSTS.iter().any(|end| route.ends_with(end));
    // A result that is remembered is held whole, and cannot be refused once its command has run.
    if route.ends_with("/commands") && request.headers().contains_key("idempotency-key") {
        backlog.admit(usize::MAX)?;
    }
    let (parts, body) = next.run(request).await.into_parts();
    let size = body.size_hint().exact().and_then(|size| usize::try_from(size).ok());
    let Some(size) = size.filter(|size| *size > SMALL) else {
        return Ok(Response::from_parts(parts, body));
    };
    if reads || parts.headers.contains_key("idempotent-replayed") {
        backlog.admit(size)?;
    }
    let bytes = axum::body::to_bytes(body, size).await.map_err(Error::internal)?;
    Ok(Response::from_parts(parts, Body::from(backlog.count(bytes))))
}
