//! Two ends on loopback, and strangers that try either.

#![allow(clippy::unwrap_used, clippy::panic)]
#![allow(deprecated, reason = "rustls would have a post-quantum provider chosen")]

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use axum::body::{Body, Bytes};
use caisson_model::Code;
use caisson_peers::{Identity, SendError};
use futures_util::stream::poll_fn;
use http::{HeaderMap, Request, Response, StatusCode};
use http_body_util::{BodyExt, StreamBody};
use hyper::body::{Frame, Incoming};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use rcgen::{CertificateParams, DistinguishedName, DnType, Issuer, KeyPair};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivatePkcs8KeyDer};
use rustls::{ClientConfig, RootCertStore};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::sync::mpsc;
use tokio_rustls::TlsConnector;

struct Server {
    address: String,
    /// For each connection, whether it was accepted.
    accepted: mpsc::UnboundedReceiver<bool>,
}

async fn serve(authority: &str) -> Server {
    let identity = Identity::new(authority).unwrap();
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap().to_string();
    let (report, accepted) = mpsc::unbounded_channel();
    tokio::spawn(async move {
        loop {
            let stream = identity.accept(listener.accept().await.unwrap().0).await;
            let _ = report.send(stream.is_ok());
            if let Ok(stream) = stream {
                let io = TokioIo::new(stream);
                let serving = http1::Builder::new().serve_connection(io, service_fn(echo));
                tokio::spawn(serving.with_upgrades());
            }
        }
    });
    Server { address, accepted }
}

async fn echo(mut request: Request<Incoming>) -> Result<Response<Body>, &'static str> {
    let mut response = Response::builder().header("target", request.uri().to_string());
    response.headers_mut().unwrap().extend(request.headers().clone());
    if request.uri() == "/crash" {
        return Err("it crashed");
    }
    if request.headers().contains_key("upgrade") {
        let upgrade = hyper::upgrade::on(&mut request);
        tokio::spawn(async {
            let (mut from, mut to) = tokio::io::split(TokioIo::new(upgrade.await.unwrap()));
            tokio::io::copy(&mut from, &mut to).await
        });
        response = response.status(StatusCode::SWITCHING_PROTOCOLS);
    }
    Ok(response.body(Body::new(request.into_body())).unwrap())
}

fn get(path: &str) -> Request<Body> {
    Request::get(path).body(Body::empty()).unwrap()
}

async fn fleet() -> (Server, Identity) {
    let authority = Identity::generate_authority().unwrap();
    (serve(&authority).await, Identity::new(&authority).unwrap())
}

#[tokio::test]
async fn requests_arrive_unchanged_and_share_a_connection() {
    let (mut server, identity) = fleet().await;
    for _ in 0..3 {
        let request = Request::get("/a%2f/../b?c=d").header("host", "8000-box.test");
        let request = request.header("x", "1").header("x", "2").body(Body::empty()).unwrap();
        let response = identity.client().send(&server.address, request).await.unwrap();
        assert_eq!(response.headers()["target"], "/a%2f/../b?c=d");
        assert_eq!(response.headers()["host"], "8000-box.test");
        assert_eq!(Vec::from_iter(response.headers().get_all("x")), ["1", "2"]);
        response.into_body().collect().await.unwrap();
    }
    assert_eq!((server.accepted.recv().await, server.accepted.len()), (Some(true), 0));
}

#[tokio::test]
async fn bodies_stream_both_ways_with_their_trailers() {
    let (server, identity) = fleet().await;
    let (frames, mut queue) = mpsc::unbounded_channel::<Result<Frame<Bytes>, Infallible>>();
    let body = Body::new(StreamBody::new(poll_fn(move |cx| queue.poll_recv(cx))));
    let request = Request::post("/").header("te", "trailers").header("trailer", "sum");
    let sent = identity.client().send(&server.address, request.body(body).unwrap());
    let mut answer = sent.await.unwrap().into_body();
    let trailers = HeaderMap::from_iter([("sum".parse().unwrap(), "7".parse().unwrap())]);
    for piece in ["one", "two"] {
        frames.send(Ok(Frame::data(piece.into()))).unwrap();
        assert_eq!(answer.frame().await.unwrap().unwrap().into_data().unwrap(), piece);
    }
    frames.send(Ok(Frame::trailers(trailers.clone()))).unwrap();
    drop(frames);
    assert_eq!(answer.collect().await.unwrap().trailers(), Some(&trailers));
}

