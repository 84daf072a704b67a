//! A socket from the daemon, which a new policy can close at once, whoever is using it.
//!
//! Every byte for an upstream is written here. So once it is reset, nothing that hyper, rustls or
//! the kernel still holds for it can leave. Past the deadline, each write waits.

use std::cell::RefCell;
use std::io::{self, IoSlice};
use std::net::{IpAddr, SocketAddr};
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use caisson_policy::{Denial, Policy, Target};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::UnixStream;

use super::deadline::Deadline;

pub(crate) struct Dialled {
    target: Target,
    private: bool,
    /// As the daemon gave it: `IP:PORT`, or `DESTINATION via PROXY`.
    pub address: String,
    /// `None` where only a proxy knows it.
    ip: Option<IpAddr>,
    /// `None` once it is closed.
    stream: RefCell<Option<UnixStream>>,
    deadline: Rc<Deadline>,
    /// The tasks that wait for it.
    reader: RefCell<Option<Waker>>,
    writer: RefCell<Option<Waker>>,
}

impl Dialled {
    pub(super) fn new(
        stream: UnixStream,
        target: Target,
        private: bool,
        address: String,
        deadline: Rc<Deadline>,
    ) -> Self {
        let destination = address.split(' ').next().and_then(|it| it.parse::<SocketAddr>().ok());
        let (ip, stream) = (destination.map(|it| it.ip()), RefCell::new(Some(stream)));
        let (reader, writer) = Default::default();
        Self { target, private, address, ip, stream, deadline, reader, writer }
    }

    /// Whether `deny` lets a connection go to the address that the name resolved to.
    pub fn judge_address(&self, policy: &Policy) -> Result<(), Denial> {
        let judge = |ip| policy.judge_resolved(&self.target, SocketAddr::new(ip, self.target.port));
        self.ip.map_or(Ok(()), judge)
    }

    /// Whether the daemon would dial it again.
    pub(super) fn is_allowed(&self, policy: &Policy, tainted: bool) -> bool {
        policy.judge_dial(&self.target, self.private, tainted).is_ok()
            && self.judge_address(policy).is_ok()
    }

    pub(super) fn is_open(&self) -> bool {
        self.stream.borrow().is_some()
    }

    /// Whether bytes wait for the upstream to make room.
    pub fn is_backed_up(&self) -> bool {
        self.writer.borrow().is_some()
    }

    pub(super) fn wake_writer(&self) {
        self.writer.borrow().iter().for_each(Waker::wake_by_ref);
    }

    /// Closes it, and lets the kernel send what it has taken.
    pub(super) fn close(&self) {
        self.stream.take();
        [self.reader.take(), self.writer.take()].into_iter().flatten().for_each(Waker::wake);
    }

    /// Closes it, and has the kernel drop what it has not sent.
    pub fn reset(&self) {
        if let Some(stream) = &*self.stream.borrow() {
            // This fails only for what is no socket, and that has nothing to drop.
            let _ = rustix::net::sockopt::set_socket_linger(stream, Some(Duration::ZERO));
        }
        self.close();
    }

    pub fn poll_read_ready(&self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.poll(&self.reader, cx, |stream, cx| stream.poll_read_ready(cx))
    }

    fn poll_writer<T>(
        &self,
        cx: &mut Context<'_>,
        act: impl FnOnce(Pin<&mut UnixStream>, &mut Context<'_>) -> Poll<io::Result<T>>,
    ) -> Poll<io::Result<T>> {
        self.poll(&self.writer, cx, |stream, cx| {
            if self.deadline.has_passed() { Poll::Pending } else { act(stream, cx) }
        })
    }

    fn poll<T>(
        &self,
        waiting: &RefCell<Option<Waker>>,
        cx: &mut Context<'_>,
        act: impl FnOnce(Pin<&mut UnixStream>, &mut Context<'_>) -> Poll<io::Result<T>>,
    ) -> Poll<io::Result<T>> {
        let Some(stream) = &mut *self.stream.borrow_mut() else {
            let cause = "the gateway reset it, for a request that is no longer allowed";
            return Poll::Ready(Err(io::Error::new(io::ErrorKind::ConnectionAborted, cause)));
        };
        let polled = act(Pin::new(stream), cx);
        match (&polled, &mut *waiting.borrow_mut()) {
            (Poll::Pending, Some(waker)) => waker.clone_from(cx.waker()),
            (_, waker) => *waker = polled.is_pending().then(|| cx.waker().clone()),
        }
        polled
    }
}

impl AsyncRead for &Dialled {
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        room: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        self.poll(&self.reader, cx, |stream, cx| stream.poll_read(cx, room))
    }
}

impl AsyncWrite for &Dialled {
    fn poll_write(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.poll_writer(cx, |stream, cx| stream.poll_write(cx, bytes))
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        self.poll_writer(cx, |stream, cx| stream.poll_write_vectored(cx, slices))
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.poll_writer(cx, AsyncWrite::poll_shutdown)
    }
}
