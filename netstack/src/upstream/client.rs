//! An HTTP connection to an upstream, in either version.

use std::cell::Cell;
use std::rc::Rc;
use std::time::Instant;

use caisson_policy::Target;
use http::{Request, Response};
use tokio::task::JoinHandle;

use super::{Dialled, http1, http2, tls};
use crate::body::{HttpError, Received};
use crate::exchange::Exchange;
use crate::fault::Fault;
use crate::http::Upload;
use crate::limits;
use crate::wire::Wire;

/// The version of HTTP that a request would like. Over TLS the upstream has the last word.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Preference {
    Http1,
    Http2,
    OnlyHttp1,
    /// Likewise, on a connection of its own.
    Upgrade,
}

/// What a connection may be used for. Two requests share one only if all of it is equal.
#[derive(Clone, PartialEq)]
pub(super) struct Route {
    pub target: Target,
    pub private: bool,
    pub secure: bool,
    pub preference: Preference,
}

/// A request that got no response.
pub(crate) struct Failure {
    pub error: HttpError,
    /// The request, if it can be sent again without being acted on twice, or that does no harm.
    pub retry: Option<(Retry, Box<Request<Upload>>)>,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Retry {
    /// The upstream said that it never began the request.
    OnAnyConnection,
    /// The connection had just been closed, and so may the others have been.
    OnNewConnection,
    /// The upstream asked for that.
    InHttp1,
}

pub(crate) struct Client {
    pub(super) route: Rc<Route>,
    pub dialled: Rc<Dialled>,
    /// When it last had a request, or `None` if it is new.
    used: Cell<Option<Instant>>,
    sender: Sender,
}

enum Sender {
    Http1(http1::Sender),
    Http2(http2::Sender),
}

impl Client {
    /// `window` is for its streams, if it gets to speak HTTP/2. `buffer` is that of the guest's flow.
    pub(super) async fn connect(
        exchange: &Exchange,
        route: Route,
        window: u32,
        buffer: usize,
    ) -> Result<Self, Fault> {
        let target = &route.target;
        let config = if route.secure {
            let core = &exchange.core;
            Some(core.upstreams.tls.get_or_try_init(|| tls::config(&*core.daemon)).await?.clone())
        } else {
            None
        };
        let socket = super::dial(exchange, route.private).await?;
        let dialled = socket.dialled.clone();
        let (wire, is_http2) = match config {
            Some(config) => tls::secure(config, &route, socket).await?,
            None => (Wire::new(socket), route.preference == Preference::Http2),
        };
        let sender = if is_http2 {
            let sender = http2::Sender::start(wire, window, buffer / 2).await;
            sender.map(Sender::Http2).map_err(HttpError::from)
        } else {
            let sender = http1::Sender::start(wire, route.preference == Preference::Upgrade).await;
            sender.map(Sender::Http1).map_err(HttpError::from)
        };
        let sender = sender.map_err(|error| {
            Fault::upstream(format_args!("{target} does not speak HTTP"), &*error)
        })?;
        Ok(Self { route: Rc::new(route), dialled, used: Cell::new(None), sender })
    }

    pub fn is_http2(&self) -> bool {
        matches!(self.sender, Sender::Http2(_))
    }

    pub(super) fn is_closed(&self) -> bool {
        if !self.dialled.is_open() {
            return true;
        }
        let is_stale = self.used.get().is_some_and(|used| used.elapsed() > limits::UPSTREAM_IDLE);
        match &self.sender {
            // One that is not ready is still sending a body.
            Sender::Http1(it) => it.requests.is_closed() || is_stale && it.requests.is_ready(),
            Sender::Http2(it) => it.is_closed() || is_stale,
        }
    }

    pub(super) fn is_ready(&self) -> bool {
        match &self.sender {
            Sender::Http1(sender) => sender.requests.is_ready(),
            Sender::Http2(sender) => sender.has_room(),
        }
    }

    /// Whether a stream on it would have this `window`, if it has streams.
    pub(super) fn has_window(&self, window: u32) -> bool {
        !matches!(&self.sender, Sender::Http2(sender) if sender.window() != window)
    }

    /// Another handle to the same connection, if it carries several requests at once.
    pub(super) fn share(&self) -> Option<Self> {
        let Sender::Http2(sender) = &self.sender else { return None };
        let used = Cell::new(self.used.replace(Some(Instant::now())));
        let sender = Sender::Http2(sender.share());
        Some(Self { route: self.route.clone(), dialled: self.dialled.clone(), used, sender })
    }

    /// Dropping the client before its response has come whole ends the request.
    pub async fn send(&mut self, request: Request<Upload>) -> Result<Response<Received>, Failure> {
        let is_reused = self.used.get().is_some();
        match &mut self.sender {
            Sender::Http1(sender) => sender.send(request, is_reused).await,
            Sender::Http2(sender) => sender.send(request, is_reused).await,
        }
    }

    /// Call it when the response has come whole. Gives the connection, if it is for the pool to keep.
    pub(super) fn finish(self) -> Option<Self> {
        if let Sender::Http2(sender) = self.sender {
            sender.finish();
            return None;
        }
        self.used.set(Some(Instant::now()));
        (self.route.preference != Preference::Upgrade).then_some(self)
    }

    /// The bare connection, after a 101.
    pub async fn into_wire(self) -> Option<Wire> {
        let Sender::Http1(sender) = self.sender else { return None };
        sender.into_wire().await
    }
}

/// A task that ends when this is dropped.
pub(super) struct Task<T>(Option<JoinHandle<T>>);

impl<T: 'static> Task<T> {
    pub fn spawn(work: impl Future<Output = T> + 'static) -> Self {
        Self(Some(tokio::task::spawn_local(work)))
    }

    pub async fn output(mut self) -> Option<T> {
        self.0.as_mut()?.await.ok()
    }

    pub fn detach(mut self) {
        self.0 = None;
    }
}

impl<T> Drop for Task<T> {
    fn drop(&mut self) {
        self.0.iter().for_each(JoinHandle::abort);
    }
}
