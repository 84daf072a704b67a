//! A target that a strict parser refuses arrives percent-encoded, and is judged as it is sent.

use serde_json::json;

use crate::bench::http2::{PREFACE, Upstream, frame};
use crate::bench::{get, message, ok, put, run, until_idle};
use crate::requests::site;

const TARGETS: [(&[u8], &str); 5] = [
    (b"/search?q=stars:>1000", "/search?q=stars:%3E1000"),
    (b"/\"a\"?q={\"b\":`<c>`}", "/\"a\"?q={%22b%22:`%3Cc%3E`}"),
    (b"/<a>/`b`", "/%3Ca%3E/%60b%60"),
    (b"/caf\xc3\xa9?latin=caf\xe9", "/caf\u{e9}?latin=caf%E9"),
    (b"/plain|^[]?%zz=%3e", "/plain|^[]?%zz=%3e"),
];

#[test]
fn odd_targets_arrive_in_http1_however_they_are_split_and_bodies_stay_as_they_are() {
    let body = "GET /<b> HTTP/1.1\r\n";
    let rest = format!(" HTTP/1.1\r\nHost: a.test\r\nContent-Length: {}\r\n\r\n{body}", body.len());
    let requests = TARGETS.map(|(target, _)| [b"POST ", target, rest.as_bytes()].concat()).concat();
    for size in [1, 7, requests.len()] {
        run(site(), async |bench| {
            let (mut guest, _) = bench.connect("a.test", 80).await;
            for piece in requests.chunks(size) {
                put(&mut guest, piece).await;
                until_idle().await;
            }
            assert!(bench.denials().is_empty());
            let mut upstream = bench.daemon.upstream().await;
            for (_, sent) in TARGETS {
                assert_eq!(message(&mut upstream).await, format!("POST {sent}{rest}"));
                put(&mut upstream, ok("")).await;
                assert_eq!(message(&mut guest).await, ok(""));
            }
        });
    }
}

/// A field that is added to the table. `name` is its first byte, and the name if that is no index.
fn added(name: &[u8], value: &[u8]) -> Vec<u8> {
    [name, &[u8::try_from(value.len()).unwrap()], value].concat()
}

#[test]
fn odd_targets_arrive_in_http2_and_the_clients_table_of_fields_stays_in_step() {
    // Each starts with GET and http. The newest field of the table is 0xbe.
    let get = |fields: &[&[u8]]| [b"\x82\x86", &fields.concat()[..]].concat();
    let (authority, note) = (added(b"\x41", b"a.test"), added(b"\x40\x01x", b"<kept>"));
    let mut heads = vec![
        (get(&[&authority, &added(b"\x44", b"/?a=<"), &note]), "/?a=%3C"),
        (get(&[b"\xc0\xbf\xbe"]), "/?a=%3C"),
        // Its name is that of the odd path, and the note's that of the older note.
        (get(&[b"\xc0", &added(b"\x7f\x00", b"/b"), &added(b"\x7f\x00", b"<kept>")]), "/b"),
        // `/?"` in Huffman's code, under the name of the plain path.
        (get(&[b"\xc2\x7f\x00\x84\x63\xfc\xfe\x7f\xbf"]), "/?%22"),
        (get(&[b"\xc3\xc0\xc1"]), "/b"),
        (get(&[b"\xc3\xc2\xbf"]), "/?a=%3C"),
    ];
    // Enough to have the table evict, with names that are spelt out.
    for (target, sent) in TARGETS.repeat(30) {
        heads.push((get(&[&added(b"\x40\x05:path", target), &authority, &note]), sent));
        heads.push((get(&[b"\xc0\xbf\xbe"]), sent));
    }
    run(site(), async |bench| {
        let (mut guest, _) = bench.connect("a.test", 80).await;
        put(&mut guest, PREFACE).await;
        let mut upstream = None;
        for (stream, (block, sent)) in (1..).step_by(2).zip(heads) {
            // Every third has padding, a priority and a continuation.
            let frames = if stream % 3 == 0 {
                let first = [b"\x02\0\0\0\0\x10", &block[..4], b"\0\0"].concat();
                [frame(1, 0x29, stream, &first), frame(9, 4, stream, &block[4..])].concat()
            } else {
                frame(1, 5, stream, &block)
            };
            for piece in frames.chunks(if stream % 5 == 0 { 5 } else { 1000 }) {
                put(&mut guest, piece).await;
                until_idle().await;
            }
            assert!(bench.denials().is_empty(), "{sent}");
            if upstream.is_none() {
                upstream = Some(Upstream::accept(&bench).await);
            }
            let (request, mut reply) = upstream.as_mut().unwrap().next().await;
            assert_eq!(request.uri().to_string(), format!("http://a.test{sent}"));
            assert_eq!(request.headers()["x"], "<kept>");
            reply.send_response(http::Response::new(()), true).unwrap();
        }
    });
}

#[test]
fn a_rule_means_the_same_in_either_spelling() {
    let policy = json!({
        "allow": [{ "host": "a.test", "query": ["q=a>b"] }],
        "deny": [{ "host": "a.test", "paths": ["/<shut>"] }],
    });
    run(policy, async |bench| {
        for target in ["/<shut>", "/%3Cshut>", "/<open>?q=a<b"] {
            let response = bench.refused("a.test", &get("a.test", target)).await;
            assert!(response.starts_with("HTTP/1.1 403"), "{target}: {response}");
        }
        let (mut guest, _) = bench.connect("a.test", 80).await;
        put(&mut guest, get("a.test", "/<open>?q=a>b&<r>")).await;
        let arrived = message(&mut bench.daemon.upstream().await).await;
        assert_eq!(arrived, get("a.test", "/%3Copen%3E?q=a%3Eb"));
        assert_eq!(bench.records().pop().unwrap().facts.path.unwrap(), "/%3Copen%3E");
    });
}
