//! HTTP requests, byte by byte: what is refused, what is sent on, and how failures look.

use std::sync::Arc;

use caisson_policy::Reason;
use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::bench::{get, message, ok, put, rest, run, until};
use crate::packet::{FIN, RST, Segment};

pub fn site() -> Value {
    json!({ "allow": ["a.test", "b.test"] })
}

#[test]
fn a_request_is_written_anew_without_the_headers_of_its_hop() {
    run(site(), async |bench| {
        let (mut guest, _) = bench.connect("a.test", 80).await;
        let head = "POST http://A.test/x%2fy?q=%20 HTTP/1.1\r\nx-kept: a  b\r\nHost: a.TEST.\r\nX-Hop: 1\r\n\
            Connection: Upgrade, x-hop, content-length\r\nUpgrade: h2c\r\nHTTP2-Settings: AA\r\n\
            Expect: 100-continue\r\nContent-Length: 4\r\n\r\n";
        put(&mut guest, head).await;
        assert!(message(&mut guest).await.starts_with("HTTP/1.1 100"));
        put(&mut guest, "body").await;
        let mut upstream = bench.daemon.upstream().await;
        let sent = "POST /x%2fy?q=%20 HTTP/1.1\r\nHost: a.test\r\nX-Kept: a  b\r\nContent-Length: 4\r\n\r\nbody";
        assert_eq!(message(&mut upstream).await, sent);
        put(&mut upstream, ok("hello")).await;
        assert_eq!(message(&mut guest).await, ok("hello"));

        let facts = bench.records().pop().unwrap().facts;
        assert_eq!(
            (facts.method.as_deref(), facts.path.as_deref()),
            (Some("POST"), Some("/x%2fy"))
        );
        assert_eq!((facts.status, facts.bytes_in), (Some(200), Some(5)));
    });
}

#[test]
fn chunks_and_trailers_pass_both_ways() {
    run(site(), async |bench| {
        let (mut guest, _) = bench.connect("a.test", 80).await;
        let chunked = "Trailer: x-sum\r\nTransfer-Encoding: chunked\r\n\r\n2;x=y\r\nab\r\n1\r\nc\r\n0\r\nX-Sum: 3\r\n\r\n";
        put(&mut guest, format!("GET / HTTP/1.1\r\nHost: a.test\r\nTE: trailers\r\n{chunked}"))
            .await;
        let mut upstream = bench.daemon.upstream().await;
        assert!(message(&mut upstream).await.ends_with("abcX-Sum: 3\r\n"));
        put(&mut upstream, format!("HTTP/1.1 103 Early Hints\r\n\r\nHTTP/1.1 200 OK\r\n{chunked}"))
            .await;
        assert!(message(&mut guest).await.ends_with("abcX-Sum: 3\r\n"));
    });
}

#[test]
fn ambiguous_and_misdirected_requests_dial_nothing() {
    let post = |headers| format!("POST / HTTP/1.1\r\nHost: a.test\r\n{headers}\r\n\r\n0\r\n\r\n");
    let cases = [
        (post("Content-Length: 5\r\nTransfer-Encoding: chunked"), "bad_request"),
        (post("Transfer-Encoding: chunked\r\ncontent-LENGTH:5"), "bad_request"),
        (post("Content-Length: 5\r\nContent-Length: 4"), "bad_request"),
        (post("Content-Length: +5"), "bad_request"),
        (post("Transfer-Encoding: gzip, chunked"), "bad_request"),
        (post("Transfer-Encoding : chunked"), "bad_request"),
        (post("X-Folded: a\r\n b"), "bad_request"),
        (post("Host: a.test"), "bad_request"),
        ("GET / HTTP/1.1\r\n\r\n".into(), "bad_request"),
        (get("a.test", "https://a.test/"), "bad_request"),
        (get("b.test", "/"), "name_mismatch"),
        (get("a.test:81", "/"), "name_mismatch"),
        (get("b.test@a.test", "/"), "name_mismatch"),
        (get("a.test", "http://b.test/"), "name_mismatch"),
        (get("b.test", "http://a.test/"), "name_mismatch"),
        ("CONNECT a.test:80 HTTP/1.1\r\nHost: a.test\r\n\r\n".into(), "method_not_allowed"),
        (get("a.test\r\nUpgrade: websocket", "/"), "upgrade_not_allowed"),
        (get("a.test\r\nUpgrade: SPDY/3.1", "/"), "upgrade_not_allowed"),
        (get("a.test", &"/x".repeat(40_000)), "limit"),
        ("SSH-2.0-client\r\n".into(), "bad_request"),
        ("\0\0\0\x08 with no line's end".into(), "bad_request"),
        ("G<T /< HTTP/1.1\r\nHost: a.test\r\n\r\n".into(), "bad_request"),
        (get("a.test", "/a< b"), "bad_request"),
    ];
    run(site(), async |bench| {
        for (count, (request, reason)) in cases.into_iter().enumerate() {
            let response = bench.refused("a.test", &request).await;
            assert!(response.starts_with("HTTP/1.1 4"), "{request:.80}: {response}");
            assert_eq!(bench.denials()[count..], [reason], "{request:.80}");
        }
        assert!(bench.daemon.dials.borrow().is_empty());
    });
}

