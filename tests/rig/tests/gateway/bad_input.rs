//! Bad input from either side is refused within a stated limit, and traced with a reason. After each
//! the gateway still serves. The limits are those of `docs/network.md`.

use std::io::Write;
use std::process::Stdio;
use std::time::Duration;

use caisson_rig::{Scripted, read_head};

use crate::dns::{self, A, NOERROR, NXDOMAIN};
use crate::world::*;

const CONNECTIONS: usize = 2048;
const NAMES: usize = 16_384;

/// Checks that fetching from `host` gives a 502 that names it, and a record with `reason`.
#[track_caller]
fn assert_bad_gateway(world: &World, host: &str, reason: &str) {
    let page = world.sh(&format!("curl -sS -w '%{{http_code}}' https://{host}/")).ok();
    assert!(page.ends_with("502") && page.contains(host), "{page}");
    world.traced(host, reason);
}

#[test]
fn an_upstream_with_a_bad_certificate_gets_no_request() {
    let world = World::injecting();
    for host in ["expired.test", "misnamed.test", "untrusted.test"] {
        assert_bad_gateway(&world, host, "upstream_certificate");
    }
    assert!(world.site.requests().is_empty());
    assert_eq!(world.status("https://valid.test/"), "200");
}

#[test]
fn an_upstream_that_fails_is_a_502_that_names_it() {
    let world = World::allowing("'*.test'");
    // Bound, so that nobody else takes the port, but not listening.
    let closed = tokio::net::TcpSocket::new_v4().unwrap();
    closed.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    world.serve("closed.test", 443, closed.local_addr().unwrap().port());
    assert_bad_gateway(&world, "closed.test", "upstream_unreachable");

    let _servers = [
        world.canned("mute.test", |_| Vec::new()),
        world.canned("nonsense.test", |_| b"SSH-2.0\r\n\r\n".into()),
        world.canned("twice.test", |_| {
            b"HTTP/1.1 200 OK\r\nContent-Length: 1\r\nContent-Length: 2\r\n\r\nab".into()
        }),
        world.canned("huge.test", |_| {
            format!("HTTP/1.1 200 OK\r\nX: {}\r\n\r\n", "x".repeat(200_000)).into()
        }),
    ];
    for host in ["mute.test", "nonsense.test", "twice.test", "huge.test"] {
        assert_bad_gateway(&world, host, "upstream_failed");
    }
}

#[test]
fn an_upstream_that_never_shakes_hands_is_a_504() {
    let world = World::allowing("'silent.test'");
    let silent = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    world.serve("silent.test", 443, silent.local_addr().unwrap().port());
    let mut stream = world.https("silent.test");
    send_get(&mut stream, "silent.test", "/");
    let (accepted, _) = silent.accept().unwrap();
    accepted.peek(&mut [0]).unwrap();
    world.let_pass(Duration::from_secs(21));
    let (head, body) = response(&mut stream);
    assert!(head.contains("504") && body.contains("silent.test"), "{head}{body}");
    world.traced("silent.test", "upstream_timeout");
}

#[test]
fn a_response_that_is_cut_never_looks_whole() {
    let world = World::allowing("'*.test'");
    let _short =
        world.canned("short.test", |_| b"HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\ncut".into());
    for version in ["--http1.0", "--http1.1", "--http2"] {
        world.curl(&format!("{version} https://short.test/")).failed();
        for host in ["h1.test", "h2.test"] {
            let mut curl = world.command("curl");
            curl.args(["-sN", "-m", "120", version, &format!("https://{host}/cut")]);
            let mut curl = curl.stdout(Stdio::piped()).spawn().unwrap();
            read_until(curl.stdout.as_mut().unwrap(), "the start\n");
            world.site.release();
            // curl's words for a partial file, a reset, and a broken stream.
            let code = curl.wait().unwrap().code();
            assert!(matches!(code, Some(18 | 56 | 92)), "{version} {host}: {code:?}");
        }
    }
    for host in ["short.test", "h1.test", "h2.test"] {
        world.traced(host, "upstream_failed");
    }
}

#[test]
fn a_response_with_no_length_is_whole_only_if_its_tls_ends_cleanly() {
    let world = World::allowing("'site.test'");
    let server = Scripted::tls(&world.ca, |client| {
        let torn = read_head(client)?.contains("/torn");
        client.write_all(b"HTTP/1.0 200 OK\r\n\r\nbody")?;
        if torn { Err(std::io::Error::other("no close_notify")) } else { Ok(()) }
    });
    world.serve("site.test", 443, server.port());
    assert_eq!(world.curl("https://site.test/clean").ok(), "body");
    world.curl("https://site.test/torn").failed();
    world.traced("site.test", "upstream_failed");
}

