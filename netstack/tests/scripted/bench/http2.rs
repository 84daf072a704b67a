//! A guest and an upstream that speak HTTP/2, without TLS.

use bytes::Bytes;
use h2::client::{ResponseFuture, SendRequest};
use h2::server::SendResponse;
use h2::{RecvStream, SendStream};
use http::{Request, Response};
use tokio::sync::mpsc;
use tokio::task::spawn_local;

use super::Bench;

/// The client's preface, and SETTINGS with no entry.
pub const PREFACE: &[u8] = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\0\0\0\x04\0\0\0\0\0";

pub fn frame(kind: u8, flags: u8, stream: u32, payload: &[u8]) -> Vec<u8> {
    let length = u32::try_from(payload.len()).unwrap().to_be_bytes();
    [&length[1..], &[kind, flags], &stream.to_be_bytes(), payload].concat()
}

/// A connection to `a.test`. Only its streams' windows ever fill.
pub struct Guest(SendRequest<Bytes>);

impl Guest {
    pub async fn connect(bench: &Bench) -> Self {
        let (stream, _) = bench.connect("a.test", 80).await;
        let mut builder = h2::client::Builder::new();
        builder.initial_connection_window_size(1 << 30).data_frame_budget(usize::MAX);
        let (requests, connection) = builder.handshake(stream).await.unwrap();
        spawn_local(connection);
        Self(requests)
    }

    pub fn send(&self, head: http::request::Builder, is_empty: bool) -> Sent {
        self.0.clone().send_request(head.body(()).unwrap(), is_empty).unwrap()
    }

    pub fn get(&self, path: &str) -> ResponseFuture {
        self.send(Request::get(format!("http://a.test{path}")), true).0
    }

    pub fn post(&self, path: &str) -> Sent {
        self.send(Request::post(format!("http://a.test{path}")), false)
    }
}

pub type Sent = (ResponseFuture, SendStream<Bytes>);
pub type Arrival = (Request<RecvStream>, SendResponse<Bytes>);

/// The next connection that the gateway dials. Only its streams' windows ever fill.
pub struct Upstream(mpsc::UnboundedReceiver<Arrival>);

impl Upstream {
    pub async fn accept(bench: &Bench) -> Self {
        Self::accept_streams(bench, 1000).await
    }

    pub async fn accept_streams(bench: &Bench, most: u32) -> Self {
        let mut builder = h2::server::Builder::new();
        builder.initial_connection_window_size(1 << 30).data_frame_budget(usize::MAX);
        let handshake =
            builder.max_concurrent_streams(most).handshake(bench.daemon.upstream().await);
        let mut connection = handshake.await.unwrap();
        let (arrived, arrivals) = mpsc::unbounded_channel();
        spawn_local(async move {
            while let Some(Ok(arrival)) = connection.accept().await {
                arrived.send(arrival).ok();
            }
        });
        Self(arrivals)
    }

    pub async fn next(&mut self) -> Arrival {
        self.0.recv().await.expect("the gateway has closed the connection")
    }

    pub fn is_idle(&self) -> bool {
        self.0.is_empty()
    }
}

/// Answers with 200, and gives the stream for the body.
pub fn begin(reply: &mut SendResponse<Bytes>) -> SendStream<Bytes> {
    reply.send_response(Response::new(()), false).unwrap()
}

pub async fn read_all(body: &mut RecvStream) -> Vec<u8> {
    let mut all = Vec::new();
    while let Some(piece) = body.data().await {
        let piece = piece.unwrap();
        body.flow_control().release_capacity(piece.len()).unwrap();
        all.extend_from_slice(&piece);
    }
    all
}
