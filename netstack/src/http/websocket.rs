//! A connection that has become a WebSocket. The budget, the rules and masking still hold.

use caisson_policy::Reason;
use http::header::{self, HeaderValue};
use http::{Response, Version};
use tokio::io::{AsyncReadExt, AsyncWriteExt, ReadHalf, WriteHalf};

use super::download::{Download, RequestContext};
use super::head;
use crate::body::Received;
use crate::exchange::Exchange;
use crate::fault::Fault;
use crate::mask::{MaskedFrames, Masks};
use crate::upstream::Client;
use crate::wire::Wire;

const CHUNK_BYTES: usize = 32 << 10;

pub(super) struct Upgrade {
    exchange: std::rc::Rc<Exchange>,
    masks: Masks,
    client: Client,
}

/// Passes on a 101, if it is to a WebSocket that `was_asked` for and permitted.
pub(super) fn switch(
    asked: RequestContext,
    client: Client,
    response: Response<Received>,
    was_asked: bool,
) -> Result<Response<Download>, Fault> {
    let RequestContext { exchange, masks, .. } = &asked;
    let (mut head, _) = response.into_parts();
    let headers = &mut head.headers;
    let is_websocket = headers
        .get(header::UPGRADE)
        .is_some_and(|to| to.as_bytes().eq_ignore_ascii_case(b"websocket"));
    let hides_secrets = !masks.is_empty() && headers.contains_key(header::SEC_WEBSOCKET_EXTENSIONS);
    if !was_asked || !is_websocket || hides_secrets {
        let detail = format!("{} switched to a protocol that was not asked for", exchange.target);
        return Err(Fault::failed(Reason::UpstreamFailed, detail));
    }
    head::strip_hop(headers);
    asked.mask_headers(headers);
    headers.insert(header::CONNECTION, HeaderValue::from_static("Upgrade"));
    headers.insert(header::UPGRADE, HeaderValue::from_static("websocket"));
    head.extensions.clear();
    head.version = Version::HTTP_11;
    let RequestContext { connection, exchange, masks, .. } = asked;
    connection.upgrade.set(Some(Upgrade { exchange, masks, client }));
    Ok(Response::from_parts(head, Download::Own(None)))
}

impl Upgrade {
    pub async fn relay(self, guest: Wire) -> Result<(), Fault> {
        let Self { exchange, masks, client } = self;
        let relay = async {
            let gone = || to_fault(&exchange, &std::io::ErrorKind::UnexpectedEof.into());
            let upstream = client.into_wire().await.ok_or_else(gone)?;
            let (from_guest, to_guest) = tokio::io::split(guest);
            let (from_upstream, to_upstream) = tokio::io::split(upstream);
            let outbound = send(&exchange, from_guest, to_upstream);
            tokio::try_join!(outbound, receive(&exchange, masks, from_upstream, to_guest)).map(drop)
        };
        exchange.watch(relay).await
    }
}

fn to_fault(exchange: &Exchange, error: &std::io::Error) -> Fault {
    Fault::upstream(format_args!("{} broke the WebSocket", exchange.target), error)
}

async fn pass(to: &mut WriteHalf<Wire>, bytes: &[u8]) -> std::io::Result<()> {
    to.write_all(bytes).await?;
    to.flush().await
}

/// Errors of the connections only end this direction: the other one tells what became of them.
async fn send(
    exchange: &Exchange,
    mut guest: ReadHalf<Wire>,
    mut upstream: WriteHalf<Wire>,
) -> Result<(), Fault> {
    let mut piece = Vec::with_capacity(CHUNK_BYTES);
    while let Ok(length @ 1..) = guest.read_buf(&mut piece).await {
        exchange.pay(length).await?;
        if pass(&mut upstream, &piece).await.is_err() {
            break;
        }
        exchange.note_sent(length);
        piece.clear();
    }
    drop(upstream.shutdown().await);
    Ok(())
}

async fn receive(
    exchange: &Exchange,
    masks: Masks,
    mut upstream: ReadHalf<Wire>,
    mut guest: WriteHalf<Wire>,
) -> Result<(), Fault> {
    let unreadable = || {
        let detail = format!("{} sent frames in which secrets cannot be masked", exchange.target);
        Fault::failed(Reason::UpstreamFailed, detail)
    };
    let mut frames = (!masks.is_empty()).then(|| MaskedFrames::new(masks.clone()));
    let (mut piece, mut masked) = (Vec::with_capacity(CHUNK_BYTES), Vec::new());
    while upstream.read_buf(&mut piece).await.map_err(|error| to_fault(exchange, &error))? > 0 {
        exchange.note_received(piece.len());
        let safe = match &mut frames {
            Some(frames) => {
                frames.push(&piece, &mut masked).map(|()| &masked).map_err(|_| unreadable())?
            }
            None if masks.is_empty() => &piece,
            // The host has been given a secret since, and these frames may be compressed.
            None => return Err(unreadable()),
        };
        if pass(&mut guest, safe).await.is_err() {
            break;
        }
        piece.clear();
        masked.clear();
    }
    drop(guest.shutdown().await);
    Ok(())
}