#[test]
fn oversized_headers_are_refused_and_large_ones_pass() {
    let world = World::allowing("'site.test'");
    let send = |fields: String| {
        let mut stream = world.connect("site.test", 80).unwrap();
        let request = format!("GET / HTTP/1.1\r\nHost: site.test\r\n{fields}\r\n");
        stream.write_all(request.as_bytes()).unwrap();
        read_head(&mut stream).unwrap()[9..12].to_owned()
    };
    assert_eq!(send(format!("X: {}\r\n", "x".repeat(60 << 10))), "200");
    assert_eq!(send(format!("X: {}\r\n", "x".repeat(70 << 10))), "431");
    assert_eq!(send("X: x\r\n".repeat(90)), "200");
    assert_eq!(send("X: x\r\n".repeat(500)), "431");
    world.denied("limit");
    assert_eq!(world.site.requests().len(), 2);
}

#[test]
fn what_is_not_http_or_tls_is_refused_on_an_http_rule() {
    let world = World::allowing("'site.test'");
    for bytes in [&b"SSH-2.0-OpenSSH\r\n\r\n"[..], b"\x16\x03\x01\x00\x04junk"] {
        let mut stream = world.connect("site.test", 443).unwrap();
        stream.write_all(bytes).unwrap();
        read_until_closed(&mut stream);
    }
    world.traced("site.test", "bad_request");
    world.traced("site.test", "protocol_not_allowed");
    assert_eq!(world.dials(), []);
}

#[test]
fn a_flood_of_connections_is_refused_at_the_limit() {
    let world = World::allowing("'site.test'");
    let address = world.lookup("site.test").unwrap().to_string();
    let mut held: Vec<_> = (0..CONNECTIONS).map(|_| world.connect(&address, 80).unwrap()).collect();
    (0..100).for_each(|_| assert_refused(world.connect(&address, 80)));
    world.denied("limit");
    assert_eq!(get(&mut held[CONNECTIONS - 1], "site.test", "/"), "200");

    for stream in &mut held[..10] {
        stream.shutdown(std::net::Shutdown::Write).unwrap();
        read_until_closed(stream);
    }
    assert_eq!(world.status("https://site.test/"), "200");
}

#[test]
fn a_flood_of_names_is_refused_at_the_limit_and_folded_into_counts() {
    let world = World::allowing("'*.test'");
    let socket = world.udp();
    dns::flood(&socket, "test", NAMES, (NOERROR, 1));
    assert_eq!(dns::ask(&socket, "one-more.test", A).1, 0);
    world.denied("limit");
    assert_eq!(world.status("https://n7.test/"), "200");

    dns::flood(&socket, "denied.example", 10_000, (NXDOMAIN, 0));
    let denials: Vec<_> =
        world.records().into_iter().filter(|it| has_reason(it, "host_not_allowed")).collect();
    assert_eq!(denials.iter().map(|record| record.count).sum::<u64>(), 10_000);
    assert!(denials.iter().any(|record| record.count > 1));
}

/// An HTTP/2 frame.
fn frame(kind: u8, flags: u8, stream: u32, payload: &[u8]) -> Vec<u8> {
    let length = u32::try_from(payload.len()).unwrap().to_be_bytes();
    [&length[1..], &[kind, flags], &stream.to_be_bytes(), payload].concat()
}

#[test]
fn a_flood_of_http_2_resets_ends_its_connection() {
    const HEADERS: u8 = 1;
    const RESET: u8 = 3;
    const SETTINGS: u8 = 4;
    let world = World::allowing("'site.test'");
    let mut stream = world.connect_tls("site.test", "site.test", &["h2"]).unwrap();
    let mut flood =
        [&b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"[..], &frame(SETTINGS, 0, 0, &[])].concat();
    for id in (1..10_000).step_by(2) {
        // GET https://site.test/, with its headers and its stream ended, and then CANCEL.
        flood.extend(frame(HEADERS, 0b101, id, b"\x82\x87\x84\x01\x09site.test"));
        flood.extend(frame(RESET, 0, id, &[0, 0, 0, 8]));
    }
    // The gateway may hang up before it has all.
    let _ = stream.write_all(&flood).and_then(|()| stream.flush());
    read_until_closed(&mut stream.sock);
    world.denied("limit");
    assert!(world.site.requests().len() < 1000);
    assert_eq!(world.status("--http2 https://site.test/"), "200");
}
