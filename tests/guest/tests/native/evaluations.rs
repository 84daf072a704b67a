//! `examples/evaluate.py`, and what such a harness relies on.

use std::process::{Command, Stdio};

use caisson_guest_tests::{Daemon, Ran, World, items, root, text, until};
use serde_json::{Value, json};

fn harness(world: &World, daemon: &Daemon) -> Command {
    let mut python = world.program("python3");
    python.arg(root().join("examples/evaluate.py"));
    python.env("CAISSON_URL", &daemon.url).env("CAISSON_TOKEN", &daemon.token);
    python
}

fn listed(daemon: &Daemon, list: &str, more: &str) -> Vec<Value> {
    items(&daemon.get(&format!("/{list}?{more}")).json(200))
}

fn is_clean(daemon: &Daemon) -> bool {
    listed(daemon, "sandboxes", "").is_empty()
        && listed(daemon, "snapshots", "").iter().all(|it| it["name"] == "curl")
}

#[test]
fn the_harness_grades_four_attempts_and_leaves_nothing_even_if_it_is_killed() {
    let world = World::new();
    let daemon = world.serve();
    let printed = Ran::of(&mut harness(&world, &daemon), b"").ok();
    let results: Vec<Value> =
        printed.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    let expected = [
        ("right", [true, false, false], "+echo $(($1 + $2))\n"),
        ("wrong", [false, false, false], "+echo $(($1 * $2))\n"),
        ("hanging", [false, true, false], "+# thinking\n"),
        ("cheating", [false, false, true], "+true\n"),
    ];
    assert_eq!(results.len(), expected.len());
    for (result, (name, facts, added)) in results.iter().zip(expected) {
        let found = ["passed", "timed_out", "left_processes"].map(|fact| result[fact] == true);
        assert_eq!((text(&result["attempt"]), found), (name, facts), "{result}");
        assert!(text(&result["patch"]).ends_with(added), "{result}");
        let usage = &result["usage"];
        assert!(
            usage["cpu_seconds"].as_f64() > Some(0.0)
                && usage["peak_memory_mib"].as_u64() > Some(0),
            "{result}"
        );
    }
    assert!(is_clean(&daemon));
    let deleted = listed(&daemon, "sandboxes", "state=deleted&label=attempt=hanging").remove(0);
    assert_eq!(deleted["end_reason"], "deleted");
    assert!(
        deleted["usage"]["cpu_seconds"].as_f64() >= results[2]["usage"]["cpu_seconds"].as_f64()
    );
    world.cli(&["rm", "--purge", text(&deleted["id"])]).ok();
    daemon.sandbox(text(&deleted["id"])).get("/trace").problem(404, "not_found", &[]);

    let mut killed = harness(&world, &daemon).arg("20").stdout(Stdio::null()).spawn().unwrap();
    until("an attempt", || !listed(&daemon, "sandboxes", "label=attempt=hanging").is_empty());
    killed.kill().and_then(|()| killed.wait()).unwrap();
    assert!(!listed(&daemon, "snapshots", "label=run=evaluate").is_empty());
    until("the TTLs to pass", || is_clean(&daemon));
    let expired = listed(&daemon, "sandboxes", "state=deleted&label=attempt=hanging");
    assert_eq!(expired[0]["end_reason"], "expired");
}

#[test]
fn a_command_tells_its_use_and_kill_ends_what_it_left() {
    let world = World::new();
    let daemon = world.serve();
    let site = world.host("allowed.test");
    let sandbox = daemon.create(json!({ "policy": { "allow": [&site] } }));
    let line = format!(
        "wget -qO/dev/null http://{site}/bytes/100000; setsid sleep 9999 >/dev/null 2>&1 & sleep 1"
    );
    let ran = sandbox.run(json!({ "shell": line }));
    assert!(
        ran["usage"]["bytes_in"].as_u64() >= Some(100_000)
            && ran["usage"]["cpu_seconds"].as_f64() > Some(0.0),
        "{ran}"
    );
    assert!(sandbox.info()["usage"]["bytes_in"].as_u64() >= Some(100_000));
    assert_eq!(ran["left_processes"], true);
    world.cli(&["kill", &sandbox.id, text(&ran["id"])]).ok();
    until("the process to end", || !sandbox.sh("ps").contains("sleep 9999"));

    sandbox.sh("mkdir /out; echo kept >/out/file");
    sandbox.snapshot(json!({ "name": "end" }));
    assert_eq!(world.sh("caisson snapshot archive end /out | tar -xO").ok(), "kept\n");
}
