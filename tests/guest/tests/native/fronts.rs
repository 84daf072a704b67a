//! What the command line and the HTTP front do with credentials, signals and private files.

use std::fs;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::os::unix::fs::PermissionsExt;
use std::process::{Command, Stdio};

use caisson_guest_tests::{Daemon, Ran, World, binary, items, text, until};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::json;

#[test]
fn the_folders_token_goes_only_to_its_own_daemon() {
    let world = World::new();
    let daemon = Daemon::spawn(&world, &mut world.command(&[]));
    let ls = |url: &str, token: &str| {
        Ran::of(world.command(&["ls"]).env("CAISSON_URL", url).env("CAISSON_TOKEN", token), b"")
    };
    let other = format!("127.0.0.1:{}", world.site.port());
    let refused = ls(&other, "");
    assert_eq!(world.site.connections(), 0, "{:?}", world.site.requests());
    refused.refused(1, &["CAISSON_TOKEN", &other]);
    ls(&other, "given");
    assert_eq!(world.site.requests()[0].header("authorization"), Some("Bearer given"));

    ls(&daemon.url, "").ok();
    ls(&daemon.url.replace("http://127.0.0.1", "localhost"), "").ok();
    // Whoever takes the port next is not the folder's daemon.
    daemon.kill();
    ls(&daemon.url, "").refused(1, &["CAISSON_TOKEN", "not a running daemon"]);
}

#[test]
fn a_short_token_is_refused_wherever_it_is_set() {
    let world = World::empty();
    let serve = |token: &str| {
        // A daemon that does start must not hold the test up.
        let mut command = world.program("timeout");
        command.arg("60").arg(binary()).args(["serve", "--listen", "127.0.0.1:0"]);
        Ran::of(command.env("CAISSON_TOKEN", token), b"")
    };
    serve("0123456789abcde").refused(1, &["CAISSON_TOKEN", "16 characters"]);
    let file = world.write("data/token", "x\n");
    serve("").refused(1, &["data/token", "16 characters"]);
    assert_eq!(fs::read_to_string(file).unwrap(), "x\n");

    let token = "0123456789abcdef";
    let mut daemon = Daemon::spawn(&world, world.command(&[]).env("CAISSON_TOKEN", token));
    daemon.token = token.into();
    daemon.get("/sandboxes").json(200);
}

#[test]
fn a_server_in_the_guest_gets_no_credential_and_sets_nothing_for_the_origin() {
    let world = World::new();
    let daemon = world.serve();
    let sandbox = daemon.create(json!({}));
    let echo = r"#!/bin/sh
sed '/^x-last/q' >/tmp/request
printf 'HTTP/1.1 200 OK\r\nSet-Cookie: a=b\r\nClear-Site-Data: *\r\nX-Own: answered\r\n'
printf 'Content-Length: %s\r\n\r\n' $(wc -c </tmp/request)
cat /tmp/request";
    sandbox.call("PUT", "/files?path=/echo&mode=755", echo).bytes(204);
    sandbox.start("nc -ll -p 8080 -e /echo");
    sandbox.sh("until netstat -ltn | grep -q :8080; do sleep 0.1; done");

    let mut stream = TcpStream::connect(daemon.url.trim_start_matches("http://")).unwrap();
    let request = format!(
        "POST /v1/sandboxes/{}/ports/8080/ HTTP/1.1\r\nHost: api\r\nConnection: close\r\n\
         Authorization: Bearer {}\r\nCookie: session=hidden\r\nCOOKIE: second=hidden\r\n\
         Proxy-Authorization: hidden\r\nX-Api-Key: hidden\r\nX-Forwarded-Access-Token: hidden\r\n\
         X-Own: passed\r\nTransfer-Encoding: chunked\r\nTrailer: x-access-token, x-last\r\n\r\n\
         4\r\nbody\r\n0\r\nx-access-token: hidden\r\nx-last: passed\r\n\r\n",
        sandbox.id, daemon.token
    );
    stream.write_all(request.as_bytes()).unwrap();
    let answer = std::io::read_to_string(stream).unwrap();
    for passed in ["x-own: passed", "\r\nbody\r\n", "x-last: passed", "x-own: answered"] {
        assert!(answer.contains(passed), "{passed:?} in {answer}");
    }
    for kept_back in ["hidden", &daemon.token, "set-cookie", "clear-site-data"] {
        assert!(!answer.contains(kept_back), "{kept_back:?} in {answer}");
    }
}

