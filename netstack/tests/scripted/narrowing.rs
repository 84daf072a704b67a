//! Once a narrower policy is set, no further byte reaches an upstream that it denies.

use bytes::Bytes;
use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt, DuplexStream};
use tokio::net::UnixStream;
use tokio::task::spawn_local;

use crate::bench::{Bench, SECRET, get, message, ok, put, rest, run, until, until_idle};

/// Holds the address that the scripted daemon says it has dialled.
const RANGE: &str = "192.0.2.0/24";
const UPLOAD: &str = "POST /up HTTP/1.1\r\nHost: a.test\r\nTransfer-Encoding: chunked\r\n\r\n";
pub const UPGRADE: &str = "Connection: Upgrade\r\nUpgrade: websocket";
/// SETTINGS with no entry.
pub const SETTINGS: &[u8] = b"\0\0\0\x04\0\0\0\0\0";
/// WINDOW_UPDATE, for the connection and for its first stream.
pub const WIDER_WINDOWS: &[u8] =
    b"\0\0\x04\x08\0\0\0\0\0\x01\0\0\0\0\0\x04\x08\0\0\0\0\x01\x01\0\0\0";

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Way {
    Upload,
    Http2,
    WebSocket,
    Tls,
    Tcp,
}

pub const WAYS: [Way; 5] = [Way::Upload, Way::Http2, Way::WebSocket, Way::Tls, Way::Tcp];

pub fn rule(way: Way) -> Value {
    match way {
        Way::Tls => json!({ "host": "a.test", "ports": [80], "private": true, "mode": "tls" }),
        Way::Tcp => json!({ "host": "a.test", "ports": [80], "private": true, "mode": "tcp" }),
        _ => json!({ "host": "a.test", "private": true, "websocket": true }),
    }
}

fn with(mut rule: Value, field: &str, value: Value) -> Value {
    rule[field] = value;
    rule
}

/// Each policy that denies what `way` has open, whether it comes with a taint, and the reason.
fn narrower(way: Way) -> Vec<(Value, bool, &'static str)> {
    let changed = |field, value| json!({ "allow": [with(rule(way), field, value)] });
    let mut all = vec![
        (json!({ "allow": [rule(way)], "deny": [RANGE] }), false, "host_not_allowed"),
        (json!({ "allow": [rule(way)], "deny": ["a.test"] }), false, "host_not_allowed"),
        (json!({}), false, "host_not_allowed"),
        (changed("ports", json!([81])), false, "port_not_allowed"),
        (changed("private", json!(false)), false, "private_address"),
        (json!({ "allow": [rule(way)] }), true, "tainted"),
    ];
    if !matches!(way, Way::Tls | Way::Tcp) {
        all.push((changed("paths", json!(["/other"])), false, "path_not_allowed"));
    }
    all
}

/// Opens `way`, and sends on it for as long as it takes bytes.
pub async fn flood(bench: &Bench, way: Way) {
    let to = bench.address("a.test", 80).await;
    if way == Way::Tcp {
        // Its SYN is answered only after the dial.
        return drop(spawn_local(pour(bench.connect_to(to).await.0)));
    }
    let (mut guest, _) = bench.connect_to(to).await;
    match way {
        Way::Http2 => {
            let (mut client, connection) = h2::client::handshake(guest).await.unwrap();
            let request = http::Request::post("http://a.test/up").body(()).unwrap();
            let (response, mut body) = client.send_request(request, false).unwrap();
            body.send_data(Bytes::from(vec![b'x'; 1 << 20]), false).unwrap();
            return drop(spawn_local(async move { (connection.await, client, response, body) }));
        }
        Way::Tls => {
            let (name, mut hello) = ("a.test".try_into().unwrap(), Vec::new());
            let config = bench.daemon.client().config().clone();
            rustls::ClientConnection::new(config, name).unwrap().write_tls(&mut hello).unwrap();
            put(&mut guest, hello).await;
        }
        Way::WebSocket => put(&mut guest, get(&format!("a.test\r\n{UPGRADE}"), "/up")).await,
        _ => put(&mut guest, format!("{UPLOAD}ffffffff\r\n")).await,
    }
    spawn_local(pour(guest));
}

