//! The rule `json`.

use proptest::prelude::*;
use serde_json::json;

use crate::{JSON, assert_verdict, expect, fault, policy, post, rule, send};

const MODEL: &str = r#"json = [
  { at = "/model", one_of = ["small", "large"] },
  { at = "/max_tokens", min = 1, max = 4096 },
  { at = "/tools/*/type", one_of = ["function"], optional = true },
  { at = "/mcp_servers", absent = true },
]"#;

#[test]
fn every_test_must_hold() {
    let with = |more: &str| format!(r#"{{"model": "small", "max_tokens": 4096{more}}}"#);
    expect(
        &rule(MODEL),
        &[
            (&with(""), ""),
            (&with(r#", "tools": [{"type": "function"}, {"name": "f"}], "other": 1"#), ""),
            (&with(r#", "tools": null"#), ""),
            (
                &with(r#", "tools": [{"type": "function"}, {"type": "search"}]"#),
                "`/tools/1/type` is `search`",
            ),
            (&with(r#", "tools": {"a": {"type": "search"}}"#), "`/tools/a/type`"),
            (&with(r#", "tools": [{"type": ["function"]}]"#), "is a list"),
            (&with(r#", "tools": [[{"type": "search"}]]"#), "where the rule expects an object"),
            (&with(r#", "mcp_servers": []"#), "`/mcp_servers` is there"),
            (&with(r#", "mcp_servers": null"#), "`/mcp_servers` is there"),
            (
                r#"{"model": "other", "max_tokens": 1}"#,
                "allows only `small`, `large` (body_not_allowed)",
            ),
            (r#"{"model": "sm\u0061ll", "max_tokens": 1e3}"#, ""),
            (r#"{"model": null, "max_tokens": 1}"#, "is null"),
            (r#"{"max_tokens": 1}"#, "lacks `/model`"),
            (r#"{"model": "small", "max_tokens": 4096.5}"#, "at most 4096"),
            (r#"{"model": "small", "max_tokens": 18446744073709551617}"#, "at most 4096"),
            (r#"{"model": "small", "max_tokens": -1}"#, "at least 1"),
            (r#"{"model": "small", "max_tokens": "9999"}"#, "is not a number"),
            ("", "lacks `/model`"),
        ],
    );
}

#[test]
fn a_pointer_reaches_every_element_and_any_depth() {
    expect(
        &rule(r#"json = [{ at = "/repos/*/name", pattern = 'acme/\w+' }]"#),
        &[
            (r#"{"repos": [{"name": "acme/a"}, {"name": "acme/b"}]}"#, ""),
            (r#"{"repos": [{"name": "acme/a"}, {}]}"#, "lacks"),
            (r#"{"repos": []}"#, "lacks"),
            (r#"{"repos": [{"name": "acme/a\n"}]}"#, "what matches"),
            (r#"{"repos": [{"name": "x/acme/a"}]}"#, "what matches"),
        ],
    );
    expect(
        &rule(r#"json = [{ at = "/**/url", starts_with = "data:", optional = true }]"#),
        &[
            (r#"{"a": [1, {"b": [{"url": "data:,x"}]}], "url": "data:"}"#, ""),
            (r#"{"a": [1, {"b": [{"url": "https://x"}]}]}"#, "`/a/1/b/0/url` does not start"),
            (r#"[{"url": {"url": "data:"}}]"#, "is not a string"),
        ],
    );
    let tests = r#"json = [
      { at = "", only_keys = ["a/b", "~", "list", "id"] },
      { at = "/a~1b", one_of = [true], optional = true },
      { at = "/~0", only_keys = ["x"], not_pattern = 'bad.*', optional = true },
      { at = "/list/1", one_of = [2], optional = true },
      { at = "/id", one_of = [9007199254740992], optional = true },
    ]"#;
    expect(
        &rule(tests),
        &[
            (r#"{"a/b": true, "~": {"x": 1}, "list": [9, 2.0], "id": 9007199254740992}"#, ""),
            (r#"{"~": "good"}"#, ""),
            (r#"{"~": "bad\nline"}"#, "forbids what matches"),
            (r#"{"~": 1}"#, "is not a string or an object"),
            (r#"{"a/b": "true"}"#, "allows only"),
            (r#"{"list": [2, 9]}"#, "`/list/1` is 9"),
            (r#"{"id": 9007199254740993}"#, "allows only"),
            (r#"{"id": 9007199254740993.0}"#, "allows only"),
            (r#"{"new\u001b": null}"#, r"the body has the key `new\u{1b}`"),
            ("[]", "is not an object"),
        ],
    );
}

#[test]
fn a_key_is_tested_in_each_spelling_that_a_server_could_take_for_it() {
    let policy = rule(MODEL);
    for key in ["MCP_SERVERS", "mcpServers", "mcp-servers", "mcp_ſervers", r"mcp\u005fservers"] {
        let body = format!(r#"{{"model": "small", "max_tokens": 1, "{key}": []}}"#);
        assert_verdict(&post(&policy, &body), "is there", &body);
    }
    expect(
        &policy,
        &[
            (r#"{"Model": "small", "max_tokens": 1}"#, "lacks `/model`"),
            (r#"{"model": "small", "max_tokens": 1, "maxTokens": 9999}"#, "`/maxTokens` is 9999"),
            (r#"{"model": "small", "max_tokens": 1, "_model": "other"}"#, ""),
        ],
    );
}

#[test]
fn a_body_that_two_parsers_could_read_differently_is_denied() {
    let policy = rule("json = []");
    expect(
        &policy,
        &[
            (" {\"a\": {\"k\": 1}, \"b\": {\"k\": \"\\ud83d\\ude00\"}}\r\n", ""),
            (r#"{"a": 1, "a": 1}"#, "twice"),
            (r#"{"x": [{"a": 1, "\u0061": 2}]}"#, "twice"),
            (r#"{"model": 1, "MODEL": 2}"#, "twice"),
            ("{\"k\": 1, \"\u{212a}\": 2}", "twice"),
            (r#"{"s": 1, "ſ": 2}"#, "twice"),
            (r#"{"i": 1, "İ": 2}"#, "twice"),
            (r#"{"a": 1, "a\u0000b": 2}"#, "NUL"),
            (r#"{"a": 1, "a\ud800": 2}"#, "not one value"),
            ("{} {}", "trailing characters"),
            ("{}\n{\"model\": 1}", "trailing characters"),
            ("{}\0", "trailing characters"),
            ("\u{feff}{}", "not one value"),
            ("{/* */}", "not one value"),
            (r#"{"a": 1,}"#, "not one value"),
            (r#"{"a": NaN}"#, "not one value"),
            (r#"{"a": 1e999}"#, "not one value"),
            (r#"{"a": 010}"#, "not one value"),
            (r#""{\"a\": 1}""#, "neither an object nor a list"),
        ],
    );
    for body in [&b"{\0}\0"[..], b"\xff\xfe{\0}\0", b"{\"a\": \"\xc0\xa2\"}"] {
        assert_verdict(&post(&policy, body), "not one value", "another charset");
    }
    for (headers, words) in [
        ("Content-Type: Application/JSON; charset=UTF-8", ""),
        ("Content-Type: application/vnd.api+json\nContent-Encoding: identity", ""),
        ("Accept: */*", "no Content-Type"),
        ("Content_Type: application/json", "no Content-Type"),
        ("Content-Type: application/x-www-form-urlencoded", "its Content-Type is"),
        ("Content-Type: application/vnd.x-www-form-urlencoded+json", "its Content-Type is"),
        ("Content-Type: application/json; charset=utf-7", "its Content-Type is"),
        ("Content-Type: application/json; boundary=a", "its Content-Type is"),
        ("Content-Type: application/json, text/plain", "its Content-Type is"),
        ("Content-Type: application/json\nContent-Type: text/plain", "more than one"),
        ("Content-Type: application/json\nContent_Type: text/plain", "more than one"),
        ("Content-Type: application/json\nContent-Encoding: br", "encoded as `br`"),
    ] {
        assert_verdict(
            &send(&policy, &format!("POST https://a.test/\n{headers}"), "{}"),
            words,
            headers,
        );
    }
}

#[test]
fn the_head_is_judged_as_it_is_sent() {
    let form = "Content-Type = 'application/x-www-form-urlencoded'";
    expect(
        &rule(&format!("json = []\nset_headers = {{ {form} }}")),
        &[("{}", "its Content-Type is")],
    );
    expect(&rule("json = []\nheaders = []"), &[("{}", "list that header")]);
    let policy = rule("json = [{ header = 'X-Beta', one_of = ['a', 'b'], optional = true }]");
    for (header, words) in
        [("X-Beta: a, b", ""), ("X-Beta: a\nX_Beta: b,c", "the header `X-Beta` is `c`")]
    {
        assert_verdict(
            &send(&policy, &format!("POST https://a.test/\n{JSON}\n{header}"), "{}"),
            words,
            header,
        );
    }
}

#[test]
fn a_body_past_a_limit_is_too_large() {
    let nested = |depth| "[".repeat(depth) + &"]".repeat(depth);
    let zeros = |count: usize| format!("[{}0]", "0,".repeat(count - 1));
    expect(
        &rule("json = []"),
        &[
            (&nested(100), ""),
            (&nested(101), "at most 100 levels of nesting (body_too_large)"),
            (&"[".repeat(1 << 20), "levels of nesting"),
            (&zeros(999_999), ""),
            (&zeros(1_000_000), "at most 1000000 keys and values (body_too_large)"),
        ],
    );
    let long = json!({ "text": "a".repeat(4 << 20) }).to_string();
    expect(&rule("json = [{ at = '/text', starts_with = 'a' }]"), &[(&long, "")]);
    expect(&rule("json = [{ at = '/text', pattern = '(a*){100}' }]"), &[(&long, "steps of work")]);
    let key = format!(r#"{}{{"{}": 1}}{}"#, "[".repeat(90), "k".repeat(1 << 20), "]".repeat(90));
    expect(&rule("json = [{ at = '/**/**/**/**/x', absent = true }]"), &[(&key, "steps of work")]);
}

#[test]
fn no_later_rule_gets_what_a_rule_on_bodies_refuses() {
    let policy = policy(
        "allow = [
          { host = 'a.test', paths = ['/v1/chat'], json = [{ at = '/model', one_of = ['small'] }] },
          { host = 'a.test', websocket = true },
        ]",
    );
    for (path, words) in
        [("/v1/chat", "allow[0] refuses"), ("/V1/Chat/", "allow[0] refuses"), ("/other", "")]
    {
        let head = format!("POST https://a.test{path}\n{JSON}");
        assert_verdict(&send(&policy, &head, r#"{"model": "large"}"#), words, path);
        let opening = send(&policy, &format!("GET https://a.test{path}\nUpgrade: websocket"), "");
        assert_verdict(&opening, if words.is_empty() { "" } else { "upgrade_not_allowed" }, path);
    }
}

#[test]
fn a_test_that_would_not_bind_as_written_is_an_error() {
    for (fields, words) in [
        (
            "json = [{ at = 'model', absent = true }]",
            "policy.toml:3: the pointer `model` must start with `/`",
        ),
        ("json = [{ at = '$.tools[*].type', absent = true }]", "as in \"/tools/*/type\""),
        ("json = [{ at = '/mcp_*', absent = true }]", "whole segments"),
        ("json = [{ at = '/', absent = true }]", "empty segment"),
        ("json = [{ at = '/a~b', absent = true }]", "`~0`"),
        ("json = [{ one_of = ['a'] }]", "needs either `at`"),
        ("json = [{ at = '/a', oneof = ['a'] }]", "did you mean `one_of`?"),
        ("json = [{ at = '/a', one_of = [] }]", "one or more"),
        ("json = [{ at = '/a', pattern = '(' }]", "not a regular expression"),
        ("json = [{ at = '/a', absent = true, max = 1 }]", "no other test"),
        ("json = [{ at = '/a', min = 2, max = 1 }]", "above `max`"),
        ("json = []\nwebsocket = true", "cannot judge a WebSocket"),
        ("json = []\nmode = 'tls'", "cannot be enforced in `tls` mode"),
        ("mcp = {}\ngraphql = {}", "each need a rule of their own"),
        ("mcp = { tool = ['a'] }", "did you mean `tools`?"),
        ("graphql = { operations = ['queries'] }", "unknown operation `queries`"),
        ("graphql = { fields = ['viewer.login'] }", "at an operation's root"),
    ] {
        let fault = fault(&format!("[[allow]]\nhost = 'a.test'\n{fields}"));
        assert!(fault.contains(words), "{fields}: {fault}");
    }
    assert!(fault("deny = [{ host = 'a.test', json = [] }]").contains("no meaning in `deny`"));
    for field in ["json = []", "mcp = {}", "graphql = {}"] {
        let fault = fault(&format!("allow = ['a.test', {{ host = 'a.test', {field} }}]"));
        assert!(fault.contains("would have no effect"), "{fault}");
    }
}

proptest! {
    #[test]
    fn what_passes_has_the_allowed_model_for_a_parser_that_ignores_case_and_takes_the_last_key(
        members in prop::collection::vec(("(model|Model|MODEL|x)", "(small|large)"), 0..4)
    ) {
        let text: Vec<_> = members.iter().map(|(key, value)| format!("\"{key}\":\"{value}\"")).collect();
        let policy = rule("json = [{ at = '/model', one_of = ['small'] }]");
        let passes = post(&policy, format!("{{{}}}", text.join(","))).denial.is_none();
        let models: Vec<_> = members.iter().filter(|(key, _)| key.eq_ignore_ascii_case("model")).collect();
        let is_plain = models == [&("model".into(), "small".into())] && members.len() <= 2;
        prop_assert_eq!(passes, is_plain);
    }
}
