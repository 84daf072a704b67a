//! A response on its way in: decoded if it must be, masked, and never made to look whole.

use std::error::Error;
use std::io;
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll, ready};

use bytes::{Buf, Bytes};
use caisson_policy::Reason;
use http::header::{self, HeaderValue};
use http::{HeaderMap, Response, StatusCode, Version};
use hyper::body::{Body, Frame, SizeHint};

use super::{Connection, head, refusal};
use crate::body::Received;
use crate::exchange::Exchange;
use crate::fault::Fault;
use crate::mask::range::{self, Trim, Wanted};
use crate::mask::{self, Content, Decoder, MaskedStream, Masks};
use crate::upstream::Client;

pub(super) enum Download {
    /// The gateway's own text, or nothing.
    Own(Option<Bytes>),
    Relayed(Box<Relay>),
    /// Fails at the next turn, once what came before has been sent.
    Failing(Fault),
}

/// What a response needs to know of its request.
pub(super) struct RequestContext {
    pub connection: Rc<Connection>,
    pub exchange: Rc<Exchange>,
    pub masks: Masks,
    pub had_secret: bool,
    /// The range that the guest wants, and the margin that was added to it.
    pub range: Option<(Wanted, u64)>,
    pub is_head: bool,
}

impl RequestContext {
    /// Keeps secrets, and the session that one has opened, out of headers or trailers.
    pub fn mask_headers(&self, headers: &mut HeaderMap) {
        if self.had_secret {
            mask::drop_sessions(headers);
        }
        self.masks.mask_headers(headers);
    }
}

pub(super) struct Relay {
    asked: RequestContext,
    client: Client,
    source: Received,
    decoder: Option<Decoder>,
    masked: MaskedStream,
    trim: Option<Trim>,
    /// The last piece of a trimmed body. It waits until the margin after it has been read, so that
    /// the upstream's connection can be used again.
    last: Bytes,
    /// What the guest was promised and has not got.
    remaining_length: Option<u64>,
    /// Only the end of its TLS connection ends the body, for the guest as for the gateway.
    ends_with_tls: bool,
    is_drained: bool,
    trailers: Option<HeaderMap>,
}

/// Makes the upstream's `response` one for the guest.
pub(super) fn relay(
    asked: RequestContext,
    client: Client,
    response: Response<Received>,
) -> Result<Response<Download>, Fault> {
    let (mut head, source) = response.into_parts();
    let RequestContext { exchange, masks, .. } = &asked;
    let unusable =
        |what: &str| Fault::failed(Reason::UpstreamFailed, format!("{} {what}", exchange.target));
    let is_chunked = is_chunked(&head.headers).map_err(unusable)?;
    let is_bodiless = asked.is_head || matches!(head.status.as_u16(), 101 | 204 | 304);
    let is_empty = is_bodiless || source.is_over();
    let decoder = if is_empty || masks.is_empty() {
        None
    } else {
        decoder(&head.headers).map_err(unusable)?
    };
    let is_partial = head.status == StatusCode::PARTIAL_CONTENT;
    if decoder.is_some() && is_partial {
        return Err(unusable("sent part of a compressed body, in which secrets cannot be masked"));
    }
    let mut remaining_length = source.length().filter(|_| decoder.is_none());
    let mut trim = None;
    if let Some((wanted, margin)) = asked.range.filter(|_| is_partial) {
        let narrowed = range::narrow(&mut head, wanted, margin);
        trim = Some(narrowed.ok_or_else(|| unusable("sent another range than it was asked for"))?);
        remaining_length = trim.map(|trim| trim.keep);
    }

    let is_framed = remaining_length.is_some() || head.version == Version::HTTP_2 || is_chunked;
    let ends_with_tls = !is_framed
        && !is_empty
        && decoder.is_none()
        && asked.connection.secure
        && !asked.connection.is_http2;

    let headers = &mut head.headers;
    head::strip_hop(headers);
    headers.remove(refusal::DENIED);
    headers.remove(refusal::FAILED);
    if decoder.is_some() {
        headers.remove(header::CONTENT_ENCODING);
    }
    match remaining_length {
        _ if is_bodiless => {}
        Some(length) if headers.contains_key(header::CONTENT_LENGTH) => {
            headers.insert(header::CONTENT_LENGTH, length.into());
        }
        _ => drop(headers.remove(header::CONTENT_LENGTH)),
    }
    asked.mask_headers(headers);
    // HTTP/1 passes only the trailers that were announced, and HTTP/2 servers announce none.
    if head.version == Version::HTTP_2
        && !is_empty
        && refusal::Form::wanted_by(headers) == refusal::Form::Grpc
    {
        let trailers = "grpc-status, grpc-message, grpc-status-details-bin";
        headers.append(header::TRAILER, HeaderValue::from_static(trailers));
    }
    // A reason phrase is kept there, and could hold a secret.
    head.extensions.clear();
    // hyper would put chunks around a body with no length, but not in HTTP/1.0.
    head.version = if ends_with_tls { Version::HTTP_10 } else { Version::HTTP_11 };
    exchange.note_received(0);

    let body = if is_empty {
        exchange.report();
        asked.connection.clients.put_back(client);
        Download::Own(None)
    } else {
        let masked = MaskedStream::new(masks.for_body(Content::of(&head)));
        let (last, is_drained, trailers) = (Bytes::new(), false, None);
        let relay = Relay {
            asked,
            client,
            source,
            decoder,
            masked,
            trim,
            last,
            remaining_length,
            ends_with_tls,
            is_drained,
            trailers,
        };
        Download::Relayed(Box::new(relay))
    };
    Ok(Response::from_parts(head, body))
}