async fn pour(mut guest: DuplexStream) {
    while guest.write_all(&[b'x'; 4000]).await.is_ok() {}
}

/// Fills every buffer on the way to an upstream that does not read, and enforces `policy`. Tells
/// whether the upstream then gets more than it had.
async fn gets_more(bench: &Bench, way: Way, policy: Value, tainted: bool) -> bool {
    flood(bench, way).await;
    let mut upstream = bench.daemon.upstream().await;
    if way == Way::WebSocket {
        message(&mut upstream).await;
        put(&mut upstream, format!("HTTP/1.1 101 Switching Protocols\r\n{UPGRADE}\r\n\r\n")).await;
    } else if way == Way::Http2 {
        put(&mut upstream, SETTINGS).await;
    }
    upstream.readable().await.unwrap();
    until_idle().await;
    bench.enforce(policy, tainted);
    let had = rustix::io::ioctl_fionread(&upstream).unwrap();
    assert!(had > 30_000, "{way:?} sent only {had} bytes");
    if way == Way::Http2 {
        // A connection that was reset takes nothing.
        upstream.write_all(WIDER_WINDOWS).await.ok();
    }
    // A frame that ends a stream is not the guest's.
    let (most, mut got) = (had + if way == Way::Http2 { 100 } else { 1 }, Vec::new());
    upstream.take(most).read_to_end(&mut got).await.ok();
    got.len() as u64 == most
}

fn stalled_bytes_never_arrive(way: Way) {
    let wide = json!({ "allow": [rule(way)], "deny": ["198.51.100.0/24"] });
    run(wide.clone(), async |bench| assert!(gets_more(&bench, way, wide.clone(), false).await));
    for (policy, tainted, reason) in narrower(way) {
        run(wide.clone(), async |bench| {
            assert!(!gets_more(&bench, way, policy.clone(), tainted).await, "{policy}");
            assert_eq!(bench.denials(), [reason], "{policy}");
        });
    }
}

#[test]
fn nothing_more_of_an_upload_arrives() {
    stalled_bytes_never_arrive(Way::Upload);
}

#[test]
fn nothing_more_of_an_http2_stream_arrives() {
    stalled_bytes_never_arrive(Way::Http2);
}

#[test]
fn nothing_more_of_a_websocket_arrives() {
    stalled_bytes_never_arrive(Way::WebSocket);
}

#[test]
fn nothing_more_of_a_tls_connection_arrives() {
    stalled_bytes_never_arrive(Way::Tls);
}

#[test]
fn nothing_more_of_a_tcp_connection_arrives() {
    stalled_bytes_never_arrive(Way::Tcp);
}

#[test]
fn what_the_kernel_has_not_sent_is_dropped() {
    let wide = json!({ "allow": [rule(Way::Tcp)] });
    for (policy, arrives) in [(wide.clone(), true), (json!({}), false)] {
        run(wide.clone(), async |bench| {
            bench.daemon.uses_tcp.set(true);
            assert_eq!(gets_more(&bench, Way::Tcp, policy, false).await, arrives);
        });
    }
}

#[test]
fn a_rule_that_taints_keeps_no_stalled_upload_once_the_taint_has_come() {
    for way in WAYS {
        let policy = json!({ "allow": [with(rule(way), "taints", json!(true))] });
        // The answer that opens a WebSocket would bring the taint too early.
        if way != Way::WebSocket {
            run(policy.clone(), async |bench| {
                assert!(!gets_more(&bench, way, policy.clone(), true).await, "{way:?}");
            });
        }
    }
}

#[test]
fn a_dial_that_is_under_way_sends_nothing() {
    // A guest in `tcp` mode can send nothing before the dial has ended.
    for way in WAYS.into_iter().filter(|way| *way != Way::Tcp) {
        let wide = json!({ "allow": [rule(way)] });
        for (policy, tainted, reason) in
            narrower(way).into_iter().chain([(wide.clone(), false, "")])
        {
            run(wide.clone(), async |bench| {
                let dialling = bench.daemon.dialling.lock().await;
                flood(&bench, way).await;
                let mut upstream = bench.daemon.upstream().await;
                bench.enforce(policy.clone(), tainted);
                drop(dialling);
                assert_eq!(upstream.read_u8().await.is_ok(), reason.is_empty(), "{way:?} {policy}");
                let first = bench.denials().into_iter().next();
                assert_eq!(first.unwrap_or_default(), reason, "{way:?} {policy}");
            });
        }
    }
}

