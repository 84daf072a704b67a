//! A body as it arrives, from either side and in either version of HTTP.

use std::error::Error;
use std::pin::Pin;
use std::task::{Context, Poll};

use bytes::Bytes;
use hyper::body::{Body, Frame, Incoming};
use tokio::sync::mpsc;

use crate::http2::Inflow;

/// An error of hyper or of `h2`.
pub(crate) type HttpError = Box<dyn Error>;

#[derive(Default)]
pub(crate) enum Received {
    #[default]
    Empty,
    Http1(Incoming),
    Http2(Inflow),
    /// A response's body, as the daemon gives it back.
    Filtered(mpsc::Receiver<Result<Bytes, HttpError>>),
}

impl Received {
    pub fn is_over(&self) -> bool {
        match self {
            Self::Empty => true,
            Self::Http1(body) => body.is_end_stream(),
            Self::Http2(body) => body.is_over(),
            Self::Filtered(_) => false,
        }
    }

    /// Its length, if its head gave one. Ask before reading any of it.
    pub fn length(&self) -> Option<u64> {
        match self {
            Self::Empty => Some(0),
            Self::Http1(body) => body.size_hint().exact(),
            Self::Http2(body) => body.length,
            Self::Filtered(_) => None,
        }
    }

    pub fn poll_frame(
        &mut self,
        cx: &mut Context<'_>,
    ) -> Poll<Result<Option<Frame<Bytes>>, HttpError>> {
        match self {
            Self::Empty => Poll::Ready(Ok(None)),
            Self::Http1(body) => Pin::new(body).poll_frame(cx).map(|it| Ok(it.transpose()?)),
            Self::Http2(body) => body.poll_frame(cx).map_err(HttpError::from),
            Self::Filtered(pieces) => {
                pieces.poll_recv(cx).map(|it| Ok(it.transpose()?.map(Frame::data)))
            }
        }
    }
}
