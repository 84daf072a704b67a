//! Finds the documents in a GraphQL request, and refuses one that could run any other.

use caisson_policy::Inspection;
use percent_encoding::percent_decode_str;

use super::operations::{self, Operation};
use crate::document::Json;
use crate::flaw::{Flaw, quoted, refuse};
use crate::limits;
use crate::steps::Steps;

const KEYS: [&str; 4] = ["query", "operationName", "variables", "extensions"];
/// Apollo's clients name themselves there. Any other extension may choose a stored document.
const EXTENSIONS: [&str; 1] = ["clientLibrary"];

/// The parameters of a GET, as the body that a POST would have.
pub fn from_query(head: &Inspection) -> Result<Vec<u8>, Flaw> {
    if head.method != "GET" {
        return refuse("it has no body, and is not a GET");
    } else if head.query.contains(';') {
        return refuse("its query has a `;`, at which some servers split it; write `%3B`");
    }
    let mut members = Vec::new();
    for parameter in head.query.split('&').filter(|it| !it.is_empty()) {
        let (name, value) = parameter.split_once('=').unwrap_or((parameter, ""));
        let value = decoded(value)?;
        let value = match name {
            "variables" | "extensions" if value.is_empty() || value == "null" => "null".to_owned(),
            // Whole by itself, so that it cannot add members.
            "variables" | "extensions" => {
                Json::parse(value.as_bytes()).map(drop).map(|()| value)?
            }
            _ => serde_json::Value::from(value).to_string(),
        };
        members.push(format!("{}:{value}", serde_json::Value::from(name)));
    }
    Ok(format!("{{{}}}", members.join(",")).into_bytes())
}

/// Servers differ on a `%` that starts no escape: some then decode nothing at all.
fn decoded(value: &str) -> Result<String, Flaw> {
    let is_escape = |rest: &str| rest.bytes().take(2).filter(u8::is_ascii_hexdigit).count() == 2;
    let spaced = value.replace('+', " ");
    match percent_decode_str(&spaced).decode_utf8() {
        Ok(text) if value.split('%').skip(1).all(is_escape) => Ok(text.into_owned()),
        _ => refuse("its query is not percent-encoded UTF-8"),
    }
}

/// Every operation in `requests`, whichever of them `operationName` chooses.
pub fn operations(requests: &[Json<'_>], steps: &Steps) -> Result<Vec<Operation>, Flaw> {
    let (mut all, mut tokens) = (Vec::new(), limits::GRAPHQL_TOKENS);
    for request in requests {
        all.extend(operations::read(document(request)?, &mut tokens, steps)?);
    }
    Ok(all)
}

fn document<'a>(request: &'a Json<'_>) -> Result<&'a str, Flaw> {
    const PERSISTED: &str = "which may name a persisted query; send the document itself";
    if let Some(key) = request.unknown_key(&KEYS) {
        return refuse(format!("it has {}, {PERSISTED}", quoted(key)));
    }
    for key in ["variables", "extensions"] {
        if !matches!(request.get(key), None | Some(Json::Null | Json::Object(_))) {
            return refuse(format!("its `{key}` is not an object"));
        }
    }
    if let Some(key) = request.get("extensions").and_then(|it| it.unknown_key(&EXTENSIONS)) {
        return refuse(format!("it has the extension {}, {PERSISTED}", quoted(key)));
    }
    let document = request.get("query").and_then(Json::as_str);
    document.ok_or_else(|| Flaw::new("it has no `query`; a persisted query cannot be judged"))
}
