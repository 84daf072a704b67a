//! What a command's result and the trace say.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::net::TcpStream;
use std::os::unix::fs::FileExt;
use std::process::Stdio;

use caisson_guest_tests::{Daemon, Ran, World, items, memory_kib, text, until};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Map, Value, json};

/// The longest argument or variable that Linux passes to a program.
const STRING: usize = (128 << 10) - 1;

#[test]
fn the_largest_command_runs_and_a_larger_one_changes_nothing() {
    let world = World::new();
    let daemon = world.serve();
    let sandbox = daemon.create(json!({}));
    let costly = |count: usize| "\u{1}".repeat(count);
    let variables = |prefix: &str| -> Map<String, Value> {
        (0..4).map(|n| (format!("{prefix}{n}"), costly(STRING - 3).into())).collect()
    };

    // A line of 1 MiB, and the most control characters that fit in 4 MiB.
    for filler in ["x".repeat((1 << 20) - 100), costly(698_000), "é".repeat(65_536)] {
        let line = format!("x='{filler}'; printf %s \"$x\" | wc -c; echo $0 $#; exit 3 #");
        let line = if filler.starts_with('x') {
            line.clone() + &"#".repeat((1 << 20) - line.len())
        } else {
            line
        };
        let ran = sandbox.run(json!({ "shell": line }));
        assert_eq!(
            text(&ran["stdout"]),
            format!("{}\n/bin/sh 0\n", filler.len()),
            "{}",
            ran["stderr"]
        );
        assert!(ran["exit_code"] == 3 && ran["argv"] == json!(["/bin/sh", "-c", line]));
    }
    let counted = json!(["sh", "-c", "echo $# ${#1} ${#A3}", "sh", costly(STRING)]);
    let ran =
        sandbox.run(json!({ "argv": counted, "env": variables("A"), "tool_call_id": costly(256) }));
    assert_eq!(text(&ran["stdout"]), format!("1 {STRING} {}\n", STRING - 3));
    let many = |count| [vec!["sh", "-c", "echo $#", "sh"], vec![""; count]].concat();
    assert_eq!(sandbox.run(json!({ "argv": many(229_000) }))["stdout"], "229000\n");
    let input = costly((16 << 20) / 6 - 100);
    let ran = sandbox.run(json!({ "argv": ["wc", "-c"], "stdin": input }));
    assert_eq!(text(&ran["stdout"]).trim(), input.len().to_string());
    for field in ["cwd", "user"] {
        let refused = sandbox.post("/commands", json!({ "shell": "true", field: costly(4096) }));
        assert_eq!(refused.status, 400);
    }
    let traced = sandbox.trace("");
    let line = traced.iter().find(|event| event["reason"] == "started").unwrap();
    assert!(text(&line["detail"]).ends_with("x…"), "{line}");

    sandbox.change("suspend");
    let before = sandbox.trace("").len();
    for (command, word) in [
        (json!({ "shell": costly(700_000) }), "4 MiB"),
        (json!({ "shell": costly(200_000), "env": variables("A") }), "4 MiB"),
        (json!({ "shell": "x".repeat((1 << 20) + 1) }), "1 MiB"),
        (json!({ "argv": ["echo", "x".repeat(STRING + 1)] }), "argument"),
        (json!({ "shell": "true", "env": { "LONG": "x".repeat(STRING) } }), "LONG"),
        (json!({ "argv": many(240_000) }), "Linux"),
    ] {
        sandbox.post("/commands", command).problem(400, "invalid_request", &[word]);
    }
    assert_eq!((text(&sandbox.info()["state"]), sandbox.trace("").len()), ("suspended", before));
    assert_eq!(sandbox.sh("echo usable"), "usable\n");
}