#[test]
fn every_request_of_a_connection_is_judged() {
    run(site(), async |bench| {
        let (mut guest, _) = bench.connect("a.test", 80).await;
        let both = "POST / HTTP/1.1\r\nHost: a.test\r\nContent-Length: 5\r\nTransfer-Encoding: chunked\r\n\r\n";
        // The first request only carries the text of an ambiguous one.
        let first = format!(
            "PUT / HTTP/1.1\r\nHost: a.test\r\nTransfer-Encoding: chunked\r\n\r\n{:x}\r\n{both}\r\n0\r\n\r\n",
            both.len()
        );
        put(&mut guest, first + &get("b.test", "/") + both + "0\r\n\r\n").await;
        let mut upstream = bench.daemon.upstream().await;
        assert!(message(&mut upstream).await.ends_with(both));
        put(&mut upstream, ok("")).await;
        for status in ["200", "403", "400"] {
            assert_eq!(&message(&mut guest).await[9..12], status);
        }
        assert_eq!(bench.denials(), ["name_mismatch", "bad_request"]);
    });
}

#[test]
fn a_response_that_bends_the_rules_is_written_anew() {
    let chunks = "\r\n\r\n4\r\nbody\r\n0\r\n\r\n";
    let chunked = "X-A: b\r\nTransfer-Encoding: chunked\r\n\r\nbody";
    let sized = "X-A: b\r\nContent-Length: 4\r\n\r\nbody";
    let cases = [
        ("X-A : b\r\nContent-Length\t: 4\r\n\r\nbody".into(), Some(sized)),
        ("X-A: b\r\nno colon\r\nX B: c\r\nContent-Length: 4\r\n\r\nbody".into(), Some(sized)),
        (format!("X-A: b\r\nTransfer-Encoding: chunked, chunked{chunks}"), Some(chunked)),
        (
            format!("X-A: b\r\nTransfer-Encoding: chunked\r\nTransfer-Encoding : chunked{chunks}"),
            Some(chunked),
        ),
        ("X-A: b\r\nTransfer-Encoding: identity\r\n\r\nbody".into(), Some(chunked)),
        (format!("Transfer-Encoding: gzip, chunked{chunks}"), None),
        (format!("Transfer-Encoding: chunked, identity{chunks}"), None),
        (format!("Transfer-Encoding: chunked,{chunks}"), None),
    ];
    run(site(), async |bench| {
        for (given, expected) in cases {
            let (mut guest, _) = bench.connect("a.test", 80).await;
            put(&mut guest, get("a.test", "/")).await;
            let mut upstream = bench.daemon.upstream().await;
            message(&mut upstream).await;
            put(&mut upstream, format!("HTTP/1.1 200 OK\r\n{given}")).await;
            drop(upstream);
            let response = message(&mut guest).await;
            match expected {
                Some(rest) => assert_eq!(response, format!("HTTP/1.1 200 OK\r\n{rest}"), "{given}"),
                None => assert!(response.starts_with("HTTP/1.1 502"), "{given}: {response}"),
            }
        }
    });
}

