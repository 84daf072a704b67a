//! What is at rest outlives its host.

use std::collections::BTreeMap;
use std::os::unix::fs::MetadataExt;
use std::thread::scope;

use caisson_guest_tests::{Fleet, Host, Sandbox, items, text, until};
use serde_json::{Value, json};

use super::{COUNT, await_more_output, counted, saved_layers};

const FETCHED: &str = "caisson_fetched_bytes_total";

/// `None` if the request arrived, or else why it was denied.
fn denial(sandbox: &Sandbox, url: &str) -> Option<String> {
    let ran = sandbox.run(json!({ "argv": ["wget", "-q", "-O-", url] }));
    assert_eq!(ran["exit_code"] == 0, ran["denials"] == json!([]), "{ran:#}");
    ran["denials"][0]["reason"].as_str().map(String::from)
}

/// The inode and the size of each layer that a host has.
fn layer_files(host: &Host) -> BTreeMap<String, (u64, u64)> {
    let describe = |name: String| {
        let file = host.world.data().join("layers").join(&name).metadata().ok()?;
        Some((name, (file.ino(), file.len())))
    };
    host.world.files("layers").into_iter().filter_map(describe).collect()
}

/// Runs `wake`, and checks that of `needed`, the host fetched just those that it lacked.
fn fetches_only_what_it_lacks(host: &Host, needed: &[String], wake: impl FnOnce()) {
    let (before, fetched) = (layer_files(host), host.metric(FETCHED));
    let (had, lacked): (Vec<_>, Vec<_>) = needed.iter().partition(|id| before.contains_key(*id));
    assert!(!had.is_empty() && !lacked.is_empty(), "{needed:?} and {before:?}");
    wake();
    let after = layer_files(host);
    assert_eq!(host.metric(FETCHED) - fetched, lacked.iter().map(|id| after[*id].1).sum::<u64>());
    assert!(had.iter().all(|id| after[*id] == before[*id]), "{before:?} and {after:?}");
    assert!(after.keys().all(|id| before.contains_key(id) || needed.contains(id)), "{after:?}");
}

fn images(host: &Host) -> Vec<Value> {
    items(&host.get("/images").json(200))
}

#[test]
fn a_suspended_sandbox_its_snapshot_and_an_image_outlive_their_host_and_its_folder() {
    let fleet = Fleet::start();
    let (world, [a, b]) = (&fleet.world, fleet.hosts(["a", "b"]));
    let archive = world.small_image();
    let build = |host: &Host| host.post("/images", json!({ "name": "small", "from": archive }));
    let built = scope(|threads| {
        [&a, &b]
            .map(|host| threads.spawn(move || build(host)))
            .map(|it| it.join().unwrap().json(201))
    });
    assert_eq!(built[0], built[1], "two hosts share one build");
    std::fs::remove_file(archive).unwrap();
    let built = images(&a);
    b.create(json!({ "host": "b" })).delete();

    let policy = json!({
        "allow": [
            world.host("allowed.test"),
            world.rule("files.test", json!({ "taints": true })),
            world.rule("other.test", json!({ "when_tainted": "keep" })),
        ],
        "budget": { "requests": 4 },
    });
    let [open, page, kept] =
        ["allowed.test", "files.test", "other.test"].map(|name| world.site.origin(name));
    let on_a = a.create(json!({ "host": "a", "name": "job", "policy": policy }));
    on_a.sh("echo disk >/note; echo memory >/dev/shm/note");
    on_a.snapshot(json!({ "name": "early" }));
    assert_eq!([&open, &kept, &page].map(|url| denial(&on_a, url)), [None, None, None]);
    on_a.sh("echo later >>/note");
    let counter = on_a.start(COUNT);
    on_a.await_output(&counter, "3\n");
    assert_eq!(on_a.info()["host"], "a");
    assert_eq!(on_a.change("suspend"), "suspended");
    let (id, trace) = (on_a.id.clone(), on_a.trace(""));
    let (commands, output) = (on_a.get("/commands").json(200), on_a.get(&counter).json(200));
    until("the release", || b.view_of("a")["sandboxes"] == 0);
    let folder = a.world.data();
    drop(a);
    assert!(!folder.exists());

    let on_b = b.sandbox("job");
    let info = on_b.info();
    assert_eq!((&info["host"], &info["tainted"]), (&Value::Null, &json!(true)));
    assert_eq!(info["spent"]["requests"], 3);
    assert_eq!((on_b.trace(""), on_b.get("/commands").json(200)), (trace.clone(), commands));
    assert_eq!(on_b.get(&counter).json(200), output);
    fetches_only_what_it_lacks(&b, &saved_layers(&fleet, &id), || drop(on_b.change("resume")));
    assert_eq!(on_b.info()["host"], "b");
    await_more_output(&on_b, &counter);
    assert_eq!(on_b.sh("cat /note /dev/shm/note; touch /stop"), "disk\nlater\nmemory\n");
    let ended = on_b.wait(&counter);
    assert_eq!(ended["exit_code"], 0);
    assert!(counted(text(&ended["stdout"])) > counted(text(&output["stdout"])));
    let verdicts = [&open, &kept, &kept].map(|url| denial(&on_b, url));
    assert_eq!(verdicts, [Some("tainted".into()), None, Some("budget_spent".into())]);
    assert_eq!(world.site.requests().len(), 4);
    assert_eq!(on_b.trace("")[..trace.len()], trace);
    assert_eq!(on_b.count_events("trace_gap"), 0);

    let [c] = fleet.hosts(["c"]);
    let restored = c.create(json!({ "host": "c", "snapshot": "early" }));
    assert_eq!(restored.sh("cat /note /dev/shm/note"), "disk\nmemory\n");
    let small = c.create(json!({ "host": "c", "image": "small" }));
    assert_eq!(small.sh("echo $MOTTO"), "small\n");
    assert_eq!([&restored, &small].map(|it| it.info()["host"].clone()), ["c", "c"]);
    assert_eq!(images(&c), built, "no image is built again");
}
