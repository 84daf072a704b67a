//! Which sandboxes exist, what is stored of them, and for how long.

use caisson_lifecycle_tests::{Api, TestHost, pass};
use caisson_model::{Pool, SandboxState, Time};
use serde_json::{Value, json};

use crate::{HOST, background, create, create_online, stdout};

fn text(value: &Value) -> &str {
    value.as_str().unwrap()
}

fn time(value: &Value) -> Time {
    serde_json::from_value(value.clone()).unwrap()
}

#[test]
fn names_idempotency_keys_and_limits_decide_which_sandboxes_exist() {
    let mut host = TestHost::new();
    let machines = host.machines.clone();
    (host.config.limits.sandboxes, host.config.limits.memory_mib) = (3, Some(1024));
    host.run(async |caisson| {
        let api = Api::new(&caisson);
        let keyed = api.with("idempotency-key", "k");
        let create = || {
            keyed.post("/v1/sandboxes", json!({ "name": "job", "labels": { "run": "a'b; --" } }))
        };
        let (one, two) = tokio::join!(create(), create());
        let one = one.json(201);
        assert_eq!(one, two.json(201));
        keyed.post("/v1/sandboxes", json!({})).await.problem(409, "Idempotency-Key");
        api.post("/v1/sandboxes", json!({ "name": "job" })).await.problem(409, "job");
        let found = api.get("/v1/sandboxes?label=run%3Da%27b%3B+--").await.json(200);
        assert_eq!(found["items"], json!([one]));

        let fork = |count| api.post("/v1/sandboxes/job/fork", json!({ "count": count }));
        fork(2).await.problem(429, "limits.memory_mib");
        fork(3).await.problem(429, "limits.sandboxes");
        assert_eq!((caisson.all_sandboxes().len(), machines.vmms().len()), (1, 1));
    });
}

#[test]
fn a_sandbox_named_ports_keeps_its_idempotency_keys() {
    TestHost::new().run(async |caisson| {
        let sandbox = create(&caisson, json!({ "name": "ports" })).await;
        let api = Api::new(&caisson).with("idempotency-key", "k");
        let run = || api.post("/v1/sandboxes/ports/commands", json!({ "shell": "true" }));
        assert_eq!(run().await.json(200), run().await.json(200));
        assert_eq!(sandbox.commands(&Default::default()).await.unwrap().items.len(), 1);
    });
}

#[test]
fn a_sandbox_idles_expires_and_then_loses_its_trace_and_output() {
    let mut host = TestHost::new();
    let (machines, disk) = (host.machines.clone(), host.disk.clone());
    host.config.limits.retention_seconds = 100;
    host.run(async |caisson| {
        let new = json!({ "idle_seconds": 10, "ttl_seconds": 200 });
        let (sandbox, api) = (create(&caisson, new).await, Api::new(&caisson));
        sandbox.start(background("echo some-output; sleep 50")).await.unwrap();
        pass(59).await;
        assert_eq!(sandbox.state().unwrap(), SandboxState::Running);
        pass(2).await;
        assert_eq!(sandbox.state().unwrap(), SandboxState::Suspended);
        assert_eq!(stdout(&sandbox, "echo awake").await, "awake\n");

        let route = format!("/v1/sandboxes/{}", sandbox.id());
        let outputs = || std::fs::read_dir(disk.path().join("output")).unwrap().count();
        for (seconds, expected) in [(137, (200, 200, 1)), (4, (404, 200, 1)), (103, (404, 404, 0))]
        {
            pass(seconds).await;
            let (info, trace) = (api.get(&route).await, api.get(&format!("{route}/trace")).await);
            assert_eq!((info.status, trace.status, outputs()), expected);
        }
        assert_eq!(machines.vmms().len(), 0);
    });
}

