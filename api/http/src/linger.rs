//! Reads on in a request that was answered early. Many clients send all of a body before they read
//! the answer, and a closed connection would give them a reset in place of the error.

use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::Bytes;
use http_body_util::BodyExt;
use hyper::body::{Body, Frame, Incoming, SizeHint};
use hyper::{Request, header};

/// How long the rest of a body is read and thrown away.
const LINGER: Duration = Duration::from_secs(30);

pub(crate) struct Lingering {
    body: Option<Incoming>,
    /// The client sends no body until it is asked to, by the first read.
    is_waiting: bool,
}

pub(crate) fn over(request: Request<Incoming>) -> Request<Lingering> {
    let is_waiting = request.headers().contains_key(header::EXPECT);
    request.map(|body| Lingering { body: Some(body), is_waiting })
}

impl Body for Lingering {
    type Data = Bytes;
    type Error = hyper::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<hyper::Result<Frame<Bytes>>>> {
        self.is_waiting = false;
        self.body.as_mut().map_or(Poll::Ready(None), |body| Pin::new(body).poll_frame(cx))
    }

    fn is_end_stream(&self) -> bool {
        self.body.as_ref().is_none_or(Body::is_end_stream)
    }

    fn size_hint(&self) -> SizeHint {
        self.body.as_ref().map(Body::size_hint).unwrap_or_default()
    }
}

impl Drop for Lingering {
    fn drop(&mut self) {
        let rest = self.body.take().filter(|body| !self.is_waiting && !body.is_end_stream());
        if let (Some(mut rest), Ok(runtime)) = (rest, tokio::runtime::Handle::try_current()) {
            let discard = async move { while let Some(Ok(_)) = rest.frame().await {} };
            runtime.spawn(async { tokio::time::timeout(LINGER, discard).await });
        }
    }
}
