//! A connection to an upstream in HTTP/2, which several requests use at once.

use std::cell::RefCell;
use std::future::poll_fn;
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll, Waker};

use bytes::Bytes;
use h2::Reason;
use h2::client::{Builder, SendRequest};
use http::request::Parts;
use http::{Request, Response};
use hyper::body::Body;

use super::client::{Failure, Retry, Task};
use crate::body::Received;
use crate::http::Upload;
use crate::http2::{self, Frames, Inflows, Outflow};
use crate::limits;
use crate::wire::{Filter, Wire};

/// How many streams are opened before the upstream has said how many it takes (RFC 9113, 6.5.2).
const FIRST_STREAMS: usize = 100;

/// The pool holds one, and each request another.
pub(super) struct Sender {
    connection: Rc<Connection>,
    /// Sends the rest of a body whose response has begun.
    upload: Option<Task<()>>,
}

struct Connection {
    requests: RefCell<SendRequest<Bytes>>,
    inflows: Rc<Inflows>,
    window: u32,
}

impl Sender {
    /// Each response may have `window` bytes waiting, and each request `send_buffer`.
    pub async fn start(mut wire: Wire, window: u32, send_buffer: usize) -> Result<Self, h2::Error> {
        let inflows = Rc::new(Inflows::default());
        wire.filter = Some(Filter::Http2(Frames::of_upstream(inflows.clone())));
        let (requests, mut driver) = Builder::new()
            .enable_push(false)
            .initial_max_send_streams(FIRST_STREAMS)
            .initial_window_size(window)
            .initial_connection_window_size(http2::CONNECTION_WINDOW)
            .data_frame_budget(http2::NO_FRAME_BUDGET)
            .max_frame_size(http2::FRAME_BYTES)
            .max_send_buffer_size(send_buffer)
            .max_header_list_size(limits::HEAD_BYTES)
            .handshake(wire)
            .await?;
        let merging = inflows.clone();
        tokio::task::spawn_local(poll_fn(move |cx| {
            let ended = Pin::new(&mut driver).poll(cx);
            merging.merge(cx);
            // Each stream is told of an error.
            ended.map(drop)
        }));
        let connection = Rc::new(Connection { requests: requests.into(), inflows, window });
        Ok(Self { connection, upload: None })
    }

    pub fn share(&self) -> Self {
        Self { connection: self.connection.clone(), upload: None }
    }

    pub fn window(&self) -> u32 {
        self.connection.window
    }

    /// Whether it takes no more requests, as after a GOAWAY.
    pub fn is_closed(&self) -> bool {
        let cx = &mut Context::from_waker(Waker::noop());
        matches!(self.connection.requests.borrow_mut().poll_ready(cx), Poll::Ready(Err(_)))
    }

    /// Whether a request would start at once. One that waited might wait for streams that the
    /// guest reads only afterwards.
    pub fn has_room(&self) -> bool {
        let most = self.connection.requests.borrow().current_max_send_streams();
        Rc::strong_count(&self.connection) <= most.min(limits::STREAMS as usize)
    }

    /// Lets the rest of the request's body go on, now that its response has come whole.
    pub fn finish(self) {
        self.upload.into_iter().for_each(Task::detach);
    }

    pub async fn send(
        &mut self,
        request: Request<Upload>,
        is_reused: bool,
    ) -> Result<Response<Received>, Failure> {
        let (head, mut upload) = request.into_parts();
        let may_repeat = is_reused && upload.is_end_stream() && head.method.is_idempotent();
        let (error, has_left) = match self.open(&head, upload.is_end_stream()) {
            Err(error) => (error, false),
            Ok((mut response, mut outflow)) => {
                let response = poll_fn(|cx| {
                    outflow.take_if(|it| it.poll_send(cx, &mut upload).is_ready());
                    Pin::new(&mut response).poll(cx)
                });
                match response.await {
                    Ok(response) => return Ok(self.receive(response, outflow, upload)),
                    Err(error) => (error, true),
                }
            }
        };
        let retry = match error.reason().filter(|_| error.is_remote()) {
            Some(Reason::HTTP_1_1_REQUIRED) => Some(Retry::InHttp1),
            // `h2` fails only those streams with a GOAWAY that come after the last one it names.
            Some(reason) if reason == Reason::REFUSED_STREAM || error.is_go_away() => {
                Some(Retry::OnAnyConnection)
            }
            _ if error.is_io() && (may_repeat || !has_left) => Some(Retry::OnNewConnection),
            _ => None,
        };
        let retry = retry.filter(|_| upload.rewind());
        let retry = retry.map(|how| (how, Box::new(Request::from_parts(head, upload))));
        Err(Failure { error: error.into(), retry })
    }

    fn open(
        &self,
        head: &Parts,
        is_empty: bool,
    ) -> Result<(h2::client::ResponseFuture, Option<Outflow>), h2::Error> {
        // A handle of its own, since one that has a stream waiting to open takes no other.
        let mut requests = self.connection.requests.borrow().clone();
        let (response, stream) =
            requests.send_request(Request::from_parts(head.clone(), ()), is_empty)?;
        Ok((response, (!is_empty).then(|| Outflow::new(stream))))
    }

    fn receive(
        &mut self,
        response: Response<h2::RecvStream>,
        outflow: Option<Outflow>,
        mut upload: Upload,
    ) -> Response<Received> {
        upload.stop_keeping();
        self.upload =
            outflow.map(|mut it| Task::spawn(poll_fn(move |cx| it.poll_send(cx, &mut upload))));
        let (head, body) = response.into_parts();
        let body = self.connection.inflows.receive(&head.headers, body);
        Response::from_parts(head, body)
    }
}
