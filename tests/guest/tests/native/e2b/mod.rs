//! E2B's own SDKs against the daemon, and what of that API they cannot show.

use std::path::{Path, PathBuf};
use std::process::Command;

use caisson_guest_tests::{Daemon, Ran, Reply, World, root, text};
use serde_json::{Value, json};

/// Makes the default policy open `allowed.test`.
pub fn configure(world: &World) {
    let allowed = world.host("allowed.test");
    world.configure(&format!("[e2b]\ndefault_policy = {{ allow = ['{allowed}'] }}\n"));
    // A key reaches only the ports that an entry of `[upstream.hosts]` names.
    let config = std::fs::read_to_string(world.path("config.toml")).unwrap();
    let site = format!("'127.0.0.1:{}'", world.site.port());
    world.write("config.toml", config.replace("'127.0.0.1'", &site));
}

/// Makes the caller's `base` busybox, with a stand-in for bash.
pub fn make_base(daemon: &Daemon) {
    let sandbox = daemon.create(json!({}));
    sandbox.sh(r#"printf '#!/bin/sh\nexec /bin/sh "$@"\n' >/bin/bash && chmod 755 /bin/bash"#);
    sandbox.snapshot(json!({ "name": "base" }));
    sandbox.delete();
}

/// A daemon with both. It is called with a key, as the docs advise.
fn serve() -> (World, Daemon) {
    let world = World::new();
    configure(&world);
    let mut daemon = world.serve();
    daemon.token = world.cli(&["key", "create", "--name", "e2b"]).ok().trim().into();
    make_base(&daemon);
    (world, daemon)
}

fn script(name: &str) -> PathBuf {
    root().join("tests/guest/tests/native/e2b").join(name)
}

fn run_script(world: &World, daemon: &Daemon, command: &mut Command) {
    command.env("SITE_PORT", world.site.port().to_string()).env("CONTEXT", world.path("context"));
    // Without both URLs, an SDK would call E2B's hosted service.
    command.env("E2B_API_URL", &daemon.url).env("E2B_SANDBOX_URL", &daemon.url);
    command.env("E2B_VOLUME_API_URL", &daemon.url);
    Ran::of(command.env("E2B_API_KEY", format!("e2b_{}", daemon.token)), b"").ok();
}

/// Runs these steps of the Python script, or with none, all.
pub fn run_python_sdk(world: &World, daemon: &Daemon, steps: &[&str]) {
    let mut python = world.program(caisson_rig::python_tools().join("python"));
    run_script(world, daemon, python.arg(script("python_sdk.py")).args(steps));
}

fn only_the_allowed_arrived(world: &World) {
    let arrived: Vec<_> = world.site.requests().into_iter().map(|seen| seen.target).collect();
    assert!(!arrived.is_empty() && arrived.iter().all(|it| it == "/?allowed"), "{arrived:?}");
}

/// Gives the scripts an image to build templates on, and files to copy.
fn prepare_templates(world: &World, daemon: &Daemon) {
    daemon.post("/images", json!({ "name": "shell", "snapshot": "base" })).json(201);
    world.write("context/www/index.html", "from the template");
    world.write("context/www/ignored.log", "");
    world.write("context/.dockerignore", "**/*.log\n");
    world.write("context/a b.txt", "spaced");
}

#[test]
fn the_python_sdk_works_unmodified() {
    let (world, daemon) = serve();
    run_python_sdk(&world, &daemon, &[]);
    let has_token =
        |seen: &caisson_rig::Seen| seen.header("x-token") == Some("a-token-for-the-site");
    assert_eq!(world.site.requests().into_iter().filter(has_token).count(), 1);
    prepare_templates(&world, &daemon);
    let mut python = world.program(caisson_rig::python_tools().join("python"));
    run_script(&world, &daemon, python.arg(script("python_templates.py")));
    only_the_allowed_arrived(&world);
}

#[test]
fn the_javascript_sdk_works_unmodified() {
    let (world, daemon) = serve();
    let installed = Ran::of(&mut Command::new(root().join("tests/rig/setup-node")), b"");
    // Node looks for packages beside the script.
    let packages = Path::new(installed.ok().trim()).join("node_modules");
    std::os::unix::fs::symlink(packages, world.path("node_modules")).unwrap();
    let copy = world.write("sdk.mjs", std::fs::read(script("javascript_sdk.mjs")).unwrap());
    prepare_templates(&world, &daemon);
    run_script(&world, &daemon, world.program("node").arg(copy));
    only_the_allowed_arrived(&world);
}

fn control(daemon: &Daemon, key: &str, method: &str, path: &str, body: Value) -> Reply {
    let key = format!("e2b_{key}");
    daemon.try_send(method, path, &[("x-api-key", &key)], body.to_string().as_bytes()).unwrap()
}

fn read_passwd(daemon: &Daemon, sandbox: &Value, token_of: &Value) -> Reply {
    let headers = [
        ("e2b-sandbox-id", text(&sandbox["sandboxID"])),
        ("x-access-token", text(&token_of["envdAccessToken"])),
    ];
    daemon.try_send("GET", "/files?path=/etc/passwd", &headers, b"").unwrap()
}

#[test]
fn an_access_token_opens_one_sandbox_for_as_long_as_its_key_stands() {
    let world = World::new();
    let daemon = world.serve();
    let new = json!({ "templateID": "busybox", "timeout": 3600 });
    control(&daemon, "0123", "POST", "/sandboxes", new.clone()).json(401);
    let parent = control(&daemon, &daemon.token, "POST", "/sandboxes", new).json(201);
    let route = format!("/sandboxes/{}", text(&parent["sandboxID"]));
    let forks = control(&daemon, &daemon.token, "POST", &format!("{route}/fork"), json!({}));
    let fork = &forks.json(201)[0]["sandbox"];
    read_passwd(&daemon, fork, fork).bytes(200);
    read_passwd(&daemon, fork, &parent).json(401);
    read_passwd(&daemon, &parent, fork).json(401);
    daemon.try_send("GET", "/files?path=/etc/passwd", &[], b"").unwrap().json(401);

    // With no `default_policy` it reaches nothing.
    let native = daemon.sandbox(text(&fork["sandboxID"]));
    assert_eq!(daemon.get(&format!("/sandboxes/{}/policy", native.id)).json(200), json!({}));
    native.delete();
    let gone = read_passwd(&daemon, fork, fork).json(502);
    assert!(text(&gone["message"]).contains("was not found"), "{gone}");

    daemon.stop();
    let daemon = world.serve();
    read_passwd(&daemon, &parent, &parent).bytes(200);

    daemon.stop();
    let replaced = "0123456789abcdef";
    world.write("data/token", replaced);
    let daemon = world.serve();
    read_passwd(&daemon, &parent, &parent).json(401);
    let again = control(&daemon, replaced, "POST", &format!("{route}/connect"), json!({}));
    read_passwd(&daemon, &parent, &again.json(200)).bytes(200);
}
