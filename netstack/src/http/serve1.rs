//! Serves a connection of the guest in HTTP/1.

use std::cell::Cell;
use std::convert::Infallible;
use std::future::poll_fn;
use std::pin::Pin;
use std::rc::Rc;

use caisson_policy::Reason;
use http::Request;
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use tokio::io::AsyncWriteExt;

use super::source::Source;
use super::{Connection, Framing, forward, head, until_forbidden};
use crate::body::Received;
use crate::fault::Fault;
use crate::limits;
use crate::wire::{Filter, Wire};

/// Gives the refusal, if the connection was closed because of the guest.
pub(super) async fn serve(connection: &Rc<Connection>, wire: Wire) -> Option<Fault> {
    let error = serve_requests(connection, wire).await.err()?;
    if error.is_parse_too_large() {
        return Some(head::too_large());
    }
    error.is_parse().then(|| {
        let detail =
            format!("not a valid HTTP request ({error}); other protocols need mode = \"tcp\"");
        Fault::denied(Reason::BadRequest, detail)
    })
}

async fn serve_requests(connection: &Rc<Connection>, mut wire: Wire) -> hyper::Result<()> {
    let (first_ambiguous, requests) = (Rc::new(Cell::new(None)), Cell::new(0));
    wire.filter = Some(Filter::Http1(Framing::new(first_ambiguous.clone())));
    let service = service_fn(|request: Request<Incoming>| {
        let is_ambiguous = first_ambiguous.get() == Some(requests.replace(requests.get() + 1));
        let (head, body) = request.into_parts();
        let body = Source::new(&head, Received::Http1(body));
        let response = forward::respond(connection.clone(), head, body, is_ambiguous);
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
        never = probe_once_half_closed(connection) => match never {},
    };
    if is_forbidden {
        Pin::new(&mut server).graceful_shutdown();
        poll_fn(|cx| server.poll_without_shutdown(cx)).await?;
    }
    let parts = server.into_parts();
    let mut wire = parts.io.into_inner();
    match connection.upgrade.take() {
        Some(upgrade) => {
            wire.leave_http(&parts.read_buf);
            if Box::pin(upgrade.relay(wire)).await.is_err() {
                connection.cut_response();
            }
        }
        None if connection.lacks_close_notify.get() => {}
        // The guest may be gone already, which is as good.
        None => drop(wire.shutdown().await),
    }
    Ok(())
}

/// A client that gives up sends the same FIN as one that half-closes and waits for its response.
/// Only the first answers a probe with a reset, which ends the connection and its request.
async fn probe_once_half_closed(connection: &Connection) -> Infallible {
    connection.flow.half_closed().await;
    let mut wait = limits::FIRST_PROBE;
    loop {
        tokio::time::sleep(wait).await;
        wait = limits::PROBE.min(2 * wait);
        // A client that closes without waiting for a response still means its request to arrive.
        // But nobody is to be asked about a request that has been given up.
        if connection
            .latest
            .borrow()
            .upgrade()
            .is_some_and(|it| it.has_sent_all() || it.is_held.get())
        {
            connection.flow.probe();
        }
    }
}