#[test]
fn a_fork_gets_a_whole_ttl_and_null_clears_a_field() {
    TestHost::new().run(async |caisson| {
        let api = Api::new(&caisson);
        let new = json!({ "name": "job", "ttl_seconds": 600, "idle_seconds": 999, "labels": { "a": "1" } });
        let route = format!("/v1/sandboxes/{}", create(&caisson, new).await.id());
        pass(100).await;
        let fork = &api.post("/v1/sandboxes/job/fork", json!({})).await.json(201)["items"][0];
        assert_eq!(time(&fork["expires_at"]).seconds_since(time(&fork["created_at"])), 600);

        let patch = async |body: &'static str| {
            let info = api.call("PATCH", &route, body).await.json(200);
            json!(["expires_at", "idle_seconds", "name", "labels"].map(|name| &info[name]))
        };
        assert_eq!(patch(r#"{"ttl_seconds": null}"#).await, json!([null, 999, "job", { "a": "1" }]));
        let cleared = patch(r#"{"idle_seconds": null, "name": null, "labels": null}"#).await;
        assert_eq!(cleared, json!([null, null, null, {}]));
    });
}

#[test]
fn a_trace_keeps_the_retention_of_the_process_that_ran_its_sandbox() {
    let mut host = TestHost::new();
    let mut other = host.config.clone();
    other.limits.retention_seconds = 0;
    host.run(async |caisson| {
        let embedded = caisson_service::Caisson::open(other).await.unwrap();
        let mut routes = Vec::new();
        for process in [&caisson, &embedded] {
            let sandbox = create(process, json!({})).await;
            sandbox.delete().await.unwrap();
            routes.push(format!("/v1/sandboxes/{}/trace", sandbox.id()));
        }
        pass(10).await;
        let api = Api::new(&caisson);
        assert_eq!(
            (api.get(&routes[0]).await.status, api.get(&routes[1]).await.status),
            (200, 404)
        );
    });
}

#[test]
fn variables_and_token_seeds_are_kept_with_the_secrets_and_wiped_with_their_last_holder() {
    const VALUE: &str = "t0k3n-in-a-variable";
    let mut host = TestHost::new();
    let disk = host.disk.clone();
    let create_once = async |api: &Api| {
        let body = json!({ "name": "job", "env": { "TOKEN": VALUE } });
        api.with("idempotency-key", "k").post("/v1/sandboxes", body).await.json(201)
    };
    let token = async |api: &Api| {
        api.e2b().get("/sandboxes/job").await.json(200)["envdAccessToken"].clone()
    };
    let (first_token, digest) = host.run(async |caisson| {
        let api = Api::new(&caisson);
        let created = create_once(&api).await;
        assert_eq!((text(&created["env"]["TOKEN"]), &create_once(&api).await), (VALUE, &created));
        api.post("/v1/sandboxes/job/snapshots", json!({ "name": "saved" })).await.json(201);
        let token = token(&api).await;
        // A seed is stored under the digest of the key that it is for.
        let seeds = caisson.sandbox("job").await.unwrap().token_seeds().await.unwrap();
        caisson.close().await;
        (token, seeds[0].0.clone())
    });
    assert_eq!([VALUE, &digest].map(|it| disk.files_holding(it)), [["secrets.db"]; 2]);

    let [secrets, elsewhere] = ["secrets.db", "elsewhere"].map(|name| disk.path().join(name));
    std::fs::rename(&secrets, &elsewhere).unwrap();
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let refusal =
        runtime.block_on(caisson_service::Caisson::open(host.config.clone())).unwrap_err();
    assert!(refusal.to_string().contains("secrets.db is damaged"), "{refusal}");
    std::fs::rename(elsewhere, secrets).unwrap();

    host.run(async |caisson| {
        let api = Api::new(&caisson);
        assert_eq!(token(&api).await, first_token);
        assert_eq!(api.get("/v1/sandboxes").await.json(200)["items"][0]["env"]["TOKEN"], VALUE);
        api.call("DELETE", "/v1/sandboxes/job", ()).await.bytes(204);
        assert_eq!([VALUE, &digest].map(|it| disk.files_holding(it).len()), [1, 0]);
        let export = api.get("/v1/snapshots/saved/export").await.bytes(200);
        api.call("POST", "/v1/snapshots/import", export.clone()).await.problem(409, "--name");
        let imported = api.call("POST", "/v1/snapshots/import?name=copy", export).await;
        assert_eq!(imported.json(201)["name"], "copy");
        let copy = create(&caisson, json!({ "snapshot": "copy" })).await;
        for snapshot in ["saved", "copy"] {
            api.call("DELETE", &format!("/v1/snapshots/{snapshot}"), ()).await.bytes(204);
        }
        assert_eq!(copy.info().await.unwrap().env["TOKEN"], VALUE);
        copy.delete().await.unwrap();
        assert_eq!(disk.files_holding(VALUE), [""; 0]);
        assert_eq!(create_once(&api).await["env"], json!({}));
    });
}

#[test]
fn a_cursor_counts_no_other_owners_items() {
    TestHost::new().run(async |caisson| {
        let (operator, start) = (Api::new(&caisson), Time::now().unix_ms());
        let key = operator.post("/v1/keys", json!({})).await.json(201);
        let api = operator.with("authorization", format!("Bearer {}", text(&key["token"])));
        api.post("/v1/sandboxes", json!({ "name": "job" })).await.json(201);
        api.post("/v1/sandboxes/job/fork", json!({})).await.json(201);
        for _ in 0..2 {
            api.post("/v1/sandboxes/job/snapshots", json!({})).await.json(201);
            api.post("/v1/sandboxes/job/commands", json!({ "shell": "true" })).await.json(200);
        }
        for list in ["/v1/sandboxes", "/v1/snapshots", "/v1/sandboxes/job/commands"] {
            let one = api.get(&format!("{list}?limit=1")).await.json(200);
            // It is the time at which the caller's own item was stored.
            let stored = text(&one["next"]).parse::<u64>().unwrap() / 1000;
            assert!(stored.abs_diff(start) < 3_600_000, "{one:#}");
            let two =
                api.get(&format!("{list}?limit=1&after={}", text(&one["next"]))).await.json(200);
            assert!(
                two["items"][0]["id"] != one["items"][0]["id"] && two["next"].is_null(),
                "{two:#}"
            );
        }
    });
}

#[test]
fn a_pool_serves_each_machine_once_and_is_refilled() {
    let mut host = TestHost::new();
    let machines = host.machines.clone();
    host.config.pools = vec![Pool { size: 1, ..Pool::default() }];
    host.run(async |caisson| {
        caisson.prepare().await.unwrap();
        for (count, name) in (1..).zip(["one", "two", "three"]) {
            pass(1).await;
            let ready = machines.vmms();
            assert_eq!(ready.len(), count);
            let sandbox = create_online(&caisson, name).await;
            let vmm = machines.vmm_of(sandbox.id()).unwrap();
            assert!(ready.iter().any(|spare| std::sync::Arc::ptr_eq(spare, &vmm)));
            assert!(sandbox.files(None).read("/used").await.is_err() && vmm.request(HOST).await);
            sandbox.files(None).write("/used", "yes").await.unwrap();
        }
    });
}
