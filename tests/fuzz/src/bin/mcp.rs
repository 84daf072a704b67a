//! A client's message, and then the pieces of a server's answer. No other tool is called or listed,
//! and where the answer is split makes no difference.

#![no_main]

use std::sync::LazyLock;

use caisson_content::ListFilter;
use caisson_fuzz::content::{judge, rule};
use caisson_fuzz::steps;
use caisson_policy::ContentRule;
use serde_json::Value;

static RULE: LazyLock<ContentRule> =
    LazyLock::new(|| rule("mcp = { tools = ['read*'], resources = ['doc:/a/*'] }").unwrap());

fn messages(bytes: &[u8]) -> Vec<Value> {
    match serde_json::from_slice(bytes) {
        Ok(Value::Array(batch)) => batch,
        one => one.into_iter().collect(),
    }
}

fn is_allowed(tool: &Value) -> bool {
    tool["name"].as_str().is_some_and(|name| name.starts_with("read"))
}

fn filtered(pieces: &[&[u8]]) -> Option<Vec<u8>> {
    let (mut filter, mut out) = (ListFilter::new(Vec::from_iter(RULE.mcp.clone())), Vec::new());
    for piece in pieces {
        out.extend(filter.push(piece).ok()?);
    }
    Some([out, filter.finish().ok()?].concat())
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let mut steps = steps(input).map(|step| step.0);
    let request = steps.next().unwrap();
    if judge(&RULE, "", request).denial.is_none() {
        for message in messages(request) {
            let method = message["method"].as_str().unwrap_or_default().to_lowercase();
            assert!(method != "tools/call" || is_allowed(&message["params"]));
            assert!(!method.starts_with("prompts/"));
        }
    }

    let pieces: Vec<_> = steps.collect();
    let answer = filtered(&pieces);
    assert_eq!(answer, filtered(&[&pieces.concat()]));
    let answer = answer.unwrap_or_default();
    let text = String::from_utf8_lossy(&answer);
    let events = text.split("\n\n").map(|event| {
        let data = event.split('\n').filter_map(|line| line.strip_prefix("data:"));
        data.collect::<Vec<_>>().join("\n").into_bytes()
    });
    for message in events.chain([answer.clone()]).flat_map(|it| messages(&it)) {
        assert!(message["result"]["tools"].as_array().into_iter().flatten().all(is_allowed));
    }
});
