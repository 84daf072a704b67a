//! What masking changes, what it leaves alone, and what its timing tells.

use caisson_policy::Record;
use serde_json::{Map, Value, json};

use crate::bench::{Bench, SECRET, get, message, ok, put, run, until};
use crate::secrets::{api, trip};

fn set_key(bench: &Bench, policy: Value, key: &str) {
    bench.enforce_config(json!({ "policy": policy, "tainted": false, "secrets": { "key": key } }));
}

/// `response` as the guest gets it, on a connection that is not used again.
async fn shown(bench: &Bench, path: &str, response: &str) -> String {
    let closing = response.replacen("\r\n\r\n", "\r\nConnection: close\r\n\r\n", 1);
    trip(bench, "api.test", &get("api.test\r\nTE: trailers", path), closing).await.1
}

/// The masked bytes of the last record, read as the daemon would.
fn masked(records: &[Record]) -> Value {
    json!(records.last())["masked_bytes"].clone()
}

#[test]
fn the_session_that_a_secret_opens_stays_outside() {
    const SESSION: &str = "Set-Cookie: id=session\r\nSet-Cookie2: id=session\r\n\
        X-Auth-Token: session\r\nAuthorization: Bearer session\r\nX-Kept: 1";
    const UPGRADE: &str = "Connection: Upgrade\r\nUpgrade: websocket";
    run(api(), async |bench| {
        let response = format!(
            "HTTP/1.1 200 OK\r\n{SESSION}\r\nTrailer: x-auth-token, x-kept\r\n\
             Transfer-Encoding: chunked\r\n\r\n0\r\nX-Auth-Token: session\r\nX-Kept: 2\r\n\r\n"
        );
        // Nothing is injected for the first path.
        for (path, sessions) in [("/public", 5), ("/v1/x", 0), ("/basic", 0)] {
            let shown = shown(&bench, path, &response).await;
            assert_eq!(shown.matches("session").count(), sessions, "{shown}");
            assert_eq!(shown.matches("X-Kept").count(), 2, "{shown}");
        }
        let request = get(&format!("api.test\r\n{UPGRADE}"), "/v1/ws");
        let switch = format!("HTTP/1.1 101 Switching Protocols\r\n{UPGRADE}\r\n{SESSION}\r\n\r\n");
        let (_, shown) = trip(&bench, "api.test", &request, switch).await;
        assert!(shown.contains("X-Kept") && !shown.contains("session"), "{shown}");
    });
}

#[test]
fn a_secret_that_is_ordinary_text_changes_no_download_and_its_echo_is_masked() {
    run(json!({}), async |bench| {
        set_key(&bench, api(), "password");
        let file = ok("def login(user, password): 'me:password', 'Bearer password'")
            .replace("OK", "OK\r\nContent-Disposition: attachment; filename=password.py");
        let page = ok("<a href='/simple/password-strength/'>").replace("OK", "OK\r\nX-Password: a");
        for download in [file, page] {
            assert_eq!(shown(&bench, "/basic", &download).await, download);
            assert_eq!(masked(&bench.records()), Value::Null);
        }
        let error = |text| ok(text).replace("200 OK", "401 Unauthorized");
        let header = |text| ok("").replace("OK", &format!("OK\r\nX-Echo: {text}"));
        for (echo, expected, count) in [
            (ok("Basic bWU6cGFzc3dvcmQ="), ok("Basic ***************="), 15),
            (ok("got Bearer password."), ok("got Bearer ********."), 8),
            (error("bad key password"), error("bad key ********"), 8),
            (header("password"), header("********"), 8),
        ] {
            assert_eq!(shown(&bench, "/v1/x", &echo).await, expected);
            assert_eq!(masked(&bench.records()), count);
        }
    });
}

#[test]
fn each_mask_is_in_the_trace_even_in_a_flood() {
    run(api(), async |bench| {
        let mut guest = bench.connect_tls("api.test").await;
        put(&mut guest, get("api.test", "/v1/x").repeat(30)).await;
        let mut upstream = bench.upstream_tls("api.test").await;
        for number in 0..30 {
            message(&mut upstream).await;
            put(&mut upstream, ok(if number < 15 { "plain" } else { SECRET })).await;
            message(&mut guest).await;
        }
        let counts = bench.records().into_iter().filter_map(|it| masked(&[it]).as_u64());
        assert_eq!(counts.sum::<u64>(), 15 * SECRET.len() as u64);
    });
}

#[test]
fn what_is_held_back_stops_telling_right_guesses_from_wrong_ones() {
    run(api(), async |bench| {
        let mut guest = bench.connect_tls("api.test").await;
        put(&mut guest, get("api.test", "/v1/mirror")).await;
        let mut upstream = bench.upstream_tls("api.test").await;
        message(&mut upstream).await;
        put(&mut upstream, "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n").await;
        until(&mut guest, "\r\n\r\n").await;
        // The size of the chunk that is passed on at once, for a line and then a guess.
        let mut passed = async |guess: &str| {
            put(&mut upstream, format!("{:x}\r\n>\n{guess}\r\n", guess.len() + 2)).await;
            let size = until(&mut guest, "\r\n").await;
            put(&mut upstream, "2\r\n.\n\r\n").await;
            until(&mut guest, ".\n\r\n").await;
            size
        };
        assert_ne!(passed("sk-X").await, passed("sk-4").await);
        for known in 4..SECRET.len() - 1 {
            let wrong = passed(&format!("{}X", &SECRET[..known])).await;
            assert_eq!(passed(&SECRET[..=known]).await, wrong);
        }
    });
}

#[test]
fn a_secret_stays_masked_after_hundreds_of_replacements() {
    run(api(), async |bench| {
        (0..255).for_each(|number| set_key(&bench, api(), &format!("sk-{number}/Zq81x")));
        assert_eq!(shown(&bench, "/v1/x", &ok(SECRET)).await, ok(&"*".repeat(SECRET.len())));
    });
}

#[test]
fn the_most_and_longest_secrets_on_thousands_of_rules_are_masked() {
    let value = |number: usize| format!("{number:03}{}", "/\"".repeat(4094));
    let secrets: Map<_, _> = (0..256).map(|it| (format!("k{it}"), json!(value(it)))).collect();
    let inject =
        |number: usize| json!([{ "secret": format!("k{}", number % 256), "basic_user": "me" }]);
    let own = (0..256)
        .map(|it| json!({ "host": "api.test", "paths": [format!("/{it}")], "inject": inject(it) }));
    let others = (0..3000).map(|it| json!({ "host": format!("h{it}.test"), "inject": inject(it) }));
    let policy = json!({ "allow": own.chain(others).collect::<Vec<_>>() });
    run(json!({}), async |bench| {
        for _ in 0..2 {
            bench.enforce_config(json!({ "policy": policy, "tainted": false, "secrets": secrets }));
        }
        let echo = format!("<{}|{}>", value(0), value(255));
        let expected = format!("<{0}|{0}>", "*".repeat(value(0).len()));
        assert!(shown(&bench, "/7", &ok(&echo)).await == ok(&expected));
    });
}
