//! Scoped keys: what each sees, how much it may have, and what revoking it ends.

use std::io::{ErrorKind, Read, Write};
use std::net::TcpStream;

use caisson_guest_tests::{
    DEADLINE, Daemon, Ran, Reply, World, eventually, files_holding, items, text,
};
use serde_json::{Value, json};

const TUNNEL: &str = "Connection: upgrade\r\nUpgrade: tcp\r\n";
const WEBSOCKET: &str = "Connection: upgrade\r\nUpgrade: websocket\r\n\
                         Sec-WebSocket-Version: 13\r\nSec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==\r\n";

/// Whoever holds one token, or none.
struct Holder<'a> {
    daemon: &'a Daemon,
    id: String,
    token: Option<String>,
}

impl<'a> Holder<'a> {
    fn of(daemon: &'a Daemon, token: Option<&str>) -> Self {
        Self { daemon, id: String::new(), token: token.map(Into::into) }
    }

    fn issue(daemon: &'a Daemon, key: Value) -> Self {
        let key = daemon.post("/keys", key).json(201);
        Self { id: text(&key["id"]).into(), ..Self::of(daemon, key["token"].as_str()) }
    }

    fn revoke(&self) {
        self.daemon.call("DELETE", &format!("/keys/{}", self.id), "").bytes(204);
    }

    fn call(&self, method: &str, route: &str, headers: &[(&str, &str)], body: &str) -> Reply {
        let bearer = format!("Bearer {}", self.token.as_ref().unwrap());
        let headers = [headers, &[("authorization", &bearer)]].concat();
        self.daemon.try_send(method, &format!("/v1{route}"), &headers, body.as_bytes()).unwrap()
    }

    fn get(&self, route: &str) -> Reply {
        self.call("GET", route, &[], "")
    }

    fn post(&self, route: &str, body: Value) -> Reply {
        self.call("POST", route, &[], &body.to_string())
    }

    /// The id of what a `POST` makes.
    fn make(&self, route: &str, body: Value) -> String {
        text(&self.post(route, body).json(201)["id"]).into()
    }

    /// Sends a request for a whole path, and leaves the answer unread.
    fn send(&self, method: &str, path: &str, headers: &str, body: &str) -> TcpStream {
        let mut stream = TcpStream::connect(self.daemon.url.trim_start_matches("http://")).unwrap();
        stream.set_read_timeout(Some(DEADLINE)).unwrap();
        let mut head = format!("{method} {path} HTTP/1.1\r\nHost: caisson\r\n{headers}");
        head.extend(self.token.iter().map(|token| format!("Authorization: Bearer {token}\r\n")));
        head.extend((!body.is_empty()).then(|| format!("Content-Length: {}\r\n", body.len())));
        // A refusal may come before the request is written whole.
        let _ = stream.write_all(format!("{head}\r\n{body}").as_bytes());
        stream
    }
}

/// Reads no more than the status, since some answers never end.
fn status(mut stream: &TcpStream) -> u16 {
    let mut start = [0; "HTTP/1.1 200".len()];
    stream.read_exact(&mut start).unwrap();
    str::from_utf8(&start[9..]).unwrap().parse().unwrap()
}

/// Each method and path that the daemon documents, and those that it does not. Deletions come
/// last, with a thing's parts before the thing.
fn routes(daemon: &Daemon) -> Vec<(String, String)> {
    let document = daemon.try_send("GET", "/openapi.json", &[], b"").unwrap().json(200);
    let mut routes = vec![("GET".to_owned(), "/metrics".to_owned())];
    routes.push(("POST".into(), "/v1/console/codes".into()));
    for end in ["", "/", "/index.html"] {
        routes.push(("GET".into(), format!("/v1/sandboxes/{{id}}/ports/8000{end}")));
    }
    for (path, item) in document["paths"].as_object().unwrap() {
        for (method, operation) in item.as_object().unwrap() {
            let parameters = operation["parameters"].as_array().unwrap().iter();
            let mut required =
                parameters.filter(|it| it["in"] == "query" && it["required"] == true);
            let query = required.next().map_or("", |parameter| match text(&parameter["name"]) {
                "path" if path.ends_with("/files") => "?path=/www/index.html",
                "path" => "?path=/www",
                "seq" => "?seq={seq}",
                "port" => "?port=8000",
                other => panic!("this test has no value for `{other}`"),
            });
            routes.push((method.to_uppercase(), format!("{path}{query}")));
        }
    }
    routes.sort_by_key(|(method, path)| (method == "DELETE", usize::MAX - path.len()));
    routes
}

