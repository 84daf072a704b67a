//! Prunes beside other work, and prunes that are broken off.

use std::time::Duration;

use caisson_lifecycle_tests::{Api, TestHost, pass};
use caisson_model::{DiskKind, PrunedKind};
use serde_json::json;
use tokio::time::sleep;

use super::{build, delete, df, du, everything, part, prune, saved};
use crate::builds::{list, post};

/// Prunes all that it can, again and again, until `work` ends.
async fn while_pruning<T>(api: &Api, pause: Duration, work: impl Future<Output = T>) -> T {
    let pruning = async {
        loop {
            sleep(pause).await;
            prune(api, everything()).await;
        }
    };
    tokio::select! {
        done = work => done,
        never = pruning => never,
    }
}

#[test]
fn a_build_and_a_create_that_have_begun_lose_nothing_to_a_prune() {
    let mut host = TestHost::new();
    let machines = host.machines.clone();
    host.run(async |caisson| {
        let (api, pause) = (Api::new(&caisson), Duration::from_secs(1));
        build(&api, "tools", 1).await;
        // It gets to the image only after several prunes.
        let dockerfile = "FROM busybox AS a\nRUN sleep 6\nCOPY file /\n\
                          FROM tools\nRUN sleep 4\nCOPY --from=a /file /\n";
        while_pruning(&api, pause, post(&api, json!({}), dockerfile, "")).await.json(201);

        build(&api, "fresh", 2).await;
        machines.conditions().start = Duration::from_secs(3);
        let create = api.post("/v1/sandboxes", json!({ "name": "job", "image": "fresh" }));
        while_pruning(&api, pause, create).await.json(201);
        api.post("/v1/sandboxes/job/snapshots", json!({ "whole": true })).await.json(201);
        assert!(list(&api, "images").await.iter().any(|image| image["name"] == "fresh"));
    });
}

#[test]
fn a_prune_that_is_killed_at_any_step_leaves_a_sound_folder_and_the_next_one_finishes() {
    let mut partial = 0;
    for kill_when_gone in 1..=4 {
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
