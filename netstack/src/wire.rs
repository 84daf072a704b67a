//! A connection as hyper uses it, on either side, with or without TLS.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::{Buf, Bytes};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use crate::http::{Framing, Streams};

trait Duplex: AsyncRead + AsyncWrite + Unpin {}

impl<T: AsyncRead + AsyncWrite + Unpin> Duplex for T {}

pub(crate) struct Wire {
    stream: Box<dyn Duplex>,
    /// Read already, and to be read again before the rest.
    pub unread: Bytes,
    /// Is shown every byte that is read.
    pub framing: Option<Framing>,
    /// Likewise, in HTTP/2.
    pub streams: Option<Streams>,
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
            unread: Bytes::new(),
            framing: None,
            streams: None,
            needs_close_notify: false,
            error: None,
        }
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
        if self.unread.has_remaining() {
            let length = self.unread.len().min(room.remaining());
            room.put_slice(&self.unread.split_to(length));
        } else {
            ready!(self.fill(cx, room))?;
        }
        let bytes = room.filled().get(start..).unwrap_or_default();
        self.framing.iter_mut().for_each(|framing| framing.read(bytes));
        self.streams.iter_mut().for_each(|streams| streams.read(bytes));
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

/// Runs hyper's HTTP/2 tasks on this thread.
#[derive(Clone, Copy)]
pub(crate) struct Local;

impl<F: Future + 'static> hyper::rt::Executor<F> for Local {
    fn execute(&self, task: F) {
        tokio::task::spawn_local(task);
    }
}

/// HTTP/2's window for a stream and for a connection, on behalf of a flow with this `buffer`.
pub(crate) fn windows(buffer: usize) -> (u32, u32) {
    let stream = u32::try_from(2 * buffer).unwrap_or(0).max(64 << 10);
    (stream, 8 * stream)
}
