//! Lets any host of a fleet answer any request: it is served by the host that holds its sandbox, and
//! repeated there if the sandbox moves meanwhile.

use std::time::Duration;

use axum::body::{Body, HttpBody};
use axum::extract::{MatchedPath, Request};
use axum::http::request::Parts;
use axum::http::{HeaderValue, Method};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use caisson_model::{Error, Result, text};
use caisson_service::Caisson;
use caisson_service::fleet::{Route, SendError, Subject};
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use tokio::time::{Instant, sleep};

use crate::extract::{Found, segment, whole};
use crate::problem::Answer;
use crate::relay::{self, Attempt, FromPeer, Moved};
use crate::resume;

/// A body of up to this size is kept, so that its request can be repeated.
const MAX_KEPT: u64 = 1 << 20;
/// How long a request goes on looking for a sandbox that is moving.
const PATIENCE: Duration = Duration::from_secs(60);
const FIRST_PAUSE: Duration = Duration::from_millis(10);
const MAX_PAUSE: Duration = Duration::from_millis(500);
/// For how many leases a stream waits for a host that has gone silent.
const STREAM_LEASES: u32 = 3;

/// Serves a request on this host.
pub trait Serve: Fn(Request) -> BoxFuture<'static, Response> + Send + Sync {}

impl<T: Fn(Request) -> BoxFuture<'static, Response> + Send + Sync> Serve for T {}

/// For the routes, caisson's or E2B's, that create a sandbox or name one in their path.
pub async fn by_route(
    Found(caisson): Found<Caisson>,
    request: Request,
    next: Next,
) -> Answer<Response> {
    let Some(lease) = caisson.lease() else { return Ok(next.run(request).await) };
    let (mut parts, mut body) = request.into_parts();
    let route = parts.extensions.get::<MatchedPath>().map_or("", MatchedPath::as_str).to_owned();
    let is_get = parts.method == Method::GET;
    let subject = match route.split_once("/sandboxes").map(|(_, rest)| rest) {
        Some("") if parts.method == Method::POST => {
            let bytes = whole(&parts, body).await?;
            // What is wrong with the body is for the route to say.
            let wish = text::decode(&bytes).ok().and_then(|text| serde_json::from_str(&text).ok());
            body = bytes.into();
            Subject::Create(wish.unwrap_or_default())
        }
        // The catalog describes a sandbox, even if its host is silent.
        Some(rest) if rest.starts_with("/{id}") && !(is_get && rest == "/{id}") => {
            Subject::Sandbox(segment(&mut parts, "id").await?)
        }
        _ => return Ok(next.run(Request::from_parts(parts, body)).await),
    };
    let local = move |request| next.clone().run(request).boxed();
    let is_stream = is_get && (route.ends_with("/{cid}/events") || route.ends_with("{id}/trace"));
    if !is_stream || parts.extensions.get::<FromPeer>().is_some() {
        return serve(&caisson, subject, Request::from_parts(parts, body), local).await;
    }

    let query = parts.uri.query().unwrap_or_default().to_owned();
    let open = move |last_id: Option<HeaderValue>| {
        let (caisson, subject, local) = (caisson.clone(), subject.clone(), local.clone());
        let mut request = Request::from_parts(parts.clone(), Body::empty());
        last_id.map(|id| request.headers_mut().insert("last-event-id", id));
        async move { serve(&caisson, subject, request, local).await.into_response() }.boxed()
    };
    Ok(resume::across_hosts(open(None).await, &query, lease * STREAM_LEASES, open))
}

