//! A sandbox's life depends on no request and no daemon.

use std::fs::read_dir;

use caisson_guest_tests::{World, eventually, items, text, until};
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
    first.post("/volumes", json!({ "name": "data", "size_mib": 16 })).json(201);
    let volumes = json!([{ "name": "data", "path": "/data" }]);
    let paused = first.create(json!({ "name": "paused", "volumes": volumes }));
    paused.sh("echo awake >/data/file");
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
    assert_eq!(third.sandbox("paused").sh("cat /data/file"), "awake\n");
}

#[test]
fn a_guest_from_a_pool_has_its_sandboxs_name_and_policy() {
    let world = World::new();
    world.configure("[[pools]]\nsize = 1\n");
    let daemon = world.serve();
    until("the pool to fill", || world.vmms().len() == 1);
    let policy = json!({ "allow": [world.host("allowed.test")] });
    let line = format!("hostname && wget -q -O /dev/null http://{}/", world.host("allowed.test"));
    let sandbox = daemon.create(json!({ "policy": policy }));
    assert_eq!(sandbox.sh(&line).trim(), sandbox.hostname());
    daemon.stop();
    assert_eq!(world.vmms(), [0; 0]);
}

#[test]
fn a_prestarted_vmm_is_adopted_once_it_has_a_guest_and_else_ends_with_its_daemon() {
    let world = World::new();
    let waiting = || eventually("a VMM to be started ahead", || world.prestarted_vmms().pop());
    let first = world.serve();
    first.create(json!({})).delete();

    // One that has died is passed over.
    waiting();
    world.kill_prestarted_vmms();
    first.create(json!({})).delete();

    // The daemon has it once its jail is complete, which is before it has threads.
    let prestarted = waiting();
    until("its threads", || read_dir(format!("/proc/{prestarted}/task")).unwrap().count() > 2);
    first.create(json!({ "name": "kept" })).sh("echo mine >/dev/shm/file");
    assert_eq!(world.vmms(), [prestarted]);
    waiting();
    first.kill();
    until("the one that waits to end", || world.prestarted_vmms().is_empty());

    let second = world.serve();
    assert_eq!(second.sandbox("kept").sh("cat /dev/shm/file"), "mine\n");
    assert_eq!(world.vmms(), [prestarted]);
    second.create(json!({}));
    waiting();
    second.stop();
    assert_eq!([world.vmms(), world.prestarted_vmms()], [[0; 0]; 2]);
}
