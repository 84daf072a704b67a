//! Cuts the power after each call that changes something. All that was acknowledged must hold.

mod calls;
mod disk;

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;

use caisson_guest_tests::{Daemon, World, items, length, seeded, text};
use caisson_layer::Layer;
use serde_json::{Value, json};

use self::calls::{Call, Caller};
use self::disk::Disk;

#[test]
fn all_that_a_call_acknowledged_survives_a_power_cut() {
    let mut random = seeded();
    let disk = Disk::new(World::new());
    let daemon = disk.world.serve();
    let mut caller = Caller::new(&disk.world, &daemon, random.fork());
    let mut before = view(&daemon);
    let (mut faults, mut seen) = (Vec::new(), BTreeSet::new());

    let further =
        std::iter::repeat_with(|| random.choice(Call::EACH).unwrap()).take(length(0, 200));
    for (step, call) in Call::EACH.into_iter().chain(further).enumerate() {
        if !caller.make(call) {
            assert!(step >= Call::EACH.len(), "{call:?} found nothing to work on");
            continue;
        }
        // Both come before any other call, whose commit would save this one's too.
        let at_once = disk.cut();
        disk.commit_journal();
        let later = disk.cut();
        let acknowledged = view(&daemon);
        assert_ne!(acknowledged, before, "{call:?} changed nothing that this test looks at");
        let wake = matches!(call, Call::Suspend | Call::Import)
            && (step < Call::EACH.len() || step % 3 == 0);
        for (when, cut, wake) in [("at once", at_once, wake), ("after a commit", later, false)] {
            for fault in check(&cut.world, &acknowledged, &caller, wake) {
                if seen.insert(fault.clone()) {
                    faults.push(format!("step {step}, {call:?}, cut {when}: {fault}"));
                }
            }
        }
        before = acknowledged;
    }
    assert!(faults.is_empty(), "{}", faults.join("\n"));
}

/// What a daemon says of everything that it stores, by route.
fn view(daemon: &Daemon) -> BTreeMap<String, Value> {
    let mut view = BTreeMap::new();
    let list = |route: &str| items(&daemon.get(route).json(200));
    for (kind, key) in
        [("snapshots", "id"), ("keys", "id"), ("secrets", "name"), ("images", "name")]
    {
        for item in list(&format!("/{kind}")) {
            view.insert(format!("/{kind}/{}", text(&item[key])), item);
        }
    }
    for mut info in list("/sandboxes") {
        let sandbox = daemon.sandbox(text(&info["id"]));
        let mut put = |route: &str, value| {
            view.insert(format!("/sandboxes/{}{route}", sandbox.id), value);
        };
        put("/policy", sandbox.get("/policy").json(200));
        for command in items(&sandbox.get("/commands").json(200)) {
            let route = format!("/commands/{}", text(&command["id"]));
            let result = sandbox.get(&route);
            let result = serde_json::from_slice::<Value>(&result.body).unwrap();
            put(&route, json!([result["state"], result["exit_code"], result["stdout"]]));
        }
        if info["state"] == "suspended" {
            let mut trace = sandbox.trace("");
            trace.retain(|event| event["kind"] == "request");
            put("/trace", trace.into());
        } else {
            // Its machine ends with the power.
            (info["state"], info["error"]) = (json!("running or failed"), Value::Null);
            info["host"].take();
        }
        // A cut may waste a part of the budget, so `check` wants only a lower bound.
        info["spent"].take();
        put("", info);
    }
    view
}

/// Starts a daemon on what a cut left, and says what does not hold there.
fn check(
    world: &World,
    acknowledged: &BTreeMap<String, Value>,
    caller: &Caller,
    wake: bool,
) -> Vec<String> {
    let daemon = Daemon::spawn(world, &mut world.command(&[]));
    let found = view(&daemon);
    let mut faults = Vec::new();
    for route in acknowledged.keys().chain(found.keys()).collect::<BTreeSet<_>>() {
        let [is, was] = [&found, acknowledged].map(|view| view.get(route).unwrap_or(&Value::Null));
        if is != was {
            faults.push(format!("{route} is {is}, and was {was}"));
        }
    }
    for (token, status) in &caller.tokens {
        let bearer = format!("Bearer {token}");
        let reply = daemon.try_send("GET", "/v1/secrets", &[("authorization", &bearer)], b"");
        if reply.unwrap().status != *status {
            faults.push(format!("a key's token does not get {status}"));
        }
    }
    for (id, held) in
        caller.sandboxes.iter().filter(|(id, _)| found.contains_key(&format!("/sandboxes/{id}")))
    {
        let spent = daemon.sandbox(id).info()["spent"]["requests"].as_u64().unwrap();
        if spent < held.requests {
            faults.push(format!("{id} has spent {spent} requests, and {} arrived", held.requests));
        }
    }
    faults.extend(broken_layers(world));
    if wake && faults.is_empty() {
        daemon.await_health();
        caller.wake_newest(&daemon);
    }
    faults
}

/// The layers that a record names, and that are missing or damaged.
fn broken_layers(world: &World) -> Vec<String> {
    let db = rusqlite::Connection::open(world.data().join("caisson.db")).unwrap();
    let sql = "SELECT DISTINCT atom FROM (
                   SELECT record FROM sandboxes WHERE deleted_ms IS NULL
                   UNION SELECT record FROM snapshots
                   UNION SELECT record FROM images
                   UNION SELECT record FROM bases
               ), json_tree(record) WHERE atom GLOB 'lyr_*'";
    let mut query = db.prepare(sql).unwrap();
    let named: Vec<String> =
        query.query_map([], |row| row.get(0)).unwrap().map(Result::unwrap).collect();
    assert!(!named.is_empty(), "no record names a layer");
    let verify = |id: &str| -> Result<(), caisson_layer::LayerError> {
        let layer = Layer::open(File::open(world.data().join("layers").join(id))?)?;
        caisson_layer_tools::verify(&layer).map(drop)
    };
    named.iter().filter_map(|id| Some(format!("layer {id}: {}", verify(id).err()?))).collect()
}
