//! A request under a rule with `json`, `mcp` or `graphql`: its body is held whole, and the daemon
//! judges it before anything is paid, dialled or sent. What then leaves is those very bytes. Of a
//! git push, only the start is held.
//!
//! `caisson-content` has the other end of the socket, and says what is sent on it.

use std::future::poll_fn;
use std::io;

use bytes::Bytes;
use caisson_policy::{Inspected, Inspection, MAX_JUDGED_BODY, Reason};
use caisson_wire::stream;
use http::header::{self, HeaderValue};
use http::{Response, request::Parts};
use tokio::io::AsyncWriteExt;
use tokio::net::UnixStream;
use tokio::sync::{OwnedSemaphorePermit, mpsc};

use super::source::Source;
use super::upload::broken;
use crate::body::{HttpError, Received};
use crate::exchange::Exchange;
use crate::fault::Fault;
use crate::{Unavailable, limits};

/// A body, and its share of the sandbox's limit, which lasts until the last piece has left.
struct Held(Vec<u8>, Vec<OwnedSemaphorePermit>);

impl AsRef<[u8]> for Held {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

impl Held {
    /// Makes room for `length` bytes in all.
    fn reserve(&mut self, exchange: &Exchange, length: usize) -> Result<(), Fault> {
        if length > MAX_JUDGED_BODY {
            let detail = format!("a body that is judged may have at most {MAX_JUDGED_BODY} bytes");
            return Err(Fault::denied(Reason::BodyTooLarge, detail));
        } else if length > self.0.capacity() {
            let capacity = length.max(2 * self.0.capacity()).min(MAX_JUDGED_BODY);
            let more = u32::try_from(capacity - self.0.capacity()).unwrap_or(u32::MAX);
            let share = exchange.core.held_bytes.clone().try_acquire_many_owned(more);
            let full = |_| Fault::limit(limits::ALL_HELD_BYTES, "bytes of bodies being judged");
            self.1.push(share.map_err(full)?);
            self.0.reserve_exact(capacity - self.0.len());
        }
        Ok(())
    }
}

/// Reads all of `body`, or more than `enough` of it. It then gives those very bytes again.
pub(super) async fn hold(
    exchange: &Exchange,
    body: &mut Source,
    enough: usize,
) -> Result<Bytes, Fault> {
    let mut held = Held(Vec::new(), Vec::new());
    held.reserve(
        exchange,
        body.length.map_or(0, |it| it.try_into().unwrap_or(enough)).min(enough),
    )?;
    while held.0.len() <= enough {
        let Some(frame) = poll_fn(|cx| body.poll_frame(cx)).await.map_err(broken)? else {
            (body.body, body.length) = (Received::Empty, Some(held.0.len() as u64));
            break;
        };
        // Trailers are dropped: a server could take them for the headers that were judged.
        let piece = frame.into_data().unwrap_or_default();
        exchange.permit().check_length((held.0.len() + piece.len()) as u64)?;
        held.reserve(exchange, held.0.len() + piece.len())?;
        held.0.extend_from_slice(&piece);
    }
    body.held = Bytes::from_owner(held);
    Ok(body.held.clone())
}

/// Has the daemon judge what was held. Gives a socket if the response needs [`filter`].
pub(super) async fn judge(
    exchange: &Exchange,
    head: &mut Parts,
    held: &[u8],
) -> Result<Option<UnixStream>, Fault> {
    let question = Inspection::new(exchange.permit().content_rules().collect(), head, held.len());
    let socket = std::os::unix::net::UnixStream::from(exchange.core.daemon.inspector().await?);
    let asking = async {
        let mut socket =
            socket.set_nonblocking(true).and_then(|()| UnixStream::from_std(socket))?;
        stream::write(&mut socket, &question, &[]).await?;
        socket.write_all(held).await?;
        Ok((stream::read(&mut socket).await?.0, socket))
    };
    let unjudged = |error: io::Error| Unavailable(format!("it did not judge the body: {error}"));
    let (Inspected { denial, subject, filters }, socket) = asking.await.map_err(unjudged)?;
    exchange.note(|facts| facts.subject = subject);
    denial.map_or(Ok(()), Err)?;

    if filters {
        head.headers.insert(header::ACCEPT_ENCODING, HeaderValue::from_static("identity"));
    }
    Ok(filters.then_some(socket))
}

/// Has the daemon take out of an MCP server's `response` what the rule does not list, as it streams.
pub(super) fn filter(socket: UnixStream, response: &mut Response<Received>) -> Result<(), Fault> {
    if !response.status().is_success() || response.body().is_over() {
        return Ok(());
    } else if response.headers().get(header::CONTENT_ENCODING).is_some_and(|it| it != "identity") {
        let detail = "the MCP server compressed its answer unasked, so it cannot be filtered";
        return Err(Fault::failed(Reason::UpstreamFailed, detail));
    }
    let (sender, receiver) = mpsc::channel(1);
    let mut source = std::mem::replace(response.body_mut(), Received::Filtered(receiver));
    // Its length is no longer known, but a cut can be told from its end.
    response.headers_mut().append(header::TRANSFER_ENCODING, HeaderValue::from_static("chunked"));
    let (mut from_daemon, mut to_daemon) = socket.into_split();
    let feed = async move {
        while let Some(frame) = poll_fn(|cx| source.poll_frame(cx)).await? {
            // If the daemon has given up, its last frame says why.
            if to_daemon.write_all(&frame.into_data().unwrap_or_default()).await.is_err() {
                break;
            }
        }
        Ok::<_, HttpError>(to_daemon.shutdown().await.ok())
    };
    tokio::task::spawn_local(async move {
        let pass_on = async {
            loop {
                match stream::read::<Option<String>>(&mut from_daemon).await? {
                    (Some(error), _) => return Err(error.into()),
                    (None, piece) if piece.is_empty() => return Ok(()),
                    (None, piece) => drop(sender.send(Ok(Bytes::from(piece))).await),
                }
            }
        };
        tokio::select! {
            () = sender.closed() => {}
            ended = async { tokio::try_join!(feed, pass_on) } => if let Err(error) = ended {
                drop(sender.send(Err(error)).await);
            }
        }
    });
    Ok(())
}
