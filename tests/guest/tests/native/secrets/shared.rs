//! One secret of the operator's, which keys use and cannot learn.

use caisson_guest_tests::{Daemon, Reply, World, items, text};
use serde_json::{Value, json};

use super::{assert_answer, curl};

const VALUE: &str = "sk-team-4f9aZq81xKk2";

struct Key<'a>(&'a Daemon, String);

impl Key<'_> {
    fn call(&self, method: &str, route: &str, body: Value) -> Reply {
        let (path, body) = (format!("/v1{route}"), body.to_string());
        let body = if method == "GET" { "" } else { &body };
        self.0.try_send(method, &path, &[("authorization", &self.1)], body.as_bytes()).unwrap()
    }

    fn create(&self, rules: Value) -> Reply {
        self.call("POST", "/sandboxes", json!({ "policy": { "allow": rules } }))
    }
}

#[test]
fn two_keys_use_one_secret_and_cannot_learn_it_and_unsharing_binds_their_sandboxes() {
    let world = World::new();
    let port = world.site.port();
    let entries = ["team", "theirs"].map(|it| format!("'{it}.test' = '127.0.0.1:{port}'\n"));
    world.configure(&entries.concat());
    let daemon = world.serve();
    let [ann, bob, eve] = ["ann", "bob", "eve"].map(|name| {
        let mut new = json!({ "name": name });
        new["ceiling"] = json!({ "hosts": ["team.test", "theirs.test"] });
        Key(&daemon, format!("Bearer {}", text(&daemon.post("/keys", new).json(201)["token"])))
    });
    let mut set = world.command(&["secret", "set", "model", "--host", "team.test", "--env", "V"]);
    set.args(["--key", "ann,bob", "--header", "x-api-key"]).env("V", VALUE);
    caisson_guest_tests::Ran::of(&mut set, b"").ok();

    let rule = |host, inject: Value| world.rule(host, json!({ "inject": [inject] }));
    let right = json!({ "secret": "model", "header": "X-Api-Key" });
    let sandboxes = [&ann, &bob].map(|key| {
        let made = key.create(json!([rule("team.test", right.clone())])).json(201);
        let sandbox = daemon.sandbox(text(&made["id"]));
        sandbox.install("/usr/bin/curl");
        sandbox
    });
    let echo = format!("https://{}/echo", world.host("team.test"));
    for sandbox in &sandboxes {
        let answer = curl(sandbox, &echo);
        assert_answer(&answer, 200, &[&"*".repeat(VALUE.len())]);
        assert_eq!(world.site.requests().pop().unwrap().header("x-api-key"), Some(VALUE));
    }

    let refused =
        |key: &Key, rules, word| key.create(rules).problem(400, "invalid_policy", &[word]);
    refused(&eve, json!([rule("team.test", right.clone())]), "no secret");
    refused(&ann, json!([rule("theirs.test", right.clone())]), "is bound to team.test");
    for other in [
        json!({ "secret": "model", "header": "User-Agent" }),
        json!({ "secret": "model", "header": "X-Api-Key", "format": "x{}" }),
        json!({ "secret": "model", "basic_user": "x" }),
    ] {
        refused(&ann, json!([rule("team.test", other)]), "may only be injected with");
    }
    let guess = json!({ "value": "x-api-key: sk-t", "hosts": ["team.test"] });
    ann.call("PUT", "/secrets/guess", guess).bytes(204);
    let both = json!({ "inject": [right, { "secret": "guess", "header": "X-Guess" }] });
    refused(&ann, json!([world.rule("team.test", both)]), "gets a shared secret");
    let listed = items(&bob.call("GET", "/secrets", Value::Null).json(200));
    assert_eq!((listed.len(), listed[0]["sharing"]["keys"].as_array().unwrap().len()), (1, 1));
    assert!(!json!(listed).to_string().contains(VALUE));
    assert!(items(&eve.call("GET", "/secrets", Value::Null).json(200)).is_empty());
    let mine = json!({ "value": "v", "hosts": ["team.test"], "keys": ["*"] });
    bob.call("PUT", "/secrets/mine", mine).problem(403, "forbidden", &["operator"]);
    bob.call("DELETE", "/secrets/model", json!({})).problem(404, "not_found", &[]);
    let client =
        json!({ "token_url": "https://files.test/", "client_id": "a", "client_secret": "b" });
    let beyond = json!({ "oauth2": client, "hosts": ["theirs.test"] });
    bob.call("PUT", "/secrets/mine", beyond).problem(
        403,
        "forbidden",
        &["token service", "ceiling"],
    );

    world.cli(&["secret", "share", "model", "--key", "bob", "--header", "x-api-key"]).ok();
    assert_answer(&curl(&sandboxes[0], &echo), 502, &["`model`", "secret_unavailable"]);
    assert_answer(&curl(&sandboxes[1], &echo), 200, &[]);
    world.cli(&["secret", "unshare", "model"]).ok();
    assert_answer(&curl(&sandboxes[1], &echo), 502, &["`model`"]);
    assert_eq!(world.site.requests().len(), 3);
}
