//! Prunes beside other work, and prunes that are broken off.

use std::time::Duration;

use caisson_lifecycle_tests::{Api, TestHost, pass};
use caisson_model::{DiskKind, PrunedKind};
use serde_json::json;

use super::{build, delete, df, du, everything, part, prune, saved};
use crate::builds::{list, start};

#[test]
fn a_build_and_a_create_that_have_begun_lose_nothing_to_a_prune() {
    let mut host = TestHost::new();
    let machines = host.machines.clone();
    host.run(async |caisson| {
        let api = Api::new(&caisson);
        let pruned_after = async |seconds| {
            pass(seconds).await;
            let pruned = prune(&api, json!({ "images": true })).await;
            Vec::from_iter(pruned.items.into_iter().map(|item| item.name))
        };
        build(&api, "tools", 1).await;
        // A later stage could name any of its owner's images.
        let building = start(&api, "FROM busybox\nRUN echo one\nRUN sleep 100\n").await;
        assert_eq!(pruned_after(50).await, [""; 0]);
        pass(100).await;
        assert_eq!(api.get(&building).await.json(200)["state"], "succeeded");

        // With its boot snapshot made, a create only waits for its machine.
        api.post("/v1/sandboxes", json!({ "name": "job", "image": "tools" })).await.json(201);
        delete(&api, "job").await;
        machines.conditions().start = Duration::from_secs(3);
        let create = api.post("/v1/sandboxes", json!({ "image": "tools" }));
        let (created, pruned) = tokio::join!(create, pruned_after(1));
        created.json(201);
        assert_eq!(pruned, ["app", "3 steps"]);
    });
}

#[test]
fn a_prune_works_on_a_disk_that_is_full_to_the_last_byte() {
    let mut host = TestHost::new();
    let disk = host.disk.clone();
    host.run(async |caisson| {
        let api = Api::new(&caisson);
        saved(&api, "job", 64, json!({})).await;
        delete(&api, "job").await;
        pass(3).await;
        disk.leave_free(0);
        assert_eq!(df(&api).await.free_bytes, 0);
        assert_eq!(prune(&api, everything()).await.bytes >> 20, 64);
        assert!(df(&api).await.free_bytes >> 20 >= 56);
    });
}

#[test]
fn a_prune_that_is_killed_at_any_step_leaves_a_sound_folder_and_the_next_one_finishes() {
    let mut partial = 0;
    for kill_when_gone in [1, 4] {
        let mut host = TestHost::new();
        let (root, disk) = (host.disk.path().to_owned(), host.disk.clone());
        let kept = host.run(async |caisson| {
            let api = Api::new(&caisson);
            saved(&api, "kept", 1, json!({ "name": "kept" })).await;
            delete(&api, "kept").await;
            pass(1).await;
            let kept = disk.layers();
            for (mib, name) in (1..).zip(["a", "b", "c"]) {
                saved(&api, name, 1, json!({})).await;
                delete(&api, name).await;
                build(&api, name, mib).await;
            }
            let count = async || {
                let all = [list(&api, "snapshots").await, list(&api, "images").await];
                all.iter().map(Vec::len).sum::<usize>()
            };
            let before = count().await;
            let (pruner, wanted) = (api.clone(), everything());
            tokio::spawn(async move { pruner.post("/v1/prune", wanted).await });
            while before - count().await < kill_when_gone {}
            kept
        });
        host.run(async |caisson| {
            let api = Api::new(&caisson);
            let rest = prune(&api, everything()).await;
            partial += usize::from(rest.items.iter().any(|item| item.kind == PrunedKind::Trace));
            pass(3).await;
            assert_eq!(disk.layers(), kept);
            let after = df(&api).await;
            assert_eq!((after.bytes, &after.unknown), (du(&root), &vec![]));
            assert_eq!(part(&after.parts, DiskKind::Output).count, 0);
            api.post("/v1/sandboxes", json!({ "snapshot": "kept" })).await.json(201);
        });
    }
    assert!(partial > 0, "no prune was broken off");
}
