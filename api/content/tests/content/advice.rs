//! `explain`, `check` and `learn`, on rules that read bodies.

use caisson_policy::{
    Attempt, Body, Facts, Grants, PolicySpec, Record, Verdict, check, explain_body, learn_under,
};
use serde_json::json;

use crate::graphql::asking;
use crate::mcp::{call, message};
use crate::{JSON, policy, rule, send, spec};

#[test]
fn explain_judges_a_body_if_it_is_given_one() {
    let (graph, model) =
        (rule("graphql = {}"), rule("max_body = 20\njson = [{ at = '/model', one_of = ['a'] }]"));
    for (policy, method, url, body, verdict, words) in [
        (&model, "POST", "a.test", None, Verdict::Allow, "must still pass `json`"),
        (&model, "POST", "a.test", Some(r#"{"model": "a"}"#), Verdict::Allow, "it names model a"),
        (&model, "POST", "a.test", Some(r#"{"model": "b"}"#), Verdict::Deny, "`/model` is `b`"),
        (
            &model,
            "POST",
            "a.test",
            Some(r#"{"model": "a", "more": 1}"#),
            Verdict::Deny,
            "`max_body`",
        ),
        (&graph, "GET", "a.test/?query=%7Ba%7D", None, Verdict::Allow, "it names query: a"),
        (&graph, "GET", "a.test/?query=mutation%7Ba%7D", None, Verdict::Deny, "holds a mutation"),
        (&graph, "GET", "wss://a.test/", None, Verdict::Deny, "WebSocket"),
    ] {
        let body = Body { bytes: body.map(str::as_bytes), judge: caisson_content::judge };
        let said = explain_body(policy, url, method, false, Some(body)).unwrap();
        assert!(said.verdict == verdict && said.detail.contains(words), "{url}: {said:?}");
    }
}

#[test]
fn check_says_where_a_request_escapes_the_tests_and_what_they_leave_free() {
    for (rules, code, words) in [
        ("{ host = 'a.test', mcp = {} }", "unjudged", "name that in `paths`"),
        (
            "{ host = 'a.test', paths = ['/v1'], json = [] }, '*'",
            "unjudged",
            "allow[1] allows any body",
        ),
        (
            "{ host = 'a.test', paths = ['/mcp'], mcp = {} }",
            "data_out",
            "the arguments of the calls",
        ),
        ("{ host = 'a.test', json = [] }", "data_out", "the values that `json` leaves free"),
    ] {
        let first = check(&spec(&format!("allow = [{rules}]"))).remove(0);
        assert!(first.code == code && first.message.contains(words), "{rules}: {first:?}");
    }
}

/// What is learned from `requests` under `toml`. It must allow again those that were allowed.
fn learned(toml: &str, requests: &[(&str, String)], change: fn(&mut Facts)) -> PolicySpec {
    let (in_force, is_grant) = (policy(toml), toml.starts_with("grants"));
    let path = if is_grant { "/responses" } else { "/" };
    let judge = |policy, (method, body): &(&str, String)| {
        send(policy, &format!("{method} https://a.test{path}\n{JSON}"), body)
    };
    let records = requests.iter().map(|request| {
        let judged = judge(&in_force, request);
        let mut facts = Facts {
            host: Some("a.test".into()),
            port: Some(443),
            method: Some(request.0.into()),
            path: Some(path.into()),
            rule: Some(if is_grant { "grants[0]" } else { "allow[0]" }.into()),
            subject: judged.subject,
            bytes_out: Some(1),
            ..Facts::default()
        };
        change(&mut facts);
        let verdict = if judged.denial.is_some() { Verdict::Deny } else { Verdict::Allow };
        Record { time_ms: 0, tag: 0, kind: Attempt::Request, verdict, count: 1, facts }
    });
    let learned = learn_under(records, &spec(toml), &Grants::builtin());
    let narrowed = policy(&learned.to_toml());
    for request in requests {
        assert_eq!(
            judge(&narrowed, request).denial.is_none(),
            judge(&in_force, request).denial.is_none()
        );
    }
    learned.policy
}

#[test]
fn learn_narrows_tools_fields_and_models_to_those_that_were_used() {
    let as_json = |policy: &PolicySpec, pointer| {
        serde_json::to_value(policy).unwrap().pointer(pointer).cloned()
    };
    let server = "allow = [{ host = 'a.test', mcp = { tools = ['s*'], prompts = ['*'], resources = ['doc:*'] } }]";
    let calls = [
        ("GET", String::new()),
        ("POST", message("resources/list", json!({}))),
        ("POST", call("s a; tool sb")),
        ("POST", call("search")),
        ("POST", call("delete")),
    ];
    let narrowed = learned(server, &calls, |_| ());
    assert_eq!(narrowed.allow.len(), 1, "the GET's stream lists the same tools");
    let expected = json!({ "tools": ["s a; tool sb", "search"], "resources": ["doc:*"] });
    assert_eq!(as_json(&narrowed, "/allow/0/mcp"), Some(expected));
    // A star is not a literal, and a total or a cut text does not say all that was named.
    let whole = Some(json!(["s*"]));
    assert_eq!(
        as_json(&learned(server, &[("POST", call("s*x"))], |_| ()), "/allow/0/mcp/tools"),
        whole
    );
    assert_eq!(
        as_json(&learned(server, &calls, |it| it.subject = None), "/allow/0/mcp/tools"),
        whole
    );
    let long = [("POST", call(&"s".repeat(2000)))];
    assert_eq!(as_json(&learned(server, &long, |_| ()), "/allow/0/mcp/tools"), whole);

    let graph = "allow = [{ host = 'a.test', graphql = { operations = ['query', 'mutation'] } }]";
    let narrowed = learned(graph, &[("POST", asking("query Q { b: viewer } { rate }"))], |_| ());
    let expected = json!({ "operations": ["query"], "fields": ["rate", "viewer"] });
    assert_eq!(as_json(&narrowed, "/allow/0/graphql"), Some(expected));

    let models = ["a1", "b1"].map(|model| ("POST", json!({ "model": model }).to_string()));
    let narrowed = learned(
        "allow = [{ host = 'a.test', json = [{ at = '/model', pattern = 'a.' }] }]",
        &models,
        |_| (),
    );
    assert_eq!(as_json(&narrowed, "/allow/0/json/0/one_of"), Some(json!(["a1"])));
    let narrowed = learned(
        "grants = [{ tool = 'openai', url = 'https://a.test', models = ['a*'] }]",
        &models,
        |_| (),
    );
    assert_eq!(as_json(&narrowed, "/grants/0/models"), Some(json!(["a1"])));
}
