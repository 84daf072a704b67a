//! Whose each thing is, and what each owner uses.

use caisson_lifecycle_tests::{Api, TestHost, pass};
use serde_json::{Value, json};

use crate::HOST;
use crate::builds::{key, list, post};

/// The `key` of each item that has this name.
async fn owners(api: &Api, what: &str, name: &str) -> Vec<Value> {
    let all = list(api, what).await.into_iter();
    all.filter(|item| item["name"] == name).map(|item| item["key"].clone()).collect()
}

#[test]
fn the_operator_lists_every_owners_images_and_volumes_on_request_and_a_key_only_its_own() {
    TestHost::new().run(async |caisson| {
        let operator = Api::new(&caisson);
        let (ann, bob) = (key(&operator).await, key(&operator).await);
        let ann_id = list(&operator, "keys").await[0]["id"].clone();
        for api in [&operator, &ann] {
            api.post("/v1/volumes", json!({ "name": "app", "size_mib": 16 })).await.json(201);
            post(api, json!({}), "FROM busybox\nRUN echo", "").await.json(201);
        }
        for what in ["images", "volumes"] {
            let all = &format!("{what}?all=true&limit=100");
            assert_eq!(owners(&operator, what, "app").await, [Value::Null]);
            assert_eq!(owners(&operator, all, "app").await, [Value::Null, ann_id.clone()]);
            assert_eq!(json!(owners(&ann, all, "app").await), json!([ann_id]));
            assert!(owners(&bob, all, "app").await.is_empty());
            operator.get(&format!("/v1/{what}?all=yes")).await.problem(400, "all");
        }
    });
}

#[test]
fn use_is_counted_for_each_owner_through_a_delete_and_a_revocation() {
    let mut host = TestHost::new();
    let machines = host.machines.clone();
    host.run(async |caisson| {
        let operator = Api::new(&caisson);
        let new = json!({ "name": "ci", "quota": { "sandboxes": 8 } });
        let issued = operator.post("/v1/keys", new).await.json(201);
        let ci =
            operator.with("authorization", format!("Bearer {}", issued["token"].as_str().unwrap()));
        let idle = key(&operator).await;
        operator.post("/v1/sandboxes", json!({ "memory_mib": 256 })).await.json(201);
        for name in ["gone", "asleep", "awake"] {
            let new = json!({ "name": name, "memory_mib": 128, "policy": { "allow": [HOST] } });
            let made = ci.post("/v1/sandboxes", new).await.json(201);
            assert!(machines.request(made["id"].as_str().unwrap(), HOST).await);
        }
        ci.post("/v1/sandboxes/asleep/commands", json!({ "shell": "fill 3" })).await.json(200);
        ci.post("/v1/sandboxes/asleep/snapshots", json!({})).await.json(201);
        ci.post("/v1/sandboxes/asleep/suspend", json!({})).await.json(200);
        ci.call("DELETE", "/v1/sandboxes/gone", ()).await.bytes(204);
        ci.post("/v1/volumes", json!({ "name": "data", "size_mib": 16 })).await.json(201);
        pass(1).await;

        let fields = ["sandboxes", "running", "memory_mib", "snapshots", "volume_mib", "requests"];
        let counts = |row: &Value| fields.map(|field| row[field].as_u64().unwrap());
        let rows = list(&operator, "usage").await;
        let expected = [[1, 1, 256, 0, 0, 0], [2, 1, 256, 1, 16, 3], [0; 6]];
        assert_eq!(rows.iter().map(counts).collect::<Vec<_>>(), expected);
        assert_eq!((&rows[1]["name"], &rows[1]["quota"]["sandboxes"]), (&json!("ci"), &json!(8)));
        // The snapshot and its sandbox share what was written, and the built-in image is no one's.
        assert_eq!(rows[0]["disk_bytes"], 0);
        assert_eq!(rows[1]["disk_bytes"].as_u64().unwrap() >> 20, 3, "{}", rows[1]);
        for (api, row) in [(&ci, &rows[1]), (&idle, &rows[2])] {
            let own = list(api, "usage").await;
            assert_eq!((own.len(), &own[0]["key"], counts(&own[0])), (1, &row["key"], counts(row)));
        }

        operator.call("DELETE", "/v1/keys/ci", ()).await.bytes(204);
        let left = list(&operator, "usage").await.pop().unwrap();
        assert_eq!((&left["key"], &left["revoked"]), (&issued["id"], &json!(true)));
        assert_eq!(counts(&left), [2, 0, 256, 1, 0, 3]);
    });
}
