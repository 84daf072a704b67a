//! The last release makes a data folder, and the binary under test opens it whole. The suspended
//! guests hold the release's agent.

#![allow(clippy::unwrap_used, clippy::panic)]

mod folder;

use caisson_guest_tests::{Daemon, Sandbox, World, binary, items, text};
use serde_json::{Value, json};

use self::folder::{Folder, PAGES, SECRET};

#[test]
fn a_data_folder_of_the_last_release_opens_whole_and_its_sandboxes_wake() {
    let released = std::env::var_os("CAISSON_RELEASED_BIN");
    let mut world = World::empty();
    world.binary = released.unwrap_or_else(|| panic!("run this with `make test-upgrade`")).into();
    let folder = Folder::make(&world);

    world.binary = binary();
    world.configure("");
    let daemon = world.serve();
    for (route, was) in &folder.answers {
        let is = daemon.get(route).json(200);
        assert!(holds(&is, was), "{route} is {is:#}\nand was {was:#}");
    }
    old_guest_works(&world, &daemon, &folder);
    stored_things_work(&world, &daemon, &folder);
    old_policies_reach_no_more(&world, &daemon, &folder);

    // What the upgrade wrote opens too.
    daemon.stop();
    let daemon = world.serve();
    is_the_old_guest(&daemon.sandbox("job"));
    old_policies_reach_no_more(&world, &daemon, &folder);
}

/// Whether `is` has all that `was` had. An object may have gained fields.
fn holds(is: &Value, was: &Value) -> bool {
    match (is, was) {
        (Value::Object(is), Value::Object(was)) => {
            was.iter().all(|(key, was)| holds(is.get(key).unwrap_or(&Value::Null), was))
        }
        (Value::Array(is), Value::Array(was)) => {
            is.len() == was.len() && is.iter().zip(was).all(|(is, was)| holds(is, was))
        }
        _ => is == was,
    }
}

/// Its variable, its disk and its memory are there, and its process still answers.
#[track_caller]
fn is_the_old_guest(sandbox: &Sandbox) {
    let line = "echo $TOKEN; cat /on-disk /dev/shm/in-memory; echo ping | nc 127.0.0.1 7";
    assert_eq!(sandbox.sh(line), "from-env\ndisk\nmemory\nping\n");
}

/// Whether a request for this page arrives.
fn reaches(world: &World, sandbox: &Sandbox, host: &str, path: &str) -> bool {
    let earlier = world.site.requests().len();
    sandbox.run(json!({ "argv": ["wget", "-qO-", format!("{}{path}", world.site.origin(host))] }));
    world.site.requests().len() > earlier
}

fn old_guest_works(world: &World, daemon: &Daemon, folder: &Folder) {
    let job = daemon.sandbox("job");
    is_the_old_guest(&job);
    job.call("POST", &format!("{}/stdin?close=true", folder.waiting), "after\n").bytes(204);
    let waited = job.wait(&folder.waiting);
    assert_eq!((&waited["exit_code"], text(&waited["stdout"])), (&json!(0), "before\nafter\n"));
    let slow = job.run(json!({ "shell": "sleep 999", "timeout_seconds": 1 }));
    assert_eq!(slow["timed_out"], true, "{slow:#}");

    job.call("PUT", "/files?path=/work/new&mode=600", "written").bytes(204);
    assert_eq!(job.get("/files?path=/work/new").bytes(200), b"written");
    // The old agent would act with root's rights.
    for (method, body) in [("PUT", "x"), ("GET", "")] {
        let refused = job.call(method, "/files?path=/work/new&user=user", body);
        refused.problem(501, "unsupported", &["disk_only"]);
    }
    job.get("/stat?path=/work/new").json(200);
    assert_eq!(items(&job.get("/dir?path=/work").json(200)).len(), 1);
    let tar = job.get("/archive?path=/work").bytes(200);
    job.call("PUT", "/archive?path=/copy", tar).bytes(204);
    world.cli(&["cp", "job:/copy", "copied"]).ok();
    world.cli(&["cp", "copied", "job:/back"]).ok();
    job.call("DELETE", "/files?path=/work/new", "").bytes(204);
    assert_eq!(job.sh("cat /back/new; ls /work"), "written");

    // The secret and the CA are the old ones, and one request of the rule's three is left.
    assert!(reaches(world, &job, "allowed.test", "/"));
    let seen = world.site.requests().pop().unwrap();
    assert_eq!(seen.header("authorization"), Some(&*format!("Bearer {SECRET}")));
    assert!(!reaches(world, &job, "files.test", "/"));
    let fork = job.fork(json!({})).remove(0);
    is_the_old_guest(&fork);
    let metered = [&job, &job, &fork].map(|sandbox| reaches(world, sandbox, "other.test", "/"));
    assert_eq!(metered, [true, false, false]);
    fork.delete();

    job.snapshot(json!({ "name": "upgraded" }));
    let changes = items(&daemon.get("/snapshots/upgraded/changes?since=full").json(200));
    assert!(changes.iter().any(|change| change["path"] == "/back/new"), "{changes:?}");
    daemon.post("/volumes", json!({ "name": "data" })).json(201);
    let mut new =
        json!({ "snapshot": "upgraded", "volumes": [{ "name": "data", "path": "/data" }] });
    let refused = daemon.post("/sandboxes", new.clone());
    refused.problem(409, "incompatible", &["before volumes", "disk_only"]);
    new["disk_only"] = true.into();
    let booted = daemon.create(new);
    assert_eq!(booted.sh("grep -q ' /data ' /proc/mounts && cat /back/new"), "written");
    booted.delete();
    assert_eq!(job.change("suspend"), "suspended");
    is_the_old_guest(&job);
    job.post("/rollback", json!({ "snapshot": "full" })).json(200);
    is_the_old_guest(&job);
    assert!(!reaches(world, &job, "other.test", "/"));
}

