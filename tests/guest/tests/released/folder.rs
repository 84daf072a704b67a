//! Fills a data folder, through the release's API.

use caisson_guest_tests::{Daemon, World, items, text};
use serde_json::{Value, json};

use crate::{is_the_old_guest, reaches};

pub const SECRET: &str = "s3cret-of-the-release";
/// What the old policies are tried on. Each allows the first.
pub const PAGES: [(&str, &str); 4] =
    [("allowed.test", "/"), ("other.test", "/"), ("files.test", "/"), ("files.test", "/denied")];

/// What the folder holds, beside the sandbox `job`, its snapshots `full` and `disk`, and the image
/// `small`.
pub struct Folder {
    /// The release's last answers to `GET`s, by route.
    pub answers: Vec<(String, Value)>,
    /// The policy of `job`.
    pub policy: Value,
    /// A command of `job` that waits for its input.
    pub waiting: String,
    /// An export of `full`.
    pub export: Vec<u8>,
    pub key: String,
    pub revoked_key: String,
    /// E2B's description of a sandbox of that key.
    pub e2b: Value,
    /// A sandbox, its policy, and which of the pages it reached.
    pub old_policies: Vec<(String, Value, [bool; 4])>,
}

impl Folder {
    pub fn make(world: &World) -> Self {
        let hosts =
            ["allowed", "other", "files"].map(|name| format!("'{name}.test' = '127.0.0.1'\n"));
        let ca = world.ca.file();
        let config =
            format!("[upstream]\nca_files = [{ca:?}]\n[upstream.hosts]\n{}", hosts.concat());
        world.write("config.toml", config);
        let daemon = world.serve();

        let secret = json!({ "value": SECRET, "hosts": ["allowed.test"] });
        daemon.call("PUT", "/secrets/api", secret.to_string()).bytes(204);
        daemon.post("/images", json!({ "name": "small", "from": world.small_image() })).json(201);
        let policy = json!({
            "allow": [
                world.rule("allowed.test", json!({ "inject": [{ "secret": "api" }] })),
                world.rule("other.test", json!({ "budget": { "requests": 3 } })),
            ],
            "budget": { "requests": 100 },
        });
        let waiting = work(world, &daemon, &policy);
        let export = daemon.get("/snapshots/full/export").bytes(200);

        let new_key = |new: Value| text(&daemon.post("/keys", new).json(201)["token"]).to_owned();
        let key = new_key(
            json!({ "name": "ci", "quota": { "sandboxes": 4 }, "ceiling": { "hosts": ["*.test"] } }),
        );
        let revoked_key = new_key(json!({ "name": "revoked" }));
        daemon.call("DELETE", "/keys/revoked", "").bytes(204);
        let new =
            json!({ "templateID": "busybox", "timeout": 86_400, "envVars": { "FROM": "e2b" } });
        let (api_key, new) = (format!("e2b_{key}"), new.to_string());
        let e2b = daemon.try_send("POST", "/sandboxes", &[("x-api-key", &api_key)], new.as_bytes());
        let e2b = e2b.unwrap().json(201);

        let old_policies = old_policies(world).map(|policy| {
            let sandbox = daemon.create(json!({ "policy": policy }));
            let reached = PAGES.map(|(host, path)| reaches(world, &sandbox, host, path));
            (sandbox.id, policy, reached)
        });
        let deleted = daemon.create(json!({}));
        deleted.run(json!({ "shell": "echo gone; wget http://denied.test/" }));
        deleted.post("/taint", json!({ "reason": "read a ticket" })).json(200);
        deleted.snapshot(json!({ "name": "tainted" }));
        deleted.delete();

        // The stop suspends every sandbox. A second daemon says what was stored.
        daemon.stop();
        let daemon = world.serve();
        let answers = answers(&daemon, &deleted.id);
        daemon.stop();
        let old_policies = old_policies.into();
        Self { answers, policy, waiting, export, key, revoked_key, e2b, old_policies }
    }
}

/// Makes `job` and its snapshots, and gives the command that it leaves waiting.
fn work(world: &World, daemon: &Daemon, policy: &Value) -> String {
    let job = daemon.create(json!({
        "name": "job",
        "env": { "TOKEN": "from-env" },
        "labels": { "made": "earlier" },
        "ttl_seconds": 86_400,
        "policy": policy,
    }));
    job.sh("echo disk >/on-disk; echo memory >/dev/shm/in-memory");
    job.sh(
        "nc -ll -p 7 -e cat >/dev/null 2>&1 & until netstat -ltn | grep -q :7; do sleep 0.1; done",
    );
    is_the_old_guest(&job);
    job.run(json!({ "shell": "seq 20000; echo failed >&2; exit 7", "tool_call_id": "call_1" }));
    let tried = ["allowed.test", "other.test", "other.test", "files.test"];
    assert_eq!(tried.map(|host| reaches(world, &job, host, "/")), [true, true, true, false]);
    job.snapshot(json!({ "name": "full", "labels": { "kind": "full" } }));
    job.snapshot(json!({ "name": "disk", "kind": "disk" }));
    let waiting = job.start("echo before; cat");
    job.await_output(&waiting, "before");
    waiting
}

fn old_policies(world: &World) -> [Value; 2] {
    let denied = world.rule("files.test", json!({ "paths": ["/denied"] }));
    [
        json!({
            "allow": [world.host("allowed.test"), world.host("files.test")],
            "deny": [world.rule("files.test", json!({ "paths": [] })), denied],
        }),
        json!({
            "allow": [world.host("*.test"), world.rule("files.test", json!({ "taints": true }))],
            "deny": ["other.test", denied],
        }),
    ]
}

fn answers(daemon: &Daemon, deleted: &str) -> Vec<(String, Value)> {
    let get = |route: &str| daemon.get(route).json(200);
    let ids = |route: &str| -> Vec<String> {
        items(&get(route)).iter().map(|item| text(&item["id"]).into()).collect()
    };
    let mut routes = ["/sandboxes", "/snapshots", "/secrets", "/keys"].map(String::from).to_vec();
    let mut sandboxes = ids("/sandboxes");
    routes.extend(sandboxes.iter().map(|id| format!("/sandboxes/{id}/policy")));
    sandboxes.push(deleted.into());
    for id in sandboxes {
        let commands = format!("/sandboxes/{id}/commands");
        routes.extend(ids(&commands).iter().map(|command| format!("{commands}/{command}")));
        routes.push(format!("/sandboxes/{id}/trace"));
    }
    let answer = |route: String| {
        let mut answer = get(&route);
        // A cursor is not for keeping.
        answer.as_object_mut().unwrap().remove("next");
        (route, answer)
    };
    routes.into_iter().map(answer).collect()
}
