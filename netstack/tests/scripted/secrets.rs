//! A secret goes out and never comes back.

use std::io::Write;

use flate2::{Compression, write::GzEncoder};
use serde_json::{Value, json};
use tokio::io::AsyncReadExt;

use crate::bench::{Bench, SECRET, get, message, ok, put, run, until};

const MASKED: &str = "*************";

pub fn api() -> Value {
    let bearer = json!({ "secret": "key", "header": "Authorization", "format": "Bearer {}" });
    let basic = json!({ "secret": "key", "basic_user": "me" });
    json!({ "allow": [
        { "host": "api.test", "paths": ["/basic"], "inject": [basic] },
        { "host": "api.test", "paths": ["/v1/**"], "inject": [bearer], "websocket": true },
        { "host": "api.test", "ports": [443] },
        "other.test",
    ] })
}

/// Gives the request as the upstream saw it, and `response` as the guest did.
pub async fn trip(
    bench: &Bench,
    host: &'static str,
    request: &str,
    response: impl AsRef<[u8]>,
) -> (String, String) {
    let mut guest = bench.connect_tls(host).await;
    put(&mut guest, request).await;
    let mut upstream = bench.upstream_tls(host).await;
    let seen = message(&mut upstream).await;
    put(&mut upstream, response).await;
    (seen, message(&mut guest).await)
}

#[test]
fn a_secret_replaces_the_guests_credential_and_is_masked_everywhere() {
    run(api(), async |bench| {
        let request = get(
            "api.test\r\nAuthorization: Bearer guess\r\nAccept-Encoding: br\r\nTE: trailers",
            "/v1/x",
        );
        let response = format!(
            "HTTP/1.1 200 {SECRET}\r\nX-Echo: <{SECRET}>\r\nTrailer: x-end\r\nTransfer-Encoding: chunked\r\n\r\n\
             5\r\n[sk-4\r\na\r\nf9a/Zq81x]\r\n0\r\nX-End: {SECRET}\r\n\r\n"
        );
        let (seen, shown) = trip(&bench, "api.test", &request, response).await;
        assert!(
            seen.contains(&format!("Authorization: Bearer {SECRET}\r\n"))
                && !seen.contains("guess")
        );
        assert!(seen.contains("Accept-Encoding: identity\r\n"));
        assert!(
            shown.contains(&format!("X-Echo: <{MASKED}>")) && !shown.contains("sk-4"),
            "{shown}"
        );
        assert!(shown.ends_with(&format!("[{MASKED}]X-End: {MASKED}\r\n")), "{shown}");

        assert_eq!(bench.records().pop().unwrap().facts.secret.as_deref(), Some("key"));
        let kept = serde_json::to_string(&(bench.records(), bench.gateway.save())).unwrap();
        assert!(kept.contains("api.test") && !kept.contains("sk-4"));
    });
}

#[test]
fn a_host_is_masked_in_every_form_on_all_its_rules_and_no_other_host_is() {
    run(api(), async |bench| {
        const BASIC: &str = "bWU6c2stNGY5YS9acTgxeA";
        let (seen, _) = trip(&bench, "api.test", &get("api.test", "/basic"), ok("")).await;
        assert!(seen.contains(&format!("Basic {BASIC}==")), "{seen}");
        let echo = ok(&format!("{SECRET} {BASIC} sk-4f9a\\/Zq81x sk-4f9a%2FZq81x"));
        let (seen, shown) = trip(&bench, "api.test", &get("api.test", "/log"), &echo).await;
        assert!(!seen.contains("Authorization"));
        assert_eq!(shown.len(), echo.len());
        assert!(
            shown.split_once("\r\n\r\n").unwrap().1.chars().all(|it| "* ".contains(it)),
            "{shown}"
        );
        let (seen, shown) = trip(&bench, "other.test", &get("other.test", "/"), &echo).await;
        assert_eq!((seen, shown), (get("other.test", "/"), echo));
    });
}

#[test]
fn a_new_secret_is_sent_at_once_and_the_old_stays_masked() {
    run(api(), async |bench| {
        bench.enforce_config(
            json!({ "policy": api(), "tainted": false, "secrets": { "key": "sk-77c1e0" } }),
        );
        let (seen, shown) =
            trip(&bench, "api.test", &get("api.test", "/v1/x"), ok(&format!("sk-77c1e0 {SECRET}")))
                .await;
        assert!(
            seen.contains("Bearer sk-77c1e0") && shown.ends_with(&format!("********* {MASKED}"))
        );

        bench.enforce_config(json!({ "policy": api(), "tainted": false, "secrets": {} }));
        let mut guest = bench.connect_tls("api.test").await;
        put(&mut guest, get("api.test", "/v1/x")).await;
        assert!(message(&mut guest).await.contains("Caisson-Failed: secret_unavailable"));
    });
}

