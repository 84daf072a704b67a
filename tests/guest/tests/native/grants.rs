//! Grants set their tools up in a real guest. `tests/rig` tries each tool at length.

use std::process::Command;

use caisson_guest_tests::{Ran, World, text};
use caisson_rig::registries;
use serde_json::json;

fn output(line: &str) -> String {
    Ran::of(Command::new("sh").args(["-c", line]), b"").ok().trim().into()
}

#[test]
fn go_and_micromamba_install_from_a_configured_registry_and_nothing_is_uploaded() {
    let world = World::new();
    let (index, files) = (world.site.origin("allowed.test"), world.site.origin("files.test"));
    let (proxy, channel) = (format!("{index}/go"), format!("{index}/forge"));
    registries::go(&world.site, &proxy, &files, "code.test/demo");
    registries::conda(&world.site, &channel, &["demo"]);
    world.configure(&format!("[registries]\ngo = ['{proxy}', '{files}']\nconda = ['{channel}']"));
    let daemon = world.serve();
    let policy = json!({ "grants": ["go=code.test/demo", "conda=demo"] });
    let sandbox = daemon.create(json!({ "snapshot": "curl", "policy": policy }));
    let [go, micromamba] =
        ["go", "micromamba"].map(|it| output(&format!("realpath $(command -v {it})")));
    sandbox.install(&go);
    sandbox.install(&micromamba);

    let installed = sandbox.sh(&format!(
        "set -e; mkdir /goroot
        GOROOT=/goroot GOPATH=/go {go} mod download code.test/demo@latest
        grep -o 'hello[^\"]*' /go/pkg/mod/code.test/demo@v1.0.0/greet/greet.go
        {micromamba} create -q -y -p /env demo >&2
        cat /env/share/demo/greeting"
    ));
    assert_eq!(installed, "hello from code.test/demo\nhello from demo\n");
    assert!(sandbox.trace("verdict=deny").is_empty());

    for url in [
        format!("{proxy}/code.test/demo/@v/v1.0.1.zip"),
        format!("{channel}/noarch/demo-2-0.conda"),
    ] {
        let refused = sandbox.run(json!({ "shell": format!("curl -s -T /etc/passwd {url}") }));
        assert!(text(&refused["stdout"]).contains("method_not_allowed"), "{refused}");
    }
    assert!(world.site.requests().iter().all(|seen| ["GET", "HEAD"].contains(&&*seen.method)));
}
