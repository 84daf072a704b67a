//! `df`, `prune` and use by key, over several hosts.

use caisson_lifecycle_tests::{LEASE_SECONDS, TestFleet, pass};
use caisson_model::{DiskKind, PrunedKind};
use serde_json::json;

use super::three;
use crate::builds::{key, list};
use crate::disk::{delete, download, du, everything, part, prune, saved, usage};

#[test]
fn any_host_accounts_for_and_prunes_every_folder_and_the_bucket_and_names_a_silent_host() {
    TestFleet::new().run(async |fleet| {
        let [a, b, c] = three(&fleet).await;
        let key = key(&a.api()).await;
        saved(&key, "kept", 1, json!({ "name": "kept" })).await;
        saved(&key, "stray", 4, json!({})).await;
        delete(&key, "stray").await;
        let downloads = [&a, &b, &c].map(|host| download(&host.folder, 'a'));
        pass(5 * LEASE_SECONDS).await;

        let before = usage(&b.api()).await;
        for (disk, host) in before.hosts.iter().zip([&a, &b, &c]) {
            assert_eq!(
                (&disk.host, disk.bytes, &disk.unknown),
                (&host.name, du(&host.folder), &vec![])
            );
        }
        let bucket = before.bucket.unwrap();
        let snapshots = part(&bucket, DiskKind::Snapshots);
        assert_eq!(
            [snapshots.count, snapshots.bytes >> 20, snapshots.reclaimable_bytes >> 20],
            [2, 5, 4]
        );
        let used = &list(&c.api(), "usage").await[1];
        assert_eq!([&used["sandboxes"], &used["running"], &used["snapshots"]], [1, 1, 2]);

        c.set(|faults| faults.peers = true);
        let pruned = prune(&b.api(), everything()).await;
        let silent = usage(&b.api()).await.hosts.pop().unwrap();
        c.mend();
        let kinds: Vec<_> = pruned.items.iter().map(|item| item.kind).collect();
        use PrunedKind::*;
        assert_eq!(kinds, [Snapshot, Trace, Downloads, Downloads]);
        assert_eq!(downloads.map(|path| path.exists()), [false, false, true]);
        assert!(pruned.skipped[0].contains("host c") && silent.error.unwrap().contains("host c"));

        pass(6 * LEASE_SECONDS).await;
        let after = usage(&c.api()).await.bucket.unwrap();
        let total =
            |parts: &[caisson_model::DiskPart]| parts.iter().map(|it| it.bytes).sum::<u64>();
        assert_eq!(total(&bucket) - total(&after), pruned.items[0].bytes + pruned.items[1].bytes);
        key.post("/v1/sandboxes", json!({ "snapshot": "kept" })).await.json(201);
    });
}