#[test]
fn a_command_that_leaves_its_cgroup_is_still_frozen_and_killed() {
    let world = World::new();
    let daemon = world.serve();
    let sandbox = daemon.create(json!({}));
    let leave = "echo $$ >/sys/fs/cgroup/cgroup.procs";

    let line = format!("{leave}; (setsid sleep 7001 &); echo up; sleep 45");
    let slow = sandbox.run(json!({ "shell": line, "timeout_seconds": 4 }));
    assert_eq!((&slow["timed_out"], &slow["exit_code"]), (&json!(true), &json!(137)), "{slow}");

    let doomed = sandbox.start(&format!("{leave}; (setsid sleep 7002 &); echo up; sleep 7003"));
    sandbox.await_output(&doomed, "up");
    // A snapshot's files are served by a guest that is never thawed.
    let snapshot = sandbox.snapshot(json!({}));
    let read = |name: &str| {
        let route =
            format!("/snapshots/{}/files?path=/sys/fs/cgroup/strays/{name}", text(&snapshot["id"]));
        String::from_utf8(daemon.get(&route).bytes(200)).unwrap()
    };
    assert_eq!(read("cgroup.events"), "populated 1\nfrozen 1\n");
    assert_eq!(sandbox.sh("cat /sys/fs/cgroup/strays/cgroup.freeze"), "0\n");
    sandbox.post(&format!("{doomed}/signal"), json!({ "signal": "KILL" })).bytes(204);
    assert_eq!(sandbox.wait(&doomed)["signal"], 9);
    until("the descendants to end", || !sandbox.sh("ps -o args").contains("sleep 700"));

    // Root can stop the agent itself. The answer comes long before the guest counts as failed.
    let stop = "cd /sys/fs/cgroup; mkdir x; echo 1 >x/cgroup.procs; sleep 1; echo 1 >x/cgroup.freeze; sleep 999";
    let lost = sandbox.run(json!({ "shell": stop, "timeout_seconds": 8 }));
    assert_eq!((text(&lost["state"]), &lost["timed_out"]), ("lost", &json!(true)), "{lost}");
    assert_eq!(sandbox.info()["state"], "running");
}

#[test]
fn a_result_has_the_last_output_of_children_and_marks_what_it_leaves_out() {
    let world = World::new();
    let daemon = world.serve();
    let sandbox = daemon.create(json!({}));

    let late = "(while kill -0 $$; do :; done 2>&-; /bin/echo FAILED) &";
    assert_eq!(sandbox.sh(late), "FAILED\n");
    assert_eq!(sandbox.sh("sleep 7001 & echo idle"), "idle\n");
    let busy = sandbox.sh("while :; do :; done & echo $!");
    sandbox.sh(&format!("kill {busy}"));

    let denied =
        sandbox.run(json!({ "shell": "for n in $(seq 120); do nc $n.test 80 2>&-; done" }));
    assert_eq!(denied["denials"].as_array().unwrap().len(), 100);
    assert_eq!(denied["denials_truncated"], true);
    assert_eq!(sandbox.run(json!({ "shell": "true" }))["denials_truncated"], false);

    let running = sandbox.start("echo four >&2; echo ok; sleep 7002");
    sandbox.await_output(&running, "ok");
    until("both lengths", || {
        let listed = items(&sandbox.get("/commands").json(200));
        assert_eq!(listed[0]["stdout_bytes"], 7);
        listed.last().is_some_and(|it| it["stdout_bytes"] == 3 && it["stderr_bytes"] == 5)
    });
    sandbox.get("/commands?label=a=b").problem(400, "invalid_request", &["label"]);
    daemon.get("/images?label=a=b").problem(400, "invalid_request", &["label"]);
    for name in ["a", "b", "c"] {
        daemon.post("/keys", json!({ "name": name })).json(201);
    }
    let first = daemon.get("/keys?limit=2").json(200);
    let rest = daemon.get(&format!("/keys?after={}", text(&first["next"]))).json(200);
    assert_eq!((items(&first).len(), items(&rest).len()), (2, 1));
    assert!(rest["items"][0]["name"] == "c" && rest["next"].is_null(), "{rest}");
    sandbox.call("DELETE", "?dry_run=true", "").problem(400, "invalid_request", &["dry_run"]);
    sandbox.get("/stat?path=/%FF").problem(400, "invalid_request", &["UTF-8"]);
}

#[test]
fn input_and_signals_reach_a_command_that_then_ends_also_under_json() {
    let world = World::new();
    let daemon = world.serve();
    let sandbox = daemon.create(json!({}));
    for _ in 0..20 {
        let command = sandbox.start("read x; echo $x");
        sandbox.call("POST", &format!("{command}/stdin?close=true"), "in\n").bytes(204);
        assert_eq!(sandbox.wait(&command)["stdout"], "in\n");
        sandbox.call("POST", &format!("{command}/stdin?close=true"), "").bytes(204);
        sandbox.call("POST", &format!("{command}/stdin"), "late").problem(
            409,
            "conflict",
            &["ended"],
        );
    }

    let exec = |line| world.command(&["exec", "--json", &sandbox.id, "--", "sh", "-c", line]);
    let counted: Value =
        serde_json::from_str(&Ran::of(&mut exec("wc -c"), b"hello\n").ok()).unwrap();
    assert_eq!(text(&counted["stdout"]).trim(), "6");

    let mut trapping = exec("trap 'echo caught; exit 5' TERM; touch /up; sleep 45 & wait");
    let child = trapping.stdin(Stdio::null()).stdout(Stdio::piped()).spawn().unwrap();
    until("the trap", || sandbox.get("/stat?path=/up").status == 200);
    kill_process(Pid::from_child(&child), Signal::TERM).unwrap();
    let ended = child.wait_with_output().unwrap();
    assert_eq!(ended.status.code(), Some(5));
    assert_eq!(serde_json::from_slice::<Value>(&ended.stdout).unwrap()["stdout"], "caught\n");
}