#[test]
fn captures_and_exports_are_private_whatever_the_umask_and_the_old_mode() {
    let world = World::new();
    let daemon = world.serve();
    let sandbox = daemon.create(json!({ "name": "job" }));
    let without_umask = |arguments: &[&str]| {
        let mut command = world.program("sh");
        command.args(["-c", r#"umask 0 && exec "$@""#, "sh"]).arg(binary()).args(arguments);
        command
    };
    let mode = |name: &str| world.path(name).metadata().unwrap().permissions().mode() & 0o777;
    for name in ["old.pcapng", "old.tar"] {
        fs::set_permissions(world.write(name, ""), fs::Permissions::from_mode(0o666)).unwrap();
    }
    for name in ["new.pcapng", "old.pcapng"] {
        let mut capture = without_umask(&["capture", "job", "-o", name]).spawn().unwrap();
        until("the capture to have frames", || {
            sandbox.run(json!({ "shell": "nslookup denied.test" }));
            world.path(name).metadata().is_ok_and(|file| file.len() > 0)
        });
        capture.kill().and_then(|()| capture.wait()).unwrap();
        assert_eq!(mode(name), 0o600, "{name}");
    }
    Ran::of(&mut without_umask(&["snapshot", "export", "curl", "-o", "old.tar"]), b"").ok();
    assert_eq!(mode("old.tar"), 0o600);

    world.cli(&["snapshot", "import", "old.tar"]).refused(1, &["curl", "in use"]);
    let id = world.cli(&["snapshot", "import", "old.tar", "--name", "again"]).ok();
    assert_eq!(daemon.get("/snapshots/again").json(200)["id"], id.trim());
}

#[test]
fn a_forks_flags_add_to_its_parents_policy_and_only_a_file_replaces_it() {
    let world = World::new();
    world.configure("[registries]\npip = ['https://files.test/simple/']\n");
    let daemon = world.serve();
    let policy = json!({ "deny": ["other.test"], "budget": { "requests": 3 } });
    daemon.create(json!({ "name": "parent", "policy": policy }));
    let policy_of_fork = |flags: &[&str]| {
        let id = world.cli(&[&["fork", "parent"], flags].concat()).ok();
        daemon.sandbox(id.trim()).get("/policy").json(200)
    };
    let added = policy_of_fork(&["--allow", "*.test", "--grant", "pip"]);
    let (deny, budget) = (&policy["deny"], &policy["budget"]);
    assert_eq!(
        added,
        json!({ "allow": ["*.test"], "grants": ["pip"], "deny": deny, "budget": budget })
    );
    world.write("policy.toml", "allow = ['files.test']");
    let replaced = policy_of_fork(&["--policy", "policy.toml", "--allow", "other.test"]);
    assert_eq!(replaced, json!({ "allow": ["files.test", "other.test"] }));
}

#[test]
fn rm_by_label_deletes_only_the_callers_own_and_prints_their_ids() {
    let world = World::new();
    let daemon = world.serve();
    let key = world.cli(&["key", "create"]).ok();
    let with_key =
        |arguments: &[&str]| Ran::of(world.command(arguments).env("CAISSON_TOKEN", &key), b"").ok();
    let theirs = with_key(&["create", "--label", "try=1"]);
    let ours = world.cli(&["create", "--label", "try=1"]).ok();
    world.cli(&["create", "--name", "job", "--label", "try=1"]).ok();

    let removed = world.cli(&["rm", "job", "--label", "try=1"]);
    let left = items(&daemon.get("/sandboxes").json(200));
    assert_eq!(left.iter().map(|it| text(&it["id"])).collect::<Vec<_>>(), [theirs.trim()]);
    assert!(removed.stderr.contains("kept 1"), "{removed:?}");
    assert_eq!(removed.ok(), ours);
    assert_eq!(with_key(&["rm", "--label", "try=1"]), theirs);
    daemon.get(&format!("/sandboxes/{}", theirs.trim())).json(404);
}

fn under_nohup(world: &World) -> Command {
    let mut command = world.program("nohup");
    command.arg(binary()).stdout(Stdio::null());
    command
}

#[test]
fn a_hang_up_suspends_every_sandbox_unless_nohup_ignores_it() {
    let world = World::new();
    // The test may itself run under nohup.
    let mut command = world.program("env");
    let daemon = Daemon::spawn(&world, command.arg("--default-signal=HUP").arg(binary()));
    let id = daemon.create(json!({})).id;
    daemon.sandbox(&id).sh("echo kept >/dev/shm/mark");
    daemon.stop_by(Signal::HUP);

    let daemon = Daemon::spawn(&world, &mut under_nohup(&world));
    kill_process(daemon.pid(), Signal::HUP).unwrap();
    assert_eq!(daemon.sandbox(&id).info()["state"], "suspended");

    // `run` and `mcp` listen for signals as `exec` does.
    let mut exec = under_nohup(&world);
    exec.args(["exec", &id, "--", "sh", "-c", "cat /dev/shm/mark -"]);
    let mut exec = exec.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let (mut output, mut said) = (BufReader::new(exec.stdout.take().unwrap()), String::new());
    output.read_line(&mut said).unwrap();
    kill_process(Pid::from_child(&exec), Signal::HUP).unwrap();
    daemon.sandbox(&id).sh("true");
    exec.stdin.take().unwrap().write_all(b"on\n").unwrap();
    output.read_to_string(&mut said).unwrap();
    assert_eq!((exec.wait().unwrap().code(), said.as_str()), (Some(0), "kept\non\n"));
}