#[test]
fn a_denial_comes_in_the_form_that_the_client_shows() {
    run(json!({ "allow": [{ "host": "a.test", "paths": ["/open"] }] }), async |bench| {
        let text = bench.refused("a.test", &get("a.test", "/shut")).await;
        assert!(
            text.starts_with("HTTP/1.1 403") && text.contains("Caisson-Denied: path_not_allowed")
        );
        assert!(text.contains("text/plain") && text.contains("/shut"), "{text}");
        let json = bench.refused("a.test", &get("a.test\r\nUser-Agent: npm/11", "/shut")).await;
        let body: Value = serde_json::from_str(json.split_once("\r\n\r\n").unwrap().1).unwrap();
        assert!(body["error"].as_str().unwrap().contains("path_not_allowed"));
    });
}

#[test]
fn a_failure_to_connect_has_its_own_status() {
    run(site(), async |bench| {
        let cases = [
            (Reason::UpstreamUnreachable, "502"),
            (Reason::UpstreamTimeout, "504"),
            (Reason::DaemonUnavailable, "503"),
            (Reason::PrivateAddress, "403"),
        ];
        for (reason, status) in cases {
            bench.daemon.refusal.set(Some(reason));
            let response = bench.refused("a.test", &get("a.test", "/")).await;
            assert_eq!(&response[9..12], status);
            assert!(response.contains(reason.as_str()) && response.contains("a.test:80"));
        }
    });
}

#[test]
fn a_cut_response_ends_in_a_reset_however_it_is_framed() {
    run(site(), async |bench| {
        let cuts =
            ["Content-Length: 9\r\n\r\npart", "Transfer-Encoding: chunked\r\n\r\n4\r\npart\r\n"];
        for (version, cut) in ["1.1", "1.0"].into_iter().flat_map(|it| cuts.map(|cut| (it, cut))) {
            let (mut guest, was_reset) = bench.connect("a.test", 80).await;
            put(&mut guest, format!("GET / HTTP/{version}\r\nHost: a.test\r\n\r\n")).await;
            let mut upstream = bench.daemon.upstream().await;
            message(&mut upstream).await;
            put(&mut upstream, format!("HTTP/1.1 200 OK\r\n{cut}")).await;
            drop(upstream);
            assert!(rest(&mut guest).await.trim_end().ends_with("part"));
            assert!(was_reset.await.unwrap());
            assert_eq!(
                bench.records().pop().unwrap().facts.reason.as_deref(),
                Some("upstream_failed")
            );
        }
    });
}

#[test]
fn no_fin_follows_a_cut_response_that_the_guest_is_slow_to_acknowledge() {
    run(site(), async |bench| {
        let accepted = bench.send_syn(bench.address("a.test", 80).await).await;
        let payload = b"GET / HTTP/1.0\r\n\r\n".into();
        bench.cable.send(Segment { payload, ..accepted.ack() }.frame());
        let mut upstream = bench.daemon.upstream().await;
        message(&mut upstream).await;
        put(&mut upstream, "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n1\r\nx\r\nbroken")
            .await;
        rest(&mut upstream).await;
        loop {
            bench.catch_up().await;
            let segment = bench.cable.segment(accepted.port).await;
            assert_eq!(segment.flags & FIN, 0);
            if segment.flags & RST != 0 {
                break;
            }
            bench.cable.send(segment.ack().frame());
        }
    });
}

