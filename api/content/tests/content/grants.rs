//! The grants `openai` and `anthropic`.

use caisson_policy::{Grants, Inspected, Policy, Registries, expand};
use serde_json::{Value, json};

use crate::{JSON, assert_verdict, fault, policy, send, spec};

const CHAT: &str = "api.openai.com/v1/chat/completions";
const RESPONSES: &str = "api.openai.com/v1/responses";
const MESSAGES: &str = "api.anthropic.com/v1/messages";
const URL: &str = "https://far.test/?data";

fn granted(url: &str, more: &str) -> Policy {
    let tool = if url == MESSAGES { "anthropic" } else { "openai" };
    policy(&format!(
        "grants = [{{ tool = '{tool}', secret = 'key', models = ['small', 'v1.*'], {more} }}]"
    ))
}

fn ask(policy: &Policy, url: &str, mut body: Value) -> Inspected {
    body.as_object_mut().unwrap().entry("model").or_insert("small".into());
    send(policy, &format!("POST https://{url}\n{JSON}"), body.to_string())
}

fn blocks(blocks: Value) -> Value {
    json!({ "messages": [{ "role": "user", "content": blocks }] })
}

fn item(item: Value) -> Value {
    json!({ "input": [item] })
}

/// What the service would do on its own side, and the feature that opens it.
fn relays() -> Vec<(&'static str, &'static str, Value)> {
    let tool = |tool: Value| json!({ "tools": [tool] });
    let image = json!({ "type": "image", "source": { "type": "url", "url": URL } });
    let document =
        json!({ "type": "document", "source": { "type": "content", "content": [image] } });
    let search = json!({ "type": "web_search_20250305", "name": "web_search" });
    let addition = json!({ "type": "tool_addition", "tool": { "type": "tool_definition", "definition": search } });
    let part = |part: Value| item(json!({ "role": "user", "content": [part] }));
    let by_url = json!({ "type": "input_image", "image_url": URL });
    let server = json!({ "type": "mcp", "server_label": "a", "server_url": URL });
    vec![
        (MESSAGES, "web_search", tool(search)),
        (
            MESSAGES,
            "web_search",
            blocks(json!([{ "type": "compaction", "tool_changes": [addition] }])),
        ),
        (MESSAGES, "web_search", blocks(json!([addition]))),
        (MESSAGES, "web_fetch", tool(json!({ "type": "web_fetch_20260318", "name": "web_fetch" }))),
        (MESSAGES, "code_execution", tool(json!({ "type": "code_execution_20260521" }))),
        (MESSAGES, "code_execution", json!({ "container": "c" })),
        (MESSAGES, "tool_search", tool(json!({ "type": "tool_search_tool_bm25" }))),
        (MESSAGES, "advisor", tool(json!({ "type": "advisor_20260301", "model": "small" }))),
        (MESSAGES, "mcp", json!({ "mcp_servers": [{ "type": "url", "url": URL }] })),
        (MESSAGES, "fallbacks", json!({ "fallbacks": [{ "model": "small" }] })),
        (MESSAGES, "stored", json!({ "thread": { "type": "create" } })),
        (
            MESSAGES,
            "files",
            blocks(json!([{ "type": "image", "source": { "type": "file", "file_id": "f" } }])),
        ),
        (MESSAGES, "urls", blocks(json!([image]))),
        (MESSAGES, "urls", blocks(json!([{ "type": "image", "source": { "url": URL } }]))),
        (MESSAGES, "urls", blocks(json!([document]))),
        (MESSAGES, "urls", blocks(json!([{ "type": "tool_result", "content": [image] }]))),
        (MESSAGES, "urls", blocks(json!([{ "type": "tool_result", "content": [document] }]))),
        (CHAT, "web_search", json!({ "web_search_options": {} })),
        (CHAT, "web_search", json!({ "model": "v1.0-search-preview" })),
        (CHAT, "urls", blocks(json!([{ "type": "image_url", "image_url": { "url": URL } }]))),
        (CHAT, "urls", blocks(json!([{ "type": "file", "file": { "file_data": URL } }]))),
        (CHAT, "files", blocks(json!([{ "type": "file", "file": { "file_id": "f" } }]))),
        (RESPONSES, "web_search", tool(json!({ "type": "web_search" }))),
        (RESPONSES, "web_search", json!({ "tool_choice": { "type": "web_search_preview" } })),
        (
            RESPONSES,
            "file_search",
            tool(json!({ "type": "file_search", "vector_store_ids": ["v"] })),
        ),
        (RESPONSES, "image_generation", tool(json!({ "type": "image_generation" }))),
        (
            RESPONSES,
            "code_execution",
            tool(json!({ "type": "code_interpreter", "container": "c" })),
        ),
        (
            RESPONSES,
            "code_execution",
            tool(json!({ "type": "shell", "environment": { "type": "container_auto" } })),
        ),
        (RESPONSES, "mcp", tool(server.clone())),
        (RESPONSES, "mcp", item(json!({ "type": "additional_tools", "tools": [server] }))),
        (RESPONSES, "stored", json!({ "prompt": { "id": "p", "variables": { "a": "b" } } })),
        (RESPONSES, "files", part(json!({ "type": "input_file", "file_id": "f" }))),
        (RESPONSES, "urls", part(json!({ "type": "input_file", "file_url": URL }))),
        (RESPONSES, "urls", part(json!({ "type": "input_audio", "audio_url": URL }))),
        (RESPONSES, "urls", item(json!({ "type": "function_call_output", "output": [by_url] }))),
        (
            RESPONSES,
            "urls",
            item(
                json!({ "type": "computer_call_output", "output": { "type": "computer_screenshot", "image_url": URL } }),
            ),
        ),
        (RESPONSES, "urls", part(by_url)),
    ]
}