/// Whether hyper takes the body out of chunks, which must leave it plain. `chunked` twice comes of
/// a proxy that repeats the header, and clients read that as once.
fn is_chunked(headers: &HeaderMap) -> Result<bool, &'static str> {
    let mut is_chunked = false;
    for coding in head::tokens(headers, &header::TRANSFER_ENCODING) {
        if coding.eq_ignore_ascii_case(b"chunked") {
            is_chunked = true;
        } else if is_chunked || !coding.eq_ignore_ascii_case(b"identity") {
            return Err("used a transfer coding other than `chunked`");
        }
    }
    // hyper goes by the very last item, and takes none from a value that is not ASCII.
    let last = headers.get_all(header::TRANSFER_ENCODING).iter().next_back();
    let last = last.and_then(|it| it.to_str().ok()?.rsplit(',').next());
    if is_chunked && last.is_none_or(|it| it.trim().is_empty()) {
        return Err("sent a malformed Transfer-Encoding");
    }
    Ok(is_chunked)
}

/// What undoes the body's encoding, if it has one.
fn decoder(headers: &HeaderMap) -> Result<Option<Decoder>, &'static str> {
    const REFUSAL: &str =
        "sent an encoding that was not asked for, in which secrets cannot be masked";
    let codings =
        |name| head::tokens(headers, &name).filter(|it| !it.eq_ignore_ascii_case(b"identity"));
    let mut content = codings(header::CONTENT_ENCODING);
    let decoder = content.next().map(|coding| Decoder::new(coding).ok_or(REFUSAL)).transpose()?;
    let more = content.chain(codings(header::HeaderName::from_static("grpc-encoding"))).next();
    more.map_or(Ok(decoder), |_| Err(REFUSAL))
}

impl Relay {
    fn poll_next(&mut self, cx: &mut Context<'_>) -> Poll<Result<Option<Frame<Bytes>>, Fault>> {
        if !self.asked.connection.lacks_close_notify.get()
            && let Poll::Ready(fault) = self.asked.exchange.poll_fault(cx)
        {
            return Poll::Ready(Err(fault));
        }
        while !self.is_drained {
            let mut piece = match ready!(self.poll_plain(cx))? {
                Some(piece) => self.masked.push(piece),
                None => {
                    self.is_drained = true;
                    self.masked.finish()
                }
            };
            if let Some(Trim { skip, keep }) = &mut self.trim {
                let skipped = usize::try_from(*skip).map_or(piece.len(), |it| it.min(piece.len()));
                piece.advance(skipped);
                piece.truncate(usize::try_from(*keep).unwrap_or(usize::MAX));
                *skip -= skipped as u64;
                *keep -= piece.len() as u64;
            }
            if let Some(remaining_length) = &mut self.remaining_length {
                *remaining_length = remaining_length.saturating_sub(piece.len() as u64);
            }
            self.is_drained |=
                self.source.is_over() && self.decoder.is_none() && self.masked.holds_nothing();
            if self.trim.is_some_and(|trim| trim.keep == 0) {
                if self.last.is_empty() {
                    self.last = piece;
                }
                piece = if self.is_drained { std::mem::take(&mut self.last) } else { Bytes::new() };
            }
            if !piece.is_empty() {
                if self.remaining_length == Some(0) {
                    // The guest has its response with this piece, whatever may follow.
                    self.asked.exchange.report();
                }
                return Poll::Ready(Ok(Some(Frame::data(piece))));
            }
        }
        if self.remaining_length.is_some_and(|remaining_length| remaining_length > 0) {
            return Poll::Ready(Err(self.cut(&io::Error::from(io::ErrorKind::UnexpectedEof))));
        }
        Poll::Ready(Ok(self.trailers.take().map(Frame::trailers)))
    }

