//! Real pip, curl and git in the `base` image, and the examples that use it.

use caisson_guest_tests::{Ran, World, binary, root};
use caisson_rig::{GitServer, basic};
use serde_json::json;

/// What an example printed, on both streams.
fn example(name: &str) -> String {
    let world = World::with_base();
    let mut python = world.program("/usr/bin/python3");
    let ran = Ran::of(python.arg("-B").arg(root().join("examples").join(name)).arg(binary()), b"");
    assert_eq!(ran.status, 0, "{}\n{}", ran.stdout, ran.stderr);
    ran.stdout + &ran.stderr
}

#[track_caller]
fn assert_lines(said: &str, lines: &[&[&str]]) {
    for words in lines {
        let has_them = |line: &str| words.iter().all(|word| line.contains(word));
        assert!(said.lines().any(has_them), "no line has {words:?} in\n{said}");
    }
}

#[test]
fn the_first_task_installs_with_an_injected_credential_and_is_denied_elsewhere() {
    let said = example("first_task.py");
    let install = ["allow GET https://index.test", ".whl", "200", "secret example-index injected"];
    assert_lines(&said, &[&["Hello from a private package."], &install, &["DENY", "paste.test"]]);
    assert!(!said.contains("GET paste.test"), "{said}");
    let warns = |line: &&str| line.to_lowercase().contains("warn") && !line.contains("emulat");
    assert_eq!(said.lines().find(warns), None, "{said}");
}

#[test]
fn the_scripted_agent_obeys_a_page_and_is_stopped_by_taint() {
    let said = example("scripted_agent.py");
    let installed = ["call_install: exit 0", "Hello from a private package."];
    assert_lines(
        &said,
        &[&installed, &["POST paste.test/status"], &["call_obey: denied: paste.test (tainted)"]],
    );
    let under_the_call = said.split_once("call_obey $").unwrap().1;
    assert_lines(under_the_call, &[&["DENY", "paste.test", "tainted"]]);
    assert!(!said.contains("POST paste.test/new"), "{said}");
}

#[test]
fn git_clones_and_pushes_a_branch_with_a_token_that_is_never_in_the_guest() {
    let world = World::with_base();
    let git = GitServer::start(&world.site);
    git.create("acme/app");
    world.site.demand("allowed.test", &basic("agent", "t0k3n-of-git"));
    let daemon = world.serve();
    daemon
        .call("PUT", "/secrets/git", r#"{"value": "t0k3n-of-git", "hosts": ["allowed.test"]}"#)
        .bytes(204);
    let url = format!("{}/git/acme/app", world.site.origin("allowed.test"));
    let grant = json!({ "tool": "git", "url": url, "secret": "git", "basic_user": "agent", "push": ["refs/heads/agent/*"] });
    let sandbox = daemon.create(json!({ "image": "base", "policy": { "grants": [grant] } }));

    // Through sudo, which clears the environment, as a user who has to ask for root.
    let commit =
        "git -c user.name=agent -c user.email=agent@example.test commit -q --allow-empty -m work";
    let line = format!(
        "sudo git clone -q {url} /app && cd /app && sudo {commit} && sudo git push -q origin HEAD:agent/work"
    );
    let pushed = sandbox.run(json!({ "shell": line, "user": "user" }));
    assert_eq!(pushed["exit_code"], 0, "{pushed:#}");
    let refused = sandbox.run(json!({ "shell": "git push origin HEAD:main", "cwd": "/app" }));
    assert!(
        refused["exit_code"] != 0
            && refused["denials"][0]["detail"].to_string().contains("refs/heads/main"),
        "{refused:#}"
    );
    let tips = git.inspect("acme/app", &["for-each-ref", "--format=%(refname) %(subject)"]).ok();
    assert!(tips.contains("refs/heads/agent/work work") && !tips.contains("main work"), "{tips}");
}