#[test]
fn an_upstream_is_reused_and_replaced_if_it_had_just_closed() {
    run(site(), async |bench| {
        let (mut guest, closed) = bench.connect("a.test", 80).await;
        put(&mut guest, get("a.test\r\nConnection: close", "/1")).await;
        let mut upstream = bench.daemon.upstream().await;
        message(&mut upstream).await;
        put(&mut upstream, ok("1")).await;
        assert!(rest(&mut guest).await.ends_with('1'));
        drop(guest);
        closed.await.unwrap();

        let (mut guest, _) = bench.connect("a.test", 80).await;
        put(&mut guest, get("a.test", "/2")).await;
        until(&mut upstream, "GET /2").await;
        drop(upstream);
        let mut upstream = bench.daemon.upstream().await;
        assert!(message(&mut upstream).await.starts_with("GET /2"));
        put(&mut upstream, ok("2")).await;
        assert_eq!(message(&mut guest).await, ok("2"));

        // A POST may have been acted on, so it is not repeated.
        put(&mut guest, "POST /3 HTTP/1.1\r\nHost: a.test\r\n\r\n").await;
        message(&mut upstream).await;
        drop(upstream);
        assert!(message(&mut guest).await.starts_with("HTTP/1.1 502"));
        assert_eq!(bench.daemon.dials.borrow().len(), 2);
    });
}

#[test]
fn tls_has_one_name_on_both_sides() {
    run(site(), async |bench| {
        let (stream, _) = bench.connect("a.test", 443).await;
        assert!(bench.daemon.client().connect("b.test".try_into().unwrap(), stream).await.is_err());
        assert_eq!(bench.denials(), ["name_mismatch"]);

        let mut guest = bench.connect_tls("a.test").await;
        put(&mut guest, get("a.test", "/")).await;
        assert!(bench.daemon.server("b.test").accept(bench.daemon.upstream().await).await.is_err());
        assert!(message(&mut guest).await.contains("Caisson-Failed: upstream_certificate"));

        let mut guest = bench.connect_tls("a.test").await;
        put(&mut guest, get("a.test", "/")).await;
        assert_eq!(message(&mut bench.upstream_tls("a.test").await).await, get("a.test", "/"));
        assert_eq!(bench.daemon.certificates.get(), 1, "the leaf is kept");
    });
}

#[test]
fn a_body_that_ends_with_its_tls_ends_for_the_guest_as_it_did_upstream() {
    run(site(), async |bench| {
        for is_clean in [true, false] {
            let mut guest = bench.connect_tls("a.test").await;
            put(&mut guest, get("a.test", "/")).await;
            let mut upstream = bench.upstream_tls("a.test").await;
            message(&mut upstream).await;
            put(&mut upstream, "HTTP/1.1 200 OK\r\n\r\nall of it").await;
            if is_clean {
                upstream.shutdown().await.unwrap();
            }
            drop(upstream);
            until(&mut guest, "\r\n\r\nall of it").await;
            assert_eq!(guest.read(&mut [0]).await.ok(), is_clean.then_some(0));
            assert_eq!(bench.records().pop().unwrap().facts.reason.is_none(), is_clean);
        }
    });
}

#[test]
fn a_second_handshake_is_resumed() {
    run(site(), async |bench| {
        let client = bench.daemon.client();
        for kind in [rustls::HandshakeKind::Full, rustls::HandshakeKind::Resumed] {
            let (stream, _) = bench.connect("a.test", 443).await;
            let mut guest = client.connect("a.test".try_into().unwrap(), stream).await.unwrap();
            put(&mut guest, get("b.test", "/")).await;
            message(&mut guest).await;
            assert_eq!(guest.get_ref().1.handshake_kind(), Some(kind));
        }
    });
}

#[test]
fn a_client_with_its_own_roots_is_told_of_the_mode_tls() {
    run(site(), async |bench| {
        let roots = rustls::RootCertStore::empty();
        let config =
            rustls::ClientConfig::builder().with_root_certificates(roots).with_no_client_auth();
        let (stream, closed) = bench.connect("a.test", 443).await;
        let client = tokio_rustls::TlsConnector::from(Arc::new(config));
        assert!(client.connect("a.test".try_into().unwrap(), stream).await.is_err());
        closed.await.unwrap();
        let facts = bench.records().pop().unwrap().facts;
        assert_eq!(facts.reason.as_deref(), Some("handshake_failed"));
        assert!(facts.detail.unwrap().contains("mode = \"tls\""));
    });
}
