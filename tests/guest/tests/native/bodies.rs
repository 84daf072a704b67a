//! Rules on bodies, from a real guest. The full form has the official SDKs and MCP's client in it.

use std::process::Command;

use caisson_guest_tests::{Ran, World, length, root, text};
use caisson_policy::PolicySpec;
use caisson_rig::Server;
use caisson_rig::services::{self, HIDDEN, KEY, MODELS_CLIENT, TOOLS_CLIENT, logged};
use serde_json::json;

#[test]
fn a_guest_uses_only_the_models_tools_and_operations_that_its_policy_names() {
    let has_sdks = length(false, true);
    let world = if has_sdks { World::with_base() } else { World::new() };
    let (daemon, server) = (world.serve(), Server::services(&world.ca, "allowed.test"));
    let (host, key) = (
        format!("allowed.test:{}", server.port()),
        json!({ "value": KEY, "hosts": ["allowed.test"] }),
    );
    daemon.call("PUT", "/secrets/key", key.to_string()).bytes(204);
    world.write("policy.toml", services::policy(&host));
    let policy = PolicySpec::parse(services::policy(&host).as_bytes(), "policy.toml").unwrap();
    let sandbox = daemon.create(match has_sdks {
        true => json!({ "image": "base", "memory_mib": 2048, "policy": policy }),
        false => json!({ "snapshot": "curl", "policy": policy }),
    });
    assert!(sandbox.sh("env").contains("OPENAI_API_KEY=caisson-placeholder"));

    if has_sdks {
        let tar = Ran::of(&mut Command::new(root().join("tests/guest/sdks-cached")), b"").ok();
        sandbox.call("PUT", "/archive?path=/sdks", std::fs::read(tar.trim()).unwrap()).bytes(204);
        let python = |program: &str| {
            let argv = ["python3", "-c", program, &format!("https://{host}")];
            let ran = sandbox.run(
                json!({ "argv": argv, "env": { "PYTHONPATH": "/sdks" }, "timeout_seconds": 1800 }),
            );
            assert_eq!(ran["exit_code"], 0, "{ran:#}");
            text(&ran["stdout"]).to_owned()
        };
        services::assert_only_streams_arrived(&server, &python(MODELS_CLIENT));
        services::assert_only_listed_tools_were_used(&server, &python(TOOLS_CLIENT));
    }

    let post = |path: &str, body: &str| {
        sandbox.sh(&format!("curl -sS --json '{body}' https://{host}{path}"))
    };
    sandbox.sh("curl -sS $OPENAI_BASE_URL/models");
    assert!(post("/v1/responses", r#"{"model": "small"}"#).contains("sandbox."));
    let call = |method: &str, name: &str| {
        let meta = json!({
            "io.modelcontextprotocol/protocolVersion": "2026-07-28",
            "io.modelcontextprotocol/clientCapabilities": {},
        });
        let params = json!({ "name": name, "_meta": meta });
        let body = json!({ "jsonrpc": "2.0", "id": 1, "method": method, "params": params });
        let headers = format!(
            "-H 'MCP-Protocol-Version: 2026-07-28' -H 'Mcp-Method: {method}' -H 'Accept: application/json, text/event-stream'"
        );
        sandbox.sh(&format!("curl -sS {headers} --json '{body}' https://{host}/mcp/events"))
    };
    let listed = call("tools/list", "");
    assert!(listed.contains("search_docs") && !listed.contains("delete_all"), "{listed}");
    assert_eq!(post("/graphql", r#"{"query": "{viewer}"}"#), r#"{"data":{"viewer":"ann"}}"#);

    let arrived = logged(&server, "GOT").len();
    assert!(post("/v1/messages", r#"{"model": "large"}"#).contains("body_not_allowed"));
    assert!(call("tools/call", "delete_all").contains("body_not_allowed"));
    let hidden = HIDDEN.map(|(it, _)| {
        format!("curl -sS {}", it.replace("URL", &format!("https://{host}/graphql")))
    });
    assert_eq!(sandbox.sh(&hidden.join("\n")).matches("(body_not_allowed)").count(), HIDDEN.len());
    assert_eq!(logged(&server, "GOT").len(), arrived);

    let timeline = world.cli(&["trace", &sandbox.id]).ok();
    for named in ["model small", "model large", "tool delete_all", "mutation B: viewer"] {
        assert!(timeline.contains(named), "{named}: {timeline}");
    }
    let learned = world.cli(&["policy", "learn", &sandbox.id]).ok();
    assert!(
        learned.contains(r#"models = ["small"]"#) && !learned.contains("search_*"),
        "{learned}"
    );
    let url = format!("https://{host}/v1/messages");
    let explain = |body| world.cli(&["policy", "explain", "policy.toml", &url, "-d", body]);
    assert!(explain(r#"{"model": "small"}"#).ok().contains("it names model small"));
    let denied = explain(r#"{"model": "small", "mcp_servers": []}"#);
    assert!(denied.status == 1 && denied.stdout.contains("`mcp_servers`"), "{denied:?}");
}