    /// The next piece of the body, decoded.
    fn poll_plain(&mut self, cx: &mut Context<'_>) -> Poll<Result<Option<Bytes>, Fault>> {
        loop {
            let decoded = self.decoder.as_mut().map_or(Ok(None), Decoder::next);
            if let Some(piece) = decoded.map_err(|error| self.cut(&error))? {
                return Poll::Ready(Ok(Some(piece)));
            }
            let frame = ready!(self.source.poll_frame(cx));
            let frame =
                frame.or_else(|error| self.end_without_close_notify(&*error).map(|()| None))?;
            match frame.map(Frame::into_data) {
                Some(Ok(data)) => {
                    self.asked.exchange.note_received(data.len());
                    match &mut self.decoder {
                        Some(decoder) => decoder.feed(data),
                        None => return Poll::Ready(Ok(Some(data))),
                    }
                }
                end => {
                    self.trailers = end.and_then(|frame| frame.err()?.into_trailers().ok());
                    if let Some(trailers) = &mut self.trailers {
                        head::strip_hop(trailers);
                        self.asked.mask_headers(trailers);
                    }
                    let finished = self.decoder.as_mut().map_or(Ok(()), Decoder::finish);
                    return Poll::Ready(finished.map(|()| None).map_err(|error| self.cut(&error)));
                }
            }
        }
    }

    /// Many servers end TLS with a bare FIN, which may or may not be a cut. Clients differ on that,
    /// so the guest is shown the same ending. Any other `error` is a cut.
    fn end_without_close_notify(&self, error: &dyn Error) -> Result<(), Fault> {
        let cause = error.source().and_then(|cause| cause.downcast_ref::<io::Error>());
        if !self.ends_with_tls || cause.is_none_or(|it| it.kind() != io::ErrorKind::UnexpectedEof) {
            return Err(self.cut(error));
        }
        self.asked.connection.lacks_close_notify.set(true);
        self.asked.exchange.fail(self.cut(error));
        Ok(())
    }

    fn is_complete(&self) -> bool {
        self.is_drained && self.trailers.is_none() && self.remaining_length.unwrap_or(0) == 0
    }

    fn cut(&self, error: &dyn Error) -> Fault {
        Fault::upstream(
            format_args!("the response of {} broke off", self.asked.exchange.target),
            error,
        )
    }
}

impl Body for Download {
    type Data = Bytes;
    type Error = Fault;

    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Fault>>> {
        let this = self.get_mut();
        let relay = match this {
            Self::Own(text) => return Poll::Ready(text.take().map(|text| Ok(Frame::data(text)))),
            Self::Failing(fault) => return Poll::Ready(Some(Err(fault.clone()))),
            Self::Relayed(relay) => relay,
        };
        match ready!(relay.poll_next(cx)) {
            Ok(frame) => {
                if relay.is_complete()
                    && let Self::Relayed(relay) = std::mem::replace(this, Self::Own(None))
                {
                    relay.asked.exchange.report();
                    relay.asked.connection.clients.put_back(relay.client);
                }
                Poll::Ready(frame.map(Ok))
            }
            Err(fault) => {
                let fault = relay.asked.exchange.fail(fault);
                relay.asked.exchange.report();
                relay.asked.connection.cut_response();
                *this = Self::Failing(fault);
                cx.waker().wake_by_ref();
                Poll::Pending
            }
        }
    }

    fn is_end_stream(&self) -> bool {
        matches!(self, Self::Own(text) if text.as_ref().is_none_or(Bytes::is_empty))
    }

    /// A relayed body's length is in its head.
    fn size_hint(&self) -> SizeHint {
        match self {
            Self::Own(Some(text)) => SizeHint::with_exact(text.len() as u64),
            _ => SizeHint::default(),
        }
    }
}
