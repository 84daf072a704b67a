//! What a prune removes, and what it leaves.

use std::fs::{self, File};

use caisson_lifecycle_tests::{Api, TestHost, pass};
use caisson_model::{DiskKind, HostDisk, Pruned, PrunedKind};
use futures_util::{StreamExt, stream};
use serde_json::{Value, json};

use super::{build, delete, df, download, everything, part, prune, saved};
use crate::builds::{key, last_build, list};

/// The databases' files do not shrink.
fn stored(disk: &HostDisk) -> u64 {
    disk.bytes - part(&disk.parts, DiskKind::Database).bytes
}

fn names(pruned: &Pruned, kind: PrunedKind) -> Vec<&str> {
    pruned.items.iter().filter(|item| item.kind == kind).map(|item| &*item.name).collect()
}

#[test]
fn by_default_only_caches_go_and_a_dry_run_and_df_foretell_it_to_the_byte() {
    let mut host = TestHost::new();
    let root = host.disk.path().to_owned();
    host.run(async |caisson| {
        let api = Api::new(&caisson);
        let key = key(&api).await;
        build(&key, "app", 2).await;
        build(&key, "app", 3).await;
        saved(&api, "job", 1, json!({})).await;
        delete(&api, "job").await;
        let (idle, busy) = (download(&root, 'a'), download(&root, 'b'));
        let pulling = File::open(&busy).unwrap();
        pulling.lock().unwrap();
        fs::write(root.join("blobs/notes"), "mine").unwrap();
        let upload = stream::iter([Ok("for a build".into())]).boxed();
        caisson.uploads().put("waiting", upload).await.unwrap();
        pass(3).await;

        let before = df(&api).await;
        let planned = prune(&api, json!({ "dry_run": true })).await;
        assert_eq!(stored(&df(&api).await), stored(&before));
        let pruned = prune(&api, json!({})).await;
        assert_eq!(pruned.items, planned.items);
        let went =
            pruned.items.iter().map(|item| (item.kind, item.key.is_some(), item.bytes >> 20));
        let expected = [(PrunedKind::BuildCache, true, 2), (PrunedKind::Downloads, false, 1)];
        assert_eq!(went.collect::<Vec<_>>(), expected);
        assert_eq!(stored(&before) - stored(&df(&api).await), pruned.bytes);
        let foretold = [DiskKind::BuildCache, DiskKind::Downloads]
            .map(|kind| part(&before.parts, kind).reclaimable_bytes);
        assert_eq!(foretold.iter().sum::<u64>(), pruned.bytes);

        assert!(!idle.exists() && busy.exists() && root.join("blobs/notes").exists());
        assert!(caisson.uploads().get("waiting").await.unwrap().is_some());
        assert_eq!(list(&api, "snapshots").await.len(), 1);
        api.get("/v1/sandboxes/job/trace").await.json(200);
        key.post("/v1/sandboxes", json!({ "image": "app" })).await.json(201);
        assert_eq!(prune(&api, json!({})).await.items, []);
        build(&key, "app", 3).await;
        assert_eq!(last_build(&key).await, (0, true));
    });
}

