//! Serves a connection of the guest in HTTP/2.

use std::cell::Cell;
use std::future::poll_fn;
use std::io;
use std::pin::{Pin, pin};
use std::rc::Rc;
use std::task::{Context, Poll};

use bytes::Bytes;
use caisson_policy::{Attempt, Reason};
use h2::server::{Builder, SendResponse};
use http::request::Parts;
use http::{Method, Response, StatusCode, header};
use hyper::body::Body;
use tokio::sync::oneshot;

use super::source::Source;
use super::{Connection, forward, head, until_forbidden};
use crate::fault::Fault;
use crate::http2::{self, Frames, Inflows, Outflow};
use crate::limits;
use crate::wire::{Filter, Wire};

/// Gives the refusal, if the connection was closed because of the guest.
pub(super) async fn serve(connection: &Rc<Connection>, wire: Wire) -> Option<Fault> {
    let error = serve_requests(connection, wire).await.err()?;
    if error.get_io().is_some_and(|it| it.kind() == io::ErrorKind::FileTooLarge) {
        return Some(head::too_large());
    }
    Some(match error.reason().filter(|_| error.is_library())? {
        h2::Reason::ENHANCE_YOUR_CALM => {
            Fault::denied(Reason::Limit, "the client flooded HTTP/2 with resets or other frames")
        }
        reason => Fault::denied(Reason::BadRequest, format!("the client broke HTTP/2: {reason}")),
    })
}

async fn serve_requests(connection: &Rc<Connection>, mut wire: Wire) -> Result<(), h2::Error> {
    let (inflows, unserved) = (Rc::new(Inflows::default()), Rc::new(Cell::new(0)));
    wire.filter = Some(Filter::Http2(Frames::of_guest(inflows.clone(), unserved.clone())));
    let half_buffer = connection.flow.buffer / 2;
    let handshake = Builder::new()
        .max_concurrent_streams(limits::STREAMS)
        .max_pending_accept_reset_streams(limits::EARLY_RESETS)
        // Twice the limit, so that `head` sees most heads that are over it, and can say so.
        .max_header_list_size(2 * limits::HEAD_BYTES)
        .initial_window_size(u32::try_from(half_buffer).unwrap_or(0).max(limits::SMALLEST_WINDOW))
        .initial_connection_window_size(http2::CONNECTION_WINDOW)
        .data_frame_budget(http2::NO_FRAME_BUDGET)
        .max_frame_size(http2::FRAME_BYTES)
        .max_send_buffer_size(half_buffer)
        .handshake(wire);
    let mut server = tokio::select! {
        biased;
        () = until_forbidden(&connection.origin) => return Ok(()),
        server = handshake => server?,
    };
    let poll = |server: &mut h2::server::Connection<Wire, Bytes>, cx: &mut Context<'_>| {
        let served = loop {
            let (request, reply) = match server.poll_accept(cx)? {
                Poll::Ready(Some(accepted)) => accepted,
                Poll::Ready(None) => break Poll::Ready(Ok(())),
                Poll::Pending => break Poll::Pending,
            };
            unserved.update(|count| count.saturating_sub(1));
            let (head, body) = request.into_parts();
            let body = Source::new(&head, inflows.receive(&head.headers, body));
            tokio::task::spawn_local(answer(connection.clone(), head, body, reply));
        };
        inflows.merge(cx);
        // Unless it cannot write, `h2` has by now given each request that it will.
        if served.is_ready() || !connection.flow.is_backed_up() {
            for _ in 0..unserved.take() {
                let detail =
                    "an HTTP/2 request is malformed, far too long, or one too many at once";
                let fault = Fault::denied(Reason::BadRequest, detail);
                connection.origin.refuse(Attempt::Request, connection.scheme(), &fault);
            }
        }
        served
    };
    tokio::select! {
        biased;
        () = until_forbidden(&connection.origin) => {}
        served = poll_fn(|cx| poll(&mut server, cx)) => return served,
    }
    server.graceful_shutdown();
    poll_fn(|cx| poll(&mut server, cx)).await
}

async fn answer(
    connection: Rc<Connection>,
    head: Parts,
    mut body: Source,
    mut reply: SendResponse<Bytes>,
) {
    let (is_head, mut first_read) = (head.method == Method::HEAD, None);
    if body.expects_continue {
        (body.on_read, first_read) = Some(oneshot::channel()).unzip();
    }
    let mut responding = pin!(forward::respond(connection, head, body, false));
    let response = poll_fn(|cx| {
        if let Poll::Ready(response) = responding.as_mut().poll(cx) {
            return Poll::Ready(Some(response));
        }
        if let Some(Poll::Ready(read)) = first_read.as_mut().map(|it| Pin::new(it).poll(cx)) {
            first_read = None;
            let mut interim = Response::new(());
            *interim.status_mut() = StatusCode::CONTINUE;
            if read.is_ok() && reply.send_informational(interim).is_err() {
                return Poll::Ready(None);
            }
        }
        reply.poll_reset(cx).map(|_| None)
    });
    let Some(response) = response.await else { return };
    let (mut head, mut body) = response.into_parts();
    if let Some(length @ 1..) = body.size_hint().exact() {
        head.headers.insert(header::CONTENT_LENGTH, length.into());
    }
    let is_empty = is_head || body.is_end_stream();
    match reply.send_response(Response::from_parts(head, ()), is_empty) {
        Ok(_) if is_empty => {}
        Ok(stream) => {
            let mut outflow = Outflow::new(stream);
            poll_fn(|cx| outflow.poll_send(cx, &mut body)).await;
        }
        Err(_) => reply.send_reset(h2::Reason::INTERNAL_ERROR),
    }
}
