//! Each byte of the data folder counts once.

use std::fs;
use std::os::unix::fs::symlink;

use caisson_lifecycle_tests::{Api, TestHost, pass};
use caisson_model::DiskKind;
use serde_json::json;

use super::{build, df, download, du, part, saved};
use crate::builds::key;

#[test]
fn the_parts_add_up_to_what_du_says_with_shared_layers_once_and_strays_named() {
    let mut host = TestHost::new();
    let root = host.disk.path().to_owned();
    host.run(async |caisson| {
        let api = Api::new(&caisson);
        let empty = df(&api).await;
        assert_eq!((empty.bytes, &empty.unknown), (du(&root), &vec![]));

        build(&api, "app", 2).await;
        api.post("/v1/volumes", json!({ "name": "data", "size_mib": 16 })).await.json(201);
        let snapshot = saved(&api, "job", 4, json!({})).await;
        for _ in 0..3 {
            api.post("/v1/sandboxes", json!({ "snapshot": snapshot })).await.json(201);
        }
        api.post("/v1/sandboxes/job/commands", json!({ "shell": "fill 12" })).await.json(200);
        api.post("/v1/sandboxes/job/suspend", json!({})).await.json(200);
        download(&root, 'a');
        fs::create_dir_all(root.join("backup/old")).unwrap();
        fs::create_dir(root.join("output/sbx_unknown")).unwrap();
        let strays = [
            "backup/old/a",
            "caisson.db.bak",
            "layers/lyr_unknown",
            "output/sbx_unknown/a",
            "blobs/a",
        ];
        for (pages, name) in (1..6).rev().zip(strays) {
            fs::write(root.join(name), vec![1; pages << 12]).unwrap();
        }
        // None of these takes the room that it seems to.
        fs::hard_link(root.join("backup/old/a"), root.join("backup/old/b")).unwrap();
        fs::File::create(root.join("backup/sparse")).unwrap().set_len(1 << 30).unwrap();
        symlink(root.join("layers"), root.join("backup/link")).unwrap();
        pass(3).await;

        let disk = df(&api).await;
        assert_eq!(disk.parts.iter().map(|part| part.bytes).sum::<u64>(), disk.bytes);
        assert_eq!(disk.bytes, du(&root));
        let added = |kind| {
            let (now, before) = (part(&disk.parts, kind), part(&empty.parts, kind));
            (now.count - before.count, (now.bytes - before.bytes) >> 20)
        };
        use DiskKind::*;
        assert_eq!(
            [Images, Volumes, Snapshots, Sandboxes, BuildCache, Pending, Downloads].map(added),
            [(1, 2), (1, 0), (1, 4), (4, 8), (1, 0), (0, 0), (1, 1)]
        );
        assert_eq!(part(&disk.parts, Unknown).bytes, 15 << 12);
        let unknown: Vec<_> = disk.unknown.iter().map(|file| &file.path).collect();
        assert_eq!(unknown, ["backup", strays[1], strays[2], "output/sbx_unknown", strays[4]]);

        let key = key(&api).await;
        key.get("/v1/disk").await.problem(403, "operator");
        key.post("/v1/prune", json!({})).await.problem(403, "operator");
    });
}
