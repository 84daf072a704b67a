//! What is the whole fleet's: names, keys, secrets, quotas and idempotency.

use caisson_lifecycle_tests::{TestFleet, pass};
use serde_json::json;

use super::{create, text, three};
use crate::HOST;

#[test]
fn a_changed_secret_and_a_revoked_key_bind_on_every_host_even_one_that_is_not_told() {
    TestFleet::new().run(async |fleet| {
        let [a, b, c] = three(&fleet).await;
        let key = a.api().post("/v1/keys", json!({ "name": "k" })).await.json(201);
        let as_key = a.api().with("authorization", format!("Bearer {}", text(&key["token"])));
        let set = async |value: &str| {
            let secret = json!({ "value": value, "hosts": [HOST] }).to_string();
            as_key.call("PUT", "/v1/secrets/s", secret).await.bytes(204);
        };
        set("first").await;
        as_key.post("/v1/sandboxes", json!({ "host": "b" })).await.problem(403, "operator");
        as_key.get("/v1/hosts").await.problem(403, "operator");
        a.api().post("/v1/hosts/a/drain", json!({})).await.json(200);
        let inject = json!([{ "secret": "s", "header": "x-key" }]);
        let body = json!({ "policy": { "allow": [{ "host": HOST, "inject": inject }] } });
        let mut vmms = Vec::new();
        for _ in 0..2 {
            let id = text(&as_key.post("/v1/sandboxes", body.clone()).await.json(201)["id"]);
            vmms.push((fleet.running(&id)[0].clone(), id));
        }
        vmms.sort_by_key(|(host, _)| host.name.clone());
        let [told, untold] =
            [(&b, 0), (&c, 1)].map(|(on, at)| on.machines.vmm_of(&vmms[at].1).unwrap());
        c.set(|faults| faults.peers = true);

        set("second").await;
        assert_eq!(told.secret("s").unwrap(), "second");
        pass(3).await;
        assert_eq!(untold.secret("s").unwrap(), "second");
        assert!(told.request(HOST).await && untold.request(HOST).await);
        a.api().call("DELETE", "/v1/keys/k", ()).await.bytes(204);
        assert!(!told.request(HOST).await);
        pass(3).await;
        assert!(!untold.request(HOST).await);
    });
}

#[test]
fn one_idempotency_key_one_name_and_one_quota_hold_across_hosts() {
    TestFleet::new().run(async |fleet| {
        let hosts = three(&fleet).await;
        let key =
            hosts[0].api().post("/v1/keys", json!({ "quota": { "sandboxes": 3 } })).await.json(201);
        let bearer = format!("Bearer {}", text(&key["token"]));
        let all = async |header, body: serde_json::Value| {
            let apis = hosts
                .each_ref()
                .map(|it| it.api().with("authorization", &bearer).with(header, "1"));
            let calls = apis.iter().map(|api| api.post("/v1/sandboxes", body.clone()));
            let mut replies = futures_util::future::join_all(calls).await;
            replies.sort_by_key(|reply| reply.status);
            replies
        };
        let same = all("idempotency-key", json!({ "env": { "A": "1" } })).await;
        let same: Vec<_> = same.into_iter().map(|reply| reply.json(201)).collect();
        assert!(same.iter().all(|it| *it == same[0] && it["env"]["A"] == "1"), "{same:?}");
        let statuses = |replies: Vec<caisson_lifecycle_tests::Reply>| {
            replies.iter().map(|reply| reply.status).collect::<Vec<_>>()
        };
        assert_eq!(statuses(all("x-other", json!({ "name": "one" })).await), [201, 409, 409]);
        assert_eq!(statuses(all("x-other", json!({})).await), [201, 429, 429]);

        let others = create(&hosts[0], json!({ "host": "b" })).await;
        let as_key = hosts[2].api().with("authorization", bearer);
        as_key.post(&others.route("/pause"), json!({})).await.problem(404, "not found");
        let first = as_key.get("/v1/sandboxes?limit=2").await.json(200);
        let rest =
            as_key.get(&format!("/v1/sandboxes?after={}", text(&first["next"]))).await.json(200);
        assert_eq!([first, rest].map(|page| page["items"].as_array().unwrap().len()), [2, 1]);
    });
}

#[test]
fn e2bs_time_out_pauses_a_sandbox_that_no_host_holds_and_any_host_connects_to_it() {
    TestFleet::new().run(async |fleet| {
        let [a, b, c] = three(&fleet).await;
        let body = json!({ "templateID": "busybox", "timeout": 60, "autoPause": true });
        let id = text(&a.api().e2b().post("/sandboxes", body).await.json(201)["sandboxID"]);
        a.api().post(&format!("/v1/sandboxes/{id}/suspend"), json!({})).await.json(200);
        assert_eq!(b.api().e2b().get("/v2/sandboxes").await.json(200)[0]["state"], "running");
        pass(62).await;
        assert_eq!(b.api().e2b().get("/v2/sandboxes").await.json(200)[0]["state"], "paused");
        let connected = c.api().e2b().post(&format!("/sandboxes/{id}/connect"), json!({})).await;
        let token = text(&connected.json(201)["envdAccessToken"]);
        for host in [a, b, c] {
            let inside = host.api().e2b().with("e2b-sandbox-id", &id);
            inside.with("x-access-token", &token).get("/health").await.bytes(204);
            inside.with("x-access-token", "wrong").get("/health").await.bytes(401);
        }
    });
}