#[tokio::test]
async fn the_connection_of_a_101_can_be_taken_over() {
    let (server, identity) = fleet().await;
    let request = Request::get("/").header("connection", "upgrade").header("upgrade", "echo");
    let sent = identity.client().send(&server.address, request.body(Body::empty()).unwrap());
    let mut response = sent.await.unwrap();
    assert_eq!(response.status(), StatusCode::SWITCHING_PROTOCOLS);
    let mut stream = TokioIo::new(hyper::upgrade::on(&mut response).await.unwrap());
    stream.write_u8(7).await.unwrap();
    assert_eq!(stream.read_u8().await.unwrap(), 7);
    identity.client().send(&server.address, get("/")).await.unwrap();
}

#[tokio::test]
async fn a_request_counts_as_not_sent_only_if_no_peer_can_have_seen_it() {
    let (server, identity) = fleet().await;
    let (stranger, _) = fleet().await;
    let closed = TcpSocket::new_v4().unwrap();
    closed.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let frozen = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let [closed_at, frozen_at] =
        [closed.local_addr(), frozen.local_addr()].map(|at| at.unwrap().to_string());
    for address in [&stranger.address, &closed_at, &frozen_at, "not an address"] {
        match identity.client().send(address, get("/")).await {
            Err(SendError::NotSent(error)) => assert_eq!(error.code(), Code::Unavailable),
            other => panic!("{address}: {other:?}"),
        }
    }
    let crashed = identity.client().send(&server.address, get("/crash")).await;
    assert!(matches!(crashed, Err(SendError::Broken(it)) if it.code() == Code::Unavailable));
    identity.client().send(&server.address, get("/")).await.unwrap();
}

/// What a client gets that trusts `authority`, and has a certificate from `issuer`.
async fn answer_to(server: &Server, authority: &str, issuer: Option<&str>) -> String {
    let mut roots = RootCertStore::empty();
    roots.add(CertificateDer::from_pem_slice(authority.as_bytes()).unwrap()).unwrap();
    let config = ClientConfig::builder().with_root_certificates(roots);
    let config = match issuer {
        None => config.with_no_client_auth(),
        Some(issuer) => {
            let signer = PrivatePkcs8KeyDer::from_pem_slice(issuer.as_bytes()).unwrap();
            let mut named = CertificateParams::default();
            named.distinguished_name = DistinguishedName::new();
            named.distinguished_name.push(DnType::CommonName, "Caisson fleet CA");
            let issuer = Issuer::new(named, KeyPair::try_from(&signer).unwrap());
            let key = KeyPair::generate().unwrap();
            let leaf = CertificateParams::default().signed_by(&key, &issuer).unwrap();
            let key = PrivatePkcs8KeyDer::from(key.serialize_der());
            config.with_client_auth_cert(vec![leaf.der().clone()], key.into()).unwrap()
        }
    };
    let stream = TcpStream::connect(&server.address).await.unwrap();
    let name = "host.caisson.invalid".try_into().unwrap();
    let mut stream = TlsConnector::from(Arc::new(config)).connect(name, stream).await.unwrap();
    let mut answer = String::new();
    let _ = stream.write_all(b"GET / HTTP/1.1\r\nconnection: close\r\n\r\n").await;
    let _ = stream.read_to_string(&mut answer).await;
    answer
}

#[tokio::test]
async fn a_client_without_the_fleets_certificate_gets_nothing() {
    let [ours, other] = [(); 2].map(|()| Identity::generate_authority().unwrap());
    let mut server = serve(&ours).await;
    for issuer in [None, Some(&*other)] {
        assert_eq!(answer_to(&server, &ours, issuer).await, "");
        assert_eq!(server.accepted.recv().await, Some(false));
    }
    assert!(answer_to(&server, &ours, Some(&ours)).await.starts_with("HTTP/1.1 200"));
}

#[tokio::test(start_paused = true)]
async fn a_silent_client_is_dropped() {
    let (mut server, _) = fleet().await;
    let since = tokio::time::Instant::now();
    let _silent = TcpStream::connect(&server.address).await.unwrap();
    assert_eq!(server.accepted.recv().await, Some(false));
    assert!(since.elapsed() >= Duration::from_secs(5));
}

#[test]
fn a_damaged_or_newer_authority_is_refused_by_name() {
    let [ours, other] = [(); 2].map(|()| Identity::generate_authority().unwrap());
    let key = |text: &str| text.find("-----BEGIN PRIVATE").unwrap();
    for (text, fault) in [
        (String::new(), "damaged"),
        (ours[..key(&ours)].to_owned(), "damaged"),
        ([&ours[..key(&ours)], &other[key(&other)..]].concat(), "damaged"),
        (ours.replace("format 1", "format 2"), "upgrade"),
    ] {
        assert!(Identity::new(&text).unwrap_err().to_string().contains(fault), "{fault}");
    }
    Identity::new(&ours).unwrap();
}
