//! A rule with `ask` holds a request in the gateway.

use std::time::Duration;

use caisson_policy::{Attempt, Verdict};
use serde_json::{Value, json};

use crate::bench::{Bench, SECRET, get, message, ok, put, rest, run, until, until_idle};
use crate::packet::RST;

fn asking() -> Value {
    json!({ "allow": [{ "host": "*", "ask": true }] })
}

fn request_verdicts(bench: &Bench) -> Vec<Verdict> {
    let requests = bench.records().into_iter().filter(|it| it.kind == Attempt::Request);
    requests.filter(|it| it.count > 0).map(|it| it.verdict).collect()
}

#[test]
fn nothing_is_dialled_or_traced_before_the_answer_however_long_that_takes() {
    run(asking(), async |bench| {
        let (mut guest, _) = bench.connect("a.test", 80).await;
        let request = "POST /x?to=me HTTP/1.1\r\nHost: a.test\r\nContent-Length: 5\r\n\r\nhello";
        put(&mut guest, request).await;
        let (question, answer) = bench.daemon.question().await;
        let shown = question.request.unwrap();
        assert_eq!(
            (question.target.to_string(), &*question.protocol),
            ("a.test:80".into(), "http")
        );
        assert_eq!((&*shown.method, &*shown.uri, &*shown.body), ("POST", "/x?to=me", "hello"));
        assert!(!shown.body_truncated);

        // Longer than a dial may take.
        tokio::time::pause();
        tokio::time::sleep(Duration::from_secs(120)).await;
        tokio::time::resume();
        assert!(bench.daemon.dials.borrow().is_empty() && request_verdicts(&bench).is_empty());

        answer.send(true).unwrap();
        let mut upstream = bench.daemon.upstream().await;
        assert!(message(&mut upstream).await.ends_with("\r\n\r\nhello"));
        put(&mut upstream, ok("fine")).await;
        assert!(message(&mut guest).await.ends_with("fine"));
        assert_eq!(request_verdicts(&bench), [Verdict::Allow]);
    });
}

#[test]
fn each_request_on_a_kept_connection_needs_its_own_approval() {
    run(asking(), async |bench| {
        let (mut guest, _) = bench.connect("a.test", 80).await;
        put(&mut guest, get("a.test", "/first")).await;
        bench.daemon.question().await.1.send(true).unwrap();
        let mut upstream = bench.daemon.upstream().await;
        message(&mut upstream).await;
        put(&mut upstream, ok("")).await;
        message(&mut guest).await;

        put(&mut guest, get("a.test", "/second")).await;
        bench.daemon.question().await.1.send(false).unwrap();
        let refusal = message(&mut guest).await;
        assert!(
            refusal.starts_with("HTTP/1.1 403") && refusal.contains("Caisson-Denied: not_approved")
        );

        put(&mut guest, get("a.test", "/third")).await;
        bench.daemon.question().await.1.send(true).unwrap();
        assert!(message(&mut upstream).await.starts_with("GET /third "));
        assert_eq!(bench.daemon.dials.borrow().len(), 1);
    });
}

#[test]
fn the_start_of_a_long_or_unfinished_body_is_shown_and_all_of_it_is_sent() {
    run(asking(), async |bench| {
        let long: String = (0..3000).map(|number| format!("{number},")).collect();
        let sized = format!("Content-Length: {}\r\n\r\n{long}", long.len());
        let stream = "Transfer-Encoding: chunked\r\n\r\n2\r\nab\r\n1\r\nc\r\n";
        for (host, first, later, start, whole) in [
            ("a.test", &*sized, "", &long[..4096], &*long),
            ("b.test", stream, "1\r\nd\r\n0\r\n\r\n", "abc", "abcd"),
        ] {
            let (mut guest, _) = bench.connect(host, 80).await;
            put(&mut guest, format!("PUT / HTTP/1.1\r\nHost: {host}\r\n{first}")).await;
            let (question, answer) = bench.daemon.question().await;
            let shown = question.request.unwrap();
            assert_eq!((&*shown.body, shown.body_truncated), (start, true));
            put(&mut guest, later).await;
            answer.send(true).unwrap();
            let sent = message(&mut bench.daemon.upstream().await).await;
            assert_eq!(sent.split_once("\r\n\r\n").unwrap().1, whole);
        }
    });
}

