//! Each mistake gets one clear error, and each failure of a guest is contained.

use caisson_guest_tests::{Ran, World, items, text, until};
use serde_json::json;

#[test]
fn a_bad_request_or_start_names_its_cause() {
    let world = World::new();
    let daemon = world.serve();
    let inject =
        json!({ "host": "other.test", "inject": [{ "secret": "key", "header": "X-Key" }] });
    daemon
        .call("PUT", "/secrets/key", r#"{"value": "v4lu3", "hosts": ["allowed.test"]}"#)
        .bytes(204);
    for (body, status, code, words) in [
        (json!({ "imgae": "x" }), 400, "invalid_request", &["imgae", "did you mean `image`"][..]),
        (json!({ "image": "nope" }), 404, "not_found", &["nope", "busybox"]),
        (json!({ "snapshot": "nope" }), 404, "not_found", &["nope"]),
        (json!({ "vcpus": 33 }), 400, "invalid_request", &["vcpus", "1 to 32"]),
        (json!({ "memory_mib": 1 }), 400, "invalid_request", &["memory_mib", "128"]),
        (
            json!({ "memory_mib": 4_000_000_000_u32 }),
            400,
            "invalid_request",
            &["this host's memory"],
        ),
        (json!({ "name": "../x" }), 400, "invalid_request", &["../x"]),
        (
            json!({ "policy": { "allow": [{ "hots": "a.test" }] } }),
            400,
            "invalid_policy",
            &["hots", "`host`"],
        ),
        (json!({ "policy": { "grants": ["pipp"] } }), 400, "invalid_policy", &["pipp", "npm"]),
        (
            json!({ "policy": { "allow": [inject] } }),
            400,
            "invalid_policy",
            &["bound to allowed.test"],
        ),
    ] {
        daemon.post("/sandboxes", body).problem(status, code, words);
    }
    daemon.call("POST", "/sandboxes", "{").problem(400, "invalid_request", &["EOF"]);
    daemon.get("/nowhere").problem(404, "not_found", &["/v1/nowhere"]);
    for headers in [&[][..], &[("authorization", "Bearer wrong")]] {
        daemon.try_send("GET", "/v1/sandboxes", headers, b"").unwrap().problem(
            401,
            "unauthorized",
            &["token"],
        );
    }
    assert!(items(&daemon.get("/sandboxes").json(200)).is_empty() && world.vmms().is_empty());

    let address = daemon.url.trim_start_matches("http://");
    world
        .cli(&["serve", "--listen", address, "--data-dir", "elsewhere"])
        .refused(1, &[address, "--listen"]);
    world.cli(&["serve", "--listen", "127.0.0.1:0"]).refused(1, &["another daemon", "--data-dir"]);
    world.write("policy.toml", "\u{feff}allow = [\r\n  { hots = 'a.test' },\r\n]\r\n");
    world
        .cli(&["run", "--policy", "policy.toml", "--", "true"])
        .refused(125, &["policy.toml:2", "`host`"]);
    world.cli(&["run", "--image", "nope", "--", "true"]).refused(125, &["nope", "busybox"]);
    world.write("typo.toml", "[limits]\nsandbox = 1\n");
    world
        .cli(&["run", "--config", "typo.toml", "--", "true"])
        .refused(125, &["typo.toml:2", "`sandboxes`"]);
    let mut without_qemu = world.command(&["run", "--accel", "emulated", "--", "true"]);
    Ran::of(without_qemu.env("PATH", "/nowhere"), b"").refused(125, &["qemu-system-x86"]);
}

#[test]
fn a_guest_that_panics_reboots_or_stops_answering_fails_with_its_console_and_keeps_its_disk() {
    let world = World::new();
    world.configure("[limits]\nguest_timeout_seconds = 20\n");
    let daemon = world.serve();
    let sandbox = daemon.create(json!({}));
    let sound = sandbox.snapshot(json!({}));
    assert_eq!(world.vmms().len(), 1);
    let failure = || {
        until("the sandbox to fail", || sandbox.info()["state"] == "failed");
        until("its VMM to end", || world.vmms().is_empty());
        text(&sandbox.info()["error"]).to_owned()
    };

    // The pause lets the agent say that the command has started.
    let crash = sandbox.start("echo synced >/note; sync; read go; echo c >/proc/sysrq-trigger");
    sandbox.call("POST", &format!("{crash}/stdin"), "\n");
    assert!(failure().contains("Kernel panic"), "{}", failure());
    assert_eq!(sandbox.wait(&crash)["state"], "lost");
    sandbox.post("/commands", json!({ "shell": "true" })).problem(
        409,
        "sandbox_failed",
        &["Kernel panic"],
    );
    assert_eq!(sandbox.get("/files?path=/note").bytes(200), b"synced\n");
    sandbox.post("/resume", json!({ "disk_only": true })).json(200);
    let reboot = sandbox.start("echo again >>/note; sync; read go; reboot -f");
    sandbox.call("POST", &format!("{reboot}/stdin"), "\n");
    assert!(!failure().contains("Kernel panic"), "{}", failure());
    let saved = sandbox.snapshot(json!({ "kind": "disk" }));
    let copy = daemon.create(json!({ "snapshot": saved["id"] }));
    assert_eq!(copy.sh("cat /note"), "synced\nagain\n");
    copy.delete();

    sandbox.post("/rollback", json!({ "snapshot": sound["id"] })).json(200);
    let unplug = "read go; echo last words >/dev/console; cd /sys/bus/virtio/drivers/vmw_vsock*; \
                  echo virtio* >unbind; sleep 9999";
    let hang = sandbox.start(unplug);
    sandbox.call("POST", &format!("{hang}/stdin"), "\n");
    assert_eq!(sandbox.wait(&hang)["state"], "lost");
    assert!(
        ["did not answer", "last words"].iter().all(|words| failure().contains(words)),
        "{}",
        failure()
    );
}
