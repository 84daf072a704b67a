//! What a snapshot, a suspend and an export hold.

use caisson_guest_tests::{Daemon, Sandbox, World, text};
use serde_json::{Value, json};

/// Leaves the guest's kernel no reason of its own to write out what it has cached.
const NO_WRITEBACK: &str =
    "echo 0 >/proc/sys/vm/dirty_writeback_centisecs; mount -o remount,commit=9999 /";

fn write(sandbox: &Sandbox, word: &str) {
    sandbox.call("PUT", &format!("/files?path=/w/{word}"), format!("{word}\n")).bytes(204);
    sandbox.sh(&format!("echo {word} >>/w/edited"));
}

#[track_caller]
fn assert_disk_holds(daemon: &Daemon, snapshot: &Value, word: &str) {
    let booted = daemon.create(json!({ "snapshot": snapshot["id"], "disk_only": true }));
    assert_eq!(
        booted.sh(&format!("cat /w/{word}; tail -1 /w/edited")),
        format!("{word}\n{word}\n")
    );
    booted.delete();
}

#[test]
fn a_saved_disk_holds_all_that_was_written_before() {
    let world = World::new();
    let daemon = world.serve();
    let sandbox = daemon.create(json!({}));
    sandbox.sh(NO_WRITEBACK);
    write(&sandbox, "forked");
    sandbox.fork(json!({}))[0].delete();
    let running = sandbox.snapshot(json!({}));
    assert!(running["disk_bytes"].as_u64().unwrap() > 8192, "{running}");
    assert_disk_holds(&daemon, &running, "forked");

    write(&sandbox, "paused");
    sandbox.change("pause");
    assert_disk_holds(&daemon, &sandbox.snapshot(json!({})), "paused");
    assert_eq!(sandbox.info()["state"], "paused");

    write(&sandbox, "stopped");
    daemon.stop();
    let restarted = world.serve();
    let sandbox = restarted.sandbox(&sandbox.id);
    let events = sandbox.trace("").len();
    assert_disk_holds(&restarted, &sandbox.snapshot(json!({ "kind": "disk" })), "stopped");
    let since: Vec<_> = sandbox.trace("").into_iter().skip(events).collect();
    assert!(since.iter().all(|event| event["reason"] != "resumed"), "{since:?}");
    assert_eq!(sandbox.sh("cat /w/edited"), "forked\npaused\nstopped\n");
}

#[test]
fn an_export_holds_what_its_snapshot_shows_and_nothing_that_was_deleted() {
    let world = World::new();
    let daemon = world.serve();
    let sandbox = daemon.create(json!({}));
    // Each word is made in the guest, so that no command line holds it. Without `discard`, a freed
    // block keeps its bytes.
    sandbox.sh("mount -o remount,nodiscard /; mkdir /w; cd /w
        fill() { awk -v w=$1 'BEGIN { for (n = 0; n < 20000; n++) print toupper(w) \"-DATA\" }'; }
        for word in kept deleted overwritten; do fill $word >$word; done
        touch $(echo former | tr a-z A-Z)-NAME; sync
        fill resident >/dev/shm/resident; sleep 9999 &");
    sandbox.snapshot(json!({}));
    sandbox
        .sh("cd /w; rm deleted *-NAME; dd if=/dev/zero of=overwritten bs=4k count=99 conv=notrunc");

    for kind in ["disk", "full"] {
        let snapshot = sandbox.snapshot(json!({ "kind": kind }));
        let export = daemon.get(&format!("/snapshots/{}/export", text(&snapshot["id"]))).bytes(200);
        let mut archive = tar::Archive::new(&export[..]);
        let (mut disk, mut memory) = (Vec::new(), Vec::new());
        for entry in archive.entries().unwrap().skip(1) {
            let mut entry = entry.unwrap();
            let is_disk = entry.path().unwrap().starts_with("disk");
            std::io::copy(&mut entry, if is_disk { &mut disk } else { &mut memory }).unwrap();
        }
        let count = |bytes: &[u8], word: &str| memchr::memmem::find_iter(bytes, word).count();
        let gone = ["DELETED-DATA", "OVERWRITTEN-DATA", "FORMER-NAME"];
        assert_eq!(gone.map(|word| count(&disk, word)), [0; 3], "on the disk of {kind}");
        assert!(count(&disk, "KEPT-DATA") > 19_000);
        // A page that the kernel has taken again, and only partly written, keeps the rest.
        let left = count(&memory, "DELETED-DATA");
        println!("{left} of 20000 deleted lines are in the memory of {kind}");
        assert!(left < 2000 && (kind == "disk" || count(&memory, "RESIDENT-DATA") > 19_000));

        let imported = daemon.call("POST", "/snapshots/import", export).json(201);
        let copy = daemon.create(json!({ "snapshot": imported["id"] }));
        let seen = copy.sh("ls /w; echo new >/w/new; sync; uniq -c /w/kept; cat /dev/shm/* | wc -l
            pidof sleep | wc -l; dmesg | grep -ci 'error\\|bug:'; true");
        let seen: Vec<_> = seen.split_whitespace().collect();
        let (lines, sleeps) = if kind == "full" { ("20000", "1") } else { ("0", "0") };
        assert_eq!(seen, ["kept", "overwritten", "20000", "KEPT-DATA", lines, sleeps, "0"]);
        copy.delete();
    }
}
