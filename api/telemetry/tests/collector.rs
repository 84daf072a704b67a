//! The way to a collector that works, hangs or is down.

#![allow(clippy::unwrap_used)]

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::Arc;
use std::time::SystemTime;

use caisson_telemetry::{Call, Settings, Telemetry};
use rustls::{ClientConfig, RootCertStore};

/// The SDK's batch and queue, by default.
const BATCH: usize = 512;
const QUEUE: usize = 2048;

#[allow(deprecated, reason = "the whole product uses ring, which has no post-quantum suite")]
fn start(collector: &TcpListener) -> Telemetry {
    let variable = |name: &str| match name {
        "OTEL_EXPORTER_OTLP_ENDPOINT" => {
            Some(format!("http://{}", collector.local_addr().unwrap()))
        }
        "OTEL_EXPORTER_OTLP_TIMEOUT" => Some("3600000".into()),
        _ => None,
    };
    let tls =
        ClientConfig::builder_with_provider(Arc::new(rustls::crypto::ring::default_provider()))
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_root_certificates(RootCertStore::empty())
            .with_no_client_auth();
    Telemetry::start(Settings::read(variable).unwrap().unwrap(), tls, "host-a", true).unwrap()
}

fn call(telemetry: &Telemetry, route: &str, times: usize) {
    let (method, route, started) = (http::Method::GET, Some(route.into()), SystemTime::now());
    let call = Call { method, route, sandbox: None, started, answer: None };
    (0..times).for_each(|_| telemetry.end_call(telemetry.begin(None).unwrap(), &call));
}

/// Reads the next batch, and does not answer yet. In protobuf, text stands as it is.
fn receive(collector: &TcpListener) -> (TcpStream, String) {
    let mut stream = BufReader::new(collector.accept().unwrap().0);
    let head: Vec<_> =
        (&mut stream).lines().map_while(Result::ok).take_while(|it| !it.is_empty()).collect();
    assert_eq!(head[0], "POST /v1/traces HTTP/1.1");
    assert!(head.contains(&"content-type: application/x-protobuf".into()), "{head:?}");
    let length = head.iter().find_map(|line| line.strip_prefix("content-length: ")).unwrap();
    let mut body = vec![0; length.parse().unwrap()];
    stream.read_exact(&mut body).unwrap();
    (stream.into_inner(), String::from_utf8_lossy(&body).into())
}

fn answer(mut stream: TcpStream, status: u16) {
    write!(stream, "HTTP/1.1 {status} X\r\ncontent-length: 0\r\n\r\n").unwrap();
}

#[test]
fn a_collector_that_hangs_holds_up_no_span_and_only_a_full_queue_waits_for_it() {
    let collector = TcpListener::bind("127.0.0.1:0").unwrap();
    let telemetry = start(&collector);
    call(&telemetry, "/first", BATCH);
    let (hanging, first) = receive(&collector);
    assert!(first.contains("GET /first") && first.contains("host-a"));

    call(&telemetry, "/flood", 50 * QUEUE);
    answer(hanging, 200);
    let mut kept = 0;
    loop {
        let (stream, batch) = receive(&collector);
        kept += batch.matches("GET /flood").count();
        answer(stream, 200);
        if batch.contains("GET /last") {
            break;
        }
        call(&telemetry, "/last", BATCH);
    }
    assert_eq!(kept, QUEUE);
}

#[tokio::test]
async fn a_batch_is_sent_again_after_a_broken_connection_and_the_close_does_not_wait_for_a_hang() {
    let collector = TcpListener::bind("127.0.0.1:0").unwrap();
    let telemetry = start(&collector);
    call(&telemetry, "/once", BATCH);
    let (broken, first) = receive(&collector);
    drop(broken);
    let (stream, again) = receive(&collector);
    assert_eq!(first, again);
    answer(stream, 200);

    call(&telemetry, "/at-the-end", 1);
    telemetry.close().await;
    assert!(receive(&collector).1.contains("GET /at-the-end"));
}
