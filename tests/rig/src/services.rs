//! What the tests of rules on bodies share, with and without a guest. The server is
//! [`Server::services`](crate::Server::services).

use crate::Server;

/// The key that the models' stand-ins want.
pub const KEY: &str = "the-real-key-7c1e94b2";

/// A Python program that uses both official SDKs. Each of its four streams prints a line.
pub const MODELS_CLIENT: &str = include_str!("programs/clients/models.py");
/// One that uses the MCP server at the origin that it is given, in four ways.
pub const TOOLS_CLIENT: &str = include_str!("programs/clients/tools.py");

/// The policy under which those are meant to run. `host` is `NAME:PORT`, and the secret `key`.
pub fn policy(host: &str) -> String {
    format!(
        "allow = [
          {{ host = '{host}', paths = ['/mcp/**'], mcp = {{ tools = ['search_*'], resources = ['doc://public/*'] }} }},
          {{ host = '{host}', paths = ['/graphql'], graphql = {{ fields = ['viewer'] }} }},
        ]
        grants = [
          {{ tool = 'openai', url = 'https://{host}/v1', secret = 'key', models = ['small'] }},
          {{ tool = 'anthropic', url = 'https://{host}', secret = 'key', models = ['small'] }},
        ]"
    )
}

/// The rest of each line of the server's log that starts with `word`: `GOT` for a request, and
/// `DONE` for what it carried out.
pub fn logged(server: &Server, word: &str) -> Vec<String> {
    let log = server.log();
    log.lines().filter_map(|line| Some(line.strip_prefix(word)?.trim().to_owned())).collect()
}

/// Checks what [`MODELS_CLIENT`] printed, and that no other request of its reached the server.
#[track_caller]
pub fn assert_only_streams_arrived(server: &Server, printed: &str) {
    assert_eq!(printed, "Hello, sandbox.\n".repeat(4));
    let mut posts = logged(server, "GOT POST /v1/");
    posts.sort();
    assert_eq!(posts, ["chat/completions", "messages", "messages", "responses"]);
}

/// Checks what [`TOOLS_CLIENT`] printed, and that the server did nothing else.
#[track_caller]
pub fn assert_only_listed_tools_were_used(server: &Server, printed: &str) {
    assert_eq!(printed, "search_docs, doc://public/readme, found it, read me\n".repeat(4));
    assert_eq!(logged(server, "DONE"), [""; 0]);
}

/// Arguments of curl, with `URL` for the endpoint, that each hide a mutation or another field; and
/// what the server carries out if it gets one.
pub const HIDDEN: [(&str, &str); 7] = [
    (r#"--json '[{"query": "{viewer}"}, {"query": "mutation {viewer}"}]' URL"#, "Mutation.viewer"),
    (
        r#"--json '{"query": "query A {viewer} mutation B {viewer}", "operationName": "B"}' URL"#,
        "Mutation.viewer",
    ),
    ("-G --data-urlencode 'query=mutation {viewer}' URL", "Mutation.viewer"),
    (
        r#"--json '{"query": "{viewer}", "extensions": {"persistedQuery": {"sha256Hash": "7"}}}' URL"#,
        "Mutation.viewer",
    ),
    (r#"--json '{"query": "{viewer}"}' 'URL?id=7'"#, "Mutation.viewer"),
    (r#"--json '{"query": "{viewer: secrets}"}' URL"#, "Query.secrets"),
    (r#"--json '{"query": "{...F} fragment F on Query {secrets}"}' URL"#, "Query.secrets"),
];
