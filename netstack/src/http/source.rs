//! A request's body as the guest sends it, which is read on if the gateway has no more use for it.
//!
//! Dropping it would close an HTTP/1 connection that the client means to use again, and would reset
//! an HTTP/2 stream, which some clients show in place of the response that came before.

use std::future::poll_fn;
use std::task::{Context, Poll};

use bytes::Bytes;
use http::request::Parts;
use http::{Version, header};
use hyper::body::Frame;
use tokio::sync::oneshot;

use super::head;
use crate::body::{HttpError, Received};
use crate::limits;

/// A held body leaves in pieces, so that a new policy can stop the rest.
const HELD_PIECE: usize = 64 << 10;

pub(super) struct Source {
    /// What was read ahead to be judged, and comes before the rest.
    pub held: Bytes,
    pub body: Received,
    /// The length of the whole, if the guest gave it or all was read ahead.
    pub length: Option<u64>,
    /// Whether reading the rest serves the guest.
    pub should_drain: bool,
    /// The guest holds the body back until it is told to continue, which the first read does.
    pub expects_continue: bool,
    /// Is told of the first read.
    pub on_read: Option<oneshot::Sender<()>>,
}

impl Source {
    pub fn new(head: &Parts, body: Received) -> Self {
        let says = |name, token: &[u8]| {
            !body.is_over()
                && head::tokens(&head.headers, &name).any(|it| it.eq_ignore_ascii_case(token))
        };
        let is_last = head.version == Version::HTTP_10 || says(header::CONNECTION, b"close");
        let expects_continue = says(header::EXPECT, b"100-continue");
        let (held, length) = (Bytes::new(), body.length());
        Self { held, body, length, should_drain: !is_last, expects_continue, on_read: None }
    }

    pub fn is_over(&self) -> bool {
        self.held.is_empty() && self.body.is_over()
    }

    pub fn poll_frame(
        &mut self,
        cx: &mut Context<'_>,
    ) -> Poll<Result<Option<Frame<Bytes>>, HttpError>> {
        if !self.held.is_empty() {
            let piece = self.held.split_to(self.held.len().min(HELD_PIECE));
            return Poll::Ready(Ok(Some(Frame::data(piece))));
        }
        self.expects_continue = false;
        if let Some(listener) = self.on_read.take() {
            // Nobody listens once the response has begun.
            let _ = listener.send(());
        }
        let frame = self.body.poll_frame(cx);
        self.should_drain &= !matches!(frame, Poll::Ready(Ok(None) | Err(_)));
        frame
    }
}

impl Drop for Source {
    fn drop(&mut self) {
        // In HTTP/1, what comes in place of a body that was held back may be the next request.
        let is_in_doubt = self.expects_continue && matches!(self.body, Received::Http1(_));
        if self.should_drain && !is_in_doubt && !self.body.is_over() {
            // Its stream or connection stays busy meanwhile, so their limits bound these tasks.
            let mut body = std::mem::take(&mut self.body);
            let drain =
                async move { while let Ok(Some(_)) = poll_fn(|cx| body.poll_frame(cx)).await {} };
            tokio::task::spawn_local(async { tokio::time::timeout(limits::LINGER, drain).await });
        }
    }
}
