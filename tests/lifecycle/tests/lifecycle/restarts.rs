//! A daemon that dies or stops at a bad moment, and what the next one finds.

use std::time::Duration;

use caisson_lifecycle_tests::{Api, TestHost, pass};
use caisson_model::{NewKey, NewSecret, Pool, SandboxState};
use caisson_service::Caisson;
use serde_json::json;
use tokio::time::{sleep, timeout};

use crate::{HOST, background, create, create_online, stdout};

fn execute(host: &TestHost, sql: &str) {
    let database = rusqlite::Connection::open(host.disk.path().join("caisson.db")).unwrap();
    assert_eq!(database.execute(sql, []).unwrap(), 1);
}

#[test]
fn a_stop_at_any_moment_of_a_build_or_a_refill_leaves_no_vmm() {
    let mut interrupted = [0, 0];
    for delay in (0..100).step_by(7) {
        for (mut host, count) in
            [TestHost::empty(), TestHost::new()].into_iter().zip(&mut interrupted)
        {
            let machines = host.machines.clone();
            host.config.pools = vec![Pool { size: 3, ..Pool::default() }];
            host.run(async |caisson| {
                let preparing = caisson.clone();
                tokio::spawn(async move { preparing.prepare().await });
                sleep(Duration::from_millis(delay)).await;
                *count += machines.vmms().len().min(1);
                caisson.close().await;
                assert_eq!(machines.vmms().len(), 0, "after {delay} ms");
                pass(5).await;
                assert_eq!(machines.vmms().len(), 0, "after {delay} ms");
            });
        }
    }
    assert!(interrupted.iter().all(|&count| count > 5), "{interrupted:?}");
}

#[test]
fn an_exit_survives_a_daemon_that_dies_at_any_moment_around_it() {
    let mut host = TestHost::new();
    let mut states = Vec::new();
    host.run(async |caisson| drop(create(&caisson, json!({ "name": "job" })).await));
    for delay in 990..1015 {
        let id = host.run(async |caisson| {
            let sandbox = caisson.sandbox("job").await.unwrap();
            let command = sandbox.start(background("echo out; sleep 1; exit 7")).await.unwrap();
            states.push(timeout(Duration::from_millis(delay), command.ended()).await.is_ok());
            command.id().clone()
        });
        host.run(async |caisson| {
            let command = caisson.sandbox("job").await.unwrap().command(&id).await.unwrap();
            let ended = command.wait().await.unwrap();
            assert_eq!((ended.exit_code, &*ended.stdout), (Some(7), "out\n"), "at {delay} ms");
        });
    }
    assert!(states.contains(&false) && states.contains(&true), "{states:?}");
}

#[test]
fn a_create_that_is_repeated_after_a_crash_before_its_answer_makes_one_sandbox() {
    let mut host = TestHost::new();
    let machines = host.machines.clone();
    // A snapshot's guest is set up after its record is stored, which leaves time for the crash.
    let create = async |caisson: &Caisson| {
        let api = Api::new(caisson).with("idempotency-key", "k");
        api.post("/v1/sandboxes", json!({ "snapshot": "first" })).await
    };
    host.run(async |caisson| {
        let api = Api::new(&caisson);
        api.post("/v1/sandboxes", json!({ "name": "origin" })).await.json(201);
        api.post("/v1/sandboxes/origin/snapshots", json!({ "name": "first" })).await.json(201);
        caisson.all_sandboxes()[0].delete().await.unwrap();
        while !caisson.all_sandboxes().is_empty() {
            sleep(Duration::from_millis(1)).await;
        }
        let stored = async {
            while caisson.all_sandboxes().is_empty() {
                sleep(Duration::from_millis(1)).await;
            }
        };
        tokio::select! { biased; () = stored => {}, answer = create(&caisson) => panic!("{answer:?}") }
    });
    host.run(async |caisson| {
        let (made, all) = (create(&caisson).await.json(201), caisson.all_sandboxes());
        assert_eq!((all.len(), machines.vmms().len()), (1, 1));
        assert_eq!(made["id"], **all[0].id());
        assert_eq!(stdout(&all[0], "echo works").await, "works\n");
    });
}

#[test]
fn the_next_daemon_finishes_a_revocation_whose_transaction_was_committed() {
    const VALUE: &str = "the-keys-secret";
    let mut host = TestHost::new();
    let (machines, disk) = (host.machines.clone(), host.disk.clone());
    let id = host.run(async |caisson| {
        let key = caisson.create_key(NewKey::default()).await.unwrap();
        let holder =
            caisson.key_holder(&caisson_model::digest(key.token.as_bytes())).await.unwrap();
        let (value, hosts) = (Some(VALUE.into()), vec![HOST.into()]);
        holder.set_secret("s", NewSecret { value, hosts, ..NewSecret::default() }).await.unwrap();
        let sandbox = create_online(&holder, "job").await;
        assert!(machines.request(sandbox.id(), HOST).await);
        sandbox.id().clone()
    });
    assert_eq!(disk.files_holding(VALUE), ["secrets.db"]);
    execute(&host, "DELETE FROM keys");
    host.run(async |caisson| {
        assert_eq!(disk.files_holding(VALUE), [""; 0]);
        assert!(!machines.request(&id, HOST).await);
        pass(1).await;
        assert_eq!(caisson.sandbox(&id).await.unwrap().state().unwrap(), SandboxState::Suspended);
    });
}

