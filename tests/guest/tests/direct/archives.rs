//! Exports, imports, and layers that are damaged or do not fit.

use std::fs;
use std::os::unix::fs::{FileExt, PermissionsExt};

use caisson_guest_tests::{World, items, text};
use serde_json::json;

fn replace(bytes: &[u8], old: &str, new: &str) -> Vec<u8> {
    let at = memchr::memmem::find(bytes, old.as_bytes()).unwrap();
    [&bytes[..at], new.as_bytes(), &bytes[at + old.len()..]].concat()
}

/// The archive with another name and size in the header of its first layer.
fn forge(archive: &[u8], name: &str, size: Option<u64>) -> Vec<u8> {
    let at = memchr::memmem::find(archive, b"disk/0\0").unwrap();
    let mut header = tar::Header::from_byte_slice(&archive[at..at + 512]).clone();
    header.as_old_mut().name[..name.len()].copy_from_slice(name.as_bytes());
    size.iter().for_each(|&size| header.set_size(size));
    header.set_cksum();
    [&archive[..at], header.as_bytes(), &archive[at + 512..]].concat()
}

#[test]
fn an_export_restores_in_another_data_folder_and_a_damaged_one_changes_nothing() {
    let (here, there) = (World::new(), World::new());
    fs::remove_file(there.data().join("authority.pem")).unwrap();
    let (from, to) = (here.serve(), there.serve());
    let sandbox = from.create(json!({ "snapshot": "curl" }));
    sandbox.sh("echo carried >/dev/shm/memory; sleep 9999 &");
    sandbox.snapshot(json!({ "name": "moving" }));
    let archive = from.get("/snapshots/moving/export").bytes(200);

    let mut flipped = archive.clone();
    flipped[20_000] ^= 1;
    let head = &archive[..20_000];
    let (layers, snapshots) = (there.files("layers"), to.get("/snapshots").json(200));
    for (damaged, words) in [
        (archive[..1_000_000].to_vec(), "truncated"),
        (flipped, "altered"),
        (replace(head, r#""version":1"#, r#""version":2"#), "upgrade caisson"),
        (replace(head, r#""tainted":false"#, r#""tainted":true "#), "altered"),
        (forge(head, "../../escape", None), "../../escape"),
        (forge(head, "disk/0", Some(1 << 50)), "size"),
        (vec![b'x'; 2000], "not a snapshot"),
    ] {
        to.call("POST", "/snapshots/import", damaged).problem(422, "corrupt", &[words]);
    }
    assert_eq!(
        (there.files("layers"), to.get("/snapshots").json(200)),
        (layers.clone(), snapshots)
    );

    let imported = to.call("POST", "/snapshots/import", &archive).json(201);
    let policy = json!({ "allow": [there.host("allowed.test")] });
    let moved = to.create(json!({ "snapshot": imported["id"], "policy": policy }));
    let said = moved.sh(&format!(
        "cat /dev/shm/memory; pidof sleep >/dev/null && curl -sSf {}/",
        there.site.origin("allowed.test")
    ));
    assert_eq!(said.trim(), "carried\nhello from allowed.test");
    moved.delete();

    let new = there.files("layers").into_iter().find(|layer| !layers.contains(layer)).unwrap();
    let path = there.data().join("layers").join(&new);
    fs::set_permissions(&path, fs::Permissions::from_mode(0o600)).unwrap();
    let file = fs::File::options().write(true).open(&path).unwrap();
    let length = file.metadata().unwrap().len();
    file.write_all_at(b"damage", length / 2).unwrap();
    let restore = || to.post("/sandboxes", json!({ "snapshot": imported["id"] }));
    restore().problem(422, "corrupt", &[&new, "altered"]);
    file.set_len(length / 2).unwrap();
    restore().problem(422, "corrupt", &[&new, "truncated"]);
    assert!(items(&to.get("/sandboxes").json(200)).is_empty() && there.vmms().is_empty());
    to.call("DELETE", &format!("/snapshots/{}", text(&imported["id"])), "").bytes(204);
    assert_eq!(there.files("layers"), layers);
}

#[test]
fn a_full_disk_fails_the_snapshot_and_the_next_one_is_still_complete() {
    let world = World::new();
    let used: u64 = world
        .files("layers")
        .iter()
        .map(|layer| world.data().join("layers").join(layer).metadata().unwrap().len())
        .sum();
    world.configure(&format!("[limits]\ndisk_mib = {}\n", (used >> 20) + 16));
    let daemon = world.serve();
    let sandbox = daemon.create(json!({}));
    let sum = sandbox.sh("tr '\\0' x </dev/zero | head -c 1048576 >/one; for i in $(seq 18); do cat /one; done >/dev/shm/x; head -c 999 /dev/urandom >>/dev/shm/x; tail -c 9999 /dev/shm/x | md5sum");
    let layers = world.files("layers");
    sandbox.post("/snapshots", json!({})).problem(507, "disk_full", &["limits.disk_mib"]);
    sandbox.post("/suspend", json!({})).problem(507, "disk_full", &["limits.disk_mib"]);
    assert_eq!(
        (text(&sandbox.info()["state"]), sandbox.sh("echo alive").as_str()),
        ("running", "alive\n")
    );
    caisson_guest_tests::until("the half-written layers to go", || world.files("layers") == layers);

    daemon.call("DELETE", "/snapshots/curl", "").bytes(204);
    let restored = daemon.create(json!({ "snapshot": sandbox.snapshot(json!({}))["id"] }));
    assert_eq!(restored.sh("tail -c 9999 /dev/shm/x | md5sum"), sum);
}
