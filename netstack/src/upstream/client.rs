//! An HTTP connection to an upstream, whose certificate is verified for the name that was judged.

use std::cell::Cell;
use std::io;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Instant;

use caisson_policy::{Host, Reason, Target};
use http::{Request, Response};
use hyper::body::Incoming;
use hyper::client::conn::{TrySendError, http1, http2};
use hyper_util::rt::TokioIo;
use rustls::client::Resumption;
use rustls::pki_types::{CertificateDer, ServerName};
use rustls::{ClientConfig, RootCertStore};
use tokio::task::JoinHandle;
use tokio_rustls::TlsConnector;

use super::{Dialled, Socket};
use crate::daemon::AnyDaemon;
use crate::exchange::Exchange;
use crate::fault::Fault;
use crate::http::Upload;
use crate::wire::{self, Local, Wire};
use crate::{limits, tls};

/// The version of HTTP that a request would like. Over TLS the upstream has the last word.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Wish {
    Http1,
    Http2,
    /// An upgrade exists only in HTTP/1.
    OnlyHttp1,
}

/// What a connection may be used for. Two requests share one only if all of it is equal.
#[derive(Clone, PartialEq)]
pub(super) struct Route {
    pub target: Target,
    pub private: bool,
    pub secure: bool,
    pub wish: Wish,
}

pub(crate) struct Client {
    pub(super) route: Rc<Route>,
    pub dialled: Rc<Dialled>,
    /// When it last had a request, or `None` if it is new.
    pub(super) used: Cell<Option<Instant>>,
    sender: Sender,
}

enum Sender {
    Http1(http1::SendRequest<Upload>, Task),
    Http2(http2::SendRequest<Upload>),
}

/// Drives an HTTP/1 connection, and gives it back after an upgrade. Dropping this closes it.
struct Task(JoinHandle<Option<http1::Parts<TokioIo<Wire>>>>);

impl Drop for Task {
    fn drop(&mut self) {
        self.0.abort();
    }
}

impl Client {
    pub(super) async fn connect(
        exchange: &Exchange,
        route: Route,
        buffer: usize,
    ) -> Result<Self, Fault> {
        let target = &route.target;
        let config = if route.secure {
            let core = &exchange.core;
            Some(core.upstreams.tls.get_or_try_init(|| tls_config(&*core.daemon)).await?.clone())
        } else {
            None
        };
        let socket = super::dial(exchange, route.private).await?;
        let dialled = socket.dialled.clone();
        let (wire, is_http2) = match config {
            Some(config) => secure(config, &route, socket).await?,
            None => (Wire::new(socket), route.wish == Wish::Http2),
        };
        let failed = |error| Fault::upstream(format_args!("{target} does not speak HTTP"), &error);
        let sender = if is_http2 {
            let (stream_window, window) = wire::windows(buffer);
            let (sender, connection) = http2::Builder::new(Local)
                .initial_stream_window_size(stream_window)
                .initial_connection_window_size(window)
                .max_frame_size(64 << 10)
                .max_send_buf_size(buffer / 2)
                .max_header_list_size(limits::HEAD_BYTES)
                .handshake(TokioIo::new(wire))
                .await
                .map_err(failed)?;
            tokio::task::spawn_local(connection);
            Sender::Http2(sender)
        } else {
            let (sender, connection) = http1::Builder::new()
                .title_case_headers(true)
                .allow_obsolete_multiline_headers_in_responses(true)
                .max_headers(limits::RESPONSE_HEADERS)
                .max_header_size(limits::HEAD_BYTES as usize)
                .max_buf_size(limits::HTTP1_BUFFER)
                .handshake(TokioIo::new(wire))
                .await
                .map_err(failed)?;
            let keeps_wire = route.wish == Wish::OnlyHttp1;
            let task = tokio::task::spawn_local(async move {
                let parts = connection.without_shutdown().await;
                // A finished task holds its output, and a closed connection must not hold a socket.
                parts.ok().filter(|_| keeps_wire)
            });
            Sender::Http1(sender, Task(task))
        };
        Ok(Self { route: Rc::new(route), dialled, used: Cell::new(None), sender })
    }

    pub fn is_http2(&self) -> bool {
        matches!(self.sender, Sender::Http2(_))
    }

    pub fn is_reused(&self) -> bool {
        self.used.get().is_some()
    }

