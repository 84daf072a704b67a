//! The largest input that each limit on a sandbox and its policy allows, in its costliest spelling.

use std::collections::BTreeMap;

use caisson_guest_tests::{World, text};
use serde_json::{Value, json};

/// `count` entries of `bytes` bytes, each byte of whose values takes six in JSON.
fn costly(count: usize, bytes: usize) -> BTreeMap<String, String> {
    (0..count).map(|n| (format!("V{n:03}"), "\u{1}".repeat(bytes - 4))).collect()
}

#[test]
fn the_largest_policy_secrets_labels_and_variables_work_and_more_changes_nothing() {
    let world = World::new();
    let daemon = world.serve();
    let secret = |n: usize| format!("{n:04}{}", "\"".repeat(8188));
    for n in 0..257 {
        let body = json!({ "value": secret(n), "hosts": ["*.test"] }).to_string();
        daemon.call("PUT", &format!("/secrets/s{n}"), body).bytes(204);
    }
    let policy = |secrets: usize, long_rules: usize| {
        let first = world
            .rule("allowed.test", json!({ "inject": [{ "secret": "s0", "header": "X-Key" }] }));
        let injecting = (1..secrets).map(
            |n| json!({ "host": format!("s{n}.test"), "inject": [{ "secret": format!("s{n}") }] }),
        );
        let long = (0..long_rules).map(|n| json!({ "host": format!("{n:04}.test"), "paths": [format!("/{}", "p".repeat(2047))] }));
        let rules: Vec<Value> = [first].into_iter().chain(injecting).chain(long).collect();
        json!({ "allow": rules })
    };
    // The last rule that fits in 8 MiB, by the daemon's own count of a larger policy.
    let refusal = daemon.post("/sandboxes", json!({ "policy": policy(256, 4100) })).json(400);
    let bytes: usize =
        text(&refusal["detail"]).split(' ').find_map(|word| word.parse().ok()).unwrap();
    let most = 4100
        - (bytes - (8 << 20))
            .div_ceil(policy(0, 2).to_string().len() - policy(0, 1).to_string().len());

    let (env, labels) = (costly(8, 64 << 10), costly(64, 4096));
    let sandbox = daemon.create(json!({ "env": env, "labels": labels, "name": "n".repeat(128) }));
    sandbox.call("PUT", "/policy", policy(256, most).to_string()).json(200);
    for (larger, word) in [(policy(256, most + 1), "8 MiB"), (policy(257, 0), "256")] {
        sandbox.call("PUT", "/policy", larger.to_string()).problem(400, "invalid_policy", &[word]);
    }
    let granted = json!({ "shell": "true", "timeout_seconds": 500,
        "grants": [{ "tool": "pip", "url": "https://files.test/", "packages": (0..200).map(|n| format!("package{n}")).collect::<Vec<_>>() }] });
    sandbox.post("/commands", granted).problem(400, "invalid_policy", &["8 MiB"]);
    for (body, word) in [
        (json!({ "env": { "MORE": "1" } }), "512 KiB"),
        (json!({ "labels": { "more": "1" } }), "64"),
    ] {
        sandbox.post("/fork", body).problem(400, "invalid_request", &[word]);
    }

    let line = format!(
        "wget -q -O /dev/null https://{}/ && printf %s $V007 | wc -c",
        world.host("allowed.test")
    );
    assert_eq!(sandbox.sh(&line).trim(), "65532");
    assert_eq!(world.site.requests()[0].header("x-key"), Some(&*secret(0)));

    // Its export's manifest holds all those variables and labels.
    let snapshot = sandbox.snapshot(json!({ "kind": "disk", "labels": labels }));
    let export = daemon.get(&format!("/snapshots/{}/export", text(&snapshot["id"]))).bytes(200);
    assert_eq!(daemon.call("POST", "/snapshots/import", export).json(201)["labels"], json!(labels));
}
