//! One account for a sandbox and all that descends from it.

use caisson_guest_tests::{World, items};
use serde_json::json;

use super::fetched;

#[test]
fn forks_and_creates_from_a_snapshot_spend_one_budget_between_them() {
    let world = World::new();
    let daemon = world.serve();
    let host = world.host("allowed.test");
    let url = format!("http://{host}/");
    let policy = |requests: u64| json!({ "allow": [host], "budget": { "requests": requests } });
    let from_snapshot = |requests| json!({ "snapshot": "unspent", "policy": policy(requests) });

    let parent = daemon.create(json!({ "policy": policy(24) }));
    parent.snapshot(json!({ "name": "unspent" }));
    // A command that still runs holds a slice of three, and has used one. The others get that back.
    let holding = parent.start(&format!("wget -q -O /dev/null {url}; echo held; sleep 999"));
    parent.await_output(&holding, "held");
    let fork = parent.fork(json!({})).remove(0);
    assert_eq!(fetched(&fork, &url, 2), 2);
    parent.await_output(
        &parent.start(&format!("wget -q -O /dev/null {url}; echo held; sleep 999")),
        "held",
    );
    let created = daemon.create(from_snapshot(24));
    assert_eq!(fetched(&created, &url, 21), 20);
    assert_eq!([&parent, &fork].map(|sandbox| fetched(sandbox, &url, 1)), [0, 0]);
    assert_eq!(world.site.requests().len(), 24);
    for sandbox in items(&daemon.get("/sandboxes").json(200)) {
        assert_eq!(sandbox["spent"]["requests"], 24, "{sandbox:#}");
    }

    // Nor does another process have more, which shares only the data folder.
    world.write("policy.json", policy(24).to_string());
    let run = ["run", "--snapshot", "unspent", "--policy", "policy.json", "--", "wget", &url];
    let ran = world.cli(&run);
    assert!(ran.status == 1 && ran.stderr.contains("budget_spent"), "{ran:?}");

    // A caller can give more: a higher limit, another limit, or the same one to itself.
    fork.call("PUT", "/policy", policy(25).to_string()).json(200);
    assert_eq!(fetched(&fork, &url, 2), 1);
    assert_eq!(parent.info()["spent"]["requests"], 24);
    assert_eq!(fetched(&daemon.create(from_snapshot(2)), &url, 3), 2);
    let mut apart = from_snapshot(24);
    apart["own_budget"] = true.into();
    assert_eq!(fetched(&daemon.create(apart), &url, 1), 1);
}