#[test]
fn on_request_what_nothing_uses_goes_and_what_is_named_shared_or_in_use_stays() {
    let mut host = TestHost::new();
    host.run(async |caisson| {
        let api = Api::new(&caisson);
        for (mib, image) in
            (1..).zip(["unused", "running", "shared", "in-a-snapshot", "in-a-stray"])
        {
            build(&api, image, mib).await;
        }
        api.call("PATCH", "/v1/images/shared", r#"{"shared": true}"#).await.json(200);
        api.post("/v1/sandboxes", json!({ "image": "running" })).await.json(201);
        let mut strays = Vec::new();
        for (image, snapshot) in
            [("in-a-snapshot", json!({ "name": "a" })), ("in-a-stray", json!({}))]
        {
            api.post("/v1/sandboxes", json!({ "name": "job", "image": image })).await.json(201);
            let taken = api.post("/v1/sandboxes/job/snapshots", snapshot).await.json(201);
            strays = vec![taken["id"].as_str().unwrap().to_owned()];
            delete(&api, "job").await;
        }
        strays.push(saved(&api, "stray", 2, json!({})).await);
        saved(&api, "timed", 1, json!({ "ttl_seconds": 3600 })).await;
        let parent = saved(&api, "parent", 1, json!({})).await;
        api.post("/v1/sandboxes", json!({ "snapshot": parent })).await.json(201);
        saved(&api, "live", 1, json!({})).await;
        api.post("/v1/sandboxes/live/snapshots", json!({})).await.json(201);
        for sandbox in ["stray", "timed", "parent"] {
            delete(&api, sandbox).await;
        }
        api.post("/v1/volumes", json!({ "name": "data", "size_mib": 16 })).await.json(201);
        pass(3).await;

        prune(&api, json!({})).await;
        let before = df(&api).await;
        for (option, kind) in [
            ("images", DiskKind::Images),
            ("snapshots", DiskKind::Snapshots),
            ("traces", DiskKind::Output),
        ] {
            let planned = prune(&api, json!({ "dry_run": true, option: true })).await;
            assert!(planned.bytes > 0, "{option}");
            assert_eq!(planned.bytes, part(&before.parts, kind).reclaimable_bytes, "{option}");
        }
        let pruned = prune(&api, everything()).await;
        assert_eq!(names(&pruned, PrunedKind::Image), ["in-a-stray", "unused"]);
        assert_eq!(names(&pruned, PrunedKind::Snapshot), strays);
        assert_eq!(stored(&before) - stored(&df(&api).await), pruned.bytes);
        assert_eq!(list(&api, "sandboxes?state=deleted").await, [Value::Null; 0]);
        assert_eq!(prune(&api, everything()).await.items, []);

        let kept = list(&api, "snapshots").await;
        assert_eq!((kept.len(), list(&api, "volumes").await.len()), (5, 1));
        let images =
            ["busybox", "running", "shared", "in-a-snapshot"].map(|it| json!({ "image": it }));
        for new in kept.iter().map(|it| json!({ "snapshot": it["id"] })).chain(images) {
            api.post("/v1/sandboxes", new).await.json(201);
        }
    });
}

#[test]
fn only_what_is_old_enough_and_what_was_shown_goes() {
    TestHost::new().run(async |caisson| {
        let api = Api::new(&caisson);
        let mut ids = Vec::new();
        for name in ["old", "renamed", "new"] {
            pass(if name == "new" { 600 } else { 0 }).await;
            build(&api, name, ids.len() as u64 + 1).await;
            ids.push(saved(&api, name, 1, json!({})).await);
            delete(&api, name).await;
        }
        let mut wanted = everything();
        (wanted["dry_run"], wanted["older_than_seconds"]) = (json!(true), json!(300));
        let shown = prune(&api, wanted).await;
        assert_eq!(names(&shown, PrunedKind::Snapshot), ids[..2]);
        assert_eq!(names(&shown, PrunedKind::Image), ["old", "renamed"]);
        assert_eq!(names(&shown, PrunedKind::BuildCache), ["2 steps"]);

        // Since they were shown, a snapshot has got a name, and another image has taken one.
        api.call("PATCH", &format!("/v1/snapshots/{}", ids[1]), r#"{"name": "a"}"#).await.json(200);
        build(&api, "renamed", 9).await;
        let mut wanted = everything();
        wanted["only"] = shown.items.iter().map(|item| json!(item.id)).collect();
        let pruned = prune(&api, wanted).await;
        assert_eq!(names(&pruned, PrunedKind::Snapshot), ids[..1]);
        assert_eq!(names(&pruned, PrunedKind::Image), ["old"]);
        api.get("/v1/sandboxes/new/trace").await.json(200);
        api.get("/v1/sandboxes/old/trace").await.problem(404, "old");
    });
}

#[test]
fn a_boot_snapshot_that_another_release_made_goes_by_default() {
    let mut host = TestHost::new();
    let catalog = host.disk.path().join("caisson.db");
    rusqlite::Connection::open(catalog)
        .unwrap()
        .execute_batch(
            "UPDATE pins SET holder = 'base/older' WHERE holder LIKE 'base/%';
             UPDATE bases SET key = 'base/older'",
        )
        .unwrap();
    host.run(async |caisson| {
        let api = Api::new(&caisson);
        api.post("/v1/sandboxes", json!({ "name": "job" })).await.json(201);
        delete(&api, "job").await;
        let pruned = prune(&api, json!({})).await;
        assert_eq!(names(&pruned, PrunedKind::BootSnapshot), ["busybox, by another release"]);
        assert!(pruned.bytes > 0);
    });
}
