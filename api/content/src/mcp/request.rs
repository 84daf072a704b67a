//! Judges one message of MCP's client. A method that is not known here is refused.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use caisson_policy::{Inspection, McpKind, McpSpec, Subject};

use super::names::is_listed;
use crate::document::Json;
use crate::flaw::{Flaw, allows, quoted, refuse};
use crate::head;
use crate::pointer::check_spelling;
use crate::steps::Steps;

/// Methods that name nothing. A task can only come of a call that was allowed.
const PLAIN_METHODS: [&str; 15] = [
    "initialize",
    "logging/setLevel",
    "notifications/cancelled",
    "notifications/initialized",
    "notifications/message",
    "notifications/progress",
    "notifications/roots/list_changed",
    "notifications/tasks/status",
    "ping",
    "server/discover",
    "tasks/cancel",
    "tasks/get",
    "tasks/result",
    "tasks/update",
    "tools/list",
];

/// What a message asks for.
enum Use<'a> {
    List(McpKind),
    One(McpKind, &'a str),
}

pub fn check(
    spec: &McpSpec,
    head: &Inspection,
    message: &Json<'_>,
    steps: &Steps,
) -> Result<(), Flaw> {
    let uses = uses(message)?;
    check_headers(head, message, &uses)?;
    for used in uses {
        match used {
            Use::List(kind) if spec.list(kind).is_empty() => {
                return refuse(format!(
                    "it asks for {kind}s; name some in the rule's `mcp.{kind}s`"
                ));
            }
            Use::One(kind, name) if !is_listed(spec, kind, name, steps)? => {
                let (name, allowed) = (quoted(name), allows(spec.list(kind)));
                return refuse(format!("it uses the {kind} {name}, and `mcp.{kind}s` {allowed}"));
            }
            _ => {}
        }
    }
    Ok(())
}

/// Whether the answer to `message` says what the server has.
pub fn is_listing(message: &Json<'_>) -> bool {
    method(message)
        .is_some_and(|it| it.ends_with("/list") || it == "initialize" || it == "server/discover")
}

/// What the trace says of `message`.
pub fn subject(message: &Json<'_>) -> Vec<Subject> {
    let named = uses(message).into_iter().flatten().filter_map(|used| match used {
        Use::One(kind, name) => Some(Subject::Mcp(kind, name.to_owned())),
        Use::List(_) => None,
    });
    match named.collect::<Vec<_>>() {
        named if named.is_empty() => {
            vec![Subject::Method(method(message).unwrap_or("response").to_owned())]
        }
        named => named,
    }
}

fn method<'a>(message: &'a Json<'_>) -> Option<&'a str> {
    message.get("method")?.as_str()
}

fn uses<'a>(message: &'a Json<'_>) -> Result<Vec<Use<'a>>, Flaw> {
    use McpKind::{Prompt, Resource, Tool};

    let is_answer = message.get("result").or(message.get("error")).is_some();
    let known = ["jsonrpc", "id", "method", "params"];
    let known = if is_answer { ["jsonrpc", "id", "result", "error"] } else { known };
    if message.get("jsonrpc").and_then(Json::as_str) != Some("2.0") {
        return refuse("it is not a message of JSON-RPC 2.0");
    } else if let Some(key) = message.unknown_key(&known) {
        return refuse(format!("its message has the key {}, which does not belong", quoted(key)));
    } else if is_answer {
        return Ok(Vec::new());
    }
    let method = method(message).ok_or_else(|| Flaw::new("its message names no method"))?;
    let params = message.get("params").unwrap_or(&Json::Null);
    let one = |kind, object, key| Ok(vec![Use::One(kind, text(object, key)?)]);
    match method {
        "tools/call" => one(Tool, params, "name"),
        "prompts/get" => one(Prompt, params, "name"),
        "resources/read" | "resources/subscribe" | "resources/unsubscribe" => {
            one(Resource, params, "uri")
        }
        "prompts/list" => Ok(vec![Use::List(Prompt)]),
        "resources/list" | "resources/templates/list" => Ok(vec![Use::List(Resource)]),
        "completion/complete" => {
            let about = member(params, "ref")?;
            match (text(about, "type")?, about.members().len()) {
                ("ref/prompt", _) if about.unknown_key(&["type", "name", "title"]).is_none() => {
                    one(Prompt, about, "name")
                }
                ("ref/resource", 2) => one(Resource, about, "uri"),
                _ => refuse("it asks to complete what is neither a prompt nor a resource"),
            }
        }
        "subscriptions/listen" => {
            match member(member(params, "notifications")?, "resourceSubscriptions")? {
                Json::Null => Ok(Vec::new()),
                Json::List(uris) => {
                    let used = |uri: &'a Json<'_>| Some(Use::One(Resource, uri.as_str()?));
                    let all: Option<_> = uris.iter().map(used).collect();
                    all.ok_or_else(|| Flaw::new("it subscribes to a URI that is not a string"))
                }
                _ => refuse("its `resourceSubscriptions` is not a list"),
            }
        }
        _ if PLAIN_METHODS.contains(&method) => Ok(Vec::new()),
        _ => refuse(format!("{} is not a method of MCP that caisson knows", quoted(method))),
    }
}

/// A member, or null if it is missing. Parameters by position would have no names to judge.
fn member<'a, 'b>(object: &'a Json<'b>, key: &str) -> Result<&'a Json<'b>, Flaw> {
    check_spelling(object, key)?;
    match object {
        Json::Object(_) => Ok(object.get(key).unwrap_or(&Json::Null)),
        _ => refuse(format!("its message has no object where `{key}` belongs")),
    }
}

fn text<'a>(object: &'a Json<'_>, key: &str) -> Result<&'a str, Flaw> {
    member(object, key)?.as_str().ok_or_else(|| Flaw::new(format!("its `{key}` is not a string")))
}

/// A proxy before the server may route by these headers alone.
fn check_headers(head: &Inspection, message: &Json<'_>, uses: &[Use<'_>]) -> Result<(), Flaw> {
    let name = match uses {
        [Use::One(_, name)] => Some(*name),
        _ => message
            .get("params")
            .and_then(|it| it.get("taskId")?.as_str())
            .filter(|_| method(message).is_some_and(|method| method.starts_with("tasks/"))),
    };
    for (header, in_body) in [("Mcp-Method", method(message)), ("Mcp-Name", name)] {
        let agrees = |value: &str| {
            let encoded = value.strip_prefix("=?base64?").and_then(|it| it.strip_suffix("?="));
            match encoded {
                Some(encoded) => in_body.is_some_and(|it| BASE64_STANDARD.encode(it) == encoded),
                None => in_body == Some(value),
            }
        };
        if !head::values(head, header).all(agrees) {
            return refuse(format!("its header {header} does not agree with its body"));
        }
    }
    Ok(())
}