#[test]
fn stored_output_is_whole_or_an_error() {
    let world = World::new();
    world.configure("[limits]\noutput_mib = 1\n");
    let daemon = world.serve();
    let sandbox = daemon.create(json!({}));

    let ran = sandbox.run(json!({ "shell": "seq 20000" }));
    let route = format!("/commands/{}", text(&ran["id"]));
    let path = world.data().join(format!("output/{}/{}.out", sandbox.id, text(&ran["id"])));
    let file = File::options().write(true).open(&path).unwrap();
    let refused = |status, code, word| {
        for part in ["", "/stdout", "/events"] {
            sandbox.get(&format!("{route}{part}")).problem(status, code, &[word]);
        }
    };
    assert_eq!(sandbox.get(&format!("{route}/stdout")).bytes(200), text(&ran["stdout"]).as_bytes());
    file.write_all_at(b"x", 50_000).unwrap();
    refused(422, "corrupt", "altered");
    file.set_len(1000).unwrap();
    refused(422, "corrupt", "cut");
    fs::remove_file(&path).unwrap();
    refused(410, "gone", "missing");

    // This keeps the allowance crowded, so each new command removes all that have ended.
    let large = sandbox.start("head -c 600000 /dev/zero | tr '\\0' x; echo full; sleep 7001");
    sandbox.await_output(&large, "full");
    std::thread::scope(|threads| {
        for _ in 0..8 {
            threads.spawn(|| (0..5).for_each(|_| assert_eq!(sandbox.sh("echo hello"), "hello\n")));
        }
    });
}

/// Asks, and reads only the status.
fn unread(daemon: &Daemon, route: &str, header: &str) -> (TcpStream, u16) {
    let mut stream = TcpStream::connect(daemon.url.trim_start_matches("http://")).unwrap();
    let token = &daemon.token;
    write!(
        stream,
        "GET /v1{route} HTTP/1.1\r\nHost: x\r\n{header}Authorization: Bearer {token}\r\n\r\n"
    )
    .unwrap();
    let mut line = [0; 12];
    stream.read_exact(&mut line).unwrap();
    (stream, str::from_utf8(&line[9..]).unwrap().parse().unwrap())
}

#[test]
fn answers_that_are_never_read_hold_little_memory() {
    let world = World::new();
    let daemon = world.serve();
    let sandbox = daemon.create(json!({}));
    let ran = sandbox.run(json!({ "shell": "head -c 1100000 /dev/zero" }));
    assert!(ran["stdout"] == "\0".repeat(1 << 20) && ran["truncated"] == true);
    let commands = format!("/sandboxes/{}/commands", sandbox.id);
    let route = format!("{commands}/{}", text(&ran["id"]));
    let memory = || memory_kib(daemon.pid().as_raw_pid(), "RssAnon:");

    let (before, mut held) = (memory(), Vec::new());
    let events = format!("{route}/events");
    for (route, header) in [(&route, ""), (&events, ""), (&events, "Last-Event-ID: 1100000:0\r\n")]
    {
        held.extend((0..15).map(|_| unread(&daemon, route, header)));
    }
    assert!(held.iter().all(|(_, status)| *status == 200));
    let grown = memory().saturating_sub(before);
    assert!(grown < 32 << 10, "45 answers of 6 MiB hold {grown} KiB");

    // A list is held whole, so only so many may wait. The kernel takes about 4 MiB of each.
    held.clear();
    for _ in 0..2 {
        sandbox.sh(&format!("#{}", "\u{1}".repeat(690_000)));
    }
    until("a refusal", || {
        held.push(unread(&daemon, &commands, ""));
        assert!(held.len() < 20);
        held.last().unwrap().1 == 429
    });
    assert_eq!(sandbox.sh("echo usable"), "usable\n");
    held.clear();
    until("the memory to be given back", || daemon.get(&commands).status == 200);
}
