//! What a denial advises works as typed, and opens no more than was denied.

use std::io::{Read, Write};

use caisson_guest_tests::{Ran, World};
use caisson_rig::Scripted;
use serde_json::json;

fn advice(denied: &Ran) -> &str {
    let after =
        denied.stderr.split_once("allow it with ").unwrap_or_else(|| panic!("{denied:?}")).1;
    after.lines().next().unwrap()
}

#[test]
fn each_denials_advice_lets_that_request_pass_and_no_wider_one() {
    let world = World::new();
    let [allowed, other, files] =
        ["allowed", "other", "files"].map(|it| world.host(&format!("{it}.test")));
    world.configure(&format!("[registries]\npip = ['https://{allowed}/simple/']\n"));
    let daemon = world.serve();
    let rule = |fields| json!({ "allow": [world.rule("allowed.test", fields)] });
    let (here, there) = (format!("https://{allowed}"), format!("https://{other}"));
    let upgrade = "--http1.1 -H 'Connection: upgrade' -H 'Upgrade: websocket' -H 'Sec-WebSocket-Version: 13' -H 'Sec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA=='";
    let server =
        Scripted::tcp(|mut it| it.read_exact(&mut [0; 3]).and_then(|()| it.write_all(b"hello")));
    let gopher = format!("allowed.test:{}", server.port());
    let both = json!({ "allow": [&allowed, &other] });
    // The policy, the request, and a wider one that stays denied.
    let cases = [
        ("host", json!({}), there.clone(), format!("https://{files}")),
        (
            "port",
            json!({ "allow": ["allowed.test:1"] }),
            here.clone(),
            "https://allowed.test:2".into(),
        ),
        ("path", rule(json!({ "paths": ["/a"] })), format!("{here}/b"), format!("{here}/b/c")),
        (
            "method",
            rule(json!({ "methods": ["GET"] })),
            format!("-X PUT {here}/a"),
            format!("-X PUT {here}/b"),
        ),
        (
            "upgrade",
            rule(json!({ "methods": ["GET"] })),
            format!("{upgrade} {here}/a"),
            format!("{upgrade} {here}/b"),
        ),
        (
            "body",
            rule(json!({ "max_body": 1 })),
            format!("-d long {here}"),
            format!("-T /big {here}/x"),
        ),
        ("budget", rule(json!({ "budget": { "requests": 1 } })), here.clone(), here.clone()),
        (
            "protocol",
            json!({ "allow": [&gopher] }),
            format!("gopher://{gopher}/1x"),
            format!("gopher://{other}/1x"),
        ),
        ("pinned", rule(json!({})), format!("--cacert /site.pem {here}"), there.clone()),
        ("tainted", both, here.clone(), there),
        (
            "package",
            json!({ "grants": [{ "tool": "pip", "packages": ["one"] }] }),
            format!("{here}/simple/two/"),
            format!("{here}/simple/three/"),
        ),
    ];
    for (name, policy, request, wider) in cases {
        let sandbox = daemon.create(json!({ "snapshot": "curl", "name": name, "policy": policy }));
        let curl = |words: &str| world.sh(&format!("caisson exec {name} -- curl -sf {words}"));
        match name {
            "tainted" => drop(world.cli(&["taint", name]).ok()),
            // A lookup names no port, and the site's is not a usual one.
            "host" => drop(world.sh(advice(&curl(&request))).ok()),
            "pinned" => {
                drop(world.cli(&["cp", world.ca.file().to_str().unwrap(), "pinned:/site.pem"]).ok())
            }
            "budget" => drop(curl(&request).ok()),
            "body" => drop(sandbox.sh("truncate -s 2M /big")),
            _ => {}
        }
        world.sh(advice(&curl(&request))).ok();
        let passed = curl(&request);
        assert!(passed.status == 0 && !passed.stderr.contains("denied"), "{name}: {passed:?}");
        let refused = curl(&wider);
        assert!(refused.status != 0 && refused.stderr.contains("denied"), "{name}: {refused:?}");
        sandbox.delete();
    }

    // Under `run`, the advice is flags for the next one.
    world.write("policy.json", rule(json!({ "paths": ["/a"] })).to_string());
    let run = |flags: &str| {
        world.sh(&format!(
            "caisson run --snapshot curl --policy policy.json {flags} -- curl -sf {here}/b"
        ))
    };
    assert_eq!(run(advice(&run(""))).ok().trim(), "hello from allowed.test");
}
