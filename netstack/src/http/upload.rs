//! A request's body on its way out: guarded by its rule, and paid for before each piece leaves.

mod show;

use std::collections::VecDeque;
use std::future::poll_fn;
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use caisson_policy::{Permit, Reason};
use http::header;
use hyper::body::{Body, Frame, SizeHint};

use super::head;
use super::replay::Replay;
use super::source::Source;
use crate::body::HttpError;
use crate::exchange::Exchange;
use crate::fault::Fault;

type Payment = Pin<Box<dyn Future<Output = Result<(), Fault>>>>;

/// The default is an empty body.
#[derive(Default)]
pub(crate) struct Upload(Option<Box<Rest>>);

struct Rest {
    exchange: Rc<Exchange>,
    /// `None` once it has ended.
    source: Option<Source>,
    /// The one that it began under. A stricter one stops it anyway.
    permit: Rc<Permit>,
    /// How much has come from the guest.
    received: u64,
    length: Option<u64>,
    /// Within `max_body`, and not yet sent.
    checked: VecDeque<Frame<Bytes>>,
    payment: Option<Payment>,
    replay: Replay,
}

impl Upload {
    /// If the rule allows no body, sees that there is none before anything is dialled.
    pub(super) async fn start(exchange: &Rc<Exchange>, source: Source) -> Result<Self, Fault> {
        if source.is_over() {
            return Ok(Self(None));
        }
        let (permit, exchange, length) = (exchange.permit(), exchange.clone(), source.length);
        let (source, checked) = (Some(source), VecDeque::new());
        let (payment, replay) = (None, Replay::new(exchange.core.clone()));
        let mut rest = Box::new(Rest {
            exchange,
            source,
            permit,
            received: 0,
            length,
            checked,
            payment,
            replay,
        });
        while rest.source.is_some() && rest.permit.check_length(1).is_err() {
            poll_fn(|cx| rest.poll_check(cx)).await?;
        }
        Ok(Self(Some(rest)))
    }

    /// The length of the whole body, if the guest gave it. Such a body is paid for with its head.
    pub(super) fn length(&self) -> Option<u64> {
        self.0.as_ref().map_or(Some(0), |rest| rest.length)
    }

    /// Goes back to the start of the body, unless too much of it has left.
    pub fn rewind(&mut self) -> bool {
        self.0.as_mut().is_none_or(|rest| rest.replay.rewind())
    }

    /// Lets go of what has left, and of what will: the body is not to be sent again.
    pub fn stop_keeping(&mut self) {
        self.0.iter_mut().for_each(|rest| rest.replay.stop());
    }
}

impl Rest {
    /// Takes one frame from the guest, unless that makes the body too long.
    fn poll_check(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Fault>> {
        let Some(source) = &mut self.source else { return Poll::Ready(Ok(())) };
        let frame = ready!(source.poll_frame(cx)).map_err(broken)?;
        let mut is_over = source.is_over();
        match frame.map(Frame::into_data) {
            Some(Ok(data)) => {
                self.received = self.received.saturating_add(data.len() as u64);
                self.permit.check_length(self.received)?;
                self.checked.extend((!data.is_empty()).then(|| Frame::data(data)));
            }
            Some(Err(frame)) => {
                is_over = true;
                if let Ok(mut trailers) = frame.into_trailers() {
                    head::strip_hop(&mut trailers);
                    trailers.remove(header::HOST);
                    trailers.remove(header::CONTENT_LENGTH);
                    self.exchange.permit().filter_trailers(&mut trailers);
                    self.checked.extend((!trailers.is_empty()).then(|| Frame::trailers(trailers)));
                }
            }
            None => is_over = true,
        }
        if is_over {
            self.source = None;
        }
        Poll::Ready(Ok(()))
    }

    fn is_over(&self) -> bool {
        self.source.is_none() && self.checked.is_empty() && !self.replay.has_more()
    }

    fn poll_next(&mut self, cx: &mut Context<'_>) -> Poll<Result<Option<Frame<Bytes>>, Fault>> {
        let frame = if self.replay.has_more() {
            // It was guarded and paid for when it first left.
            self.exchange.may_send()?;
            self.replay.next()
        } else {
            ready!(self.poll_new(cx))?.inspect(|frame| self.replay.keep(frame))
        };
        self.exchange.is_request_queued.set(self.is_over());
        Poll::Ready(Ok(frame.map(|it| it.map_data(|data| self.exchange.track(data)))))
    }

    fn poll_new(&mut self, cx: &mut Context<'_>) -> Poll<Result<Option<Frame<Bytes>>, Fault>> {
        while self.checked.is_empty() && self.source.is_some() {
            ready!(self.poll_check(cx))?;
        }
        let Some(frame) = self.checked.front() else { return Poll::Ready(Ok(None)) };
        let (size, cost) = match (frame.data_ref(), frame.trailers_ref()) {
            (Some(data), _) => (data.len(), if self.length.is_some() { 0 } else { data.len() }),
            (_, trailers) => trailers.map(head::headers_size).map_or((0, 0), |size| (size, size)),
        };
        if self.payment.is_some() || !self.exchange.try_pay(cost) {
            let exchange = self.exchange.clone();
            let pay = || Box::pin(async move { exchange.pay(cost).await }) as Payment;
            let paid = ready!(self.payment.get_or_insert_with(pay).as_mut().poll(cx));
            self.payment = None;
            paid?;
        }
        self.exchange.note_sent(size);
        Poll::Ready(Ok(self.checked.pop_front()))
    }
}

pub(super) fn broken(error: HttpError) -> Fault {
    let cause = error.source().and_then(|it| it.downcast_ref::<std::io::Error>());
    match cause.map(std::io::Error::kind) {
        Some(std::io::ErrorKind::InvalidData | std::io::ErrorKind::InvalidInput) => {
            Fault::denied(Reason::BadRequest, "the chunks of the request's body are malformed")
        }
        _ => Fault::failed(Reason::BadRequest, "the client did not finish the request's body"),
    }
}

impl Body for Upload {
    type Data = Bytes;
    type Error = Fault;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Fault>>> {
        let Some(rest) = &mut self.0 else { return Poll::Ready(None) };
        Poll::Ready(ready!(rest.poll_next(cx)).map_err(|it| rest.exchange.fail(it)).transpose())
    }

    fn is_end_stream(&self) -> bool {
        self.0.as_ref().is_none_or(|rest| rest.is_over())
    }

    /// The head says how the body is framed.
    fn size_hint(&self) -> SizeHint {
        SizeHint::default()
    }
}
