//! Sweeps, floods and soaks: short here, and at full length under `make test-long`.

use std::fs;
use std::process::Command;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use caisson_guest_tests::{Daemon, Ran, World, items, length, memory_kib, text, until};
use serde_json::{Value, json};

fn delete_all(daemon: &Daemon, kind: &str) {
    for item in items(&daemon.get(kind).json(200)).iter().filter(|item| item["name"] != "curl") {
        daemon.call("DELETE", &format!("{kind}/{}", text(&item["id"])), "").bytes(204);
    }
}

#[test]
fn a_daemon_killed_at_any_moment_loses_no_snapshot_and_leaves_nothing() {
    let world = World::new();
    let layers = world.files("layers");
    let mut daemon = world.serve();
    let id = daemon.create(json!({})).id;
    let acknowledged = Mutex::new(Vec::new());
    let mut took = [Duration::ZERO; 4];
    let mut seed = 0x2545_f491_4f6c_dd1d_u64;

    // The first four rounds are not cut short, and show how long each call takes on this machine.
    for (round, call) in (0..4 + length(4, 100)).zip((0..4).cycle()) {
        let mark = format!("round {round}");
        daemon.sandbox(&id).call("PUT", "/files?path=/mark", &mark).bytes(204);
        let (method, route) = match call {
            0 => ("POST", "/sandboxes".into()),
            1 => ("POST", format!("/sandboxes/{id}/snapshots")),
            2 => ("POST", format!("/sandboxes/{id}/fork")),
            _ => ("DELETE", format!("/sandboxes/{}", daemon.create(json!({})).id)),
        };
        let attempt = || {
            let reply = daemon.try_call(method, &route, &[], b"{}");
            let answered = reply.is_some();
            if let (1, Some(reply)) = (call, reply) {
                acknowledged.lock().unwrap().push((reply.json(201)["id"].clone(), mark.clone()));
            }
            answered
        };
        if round < 4 {
            let start = Instant::now();
            attempt();
            took[call] = start.elapsed();
        } else {
            seed = seed
                .wrapping_mul(6_364_136_223_846_793_005)
                .wrapping_add(1_442_695_040_888_963_407);
            let moment = took[call] * u32::try_from(seed >> 54).unwrap() / 600;
            let answered = std::thread::scope(|threads| {
                let attempt = threads.spawn(attempt);
                std::thread::sleep(moment);
                daemon.kill();
                attempt.join().unwrap()
            });
            // A call's time changes with the load. This keeps the kills on both sides of its end.
            took[call] = if answered { took[call] * 2 / 3 } else { took[call] * 3 / 2 };
            daemon = world.serve();
        }

        // Whatever is listed is whole, and whatever runs is listed.
        let listed = items(&daemon.get("/sandboxes").json(200));
        until("strays to end", || world.vmms().len() == listed.len());
        for other in listed
            .iter()
            .filter(|other| other["id"] != id)
            .map(|other| daemon.sandbox(text(&other["id"])))
        {
            other.sh("true");
            other.delete();
        }
    }

    let acknowledged = acknowledged.into_inner().unwrap();
    let listed = items(&daemon.get("/snapshots").json(200));
    println!("{} snapshots were acknowledged, of {} stored", acknowledged.len(), listed.len() - 1);
    assert!(acknowledged.len() >= length(1, 5), "too few kills came after a snapshot's end");
    assert!(acknowledged.iter().all(|(id, _)| listed.iter().any(|snapshot| snapshot["id"] == *id)));
    for snapshot in &listed[1..] {
        let restored = daemon.create(json!({ "snapshot": snapshot["id"] }));
        let mark = restored.sh("cat /mark");
        assert!(
            acknowledged.iter().all(|(id, expected)| snapshot["id"] != *id || mark == *expected)
        );
        restored.delete();
    }
    delete_all(&daemon, "/sandboxes");
    delete_all(&daemon, "/snapshots");
    until("every layer to be collected", || world.files("layers") == layers);
    assert_eq!(world.vmms(), [0; 0]);
    assert_eq!(world.files("run"), ["ballast", "daemon.lock"]);
}

