//! Carries a stream of server-sent events on when its sandbox moves, as a client would: by asking again
//! with the last event's id. Only whole events are passed on, so the client sees no seam.

use std::time::Duration;

use axum::body::{Body, BodyDataStream};
use axum::http::header::CONTENT_TYPE;
use axum::http::{HeaderValue, StatusCode};
use axum::response::Response;
use bytes::{Bytes, BytesMut};
use caisson_model::{Code, Error, Result};
use futures_util::future::BoxFuture;
use futures_util::{StreamExt, stream};
use tokio::time::{Instant, sleep};

const RETRY: Duration = Duration::from_millis(250);
/// The last event of a command may be very long, and is not held.
const LAST_EVENT: &[u8] = b"event: exit\n";

struct Follower<F> {
    open: F,
    patience: Duration,
    body: BodyDataStream,
    /// The start of an event whose end has not come.
    held: BytesMut,
    last_id: Option<HeaderValue>,
    /// How many more events the query's `limit` allows.
    left: usize,
    is_ending: bool,
}

/// `open` repeats the request that `first` answers. It is tried for as long as `patience`.
pub(crate) fn across_hosts(
    first: Response,
    query: &str,
    patience: Duration,
    open: impl Fn(Option<HeaderValue>) -> BoxFuture<'static, Response> + Send + 'static,
) -> Response {
    if first.headers().get(CONTENT_TYPE).is_none_or(|kind| kind != "text/event-stream") {
        return first;
    }
    let limit = query.split('&').find_map(|pair| pair.strip_prefix("limit=")?.parse().ok());
    first.map(|body| {
        let (body, left) = (body.into_data_stream(), limit.unwrap_or(usize::MAX));
        let (held, last_id, is_ending) = Default::default();
        let follower = Follower { open, patience, body, held, last_id, left, is_ending };
        Body::from_stream(stream::try_unfold(follower, async |mut follower| {
            Ok::<_, Error>(follower.next().await?.map(|events| (events, follower)))
        }))
    })
}

impl<F: Fn(Option<HeaderValue>) -> BoxFuture<'static, Response>> Follower<F> {
    async fn next(&mut self) -> Result<Option<Bytes>> {
        while self.left > 0 {
            self.is_ending |= self.held.starts_with(LAST_EVENT);
            if self.is_ending && !self.held.is_empty() {
                return Ok(Some(self.held.split().freeze()));
            }
            if let Some(end) = self.held.windows(2).position(|pair| pair == b"\n\n") {
                let event = self.held.split_to(end + 2).freeze();
                let mut lines = event.split(|&byte| byte == b'\n');
                if let Some(id) = lines.find_map(|line| line.strip_prefix(b"id: ")) {
                    (self.last_id, self.left) = (HeaderValue::from_bytes(id).ok(), self.left - 1);
                }
                return Ok(Some(event));
            }
            match self.body.next().await {
                Some(Ok(piece)) => self.held.extend_from_slice(&piece),
                Some(Err(error)) if self.is_ending => return Err(Error::internal(error)),
                Some(Err(_)) => self.reopen().await?,
                None => break,
            }
        }
        Ok(None)
    }

    async fn reopen(&mut self) -> Result<()> {
        let end = Instant::now() + self.patience;
        // The old answer may keep its sandbox on this host.
        (self.body, self.held) = (Body::empty().into_data_stream(), BytesMut::new());
        loop {
            sleep(RETRY).await;
            let response = (self.open)(self.last_id.clone()).await;
            match response.status() {
                StatusCode::OK => {
                    self.body = response.into_body().into_data_stream();
                    return Ok(());
                }
                StatusCode::SERVICE_UNAVAILABLE if Instant::now() < end => {}
                status => {
                    return Err(Error::new(
                        Code::Unavailable,
                        format!("a stream ends with {status}"),
                    ));
                }
            }
        }
    }
}
