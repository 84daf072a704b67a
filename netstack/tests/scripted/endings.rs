//! How an HTTP/1 connection goes on, or ends, when one side is done before the other.

use std::time::Duration;

use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::time::{sleep, timeout};

use crate::bench::{get, message, ok, put, rest, run, until, until_idle};
use crate::requests::site;

fn only_get() -> Value {
    json!({ "allow": [{ "host": "a.test", "methods": ["GET"] }] })
}

fn post(fields: &str) -> String {
    format!("POST / HTTP/1.1\r\nHost: a.test\r\n{fields}\r\n\r\n")
}

#[test]
fn a_denied_body_is_read_to_its_end_and_never_taken_for_a_request() {
    let hidden = get("a.test", "/hidden");
    let framings = [
        (format!("Content-Length: {}", hidden.len()), hidden.clone()),
        (
            "Transfer-Encoding: chunked".into(),
            format!("{:x}\r\n{hidden}\r\n0\r\n\r\n", hidden.len()),
        ),
    ];
    run(only_get(), async |bench| {
        let (mut guest, _) = bench.connect("a.test", 80).await;
        for (field, body) in framings {
            put(&mut guest, post(&field)).await;
            assert!(message(&mut guest).await.starts_with("HTTP/1.1 403"));
            put(&mut guest, body).await;
        }
        put(&mut guest, get("a.test", "/next")).await;
        assert_eq!(message(&mut bench.daemon.upstream().await).await, get("a.test", "/next"));
    });
}

#[test]
fn a_denial_closes_the_connection_if_the_body_may_never_come() {
    run(only_get(), async |bench| {
        for field in ["Expect: 100-continue", "Connection: close", "Host: a.test"] {
            let (mut guest, _) = bench.connect("a.test", 80).await;
            put(&mut guest, post(&format!("{field}\r\nContent-Length: 9"))).await;
            let response = timeout(Duration::from_secs(20), rest(&mut guest)).await.unwrap();
            assert!(response.starts_with("HTTP/1.1 4"), "{response}");
            assert!(response.contains("Connection: close"), "{response}");
        }
    });
}

#[test]
fn an_answer_arrives_although_the_upstream_takes_no_more_of_the_body() {
    run(site(), async |bench| {
        let (mut guest, _) = bench.connect("a.test", 80).await;
        put(&mut guest, post("Content-Length: 8") + "half").await;
        let mut upstream = bench.daemon.upstream().await;
        until(&mut upstream, "half").await;
        rustix::net::shutdown(&upstream, rustix::net::Shutdown::Read).unwrap();
        put(&mut guest, "more").await;
        until_idle().await;
        upstream.write_all(b"HTTP/1.1 413 No\r\nContent-Length: 0\r\n\r\n").await.ok();
        assert!(message(&mut guest).await.starts_with("HTTP/1.1 413"));
    });
}

#[test]
fn a_silent_upstream_learns_at_once_that_the_client_has_closed() {
    for start in ["", "HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\nstart"] {
        run(site(), async |bench| {
            let (mut guest, _) = bench.connect("a.test", 80).await;
            put(&mut guest, get("a.test", "/")).await;
            let mut upstream = bench.daemon.upstream().await;
            message(&mut upstream).await;
            put(&mut upstream, start).await;
            until_idle().await;
            drop(guest);
            tokio::time::pause();
            sleep(Duration::from_secs(1)).await;
            assert_eq!(upstream.try_read(&mut [0]).ok(), Some(0));
        });
    }
}

#[test]
fn a_client_that_only_half_closes_gets_its_response() {
    run(site(), async |bench| {
        let (mut guest, _) = bench.connect("a.test", 80).await;
        put(&mut guest, get("a.test", "/")).await;
        guest.shutdown().await.unwrap();
        let mut upstream = bench.daemon.upstream().await;
        message(&mut upstream).await;
        tokio::time::pause();
        sleep(Duration::from_secs(100)).await;
        tokio::time::resume();
        put(&mut upstream, ok("late")).await;
        assert_eq!(rest(&mut guest).await, ok("late"));
    });
}

#[test]
fn the_request_of_a_client_that_does_not_wait_still_arrives() {
    run(site(), async |bench| {
        let dialling = bench.daemon.dialling.lock().await;
        let (mut guest, _) = bench.connect("a.test", 80).await;
        let request = post("Content-Length: 4") + "body";
        put(&mut guest, &request).await;
        drop(guest);
        tokio::time::pause();
        sleep(Duration::from_secs(5)).await;
        tokio::time::resume();
        drop(dialling);
        let mut arrived = vec![0; request.len()];
        bench.daemon.upstream().await.read_exact(&mut arrived).await.unwrap();
        assert_eq!(arrived, request.as_bytes());
    });
}
