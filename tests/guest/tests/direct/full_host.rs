//! Guests that want more of the host's disk or memory than there is.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use caisson_guest_tests::{Daemon, Mount, Ran, World, binary, text, until};
use serde_json::json;

const MIB: u64 = 1 << 20;

#[test]
fn a_guest_that_fills_the_disk_waits_while_the_others_work_and_can_be_deleted() {
    const RESERVE_MIB: u64 = 12;
    let world = World::new();
    world.configure(&format!("[limits]\nfree_disk_mib = {RESERVE_MIB}\n"));
    let _disk = Mount::tmpfs(&world.data());
    let daemon = world.serve();
    let space = || rustix::fs::statvfs(world.data()).unwrap();
    let free_mib = || space().f_bavail * space().f_frsize / MIB;
    let host = world.host("allowed.test");
    let (writer, other) =
        (daemon.create(json!({})), daemon.create(json!({ "policy": { "allow": [host] } })));
    let size = (space().f_blocks - space().f_bfree) * space().f_frsize + 56 * MIB;
    let size = size.max(10 * RESERVE_MIB * MIB);
    let mut resize = Command::new("mount");
    Ran::of(resize.arg(format!("-oremount,size={size}")).arg(world.data()), b"").ok();
    let before = free_mib();

    let writing = writer.start("while cat /bin/busybox >>/large && sync; do echo written; done");
    until("the writer to reach its share", || free_mib() <= 2 * RESERVE_MIB);
    writer.post("/snapshots", json!({})).problem(507, "disk_full", &[]);
    let line = format!("cp /bin/busybox /copy && sync && wget -q -O- http://{host}/");
    assert_eq!(other.sh(&line).trim(), "hello from allowed.test");
    assert_eq!(daemon.create(json!({})).sh("echo new"), "new\n");
    assert_eq!(writer.get(&writing).json(200)["state"], "running");
    assert!(free_mib() >= RESERVE_MIB, "{} MiB are free", free_mib());

    writer.delete();
    until("its space to come back", || free_mib() + RESERVE_MIB >= before);
    assert_eq!(other.change("suspend"), "suspended");
}

/// A cgroup with a limit on its memory, as a container has.
struct Container(PathBuf);

impl Container {
    fn new(mib: u64) -> Self {
        let root = Path::new("/sys/fs/cgroup");
        fs::write(root.join("cgroup.subtree_control"), "+memory").unwrap();
        let container = Self(root.join(format!("caisson-test-{}", std::process::id())));
        fs::create_dir(&container.0).unwrap();
        fs::write(container.0.join("memory.max"), (mib * MIB).to_string()).unwrap();
        container
    }
}

impl Drop for Container {
    fn drop(&mut self) {
        let mut remove = Command::new("find");
        Ran::of(remove.arg(&self.0).args(["-depth", "-type", "d", "-delete"]), b"");
    }
}

#[test]
fn guests_that_outgrow_the_hosts_memory_are_suspended_and_none_is_killed() {
    const LIMIT_MIB: u64 = 256;
    const GUEST_MIB: u64 = 96;
    let (container, world) = (Container::new(LIMIT_MIB), World::new());
    world.configure("[limits]\nmemory_mib = 2048\n");
    let mut enter = world.program("sh");
    enter
        .args(["-c", r#"echo $$ >"$0/cgroup.procs" && exec "$@""#])
        .arg(&container.0)
        .arg(binary());
    let daemon = Daemon::spawn(&world, &mut enter);
    daemon.await_health();
    let sandboxes = [(); 3].map(|()| daemon.create(json!({ "snapshot": "curl" })));
    let line = format!(
        "read go; head -c 1048576 /bin/busybox >/one; \
         for n in $(seq {GUEST_MIB}); do cat /one; done >/dev/shm/large; wc -c </dev/shm/large"
    );
    let commands = sandboxes.each_ref().map(|sandbox| sandbox.start(&line));
    for (sandbox, command) in sandboxes.iter().zip(&commands) {
        sandbox.call("POST", &format!("{command}/stdin"), "\n").bytes(204);
    }
    for (sandbox, command) in sandboxes.iter().zip(&commands) {
        let ended = sandbox.wait(command);
        assert_eq!(text(&ended["stdout"]).trim(), (GUEST_MIB * MIB).to_string(), "{ended:#}");
    }

    let events = fs::read_to_string(container.0.join("memory.events")).unwrap();
    assert!(events.contains("oom_kill 0\n"), "{events}");
    let mut trace = sandboxes.iter().flat_map(|sandbox| sandbox.trace(""));
    assert!(trace.any(|event| event["detail"] == "the host was short of memory"));
    for sandbox in &sandboxes {
        assert_eq!(
            sandbox.sh("tail -c 1048576 /dev/shm/large | cmp - /one && echo same"),
            "same\n"
        );
    }
    daemon.stop();
}