#[test]
fn what_is_shown_is_what_would_be_sent_without_its_secret() {
    let rule = json!({
        "host": "a.test", "ask": true, "query": ["page"], "headers": ["X-Kept"],
        "inject": [{ "secret": "key" }],
    });
    run(json!({ "allow": [rule] }), async |bench| {
        let mut guest = bench.connect_tls("a.test").await;
        let head = "GET /?page=1&x=2 HTTP/1.1\r\nHost: a.test\r\nX-Kept: 1\r\nX-Other: 2\r\n\r\n";
        put(&mut guest, head).await;
        let (question, answer) = bench.daemon.question().await;
        let shown = question.request.unwrap();
        assert_eq!((&*shown.uri, shown.headers), ("/?page=1", vec!["x-kept: 1".to_owned()]));
        answer.send(true).unwrap();
        assert!(message(&mut bench.upstream_tls("a.test").await).await.contains(SECRET));
    });
}

#[test]
fn a_deny_a_taint_or_a_lost_daemon_ends_the_wait_and_nothing_is_sent() {
    let denying = json!({ "allow": asking()["allow"], "deny": ["a.test"] });
    for (change, reason) in [
        (Some((denying, false)), "host_not_allowed"),
        (Some((asking(), true)), "tainted"),
        (None, "daemon_unavailable"),
    ] {
        run(asking(), async |bench| {
            let (mut guest, _) = bench.connect("a.test", 80).await;
            put(&mut guest, get("a.test", "/")).await;
            let (_, mut answer) = bench.daemon.question().await;
            if let Some((policy, tainted)) = change {
                bench.enforce(policy, tainted);
                answer.closed().await;
            }
            drop(answer);
            assert!(message(&mut guest).await.contains(reason));
            assert_eq!(bench.denials(), [reason]);
            assert!(bench.daemon.dials.borrow().is_empty());
        });
    }
}

#[test]
fn a_request_that_is_given_up_is_withdrawn_and_traced_as_denied() {
    run(asking(), async |bench| {
        let accepted = bench.send_syn(bench.address("a.test", 80).await).await;
        let mut request = accepted.ack();
        request.payload = get("a.test", "/").into();
        bench.cable.send(request.frame());
        let (_, mut answer) = bench.daemon.question().await;
        let sent = u32::try_from(std::mem::take(&mut request.payload).len()).unwrap();
        request.sequence = request.sequence.wrapping_add(sent);
        request.flags = RST;
        bench.cable.send(request.frame());
        answer.closed().await;
        until_idle().await;
        assert_eq!(bench.denials(), ["not_approved"]);
    });
}

#[test]
fn a_tunnel_waits_too_and_one_that_nobody_approved_ends_when_its_rule_asks() {
    let database = |ask| json!({ "allow": [{ "host": "db.test:5", "mode": "tcp", "ask": ask }] });
    run(database(true), async |bench| {
        let address = bench.address("db.test", 5).await;
        for is_approved in [false, true] {
            let answering = async {
                let (question, answer) = bench.daemon.question().await;
                assert_eq!((&*question.protocol, question.request), ("tcp", None));
                assert!(bench.daemon.dials.borrow().is_empty());
                answer.send(is_approved).unwrap();
            };
            let (reply, ()) = tokio::join!(bench.send_syn(address), answering);
            assert_eq!(reply.flags & RST == 0, is_approved);
        }
        let _approved = bench.daemon.upstream().await;

        bench.enforce(database(false), false);
        let (mut guest, _) = bench.connect("db.test", 5).await;
        let mut upstream = bench.daemon.upstream().await;
        put(&mut guest, "before").await;
        until(&mut upstream, "before").await;
        bench.enforce(database(true), false);
        put(&mut guest, "after").await;
        assert_eq!(rest(&mut upstream).await, "");
    });
}

#[test]
fn a_body_is_judged_first_and_only_one_that_passes_is_asked_about() {
    let tests = json!([{ "at": "/model", "one_of": ["small"] }]);
    run(json!({ "allow": [{ "host": "a.test", "ask": true, "json": tests }] }), async |bench| {
        let post = |body: &str| {
            let head = "POST / HTTP/1.1\r\nHost: a.test\r\nContent-Type: application/json";
            format!("{head}\r\nContent-Length: {}\r\n\r\n{body}", body.len())
        };
        let (mut guest, _) = bench.connect("a.test", 80).await;
        put(&mut guest, post(r#"{"model":"large"}"#)).await;
        assert!(message(&mut guest).await.contains("body_not_allowed"));
        put(&mut guest, post(r#"{"model":"small"}"#)).await;
        let (question, answer) = bench.daemon.question().await;
        assert_eq!(question.request.unwrap().body, r#"{"model":"small"}"#);
        answer.send(true).unwrap();
        assert!(
            message(&mut bench.daemon.upstream().await).await.ends_with(r#"{"model":"small"}"#)
        );
    });
}
