//! One owner's calls change nothing of another's, and tell nothing of it.

use caisson_guest_tests::{Daemon, Reply, World, text, until};
use serde_json::{Value, json};

use super::fetched;

/// A call with a key's token.
fn call(daemon: &Daemon, key: &Value, method: &str, route: &str, body: Value) -> Reply {
    let bearer = format!("Bearer {}", text(&key["token"]));
    let body = if body.is_null() { String::new() } else { body.to_string() };
    let headers = [("authorization", &*bearer)];
    daemon.try_send(method, &format!("/v1{route}"), &headers, body.as_bytes()).unwrap()
}

#[test]
fn a_registrys_login_survives_others_policies_and_ends_for_a_revoked_key() {
    let world = World::new();
    let (host, port) = (world.host("index.test"), world.site.port());
    let index = format!("https://{host}");
    caisson_rig::registries::pip(&world.site, &index, &index, "demo");
    world.site.demand("index.test", "Basic YW5uOnI0bmQwbS10MGszbi14OQ==");
    let configure = |password| {
        let login = format!("https://ann:{password}@{host}/simple/");
        world.configure(&format!(
            "'index.test' = '127.0.0.1'\n[registries]\npip = ['{login}', '{index}/']\n"
        ));
    };
    configure("r4nd0m-t0k3n-x9");
    let daemon = world.serve();
    let key = daemon.post("/keys", json!({})).json(201);
    let new = json!({ "policy": { "grants": ["pip"] } });
    let made = call(&daemon, &key, "POST", "/sandboxes", new).json(201);
    let sandbox = daemon.sandbox(text(&made["id"]));
    let page = format!("https://index.test:{port}/simple/demo/");
    assert_eq!(fetched(&sandbox, &page, 1), 1);

    // A question, a policy with another credential, and a process with other settings.
    let other = daemon.post("/keys", json!({})).json(201);
    let own = json!({ "grants": [{ "tool": "pip", "secret": "mine" }] });
    call(&daemon, &other, "POST", "/policy/check", json!({ "policy": own })).json(200);
    call(&daemon, &other, "POST", "/sandboxes", json!({ "policy": own })).problem(
        400,
        "invalid_policy",
        &["mine"],
    );
    configure("an0ther-t0k3n-y7");
    world.cli(&["run", "--grant", "pip", "--", "true"]).ok();
    sandbox.change("suspend");
    assert_eq!(fetched(&sandbox, &page, 1), 1);

    let looping = sandbox.start(&format!(
        "while :; do wget -q -O /dev/null {page} || echo refused; sleep 0.2; done"
    ));
    let before = world.site.requests().len();
    until("the loop's requests", || world.site.requests().len() > before + 1);
    daemon.call("DELETE", &format!("/keys/{}", text(&key["id"])), "").bytes(204);
    assert_eq!(sandbox.info()["state"], "suspended");
    let arrived = world.site.requests().len();
    // The operator can look inside, and that gives it no network.
    sandbox.change("resume");
    assert_eq!(fetched(&sandbox, &page, 1), 0);
    sandbox.await_output(&looping, "refused");
    sandbox.call("PUT", "/policy", r#"{"grants": ["pip"]}"#).problem(409, "conflict", &["revoked"]);
    assert_eq!(world.site.requests().len(), arrived);
}