#[test]
fn a_ttl_that_passes_while_no_daemon_runs_ends_the_sandbox_at_the_start() {
    let mut host = TestHost::new();
    host.run(async |caisson| {
        create(&caisson, json!({ "ttl_seconds": 10 })).await;
        caisson.close().await;
        pass(20).await;
    });
    host.run(async |caisson| {
        pass(1).await;
        assert!(caisson.all_sandboxes().is_empty());
    });
}

#[test]
fn after_a_clean_stop_the_database_needs_no_log() {
    let mut host = TestHost::new();
    let log = host.disk.path().join("caisson.db-wal");
    host.run(async |caisson| {
        create(&caisson, json!({})).await;
        assert!(log.metadata().unwrap().len() > 0);
        caisson.close().await;
        assert_eq!(log.metadata().unwrap().len(), 0);
    });
}

#[test]
fn a_record_that_cannot_be_read_fails_only_its_sandbox() {
    let mut host = TestHost::new();
    let (disk, layers) = (host.disk.clone(), host.disk.layers());
    host.run(async |caisson| {
        create_online(&caisson, "broken").await;
        create_online(&caisson, "sound").await;
        caisson.close().await;
    });
    execute(&host, "UPDATE sandboxes SET record = '{' WHERE name = 'broken'");
    host.run(async |caisson| {
        let api = Api::new(&caisson);
        assert_eq!(api.get("/v1/sandboxes/broken").await.json(200)["state"], "failed");
        api.post("/v1/sandboxes/broken/resume", json!({})).await.problem(409, "cannot be loaded");
        assert_eq!(stdout(&caisson.sandbox("sound").await.unwrap(), "echo fine").await, "fine\n");
        for name in ["broken", "sound"] {
            api.call("DELETE", &format!("/v1/sandboxes/{name}"), ()).await.bytes(204);
        }
        pass(1).await;
        assert_eq!(disk.layers(), layers);
    });
}

#[test]
fn a_start_removes_a_layer_that_no_row_names_unless_the_database_is_another_folders() {
    let mut host = TestHost::new();
    let (folder, layers) = (host.disk.path().join("layers"), host.disk.layers());
    let (name, _) = layers.first_key_value().unwrap();
    let orphan = folder.join(format!("{}{}", &name[..name.len() - 4], "0000"));
    std::fs::write(&orphan, "left").unwrap();
    std::fs::rename(folder.join(name), folder.join("elsewhere")).unwrap();
    host.run(async |_| assert!(orphan.exists()));
    std::fs::rename(folder.join("elsewhere"), folder.join(name)).unwrap();
    host.run(async |_| ());
    assert_eq!(host.disk.layers(), layers);
}

#[test]
fn a_sandbox_whose_adopted_vmm_cannot_read_its_policy_moves_to_a_new_one() {
    let mut host = TestHost::new();
    let machines = host.machines.clone();
    let (id, command) = host.run(async |caisson| {
        let sandbox = create_online(&caisson, "job").await;
        let command = sandbox.start(background("sleep 60; exit 7")).await.unwrap();
        (sandbox.id().clone(), command.id().clone())
    });
    let old = machines.vmm_of(&id).unwrap();
    old.make_old();
    host.run(async |caisson| {
        let command = caisson.sandbox(&id).await.unwrap().command(&command).await.unwrap();
        assert_eq!(command.wait().await.unwrap().exit_code, Some(7));
        assert!(machines.request(&id, HOST).await && !old.request(HOST).await);
        assert_eq!(machines.vmms().len(), 1);
    });
}

#[test]
fn a_daemon_that_stops_does_not_say_that_a_suspended_sandbox_is_gone() {
    TestHost::new().run(async |caisson| {
        let api = Api::new(&caisson);
        api.post("/v1/sandboxes", json!({ "name": "job" })).await.json(201);
        caisson.close().await;
        for (method, route) in [("GET", ""), ("GET", "/trace"), ("DELETE", "")] {
            let reply = api.call(method, &format!("/v1/sandboxes/job{route}"), ()).await;
            reply.problem(503, "shutting down");
        }
        api.get("/v1/sandboxes/other").await.problem(404, "other");
    });
}
