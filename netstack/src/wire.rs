//! A connection as hyper and `h2` use it, on either side, with or without TLS.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::{Buf, Bytes, BytesMut};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use crate::http::Framing;
use crate::http2::Frames;

trait Duplex: AsyncRead + AsyncWrite + Unpin {}

impl<T: AsyncRead + AsyncWrite + Unpin> Duplex for T {}

/// Sees each byte before the parser does.
pub(crate) enum Filter {
    Http1(Framing),
    Http2(Frames),
}

/// Why a filter lets no further bytes pass as they are.
pub(crate) enum Stop {
    /// The parser is to read these bytes in place of the next so many.
    Replace(usize, Vec<u8>),
    /// It must see more of them at once.
    Incomplete,
    /// The task that reads has something else to do first, and will wake itself.
    Pause,
    /// They hold a head that is over the limit, which ends the connection.
    TooLong,
}

impl Filter {
    fn read(&mut self, bytes: &[u8]) -> (usize, Option<Stop>) {
        match self {
            Self::Http1(framing) => framing.read(bytes),
            Self::Http2(frames) => frames.read(bytes),
        }
    }
}

pub(crate) struct Wire {
    stream: Box<dyn Duplex>,
    pub filter: Option<Filter>,
    /// Past the filter, and to be read before the rest.
    ready: Bytes,
    /// Not yet past the filter. Bytes are copied here only when it has stopped.
    held: BytesMut,
    /// Whether TLS that ends in a bare FIN is an error. It matters only where nothing else marks
    /// the end of a message, as in some responses.
    pub needs_close_notify: bool,
    /// Came after bytes that had to be delivered first.
    error: Option<io::Error>,
}

impl Wire {
    pub fn new(stream: impl AsyncRead + AsyncWrite + Unpin + 'static) -> Self {
        Self {
            stream: Box::new(stream),
            filter: None,
            ready: Bytes::new(),
            held: BytesMut::new(),
            needs_close_notify: false,
            error: None,
        }
    }

    /// Makes it a bare stream again, which starts with what the parser left `unread`.
    pub fn leave_http(&mut self, unread: &[u8]) {
        self.ready = [unread, &self.ready, &std::mem::take(&mut self.held)].concat().into();
        (self.filter, self.needs_close_notify) = (None, false);
    }

    /// Makes `ready` of the start of `held`. Gives `false` if more must be read first.
    fn filter_held(&mut self) -> Poll<io::Result<bool>> {
        let Some(filter) = self.filter.as_mut().filter(|_| !self.held.is_empty()) else {
            return Poll::Ready(Ok(false));
        };
        let (passed, stop) = filter.read(&self.held);
        match stop {
            Some(Stop::Incomplete) if passed == 0 => return Poll::Ready(Ok(false)),
            Some(Stop::Pause) if passed == 0 => return Poll::Pending,
            Some(Stop::TooLong) if passed == 0 => {
                return Poll::Ready(Err(io::ErrorKind::FileTooLarge.into()));
            }
            Some(Stop::Replace(length, new)) => {
                self.ready = [&self.held.split_to(passed)[..], &new].concat().into();
                self.held.advance(length);
            }
            _ => self.ready = self.held.split_to(passed).freeze(),
        }
        if self.held.is_empty() {
            // An empty buffer would keep its room.
            self.held = BytesMut::new();
        }
        Poll::Ready(Ok(true))
    }

    /// Filters `new` where it lies, and tells how much of it may stay there.
    fn filter_new(&mut self, new: &[u8]) -> usize {
        let (passed, stop) = match &mut self.filter {
            Some(filter) if self.held.is_empty() => filter.read(new),
            Some(_) => (0, None),
            None => return new.len(),
        };
        let mut rest = passed;
        if let Some(Stop::Replace(length, replacement)) = stop {
            (self.ready, rest) = (replacement.into(), passed + length);
        }
        self.held.extend_from_slice(new.get(rest..).unwrap_or_default());
        passed
    }

    /// Reads all that is there. rustls gives a record at a time, and each would travel alone.
    fn fill(&mut self, cx: &mut Context<'_>, room: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        if let Some(error) = self.error.take() {
            return Poll::Ready(Err(error));
        }
        let start = room.filled().len();
        while room.remaining() > 0 {
            let before = room.filled().len();
            match Pin::new(&mut self.stream).poll_read(cx, room) {
                Poll::Ready(Ok(())) if room.filled().len() > before => continue,
                Poll::Ready(Ok(())) => {}
                Poll::Ready(Err(error))
                    if error.kind() == io::ErrorKind::UnexpectedEof && !self.needs_close_notify => {
                }
                Poll::Ready(Err(error)) if before > start => self.error = Some(error),
                Poll::Pending if before > start => {}
                other => return other,
            }
            break;
        }
        Poll::Ready(Ok(()))
    }
}

impl AsyncRead for Wire {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        room: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let start = room.filled().len();
        while self.ready.is_empty() && !ready!(self.filter_held())? {
            ready!(self.fill(cx, room))?;
            let new = room.filled().get(start..).unwrap_or_default();
            let (is_end, passed) = (new.is_empty(), self.filter_new(new));
            room.set_filled(start + passed);
            if is_end || passed > 0 {
                return Poll::Ready(Ok(()));
            }
        }
        let length = self.ready.len().min(room.remaining());
        room.put_slice(&self.ready.split_to(length));
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Wire {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write(cx, bytes)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write_vectored(cx, slices)
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(cx)
    }
}