#[test]
fn each_way_to_reach_further_is_opened_by_its_own_feature_and_by_no_other() {
    let relays = relays();
    for (url, feature, body) in &relays {
        let mut others: Vec<_> =
            relays.iter().filter(|it| it.0 == *url && it.1 != *feature).map(|it| it.1).collect();
        others.dedup();
        for (features, words) in
            [(vec![], "body_not_allowed"), (others, "body_not_allowed"), (vec![*feature], "")]
        {
            let verdict =
                ask(&granted(url, &format!("features = {features:?}")), url, body.clone());
            assert_verdict(&verdict, words, &format!("with {features:?}, {body}"));
        }
    }
}

#[test]
fn ordinary_conversations_pass_whatever_their_own_data_is_called() {
    let free = json!({ "source": { "type": "url", "url": URL }, "image_url": URL, "tools": [{ "type": "mcp" }] });
    let data = "data:image/png;base64,AAAA";
    let image = json!({ "type": "image", "source": { "type": "base64", "media_type": "image/png", "data": "AAAA" } });
    for (url, body) in [
        (
            MESSAGES,
            json!({
                "model": "v1.5", "max_tokens": 9, "stream": true, "temperature": 1,
                "system": [{ "type": "text", "text": "a", "cache_control": { "type": "ephemeral" } }],
                "tools": [{ "name": "f", "input_schema": { "properties": free } }, { "type": "bash_20250124", "name": "bash" }],
                "messages": [
                    { "role": "user", "content": "text" },
                    { "role": "assistant", "content": [
                        { "type": "thinking", "thinking": "a", "signature": "s" },
                        { "type": "text", "text": "a", "citations": null },
                        { "type": "tool_use", "id": "1", "name": "f", "input": free },
                    ] },
                    { "role": "user", "content": [
                        { "type": "tool_result", "tool_use_id": "1", "content": "text" },
                        { "type": "tool_result", "tool_use_id": "1", "content": [image, { "type": "text", "text": "a" }] },
                        { "type": "search_result", "source": URL, "title": "t", "content": [{ "type": "text", "text": "a" }] },
                    ] },
                ],
            }),
        ),
        (
            CHAT,
            json!({
                "tools": [{ "type": "function", "function": { "name": "f", "parameters": free } }],
                "tool_choice": "auto",
                "messages": [
                    { "role": "user", "content": [{ "type": "image_url", "image_url": { "url": data } }] },
                    { "role": "assistant", "content": null, "refusal": null, "annotations": [], "tool_calls": [{ "id": "1" }] },
                    { "role": "tool", "tool_call_id": "1", "content": "text" },
                ],
            }),
        ),
        (RESPONSES, json!({ "input": "text", "previous_response_id": "r", "background": false })),
        (
            RESPONSES,
            json!({
                "tools": [
                    { "type": "function", "name": "f", "parameters": free },
                    { "type": "shell", "environment": { "type": "local" } },
                    { "type": "computer_use_preview", "environment": "browser" },
                ],
                "input": [
                    { "role": "user", "content": [{ "type": "input_image", "image_url": data, "file_id": null }] },
                    { "type": "reasoning", "id": "r", "summary": [], "encrypted_content": "e" },
                    { "type": "function_call", "call_id": "1", "name": "f", "arguments": free.to_string() },
                    { "type": "function_call_output", "call_id": "1", "output": "text" },
                    { "type": "computer_call_output", "output": { "type": "computer_screenshot", "image_url": data } },
                    { "type": "shell_call_output", "output": [{ "stdout": "a", "stderr": "", "outcome": { "type": "exit" } }] },
                ],
            }),
        ),
        ("api.openai.com/v1/embeddings", json!({ "input": [[1, 2], [3]] })),
    ] {
        assert_verdict(&ask(&granted(url, ""), url, body.clone()), "", &body.to_string());
    }
}

