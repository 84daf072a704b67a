//! Commands and files.

use caisson_guest_tests::{World, items, text, until};
use serde_json::json;

#[test]
fn a_command_keeps_its_bytes_its_status_and_its_children() {
    let world = World::new();
    let daemon = world.serve();
    let sandbox = daemon.create(json!({ "env": { "A": "sandbox", "B": "sandbox" } }));

    let line = "echo $A $B $(id -un) $PWD $(cat); echo oops >&2; exit 7";
    let ran = sandbox.run(json!({ "shell": line, "env": { "B": "own" }, "user": "user", "cwd": "/tmp", "stdin": "in" }));
    assert_eq!(
        [&ran["stdout"], &ran["stderr"], &ran["state"]],
        ["sandbox own user /tmp in\n", "oops\n", "exited"]
    );
    assert_eq!(ran["exit_code"], 7);
    assert_eq!(sandbox.run(json!({ "argv": ["no-such-program"] }))["exit_code"], 127);

    // Every byte value, in and out, past the size at which the text is cut.
    let bytes: Vec<u8> = (0..3_000_000_u32).map(|n| (n % 257).to_le_bytes()[0]).collect();
    let cat = sandbox.start("cat");
    sandbox.call("POST", &format!("{cat}/stdin?close=true"), &bytes).bytes(204);
    let ended = sandbox.wait(&cat);
    assert!(ended["truncated"] == true && text(&ended["stdout"]).len() <= 1 << 20);
    assert!(sandbox.get(&format!("{cat}/stdout?offset=5")).bytes(200) == bytes[5..]);

    let talk = sandbox.start("echo one; read x; echo two");
    sandbox.await_output(&talk, "one");
    sandbox.call("POST", &format!("{talk}/stdin"), "\n").bytes(204);
    let route = format!("/sandboxes/{}{talk}/events", sandbox.id);
    let events =
        daemon.try_call("GET", &route, &[("last-event-id", "4:0")], b"").unwrap().bytes(200);
    let events = String::from_utf8(events).unwrap();
    let (output, exit) = events.split_once("event: exit").unwrap();
    assert!(output.contains(r#""data":"two\n""#) && !output.contains("one"), "{events}");
    assert!(exit.contains(r#""exit_code":0"#), "{events}");

    // A child that keeps the pipes does not hold the command up, and lives on.
    assert_eq!(sandbox.sh("sleep 7001 & echo done"), "done\n");
    let sleeping = |seconds: &str| {
        sandbox.sh("ps -o args").lines().any(|line| line == format!("sleep {seconds}"))
    };
    until("the child to run", || sleeping("7001"));

    let slow =
        sandbox.run(json!({ "shell": "setsid sleep 7002 & sleep 7003", "timeout_seconds": 2 }));
    assert_eq!((&slow["timed_out"], &slow["exit_code"]), (&json!(true), &json!(137)));
    let doomed = sandbox.start("setsid sleep 7004 & echo up; wait");
    sandbox.await_output(&doomed, "up");
    sandbox.post(&format!("{doomed}/signal"), json!({ "signal": "KILL" })).bytes(204);
    assert_eq!(sandbox.wait(&doomed)["signal"], 9);
    until("the descendants to end", || !["7002", "7003", "7004"].into_iter().any(sleeping));
    until("the orphans to be reaped", || !sandbox.sh("ps -o stat").contains('Z'));

    let unseen = sandbox.start("sleep 7005");
    sandbox.delete();
    let lost = sandbox.get(&unseen).json(200);
    assert_eq!((&lost["state"], &lost["exit_code"]), (&json!("lost"), &json!(null)));
    assert_eq!(sandbox.get(&format!("{talk}/stdout")).bytes(200), b"one\ntwo\n");
}

#[test]
fn running_out_of_memory_processes_or_disk_ends_the_command_and_not_the_sandbox() {
    let world = World::new();
    let daemon = world.serve();
    let sandbox = daemon.create(json!({ "memory_mib": 128, "disk_mib": 128 }));
    for (line, flag) in [
        ("dd if=/dev/zero of=/dev/null bs=100M count=1", "oom_killed"),
        // A limit of its own is reached in seconds, and the guest's only in minutes.
        (
            "echo 20 >/sys/fs/cgroup$(cut -d: -f3 /proc/self/cgroup)/pids.max; while :; do sleep 999 & done",
            "out_of_processes",
        ),
        ("fallocate -l 90M /a; dd if=/dev/zero of=/b bs=1M", "disk_full"),
    ] {
        let ran = sandbox.run(json!({ "shell": line }));
        assert!(ran[flag] == true && ran["exit_code"] != 0, "{ran:#}");
        assert_eq!(sandbox.sh("echo usable"), "usable\n");
    }
    sandbox.call("PUT", "/files?path=/c", vec![1; 8 << 20]).problem(507, "disk_full", &["space"]);
}

#[test]
fn files_go_in_and_out_and_a_server_in_the_guest_is_reached_without_the_callers_token() {
    let world = World::new();
    let daemon = world.serve();
    let sandbox = daemon.create(json!({}));
    let bytes: Vec<u8> = (0..=255).cycle().take(700_001).collect();
    sandbox.call("PUT", "/files?path=/new/a%20b%26c", &bytes).bytes(204);
    assert!(sandbox.get("/files?path=/new/a%20b%26c").bytes(200) == bytes);
    let listed = items(&sandbox.get("/dir?path=/new").json(200));
    assert_eq!(
        (listed.len(), &listed[0]["name"], &listed[0]["size"]),
        (1, &json!("a b&c"), &json!(700_001))
    );
    sandbox
        .call("PUT", "/archive?path=/copy", sandbox.get("/archive?path=/new").bytes(200))
        .bytes(204);
    sandbox.sh("diff -r /new /copy");
    sandbox.call("DELETE", "/files?path=/new", "").bytes(204);
    sandbox.get("/files?path=/new/x").problem(404, "not_found", &["/new/x"]);
    sandbox.get("/files?path=/copy").problem(400, "invalid_request", &["/copy"]);
    sandbox.get("/files?path=relative").problem(400, "invalid_request", &["absolute"]);

    sandbox.get("/ports/8080/").problem(502, "upstream_failed", &["8080"]);
    sandbox.call("PUT", "/files?path=/www/cgi-bin/env&mode=755", "#!/bin/sh\necho; env").bytes(204);
    sandbox.sh("httpd -p 8080 -h /www");
    let route = format!("/sandboxes/{}/ports/8080/cgi-bin/env?q=1", sandbox.id);
    let reply = daemon.try_call("GET", &route, &[("x-own", "passed")], b"").unwrap();
    assert_eq!(reply.headers["content-security-policy"], "sandbox");
    let seen = String::from_utf8(reply.bytes(200)).unwrap();
    assert!(
        seen.contains("QUERY_STRING=q=1")
            && seen.contains("=passed")
            && !seen.contains(&daemon.token),
        "{seen}"
    );
    assert!(sandbox.trace("").iter().any(|event| event["reason"] == "port_opened"));
}

#[test]
fn an_exec_rides_out_a_restart_of_the_daemon() {
    use std::io::{BufRead, BufReader, Read, Write};
    use std::process::Stdio;

    let world = World::new();
    let first = world.serve();
    let id = first.create(json!({})).id;
    let mut exec = world.command(&["exec", &id, "--", "sh", "-c", "cat; exit 3"]);
    let mut exec = exec.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let (mut input, mut output) =
        (exec.stdin.take().unwrap(), BufReader::new(exec.stdout.take().unwrap()));
    let mut printed = String::new();
    input.write_all(b"before\n").and_then(|()| output.read_line(&mut printed)).unwrap();
    first.kill();
    input.write_all(b"between\n").unwrap();
    let second = world.serve();
    input.write_all(b"again\n").unwrap();
    (0..2).for_each(|_| drop(output.read_line(&mut printed)));
    second.stop();
    let _third = world.serve();
    input.write_all(b"after\n").unwrap();
    drop(input);
    output.read_to_string(&mut printed).unwrap();
    assert_eq!(
        (&*printed, exec.wait().unwrap().code()),
        ("before\nbetween\nagain\nafter\n", Some(3))
    );
}
