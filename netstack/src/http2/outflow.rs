//! Sends a body over HTTP/2, as fast as the peer's window allows.

use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use h2::{Reason, SendStream};
use hyper::body::{Body, Frame};

pub(crate) struct Outflow {
    stream: SendStream<Bytes>,
    /// Taken from the body, and waiting for room.
    waiting: Option<Bytes>,
}

impl Outflow {
    pub fn new(stream: SendStream<Bytes>) -> Self {
        Self { stream, waiting: None }
    }

    /// Is ready once `body` has ended or failed, or the stream has been reset.
    pub fn poll_send(
        &mut self,
        cx: &mut Context<'_>,
        body: &mut (impl Body<Data = Bytes> + Unpin),
    ) -> Poll<()> {
        let Self { stream, waiting } = self;
        let is_whole = loop {
            if stream.poll_reset(cx).is_ready() {
                return Poll::Ready(());
            }
            if waiting.is_some() && stream.capacity() == 0 {
                match ready!(stream.poll_capacity(cx)) {
                    Some(Ok(_)) => continue,
                    _ => break false,
                }
            }
            if let Some(piece) = waiting.take() {
                let is_last = body.is_end_stream();
                let is_sent = stream.send_data(piece, is_last).is_ok();
                if is_last || !is_sent {
                    break is_sent;
                }
            }
            match ready!(Pin::new(&mut *body).poll_frame(cx)).map(|it| it.map(Frame::into_data)) {
                Some(Ok(Ok(piece))) if piece.is_empty() => {}
                Some(Ok(Ok(piece))) => {
                    // Room is asked for only with a piece in hand, or idle streams would hold it.
                    stream.reserve_capacity(1);
                    *waiting = Some(piece);
                }
                Some(Ok(Err(frame))) => {
                    break frame.into_trailers().is_ok_and(|it| stream.send_trailers(it).is_ok());
                }
                Some(Err(_)) => break false,
                None => break stream.send_data(Bytes::new(), true).is_ok(),
            }
        };
        if !is_whole {
            stream.send_reset(Reason::INTERNAL_ERROR);
        }
        Poll::Ready(())
    }
}
