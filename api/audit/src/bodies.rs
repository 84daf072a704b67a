//! Makes up bodies that may pass a rule's `json`, `mcp` or `graphql`. The caller finds out which do.

use caisson_policy::{JsonTest, RuleSpec};
use serde_json::{Value, json};

/// Keys of a rule's `only_keys` that are tried.
const MAX_KEYS: usize = 64;

/// Bodies for `rule`, each with `note` in another place that the rule may leave free.
pub(crate) fn holding(rule: &RuleSpec, note: &str) -> Vec<String> {
    let tests = rule.json.as_deref().unwrap_or_default();
    let (mut body, places) = if let Some(mcp) = &rule.mcp {
        // The tests of such a rule are about the arguments of a call.
        let body = match mcp.tools.first() {
            Some(tool) => {
                json!({ "method": "tools/call", "params": { "name": tool.replace('*', "audit") } })
            }
            None => json!({ "method": "ping" }),
        };
        (
            merged(body, "/jsonrpc", "2.0".into()),
            vec!["/params/arguments/note".into(), "/id".into()],
        )
    } else if let Some(graphql) = &rule.graphql {
        let kind = graphql.operations.first().map_or("query", String::as_str);
        let body = json!({ "query": format!("{kind} {{ __typename }}") });
        (body, vec!["/variables/note".into(), "/operationName".into()])
    } else {
        let listed = tests.iter().filter_map(|it| it.at.as_ref().zip(it.only_keys.as_ref()));
        let listed =
            listed.flat_map(|(at, keys)| keys.iter().map(move |key| format!("{at}/{key}")));
        let tested = tests.iter().filter_map(|it| it.at.clone());
        (
            json!({}),
            ["/note".to_owned()].into_iter().chain(listed).chain(tested).take(MAX_KEYS).collect(),
        )
    };
    for test in tests.iter().filter(|it| !it.optional && !it.absent) {
        if let Some((at, value)) = test.at.as_ref().zip(passing(test)) {
            body = merged(body, at, value);
        }
    }
    if note.is_empty() {
        return vec![body.to_string()];
    }
    places.iter().map(|at| merged(body.clone(), at, note.into()).to_string()).collect()
}

/// A value that `test` is likely to pass, unless another test of its place has the say.
fn passing(test: &JsonTest) -> Option<Value> {
    let of_pattern = |pattern: &String| {
        let first = pattern.split('|').next().unwrap_or(pattern);
        first.replace(".*", "audit").replace(".+", "audit").replace('\\', "").into()
    };
    (test.one_of.as_ref().and_then(|all| all.first().cloned()))
        .or_else(|| test.pattern.as_ref().map(of_pattern))
        .or_else(|| test.starts_with.clone().map(Value::from))
        .or_else(|| test.min.clone().or(test.max.clone()).map(Value::from))
        .or_else(|| {
            (test.only_keys.is_none() && test.not_pattern.is_none()).then(|| "audit".into())
        })
}

/// `body`, with `value` at the pointer `at`. A wildcard gets one member.
fn merged(mut body: Value, at: &str, value: Value) -> Value {
    let mut place = &mut body;
    for key in at.split('/').skip(1).filter(|key| *key != "**") {
        if !place.is_object() {
            *place = json!({});
        }
        place = &mut place[key.replace("~1", "/").replace("~0", "~")];
    }
    *place = value;
    body
}