/// A connection of the guest that has made one request, and its upstream.
async fn used(bench: &Bench) -> (DuplexStream, UnixStream) {
    let (mut guest, _) = bench.connect("a.test", 80).await;
    put(&mut guest, get("a.test", "/first")).await;
    let mut upstream = bench.daemon.upstream().await;
    message(&mut upstream).await;
    put(&mut upstream, ok("")).await;
    message(&mut guest).await;
    (guest, upstream)
}

#[test]
fn a_kept_or_pooled_connection_to_a_denied_address_is_not_used_again() {
    for (is_pooled, range) in [false, true].map(|it| [(it, RANGE), (it, "10.0.0.0/8")]).concat() {
        run(json!({ "allow": ["a.test"] }), async |bench| {
            let (mut guest, mut upstream) = used(&bench).await;
            if is_pooled {
                guest.shutdown().await.unwrap();
                rest(&mut guest).await;
                until_idle().await;
                guest = bench.connect("a.test", 80).await.0;
            }
            bench.enforce(json!({ "allow": ["a.test"], "deny": [range] }), false);
            put(&mut guest, get("a.test", "/second")).await;
            assert_eq!(upstream.read_u8().await.is_ok(), range != RANGE);
            if range == RANGE {
                assert!(message(&mut guest).await.contains("Caisson-Denied: host_not_allowed"));
            }
        });
    }
}

#[test]
fn an_upload_is_held_to_a_limit_or_a_method_that_is_set_while_it_runs() {
    let upload = UPLOAD.replacen("\r\n", "\r\nX-HTTP-Method-Override: DELETE\r\n", 1);
    for (field, value, reason) in [
        ("max_body", json!(5), "rule_changed"),
        ("methods", json!(["POST"]), "method_not_allowed"),
        ("methods", json!(["POST", "DELETE"]), ""),
    ] {
        run(json!({ "allow": ["a.test"] }), async |bench| {
            let (mut guest, _) = bench.connect("a.test", 80).await;
            put(&mut guest, format!("{upload}5\r\nearly\r\n")).await;
            let mut upstream = bench.daemon.upstream().await;
            until(&mut upstream, "early\r\n").await;
            bench.enforce(json!({ "allow": [{ "host": "a.test", field: value }] }), false);
            put(&mut guest, "4\r\nlate\r\n").await;
            assert_eq!(upstream.read_u8().await.is_ok(), reason.is_empty(), "{field}");
            assert_eq!(bench.denials().concat(), reason);
        });
    }
}

#[test]
fn a_request_that_waits_for_its_dial_keeps_no_query_or_secret_that_was_taken_away() {
    let rule = json!({ "host": "a.test", "inject": [{ "secret": "key" }] });
    for (new, secrets, sent) in [
        (rule.clone(), json!({ "key": SECRET }), Some(SECRET)),
        (rule.clone(), json!({ "key": "sk-second-8f3a" }), Some("sk-second-8f3a")),
        (rule.clone(), json!({}), None),
        (json!("a.test"), json!({ "key": SECRET }), None),
        (with(rule.clone(), "query", json!(false)), json!({ "key": SECRET }), None),
    ] {
        run(json!({ "allow": [rule] }), async |bench| {
            let mut guest = bench.connect_tls("a.test").await;
            put(&mut guest, get("a.test", "/?data")).await;
            let upstream = bench.daemon.upstream().await;
            let policy = json!({ "allow": [new] });
            bench.enforce_config(json!({ "policy": policy, "tainted": false, "secrets": secrets }));
            let upstream = bench.daemon.server("a.test").accept(upstream).await;
            match (upstream, sent) {
                (Ok(mut upstream), Some(sent)) => {
                    assert!(message(&mut upstream).await.contains(sent))
                }
                (Ok(mut upstream), None) => {
                    tokio::select! {
                        Ok(_) = upstream.read_u8() => panic!("it arrived: {policy} {secrets}"),
                        answer = message(&mut guest) => assert!(answer.contains("Caisson-")),
                    }
                }
                (Err(_), sent) => assert_eq!(sent, None),
            }
        });
    }
}
