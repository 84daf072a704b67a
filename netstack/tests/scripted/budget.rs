//! Budgets: what counts, what is denied, and what is given back.

use caisson_policy::Spend;
use serde_json::{Value, json};

use crate::bench::{Bench, SLICE, get, message, ok, put, rest, run, until};
use crate::packet::RST;

fn with_budget(budget: Value) -> Value {
    json!({ "allow": ["a.test", { "host": "db.test", "ports": [5], "mode": "tcp" }], "budget": budget })
}

fn fund(bench: &Bench, requests: u64, bytes_out: u64) {
    bench.daemon.left.set(Spend { requests, bytes_out });
}

#[test]
fn a_spent_budget_denies_the_next_request_and_cuts_no_response() {
    run(with_budget(json!({ "requests": 1 })), async |bench| {
        fund(&bench, 1, 0);
        let (mut guest, _) = bench.connect("a.test", 80).await;
        put(&mut guest, get("a.test", "/")).await;
        let mut upstream = bench.daemon.upstream().await;
        message(&mut upstream).await;
        assert!(
            bench
                .refused("a.test", &get("a.test", "/"))
                .await
                .contains("Caisson-Denied: budget_spent")
        );
        assert_ne!(bench.send_syn(bench.address("db.test", 5).await).await.flags & RST, 0);
        put(&mut upstream, ok("whole")).await;
        assert_eq!(message(&mut guest).await, ok("whole"));
        assert_eq!(bench.denials(), ["budget_spent"; 2]);
        assert_eq!(bench.daemon.dials.borrow().len(), 1);
    });
}

#[test]
fn paths_headers_and_declared_bodies_count_before_anything_is_dialled() {
    run(with_budget(json!({ "bytes_out": 100 })), async |bench| {
        fund(&bench, 0, 100);
        let long = "x".repeat(100);
        let requests = [
            get("a.test", &format!("/?{long}")),
            get(&format!("a.test\r\nX-Data: {long}"), "/"),
            get("a.test\r\nContent-Length: 100", "/"),
        ];
        for request in requests {
            assert!(bench.refused("a.test", &request).await.contains("budget_spent"));
        }
        assert!(bench.daemon.dials.borrow().is_empty());
        let (mut guest, _) = bench.connect("a.test", 80).await;
        put(&mut guest, get("a.test", "/short")).await;
        until(&mut bench.daemon.upstream().await, "/short").await;
    });
}

#[test]
fn streams_stop_at_the_budget() {
    run(with_budget(json!({ "bytes_out": 5000 })), async |bench| {
        let chunked =
            "PUT / HTTP/1.1\r\nHost: a.test\r\nTransfer-Encoding: chunked\r\n\r\nffff\r\n";
        for (host, port, start) in [("a.test", 80, chunked), ("db.test", 5, "")] {
            fund(&bench, 0, 5000);
            let (mut guest, _) = bench.connect(host, port).await;
            put(&mut guest, format!("{start}{}!", "x".repeat(3000))).await;
            let mut upstream = bench.daemon.upstream().await;
            until(&mut upstream, "x!").await;
            put(&mut guest, "x".repeat(3000)).await;
            assert!(!rest(&mut upstream).await.contains('x'));
            assert_eq!(bench.denials().last().unwrap(), "budget_spent");
        }
        assert_eq!(bench.denials().len(), 2);
    });
}

#[test]
fn what_was_leased_and_not_used_is_given_back_once() {
    run(with_budget(json!({ "requests": 10, "bytes_out": 5000 })), async |bench| {
        fund(&bench, 10, 5000);
        let (mut guest, _) = bench.connect("db.test", 5).await;
        put(&mut guest, "12345").await;
        until(&mut bench.daemon.upstream().await, "12345").await;
        let used = "db.test12345".len() as u64;
        let unused = Spend { requests: SLICE.requests - 1, bytes_out: SLICE.bytes_out - used };
        assert_eq!(bench.gateway.settle().1, [(String::new(), unused)].into());
        assert!(bench.gateway.settle().1.is_empty());
    });
}

#[test]
fn a_lowered_budget_voids_what_was_leased_under_the_old() {
    run(with_budget(json!({ "requests": 10 })), async |bench| {
        fund(&bench, 2, 0);
        let _open = bench.connect("db.test", 5).await;
        bench.enforce(with_budget(json!({ "requests": 1 })), false);
        assert!(bench.refused("a.test", &get("a.test", "/")).await.contains("budget_spent"));
        assert_eq!(bench.gateway.settle().1[""].requests, 1);
    });
}

#[test]
fn unused_budget_is_given_back_in_parts_that_fit_a_message() {
    let rule = |number: usize| {
        let paths: Vec<_> =
            (0..2).map(|it| format!("/{number}/{it}{}", "p".repeat(1900))).collect();
        let paths = [paths, vec![format!("/{number}")]].concat();
        json!({ "host": format!("h{number}.test"), "paths": paths, "budget": { "requests": 9 } })
    };
    run(json!({ "allow": (0..100).map(rule).collect::<Vec<_>>() }), async |bench| {
        fund(&bench, 1000, 0);
        bench.daemon.refusal.set(Some(caisson_policy::Reason::UpstreamUnreachable));
        for number in 0..100 {
            let host = format!("h{number}.test");
            bench.refused(&host, &get(&host, &format!("/{number}"))).await;
        }
        let [first, second] = [(); 2].map(|()| bench.gateway.settle().1);
        assert!(first.keys().map(String::len).sum::<usize>() <= 256 << 10);
        assert_eq!(first.len() + second.len(), 100);
    });
}
