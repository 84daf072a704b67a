//! A sandbox's logs, which are its trace.

use axum::routing::get;
use axum::{Json, Router};
use caisson_http::extract::{Found, Params};
use caisson_http::problem::Answer;
use caisson_model::{Event, Result, TraceFilter, text};
use caisson_policy::Verdict;
use caisson_service::Sandbox;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::front::Front;

const MAX_ENTRIES: usize = 1000;

pub(crate) fn routes() -> Router<Front> {
    Router::new()
        .route("/sandboxes/{id}/logs", get(first_version))
        .route("/v2/sandboxes/{id}/logs", get(logs))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Query {
    /// In milliseconds since 1970.
    #[serde(alias = "start")]
    cursor: Option<u64>,
    limit: Option<usize>,
    direction: Option<Direction>,
    /// The least.
    level: Option<Level>,
    search: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Direction {
    Forward,
    Backward,
}

#[derive(Clone, Copy, PartialEq, PartialOrd, Deserialize, serde::Serialize)]
#[serde(rename_all = "snake_case")]
enum Level {
    Debug,
    Info,
    Warn,
    Error,
}

fn describe(event: &Event) -> (Level, String) {
    let [reason, detail] =
        [&event.facts.reason, &event.facts.detail].map(|it| it.as_deref().unwrap_or(""));
    match event.verdict {
        Some(Verdict::Deny) => (Level::Warn, event.denial()),
        Some(Verdict::Allow) => {
            (Level::Info, text::printable(&format!("allowed: {}", event.attempt())))
        }
        None => {
            let level = if reason.ends_with("failed") { Level::Error } else { Level::Info };
            (
                level,
                text::printable(
                    format!("{} {reason} {detail}", text::word(&event.kind)).trim_end(),
                ),
            )
        }
    }
}

async fn entries(sandbox: &Sandbox, query: Query) -> Result<Vec<Value>> {
    let is_backward = query.direction == Some(Direction::Backward);
    let limit = query.limit.unwrap_or(MAX_ENTRIES).min(MAX_ENTRIES);
    let entry = |event: &Event| {
        let ((level, message), time) = (describe(event), event.time.unix_ms());
        let is_wanted =
            query.cursor.is_none_or(|at| if is_backward { time <= at } else { time >= at })
                && query.level.is_none_or(|least| level >= least)
                && query.search.as_ref().is_none_or(|text| message.contains(text));
        let fields = json!({ "seq": event.seq.to_string(), "command_id": event.command_id.as_deref().unwrap_or("") });
        is_wanted.then(|| json!({ "timestamp": event.time, "level": level, "message": message, "fields": fields }))
    };
    // A page at a time, as a whole trace can be hundreds of MiB.
    let (mut entries, mut filter) = (Vec::new(), TraceFilter::default());
    loop {
        let page = sandbox.trace(&filter).await?;
        entries.extend(page.items.iter().filter_map(entry));
        if is_backward {
            entries.drain(..entries.len().saturating_sub(limit));
        }
        filter.after = page.items.last().map(|last| last.seq);
        if page.next.is_none() || (!is_backward && entries.len() >= limit) {
            break;
        }
    }
    entries.truncate(limit);
    Ok(if is_backward { entries.into_iter().rev().collect() } else { entries })
}

async fn logs(Found(sandbox): Found<Sandbox>, Params(query): Params<Query>) -> Answer<Json<Value>> {
    Ok(Json(json!({ "logs": entries(&sandbox, query).await? })))
}

async fn first_version(
    Found(sandbox): Found<Sandbox>,
    Params(query): Params<Query>,
) -> Answer<Json<Value>> {
    let entries = entries(&sandbox, query).await?;
    let line = |entry: &Value| json!({ "timestamp": entry["timestamp"], "line": entry["message"] });
    Ok(Json(json!({ "logs": entries.iter().map(line).collect::<Value>(), "logEntries": entries })))
}
