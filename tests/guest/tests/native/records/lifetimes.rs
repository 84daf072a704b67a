//! How long a sandbox, its variables and its trace last.

use std::process::Command;

use caisson_guest_tests::{Daemon, Ran, World, files_holding, items, text, until};
use serde_json::{Value, json};

#[test]
fn variables_and_token_seeds_are_kept_with_the_secrets_and_wiped_with_their_last_holder() {
    const VALUE: &str = "t0k3n-in-a-variable";
    let world = World::new();
    let holding = |needle: &str| files_holding(&world.data(), needle.as_bytes());
    let body = json!({ "name": "job", "env": { "TOKEN": VALUE } }).to_string();
    let daemon = world.serve();
    let create = |daemon: &Daemon| {
        let once = [("idempotency-key", "k")];
        daemon.try_call("POST", "/sandboxes", &once, body.as_bytes()).unwrap().json(201)
    };
    let created = create(&daemon);
    assert_eq!(created["env"]["TOKEN"], VALUE);
    assert_eq!(create(&daemon), created);
    assert_eq!(holding(VALUE), ["secrets.db"]);

    // A seed is stored under the digest of the key that it is for.
    let digest = Ran::of(&mut Command::new("sha256sum"), daemon.token.as_bytes()).ok();
    let digest = &digest[..64];
    let token = |daemon: &Daemon| {
        let key = [("x-api-key", &*daemon.token)];
        daemon.try_send("GET", "/sandboxes/job", &key, b"").unwrap().json(200)["envdAccessToken"]
            .clone()
    };
    let first_token = token(&daemon);
    assert_eq!(holding(digest), ["secrets.db"]);
    daemon.sandbox("job").snapshot(json!({ "name": "saved" }));
    daemon.stop();

    let secrets = world.data().join("secrets.db");
    std::fs::rename(&secrets, world.path("elsewhere")).unwrap();
    world.cli(&["secret", "ls"]).refused(1, &["secrets.db is damaged"]);
    std::fs::rename(world.path("elsewhere"), &secrets).unwrap();

    let daemon = world.serve();
    assert_eq!(token(&daemon), first_token);
    assert_eq!(items(&daemon.get("/sandboxes").json(200))[0]["env"], created["env"]);
    daemon.sandbox("job").delete();
    assert_eq!((holding(VALUE), holding(digest)), (vec!["secrets.db".into()], vec![]));
    let export = daemon.get("/snapshots/saved/export").bytes(200);
    daemon.call("POST", "/snapshots/import", &export).problem(
        409,
        "conflict",
        &["saved", "--name"],
    );
    assert_eq!(
        daemon.call("POST", "/snapshots/import?name=copy", &export).json(201)["name"],
        "copy"
    );
    let copy = daemon.create(json!({ "snapshot": "copy" }));
    for snapshot in ["saved", "copy"] {
        daemon.call("DELETE", &format!("/snapshots/{snapshot}"), "").bytes(204);
    }
    assert_eq!(copy.sh("printf %s $TOKEN | tr a-z A-Z"), VALUE.to_uppercase());
    copy.delete();
    assert_eq!(holding(VALUE), [""; 0]);
    assert_eq!(create(&daemon)["env"], json!({}));
}

#[test]
fn a_fork_gets_a_whole_ttl_null_clears_a_field_and_a_trace_keeps_its_own_retention() {
    let world = World::new();
    world.configure("[limits]\nretention_seconds = 7776000\n");
    let daemon = world.serve();
    let parent = daemon.create(json!({ "name": "job", "ttl_seconds": 86_400, "idle_seconds": 999, "labels": { "a": "1" } }));
    let fork = parent.fork(json!({})).remove(0);
    // A day later, the time of day is the same.
    let second_of_day = |time: &Value| {
        let parts = text(time)[11..23].split(':').map(|part| part.parse::<f64>().unwrap());
        parts.fold(0.0, |sum, part| sum * 60.0 + part)
    };
    let (info, parents) = (fork.info(), parent.info());
    assert!(text(&info["expires_at"]) > text(&parents["expires_at"]), "{info:#} {parents:#}");
    assert!(
        second_of_day(&info["expires_at"]) - second_of_day(&info["created_at"]) < 1.0,
        "{info:#}"
    );

    let patched = parent.call("PATCH", "", r#"{"ttl_seconds": null}"#).json(200);
    let fields = |info: &Value| {
        json!(["expires_at", "idle_seconds", "name", "labels"].map(|name| &info[name]))
    };
    assert_eq!(fields(&patched), json!([null, 999, "job", { "a": "1" }]));
    let patched = parent
        .call("PATCH", "", r#"{"idle_seconds": null, "name": null, "labels": null}"#)
        .json(200);
    assert_eq!(fields(&patched), json!([null, null, null, {}]));

    // Another process keeps nothing, and purges only what is its own.
    fork.delete();
    world.configure("[limits]\nretention_seconds = 0\n");
    let mut run = world.command(&["run", "--", "sh", "-c", "sleep 3; hostname"]);
    let its_sandbox = Ran::of(&mut run, b"").ok();
    let trace = format!("/sandboxes/{}/trace", its_sandbox.trim());
    until("the other's trace to go", || daemon.get(&trace).status == 404);
    assert_eq!(fork.trace("").last().unwrap()["reason"], "deleted");
}
