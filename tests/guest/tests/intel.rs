//! One data folder on three of Intel's processors in turn. `tests/guest/run` gives each test its
//! machine, with the folder on `/disk`.

#![allow(clippy::unwrap_used)]

use std::fs;

use caisson_guest_tests::{Daemon, Ran, Sandbox, World, text};
use serde_json::json;

const SECRET: &str = "sk-live-7d41c09be2a6f358";
/// A process that has a word in its memory alone, and says it when asked.
const KEEPER: &str = "word=$(head -c 9 /dev/urandom | base64); cd /dev/shm; mkfifo word; echo ready; \
                      while :; do echo $word >word; sleep 1; done";

fn start_keeper(sandbox: &Sandbox) -> String {
    let command = sandbox.start(KEEPER);
    sandbox.await_output(&command, "ready");
    word(sandbox)
}

fn word(sandbox: &Sandbox) -> String {
    let word = sandbox.sh("timeout 60 head -n 1 /dev/shm/word");
    assert_eq!(word.len(), 13, "{word:?}");
    word
}

fn has(sandbox: &Sandbox, flag: &str) -> bool {
    sandbox.cpu_flags().contains(&flag.into())
}

/// Checks which host this is, and that `caisson run` fetches a page there with an injected secret.
fn world_on(model: u32, kernel: &str) -> World {
    let processor = fs::read_to_string("/proc/cpuinfo").unwrap();
    assert!(
        processor.contains("GenuineIntel") && processor.contains(&format!("model\t\t: {model}\n"))
    );
    assert!(fs::read_to_string("/proc/sys/kernel/osrelease").unwrap().starts_with(kernel));

    let world = World::empty();
    fs::create_dir_all("/disk/data").unwrap();
    std::os::unix::fs::symlink("/disk/data", world.data()).unwrap();
    let mut set = world.command(&["secret", "set", "key", "--host", "allowed.test"]);
    Ran::of(&mut set, SECRET.as_bytes()).ok();
    let port = world.site.port();
    let rule = format!("host = 'allowed.test'\nports = [{port}]\ninject = [{{ secret = 'key' }}]");
    world.write("policy.toml", format!("[[allow]]\n{rule}\n"));
    let url = format!("https://{}/", world.host("allowed.test"));
    let run = ["run", "--accel", "kvm", "--policy", "policy.toml", "--", "wget", "-qO-", &url];
    assert_eq!(world.cli(&run).ok(), "hello from allowed.test\n");
    let seen = world.site.requests().remove(0);
    assert_eq!(seen.header("authorization"), Some(&*format!("Bearer {SECRET}")));
    world
}

/// Takes a process through a suspend, a fork and a rollback, and gives its sandbox.
fn process_survives(daemon: &Daemon) -> Sandbox<'_> {
    let sandbox = daemon.create(json!({}));
    let kept = start_keeper(&sandbox);
    let snapshot = sandbox.snapshot(json!({}));
    assert_eq!(sandbox.change("suspend"), "suspended");
    assert_eq!(word(&sandbox), kept);
    let fork = sandbox.fork(json!({})).remove(0);
    assert_eq!(word(&fork), kept);
    fork.delete();
    sandbox.sh("rm /dev/shm/word");
    sandbox.post("/rollback", json!({ "snapshot": snapshot["id"] })).json(200);
    assert_eq!(word(&sandbox), kept);
    sandbox
}

fn the_v3_snapshot_restores(daemon: &Daemon) {
    let sandbox = daemon.create(json!({ "snapshot": "v3" }));
    assert_eq!(word(&sandbox), fs::read_to_string("/disk/word").unwrap());
    assert!(has(&sandbox, "avx2") && !has(&sandbox, "avx512f"));
    sandbox.delete();
}

#[test]
fn first_on_skylake() {
    let world = world_on(85, "6.1.");
    let daemon = world.serve();
    let sandbox = process_survives(&daemon);
    assert!(has(&sandbox, "avx512f"));
    sandbox.sh("echo from-skylake >/file");
    fs::write("/disk/sandbox", &sandbox.id).unwrap();
    daemon.stop();

    world.set_cpu_model("x86-64-v3");
    let daemon = world.serve();
    let sandbox = daemon.create(json!({}));
    fs::write("/disk/word", start_keeper(&sandbox)).unwrap();
    sandbox.snapshot(json!({ "name": "v3" }));
    sandbox.delete();
    daemon.stop();
}

#[test]
fn then_on_haswell() {
    let world = world_on(60, "6.1.");
    let daemon = world.serve();
    process_survives(&daemon).delete();
    the_v3_snapshot_restores(&daemon);

    let stranded = daemon.sandbox(&fs::read_to_string("/disk/sandbox").unwrap());
    stranded.post("/resume", json!({})).problem(409, "incompatible", &["avx512f", "disk_only"]);
    let booted = stranded.post("/resume", json!({ "disk_only": true })).json(200);
    assert_eq!(text(&booted["state"]), "running");
    assert_eq!(stranded.sh("cat /file"), "from-skylake\n");
    stranded.delete();
    daemon.stop();

    world.set_cpu_model("x86-64-v4");
    world.cli(&["run", "--", "true"]).refused(125, &["cpu_model", "avx512f"]);
}

#[test]
fn last_on_tiger_lake() {
    let world = world_on(140, "6.12.");
    let daemon = world.serve();
    process_survives(&daemon).delete();
    the_v3_snapshot_restores(&daemon);
    daemon.stop();
}
