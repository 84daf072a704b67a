//! Damaged layers under a sandbox that runs.

use std::fs::{self, File};
use std::os::unix::fs::{FileExt, PermissionsExt};
use std::path::{Path, PathBuf};

use caisson_guest_tests::{Sandbox, World, text};
use caisson_layer::{Kind, Layer};
use serde_json::json;

/// The disk's layer and the memory's that `save` adds.
fn added(world: &World, save: impl FnOnce()) -> [PathBuf; 2] {
    let before = world.files("layers");
    save();
    let new = world.files("layers").into_iter().filter(|name| !before.contains(name));
    let mut new: Vec<_> = new.map(|name| world.data().join("layers").join(name)).collect();
    new.sort_by_key(|path| Layer::open(File::open(path).unwrap()).unwrap().kind() == Kind::Memory);
    new.try_into().unwrap()
}

/// Suspends the sandbox, so that the VMM which wakes it is given the new layers.
fn suspend(world: &World, sandbox: &Sandbox) -> [PathBuf; 2] {
    added(world, || assert_eq!(sandbox.change("suspend"), "suspended"))
}

fn writable(layer: &Path) -> File {
    fs::set_permissions(layer, fs::Permissions::from_mode(0o600)).unwrap();
    File::options().write(true).open(layer).unwrap()
}

/// Alters the last place in the layer that holds `word`, and gives its offset.
fn alter(layer: &Path, word: &str) -> u64 {
    let at = memchr::memmem::rfind(&fs::read(layer).unwrap(), word.as_bytes()).unwrap() as u64;
    writable(layer).write_all_at(b"?", at).unwrap();
    at
}

fn name(layer: &Path) -> &str {
    layer.file_name().unwrap().to_str().unwrap()
}

#[test]
fn what_the_vmm_still_has_is_saved_whole() {
    let world = World::new();
    let daemon = world.serve();
    let sandbox = daemon.create(json!({}));
    sandbox.sh("echo on-disk >/file; echo in-memory >/dev/shm/file; sync");
    let is_whole = |sandbox: &Sandbox| {
        let line = "echo 1 >/proc/sys/vm/drop_caches; cat /file /dev/shm/file";
        assert_eq!(sandbox.sh(line), "on-disk\nin-memory\n");
    };

    // Layers of its own save, which it never read.
    let [disk, memory] = added(&world, || drop(sandbox.snapshot(json!({}))));
    alter(&disk, "on-disk");
    writable(&memory).set_len(5000).unwrap();
    let [disk, memory] = suspend(&world, &sandbox);
    is_whole(&sandbox);

    // Layers that it has open, and whose names are gone or lead elsewhere.
    fs::remove_file(memory).unwrap();
    fs::rename(world.write("other", "no layer"), disk).unwrap();
    let fork = sandbox.fork(json!({})).remove(0);
    is_whole(&fork);
    fork.delete();

    // A layer that it copied when it started, and one of which only the header is altered.
    sandbox.change("suspend");
    sandbox.sh("echo recent >/dev/shm/recent; echo recent >/recent");
    let [disk, memory] = suspend(&world, &sandbox);
    sandbox.change("resume");
    alter(&memory, "recent");
    alter(&disk, "CAISLAYR");
    daemon.stop();
    let restarted = world.serve();
    let sandbox = restarted.sandbox(&sandbox.id);
    is_whole(&sandbox);
    assert_eq!(sandbox.sh("cat /dev/shm/recent /recent"), "recent\nrecent\n");
}

#[test]
fn a_sandbox_that_has_lost_pages_is_refused_by_name_and_a_stop_keeps_the_rest() {
    let world = World::new();
    let daemon = world.serve();
    let [by_disk, by_memory] = [(); 2].map(|()| daemon.create(json!({})));
    by_disk.sh("echo on-disk >/file; sync");
    // More than a VMM copies when it starts.
    by_memory.sh("yes in-memory | head -c 65536 >/dev/shm/x; cd /dev/shm; for i in 1 2 3 4 5 6 7; do cat x x >y; mv y x; done");
    let [disk, _] = suspend(&world, &by_disk);
    let [_, memory] = suspend(&world, &by_memory);
    let sleeping = by_memory.start("sleep 9999");
    by_disk.change("resume");
    let at = alter(&disk, "on-disk");
    alter(&memory, "in-memory\nin-memory");

    for (sandbox, layer) in [(&by_disk, &disk), (&by_memory, &memory)] {
        for (route, body) in [
            ("/suspend", json!({})),
            ("/fork", json!({})),
            ("/snapshots", json!({})),
            ("/snapshots", json!({ "whole": true })),
        ] {
            sandbox.post(route, body).problem(422, "corrupt", &[name(layer)]);
        }
        sandbox.sh("echo later >/later");
    }
    daemon.stop();

    let restarted = world.serve();
    let (by_disk, by_memory) = (restarted.sandbox(&by_disk.id), restarted.sandbox(&by_memory.id));
    assert_eq!(by_memory.sh("cat /later; ls /dev/shm"), "later\n");
    let lost = by_memory.wait(&sleeping);
    assert!(lost["state"] == "lost" && text(&lost["error"]).contains(name(&memory)), "{lost}");

    by_disk.post("/resume", json!({})).problem(422, "corrupt", &[name(&disk)]);
    by_disk.post("/snapshots", json!({})).problem(422, "corrupt", &[name(&disk)]);
    writable(&disk).write_all_at(b"o", at).unwrap();
    assert_eq!(by_disk.sh("cat /file /later"), "on-disk\nlater\n");
}
