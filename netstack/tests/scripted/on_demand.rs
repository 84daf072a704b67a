//! Tokens and signatures that the daemon makes for each request, and secrets that a key may not learn.

use caisson_policy::{DialError, Reason};
use serde_json::{Value, from_value, json};

use crate::bench::{Bench, SECRET, get, message, ok, put, run};
use crate::secrets::{api, trip};

fn enforce(bench: &Bench, policy: Value, secrets: Value, shared: &[&str]) {
    bench.enforce_config(
        json!({ "policy": policy, "tainted": false, "secrets": secrets, "shared": shared }),
    );
}

fn supply(bench: &Bench, secrets: &[&str], headers: Value) {
    let credential = from_value(json!({ "secrets": secrets, "headers": headers })).unwrap();
    drop(bench.daemon.credential.replace(Ok(credential)));
}

/// An answer after which the next request is dialled anew.
fn last(body: &str) -> String {
    ok(body).replacen("\r\n", "\r\nConnection: close\r\n", 1)
}

async fn unsent(bench: &Bench, request: &str) -> String {
    let dials = bench.daemon.dials.borrow().len();
    let mut guest = bench.connect_tls("api.test").await;
    put(&mut guest, request).await;
    let answer = message(&mut guest).await;
    assert_eq!(bench.daemon.dials.borrow().len(), dials);
    answer
}

#[test]
fn each_request_has_the_present_token_and_every_token_is_masked_on_all_the_hosts_rules() {
    run(api(), async |bench| {
        enforce(&bench, api(), json!({ "key": null }), &[]);
        let tokens = ["at-1Zq81x4f9a", "at-2Kk2b7Yy0c", "at-3Hh5d9Ww1e"];
        for (index, path) in ["/v1/x", "/v1/x", "/log"].into_iter().enumerate() {
            supply(&bench, &[tokens[index]], json!([]));
            let echo = last(&tokens[..=index].join(" "));
            let (seen, shown) = trip(&bench, "api.test", &get("api.test", path), echo).await;
            assert_eq!(seen.contains(&format!("Bearer {}\r\n", tokens[index])), path != "/log");
            assert!(shown.ends_with("*************") && !shown.contains("at-"), "{shown}");
        }
        trip(&bench, "other.test", &get("other.test", "/"), last("")).await;
        assert_eq!(bench.daemon.credentials_asked.borrow().len(), 3);
    });
}

#[test]
fn without_a_token_only_the_requests_that_need_it_fail() {
    run(api(), async |bench| {
        enforce(&bench, api(), json!({ "key": null }), &[]);
        let error = DialError { reason: Reason::SecretUnavailable, message: "no `key`".into() };
        drop(bench.daemon.credential.replace(Err(error)));
        let answer = unsent(&bench, &get("api.test", "/v1/x")).await;
        assert!(answer.starts_with("HTTP/1.1 502") && answer.contains("no `key`"), "{answer}");
        trip(&bench, "api.test", &get("api.test", "/log"), last("")).await;
    });
}

#[test]
fn a_token_outlasts_a_new_policy_during_the_dial_but_not_its_secrets_removal() {
    for (secrets, is_sent) in [(json!({ "key": null }), true), (json!({}), false)] {
        run(api(), async |bench| {
            enforce(&bench, api(), json!({ "key": null }), &[]);
            supply(&bench, &[SECRET], json!([]));
            let dialling = bench.daemon.dialling.lock().await;
            let mut guest = bench.connect_tls("api.test").await;
            put(&mut guest, get("api.test", "/v1/x")).await;
            let upstream = bench.daemon.upstream().await;
            enforce(&bench, api(), secrets, &[]);
            drop(dialling);
            let upstream = bench.daemon.server("api.test").accept(upstream).await;
            if is_sent {
                assert!(message(&mut upstream.unwrap()).await.contains(SECRET));
            } else {
                assert!(message(&mut guest).await.contains("`key` is not set"));
            }
        });
    }
}

#[test]
fn the_daemon_signs_what_is_sent_and_sees_a_body_that_is_not_for_s3() {
    for service in ["s3", "sqs"] {
        let inject = json!({ "secret": "key", "sigv4": { "service": service, "region": "r" } });
        let policy = json!({ "allow": [{ "host": "api.test", "inject": [inject] }] });
        run(policy.clone(), async |bench| {
            enforce(&bench, policy, json!({ "key": null }), &[]);
            supply(&bench, &["5ig9a7u3e0c1"], json!([["authorization", "AWS4 5ig9a7u3e0c1"]]));
            let request = "PUT /a?b HTTP/1.1\r\nHost: api.test:443\r\nAuthorization: mine\r\n\
                           X-Amz-Security-Token: mine\r\nContent-Length: 3\r\n\r\nabc";
            let echo = last("5ig9a7u3e0c1").replacen("\r\n", "\r\nEcho: 5ig9a7u3e0c1\r\n", 1);
            let (seen, shown) = trip(&bench, "api.test", request, echo).await;
            assert!(
                seen.contains("AWS4 5ig9a7u3e0c1")
                    && seen.ends_with("abc")
                    && !seen.contains("mine")
            );
            assert!(!shown.contains("5ig9") && shown.ends_with("************"), "{shown}");
            let asked = bench.daemon.credentials_asked.take().pop().unwrap().unsigned.unwrap();
            assert_eq!((&*asked.method, &*asked.uri, asked.names_port), ("PUT", "/a?b", true));
            let body = asked.body.as_deref().zip(asked.digest.map(|it| [it[0], it[1]]));
            assert_eq!(body, (service != "s3").then_some(("abc", [0xba, 0x78])));

            let error = DialError { reason: Reason::SigningRefused, message: "not that".into() };
            drop(bench.daemon.credential.replace(Err(error)));
            assert!(unsent(&bench, request).await.starts_with("HTTP/1.1 403"));
        });
    }
}

#[test]
fn a_guess_at_a_shared_secret_leaves_no_mark_on_its_echo() {
    let policy =
        |secret| json!({ "allow": [{ "host": "api.test", "inject": [{ "secret": secret }] }] });
    for (shared, wanted) in
        [(&[][..], "[*********************]"), (&["key"], "[<Bearer *************]")]
    {
        run(api(), async |bench| {
            enforce(&bench, policy("guess"), json!({ "guess": "<Bearer sk-4f9" }), &[]);
            enforce(&bench, policy("key"), json!({ "key": SECRET }), shared);
            let echo = last(&format!("[<Bearer {SECRET}]"));
            let (_, shown) = trip(&bench, "api.test", &get("api.test", "/"), echo).await;
            assert!(shown.ends_with(wanted), "{shown}");
            if !shared.is_empty() {
                // It would not be masked there.
                enforce(&bench, policy("own"), json!({ "own": "sk-0wn9Zq81x" }), &[]);
                assert!(unsent(&bench, &get("api.test", "/")).await.contains("a shared one"));
            }
        });
    }
}
