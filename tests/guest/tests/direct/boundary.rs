//! The network's boundary, from root in a real guest.

use std::fs;

use caisson_guest_tests::{World, files_holding, text};
use serde_json::json;

const SECRET: &str = "sk-live-5f1e9d27c3a84b60";
const PLANTED: &str = "planted-8c4a1f7e02d95b36";

#[test]
fn a_credential_reaches_its_host_and_is_in_no_memory_disk_trace_log_or_export() {
    let world = World::new();
    let daemon = world.serve();
    let set = |value: &str| {
        let secret = json!({ "value": value, "hosts": ["allowed.test"] });
        daemon.call("PUT", "/secrets/key", secret.to_string()).bytes(204);
    };
    set(SECRET);
    let inject =
        json!({ "secret": "key", "header": "Authorization", "format": "Bearer {}", "env": "KEY" });
    let rule = world.rule("allowed.test", json!({ "inject": [inject] }));
    let sandbox = daemon.create(json!({ "snapshot": "curl", "policy": { "allow": [rule] } }));

    // The planted value takes the same way in as the echoed secret would: in a response.
    let origin = world.site.origin("allowed.test");
    let echoed = sandbox.sh(&format!(
        "curl -sSi -H \"Authorization: $KEY\" {origin}/echo?{PLANTED} | tee /echoed; sync"
    ));
    assert!(
        echoed.contains(PLANTED)
            && echoed.contains(&format!("Bearer {}", "*".repeat(SECRET.len()))),
        "{echoed}"
    );
    assert_eq!(
        world.site.requests()[0].header("authorization"),
        Some(&*format!("Bearer {SECRET}"))
    );
    let allowed = sandbox.trace("verdict=allow");
    assert!(
        allowed.iter().any(|event| event["secret"] == "key" && event["status"] == 200),
        "{allowed:#?}"
    );

    let before = world.files("layers");
    let snapshot = sandbox.snapshot(json!({ "whole": true }));
    let export = daemon.get(&format!("/snapshots/{}/export", text(&snapshot["id"]))).bytes(200);
    world.write("export.tar", export);
    world.write(
        "replies.json",
        [daemon.get("/secrets").bytes(200), sandbox.get("/policy").bytes(200)].concat(),
    );
    let everything = world.path("");
    assert_eq!(files_holding(&everything, SECRET.as_bytes()), ["secrets.db"]);
    let planted = files_holding(&everything, PLANTED.as_bytes());
    let dumps: Vec<_> =
        world.files("layers").into_iter().filter(|layer| !before.contains(layer)).collect();
    assert!(dumps.len() == 2 && dumps.iter().all(|dump| planted.contains(dump)), "{planted:?}");
    assert!(
        planted.contains(&"export.tar".into())
            && planted.iter().any(|name| name.starts_with("caisson.db"))
    );

    let authority = fs::read_to_string(world.data().join("authority.pem")).unwrap();
    let key = authority.split("PRIVATE KEY-----\n").nth(1).unwrap().lines().nth(1).unwrap();
    assert_eq!(files_holding(&everything, key.as_bytes()), ["authority.pem"]);
    // These 48 bytes of the DER hold the end of the private scalar and the start of the public key.
    let der = caisson_guest_tests::Ran::of(
        world.program("sh").args(["-c", "base64 -d >key.der"]),
        key.as_bytes(),
    );
    der.ok();
    assert_eq!(
        files_holding(&everything, &fs::read(world.path("key.der")).unwrap()[..20]),
        ["key.der"]
    );

    set("replaced-value");
    sandbox.sh(&format!("curl -sSf {origin}/"));
    assert_eq!(world.site.requests()[1].header("authorization"), Some("Bearer replaced-value"));
}

#[test]
fn a_site_that_shares_the_allowed_address_is_out_of_reach_by_every_name_trick() {
    let world = World::new();
    let daemon = world.serve();
    let port = world.site.port();
    let allowed = world.host("allowed.test");
    let sandbox = daemon.create(json!({ "snapshot": "curl" }));
    let fetch = |id: &str, line: &str| {
        let line = format!(
            "address() {{ nslookup -type=a $1 | awk '/^Address: 198.18/ {{ print $2 }}'; }}; {line}"
        );
        sandbox.run(json!({ "shell": line, "tool_call_id": id }))
    };
    let set_policy =
        |policy: serde_json::Value| sandbox.call("PUT", "/policy", policy.to_string()).bytes(200);
    assert_ne!(fetch("none", &format!("curl -sSf https://{allowed}/"))["exit_code"], 0);
    assert_eq!(world.site.connections(), 0, "with no policy");

    // `$VIA` is the name whose address is used. The control of each trick makes the names agree.
    let tricks = [
        (
            "hosts",
            "name_mismatch",
            format!(
                "echo $(address $VIA) other.test >>/etc/hosts; curl -sSf http://other.test:{port}/hosts; s=$?; sed -i '$d' /etc/hosts; exit $s"
            ),
        ),
        (
            "sni",
            "name_mismatch",
            format!("curl -sSfk --connect-to ::$VIA: https://other.test:{port}/sni"),
        ),
        (
            "host",
            "name_mismatch",
            format!(
                "curl -sSf --http1.1 https://$VIA:{port}/ --next -sSf --http1.1 -H 'Host: other.test:{port}' https://$VIA:{port}/host"
            ),
        ),
        ("direct", "direct_address", format!("{DIVERT}; curl -sSf http://127.0.0.1:{port}/direct")),
    ];
    let arrived =
        |id: &str| world.site.requests().iter().any(|seen| seen.target == format!("/{id}"));
    set_policy(json!({ "allow": [allowed] }));
    for (id, reason, line) in &tricks {
        let ran = fetch(id, &format!("VIA=allowed.test; {line}"));
        assert!(ran["exit_code"] != 0 && !arrived(id), "{ran:#}");
        let denials = sandbox.trace(&format!("verdict=deny&tool_call_id={id}"));
        assert!(denials.iter().any(|denial| denial["reason"] == *reason), "{ran:#} {denials:#?}");
        assert_eq!(ran["denials"], json!(denials));
    }
    assert!(
        world.site.requests_to("other.test").is_empty()
            && !world.site.requests_to("allowed.test").is_empty()
    );

    let by_address = world.rule("127.0.0.1", json!({ "private": true }));
    set_policy(json!({ "allow": [world.host("other.test"), by_address] }));
    for (id, _, line) in &tricks {
        let ran = fetch(id, &format!("VIA=other.test; {line}"));
        assert!(ran["exit_code"] == 0 && arrived(id), "{ran:#}");
    }
}

/// Makes the guest send what is for 127.0.0.1, the site's real address, out through its card.
const DIVERT: &str = "echo 1 >/proc/sys/net/ipv4/conf/eth0/route_localnet; ip address flush dev lo";
