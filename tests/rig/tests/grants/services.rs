//! The official SDKs and MCP's client, and a GraphQL server, under rules on bodies.

use caisson_rig::services::{self, HIDDEN, KEY, MODELS_CLIENT, TOOLS_CLIENT, logged};
use caisson_rig::{Server, python_tools};

use crate::Sandbox;

fn start() -> (Sandbox, Server) {
    let sandbox = Sandbox::new();
    let server = Server::services(&sandbox.ca, "api.test");
    sandbox.rig.serve("api.test", 443, server.port());
    sandbox.rig.secret("key", KEY);
    sandbox.enforce(&services::policy("api.test:443"));
    (sandbox, server)
}

fn python(sandbox: &Sandbox, program: &str) -> String {
    sandbox.write("client.py", program);
    sandbox.sh(&format!("{}/python client.py https://api.test", python_tools().display())).ok()
}

fn subjects(sandbox: &Sandbox) -> Vec<String> {
    sandbox.rig.records().into_iter().filter_map(|record| record.facts.subject).collect()
}

#[test]
fn the_official_sdks_stream_with_no_key_and_cannot_have_the_service_reach_further() {
    let (sandbox, server) = start();
    assert!(!sandbox.sh("env").ok().contains(KEY));
    services::assert_only_streams_arrived(&server, &python(&sandbox, MODELS_CLIENT));
    assert_eq!(sandbox.denials(), ["body_not_allowed"; 12]);
    assert!(subjects(&sandbox).contains(&"model large".into()));
}

#[test]
fn the_official_mcp_client_lists_and_calls_only_the_allowed_tools() {
    let (sandbox, server) = start();
    services::assert_only_listed_tools_were_used(&server, &python(&sandbox, TOOLS_CLIENT));
    assert_eq!(sandbox.denials(), ["body_not_allowed"; 9]);
    let subjects = subjects(&sandbox);
    for named in
        ["tool delete_all", "tool search_docs", "method server/discover", "method initialize"]
    {
        assert!(subjects.contains(&named.into()), "{subjects:?}");
    }

    sandbox.enforce("allow = ['api.test']");
    assert!(
        sandbox
            .sh(&format!("{}/python client.py https://api.test", python_tools().display()))
            .failed()
            .contains("it passed")
    );
    assert_eq!(logged(&server, "DONE"), ["delete_all"]);
}

#[test]
fn a_hidden_mutation_or_field_never_reaches_a_graphql_server() {
    let (sandbox, server) = start();
    let curl = |arguments: &str| {
        sandbox
            .sh(&format!("curl -sS {}", arguments.replace("URL", "https://api.test/graphql")))
            .ok()
    };
    for allowed in
        [r#"--json '{"query": "{viewer}"}' URL"#, "-G --data-urlencode 'query={viewer}' URL"]
    {
        assert_eq!(curl(allowed), r#"{"data":{"viewer":"ann"}}"#);
    }
    for (hidden, _) in HIDDEN {
        assert!(curl(hidden).contains("body_not_allowed"), "{hidden}");
    }
    assert_eq!(logged(&server, "GOT"), ["POST /graphql", "GET /graphql"]);

    sandbox.enforce("allow = ['api.test']");
    for (hidden, done) in HIDDEN {
        let before = logged(&server, "DONE").len();
        curl(hidden);
        assert_eq!(logged(&server, "DONE")[before..].last().unwrap(), done, "{hidden}");
    }
}
