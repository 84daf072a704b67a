//! The rule `graphql`.

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::json;

use crate::{JSON, assert_verdict, expect, post, rule, send};

const READING: &str = "graphql = { operations = ['query'], fields = ['repository', 'viewer'] }";
const MUTATION: &str = "it holds a mutation";
const FIELD: &str = "selects `secrets`";

pub fn asking(document: &str) -> String {
    json!({ "query": document }).to_string()
}

#[test]
fn a_root_field_is_judged_by_its_own_name_wherever_it_hides() {
    let policy = rule(READING);
    for (document, words) in [
        ("{ viewer { secrets } __typename }", ""),
        (
            "query Q($n: String = \"mutation { x }\") { a: repository(name: $n) { id } } # mutation",
            "",
        ),
        (
            "{ ...A } fragment A on Query { viewer { ...B } ...A } fragment B on User { secrets }",
            "",
        ),
        ("{ repository(name: \"\"\"two\r\nlines\"\"\") { id } }", ""),
        ("{ secrets }", FIELD),
        ("{ viewer: secrets }", FIELD),
        ("{ viewer, secrets @skip(if: true) }", FIELD),
        ("{ ... { ... on Query { secrets } } }", FIELD),
        ("{ ...A } fragment A on Query { ...B } fragment B on Query { viewer: secrets }", FIELD),
        ("{ viewer } query B { secrets }", FIELD),
        ("{ __schema { types { name } } }", "selects `__schema`"),
        ("mutation { viewer }", MUTATION),
        ("\u{feff}, mutation{viewer}", MUTATION),
        ("subscription { viewer }", "it holds a subscription"),
        ("{ ...A } fragment A on Query { secrets } fragment A on Query { viewer }", "twice"),
        ("{ ...Stored }", "does not define"),
        ("{ viewer } type T { a: Int }", "part of a schema"),
        ("fragment A on Query { viewer }", "no operation"),
        ("{ viewer #\r secrets\n }", "carriage return"),
        ("{ viewer #\u{2028} secrets\n }", "separator"),
        ("{ viewer #\u{85} secrets\n }", "control character"),
        (r#"{ viewer(a: ["""x"]) secrets(b: ["y"""]) }"#, "block string"),
        (r#"{ viewer(a: """\\""") secrets(b: """) }"#, "block string"),
        ("{ viewer(a: \"\n\") }", "not GraphQL"),
        ("{ viewer } }", "not GraphQL"),
        ("Mutation { viewer }", "not GraphQL"),
        ("", "not GraphQL"),
    ] {
        assert_verdict(&post(&policy, asking(document)), words, document);
    }
    expect(
        &rule("graphql = {}"),
        &[(&asking("{ secrets }"), ""), (&asking("mutation { a }"), MUTATION)],
    );
    let writing = rule("graphql = { operations = [' Mutation'], fields = ['add*'] }");
    expect(
        &writing,
        &[(&asking("mutation { addStar }"), ""), (&asking("{ addStar }"), "holds a query")],
    );
}

#[test]
fn a_mutation_is_denied_in_a_batch_behind_a_name_and_as_a_persisted_query() {
    let (read, write) = (asking("{ viewer }"), asking("mutation { viewer }"));
    let both = |name| {
        json!({ "query": "query A { viewer } mutation B { viewer }", "operationName": name })
            .to_string()
    };
    let with = |more: &str| format!(r#"{{"query": "{{ viewer }}", {more}}}"#);
    expect(
        &rule(READING),
        &[
            (&format!("[{read}, {read}]"), ""),
            (
                &with(
                    r#""operationName": null, "variables": {}, "extensions": {"clientLibrary": {}}"#,
                ),
                "",
            ),
            (&format!("[{read}, {write}]"), MUTATION),
            (&format!("[[{write}]]"), "no `query`"),
            (&both("B"), MUTATION),
            (&both("A"), MUTATION),
            (r#"{"operationName": "Stored"}"#, "persisted query"),
            (
                r#"{"extensions": {"persistedQuery": {"version": 1, "sha256Hash": "ab"}}}"#,
                "persisted query",
            ),
            (&with(r#""extensions": {"persistedQuery": {"sha256Hash": "ab"}}"#), "persisted query"),
            (&with(r#""extensions": "{\"persistedQuery\": {}}""#), "not an object"),
            (&with(r#""documentId": "ab""#), "persisted query"),
            (&with(r#""Query": "mutation { viewer }""#), "twice"),
        ],
    );
}

#[test]
fn a_get_is_judged_by_its_query_and_a_post_may_have_none() {
    let policy = rule(&format!(
        "{READING}\njson = [{{ at = '/variables/owner', one_of = ['acme'], optional = true }}]"
    ));
    let encoded = |text| utf8_percent_encode(text, NON_ALPHANUMERIC).to_string();
    let (read, write) = (encoded("{ viewer }"), encoded("mutation { viewer }"));
    for (query, words) in [
        (format!("query={read}&variables={}&operationName=", encoded(r#"{"owner": "acme"}"#)), ""),
        ("query=query+A+%7Bviewer%7D&variables=".to_owned(), ""),
        (format!("query={write}"), MUTATION),
        (format!("query={read}&query={write}"), "twice"),
        (format!("query={read}&%71uery={write}"), "persisted query"),
        (format!("query={read}%23;query={write}"), "`;`"),
        (format!("query={read}%23%zz"), "not percent-encoded"),
        (format!("query={read}&id=7"), "persisted query"),
        (
            format!("query={read}&extensions={}", encoded(r#"{"persistedQuery": {}}"#)),
            "persisted query",
        ),
        (format!("query={read}&variables={}", encoded(r#"{"owner": "evil"}"#)), "`evil`"),
        (format!("variables={}", encoded(r#"{}, "query": "{ viewer }""#)), "trailing"),
        (String::new(), "no `query`"),
    ] {
        assert_verdict(&send(&policy, &format!("GET https://a.test/?{query}"), ""), words, &query);
    }
    for (head, body, words) in [
        (
            format!("POST https://a.test/?query={write}\n{JSON}"),
            asking("{ viewer }"),
            "both a body and a query",
        ),
        (
            format!("GET https://a.test/?query={write}\n{JSON}"),
            asking("{ viewer }"),
            "is not a POST",
        ),
        (format!("POST https://a.test/?query={read}"), String::new(), "is not a GET"),
        (
            "POST https://a.test/\nContent-Type: application/graphql".into(),
            "{ viewer }".into(),
            "Content-Type",
        ),
    ] {
        assert_verdict(&send(&policy, &head, body), words, &head);
    }
}

#[test]
fn a_document_past_a_limit_is_too_large_and_fragments_cannot_multiply_the_work() {
    let nested = |open: &str, close: &str, depth| open.repeat(depth) + &close.repeat(depth);
    let doubling = (0..60).map(|n| format!("fragment F{n} on Query {{ ...F{0} ...F{0} }}", n + 1));
    let doubling =
        format!("{{ ...F0 }} {} fragment F60 on Query {{ viewer }}", doubling.collect::<String>());
    expect(
        &rule("graphql = {}"),
        &[
            (&asking(&doubling), ""),
            (&asking(&nested("{a", "}", 100)), ""),
            (&asking(&nested("{a", "}", 20_000)), "levels of nesting (body_too_large)"),
            (&asking(&format!("{{a(b:{})}}", nested("[", "]", 20_000))), "levels of nesting"),
            (
                &asking(&format!("{{{}}}", "a ".repeat(100_000))),
                "tokens of GraphQL (body_too_large)",
            ),
        ],
    );
}

#[test]
fn a_verdict_names_each_operation_and_its_root_fields() {
    let verdict =
        post(&rule(READING), asking("query Me { viewer b: repository } mutation { drop }"));
    assert_eq!(verdict.subject.as_deref(), Some("query Me: repository viewer; mutation: drop"));
}
