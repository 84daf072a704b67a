//! A host, the database or the bucket goes away.

use std::time::Duration;

use caisson_lifecycle_tests::{LEASE_SECONDS, TestFleet, pass};
use serde_json::json;

use super::{create, three};
use crate::HOST;

#[test]
fn a_host_that_is_cut_off_stops_its_guests_before_they_run_elsewhere_and_writes_nothing_later() {
    TestFleet::new().run(async |fleet| {
        let [a, b, _] = three(&fleet).await;
        let policy = json!({ "allow": [HOST] });
        let saved =
            create(&b, json!({ "host": "a", "checkpoint_seconds": 5, "policy": policy })).await;
        let plain = create(&b, json!({ "host": "a" })).await;
        plain.write("suspended").await;
        plain.change("suspend").await;
        b.api().post("/v1/hosts/b/drain", json!({})).await.json(200);
        b.api().post("/v1/hosts/c/drain", json!({})).await.json(200);
        plain.write("lost").await;
        b.api().post("/v1/hosts/b/undrain", json!({})).await.json(200);
        saved.write("saved").await;
        pass(6).await;
        let stale = a.caisson().sandbox(&saved.id).await.unwrap();
        a.isolate();
        assert!(a.machines.request(&saved.id, HOST).await);
        saved.post("/pause", json!({})).await.problem(503, "host a does not answer");
        while saved.get("").await["rolled_back_to"].is_null() {
            assert!(fleet.running(&saved.id).len() <= 1);
            pass(1).await;
        }
        assert!(!a.machines.request(&saved.id, HOST).await);
        assert_eq!(saved.read().await, "saved");
        assert!(b.machines.request(&saved.id, HOST).await);
        let reasons = saved.reasons().await;
        assert!(reasons.windows(3).any(|it| it == ["trace_gap", "rolled_back", "resumed"]));
        plain.post("/resume", json!({})).await.problem(409, "its host a was lost");
        plain.change("rollback").await;
        assert_eq!(plain.read().await, "suspended");
        assert_eq!(b.api().get("/v1/hosts").await.json(200)["items"][0]["state"], "lost");

        a.mend();
        assert!(stale.taint("from the past".into()).await.unwrap_err().is_moved());
        pass(2).await;
        assert_eq!(
            (saved.get("").await["tainted"].clone(), a.machines.vmms().len()),
            (json!(false), 0)
        );
        assert_eq!(create(&b, json!({ "host": "a" })).await.get("").await["host"], "a");
    });
}

#[test]
fn an_outage_of_the_database_stops_guests_and_loses_none_whichever_host_is_back_first() {
    TestFleet::new().run(async |fleet| {
        let hosts = three(&fleet).await;
        let sandbox = create(&hosts[1], json!({ "host": "a" })).await;
        sandbox.write("kept").await;
        let command = sandbox.start("sleep 100; exit 7").await;
        hosts.iter().for_each(|host| host.set(|faults| faults.database = true));
        pass(3 * LEASE_SECONDS).await;
        assert_eq!(fleet.running(&sandbox.id).len(), 0);
        sandbox
            .via(&hosts[0])
            .post("/commands", json!({ "shell": "true" }))
            .await
            .problem(503, "database");
        hosts[1].mend();
        pass(LEASE_SECONDS - 2).await;
        hosts.iter().for_each(|host| host.mend());
        pass(2).await;
        assert_eq!(sandbox.read().await, "kept");
        assert_eq!(sandbox.get(&format!("{command}?wait=200")).await["exit_code"], 7);
    });
}

#[test]
fn with_the_bucket_away_a_suspend_fails_and_a_command_a_fork_and_a_delete_work() {
    TestFleet::new().run(async |fleet| {
        let [a, b] = [fleet.start("a").await, fleet.start("b").await];
        let sandbox = create(&b, json!({ "host": "a" })).await;
        a.set(|faults| faults.bucket_delay = Duration::from_secs(15));
        sandbox.post("/suspend", json!({})).await.problem(503, "bucket");
        sandbox.post("/snapshots", json!({})).await.problem(503, "bucket");
        b.api().post("/v1/hosts/a/drain", json!({})).await.problem(503, "bucket");
        b.api().post("/v1/hosts/a/undrain", json!({})).await.json(200);
        assert_eq!(sandbox.get("").await["state"], "running");
        assert_eq!(
            sandbox.post("/commands", json!({ "shell": "exit 7" })).await.json(200)["exit_code"],
            7
        );
        sandbox.post("/fork", json!({})).await.json(201);
        sandbox.api.call("DELETE", &sandbox.route(""), ()).await.bytes(204);
        a.mend();
        pass(30).await;
        a.isolate();
        assert_eq!(sandbox.reasons().await, ["created", "started", "exited", "forked", "deleted"]);
    });
}

#[test]
fn a_daemon_that_restarts_keeps_its_guests_unless_it_was_declared_lost_meanwhile() {
    let mut fleet = TestFleet::new();
    let (a, id) = fleet.run(async |fleet| {
        let a = fleet.start("a").await;
        let sandbox = create(&a, json!({})).await;
        sandbox.write("kept").await;
        (a, sandbox.id)
    });
    fleet.run(async |fleet| {
        pass(5 * LEASE_SECONDS).await;
        fleet.open(&a).await.unwrap();
        assert_eq!(super::Through { api: a.api(), id: id.clone() }.read().await, "kept");
        let refusal = fleet.open(&fleet.add("a")).await.unwrap_err();
        assert!(refusal.to_string().contains("is named \"a\" too"), "{refusal}");
    });
    fleet.run(async |fleet| {
        fleet.start("b").await;
        pass(2 * LEASE_SECONDS).await;
        fleet.open(&a).await.unwrap();
        assert_eq!(a.machines.vmms().len(), 0);
        assert_eq!(super::Through { api: a.api(), id }.get("").await["state"], "failed");
    });
}
