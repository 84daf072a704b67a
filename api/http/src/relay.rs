//! One attempt at a request in a fleet: served on this host, or sent to another.
//!
//! The request keeps its own credentials, and the other host checks them again.

use axum::body::Body;
use axum::extract::{OriginalUri, Request};
use axum::http::header::{CONNECTION, EXPECT, UPGRADE};
use axum::http::{HeaderValue, StatusCode, Version};
use axum::response::{IntoResponse, Response};
use caisson_model::Error;
use caisson_service::fleet::{Remote, SendError};
use hyper_util::rt::TokioIo;
use tokio::io::copy_bidirectional;

use crate::revocable;

/// In a peer's answer: the sandbox is not there. See [`Moved`].
const MOVED: &str = "caisson-moved";
/// In a peer's request: see [`Started`].
const STARTED: &str = "caisson-started";
const BEFORE: &str = "before";
const DURING: &str = "during";

/// Among a request's extensions: a peer has passed it on.
#[derive(Clone)]
pub(crate) struct FromPeer;

/// Among the extensions of an answer, and then of the repeated request: the id of the command that
/// the request has started, and must only wait for.
#[derive(Clone)]
pub(crate) struct Started(pub String);

/// When a request found that its sandbox had moved.
pub(crate) enum Moved {
    /// Nothing of it was read.
    Before,
    During,
    Started(Started),
}

pub(crate) enum Attempt {
    Answered(Response),
    Moved(Moved),
    Failed(SendError),
}

impl Attempt {
    pub fn of_local(mut response: Response) -> Self {
        if !response.extensions().get::<Error>().is_some_and(Error::is_moved) {
            // A server in a guest could send this too.
            response.headers_mut().remove(MOVED);
            return Self::Answered(response);
        }
        Self::Moved(response.extensions_mut().remove().map_or(Moved::During, Moved::Started))
    }
}

impl IntoResponse for Moved {
    fn into_response(self) -> Response {
        let when = match self {
            Self::Before => BEFORE.into(),
            Self::During => DURING.into(),
            Self::Started(Started(command)) => command,
        };
        (StatusCode::SERVICE_UNAVAILABLE, [(MOVED, when)]).into_response()
    }
}

/// Takes in what a peer says of the request that it has passed on.
pub(crate) fn receive(request: &mut Request) {
    let started = request.headers_mut().remove(STARTED);
    if let Some(command) = started.as_ref().and_then(|command| command.to_str().ok()) {
        request.extensions_mut().insert(Started(command.into()));
    }
}

pub(crate) async fn send(remote: &Remote, mut request: Request) -> Attempt {
    let client = request.headers().contains_key(UPGRADE).then(|| hyper::upgrade::on(&mut request));
    let (mut parts, body) = request.into_parts();
    let extensions = std::mem::take(&mut parts.extensions);
    let uri = extensions.get::<OriginalUri>().map_or(&parts.uri, |original| &original.0);
    parts.uri = uri.path_and_query().cloned().map(Into::into).unwrap_or_default();
    parts.version = Version::HTTP_11;
    parts.headers.remove(EXPECT);
    parts.headers.remove(STARTED);
    if client.is_none() {
        parts.headers.remove(CONNECTION);
    }
    if let Some(Ok(command)) = extensions.get().map(|Started(id)| HeaderValue::from_str(id)) {
        parts.headers.insert(STARTED, command);
    }
    let mut response = match remote.send(Request::from_parts(parts, body)).await {
        Ok(response) => response,
        Err(error) => return Attempt::Failed(error),
    };
    if let Some(when) = response.headers().get(MOVED) {
        return Attempt::Moved(match when.to_str().unwrap_or(DURING) {
            BEFORE => Moved::Before,
            DURING => Moved::During,
            command => Moved::Started(Started(command.into())),
        });
    }
    if let Some(client) = client.filter(|_| response.status() == StatusCode::SWITCHING_PROTOCOLS) {
        let peer = hyper::upgrade::on(&mut response);
        tokio::spawn(remote.lost().clone().run_until_cancelled_owned(async {
            if let Ok((client, peer)) = tokio::try_join!(client, peer) {
                let _ =
                    copy_bidirectional(&mut TokioIo::new(client), &mut TokioIo::new(peer)).await;
            }
        }));
    }
    Attempt::Answered(response.map(|body: Body| revocable::until(remote.lost(), body)))
}
