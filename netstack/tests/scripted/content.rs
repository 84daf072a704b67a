//! Bodies that are held whole and judged by the daemon.

use bytes::Bytes;
use http::Request;
use serde_json::{Value, json};
use tokio::io::AsyncReadExt;

use crate::bench::http2::Guest;
use crate::bench::{SECRET, get, message, ok, put, rest, run, until, until_idle};

const SMALL: &str = r#"{"model": "small"}"#;
const LIST: &str = r#"{"jsonrpc": "2.0", "id": 1, "method": "tools/list"}"#;
const TOOLS: &str = r#"{"result":{"tools":[{"name":"read"},{"name":"drop"}]}}"#;
const KEPT: &str = r#"{"result":{"tools":[{"name":"read"}]}}"#;
const CHUNKED: &str = "Transfer-Encoding: chunked";

fn models(allowed: &str) -> Value {
    json!({ "allow": [{ "host": "a.test", "json": [{ "at": "/model", "one_of": [allowed] }] }] })
}

fn tools() -> Value {
    json!({ "allow": [{ "host": "a.test", "mcp": { "tools": ["read"] } }] })
}

fn head(framing: &str) -> String {
    format!(
        "POST / HTTP/1.1\r\nHost: a.test\r\nContent-Type: application/json\r\n{framing}\r\n\r\n"
    )
}

fn post(body: &str) -> String {
    head(&format!("Content-Length: {}", body.len())) + body
}

fn chunk(text: &str) -> String {
    format!("{:x}\r\n{text}\r\n", text.len())
}

