//! The mode `http`: each request is parsed, judged, and written anew.
//!
//! This file serves a connection. A request then goes through `head` (is it unambiguous, and for
//! this host?), `forward` (the verdict, and the way upstream), `upload` and `download` (the bodies).

mod download;
mod forward;
mod framing;
mod head;
mod refusal;
mod source;
mod streams;
mod upload;
mod websocket;

use std::cell::Cell;
use std::convert::Infallible;
use std::error::Error;
use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::rc::Rc;
use std::task::Poll;

use caisson_policy::{Attempt, Passage, Reason};
use hyper::server::conn::{http1, http2};
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use tokio::io::AsyncWriteExt;

use crate::admit::Origin;
use crate::fault::Fault;
use crate::tcp::{Flow, Stream};
use crate::upstream::Clients;
use crate::wire::{self, Local, Wire};
use crate::{limits, tls};
pub(crate) use framing::Framing;
pub(crate) use streams::Streams;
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
    is_ragged: Cell<bool>,
    is_http2: bool,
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
    let (upgrade, is_ragged) = (Cell::new(None), Cell::new(false));
    let connection =
        Rc::new(Connection { origin, secure, clients, upgrade, is_ragged, is_http2, flow });
    let served = if is_http2 {
        Box::pin(serve_http2(&connection, wire)).await
    } else {
        Box::pin(serve_http1(&connection, wire)).await
    };
    if let Some(fault) = served.err().and_then(|error| guests_fault(&error)) {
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

async fn serve_http1(connection: &Rc<Connection>, mut wire: Wire) -> hyper::Result<()> {
    let (first_ambiguous, requests) = (Rc::new(Cell::new(None)), Cell::new(0));
    wire.framing = Some(Framing::new(first_ambiguous.clone()));
    let service = service_fn(|request| {
        let is_ambiguous = first_ambiguous.get() == Some(requests.replace(requests.get() + 1));
        let response = forward::respond(connection.clone(), request, is_ambiguous);
        Box::pin(async { Ok::<_, Infallible>(response.await) })
    });
    let mut server = http1::Builder::new()
        .half_close(true)
        .auto_date_header(false)
        .title_case_headers(true)
        .header_read_timeout(None)
        .max_header_size(limits::HEAD_BYTES as usize)
        .max_buf_size(limits::HTTP1_BUFFER)
        .serve_connection(TokioIo::new(wire), service);
    // Requests under way are judged again one by one, so the connection can close gently.
    let is_forbidden = tokio::select! {
        biased;
        () = until_forbidden(&connection.origin) => true,
        served = poll_fn(|cx| server.poll_without_shutdown(cx)) => served.map(|()| false)?,
    };
    if is_forbidden {
        Pin::new(&mut server).graceful_shutdown();
        poll_fn(|cx| server.poll_without_shutdown(cx)).await?;
    }
    let parts = server.into_parts();
    let mut wire = parts.io.into_inner();
    match connection.upgrade.take() {
        Some(upgrade) => {
            (wire.framing, wire.unread) = (None, parts.read_buf);
            if Box::pin(upgrade.carry(wire)).await.is_err() {
                connection.cut_response();
            }
        }
        None if connection.is_ragged.get() => {}
        // The guest may be gone already, which is as good.
        None => drop(wire.shutdown().await),
    }
    Ok(())
}

async fn serve_http2(connection: &Rc<Connection>, mut wire: Wire) -> hyper::Result<()> {
    let (shared, buffer) = (connection.clone(), connection.flow.buffer);
    let unserved = Rc::new(Cell::new(0));
    wire.streams = Some(Streams::new(unserved.clone()));
    let waiting = unserved.clone();
    let service = service_fn(move |request| {
        waiting.update(|count| count.saturating_sub(1));
        let response = forward::respond(shared.clone(), request, false);
        async { Ok::<_, Infallible>(response.await) }
    });
    let (stream_window, window) = wire::windows(buffer);
    let mut server = pin!(
        http2::Builder::new(Local)
            .auto_date_header(false)
            .max_concurrent_streams(limits::STREAMS)
            .max_pending_accept_reset_streams(limits::EARLY_RESETS)
            // Twice the limit, so that `head` sees most heads that are over it, and can say so.
            .max_header_list_size(2 * limits::HEAD_BYTES)
            .initial_stream_window_size(stream_window)
            .initial_connection_window_size(window)
            .max_frame_size(64 << 10)
            .max_send_buf_size(buffer / 2)
            .serve_connection(TokioIo::new(wire), service)
    );
    let serving = poll_fn(|cx| {
        let served = server.as_mut().poll(cx);
        // Unless it cannot write, hyper has by now served each request that it will.
        let is_settled = match &served {
            Poll::Pending => !connection.flow.is_backed_up(),
            Poll::Ready(served) => served.is_ok(),
        };
        if is_settled {
            for _ in 0..unserved.take() {
                let detail =
                    "an HTTP/2 request is malformed, far too long, or one too many at once";
                let fault = Fault::denied(Reason::BadRequest, detail);
                connection.origin.refuse(Attempt::Request, connection.scheme(), &fault);
            }
        }
        served
    });
    tokio::select! {
        biased;
        () = until_forbidden(&connection.origin) => {}
        served = serving => return served,
    }
    server.as_mut().graceful_shutdown();
    server.await
}

/// The refusal that `error` stands for, if hyper closed the connection because of the guest.
fn guests_fault(error: &hyper::Error) -> Option<Fault> {
    let http2 = error.source().and_then(|cause| cause.downcast_ref::<h2::Error>());
    match http2.filter(|cause| cause.is_library()).and_then(h2::Error::reason) {
        Some(h2::Reason::ENHANCE_YOUR_CALM) => Some(Fault::denied(
            Reason::Limit,
            "the client flooded HTTP/2 with resets or other frames",
        )),
        Some(reason) => {
            Some(Fault::denied(Reason::BadRequest, format!("the client broke HTTP/2: {reason}")))
        }
        None if error.is_parse_too_large() => Some(head::too_large()),
        None if error.is_parse() => {
            let detail =
                format!("not a valid HTTP request ({error}); other protocols need mode = \"tcp\"");
            Some(Fault::denied(Reason::BadRequest, detail))
        }
        None => None,
    }
}
