//! Ends what a key has open when it is revoked: waiting calls, bodies both ways, and connections
//! that were switched to another protocol. An idle connection stays, and its next request gets 401.

use std::io;
use std::pin::Pin;
use std::sync::{Arc, OnceLock};
use std::task::{Context, Poll};

use axum::body::Body;
use axum::extract::Request;
use axum::http::StatusCode;
use axum::response::Response;
use bytes::Bytes;
use caisson_model::{Code, Error, Result};
use caisson_service::Caisson;
use hyper::body::{Frame, SizeHint};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio_util::sync::{CancellationToken, WaitForCancellationFutureOwned};

/// Serves `request` for as long as `caller`'s key stands.
pub async fn serve<F: Future<Output = Response>>(
    caller: &Caisson,
    request: Request,
    next: impl FnOnce(Request) -> F,
) -> Result<Response> {
    let Some(signal) = caller.revoked() else { return Ok(next(request).await) };
    let connection = request.extensions().get::<Connection>().cloned();
    let bind = |body| until(signal, body);
    let response = signal.run_until_cancelled(next(request.map(bind))).await;
    let response = response.ok_or_else(revoked)?;
    if let Some(connection) =
        connection.filter(|_| response.status() == StatusCode::SWITCHING_PROTOCOLS)
    {
        connection.0.get_or_init(|| signal.clone());
    }
    Ok(response.map(bind))
}

/// A body that fails once `signal` fires.
pub(crate) fn until(signal: &CancellationToken, inner: Body) -> Body {
    Body::new(RevocableBody { inner, revoked: Watch::on(signal) })
}

fn revoked() -> Error {
    Error::new(Code::Unauthorized, "the key was revoked")
}

/// One task's wait for a revocation.
struct Watch(Pin<Box<WaitForCancellationFutureOwned>>);

impl Watch {
    fn on(signal: &CancellationToken) -> Self {
        Self(Box::pin(signal.clone().cancelled_owned()))
    }

    fn check(&mut self, context: &mut Context) -> Result<()> {
        if self.0.as_mut().poll(context).is_ready() { Err(revoked()) } else { Ok(()) }
    }
}

struct RevocableBody {
    inner: Body,
    revoked: Watch,
}

impl hyper::body::Body for RevocableBody {
    type Data = Bytes;
    type Error = axum::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context,
    ) -> Poll<Option<Result<Frame<Bytes>, axum::Error>>> {
        self.revoked.check(context).map_err(axum::Error::new)?;
        Pin::new(&mut self.inner).poll_frame(context)
    }

    fn is_end_stream(&self) -> bool {
        self.inner.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.inner.size_hint()
    }
}

/// Among a request's extensions: the key to which its connection belongs once it is upgraded.
#[derive(Clone, Default)]
pub(crate) struct Connection(Arc<OnceLock<CancellationToken>>);

/// A connection that fails once the key on its [`Connection`] is revoked.
pub(crate) struct RevocableStream<S> {
    inner: S,
    connection: Connection,
    /// One for each direction, since two tasks may share the connection.
    reading: Option<Watch>,
    writing: Option<Watch>,
}

impl Connection {
    pub fn over<S>(&self, inner: S) -> RevocableStream<S> {
        RevocableStream { inner, connection: self.clone(), reading: None, writing: None }
    }

    fn check(&self, watch: &mut Option<Watch>, context: &mut Context) -> io::Result<()> {
        let Some(signal) = self.0.get() else { return Ok(()) };
        watch.get_or_insert_with(|| Watch::on(signal)).check(context).map_err(io::Error::other)
    }
}

impl<S: AsyncRead + Unpin> AsyncRead for RevocableStream<S> {
    fn poll_read(
        self: Pin<&mut Self>,
        context: &mut Context,
        buffer: &mut ReadBuf,
    ) -> Poll<io::Result<()>> {
        let this = self.get_mut();
        this.connection.check(&mut this.reading, context)?;
        Pin::new(&mut this.inner).poll_read(context, buffer)
    }
}

impl<S: AsyncWrite + Unpin> AsyncWrite for RevocableStream<S> {
    fn poll_write(
        self: Pin<&mut Self>,
        context: &mut Context,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(context, &[io::IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        context: &mut Context,
        slices: &[io::IoSlice],
    ) -> Poll<io::Result<usize>> {
        let this = self.get_mut();
        this.connection.check(&mut this.writing, context)?;
        Pin::new(&mut this.inner).poll_write_vectored(context, slices)
    }

    fn is_write_vectored(&self) -> bool {
        self.inner.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.inner).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.inner).poll_shutdown(context)
    }
}
