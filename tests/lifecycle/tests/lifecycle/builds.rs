//! Builds that are repeated, cancelled or broken off, and who may use an image.

use caisson_lifecycle_tests::{Api, Reply, TestFleet, TestHost, pass};
use serde_json::{Value, json};

use crate::HOST;

const SLOW: &str = "FROM busybox\nRUN echo one\nRUN sleep 100\n";

/// Posts a build whose context has a Dockerfile and one `file`.
pub async fn post(api: &Api, mut new: Value, dockerfile: &str, file: &str) -> Reply {
    let mut tar = tar::Builder::new(Vec::new());
    for (name, text) in [("Dockerfile", dockerfile), ("file", file)] {
        let mut header = tar::Header::new_gnu();
        header.set_size(text.len() as u64);
        header.set_mode(0o644);
        header.set_mtime(0);
        tar.append_data(&mut header, name, text.as_bytes()).unwrap();
    }
    new["name"] = new.get("name").cloned().unwrap_or(json!("app"));
    (new["disk_mib"], new["memory_mib"]) = (json!(256), json!(128));
    let part = "--=\r\nContent-Disposition: form-data; name=a\r\n\r\n";
    let mut body = format!("{part}{new}\r\n{part}").into_bytes();
    body.extend(tar.into_inner().unwrap());
    body.extend(b"\r\n--=--\r\n");
    let api = api.with("content-type", "multipart/form-data; boundary=\"=\"");
    api.call("POST", "/v1/builds", body).await
}

pub async fn start(api: &Api, dockerfile: &str) -> String {
    let build = post(api, json!({ "background": true }), dockerfile, "").await.json(202);
    format!("/v1/builds/{}", build["id"].as_str().unwrap())
}

pub async fn list(api: &Api, what: &str) -> Vec<Value> {
    api.get(&format!("/v1/{what}")).await.json(200)["items"].as_array().unwrap().clone()
}

async fn image(api: &Api, name: &str) -> Option<Value> {
    list(api, "images").await.into_iter().find(|image| image["name"] == name)
}

/// Of the last build: how many steps came from the cache, and whether it had a machine.
pub async fn last_build(api: &Api) -> (usize, bool) {
    let build = list(api, "builds").await.pop().unwrap();
    let log = list(api, &format!("builds/{}/log", build["id"].as_str().unwrap())).await;
    let cached = log.iter().map(|piece| piece["text"].as_str().unwrap().matches(" CACHED").count());
    (cached.sum(), !build["sandbox"].is_null())
}

pub async fn key(operator: &Api) -> Api {
    let key = operator.post("/v1/keys", json!({})).await.json(201);
    operator.with("authorization", format!("Bearer {}", key["token"].as_str().unwrap()))
}

#[test]
fn each_owner_has_a_cache_of_its_own_which_a_prune_or_a_revocation_gives_back() {
    let mut host = TestHost::new();
    let disk = host.disk.clone();
    host.run(async |caisson| {
        let (api, dockerfile) =
            (Api::new(&caisson), "FROM busybox\nRUN echo a\nCOPY file /\nRUN echo b");
        let (before, other) = (disk.layers().len(), key(&api).await);
        for (api, file, expected) in [
            (&api, "1", (0, true)),
            (&api, "1", (3, false)),
            (&api, "2", (1, true)),
            (&other, "2", (0, true)),
        ] {
            post(api, json!({}), dockerfile, file).await.json(201);
            assert_eq!(last_build(api).await, expected, "with {file}");
        }
        post(&api, json!({ "no_cache": true }), dockerfile, "2").await.json(201);
        assert_eq!(last_build(&api).await, (0, true));
        assert_eq!(list(&other, "builds").await.len(), 1);

        api.call("DELETE", "/v1/builds/cache", ()).await.bytes(204);
        api.post("/v1/sandboxes", json!({ "image": "app", "ttl_seconds": 1 })).await.json(201);
        api.call("DELETE", "/v1/images/app", ()).await.bytes(204);
        let id = list(&api, "keys").await[0]["id"].as_str().unwrap().to_owned();
        api.call("DELETE", &format!("/v1/keys/{id}"), ()).await.bytes(204);
        pass(5).await;
        assert_eq!(disk.layers().len(), before);
    });
}

#[test]
fn a_build_that_fails_or_is_cancelled_or_loses_its_client_leaves_the_old_image_and_the_cache() {
    TestHost::new().run(async |caisson| {
        let api = Api::new(&caisson);
        let old = post(&api, json!({}), "FROM busybox\nRUN echo one\n", "").await.json(201);
        let failing = "FROM busybox\nRUN echo one\n\nRUN echo why; exit 3\n";
        let error = "Dockerfile:4: RUN echo why; exit 3: it exited with 3\n  why";
        post(&api, json!({}), failing, "").await.problem(400, error);
        post(&api, json!({}), "FROM busybox\nRUNN x", "").await.problem(400, "Dockerfile:2");

        let build = start(&api, SLOW).await;
        pass(20).await;
        assert_eq!(list(&api, "sandboxes").await[0]["labels"]["caisson.build"], "app");
        key(&api).await.post(&format!("{build}/cancel"), json!({})).await.problem(404, "build");
        let cancelled = api.post(&format!("{build}/cancel"), json!({})).await.json(200);
        assert_eq!(cancelled["state"], "cancelled");

        tokio::select! {
            _ = post(&api, json!({}), SLOW, "") => panic!("the step takes longer"),
            () = pass(20) => pass(200).await,
        }
        assert_eq!(list(&api, "builds").await.pop().unwrap()["state"], "cancelled");
        assert_eq!((image(&api, "app").await, list(&api, "sandboxes").await), (Some(old), vec![]));
        post(&api, json!({}), SLOW, "").await.json(201);
        assert_eq!(last_build(&api).await, (1, true));
    });
}

