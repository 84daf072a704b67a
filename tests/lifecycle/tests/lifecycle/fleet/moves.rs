//! Sandboxes that go from one host to another.

use caisson_lifecycle_tests::{LEASE_SECONDS, TestFleet, pass};
use object_store::ObjectStoreExt;
use serde_json::json;

use super::{create, text, three};
use crate::HOST;

#[test]
fn a_suspended_sandbox_wakes_at_once_on_another_host_with_all_that_it_had() {
    TestFleet::new().run(async |fleet| {
        let [a, b, _] = three(&fleet).await;
        let policy = json!({ "allow": [HOST], "budget": { "requests": 5 } });
        let on_a = create(&a, json!({ "host": "a", "name": "job", "policy": policy })).await;
        on_a.write("kept").await;
        let command = on_a.start("echo counted; sleep 30; exit 7").await;
        assert!(a.machines.request(&on_a.id, HOST).await);
        on_a.change("taint").await;
        assert_eq!(on_a.change("suspend").await["host"], json!(null));
        a.isolate();

        let on_b = on_a.via(&b);
        assert_eq!(on_b.read().await, "kept");
        let info = b.api().get("/v1/sandboxes/job").await.json(200);
        assert_eq!((&info["tainted"], &info["spent"]["requests"]), (&json!(true), &json!(1)));
        assert_eq!(text(&info["host"]), fleet.running(&on_b.id)[0].name);
        let ended = on_b.get(&format!("{command}?wait=60")).await;
        assert_eq!((&ended["stdout"], &ended["exit_code"]), (&json!("counted\n"), &json!(7)));
        let reasons = ["created", "started", "tainted", "suspended", "resumed", "exited"];
        assert_eq!(on_b.reasons().await, reasons);
    });
}

#[test]
fn a_follower_and_a_caller_who_waits_see_nothing_of_two_drains_and_a_stop() {
    TestFleet::new().run(async |fleet| {
        let [a, b, c] = three(&fleet).await;
        c.api().post("/v1/hosts/c/drain", json!({})).await.json(200);
        let sandbox = create(&c, json!({ "host": "a" })).await;
        let command = sandbox.start("echo one; sleep 40; exit 7").await;
        let (events, trace) =
            (sandbox.route(&format!("{command}/events")), sandbox.route("/trace"));
        let following = sandbox.api.with("accept", "text/event-stream");
        let moves = async {
            pass(5).await;
            let drained = c.api().post("/v1/hosts/a/drain", json!({})).await.json(200);
            assert_eq!((&drained["state"], &drained["sandboxes"]), (&json!("draining"), &json!(0)));
            assert_eq!(
                (sandbox.get("").await["host"].clone(), a.machines.vmms().len()),
                (json!("b"), 0)
            );
            c.api().post("/v1/sandboxes", json!({ "host": "a" })).await.problem(409, "draining");
            c.api().post("/v1/hosts/a/undrain", json!({})).await.json(200);
            fleet.stop(&b).await;
            assert_eq!(sandbox.get("").await["host"], "a");
            pass(50).await;
            sandbox.api.call("DELETE", &sandbox.route(""), ()).await.bytes(204);
        };
        let waiting = sandbox.post("/commands", json!({ "shell": "echo two; sleep 40; exit 8" }));
        let (events, trace, result, ()) =
            tokio::join!(following.get(&events), following.get(&trace), waiting, moves);

        let events = String::from_utf8(events.bytes(200)).unwrap();
        let kinds: Vec<_> = events.lines().filter(|line| line.starts_with("event: ")).collect();
        assert_eq!(kinds, ["event: stdout", "event: exit"], "{events}");
        let result = result.json(200);
        assert_eq!((&result["stdout"], &result["exit_code"]), (&json!("two\n"), &json!(8)));
        let (trace, reasons) =
            (String::from_utf8(trace.bytes(200)).unwrap(), sandbox.reasons().await);
        let ids: Vec<usize> =
            trace.lines().filter_map(|it| it.strip_prefix("id: ")?.parse().ok()).collect();
        assert_eq!(ids, Vec::from_iter(1..=reasons.len()));
        assert_eq!(reasons.iter().filter(|it| *it == "started").count(), 2);
        let hosts = c.api().get("/v1/hosts").await.json(200);
        assert_eq!(hosts["items"].as_array().unwrap().len(), 2, "{hosts}");
    });
}

