//! Takes out of what a client or a server saw each difference that `docs/network.md` lists, so that
//! the rest must be equal.

use std::collections::BTreeMap;

use serde_json::{Value, json};

/// These describe one connection, or how a body is framed on it.
const OF_ONE_HOP: [&str; 6] =
    ["connection", "keep-alive", "transfer-encoding", "te", "trailer", "expect"];

/// Names lose their case and their order. Each name's values keep theirs.
fn fields(fields: &Value) -> Value {
    let named = fields.as_object().into_iter().flatten();
    let mut named: BTreeMap<_, _> = named.map(|(name, all)| (name.to_lowercase(), all)).collect();
    named.retain(|name, _| !OF_ONE_HOP.contains(&name.as_str()));
    json!(named)
}

/// What a server noted of a request, less the version, which the upstream chooses.
pub fn arrival(noted: &Value, is_direct: bool) -> Value {
    let mut arrival = noted.clone();
    if is_direct {
        arrival["target"] = encoded(noted["target"].as_str().unwrap()).into();
    }
    (arrival["headers"], arrival["trailers"]) =
        (fields(&noted["headers"]), fields(&noted["trailers"]));
    (arrival["id"], arrival["version"]) = (Value::Null, Value::Null);
    arrival
}

fn encoded(target: &str) -> String {
    let (path, query) = target.split_at(target.find('?').unwrap_or(target.len()));
    let target = path.replace('`', "%60") + &query.replace('"', "%22");
    target.replace('<', "%3C").replace('>', "%3E")
}

/// What a client got. The gateway's 502 stands for a connection or a stream that broke.
pub fn outcome(got: &Value) -> Value {
    let mut headers = fields(&got["headers"]);
    if got["broken"].is_string() || headers["caisson-failed"] == json!(["upstream_failed"]) {
        return json!("broken");
    }
    let named = headers.as_object_mut().unwrap();
    // No two runs are in the same second.
    named.remove("date");
    if got["status"] == 304 || named.get("content-length") == Some(&json!(["0"])) {
        named.remove("content-length");
    }
    let trailers = fields(&got["trailers"]);
    json!({ "status": got["status"], "headers": headers, "body": got["body"], "trailers": trailers })
}