#[test]
fn the_daemon_after_one_that_was_killed_ends_its_builder_and_goes_on_from_the_cache() {
    let mut host = TestHost::new();
    let machines = host.machines.clone();
    let build = host.run(async |caisson| {
        let build = start(&Api::new(&caisson), SLOW).await;
        pass(20).await;
        build
    });
    assert_eq!(machines.vmms().len(), 1);
    host.run(async |caisson| {
        let api = Api::new(&caisson);
        pass(61).await;
        assert_eq!((list(&api, "sandboxes").await, machines.vmms().len()), (vec![], 0));
        let build = api.get(&build).await.json(200);
        assert_eq!([&build["state"], &build["code"]], ["failed", "unavailable"]);
        post(&api, json!({}), SLOW, "").await.json(201);
        assert_eq!(last_build(&api).await, (1, true));
    });
}

#[test]
fn a_steps_taint_reaches_the_image_and_whoever_builds_on_the_cached_step() {
    let mut host = TestHost::new();
    host.run(async |caisson| {
        let api = Api::new(&caisson);
        let new = json!({ "background": true, "policy": { "allow": [HOST] } });
        post(&api, new, SLOW, "").await.json(202);
        pass(20).await;
        let builder = list(&api, "sandboxes").await[0]["id"].as_str().unwrap().to_owned();
        api.post(&format!("/v1/sandboxes/{builder}/taint"), json!({})).await.json(200);
        pass(200).await;
        for (name, dockerfile, tainted) in [
            ("again", SLOW, true),
            ("before", "FROM busybox\nRUN echo one\n", false),
            ("above", "FROM app\nRUN echo two\n", true),
        ] {
            let image = post(&api, json!({ "name": name }), dockerfile, "").await.json(201);
            let sandbox = api.post("/v1/sandboxes", json!({ "image": name })).await.json(201);
            assert_eq!([&image["tainted"], &sandbox["tainted"]], [tainted; 2], "{name}");
        }
    });
}

#[test]
fn the_network_comes_back_after_an_offline_step_unless_the_policy_was_narrowed_meanwhile() {
    let mut host = TestHost::new();
    let machines = host.machines.clone();
    host.run(async |caisson| {
        let (api, dockerfile) =
            (Api::new(&caisson), "FROM busybox\nRUN --network=none sleep 100\nRUN sleep 100");
        for is_narrowed in [false, true] {
            let new =
                json!({ "background": true, "no_cache": true, "policy": { "allow": [HOST] } });
            post(&api, new, dockerfile, "").await.json(202);
            pass(50).await;
            let builder = list(&api, "sandboxes").await[0]["id"].as_str().unwrap().to_owned();
            assert!(!machines.request(&builder, HOST).await);
            if is_narrowed {
                api.call("PUT", &format!("/v1/sandboxes/{builder}/policy"), "{}").await.json(200);
            }
            pass(100).await;
            assert_eq!(machines.request(&builder, HOST).await, !is_narrowed);
            pass(100).await;
        }
    });
}

#[test]
fn a_key_uses_a_shared_image_until_it_is_unshared_and_its_own_of_that_name_wins() {
    TestHost::new().run(async |caisson| {
        let (api, dockerfile) = (Api::new(&caisson), "FROM busybox\nLABEL by=operator\nRUN true");
        let key = key(&api).await;
        let create = async || key.post("/v1/sandboxes", json!({ "image": "app" })).await.status;
        let share = async |api: &Api, shared: bool| {
            api.call("PATCH", "/v1/images/app", json!({ "shared": shared }).to_string())
                .await
                .status
        };
        post(&api, json!({}), dockerfile, "").await.json(201);
        assert_eq!((create().await, image(&key, "app").await), (404, None));
        assert_eq!([share(&key, true).await, share(&api, true).await], [403, 200]);
        post(&key, json!({ "shared": true }), dockerfile, "").await.problem(403, "operator");
        key.call("DELETE", "/v1/images/app", ()).await.problem(403, "operator");
        post(&api, json!({ "no_cache": true }), dockerfile, "").await.json(201);
        assert_eq!(create().await, 201);

        post(&key, json!({}), "FROM app\nLABEL by=key", "").await.json(201);
        assert_eq!(image(&key, "app").await.unwrap()["config"]["labels"]["by"], "key");
        assert_eq!(image(&api, "app").await.unwrap()["config"]["labels"]["by"], "operator");
        key.call("DELETE", "/v1/images/app", ()).await.bytes(204);
        assert_eq!([share(&api, false).await, create().await], [200, 404]);
    });
}

#[test]
fn any_host_watches_and_cancels_a_build_and_has_its_cache_when_its_host_is_lost() {
    TestFleet::new().run(async |fleet| {
        let [a, b] = [fleet.start("a").await, fleet.start("b").await];
        let build = start(&a.api(), SLOW).await;
        pass(40).await;
        assert_eq!(last_build(&b.api()).await, (0, true));
        let cancelled = b.api().post(&format!("{build}/cancel"), json!({})).await.json(200);
        assert_eq!(cancelled["state"], "cancelled");

        let build = start(&a.api(), SLOW).await;
        pass(20).await;
        a.kill();
        pass(120).await;
        assert_eq!(b.api().get(&build).await.json(200)["state"], "failed");
        assert_eq!(list(&b.api(), "sandboxes").await, Vec::<Value>::new());
        post(&b.api(), json!({}), SLOW, "").await.json(201);
        assert_eq!(last_build(&b.api()).await, (1, true));
    });
}
