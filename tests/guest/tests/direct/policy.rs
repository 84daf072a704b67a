//! Grants on one command, taint, budgets, the join to tool calls, and learning.

use std::thread::scope;

use caisson_guest_tests::{Sandbox, World, text, until};
use serde_json::{Value, json};

/// `None` if the request arrived, or else why it was denied.
fn denial(sandbox: &Sandbox, url: &str) -> Option<String> {
    let ran = sandbox.run(json!({ "argv": ["wget", "-q", "-O-", url] }));
    assert_eq!(ran["exit_code"] == 0, ran["denials"] == json!([]), "{ran:#}");
    ran["denials"][0]["reason"].as_str().map(String::from)
}

#[test]
fn a_grant_on_one_command_ends_with_it_even_for_a_child_left_behind() {
    let world = World::new();
    let index = format!("http://{}", world.host("allowed.test"));
    caisson_rig::registries::pip(&world.site, &index, &index, "demo");
    world.configure(&format!("[registries]\npip = ['{index}/simple/']\n"));
    let daemon = world.serve();
    let sandbox = daemon.create(json!({}));
    let fetch = "wget -q -O /dev/null ${PIP_INDEX_URL}demo/";
    sandbox.post("/commands", json!({ "shell": fetch, "grants": ["pip"] })).problem(
        400,
        "invalid_request",
        &["timeout_seconds"],
    );

    let line = format!("mkfifo /go; (read x </go; {fetch}; echo $? >/child) & {fetch}");
    let granted = sandbox.run(json!({ "shell": line, "grants": ["pip"], "timeout_seconds": 500, "tool_call_id": "install" }));
    assert_eq!(granted["exit_code"], 0, "{granted:#}");
    let arrived = world.site.requests().len();
    assert_eq!(denial(&sandbox, &format!("{index}/simple/demo/")).unwrap(), "host_not_allowed");
    assert_eq!(sandbox.sh("echo >/go; until [ -s /child ]; do sleep 0.1; done; cat /child"), "1\n");
    assert_eq!(world.site.requests().len(), arrived);
    assert_eq!(sandbox.trace("verdict=deny&tool_call_id=install")[0]["attribution"], "socket");

    // The host's clock ends a grant, even while the guest's stands still.
    let slow = json!({ "shell": "sleep 999", "grants": ["pip"], "timeout_seconds": 8, "background": true });
    let slow = sandbox.post("/commands", slow).json(202);
    sandbox.change("pause");
    until("the grant to end", || {
        sandbox
            .trace("")
            .iter()
            .any(|event| event["reason"] == "grants_closed" && event["command_id"] == slow["id"])
    });
}

#[test]
fn taint_and_spent_budget_survive_every_way_of_going_back() {
    let world = World::new();
    let [open, page, metered] =
        ["allowed.test", "files.test", "other.test"].map(|name| world.host(name));
    let policy = json!({ "allow": [
        open,
        world.rule("files.test", json!({ "taints": true, "when_tainted": "keep" })),
        world.rule("other.test", json!({ "when_tainted": "keep", "budget": { "requests": 2 } })),
    ] });
    let [open, page, metered] = [open, page, metered].map(|host| format!("http://{host}/"));
    let still_bound = |sandbox: &Sandbox, after: &str| {
        assert_eq!(sandbox.info()["tainted"], true, "after {after}");
        let verdicts = [&open, &metered, &page].map(|url| denial(sandbox, url));
        assert_eq!(
            verdicts,
            [Some("tainted".into()), Some("budget_spent".into()), None],
            "after {after}"
        );
    };

    let daemon = world.serve();
    let sandbox = daemon.create(json!({ "policy": policy }));
    sandbox.snapshot(json!({ "name": "clean" }));
    let stream = sandbox.start(&format!("wget -O- {open}events/2"));
    sandbox.await_output(&stream, "data:");
    assert_eq!(
        [&open, &metered, &metered, &page].map(|url| denial(&sandbox, url)),
        [None, None, None, None]
    );
    assert_eq!(sandbox.wait(&stream)["state"], "exited", "taint closes what no longer qualifies");
    still_bound(&sandbox, "the response");
    still_bound(&sandbox.fork(json!({}))[0], "a fork");
    sandbox.post("/rollback", json!({ "snapshot": "clean" })).json(200);
    still_bound(&sandbox, "a rollback");
    sandbox.call("PUT", "/policy", "{}").json(200);
    sandbox.call("PUT", "/policy", policy.to_string()).json(200);
    still_bound(&sandbox, "a new policy");
    let export = daemon
        .get(&format!("/snapshots/{}/export", text(&sandbox.snapshot(json!({}))["id"])))
        .bytes(200);
    let imported = daemon.call("POST", "/snapshots/import", export).json(201);
    still_bound(
        &daemon.create(json!({ "snapshot": imported["id"], "policy": policy })),
        "an import",
    );
    daemon.kill();
    let restarted = world.serve();
    still_bound(&restarted.sandbox(&sandbox.id), "a restart");
    assert_eq!(world.site.requests_to("other.test").len(), 2);

    let by_call = restarted.create(json!({ "policy": policy }));
    assert_eq!(denial(&by_call, &open), None);
    by_call.post("/taint", json!({ "reason": "read a ticket" })).json(200);
    assert_eq!(denial(&by_call, &open).unwrap(), "tainted");
}

