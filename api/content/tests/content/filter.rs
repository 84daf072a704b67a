//! The rule `mcp`, on what a server answers.

use caisson_content::ListFilter;
use serde_json::{Value, json};

use crate::spec;

const LISTED: &str = r#"{"jsonrpc":"2.0","id":1,"result":{"nextCursor":"c","tools":[{"name":"search_a","x":1.10},{"name":"delete"},7]}}"#;
const KEPT: &str = r#"{"id":1,"jsonrpc":"2.0","result":{"nextCursor":"c","tools":[{"name":"search_a","x":1.10}]}}"#;

fn filter() -> ListFilter {
    let rule =
        "allow = [{ host = 'a.test', mcp = { tools = ['search_*'], resources = ['doc:*'] } }]";
    ListFilter::new(spec(rule).allow.into_iter().filter_map(|rule| rule.mcp).collect())
}

/// The same however `body` is split.
fn filtered(body: &str) -> Result<String, String> {
    let in_pieces = |size| {
        let (mut filter, mut out) = (filter(), Vec::new());
        for piece in body.as_bytes().chunks(size) {
            out.extend(filter.push(piece)?);
        }
        out.extend(filter.finish()?);
        Ok(String::from_utf8(out).unwrap())
    };
    (1..20).for_each(|size| assert_eq!(in_pieces(size), in_pieces(usize::MAX), "by {size}"));
    in_pieces(1)
}

#[test]
fn other_tools_are_hidden_in_json_and_in_events() {
    let (start, end) = LISTED.split_at(17);
    for (body, expected) in [
        (LISTED.to_owned(), KEPT.to_owned()),
        (format!("\u{feff} \u{feff}\n{LISTED}"), KEPT.to_owned()),
        (format!("[{{}},{LISTED}]"), format!("[{{}},{KEPT}]")),
        (
            format!("event: message\r\ndata: {LISTED}\r\n\r\n"),
            format!("event: message\ndata: {KEPT}\n\n"),
        ),
        (format!("data:{start}\rid: 4\rdata:{end}\r\r"), format!("id: 4\ndata: {KEPT}\n\n")),
        (format!("data: {LISTED}"), format!("data: {KEPT}\n")),
    ] {
        assert_eq!(filtered(&body), Ok(expected), "{body}");
    }
}

#[test]
fn what_lists_nothing_keeps_its_text_and_only_an_unfinished_event_waits() {
    let result = r#"{"result": {"structuredContent": {"tools": [{"name": "delete"}]}}, "id": 1e0}"#;
    let events = format!(
        "event: endpoint\ndata: /messages?id=1\n\n: ping\n\nid: 1\ndata: \n\ndata: {result}\n\n"
    );
    assert_eq!(filtered(result).as_deref(), Ok(result));
    let mut filter = filter();
    assert_eq!(filter.push(events.as_bytes()), Ok(events.into()));
    assert_eq!((filter.push(b": ping\ndata: {"), filter.held()), (Ok(b": ping\n".into()), 7));
}

#[test]
fn resources_and_prompts_are_hidden_and_not_offered_unless_listed() {
    let answer = json!({ "result": {
        "capabilities": { "tools": {}, "resources": {}, "prompts": {} },
        "resources": [{ "uri": "doc:a" }, { "uri": "secret:a", "name": "doc:a" }],
        "resourceTemplates": [{ "uriTemplate": "doc:{id}" }, { "uriTemplate": "{any}" }],
        "prompts": [{ "name": "review" }],
    } });
    let kept: Value = serde_json::from_str(&filtered(&answer.to_string()).unwrap()).unwrap();
    assert_eq!(
        kept,
        json!({ "result": {
        "capabilities": { "tools": {}, "resources": {} },
        "resources": [{ "uri": "doc:a" }],
        "resourceTemplates": [{ "uriTemplate": "doc:{id}" }],
        "prompts": [],
    } })
    );
}

#[test]
fn a_message_that_cannot_be_read_does_not_pass_and_is_not_quoted() {
    for body in [r#"{"result": {"tools": [NaN, "hunter2"]}}"#, "data: [\"hunter2\"]\n\n"] {
        assert_eq!(filtered(body), Err("it cannot be filtered: a message is not JSON-RPC".into()));
    }
}
