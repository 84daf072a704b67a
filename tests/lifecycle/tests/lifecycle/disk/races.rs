//! Prunes beside other work, and prunes that are broken off.

use caisson_lifecycle_tests::{Api, TestHost, pass};
use caisson_model::{DiskKind, PrunedKind};
use serde_json::json;

use super::{build, delete, df, du, everything, part, prune, saved};
use crate::builds::list;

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
