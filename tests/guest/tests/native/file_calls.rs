//! File calls and `cp`: whose rights they have, and which names, modes and files they keep.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::panic::{AssertUnwindSafe, catch_unwind};

use caisson_guest_tests::{Daemon, Ran, Sandbox, World, items, text};
use serde_json::json;

type Case = fn(&World, &Daemon, &Sandbox<'_>);

/// The cases share one sandbox, and each runs even if another fails.
#[test]
fn file_calls_keep_rights_names_and_modes() {
    let world = World::new();
    let daemon = world.serve();
    let sandbox = daemon.create(json!({ "name": "box" }));
    sandbox.sh("mkdir -m 700 /private && echo secret >/private/file");
    let cases: [Case; 11] = [
        a_call_with_a_user_has_that_users_rights,
        a_planted_link_gives_no_more_than_its_owner_has,
        e2b_keeps_to_the_same_rights,
        a_cut_tar_is_refused,
        a_name_that_is_not_text_leads_back_to_its_file,
        the_costliest_names_are_listed,
        cp_leaves_out_what_git_would_run,
        cp_widens_no_mode,
        cp_replaces_a_file_wherever_it_is,
        cp_takes_mounts_or_says_that_it_did_not,
        a_mount_takes_no_options,
    ];
    let run = |case: &Case| catch_unwind(AssertUnwindSafe(|| case(&world, &daemon, &sandbox)));
    assert_eq!(cases.iter().map(run).filter(Result::is_err).count(), 0, "cases failed");
}

fn tar(name: &str) -> Vec<u8> {
    let (mut tar, mut header) = (tar::Builder::new(Vec::new()), tar::Header::new_gnu());
    header.set_size(3);
    header.set_mode(0o644);
    tar.append_data(&mut header, name, &b"new"[..]).unwrap();
    tar.into_inner().unwrap()
}

#[track_caller]
fn sh_as(sandbox: &Sandbox<'_>, user: &str, line: &str) {
    let result = sandbox.run(json!({ "shell": line, "user": user }));
    assert_eq!(result["exit_code"], 0, "{result:#}");
}

/// Tries each call on `folder`, which leads to `/private`.
fn each_call_is_forbidden(sandbox: &Sandbox<'_>, folder: &str, query: &str) {
    let calls = [
        ("PUT", "files", "/file", b"new".to_vec()),
        ("PUT", "files", "/more/file", b"new".to_vec()),
        ("PUT", "archive", "", tar("file")),
        ("GET", "files", "/file", vec![]),
        ("GET", "stat", "/file", vec![]),
        ("GET", "dir", "", vec![]),
        ("GET", "archive", "", vec![]),
        ("DELETE", "files", "/file", vec![]),
    ];
    for (method, call, rest, body) in calls {
        let route = format!("/{call}?path={folder}{rest}{query}");
        assert_eq!(sandbox.call(method, &route, body).status, 403, "{method} {route}");
    }
    assert_eq!(sandbox.sh("cat /private/*"), "secret\n");
}

fn a_call_with_a_user_has_that_users_rights(world: &World, _: &Daemon, sandbox: &Sandbox<'_>) {
    each_call_is_forbidden(sandbox, "/private", "&user=user");
    assert_eq!(sandbox.get("/files?path=/private/file&user=root").bytes(200), b"secret\n");
    sandbox.call("PUT", "/files?path=/etc/passwd&user=user", "").json(403);

    sandbox.sh("echo old >/shared && chmod 666 /shared");
    for path in ["/shared", "/tmp/own/a", "/tmp/own/a"] {
        sandbox.call("PUT", &format!("/files?path={path}&user=user"), "new").bytes(204);
        assert_eq!(sandbox.get(&format!("/files?path={path}&user=user")).bytes(200), b"new");
    }
    world.write("given/closed/b", "new");
    fs::set_permissions(world.path("given/closed"), Permissions::from_mode(0o555)).unwrap();
    world.cli(&["cp", "-u", "user", "given/.", "box:/tmp/own"]).ok();
    let owners = sandbox.sh("cd /tmp/own; stat -c '%U %a' /shared . a closed; stat -c %U closed/b");
    assert_eq!(owners, "root 666\nuser 755\nuser 644\nuser 555\nuser\n");
}

fn a_planted_link_gives_no_more_than_its_owner_has(_: &World, _: &Daemon, sandbox: &Sandbox<'_>) {
    let plant =
        "cd /tmp; ln -s /private door; ln -s /private/file file; mkdir work; ln -s work own-link
        ln -s /etc/passwd public; ! ln /etc/passwd hard";
    sh_as(sandbox, "user", plant);
    sandbox.get("/files?path=/tmp/file").problem(403, "forbidden", &["link file belongs to"]);
    sandbox.call("PUT", "/files?path=/tmp/file", "new").json(403);
    sandbox.call("PUT", "/files?path=/tmp/public", "new").json(403);
    sandbox.call("PUT", "/archive?path=/", tar("tmp/door/file")).json(403);
    each_call_is_forbidden(sandbox, "/tmp/door", "");
    sh_as(sandbox, "7:7", "umask 77; echo mine >/tmp/seventh");
    sh_as(sandbox, "user", "ln -s seventh /tmp/third");
    sandbox.get("/files?path=/tmp/third&user=7:7").json(403);

    // What the link's owner can reach is reached, and root's links lead anywhere.
    sandbox.get("/files?path=/tmp/public&user=7:7").bytes(200);
    sandbox.call("PUT", "/files?path=/tmp/own-link/new", "new").bytes(204);
    assert_eq!(sandbox.sh("ln -s /private /tmp/roots; cat /tmp/work/new"), "new");
    assert_eq!(sandbox.get("/files?path=/tmp/roots/file").bytes(200), b"secret\n");
    assert!(sandbox.get("/files?path=/proc/1/root/proc/version").bytes(200).starts_with(b"Linux"));
}

fn e2b_keeps_to_the_same_rights(_: &World, daemon: &Daemon, sandbox: &Sandbox<'_>) {
    let key = format!("e2b_{}", daemon.token);
    let route = format!("/sandboxes/{}/connect", sandbox.id);
    let connected = daemon.try_send("POST", &route, &[("x-api-key", &key)], b"{}").unwrap();
    let token = connected.json(200)["envdAccessToken"].clone();
    let headers = [("e2b-sandbox-id", &*sandbox.id), ("x-access-token", text(&token))];
    let call = |method, path: &str, body: &str| {
        daemon.try_send(method, path, &headers, body.as_bytes()).unwrap()
    };
    sh_as(sandbox, "user", "ln -s /private /tmp/e2b");
    call("GET", "/files?path=/private/file&username=user", "").json(403);
    call("GET", "/files?path=/tmp/e2b/file", "").json(403);
    call("POST", "/files?path=/tmp/e2b/file", "new").json(403);
    let rpc = |name, body: serde_json::Value| {
        call("POST", &format!("/filesystem.Filesystem/{name}"), &body.to_string())
    };
    for name in ["Stat", "ListDir", "MakeDir", "Remove", "CreateWatcher"] {
        rpc(name, json!({ "path": "/tmp/e2b/file" })).json(403);
    }
    rpc("Move", json!({ "source": "/shared", "destination": "/tmp/e2b/moved" })).json(403);

    // A call that names no user has root's rights, and what it writes is one change to a watcher.
    rpc("MakeDir", json!({ "path": "/app" })).json(200);
    let watcher = rpc("CreateWatcher", json!({ "path": "/app" })).json(200);
    call("POST", "/files?path=/app/a", "new").json(200);
    assert_eq!(sandbox.sh("stat -c %U /app/a; mkdir /app/end"), "user\n");
    let mut seen = Vec::new();
    caisson_guest_tests::until("the last change", || {
        let polled = rpc("GetWatcherEvents", watcher.clone()).json(200);
        let events = polled["events"].as_array().unwrap().iter();
        seen.extend(events.map(|it| format!("{} {}", &text(&it["type"])[11..], text(&it["name"]))));
        seen.iter().any(|event| event == "CREATE end")
    });
    assert_eq!(seen, ["CREATE a", "WRITE a", "CREATE end"]);
}

fn a_cut_tar_is_refused(_: &World, _: &Daemon, sandbox: &Sandbox<'_>) {
    for cut in [0, 1024] {
        let reply = sandbox.call("PUT", "/archive?path=/cut", &tar("file")[..cut]);
        reply.problem(400, "invalid_request", &["cut short"]);
    }
    let long = "\u{1}".repeat(900_000);
    sandbox.call("PUT", "/archive?path=/cut", tar(&long)).problem(
        400,
        "invalid_request",
        &["4095"],
    );
}

fn a_name_that_is_not_text_leads_back_to_its_file(
    _: &World,
    daemon: &Daemon,
    sandbox: &Sandbox<'_>,
) {
    sandbox.sh(r"mkdir /odd; cd /odd; printf byte >$(printf 'a\377'); printf text >'a\xff'");
    let snapshot = sandbox.snapshot(json!({}));
    let changes = items(&sandbox.get("/changes").json(200));
    let paths = changes.iter().map(|it| text(&it["path"])).filter(|it| it.starts_with("/odd/"));
    let read = |path: &str| {
        let route = format!("/files?path={}", path.replace('\\', "%5C"));
        let saved = daemon.get(&format!("/snapshots/{}{route}", text(&snapshot["id"])));
        [sandbox.get(&route).bytes(200), saved.bytes(200)]
    };
    assert_eq!(paths.map(read).collect::<Vec<_>>(), [[b"text"; 2], [b"byte"; 2]]);
}

fn the_costliest_names_are_listed(_: &World, _: &Daemon, sandbox: &Sandbox<'_>) {
    let (mut tar, target) = (tar::Builder::new(Vec::new()), "\u{1}".repeat(4095));
    for number in 0..200 {
        let mut header = tar::Header::new_gnu();
        header.set_entry_type(tar::EntryType::Symlink);
        header.set_mode(0o777);
        header.set_size(0);
        tar.append_link(&mut header, format!("{number:\u{1}<255}"), &target).unwrap();
    }
    sandbox.call("PUT", "/archive?path=/costly", tar.into_inner().unwrap()).bytes(204);
    let listed = items(&sandbox.get("/dir?path=/costly").json(200));
    assert_eq!(listed.iter().filter(|it| it["target"] == target).count(), 200);
}

fn cp_leaves_out_what_git_would_run(world: &World, _: &Daemon, sandbox: &Sandbox<'_>) {
    let commit =
        "cd repo; git add -A; git -c user.name=a -c user.email=a@b commit -q --allow-empty -m a";
    let sh = |line| Ran::of(world.program("sh").args(["-ec", line]), b"").ok();
    sh("git init -q repo");
    world.cli(&["cp", "repo", "box:/src"]).ok();
    sandbox.sh(r"cd /src; echo work >work; mkdir -p .git/hooks; h=.git/hooks/pre-commit
        printf '#!/bin/sh\ntouch ../ran\n' >$h; chmod +x $h");
    let said = world.cli(&["cp", "box:/src/.", "repo"]);
    sh(commit);
    assert!(!world.path("ran").exists() && world.path("repo/work").exists());
    assert_eq!((said.status, said.stderr.lines().count()), (0, 2), "{said:?}");
    assert!(said.stderr.contains("left out .git/hooks/pre-commit"), "{said:?}");
    let hook = ["cp", "box:/src/.git/hooks/pre-commit", "repo/.git/hooks"];
    world.cli(&hook).refused(1, &["--trust-git"]);
    world.cli(&["cp", "--trust-git", "box:/src/.", "repo"]).ok();
    sh(commit);
    assert!(world.path("ran").exists());
}

fn cp_widens_no_mode(world: &World, _: &Daemon, sandbox: &Sandbox<'_>) {
    sandbox.sh("mkdir /modes; echo new >/modes/key");
    for source in ["box:/modes/key", "box:/modes/."] {
        let key = world.write("modes/key", "old");
        fs::set_permissions(&key, Permissions::from_mode(0o600)).unwrap();
        world.cli(&["cp", source, "modes"]).ok();
        assert_eq!(fs::read(&key).unwrap(), b"new\n");
        assert_eq!(key.metadata().unwrap().permissions().mode() & 0o777, 0o600);
    }
}

fn cp_replaces_a_file_wherever_it_is(world: &World, _: &Daemon, sandbox: &Sandbox<'_>) {
    sandbox.sh("printf new >/small");
    let folder = tempfile::tempdir_in("/dev/shm").unwrap();
    let old = folder.path().join("old");
    fs::write(&old, "a longer file").unwrap();
    world.cli(&["cp", "box:/small", old.to_str().unwrap()]).ok();
    assert_eq!(fs::read_to_string(old).unwrap(), "new");
    assert_eq!(world.cli(&["cp", "box:/small", "/dev/fd/1"]).ok(), "new");
}

fn cp_takes_mounts_or_says_that_it_did_not(world: &World, _: &Daemon, sandbox: &Sandbox<'_>) {
    sandbox.sh("mkdir -p /top/memory /top/kernel; cd /top; mkfifo pipe
        mount -t tmpfs none memory && mount -t proc none kernel && echo kept >memory/file");
    let said = world.cli(&["cp", "box:/top", "top"]);
    assert_eq!(fs::read(world.path("top/memory/file")).unwrap(), b"kept\n");
    assert!(
        ["left out kernel", "left out pipe"].iter().all(|it| said.stderr.contains(it)),
        "{said:?}"
    );
    said.ok();
}

fn a_mount_takes_no_options(world: &World, _: &Daemon, _: &Sandbox<'_>) {
    let said = world.cli(&["run", "--mount", "m:/src:ro", "--", "true"]);
    assert!(said.status != 0 && said.stderr.contains("no option such as `:ro`"), "{said:?}");
}
