//! What the daemon dials for a sandbox, and the policies that it refuses.

use caisson_guest_tests::{World, text};
use caisson_rig::Server;
use serde_json::{Value, json};

#[test]
fn a_key_reaches_only_the_listed_ports_and_no_rule_is_accepted_that_restricts_nothing() {
    let world = World::new();
    let port = world.site.port();
    world.configure(&format!("'ported.test' = '127.0.0.1:{port}'"));
    let daemon = world.serve();
    let key = daemon.post("/keys", json!({})).json(201);
    let bearer = format!("Bearer {}", text(&key["token"]));
    let policy = json!({ "allow": [world.host("allowed.test"), world.host("ported.test")] });
    let body = json!({ "policy": policy }).to_string();
    let created =
        daemon.try_send("POST", "/v1/sandboxes", &[("authorization", &bearer)], body.as_bytes());
    let keyed = daemon.sandbox(text(&created.unwrap().json(201)["id"]));
    let operators = daemon.create(json!({ "policy": policy }));

    for (sandbox, name, arrives) in [
        (&keyed, "allowed.test", false),
        (&keyed, "ported.test", true),
        (&operators, "allowed.test", true),
    ] {
        let before = world.site.requests().len();
        let said = sandbox.sh(&format!("wget -qO- http://{name}:{port}/ 2>&1; true"));
        assert_eq!(world.site.requests().len() - before, usize::from(arrives), "{name}: {said}");
    }
    let reasons: Vec<Value> =
        keyed.trace("verdict=deny").iter().map(|event| event["reason"].clone()).collect();
    assert_eq!(reasons, ["port_not_allowed"]);

    let page = json!({ "host": "page.good.test", "taints": true });
    let put = |policy: Value| operators.call("PUT", "/policy", policy.to_string());
    put(json!({ "allow": ["*.good.test", page] })).problem(
        400,
        "invalid_policy",
        &["before allow[0]"],
    );
    put(json!({ "allow": [page, "*.good.test"] })).json(200);
}

#[test]
fn a_guests_plain_http_passes_squid_and_its_tcp_does_not() {
    let (world, proxy) = (World::new(), Server::squid("me", "secret"));
    let config = std::fs::read_to_string(world.path("config.toml")).unwrap();
    let through = format!("[upstream]\nproxy = 'http://me:secret@127.0.0.1:{}'", proxy.port());
    world.write("config.toml", config.replace("[upstream]", &through));
    let (http, tcp) = (world.host("allowed.test"), world.host("other.test"));
    let policy = world
        .write("policy.toml", format!("allow = ['{http}', {{ host = '{tcp}', mode = 'tcp' }}]"));
    let script = format!("wget -qO- http://{http}/bytes/500000 | wc -c; ! wget -qO- http://{tcp}/");
    let run = ["run", "--policy", policy.to_str().unwrap(), "--", "sh", "-c", &script];
    assert_eq!(world.cli(&run).ok(), "500000\n");
    let seen = world.site.requests();
    assert!(seen.len() == 1 && seen[0].header("via").unwrap().contains("squid"), "{seen:?}");
}