#[test]
fn a_wake_fetches_only_what_the_host_lacks_and_a_damaged_object_fails_only_its_own() {
    TestFleet::new().run(async |fleet| {
        let [a, b] = [fleet.start("a").await, fleet.start("b").await];
        let [sound, damaged] =
            [create(&a, json!({ "host": "a" })).await, create(&a, json!({ "host": "a" })).await];
        create(&b, json!({ "host": "b" })).await;
        sound.write("sound").await;
        sound.change("suspend").await;
        pass(3).await;
        let (objects, layers) = (fleet.objects().await, a.layers());
        damaged.change("suspend").await;
        for name in fleet.objects().await.into_iter().filter(|name| !objects.contains(name)) {
            let name = name.as_str().into();
            let mut bytes = fleet.bucket.get(&name).await.unwrap().bytes().await.unwrap().to_vec();
            *bytes.last_mut().unwrap() ^= 1;
            fleet.bucket.put(&name, bytes.into()).await.unwrap();
        }
        fleet.stop(&a).await;

        let had = b.layers();
        damaged.via(&b).post("/resume", json!({})).await.problem(422, "cannot fetch layer");
        assert_eq!(b.layers(), had);
        assert_eq!(sound.via(&b).read().await, "sound");
        let fetched: Vec<_> = b.layers().into_iter().filter(|name| !had.contains(name)).collect();
        assert!(
            fetched.len() == 2 && fetched.iter().all(|name| layers.contains(name)),
            "{fetched:?}"
        );
    });
}

#[test]
fn the_ttl_of_a_suspended_sandbox_ends_it_though_no_host_holds_it() {
    TestFleet::new().run(async |fleet| {
        let [a, b] = [fleet.start("a").await, fleet.start("b").await];
        let sandbox = create(&a, json!({ "host": "a", "ttl_seconds": 100 })).await;
        sandbox.change("suspend").await;
        fleet.stop(&a).await;
        pass(95).await;
        let sandbox = sandbox.via(&b);
        assert_eq!(b.api().get("/v1/hosts").await.json(200)["items"][0]["sandboxes"], 0);
        assert_eq!(sandbox.get("").await["state"], "suspended");
        pass(6).await;
        assert_eq!(b.api().get("/v1/sandboxes").await.json(200)["items"], json!([]));
        assert_eq!(sandbox.reasons().await, ["created", "suspended", "deleted"]);
    });
}

#[test]
fn creates_spread_out_and_forks_leave_their_parent_only_when_it_has_no_room() {
    TestFleet::new().run(async |fleet| {
        fleet.config.borrow_mut().limits.memory_mib = Some(4 * 512);
        let hosts = three(&fleet).await;
        let counts = || hosts.each_ref().map(|host| host.machines.vmms().len());
        let parent = create(&hosts[0], json!({ "host": "a" })).await;
        for _ in 0..2 {
            create(&hosts[0], json!({})).await;
        }
        assert_eq!(counts(), [1, 1, 1]);
        parent.write("copied").await;
        parent.post("/fork", json!({ "count": 2 })).await.json(201);
        assert_eq!(counts(), [3, 1, 1]);
        parent.post("/fork", json!({ "count": 8 })).await.problem(429, "limits.memory_mib");
        let forks = parent.post("/fork", json!({ "count": 3 })).await.json(201);
        assert_eq!((counts()[0], counts().iter().sum()), (4, 8));
        for fork in forks["items"].as_array().unwrap() {
            assert_eq!(fork["state"], "running");
            let fork = super::Through { api: hosts[2].api(), id: text(&fork["id"]) };
            assert_eq!(fork.read().await, "copied");
        }
    });
}

#[test]
fn a_full_cache_drops_what_is_not_in_use_and_fetches_it_again() {
    TestFleet::new().run(async |fleet| {
        let settings = json!({ "database": "", "bucket": "", "cache_mib": 0 });
        fleet.config.borrow_mut().fleet = serde_json::from_value(settings).unwrap();
        let a = fleet.start("a").await;
        let [running, suspended] = [create(&a, json!({})).await, create(&a, json!({})).await];
        let in_use = a.layers().len();
        suspended.write("kept").await;
        suspended.change("suspend").await;
        assert_eq!(a.layers().len(), in_use + 2);
        pass(2 * LEASE_SECONDS).await;
        assert_eq!(a.layers().len(), in_use);
        assert_eq!(suspended.read().await, "kept");
        running.change("suspend").await;
    });
}

#[test]
fn a_moved_sandbox_whose_first_wake_fails_wakes_later_though_a_caller_waits_for_it() {
    TestFleet::new().run(async |fleet| {
        fleet.config.borrow_mut().limits.memory_mib = Some(512);
        let (a, b) = (fleet.start("a").await, fleet.start("b").await);
        let sandbox = create(&b, json!({ "host": "a" })).await;
        let in_the_way = create(&b, json!({ "host": "b" })).await;
        let waiting = sandbox.post("/commands", json!({ "shell": "sleep 20; exit 8" }));
        let moves = async {
            pass(1).await;
            a.api().post("/v1/hosts/a/drain", json!({})).await.json(200);
            pass(3).await;
            assert_eq!(sandbox.get("").await["state"], "suspended");
            in_the_way.change("suspend").await;
        };
        let (result, ()) = tokio::join!(waiting, moves);
        assert_eq!(result.json(200)["exit_code"], 8);
    });
}
