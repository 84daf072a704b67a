//! What a host can do to a daemon: end its emulator, or give it a folder on the network.

use std::fs;

use caisson_guest_tests::{Daemon, Ran, World, binary, eventually, text, until};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::json;

fn qemu_of(daemon: &Daemon) -> Option<Pid> {
    let parent = format!("\nPPid:\t{}\n", daemon.pid().as_raw_pid());
    fs::read_dir("/proc").unwrap().flatten().find_map(|entry| {
        let status = fs::read_to_string(entry.path().join("status")).ok()?;
        (status.starts_with("Name:\tqemu") && status.contains(&parent)).then_some(())?;
        Pid::from_raw(entry.file_name().to_str()?.parse().ok()?)
    })
}

#[test]
fn an_emulated_host_that_is_killed_is_replaced_and_healthz_says_so() {
    let world = World::new();
    let daemon = Daemon::spawn(&world, &mut world.command(&["--accel", "emulated"]));
    daemon.await_health();
    let health = || daemon.try_send("GET", "/healthz", &[], b"").unwrap();
    let metrics = || {
        let bearer = format!("Bearer {}", daemon.token);
        let reply = daemon.try_send("GET", "/metrics", &[("authorization", &bearer)], b"");
        String::from_utf8(reply.unwrap().bytes(200)).unwrap()
    };
    let (running, suspended) = (daemon.create(json!({})), daemon.create(json!({})));
    suspended.sh("echo kept >/dev/shm/note");
    suspended.change("suspend");

    kill_process(qemu_of(&daemon).unwrap(), Signal::KILL).unwrap();
    until("the running sandbox to fail", || running.info()["state"] == "failed");
    // The next machine is stopped as it boots, so that it cannot be ready too soon.
    let next = eventually("another QEMU", || {
        daemon.log().contains("starting another").then(|| qemu_of(&daemon)).flatten()
    });
    kill_process(next, Signal::STOP).unwrap();
    health().problem(503, "unavailable", &["emulated host"]);
    kill_process(next, Signal::CONT).unwrap();

    assert_eq!(suspended.sh("cat /dev/shm/note"), "kept\n");
    assert_eq!(daemon.create(json!({})).sh("echo new"), "new\n");
    assert_eq!(text(&health().json(200)["accel"]), "emulated");
    let metrics = metrics();
    for line in ["\ncaisson_emulated 1\n", "\ncaisson_emulated_restarts_total 1\n"] {
        assert!(metrics.contains(line), "{metrics}");
    }
}

/// No kernel that the tests have can mount NFS, so strace changes what `statfs` answers.
#[test]
fn a_data_folder_on_the_network_is_refused_by_name_and_is_not_made() {
    let world = World::empty();
    let list_on = |kind: u64| {
        let bytes = format!("{:016x}", kind.swap_bytes());
        let mut strace = world.program("strace");
        strace.args(["-f", "-o", "/dev/null", "-e", "trace=statfs", "-e"]);
        strace.arg(format!("inject=statfs:poke_exit=@arg2={bytes}"));
        Ran::of(strace.arg(binary()).args(["image", "ls"]), b"")
    };
    for (kind, name) in [(0x6969, "NFS"), (0xfe53_4d42, "SMB")] {
        list_on(kind).refused(1, &[name, "local disk", "--data-dir"]);
        assert!(!world.data().exists());
    }
    let ext4 = 0xef53;
    list_on(ext4).ok();
}

#[test]
fn the_emulated_host_dates_a_verdict_after_the_start_of_its_command() {
    let world = World::new();
    let daemon = Daemon::spawn(&world, &mut world.command(&["--accel", "emulated"]));
    daemon.await_health();
    let sandbox = daemon.create(json!({}));
    // A verdict from a clock that is behind would be moved up to that start, and no further.
    let command = sandbox.run(json!({ "shell": "sleep 0.5; wget -q http://denied.test/" }));
    let denial = sandbox.trace("verdict=deny").remove(0);
    assert!(text(&command["started_at"]) < text(&denial["time"]), "{command:#} {denial:#}");
}

#[test]
fn a_command_straight_after_serve_waits_for_the_daemon() {
    let line = r#""$0" serve --listen 127.0.0.1:0 & trap "kill $!; wait" EXIT; caisson ls --json"#;
    let listed: serde_json::Value = serde_json::from_str(&World::empty().sh(line).ok()).unwrap();
    assert_eq!(listed["items"], json!([]));
}
