//! The rule `mcp`, on what a client sends.

use serde_json::{Value, json};

use crate::{JSON, assert_verdict, expect, post, rule, send};

const ALL: &str =
    "mcp = { tools = ['search_*'], resources = ['file:///docs/*'], prompts = ['review'] }";

pub fn message(method: &str, params: Value) -> String {
    json!({ "jsonrpc": "2.0", "id": 1, "method": method, "params": params }).to_string()
}

pub fn call(tool: &str) -> String {
    message("tools/call", json!({ "name": tool, "arguments": { "repo": "acme" } }))
}

#[test]
fn only_listed_tools_are_called_wherever_the_call_stands() {
    let ping = message("ping", json!({}));
    expect(
        &rule("mcp = { tools = ['search_*'] }"),
        &[
            (&call("search_web"), ""),
            (&ping, ""),
            (r#"{"jsonrpc": "2.0", "id": 1, "result": {"action": "accept"}}"#, ""),
            (&format!("[{ping}, {}]", call("search_")), ""),
            (&call("delete"), "the tool `delete`, and `mcp.tools` allows only `search_*`"),
            (&call("Search_web"), "the tool"),
            (&call("search_\ndelete"), "the tool"),
            (&format!("[{ping}, {}]", call("delete")), "the tool `delete`"),
            (&format!("[[{}]]", call("delete")), "not a message"),
            (&call("delete").replace("\"id\":1,", ""), "the tool `delete`"),
            (&call("delete").replace("\"id\"", "\"result\""), "does not belong"),
            (&call("delete").replace("\"method\"", "\"Method\""), "does not belong"),
            (&call("delete").replace("tools/call", "Tools/Call"), "not a method of MCP"),
            (&message("tools/call", json!(["delete"])), "no object where `name` belongs"),
            (&message("tools/call", json!({ "Name": "delete" })), "some servers take for `name`"),
            (
                &message("tools/call", json!({ "name": "search_a", "na_me": "delete" })),
                "some servers take",
            ),
            (&message("tools/call", json!({ "name": ["search_a"] })), "not a string"),
            (&message("admin/reset", json!({})), "not a method of MCP"),
            (&message("resources/list", json!({})), "`mcp.resources`"),
            (&message("resources/read", json!({ "uri": "file:///a" })), "allows none"),
            (&message("prompts/get", json!({ "name": "review" })), "allows none"),
            ("[]", "batch is empty"),
            (&format!("[{}]", vec![ping.clone(); 101].join(",")), "body_too_large"),
        ],
    );
}

#[test]
fn resources_and_prompts_are_bound_in_each_message_that_names_one() {
    let read = |uri| message("resources/read", json!({ "uri": uri }));
    let listen = |key: &str, uri| {
        message("subscriptions/listen", json!({ "notifications": { key: [uri] } }))
    };
    let complete = |about| message("completion/complete", json!({ "ref": about }));
    expect(
        &rule(ALL),
        &[
            (&read("file:///docs/a/b%20c.md"), ""),
            (&read("file:///etc/passwd"), "the resource"),
            (&read("file:///docs/../etc/passwd"), "the resource"),
            (&read("file:///docs/%252e%252E/etc"), "the resource"),
            (&read("file:///docs/..%5Cetc"), "the resource"),
            (&read("file:///docs/.\t./etc"), "the resource"),
            (&message("resources/subscribe", json!({ "uri": "file:///etc" })), "the resource"),
            (&listen("resourceSubscriptions", "file:///docs/a"), ""),
            (&listen("resourceSubscriptions", "file:///etc"), "the resource"),
            (&listen("resource_subscriptions", "file:///etc"), "some servers take"),
            (&message("prompts/get", json!({ "name": "review" })), ""),
            (&message("prompts/get", json!({ "name": "other" })), "the prompt"),
            (&complete(json!({ "type": "ref/prompt", "name": "review" })), ""),
            (&complete(json!({ "type": "ref/prompt", "name": "other" })), "the prompt"),
            (&complete(json!({ "type": "ref/prompt", "name": "review", "uri": "x:" })), "neither"),
            (&complete(json!({ "type": "ref/resource", "uri": "file:///{any}" })), "the resource"),
        ],
    );
}

#[test]
fn the_head_must_say_what_the_body_does() {
    let (policy, call) = (rule(ALL), call("search_web"));
    for (method, headers, body, words) in [
        ("POST", "Mcp-Method: tools/call\nMcp-Name: search_web", &*call, ""),
        ("POST", "Mcp-Name: =?base64?c2VhcmNoX3dlYg==?=", &call, ""),
        ("POST", "Mcp-Name: delete", &call, "Mcp-Name does not agree"),
        ("POST", "Mcp-Name: search_web\nMcp_Name: delete", &call, "Mcp-Name does not agree"),
        ("POST", "Mcp-Method: prompts/get", &call, "Mcp-Method does not agree"),
        ("PUT", "Accept: */*", &call, "is not a POST"),
        ("POST", "Accept: */*", "", "no message"),
        ("GET", "Mcp-Name: delete", "", "no message"),
        ("GET", "Accept: text/event-stream", "", ""),
        ("DELETE", "Mcp-Session-Id: 1", "", ""),
    ] {
        let head = format!("{method} https://a.test/\n{JSON}\n{headers}");
        assert_verdict(&send(&policy, &head, body), words, &head);
    }
}

#[test]
fn json_tests_bind_each_message_of_a_batch() {
    let policy = rule(&format!(
        "{ALL}\njson = [{{ at = '/params/arguments/repo', one_of = ['acme'], optional = true }}]"
    ));
    let (good, bad) = (call("search_a"), call("search_a").replace("acme", "evil"));
    expect(
        &policy,
        &[(&format!("[{good}]"), ""), (&bad, "`evil`"), (&format!("[{good}, {bad}]"), "`evil`")],
    );
}

#[test]
fn a_verdict_names_the_tool_and_says_which_answers_need_the_filter() {
    let policy = rule(ALL);
    for (body, subject, filters) in [
        (call("search_web"), "tool search_web", false),
        (call("x; tool y"), "tool x%3B%20tool%20y", false),
        (message("initialize", json!({})), "method initialize", true),
        (
            format!("[{}, {}]", call("search_a"), message("tools/list", json!({}))),
            "tool search_a; method tools/list",
            true,
        ),
    ] {
        let verdict = post(&policy, &body);
        assert_eq!((verdict.subject.as_deref(), verdict.filters), (Some(subject), filters));
    }
    assert!(send(&policy, "GET https://a.test/", "").filters);
}
