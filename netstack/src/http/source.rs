//! A request's body as the guest sends it, which is read on if the gateway has no more use for it.
//!
//! HTTP/2 resets a stream whose body is dropped, and some clients then show that reset in place of
//! the response that came before it. In HTTP/1 the flow does the same job when it lingers.

use std::future::poll_fn;
use std::pin::Pin;
use std::task::{Context, Poll};

use bytes::Bytes;
use hyper::body::{Body, Frame, Incoming};

use crate::limits;

pub(super) struct Source {
    body: Option<Incoming>,
    is_http2: bool,
}

impl Source {
    pub fn new(body: Incoming, is_http2: bool) -> Self {
        Self { body: Some(body), is_http2 }
    }

    pub fn is_over(&self) -> bool {
        self.body.as_ref().is_none_or(Incoming::is_end_stream)
    }

    /// How many bytes are still to come, if the guest has said.
    pub fn length(&self) -> Option<u64> {
        self.body.as_ref().map_or(Some(0), |body| body.size_hint().exact())
    }

    pub fn poll_frame(
        &mut self,
        cx: &mut Context<'_>,
    ) -> Poll<Option<hyper::Result<Frame<Bytes>>>> {
        self.body.as_mut().map_or(Poll::Ready(None), |body| Pin::new(body).poll_frame(cx))
    }
}

impl Drop for Source {
    fn drop(&mut self) {
        if let Some(mut body) = self.body.take().filter(|it| self.is_http2 && !it.is_end_stream()) {
            // The stream stays open meanwhile, so the limit on streams bounds these tasks.
            let drain = async move {
                while let Some(Ok(_)) = poll_fn(|cx| Pin::new(&mut body).poll_frame(cx)).await {}
            };
            tokio::task::spawn_local(async { tokio::time::timeout(limits::LINGER, drain).await });
        }
    }
}