/// Has the right host answer `request`. If that is this one, `local` does.
pub async fn serve(
    caisson: &Caisson,
    subject: Subject,
    mut request: Request,
    local: impl Serve,
) -> Answer<Response> {
    if caisson.lease().is_none() {
        return Ok(local(request).await);
    }
    if request.extensions().get::<FromPeer>().is_some() {
        relay::receive(&mut request);
        return Ok(match attempt(caisson, &subject, true, || request, &local).await?.0 {
            Attempt::Answered(response) => response,
            Attempt::Moved(moved) => moved.into_response(),
            Attempt::Failed(_) => Moved::Before.into_response(),
        });
    }

    let mut kept = Kept::new(request, &subject).await?;
    let (mut pause, mut end, mut silent) = (FIRST_PAUSE, Instant::now() + PATIENCE, None);
    loop {
        let (outcome, host) = attempt(caisson, &subject, false, || kept.request(), &local).await?;
        let error = match outcome {
            Attempt::Answered(response) => return Ok(response),
            Attempt::Moved(Moved::Started(command)) => {
                kept.parts.extensions.insert(command);
                (pause, end) = (FIRST_PAUSE, Instant::now() + PATIENCE);
                None
            }
            Attempt::Moved(Moved::During) if kept.is_input() => return Err(Error::moved().into()),
            Attempt::Moved(_) => None,
            Attempt::Failed(SendError::Broken(error)) if !kept.only_reads() => {
                return Err(error.into());
            }
            // A host that has just drained and gone no longer holds the sandbox. One that does is away.
            Attempt::Failed(SendError::NotSent(error) | SendError::Broken(error)) => {
                if std::mem::replace(&mut silent, host) == silent {
                    return Err(error.into());
                }
                Some(error)
            }
        };
        if !kept.can_repeat() || Instant::now() > end {
            return Err(error.unwrap_or_else(Error::moved).into());
        }
        if !caisson.has_ready_host().await && pause == MAX_PAUSE {
            return Err(Error::moved().reworded("no host takes work now; try again").into());
        }
        sleep(pause).await;
        pause = MAX_PAUSE.min(pause * 2);
    }
}

/// Also gives the id of the other host that was asked.
async fn attempt(
    caisson: &Caisson,
    subject: &Subject,
    is_from_peer: bool,
    request: impl FnOnce() -> Request,
    local: &impl Serve,
) -> Result<(Attempt, Option<String>)> {
    match caisson.route(subject, is_from_peer).await {
        Ok(Route::Here(visit)) => {
            let response = local(request()).await;
            visit.end().await;
            Ok((Attempt::of_local(response), None))
        }
        Ok(Route::There(remote)) => {
            Ok((relay::send(&remote, request()).await, Some(remote.id().into())))
        }
        Err(error) if error.is_moved() => Ok((Attempt::Moved(Moved::Before), None)),
        Err(error) => Err(error),
    }
}

/// A request that may have to be sent again.
struct Kept {
    parts: Parts,
    bytes: Option<Bytes>,
    /// A body that is too long to keep, until it is sent.
    stream: Option<Body>,
}

impl Kept {
    async fn new(request: Request, subject: &Subject) -> Result<Self> {
        let (parts, body) = request.into_parts();
        let is_json = matches!(subject, Subject::Create(_)) || route(&parts).ends_with("/commands");
        if is_json || body.size_hint().exact().is_some_and(|size| size <= MAX_KEPT) {
            return Ok(Self { bytes: Some(whole(&parts, body).await?), parts, stream: None });
        }
        Ok(Self { parts, bytes: None, stream: Some(body) })
    }

    fn request(&mut self) -> Request {
        let body = self.bytes.clone().map(Body::from).or(self.stream.take());
        Request::from_parts(self.parts.clone(), body.unwrap_or_default())
    }

    fn can_repeat(&self) -> bool {
        self.bytes.is_some() || self.stream.is_some()
    }

    /// Some of it may have reached the command.
    fn is_input(&self) -> bool {
        let route = route(&self.parts);
        route.ends_with("/stdin") || route.ends_with("/StreamInput")
    }

    /// Whether it does no harm to carry it out twice. A command that has started is only waited for.
    fn only_reads(&self) -> bool {
        let route = route(&self.parts);
        // A sandbox's URL has no route.
        let acts =
            route.is_empty() || route.contains("/ports/") || route.ends_with("{id}/terminal");
        (self.parts.method == Method::GET && !acts)
            || self.parts.extensions.get::<relay::Started>().is_some()
    }
}

fn route(parts: &Parts) -> &str {
    parts.extensions.get::<MatchedPath>().map_or("", MatchedPath::as_str)
}