#[test]
fn nothing_is_dialled_before_the_verdict_and_the_judged_bytes_are_what_leaves() {
    run(models("small"), async |bench| {
        let (mut guest, _) = bench.connect("a.test", 80).await;
        put(&mut guest, head(&format!("{CHUNKED}\r\nTrailer: Content-Type")) + &chunk(SMALL)).await;
        until_idle().await;
        assert!(bench.daemon.dials.borrow().is_empty());
        put(&mut guest, "0\r\nContent-Type: text/plain\r\n\r\n").await;
        let mut upstream = bench.daemon.upstream().await;
        let sent = message(&mut upstream).await;
        assert!(sent.ends_with(&format!("Content-Length: 18\r\n\r\n{SMALL}")), "{sent}");
        put(&mut upstream, format!("HTTP/1.1 200 OK\r\n{CHUNKED}\r\n\r\n{}", chunk("first"))).await;
        until(&mut guest, "first\r\n").await;
        put(&mut upstream, "0\r\n\r\n").await;
        until(&mut guest, "0\r\n\r\n").await;

        // The connection is there now, and still gets no byte of what is denied.
        put(
            &mut guest,
            head(CHUNKED) + &chunk(SMALL) + &chunk(r#"{"model": "large"}"#) + "0\r\n\r\n",
        )
        .await;
        assert!(message(&mut guest).await.contains("Caisson-Denied: body_not_allowed"));
        put(&mut guest, post(r#"{"model": "large"}"#)).await;
        assert!(message(&mut guest).await.starts_with("HTTP/1.1 403"));
        put(&mut guest, post(SMALL)).await;
        let sent = message(&mut upstream).await;
        assert!(sent.starts_with("POST / ") && sent.ends_with(SMALL) && !sent.contains("large"));

        let requests = bench.records().into_iter().filter(|it| it.facts.method.is_some());
        let traced: Vec<_> =
            requests.map(|it| (it.facts.subject, it.facts.bytes_out.is_some())).collect();
        let named = |model| Some(format!("model {model}"));
        assert_eq!(
            traced,
            [
                (named("small"), true),
                (None, false),
                (named("large"), false),
                (named("small"), true)
            ]
        );
    });
}

#[test]
fn a_body_that_is_too_long_is_denied_before_it_is_read() {
    let mut limited = models("small");
    limited["allow"][0]["max_body"] = 10.into();
    run(models("small"), async |bench| {
        let declared = head(&format!("Content-Length: {}\r\nExpect: 100-continue", (32 << 20) + 1));
        let response = bench.refused("a.test", &declared).await;
        assert!(
            response.starts_with("HTTP/1.1 403") && response.contains("33554432 bytes"),
            "{response}"
        );
        bench.enforce(limited, false);
        assert!(
            bench.refused("a.test", &(head(CHUNKED) + &chunk(SMALL))).await.contains("`max_body`")
        );
        assert_eq!(bench.denials(), ["body_too_large"; 2]);
        assert!(bench.daemon.dials.borrow().is_empty());
    });
}

#[test]
fn many_bodies_at_once_share_one_limit_and_each_gives_its_share_back() {
    run(models("small"), async |bench| {
        let (guest, longest) = (Guest::connect(&bench).await, 32 << 20);
        let start = |length: usize| {
            let head = Request::post("http://a.test/").header("content-length", length);
            let (response, mut body) = guest.send(head, false);
            body.send_data(Bytes::from_static(b"{"), false).unwrap();
            (response, body)
        };
        let mut held: Vec<_> = (0..4).map(|_| start(longest)).collect();
        until_idle().await;
        let (response, _body) = start(2);
        assert_eq!(response.await.unwrap().headers()["caisson-denied"], "limit");

        held.pop().unwrap().1.send_reset(h2::Reason::CANCEL);
        until_idle().await;
        let (response, mut body) = start(2);
        body.send_data(Bytes::from_static(b"}"), true).unwrap();
        assert_eq!(response.await.unwrap().headers()["caisson-denied"], "body_not_allowed");
    });
}

#[test]
fn a_body_is_not_sent_without_a_verdict_or_on_one_of_a_rule_that_has_changed() {
    run(models("small"), async |bench| {
        let (mut guest, _) = bench.connect("a.test", 80).await;
        let inspecting = bench.daemon.inspecting.lock().await;
        put(&mut guest, post(SMALL)).await;
        until_idle().await;
        bench.enforce(models("large"), false);
        drop(inspecting);
        assert!(message(&mut guest).await.contains("Caisson-Denied: rule_changed"));

        bench.enforce(models("small"), false);
        bench.daemon.is_away.set(true);
        put(&mut guest, post(SMALL)).await;
        assert!(message(&mut guest).await.contains("Caisson-Failed: daemon_unavailable"));
        assert!(bench.daemon.dials.borrow().is_empty());
    });
}

#[test]
fn a_denied_body_spends_no_budget_and_other_rules_never_ask_the_daemon() {
    let mut policy = models("small");
    policy["budget"] = json!({ "requests": 1 });
    policy["allow"].as_array_mut().unwrap().push(json!({ "host": "b.test" }));
    run(policy, async |bench| {
        bench.daemon.left.set(caisson_policy::Spend { requests: 1, bytes_out: u64::MAX });
        assert!(bench.refused("a.test", &post("{}")).await.contains("body_not_allowed"));
        let _inspecting = bench.daemon.inspecting.lock().await;
        let (mut guest, _) = bench.connect("b.test", 80).await;
        put(&mut guest, post("not JSON").replace("a.test", "b.test")).await;
        assert!(message(&mut bench.daemon.upstream().await).await.ends_with("not JSON"));
    });
}

#[test]
fn a_list_of_tools_is_filtered_and_masked_and_its_connection_is_used_again() {
    let mut policy = tools();
    policy["allow"][0]["inject"] = json!([{ "secret": "key" }]);
    run(policy, async |bench| {
        let mut guest = bench.connect_tls("a.test").await;
        put(&mut guest, post(LIST)).await;
        let mut upstream = bench.upstream_tls("a.test").await;
        for _ in 0..2 {
            assert!(message(&mut upstream).await.contains("Accept-Encoding: identity"));
            let echo = |text: &str, secret: &str| {
                text.replacen("\"read\"", &format!("\"read\",\"a\":\"{secret}\""), 1)
            };
            put(&mut upstream, ok(&echo(TOOLS, SECRET))).await;
            let response = message(&mut guest).await;
            assert!(response.ends_with(&echo(KEPT, &"*".repeat(SECRET.len()))), "{response}");
            put(&mut guest, post(LIST)).await;
        }
        assert!(message(&mut upstream).await.ends_with(LIST));
        put(&mut upstream, ok("zipped").replace("OK", "OK\r\nContent-Encoding: gzip")).await;
        assert!(message(&mut guest).await.starts_with("HTTP/1.1 502"));
    });
}

#[test]
fn a_filtered_stream_passes_each_event_as_it_comes_and_never_looks_whole_if_it_is_cut() {
    for ending in [String::new(), chunk("data: {broken\n\n")] {
        run(tools(), async |bench| {
            let (mut guest, was_reset) = bench.connect("a.test", 80).await;
            put(&mut guest, get("a.test", "/")).await;
            let mut upstream = bench.daemon.upstream().await;
            message(&mut upstream).await;
            put(&mut upstream, format!("HTTP/1.1 200 OK\r\n{CHUNKED}\r\n\r\n")).await;
            for _ in 0..2 {
                put(&mut upstream, chunk(&format!("data: {TOOLS}\n\n"))).await;
                until(&mut guest, &format!("data: {KEPT}\n\n\r\n")).await;
            }
            put(&mut upstream, &ending).await;
            let _open = (!ending.is_empty()).then_some(upstream);
            assert_eq!(rest(&mut guest).await, "");
            assert!(was_reset.await.unwrap());
        });
    }
}

#[test]
fn a_new_policy_ends_a_filtered_stream_at_its_server() {
    run(tools(), async |bench| {
        let (mut guest, was_reset) = bench.connect("a.test", 80).await;
        put(&mut guest, get("a.test", "/")).await;
        let mut upstream = bench.daemon.upstream().await;
        message(&mut upstream).await;
        put(&mut upstream, format!("HTTP/1.1 200 OK\r\n{CHUNKED}\r\n\r\n{}", chunk(": ping\n")))
            .await;
        until(&mut guest, "ping").await;
        bench.enforce(json!({}), false);
        assert!(was_reset.await.unwrap());
        assert_eq!(upstream.read(&mut [0]).await.unwrap_or(0), 0);
    });
}

#[test]
fn only_the_start_of_a_push_is_held_and_no_byte_of_a_refused_one_leaves() {
    let command = |name: &str| {
        let line = format!("{0} {0} refs/heads/{name}", "1".repeat(40));
        format!("{:04x}{line}0000", line.len() + 4)
    };
    let pack = "P".repeat(1 << 20);
    run(json!({ "allow": [{ "host": "a.test", "push": ["refs/heads/agent"] }] }), async |bench| {
        let refused = head(CHUNKED) + &chunk(&command("main")) + &chunk(&pack);
        assert!(bench.refused("a.test", &refused).await.contains("would write refs/heads/main"));
        assert!(bench.daemon.dials.borrow().is_empty());

        let start = command("agent") + &pack;
        let sized = head(&format!("Content-Length: {}", start.len() + 3)) + &start;
        for (first, last) in
            [(sized, "end".into()), (head(CHUNKED) + &chunk(&start), chunk("end") + "0\r\n\r\n")]
        {
            let (mut guest, _) = bench.connect("a.test", 80).await;
            put(&mut guest, first).await;
            let mut upstream = bench.daemon.upstream().await;
            put(&mut guest, last).await;
            assert!(message(&mut upstream).await.ends_with(&format!("\r\n\r\n{start}end")));
        }
    });
}

#[test]
fn no_more_than_max_body_leaves_of_a_body_that_streams() {
    run(json!({ "allow": [{ "host": "a.test", "max_body": 4 }] }), async |bench| {
        assert!(bench.refused("a.test", &post("12345")).await.contains("body_too_large"));
        let (mut guest, _) = bench.connect("a.test", 80).await;
        put(&mut guest, head(CHUNKED) + &chunk("abcd")).await;
        let mut upstream = bench.daemon.upstream().await;
        until(&mut upstream, "abcd\r\n").await;
        put(&mut guest, chunk("e")).await;
        assert_eq!(rest(&mut upstream).await, "");
        assert!(message(&mut guest).await.contains("body_too_large"));
    });
}
