//! A connection of the guest as a byte stream.

use std::future::poll_fn;
use std::io::{self, IoSlice};
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll, ready};

use smoltcp::socket::tcp::{RecvError, State};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use super::Flow;
use super::flow::Tcp;

type Moved = Poll<io::Result<usize>>;

/// Dropping it closes the connection once the guest has all that was written. Before
/// [`Stream::accept`], dropping it refuses the connection.
pub(crate) struct Stream(Rc<Flow>);

fn reset() -> io::Error {
    io::ErrorKind::ConnectionReset.into()
}

impl Flow {
    /// Whether bytes wait for the guest to make room.
    pub fn is_backed_up(&self) -> bool {
        self.tcp.borrow().writer.is_some()
    }

    /// Ends when either side has reset the connection.
    pub async fn broken(&self) {
        self.until(|tcp| tcp.broken).await;
    }

    /// Ends when the guest has closed its half, and the gateway has not.
    pub async fn half_closed(&self) {
        self.until(|tcp| tcp.socket().state() == State::CloseWait).await;
    }

    /// For one task at a time.
    async fn until(&self, holds: fn(&mut Tcp) -> bool) {
        poll_fn(|cx| {
            let mut tcp = self.tcp.borrow_mut();
            if holds(&mut tcp) {
                return Poll::Ready(());
            }
            tcp.watcher = Some(cx.waker().clone());
            Poll::Pending
        })
        .await;
    }
}

impl Stream {
    pub fn new(flow: Rc<Flow>) -> Self {
        Self(flow)
    }

    pub fn flow(&self) -> &Rc<Flow> {
        &self.0
    }

    /// Answers the guest's SYN.
    pub fn accept(&self) {
        self.0.tcp.borrow_mut().socket().pause_synack(false);
        self.0.mark_due();
    }

    /// Shows `take` bytes from the guest where they lie, and removes as many as it returns. Gives 0
    /// at the end of the stream, without calling it.
    pub fn poll_read_with(
        &self,
        cx: &mut Context<'_>,
        take: impl FnOnce(&mut Context<'_>, &[u8]) -> Moved,
    ) -> Moved {
        let mut tcp = self.0.tcp.borrow_mut();
        let socket = tcp.socket();
        if !socket.can_recv() && (socket.may_recv() || socket.state() == State::SynReceived) {
            tcp.reader = Some(cx.waker().clone());
            return Poll::Pending;
        }
        let taken = match socket.recv(|bytes| counted(take(cx, bytes))) {
            Ok(taken) => ready!(taken)?,
            Err(RecvError::Finished) => return Poll::Ready(Ok(0)),
            Err(RecvError::InvalidState) => return Poll::Ready(Err(reset())),
        };
        tcp.made_room(taken);
        self.0.mark_due();
        Poll::Ready(Ok(taken))
    }

    /// Lets `fill` write straight into the send buffer, and sends as many bytes as it returns.
    pub fn poll_write_with(
        &self,
        cx: &mut Context<'_>,
        fill: impl FnOnce(&mut Context<'_>, &mut [u8]) -> Moved,
    ) -> Moved {
        let mut tcp = self.0.tcp.borrow_mut();
        let socket = tcp.socket();
        if !socket.can_send() && (socket.may_send() || socket.state() == State::SynReceived) {
            tcp.writer = Some(cx.waker().clone());
            return Poll::Pending;
        }
        let filled = ready!(socket.send(|room| counted(fill(cx, room))).map_err(|_| reset())?)?;
        self.0.mark_due();
        Poll::Ready(Ok(filled))
    }

    /// Ends the direction towards the guest.
    pub fn poll_close(&self, cx: &mut Context<'_>) -> Poll<()> {
        let mut tcp = self.0.tcp.borrow_mut();
        // smoltcp would take the acknowledgement of its SYN for that of its FIN.
        if tcp.socket().state() == State::SynReceived {
            tcp.writer = Some(cx.waker().clone());
            return Poll::Pending;
        }
        tcp.socket().close();
        self.0.mark_due();
        Poll::Ready(())
    }

    /// Waits for bytes and shows them to `look`, leaving them unread. `None` at the end.
    pub async fn peek<T>(&self, look: impl Fn(&[u8]) -> T) -> io::Result<Option<T>> {
        let mut seen = None;
        let mut take = |_: &mut Context<'_>, bytes: &[u8]| {
            seen = Some(look(bytes));
            Poll::Ready(Ok(0))
        };
        poll_fn(|cx| self.poll_read_with(cx, &mut take)).await?;
        Ok(seen)
    }
}

fn counted(moved: Moved) -> (usize, Moved) {
    (if let Poll::Ready(Ok(bytes)) = moved { bytes } else { 0 }, moved)
}

impl Drop for Stream {
    fn drop(&mut self) {
        let mut tcp = self.0.tcp.borrow_mut();
        tcp.abandoned = true;
        match tcp.socket().state() {
            State::SynReceived => tcp.socket().abort(),
            _ if tcp.is_cut => {}
            _ => tcp.socket().close(),
        }
        self.0.mark_due();
    }
}

impl AsyncRead for Stream {
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let read = self.poll_read_with(cx, |_, bytes| {
            let bytes = bytes.get(..buffer.remaining()).unwrap_or(bytes);
            buffer.put_slice(bytes);
            Poll::Ready(Ok(bytes.len()))
        });
        read.map_ok(drop)
    }
}

impl AsyncWrite for Stream {
    fn poll_write(self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Moved {
        self.poll_write_vectored(cx, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Moved {
        self.poll_write_with(cx, |_, mut room| {
            Poll::Ready(io::Write::write_vectored(&mut room, slices))
        })
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.poll_close(cx).map(Ok)
    }
}
