//! The mode `http`: each request is parsed, judged, and written anew.
//!
//! This file opens a connection, and `serve1` or `serve2` serves it. A request then goes through
//! `head` (is it unambiguous, and for this host?), `forward` (the verdict), `send` (the way
//! upstream), `upload` and `download` (the bodies). `content` holds a body that is judged
//! whole, and `registry` logs in to container registries.

mod content;
mod download;
mod forward;
mod framing;
mod head;
mod on_demand;
mod refusal;
mod registry;
mod replay;
mod send;
mod serve1;
mod serve2;
mod source;
mod upload;
mod websocket;

use std::cell::{Cell, RefCell};
use std::rc::{Rc, Weak};

use caisson_policy::{Attempt, Passage};

use crate::admit::Origin;
use crate::exchange::Exchange;
use crate::fault::Fault;
use crate::tcp::{Flow, Stream};
use crate::tls;
use crate::upstream::Clients;
use crate::wire::Wire;
pub(crate) use framing::Framing;
pub(crate) use upload::Upload;

const TLS_HANDSHAKE: u8 = 0x16;

/// One connection of the guest, as its requests see it.
struct Connection {
    origin: Origin,
    secure: bool,
    clients: Clients,
    /// Left by a request that was answered with 101.
    upgrade: Cell<Option<websocket::Upgrade>>,
    /// The upstream ended TLS without `close_notify`, and so will we.
    lacks_close_notify: Cell<bool>,
    is_http2: bool,
    /// The last request that was allowed.
    latest: RefCell<Weak<Exchange>>,
    flow: Rc<Flow>,
}

impl Connection {
    fn scheme(&self) -> &'static str {
        if self.secure { "https" } else { "http" }
    }

    /// Shows the guest that a response broke off. In HTTP/1 a plain end would complete a response
    /// that has no length. HTTP/2 resets only the stream.
    fn cut_response(&self) {
        if !self.is_http2 {
            self.flow.cut();
        }
    }
}

pub(crate) async fn serve(origin: Origin, stream: Stream) {
    let flow = stream.flow().clone();
    stream.accept();
    let opened = tokio::select! {
        biased;
        () = until_forbidden(&origin) => return flow.abort(),
        opened = Box::pin(open(&origin, stream)) => opened,
    };
    let (wire, secure, is_http2) = match opened {
        Ok(Some(opened)) => opened,
        Ok(None) => return,
        Err(fault) => {
            origin.refuse(Attempt::Connect, "tls", &fault);
            return flow.cut();
        }
    };
    let clients = Clients::new(origin.core.clone(), secure, flow.buffer);
    let (upgrade, lacks_close_notify, latest) = Default::default();
    let connection = Rc::new(Connection {
        origin,
        secure,
        clients,
        upgrade,
        lacks_close_notify,
        is_http2,
        latest,
        flow,
    });
    let refusal = if is_http2 {
        Box::pin(serve2::serve(&connection, wire)).await
    } else {
        Box::pin(serve1::serve(&connection, wire)).await
    };
    if let Some(fault) = refusal {
        connection.origin.refuse(Attempt::Request, connection.scheme(), &fault);
    }
}

/// Waits for the guest's first bytes. Gives the connection, and whether it has TLS and HTTP/2.
async fn open(origin: &Origin, stream: Stream) -> Result<Option<(Wire, bool, bool)>, Fault> {
    let look = |bytes: &[u8]| (bytes.starts_with(&[TLS_HANDSHAKE]), bytes.starts_with(b"PRI "));
    Ok(match stream.peek(look).await {
        Ok(Some((true, _))) => {
            let stream = tls::terminate(origin, stream).await?;
            let is_http2 = stream.get_ref().1.alpn_protocol() == Some(b"h2");
            Some((Wire::new(stream), true, is_http2))
        }
        Ok(Some((false, is_http2))) => Some((Wire::new(stream), false, is_http2)),
        Ok(None) | Err(_) => None,
    })
}

/// Ends when no request on this connection could be allowed any more.
async fn until_forbidden(Origin { core, target, .. }: &Origin) {
    loop {
        let changed = core.rules_changed.notified();
        let passage = core.policy.borrow().judge_connection(target, core.tainted.get());
        if !matches!(passage, Ok(Passage::Http)) {
            return;
        }
        changed.await;
    }
}