#[test]
fn another_model_and_whatever_is_new_stay_closed_under_every_feature() {
    let relays = relays();
    for (url, body) in [
        (MESSAGES, json!({ "model": "large" })),
        (MESSAGES, json!({ "model": "v1x5" })),
        (MESSAGES, json!({ "fallbacks": [{ "model": "large" }] })),
        (MESSAGES, json!({ "tools": [{ "type": "advisor_20260301", "model": "large" }] })),
        (MESSAGES, json!({ "callback": URL })),
        (MESSAGES, json!({ "tools": [{ "type": "web_search_20990101" }] })),
        (MESSAGES, json!({ "tools": [{ "name": "f", "endpoint": URL }] })),
        (MESSAGES, json!({ "tools": { "type": "web_search_20990101" } })),
        (MESSAGES, blocks(json!([{ "type": "video" }]))),
        (MESSAGES, blocks(json!({ "type": "video" }))),
        (CHAT, json!({ "model": "small2" })),
        (CHAT, json!({ "models": ["large"] })),
        (CHAT, blocks(json!([{ "type": "video_url" }]))),
        (RESPONSES, json!({ "background": true })),
        (RESPONSES, json!({ "tools": [{ "type": "image_generation", "model": "large" }] })),
        (
            RESPONSES,
            json!({ "tools": [{ "type": "namespace", "tools": [{ "type": "browser" }] }] }),
        ),
        (RESPONSES, item(json!({ "type": "configuration_update", "tools": { "add": [] } }))),
        (RESPONSES, item(json!({ "tools": { "add": [{ "definition": {} }] } }))),
    ] {
        let all: Vec<_> = relays.iter().filter(|it| it.0 == url).map(|it| it.1).collect();
        let verdict = ask(&granted(url, &format!("features = {all:?}")), url, body.clone());
        assert_verdict(&verdict, "body_not_allowed", &body.to_string());
    }
}

#[test]
fn only_inference_and_known_beta_headers_pass() {
    let both = policy(
        "grants = [{ tool = 'openai', secret = 'a' }, { tool = 'anthropic', secret = 'b', betas = ['own-1'] }]",
    );
    for (request, header, words) in [
        (format!("POST {MESSAGES}?beta=true"), "Anthropic-Beta: context-1m-2025-08-07, own-1", ""),
        (
            format!("POST {MESSAGES}"),
            "Anthropic-Beta: own-1,mcp-client-2025-11-20",
            "`mcp-client-2025-11-20`",
        ),
        (format!("POST {RESPONSES}"), "OpenAI-Beta: agents=v1", "`OpenAI-Beta` is there"),
        (format!("POST {MESSAGES}/count_tokens"), "Accept: */*", ""),
        (format!("POST {MESSAGES}/batches"), "Accept: */*", "path_not_allowed"),
        ("POST api.anthropic.com/v1/files".into(), "Accept: */*", "path_not_allowed"),
        ("POST api.openai.com/v1/files".into(), "Accept: */*", "path_not_allowed"),
        ("DELETE api.openai.com/v1/models/a".into(), "Accept: */*", "method_not_allowed"),
        (format!("GET {RESPONSES}/resp_1"), "Accept: */*", "path_not_allowed"),
        (format!("GET {RESPONSES}"), "Upgrade: websocket", "method_not_allowed"),
    ] {
        let head = format!("{}\n{JSON}\n{header}", request.replace(' ', " https://"));
        assert_verdict(&send(&both, &head, r#"{"model": "any"}"#), words, &head);
    }
}

#[test]
fn a_grant_sets_its_sdk_up_and_a_mistake_in_it_is_named() {
    let grants = "grants = [{ tool = 'openai', url = 'http://llm.test:8000/v1/' }, { tool = 'anthropic', secret = 'b' }]";
    let expansion = expand(&spec(grants), &Grants::builtin(), &Registries::new()).unwrap();
    let variables: Vec<_> =
        expansion.env.iter().map(|(name, value)| format!("{name}={value}")).collect();
    assert_eq!(
        variables,
        [
            "ANTHROPIC_API_KEY=caisson-placeholder-not-a-secret",
            "ANTHROPIC_BASE_URL=https://api.anthropic.com",
            "OPENAI_API_KEY=caisson-placeholder-not-a-secret",
            "OPENAI_BASE_URL=http://llm.test:8000/v1",
        ]
    );
    assert!(expansion.policy.allow.iter().all(|rule| !rule.private));
    assert_eq!(spec(&expansion.policy.to_toml()), expansion.policy);

    for (policy, words) in [
        ("grants = ['openai']", "takes a stored key and its models"),
        ("grants = [{ tool = 'openai', secret = 'a', models = [] }]", "`models` is empty"),
        (
            "grants = [{ tool = 'openai', secret = 'a', features = ['websearch'] }]",
            "did you mean `web_search`?",
        ),
        ("grants = [{ tool = 'openai', secret = 'a', betas = ['a'] }]", "takes no `betas`"),
        (
            "grants = [{ tool = 'git', url = 'https://a.test/b', models = ['a'] }]",
            "takes no `models`",
        ),
        (
            "allow = ['api.openai.com']\ngrants = [{ tool = 'openai', secret = 'a' }]",
            "would have no effect",
        ),
        (
            "grants = [{ tool = 'openai', secret = 'a' }, { tool = 'openai', secret = 'a', models = ['b'] }]",
            "would have no effect",
        ),
    ] {
        assert!(fault(policy).contains(words), "{policy}: {}", fault(policy));
    }
}