#[test]
fn a_compressed_echo_is_decoded_or_refused() {
    run(api(), async |bench| {
        let mut encoder = GzEncoder::new(Vec::new(), Compression::default());
        write!(encoder, "<{SECRET}>").unwrap();
        let packed = encoder.finish().unwrap();
        let length = packed.len();
        let response = |coding| {
            [
                format!("HTTP/1.1 200 OK\r\n{coding}\r\nContent-Length: {length}\r\n\r\n")
                    .as_bytes(),
                &packed,
            ]
            .concat()
        };
        let request = get("api.test", "/v1/x");
        let (_, shown) =
            trip(&bench, "api.test", &request, response("Content-Encoding: GZIP")).await;
        assert!(shown.ends_with(&format!("<{MASKED}>")) && !shown.contains("Content-"), "{shown}");
        for coding in [
            "Content-Encoding: br",
            "Content-Encoding: gzip, gzip",
            "Transfer-Encoding: gzip",
            "Grpc-Encoding: gzip",
        ] {
            let (_, shown) = trip(&bench, "api.test", &request, response(coding)).await;
            assert!(shown.starts_with("HTTP/1.1 502"), "{coding}: {shown}");
        }
    });
}

#[test]
fn a_secret_cannot_be_fetched_in_ranges() {
    run(api(), async |bench| {
        let page = format!("{}{SECRET}{}", "a".repeat(50), "z".repeat(50));
        let mut guest = bench.connect_tls("api.test").await;
        let mut upstream = None;
        let mut assembled = String::new();
        for first in (0..page.len()).step_by(4) {
            put(
                &mut guest,
                get(&format!("api.test\r\nRange: bytes={first}-{}", first + 3), "/v1/x"),
            )
            .await;
            if upstream.is_none() {
                upstream = Some(bench.upstream_tls("api.test").await);
            }
            let upstream = upstream.as_mut().unwrap();
            let seen = message(upstream).await;
            let range = seen
                .lines()
                .find_map(|line| line.strip_prefix("Range: bytes=")?.split_once('-'))
                .unwrap();
            let (from, to) =
                (range.0.parse::<usize>().unwrap(), range.1.parse::<usize>().unwrap().min(112));
            let status = format!("206 Partial Content\r\nContent-Range: bytes {from}-{to}/113");
            put(upstream, ok(&page[from..=to]).replace("200 OK", &status)).await;
            let shown = message(&mut guest).await;
            assert!(
                shown.contains(&format!(
                    "Content-Range: bytes {first}-{}/113",
                    (first + 3).min(112)
                )),
                "{shown}"
            );
            assembled += shown.split_once("\r\n\r\n").unwrap().1;
        }
        assert_eq!(assembled, page.replace(SECRET, MASKED));
    });
}

#[test]
fn events_arrive_one_by_one_while_masked() {
    run(api(), async |bench| {
        let mut guest = bench.connect_tls("api.test").await;
        put(&mut guest, get("api.test", "/v1/events")).await;
        let mut upstream = bench.upstream_tls("api.test").await;
        message(&mut upstream).await;
        put(&mut upstream, "HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\n\r\n").await;
        until(&mut guest, "\r\n\r\n").await;
        for (sent, shown) in [("sk-", "sk-"), (SECRET, MASKED)] {
            put(&mut upstream, format!("data: {sent}\n\n")).await;
            until(&mut guest, &format!("data: {shown}\n\n")).await;
        }
    });
}

#[test]
fn a_websocket_is_masked_across_its_frames() {
    run(api(), async |bench| {
        let mut guest = bench.connect_tls("api.test").await;
        let upgrade = "Connection: Upgrade\r\nUpgrade: websocket";
        put(
            &mut guest,
            get(
                &format!("api.test\r\n{upgrade}\r\nSec-WebSocket-Extensions: permessage-deflate"),
                "/v1/ws",
            ),
        )
        .await;
        let mut upstream = bench.upstream_tls("api.test").await;
        let seen = message(&mut upstream).await;
        assert!(
            seen.contains(SECRET)
                && seen.contains("Upgrade: websocket")
                && !seen.contains("deflate")
        );
        let switch = format!("HTTP/1.1 101 Switching Protocols\r\n{upgrade}\r\n\r\n");
        put(&mut upstream, [switch.as_bytes(), b"\x01\x05<sk-4\x80\x0af9a/Zq81x>"].concat()).await;
        assert!(message(&mut guest).await.starts_with("HTTP/1.1 101"));
        let mut frames = [0; 19];
        guest.read_exact(&mut frames).await.unwrap();
        assert_eq!(&frames, b"\x01\x01<\x80\x0e*************>");
        put(&mut guest, "frames of the guest").await;
        until(&mut upstream, "frames of the guest").await;
    });
}