#[test]
fn ten_commands_at_once_each_get_their_own_denials() {
    let world = World::new();
    let daemon = world.serve();
    let host = world.host("allowed.test");
    let rule = world.rule("allowed.test", json!({ "paths": ["/ok"] }));
    let sandbox = daemon.create(json!({ "policy": { "allow": [rule] } }));
    let run = |n: usize| {
        let line = format!(
            "touch /tmp/{n}; until set -- /tmp/*; [ $# = 10 ]; do sleep 0.5; done; \
             wget -q http://name{n}.test/; wget -q http://{host}/path{n}; \
             touch /mnt/{n}; until set -- /mnt/*; [ $# = 10 ]; do sleep 0.5; done"
        );
        sandbox.run(json!({ "shell": line, "tool_call_id": format!("call_{n}") }))
    };
    let results: Vec<Value> = scope(|threads| {
        let running: Vec<_> = (0..10).map(|n| threads.spawn(move || run(n))).collect();
        running.into_iter().map(|thread| thread.join().unwrap()).collect()
    });
    for (n, result) in results.iter().enumerate() {
        let denials = result["denials"].as_array().unwrap();
        let what =
            |denial: &Value| denial["path"].as_str().unwrap_or(text(&denial["host"])).to_owned();
        let mut denied: Vec<_> = denials.iter().map(what).collect();
        denied.dedup();
        assert_eq!(denied, [format!("name{n}.test"), format!("/path{n}")], "{result:#}");
        assert!(denials.iter().all(|denial| denial["tool_call_id"] == format!("call_{n}")
            && denial["attribution"] == "socket"));
    }
}

#[test]
fn a_learned_policy_lets_the_task_run_again_and_nothing_more() {
    let world = World::new();
    let daemon = world.serve();
    let host = world.host("allowed.test");
    let task = format!(
        "wget -q -O- http://{host}/v1/models && wget -q -O- --post-data x http://{host}/v1/chat && ! wget -q http://denied.test/"
    );
    let recorded = daemon.create(json!({ "policy": { "allow": [host] } }));
    let line = format!(
        "{task}; printf 'GET /\\033[2J HTTP/1.1\\r\\n\\r\\n' | nc {}",
        host.replace(':', " ")
    );
    recorded.run(json!({ "shell": line, "tool_call_id": "call_\u{1b}[31m" }));
    recorded.delete();

    let timeline = world.cli(&["trace", &recorded.id]).ok();
    assert!(
        timeline.contains(&format!("allow POST http://{host}/v1/chat  200"))
            && !timeline.contains('\u{1b}'),
        "{timeline}"
    );
    let learned = world.cli(&["policy", "learn", &recorded.id]).ok();
    assert!(
        learned.lines().any(|line| line.starts_with('#') && line.contains("denied.test")),
        "{learned}"
    );
    world.write("learned.toml", learned);
    world.cli(&["policy", "check", "learned.toml"]).ok();
    let explained =
        world.cli(&["policy", "explain", "learned.toml", &format!("http://{host}/v1/admin")]);
    assert!(
        explained.status == 1 && explained.stdout.contains("path_not_allowed"),
        "{explained:?}"
    );

    let again = daemon.sandbox(world.cli(&["create", "--policy", "learned.toml"]).ok().trim());
    again.sh(&task);
    assert_eq!(denial(&again, &format!("http://{host}/v1/admin")).unwrap(), "path_not_allowed");
}
