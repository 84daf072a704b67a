//! A sandbox's life depends on no request and no daemon.

use std::thread::scope;

use caisson_guest_tests::{World, items, text, until};
use serde_json::json;

#[test]
fn sandboxes_outlive_a_daemon_that_is_killed_or_stopped() {
    let world = World::new();
    let first = world.serve();
    let url = format!("http://{}/", world.host("allowed.test"));
    let sandbox = first
        .create(json!({ "name": "kept", "policy": { "allow": [world.host("allowed.test")] } }));
    let command =
        sandbox.start(&format!("echo one; read x; echo $x; wget -q -O- {url}; read x; echo $x"));
    sandbox.await_output(&command, "one");
    let paused = first.create(json!({ "name": "paused" }));
    paused.change("pause");
    let processes = world.vmms();
    first.kill();

    let second = world.serve();
    let sandbox = second.sandbox("kept");
    sandbox.call("POST", &format!("{command}/stdin"), "two\n").bytes(204);
    sandbox.await_output(&command, "hello");
    assert_eq!(
        (world.vmms(), text(&second.sandbox("paused").info()["state"])),
        (processes, "paused")
    );
    second.stop();
    assert_eq!(world.vmms(), [0; 0]);

    let third = world.serve();
    let sandbox = third.sandbox("kept");
    assert!(
        items(&third.get("/sandboxes").json(200))
            .iter()
            .all(|listed| listed["state"] == "suspended")
    );
    sandbox.call("POST", &format!("{command}/stdin"), "three\n").bytes(204);
    let ended = sandbox.wait(&command);
    assert_eq!(
        text(&ended["stdout"]).split_whitespace().collect::<Vec<_>>().join(" "),
        "one two hello from allowed.test three"
    );
    assert_eq!(third.sandbox("paused").sh("echo awake"), "awake\n");
}

#[test]
fn time_names_keys_and_limits_decide_which_sandboxes_exist() {
    let world = World::new();
    world.configure("[limits]\nsandboxes = 3\nmemory_mib = 1024\nretention_seconds = 1\n");
    // The sandbox that prepared the folder keeps its output for the retention that it had.
    let (daemon, output) = (world.serve(), world.files("output"));
    let keyed = |body: &str| {
        daemon.try_call("POST", "/sandboxes", &[("idempotency-key", "k")], body.as_bytes()).unwrap()
    };
    let body = r#"{"name": "job", "labels": {"run": "a'b; --"}}"#;
    let [one, two] = scope(|threads| {
        [(); 2]
            .map(|()| threads.spawn(|| keyed(body).json(201)))
            .map(|thread| thread.join().unwrap())
    });
    assert_eq!(one, two);
    keyed("{}").problem(409, "conflict", &["Idempotency-Key"]);
    daemon.post("/sandboxes", json!({ "name": "job" })).problem(409, "conflict", &["job"]);
    assert_eq!(items(&daemon.get("/sandboxes?label=run%3Da%27b%3B+--").json(200)), [one]);

    let job = daemon.sandbox("job");
    job.post("/fork", json!({ "count": 2 })).problem(429, "limit_reached", &["limits.memory_mib"]);
    job.post("/fork", json!({ "count": 3 })).problem(429, "limit_reached", &["limits.sandboxes"]);
    assert_eq!((items(&daemon.get("/sandboxes").json(200)).len(), world.vmms().len()), (1, 1));

    job.call("PATCH", "", r#"{"idle_seconds": 1}"#).json(200);
    assert_eq!(job.sh("sleep 3; echo busy is not idle >/note"), "");
    until("the idle sandbox to be suspended", || job.info()["state"] == "suspended");
    assert_eq!(job.sh("cat /note"), "busy is not idle\n");
    job.call("PATCH", "", r#"{"ttl_seconds": 1}"#).json(200);
    until("the sandbox to expire", || job.get("").status == 404);
    until("its trace and output to go", || {
        job.get("/trace").status == 404 && world.files("output") == output
    });
    assert_eq!(world.vmms(), [0; 0]);
}

#[test]
fn calls_that_race_end_in_one_consistent_state() {
    let world = World::new();
    let daemon = world.serve();
    let layers = world.files("layers");
    let sandbox = daemon.create(json!({}));
    sandbox.change("suspend");
    let states = scope(|threads| {
        [(); 3]
            .map(|()| threads.spawn(|| sandbox.change("resume")))
            .map(|thread| thread.join().unwrap())
    });
    assert_eq!((states, world.vmms().len()), (["running"; 3].map(String::from), 1));
    sandbox.delete();

    for head_start in [0, 30, 300] {
        let sandbox = daemon.create(json!({}));
        let forked = scope(|threads| {
            let fork = threads.spawn(|| sandbox.post("/fork", json!({ "count": 2 })));
            std::thread::sleep(std::time::Duration::from_millis(head_start));
            sandbox.delete();
            fork.join().unwrap()
        });
        let left = items(&daemon.get("/sandboxes").json(200));
        assert!(
            [(201, 2), (404, 0), (409, 0)].contains(&(forked.status, left.len())),
            "{forked:?} {left:?}"
        );
        for fork in left.iter().map(|fork| daemon.sandbox(text(&fork["id"]))) {
            fork.sh("true");
            fork.delete();
        }
    }
    until("every layer to be collected", || world.files("layers") == layers);
    assert_eq!(world.vmms(), [0; 0]);
}

#[test]
fn a_pool_serves_each_sandbox_once_and_is_refilled() {
    let world = World::new();
    world.configure("[[pools]]\nsize = 1\n");
    let daemon = world.serve();
    until("the pool to fill", || world.vmms().len() == 1);
    let policy = json!({ "allow": [world.host("allowed.test")] });
    let line = format!(
        "! ls /used && touch /used && hostname && wget -q -O /dev/null http://{}/",
        world.host("allowed.test")
    );
    for _ in 0..3 {
        let sandbox = daemon.create(json!({ "policy": policy }));
        assert_eq!(sandbox.sh(&line).trim(), sandbox.id);
    }
    until("the pool to fill again", || world.vmms().len() == 4);
    daemon.stop();
    assert_eq!(world.vmms(), [0; 0]);
}
