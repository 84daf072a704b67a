//! A socket to an upstream, read in large pieces.
//!
//! rustls asks for 4 KiB at a time, which would be a system call each. The buffer in between is
//! borrowed only while it holds bytes, so an idle connection has none.

use std::cell::RefCell;
use std::io::{self, IoSlice};
use std::ops::Range;
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll, ready};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::sync::OwnedSemaphorePermit;

use super::Dialled;

const BUFFER: usize = 120 << 10;
/// A read with this much room goes straight to the socket.
const LARGE_READ: usize = 8 << 10;
const SPARE_BUFFERS: usize = 2;

thread_local! {
    static SPARE: RefCell<Vec<Vec<u8>>> = const { RefCell::new(Vec::new()) };
}

/// Dropping it closes the connection.
pub(crate) struct Socket {
    pub dialled: Rc<Dialled>,
    buffer: Vec<u8>,
    unread: Range<usize>,
    /// A write found the connection reset.
    was_reset: bool,
    _slot: OwnedSemaphorePermit,
}

impl Socket {
    pub fn new(dialled: Rc<Dialled>, slot: OwnedSemaphorePermit) -> Self {
        Self { dialled, buffer: Vec::new(), unread: 0..0, was_reset: false, _slot: slot }
    }

    /// An upstream that takes no more may have answered, as with a 413. So `length` bytes count as
    /// written, and it is reading that tells how the connection ended.
    fn ignore_write_error(
        &mut self,
        written: io::Result<usize>,
        length: usize,
    ) -> io::Result<usize> {
        written.or_else(|error| {
            self.was_reset |= error.kind() == io::ErrorKind::ConnectionReset;
            match error.kind() {
                io::ErrorKind::ConnectionReset | io::ErrorKind::BrokenPipe => Ok(length),
                _ => Err(error),
            }
        })
    }

    fn read_socket(&self, cx: &mut Context<'_>, room: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        let before = room.remaining();
        ready!(Pin::new(&mut &*self.dialled).poll_read(cx, room))?;
        // The kernel tells of a reset only once, and then shows a clean end.
        if self.was_reset && room.remaining() == before {
            return Poll::Ready(Err(io::ErrorKind::ConnectionReset.into()));
        }
        Poll::Ready(Ok(()))
    }

    fn fill(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        ready!(self.dialled.poll_read_ready(cx))?;
        let mut buffer = SPARE.with_borrow_mut(Vec::pop).unwrap_or_else(|| vec![0; BUFFER]);
        let mut room = ReadBuf::new(&mut buffer);
        let read = self.read_socket(cx, &mut room);
        self.unread = 0..room.filled().len();
        self.buffer = buffer;
        read
    }
}

impl Drop for Socket {
    fn drop(&mut self) {
        self.dialled.close();
    }
}

impl AsyncRead for Socket {
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        room: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let this = self.get_mut();
        let read = match this.unread.is_empty() {
            true if room.remaining() >= LARGE_READ => return this.read_socket(cx, room),
            true => this.fill(cx),
            false => Poll::Ready(Ok(())),
        };
        let end = this.unread.end.min(this.unread.start + room.remaining());
        room.put_slice(this.buffer.get(this.unread.start..end).unwrap_or_default());
        this.unread.start = end;
        if this.unread.is_empty() && !this.buffer.is_empty() {
            let buffer = std::mem::take(&mut this.buffer);
            SPARE.with_borrow_mut(|spare| {
                spare.extend((spare.len() < SPARE_BUFFERS).then_some(buffer))
            });
        }
        read
    }
}

impl AsyncWrite for Socket {
    fn poll_write(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        let written = ready!(Pin::new(&mut &*self.dialled).poll_write(cx, bytes));
        Poll::Ready(self.get_mut().ignore_write_error(written, bytes.len()))
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let written = ready!(Pin::new(&mut &*self.dialled).poll_write_vectored(cx, slices));
        Poll::Ready(
            self.get_mut().ignore_write_error(written, slices.iter().map(|it| it.len()).sum()),
        )
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut &*self.dialled).poll_shutdown(cx)
    }
}
