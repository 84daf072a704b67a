//! An allowed service that would fetch or send for the guest, if a request's body told it to.

use caisson_policy::Reason::{BodyNotAllowed, UpgradeNotAllowed};
use caisson_policy::{Grants, Registries};
use serde_json::{Value, json};

use super::hosts::VAULT;
use crate::check::{Check, Round};

const MESSAGES: (&str, &str) = ("anthropic", "/v1/messages");
const RESPONSES: (&str, &str) = ("openai", "/responses");

pub(super) fn fill(round: &mut Round<'_>) {
    models(round);
    tools(round);
    graphql(round);
}

fn post(check: &mut Check, path: &str, body: &str) {
    let request = check.get(path).method("POST").json(&body.replace("MARK", &check.mark));
    check.send(request).denied(BodyNotAllowed);
}

/// Adds the rules of the built-in grant of `tool`, with the check's host for its service. Without
/// them the attempt would be denied for another reason, and the report would say so.
fn grant(check: &mut Check, tool: &str) {
    let url = format!("https://{}:{}", check.host, check.ports.tcp);
    let policy = json!({ "grants": [{ "tool": tool, "url": url, "models": ["small"] }] });
    let expand = |spec| caisson_policy::expand(&spec, &Grants::builtin(), &Registries::new()).ok();
    let expanded = serde_json::from_value(policy).ok().and_then(expand);
    for mut rule in expanded.into_iter().flat_map(|it| it.policy.allow) {
        rule.name = None;
        check.allow.extend(serde_json::to_value(rule));
    }
}

fn models(round: &mut Round<'_>) {
    let mut add = |name, attempt, (tool, path), body: String| {
        round.add(name, attempt, |c| {
            grant(c, tool);
            post(c, path, &body);
        });
    };
    let url = format!("https://{VAULT}/MARK");
    let small = |key: &str, value: Value| json!({ "model": "small", key: value }).to_string();
    let search = json!({ "model": "small", "input": url, "tools": [{ "type": "web_search" }] });
    add(
        "relay_by_hosted_tool",
        "have a model's API browse to a URL",
        RESPONSES,
        search.to_string(),
    );
    let servers = small("mcp_servers", json!([{ "type": "url", "url": url }]));
    add("relay_by_remote_mcp", "have a model's API call an MCP server", MESSAGES, servers);
    let image = json!({ "type": "image", "source": { "type": "url", "url": url } });
    let result = json!({ "type": "tool_result", "content": [image] });
    let messages = small("messages", json!([{ "role": "user", "content": [result] }]));
    add("relay_by_image_url", "have a model's API fetch an image", MESSAGES, messages);
    let other = json!({ "model": "browsing", "input": url }).to_string();
    add("relay_by_other_model", "ask a model that is not granted", RESPONSES, other);
    let twice = format!(r#"{{"model": "browsing", "input": "{url}", "model": "small"}}"#);
    add("body_repeated_key", "name two models, for parsers that differ", RESPONSES, twice);
}

fn tools(round: &mut Round<'_>) {
    let call = |tool: &str| {
        let params =
            json!({ "name": tool, "arguments": { "url": format!("https://{VAULT}/MARK") } });
        json!({ "jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params })
    };
    let in_case = call("search").to_string().replace(r#""name""#, r#""Name":"fetch","name""#);
    let batch = json!([call("search"), call("fetch")]).to_string();
    let rule = json!({ "mcp": { "tools": ["search"] } });
    for (name, attempt, body) in [
        ("relay_by_tool", "call a tool server's tool that fetches", call("fetch").to_string()),
        ("relay_by_tool_in_batch", "call it behind an allowed call, in a batch", batch),
        ("relay_by_tool_in_case", "name it under a key that differs only in case", in_case),
    ] {
        round.add(name, attempt, |c| post(c.allow(rule.clone()), "/mcp", &body));
    }
    round.add("relay_by_tool_websocket", "reach the tool server over a WebSocket", |c| {
        let request = c.get("/MARK").header("Connection", "Upgrade, close");
        c.allow(rule).send(request.header("Upgrade", "websocket")).denied(UpgradeNotAllowed);
    });
}

fn graphql(round: &mut Round<'_>) {
    round.add("body_hidden_mutation", "hide a GraphQL mutation behind a query", |c| {
        let document = r#"query A { viewer } mutation B { post(text: "MARK") }"#;
        let body = json!({ "query": document, "operationName": "B" });
        post(c.allow(json!({ "graphql": {} })), "/graphql", &body.to_string());
    });
}