fn stored_things_work(world: &World, daemon: &Daemon, folder: &Folder) {
    assert_eq!(daemon.get("/snapshots/full/files?path=/on-disk").bytes(200), b"disk\n");
    let exported_now = daemon.get("/snapshots/full/export").bytes(200);
    daemon.call("POST", "/snapshots/import?name=old-export", &folder.export).json(201);
    daemon.call("POST", "/snapshots/import?name=new-export", exported_now).json(201);
    for snapshot in ["full", "old-export", "new-export"] {
        let restored = daemon.create(json!({ "snapshot": snapshot, "policy": folder.policy }));
        is_the_old_guest(&restored);
        // The snapshot had spent two requests of the three.
        reaches(world, &restored, "other.test", "/");
        assert!(!reaches(world, &restored, "other.test", "/"), "from {snapshot}");
        restored.delete();
    }
    for (new, line, said) in [
        (json!({ "snapshot": "disk" }), "cat /on-disk", "disk\n"),
        // The guest had not flushed the file when the release took this one.
        (json!({ "snapshot": "full", "disk_only": true }), "cat /on-disk", "disk\n"),
        (json!({ "image": "small" }), "echo $MOTTO", "small\n"),
        (json!({}), "echo new", "new\n"),
    ] {
        let sandbox = daemon.create(new);
        assert_eq!(sandbox.sh(line), said);
        sandbox.delete();
    }

    let send =
        |path: &str, headers: &[(&str, &str)]| daemon.try_send("GET", path, headers, b"").unwrap();
    let list =
        |token: &str| send("/v1/sandboxes", &[("authorization", &format!("Bearer {token}"))]);
    list(&folder.revoked_key).json(401);
    let (id, token) = (text(&folder.e2b["sandboxID"]), text(&folder.e2b["envdAccessToken"]));
    let owned = items(&list(&folder.key).json(200));
    assert_eq!(owned.iter().map(|it| text(&it["id"])).collect::<Vec<_>>(), [id]);
    let read = |token| {
        send("/files?path=/etc/passwd", &[("e2b-sandbox-id", id), ("x-access-token", token)])
    };
    assert!(read(token).bytes(200).starts_with(b"root:"));
    read("wrong").json(401);
    assert_eq!(daemon.sandbox(id).sh("echo $FROM"), "e2b\n");
}

/// Policies that the release took, and that are errors today.
fn old_policies_reach_no_more(world: &World, daemon: &Daemon, folder: &Folder) {
    for (id, policy, reached) in &folder.old_policies {
        let sandbox = daemon.sandbox(id);
        daemon.post("/sandboxes", json!({ "policy": policy })).problem(400, "invalid_policy", &[]);
        let fork = sandbox.fork(json!({})).remove(0);
        for sandbox in [&sandbox, &fork] {
            let now = PAGES.map(|(host, path)| reaches(world, sandbox, host, path));
            let no_more = now.iter().zip(reached).all(|(now, before)| now <= before);
            assert!(now[0] && no_more, "{now:?}, and before {reached:?}, under {policy}");
        }
        fork.delete();
    }
}