#[test]
fn a_flood_of_denials_is_counted_within_bounds_and_hides_no_other() {
    let requests: u64 = length(5_000, 1_000_000);
    let world = World::new();
    let daemon = world.serve();
    let host = world.host("allowed.test");
    let rule = world.rule("allowed.test", json!({ "paths": ["/ok"] }));
    let sandbox = daemon.create(json!({ "policy": { "allow": [rule] } }));
    // A thousand different paths, over and over, without waiting for answers.
    let request = |path: u64| format!("HEAD /{path} HTTP/1.1\r\nHost: {host}\r\n\r\n");
    sandbox
        .call("PUT", "/files?path=/batch", (0..1000).map(request).collect::<String>())
        .bytes(204);
    sandbox
        .call(
            "PUT",
            "/files?path=/last",
            format!("HEAD /ok HTTP/1.1\r\nHost: {host}\r\nConnection: close\r\n\r\n"),
        )
        .bytes(204);
    let process = daemon.pid().as_raw_pid();
    let before = memory_kib(process, "RssAnon:");

    let line = format!(
        "nc {} -e sh -c 'cat $(yes /batch | head -n {}) /last & cat >/dev/null'; wget -q http://different.test/",
        host.replace(':', " "),
        requests / 1000
    );
    let flood = sandbox.start(&line);
    while sandbox.wait(&flood)["state"] == "running" {}
    let grown = memory_kib(process, "RssAnon:").saturating_sub(before);
    let denials = sandbox.trace("verdict=deny");
    let flooded = denials.iter().filter(|event| event["reason"] == "path_not_allowed");
    let counted: u64 = flooded.map(|event: &Value| event["count"].as_u64().unwrap()).sum();
    println!("{counted} denials made {} events, and the daemon grew by {grown} KiB", denials.len());
    assert_eq!(counted, requests);
    assert!(denials.len() <= 2_010 && grown < 32 << 10);
    assert!(denials.iter().any(|event| event["host"] == "different.test"));
}

#[test]
fn after_many_cycles_descriptors_processes_memory_and_disk_are_back() {
    let world = World::new();
    world.configure("[limits]\nretention_seconds = 0\n");
    let daemon = world.serve();
    // The sandbox that prepared the folder keeps its output for the retention that it had.
    let files = || (world.files("layers"), world.files("output"));
    let (at_first, process) = (files(), daemon.pid().as_raw_pid());
    let descriptors = || fs::read_dir(format!("/proc/{process}/fd")).unwrap().count();
    let cycle = || {
        let sandbox = daemon.create(json!({ "policy": { "allow": [world.host("allowed.test")] } }));
        sandbox.sh(&format!("wget -q -O- http://{}/", world.host("allowed.test")));
        let snapshot = sandbox.snapshot(json!({}));
        sandbox.delete();
        daemon.call("DELETE", &format!("/snapshots/{}", text(&snapshot["id"])), "").bytes(204);
    };
    // The daemon's memory and the data folder's size in KiB, once all that a cycle made is gone.
    let settled = || {
        until("files to be removed", || files() == at_first);
        let used = Ran::of(Command::new("du").arg("-sk").arg(world.data()), b"").ok();
        let disk: u64 = used.split_whitespace().next().unwrap().parse().unwrap();
        (memory_kib(process, "RssAnon:"), disk)
    };
    cycle();
    let ((memory, disk), open) = (settled(), descriptors());
    (0..length(5, 1000)).for_each(|_| cycle());
    until("descriptors to be closed", || descriptors() <= open);
    let after = settled();
    println!("descriptors: {open}, then {}", descriptors());
    println!("KiB of memory and disk: {:?}, then {after:?}", (memory, disk));
    assert_eq!(world.vmms(), [0; 0]);
    assert_eq!(world.files("run"), ["ballast", "daemon.lock"]);
    // SQLite's log grows to 4 MiB before it is reused, and its cache to 2.
    assert!(after.0 < memory + (16 << 10) && after.1 < disk + (6 << 10));
}