#[test]
fn every_route_refuses_no_key_a_wrong_key_a_revoked_key_and_another_owners() {
    let world = World::new();
    let daemon = world.serve();
    let [owner, stranger, revoked, spare] = [(); 4].map(|()| Holder::issue(&daemon, json!({})));
    revoked.get("/sandboxes").json(200);
    revoked.revoke();
    let operator = Holder::of(&daemon, Some(&daemon.token));
    let (nobody, wrong) = (Holder::of(&daemon, None), Holder::of(&daemon, Some(&"0".repeat(64))));

    let once = [("idempotency-key", "same")];
    let created = owner.call("POST", "/sandboxes", &once, r#"{"name": "job"}"#).json(201);
    let sandbox = text(&created["id"]);
    assert_eq!(created["key"], owner.id);
    let line = "mkdir /www && echo hello >/www/index.html && httpd -p 8000 -h /www >/dev/null 2>&1";
    let command = owner.post("/sandboxes/job/commands", json!({ "shell": line })).json(200);
    assert_eq!(command["exit_code"], 0, "{command}");
    let snapshot = owner.make("/sandboxes/job/snapshots", json!({ "name": "saved" }));
    let secret = r#"{"value": "v4lu3", "hosts": ["allowed.test"]}"#;
    owner.call("PUT", "/secrets/mine", &[], secret).bytes(204);
    daemon.call("PUT", "/secrets/mine", secret).bytes(204);
    owner.post("/volumes", json!({ "name": "mine" })).json(201);

    // Nor does a list, a name, a field of a body or a replayed answer lead to another's things.
    for list in ["/sandboxes", "/snapshots", "/secrets", "/volumes"] {
        let counts = [&owner, &stranger].map(|holder| items(&holder.get(list).json(200)).len());
        assert_eq!(counts, [1, 0], "{list}");
    }
    stranger.get("/sandboxes/job").problem(404, "not_found", &[]);
    let other = stranger.call("POST", "/sandboxes", &once, r#"{"name": "job"}"#).json(201);
    assert_ne!(other["id"], sandbox);
    let others = stranger.make("/sandboxes/job/snapshots", json!({}));
    for theirs in [&snapshot, "saved", "curl"] {
        let to = json!({ "snapshot": theirs });
        for reply in [
            stranger.post("/sandboxes", to.clone()),
            stranger.post("/sandboxes/job/rollback", to.clone()),
            operator.post(&format!("/sandboxes/{}/rollback", text(&other["id"])), to),
            stranger.get(&format!("/sandboxes/job/changes?since={theirs}")),
            stranger.get(&format!("/snapshots/{others}/changes?since={theirs}")),
        ] {
            reply.problem(404, "not_found", &[theirs]);
        }
    }
    let mounting = json!({ "volumes": [{ "name": "mine", "path": "/data" }] });
    stranger.post("/sandboxes", mounting).problem(404, "not_found", &["mine"]);
    let rule = json!({ "host": "allowed.test", "inject": [{ "secret": "mine", "header": "X" }] });
    let policy = json!({ "allow": [rule] }).to_string();
    let inject = |holder: &Holder| holder.call("PUT", "/sandboxes/job/policy", &[], &policy);
    inject(&stranger).problem(400, "invalid_policy", &["no secret"]);
    inject(&owner).json(200);

    world.write("context/Dockerfile", "FROM busybox\n");
    let mut build = world.command(&["image", "build", "own", "--json"]);
    Ran::of(
        build.arg(world.path("context")).env("CAISSON_TOKEN", owner.token.as_ref().unwrap()),
        b"",
    )
    .ok();
    let builds = [&owner, &stranger].map(|holder| items(&holder.get("/builds").json(200)));
    assert_eq!(builds.each_ref().map(Vec::len), [1, 0]);

    let asking =
        json!({ "policy": { "allow": [{ "host": "*", "ask": true, "ask_seconds": 3600 }] } });
    let asker = daemon.sandbox(&owner.make("/sandboxes", asking));
    asker.start("wget http://allowed.test/");
    let approval = eventually("an approval", || items(&owner.get("/approvals").json(200)).pop());
    assert!(items(&stranger.get("/approvals").json(200)).is_empty());

    let denied =
        owner.post("/sandboxes/job/commands", json!({ "shell": "wget http://other.test/" }));
    let seq = denied.json(200)["denials"][0]["seq"].to_string();
    let url = owner.make("/sandboxes/job/urls", json!({ "port": 8000 }));
    let (routes, hosts) = (routes(&daemon), operator.get("/hosts").json(200));
    let mut owned = 0;
    for (method, route) in &routes {
        let (id, name) = match route.split(['/', '?']).nth(2) {
            Some("snapshots") => (&*snapshot, ""),
            Some("approvals") => (text(&approval["id"]), ""),
            Some("keys") => (&*spare.id, ""),
            Some("builds") => (text(&builds[0][0]["id"]), ""),
            Some("images") => ("", "busybox"),
            _ if route.contains("/urls/") => (sandbox, &*url),
            Some("hosts") => ("", text(&hosts["items"][0]["name"])),
            _ => (sandbox, "mine"),
        };
        let path = route.replace("{id}", id).replace("{name}", name);
        let path = path.replace("{cid}", text(&command["id"])).replace("{seq}", &seq);
        let (headers, body) = match route.split('?').next().unwrap().rsplit('/').next().unwrap() {
            "tunnel" => (TUNNEL, ""),
            "terminal" => (WEBSOCKET, ""),
            "{id}" if route.contains("/approvals/") => ("", r#"{"decision": "deny"}"#),
            "rollback" => ("", r#"{"snapshot": "saved"}"#),
            "{name}" if method == "PATCH" => ("", r#"{"shared": true}"#),
            _ => ("", ""),
        };
        let ask = |holder: &Holder| status(&holder.send(method, &path, headers, body));
        assert_eq!([&nobody, &wrong, &revoked].map(ask), [401; 3], "{method} {route}");

        let operators =
            ["/v1/keys", "/v1/hosts", "/v1/disk", "/v1/prune", "/metrics", "/v1/images/{"]
                .iter()
                .any(|it| route.starts_with(it))
                || route.ends_with("/sharing");
        // Each owner has its own names for secrets, so a `PUT` of one touches no other's.
        if operators {
            assert_eq!(ask(&owner), 403, "{method} {route}");
        } else if route.contains('{') && !(method == "PUT" && route.contains("/secrets/")) {
            assert_eq!(ask(&stranger), 404, "{method} {route}");
            owned += 1;
        }
        let needs_operator = operators || route.contains("/approvals/");
        assert!(!needs_operator || ask(&owner) == 403, "{method} {route}");
        let control = ask(if needs_operator { &operator } else { &owner });
        assert!(control <= 400 || control == 409 || control == 422, "{method} {route}: {control}");
    }
    assert!(owned >= 40, "only {owned} of {} routes have an owner", routes.len());
    // A deleted sandbox's trace is still its owner's alone.
    let trace = format!("/sandboxes/{sandbox}/trace");
    assert_eq!([&owner, &stranger].map(|holder| holder.get(&trace).status), [200, 404]);

    // No body is sent, so this refusal cannot have waited for it.
    let huge = owner.send("POST", "/v1/sandboxes", "Content-Length: 16777217\r\n", "");
    assert_eq!(status(&huge), 413);
    let deep = format!(r#"{{"policy": {{"allow": [{{"query": {}"#, "[".repeat(100_000));
    owner.call("POST", "/sandboxes", &[], &deep).problem(400, "invalid_policy", &["recursion"]);
    for (bytes, wanted) in [(60 << 10, 200), (65 << 10, 431)] {
        let header = format!("X-Padding: {}\r\n", "x".repeat(bytes));
        assert_eq!(status(&owner.send("GET", "/v1/sandboxes", &header, "")), wanted);
    }
}

#[test]
fn a_key_stays_within_its_quota_and_ceiling_and_ends_when_it_is_revoked() {
    let world = World::new();
    let flags = "key create --json --name ci --sandboxes 2 --memory 1100 --snapshots 1 \
                 --allow allowed.test --grant git";
    let key = world.cli(&flags.split(' ').collect::<Vec<_>>()).ok();
    let key: Value = serde_json::from_str(&key).unwrap();
    let token = text(&key["token"]);
    assert!(token.len() == 64 && token.bytes().all(|byte| b"0123456789abcdef".contains(&byte)));
    let daemon = world.serve();
    let holder = Holder::of(&daemon, Some(token));
    world.cli(&["key", "create", "--name", "ci"]).refused(1, &["in use"]);
    world.cli(&["key", "create", "--grant", "pipp"]).refused(1, &["pipp", "npm"]);
    assert!(world.cli(&["key", "ls"]).ok().contains("hosts=allowed.test modes=http grants=git"));

    let once = || daemon.try_call("POST", "/keys", &[("idempotency-key", "k")], b"{}").unwrap();
    let (first, again) = (once().json(201), once().json(201));
    assert_eq!((&again["id"], text(&again["token"])), (&first["id"], ""));
    let holding = |value: &Value| files_holding(&world.data(), text(value).as_bytes()).len();
    assert!(holding(&key["id"]) > 0 && holding(&key["token"]) + holding(&first["token"]) == 0);

    let under = json!({ "allow": ["allowed.test"] });
    let sandbox = holder.make("/sandboxes", json!({ "name": "job", "policy": under }));
    let git = |host| json!([{ "tool": "git", "url": format!("https://{host}/app") }]);
    for policy in [
        json!({ "allow": ["other.test"] }),
        json!({ "allow": [{ "host": "allowed.test", "mode": "tls" }] }),
        json!({ "grants": git("other.test") }),
    ] {
        for reply in [
            holder.post("/sandboxes", json!({ "policy": policy })),
            holder.post("/sandboxes/job/fork", json!({ "policy": policy })),
            holder.call("PUT", "/sandboxes/job/policy", &[], &policy.to_string()),
        ] {
            reply.problem(403, "forbidden", &["ceiling"]);
        }
    }
    let granted = |host| json!({ "shell": "true", "grants": git(host), "timeout_seconds": 500 });
    holder.post("/sandboxes/job/commands", granted("other.test")).problem(403, "forbidden", &[]);
    holder.post("/sandboxes/job/commands", granted("allowed.test")).json(200);
    let private = json!({ "policy": { "allow": [{ "host": "allowed.test", "private": true }] } });
    holder.post("/sandboxes", private).problem(403, "forbidden", &["operator"]);
    let from_host = r#"{"env": "HOME", "hosts": ["allowed.test"]}"#;
    holder.call("PUT", "/secrets/s", &[], from_host).problem(403, "forbidden", &["operator"]);
    daemon.sandbox(&sandbox).call("PUT", "/policy", r#"{"allow": ["other.test"]}"#).json(200);
    holder.post("/sandboxes/job/fork", json!({})).problem(403, "forbidden", &["ceiling"]);
    holder.call("PUT", "/sandboxes/job/policy", &[], &under.to_string()).json(200);

    let over =
        |route, body, field| holder.post(route, body).problem(429, "limit_reached", &[field]);
    over("/sandboxes", json!({ "memory_mib": 640 }), "quota.memory_mib");
    over("/sandboxes/job/fork", json!({ "count": 2 }), "quota.sandboxes");
    let mut raced = std::thread::scope(|threads| {
        let create = || holder.post("/sandboxes", json!({})).status;
        [(); 3].map(|()| threads.spawn(create)).map(|thread| thread.join().unwrap())
    });
    raced.sort_unstable();
    assert_eq!(raced, [201, 429, 429]);
    holder.make("/sandboxes/job/snapshots", json!({}));
    over("/sandboxes/job/snapshots", json!({}), "quota.snapshots");
    over("/snapshots/import", json!({}), "quota.snapshots");

    let secret = r#"{"value": "s3cr3t-of-the-key", "hosts": ["allowed.test"]}"#;
    holder.call("PUT", "/secrets/s", &[], secret).bytes(204);
    assert_eq!(holding(&json!("s3cr3t-of-the-key")), 1);
    let job = daemon.sandbox(&sandbox);
    job.sh("httpd -p 8000 >/dev/null 2>&1");
    let sleeping = job.start("sleep 9999");
    let open = |route: &str, headers| {
        holder.send("GET", &format!("/v1/sandboxes/job{route}"), headers, "")
    };
    let waiting = open(&format!("{sleeping}?wait=9999"), "");
    let e2b = daemon.try_send("GET", "/sandboxes/job", &[("x-api-key", token)], b"").unwrap();
    let inside = format!(
        "E2b-Sandbox-Id: {sandbox}\r\nX-Access-Token: {}\r\nContent-Type: application/connect+json\r\n",
        text(&e2b.json(200)["envdAccessToken"])
    );
    let watch = "\0\0\0\0\x0f{\"path\":\"/mnt\"}";
    let streams = [
        (holder.send("POST", "/filesystem.Filesystem/WatchDir", &inside, watch), 200),
        (open(&format!("{sleeping}/events"), ""), 200),
        (open("/trace", "Accept: text/event-stream\r\n"), 200),
        (open("/terminal", WEBSOCKET), 101),
        (open("/tunnel?port=8000", TUNNEL), 101),
    ];
    streams.iter().for_each(|(stream, wanted)| assert_eq!(status(stream), *wanted));

    world.cli(&["key", "rm", "ci"]).ok();
    assert_eq!(status(&waiting), 401);
    let start = std::time::Instant::now();
    for (mut stream, _) in streams {
        // Keep-alive comments would keep a plain read to the end from ever timing out.
        while stream.read(&mut [0; 4096]).unwrap_or_else(|error| {
            assert_eq!(error.kind(), ErrorKind::ConnectionReset);
            0
        }) > 0
        {
            assert!(start.elapsed() < DEADLINE, "a stream outlived its key");
        }
    }
    holder.get("/sandboxes").problem(401, "unauthorized", &["revoked"]);
    assert_eq!(holding(&json!("s3cr3t-of-the-key")), 0);
    assert_eq!(job.get(&sleeping).json(200)["state"], "running");
}
