//! New rules and taint bind what is already open.

use serde_json::{Value, json};

use crate::bench::{get, message, ok, put, rest, run, until};
use crate::requests::site;
use crate::tcp::database;

const STREAMING: &str = "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n5\r\nfirst\r\n";

fn tainting() -> Value {
    json!({ "allow": [
        { "host": "forum.test", "taints": true },
        { "host": "db.test", "ports": [5], "mode": "tcp" },
        { "host": "kept.test", "ports": [5], "mode": "tcp", "when_tainted": "keep" },
    ] })
}

#[test]
fn a_tunnel_outlives_a_new_policy_only_if_that_allows_it() {
    run(database(), async |bench| {
        let (mut guest, was_reset) = bench.connect("db.test", 5).await;
        let mut upstream = bench.daemon.upstream().await;
        bench.enforce(database(), false);
        put(&mut guest, "before").await;
        until(&mut upstream, "before").await;
        bench.enforce(site(), false);
        put(&mut guest, "after").await;
        assert_eq!(rest(&mut upstream).await, "");
        assert!(was_reset.await.unwrap());
        assert_eq!(bench.denials(), ["host_not_allowed"]);
    });
}

#[test]
fn a_new_policy_cuts_a_stream_and_closes_idle_connections() {
    run(site(), async |bench| {
        let (mut idle, _) = bench.connect("b.test", 80).await;
        let (mut guest, was_reset) = bench.connect("a.test", 80).await;
        put(&mut guest, get("a.test", "/events")).await;
        let mut upstream = bench.daemon.upstream().await;
        message(&mut upstream).await;
        put(&mut upstream, STREAMING).await;
        until(&mut guest, "first").await;
        bench.enforce(json!({ "allow": [{ "host": "a.test", "paths": ["/other"] }] }), false);
        assert!(was_reset.await.unwrap());
        assert_eq!((rest(&mut upstream).await, rest(&mut idle).await), Default::default());
        assert_eq!(bench.denials(), ["path_not_allowed"]);
    });
}

#[test]
fn taint_is_stored_first_and_its_response_is_delivered_whole() {
    run(tainting(), async |bench| {
        let (_closed, was_reset) = bench.connect("db.test", 5).await;
        let _database = bench.daemon.upstream().await;
        let (mut kept, _) = bench.connect("kept.test", 5).await;
        let mut kept_upstream = bench.daemon.upstream().await;

        let accepted = bench.send_syn(bench.address("forum.test", 80).await).await;
        let mut request = accepted.ack();
        request.payload = get("forum.test", "/").into();
        bench.cable.send(request.frame());
        let mut upstream = bench.daemon.upstream().await;
        message(&mut upstream).await;
        let storing = bench.daemon.storing.lock().await;
        put(&mut upstream, STREAMING).await;
        while bench.daemon.taints.borrow().is_empty() {
            bench.catch_up().await;
        }
        bench.catch_up().await;
        while let Some(frame) = bench.cable.take(accepted.port) {
            assert_eq!(frame.len(), 54, "a byte moved before the taint was stored");
        }
        drop(storing);

        assert!(was_reset.await.unwrap());
        bench.enforce(tainting(), true);
        put(&mut upstream, "4\r\nlast\r\n0\r\n\r\n").await;
        let mut shown = Vec::new();
        while !shown.ends_with(b"first\r\n4\r\nlast\r\n0\r\n\r\n") {
            shown.extend(bench.cable.segment(accepted.port).await.payload);
        }
        put(&mut kept, "still open").await;
        until(&mut kept_upstream, "still open").await;

        // Not even a config that was sent before the taint clears it.
        bench.enforce(tainting(), false);
        assert_eq!(bench.ask("forum.test", 1).await, (3, None));
        assert_eq!(bench.denials(), ["tainted"; 2]);
        assert_eq!(*bench.daemon.taints.borrow(), ["forum.test"]);
    });
}

#[test]
fn a_tainting_response_is_withheld_if_the_taint_cannot_be_stored() {
    run(tainting(), async |bench| {
        let (mut guest, _) = bench.connect("forum.test", 80).await;
        put(&mut guest, get("forum.test", "/")).await;
        let mut upstream = bench.daemon.upstream().await;
        message(&mut upstream).await;
        bench.daemon.is_away.set(true);
        put(&mut upstream, ok("planted")).await;
        let response = message(&mut guest).await;
        assert!(response.starts_with("HTTP/1.1 503") && !response.contains("planted"));
    });
}

#[test]
fn the_request_that_brought_a_taint_carries_nothing_more_out() {
    run(tainting(), async |bench| {
        let (mut guest, _) = bench.connect("forum.test", 80).await;
        put(&mut guest, "POST / HTTP/1.1\r\nHost: forum.test\r\nTransfer-Encoding: chunked\r\n\r\n5\r\nearly\r\n").await;
        let mut upstream = bench.daemon.upstream().await;
        until(&mut upstream, "early").await;
        put(&mut upstream, STREAMING).await;
        until(&mut guest, "first").await;
        put(&mut guest, "4\r\nlate\r\n").await;
        assert!(!rest(&mut upstream).await.contains("late"));
        assert_eq!(bench.denials(), ["tainted"]);
    });
}

#[test]
fn a_rules_guard_and_rewrite_apply_to_what_is_sent() {
    let rule = json!({ "host": "a.test", "query": false, "headers": ["Accept"], "max_body": 0 });
    run(json!({ "allow": [rule] }), async |bench| {
        let upload = "GET / HTTP/1.1\r\nHost: a.test\r\nTransfer-Encoding: chunked\r\n\r\n1\r\nx\r\n0\r\n\r\n";
        assert!(bench.refused("a.test", upload).await.contains("Caisson-Denied: body_too_large"));
        assert!(bench.daemon.dials.borrow().is_empty());
        let (mut guest, _) = bench.connect("a.test", 80).await;
        put(&mut guest, get("a.test\r\nAccept: x\r\nX-Data: out", "/p?data=out")).await;
        assert_eq!(
            message(&mut bench.daemon.upstream().await).await,
            get("a.test\r\nAccept: x", "/p")
        );
    });
}

#[test]
fn only_the_exact_location_of_a_signed_redirect_keeps_its_query() {
    let rule = json!({ "host": "a.test", "query": false, "redirects": true });
    run(json!({ "allow": [rule] }), async |bench| {
        let (mut guest, _) = bench.connect("a.test", 80).await;
        put(&mut guest, get("a.test", "/wheel")).await;
        let mut upstream = bench.daemon.upstream().await;
        message(&mut upstream).await;
        put(
            &mut upstream,
            ok("").replace("200 OK", "302 Found\r\nLocation: http://a.test/f?sig=1"),
        )
        .await;
        assert!(message(&mut guest).await.starts_with("HTTP/1.1 302"));
        for (asked, sent) in [("/f?sig=1", "/f?sig=1"), ("/f?sig=2", "/f")] {
            put(&mut guest, get("a.test", asked)).await;
            assert_eq!(message(&mut upstream).await, get("a.test", sent));
            put(&mut upstream, ok("")).await;
            message(&mut guest).await;
        }
    });
}