    pub(super) fn is_closed(&self) -> bool {
        if !self.dialled.is_open() {
            return true;
        }
        let is_stale = self.used.get().is_some_and(|used| used.elapsed() > limits::UPSTREAM_IDLE);
        match &self.sender {
            // One that is not ready is still sending a body.
            Sender::Http1(sender, _) => sender.is_closed() || is_stale && sender.is_ready(),
            Sender::Http2(sender) => sender.is_closed() || is_stale,
        }
    }

    pub(super) fn is_ready(&self) -> bool {
        match &self.sender {
            Sender::Http1(sender, _) => sender.is_ready(),
            Sender::Http2(sender) => sender.is_ready(),
        }
    }

    /// Another handle to the same connection, if it carries several requests at once.
    pub(super) fn share(&self) -> Option<Self> {
        let Sender::Http2(sender) = &self.sender else { return None };
        let used = Cell::new(self.used.replace(Some(Instant::now())));
        let sender = Sender::Http2(sender.clone());
        Some(Self { route: self.route.clone(), dialled: self.dialled.clone(), used, sender })
    }

    pub async fn send(
        &mut self,
        request: Request<Upload>,
    ) -> Result<Response<Incoming>, TrySendError<Request<Upload>>> {
        match &mut self.sender {
            Sender::Http1(sender, _) => sender.try_send_request(request).await,
            Sender::Http2(sender) => sender.try_send_request(request).await,
        }
    }

    /// The bare connection, after a 101.
    pub async fn into_wire(self) -> Option<Wire> {
        let Sender::Http1(_sender, mut task) = self.sender else { return None };
        let parts = (&mut task.0).await.ok()??;
        let mut wire = parts.io.into_inner();
        (wire.unread, wire.needs_close_notify) = (parts.read_buf, false);
        Some(wire)
    }
}

async fn tls_config(daemon: &dyn AnyDaemon) -> Result<Arc<ClientConfig>, Fault> {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(daemon.roots().await?.into_iter().map(CertificateDer::from));
    let mut config = ClientConfig::builder_with_provider(tls::provider())
        .with_safe_default_protocol_versions()
        .map_err(|error| Fault::upstream("TLS cannot be set up", &error))?
        .with_root_certificates(roots)
        .with_no_client_auth();
    config.resumption = Resumption::in_memory_sessions(limits::CERTIFICATES);
    Ok(Arc::new(config))
}

/// Gives the verified connection, and whether it speaks HTTP/2.
async fn secure(
    config: Arc<ClientConfig>,
    route: &Route,
    socket: Socket,
) -> Result<(Wire, bool), Fault> {
    let target = &route.target;
    let failed = |error: io::Error| match error.get_ref().and_then(|cause| cause.downcast_ref()) {
        Some(rustls::Error::InvalidCertificate(flaw)) => {
            let remedy = "if a private CA signed it, add that to `ca_files` under [upstream]";
            let detail = format!("the certificate of {target} is not valid ({flaw}); {remedy}");
            Fault::failed(Reason::UpstreamCertificate, detail)
        }
        _ => Fault::upstream(format_args!("TLS with {target} failed"), &error),
    };
    let name = match &target.host {
        Host::Name(name) => {
            ServerName::try_from(name.to_string()).map_err(io::Error::other).map_err(failed)?
        }
        Host::Address(address) => ServerName::from(*address),
    };
    let offered: &[&[u8]] = match route.wish {
        Wish::Http1 => &[b"http/1.1", b"h2"],
        Wish::Http2 => &[b"h2", b"http/1.1"],
        Wish::OnlyHttp1 => &[b"http/1.1"],
    };
    let connector = TlsConnector::from(config);
    let handshake =
        connector.with_alpn(offered.iter().map(|it| it.to_vec()).collect()).connect(name, socket);
    let Ok(stream) = tokio::time::timeout(limits::HANDSHAKE, handshake).await else {
        let detail =
            format!("{target} did not finish TLS in {} seconds", limits::HANDSHAKE.as_secs());
        return Err(Fault::failed(Reason::UpstreamTimeout, detail));
    };
    let mut stream = stream.map_err(failed)?;
    stream.get_mut().1.set_buffer_limit(Some(limits::HTTP1_BUFFER));
    let is_http2 = stream.get_ref().1.alpn_protocol() == Some(b"h2");
    let mut wire = Wire::new(stream);
    wire.needs_close_notify = !is_http2;
    Ok((wire, is_http2))
}
