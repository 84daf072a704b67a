//! Describes sandboxes in E2B's words, and lists them a page at a time.

use axum::Json;
use axum::response::{IntoResponse, Response};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{ENVD_VERSION, lifetime};
use crate::Caisson;
use crate::error::{Error, Result};
use crate::http::extract::Params;
use crate::model::{SandboxInfo, Time};
use crate::store::records::Terms;

const DEFAULT_PAGE: usize = 100;
/// The `endAt` of a sandbox that has no end: the first day of the year 9000.
const NEVER_MS: u64 = 221_845_392_000_000;

/// Serves for each of E2B's shapes of a sandbox. Its SDKs demand some keys even when they are null.
pub(super) fn describe(terms: &Terms, info: &SandboxInfo) -> Value {
    let paused = lifetime::is_paused(terms, info);
    json!({
        "sandboxID": info.id,
        "templateID": template(terms, info),
        "alias": template(terms, info),
        "clientID": "caisson",
        // The SDKs build the hosts of sandbox URLs on this. It must never lead to E2B's service.
        "domain": "caisson.invalid",
        "envdVersion": ENVD_VERSION,
        "state": state(terms, info),
        "startedAt": info.created_at,
        "endAt": lifetime::end(terms, info).unwrap_or(Time::from_unix_ms(NEVER_MS)),
        "expiresAt": info.expires_at.filter(|_| paused),
        "pausedRetentionSeconds": terms.retention_seconds,
        "cpuCount": info.size.vcpus,
        "memoryMB": info.size.memory_mib,
        "diskSizeMB": info.size.disk_mib,
        "metadata": info.labels,
        "allowInternetAccess": terms.allow_internet_access,
        "network": {
            "allowOut": terms.allow_out,
            "denyOut": terms.deny_out,
            "allowPublicTraffic": false,
        },
        "lifecycle": {
            "onTimeout": if terms.auto_pause { "pause" } else { "kill" },
            "autoResume": terms.auto_resume,
        },
        "volumeMounts": [],
    })
}

fn template<'a>(terms: &'a Terms, info: &'a SandboxInfo) -> &'a str {
    terms.template.as_deref().unwrap_or(&info.image)
}

fn state(terms: &Terms, info: &SandboxInfo) -> &'static str {
    if lifetime::is_paused(terms, info) { "paused" } else { "running" }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub(super) struct Query {
    metadata: Option<String>,
    state: Option<String>,
    template: Option<String>,
    started_after: Option<Time>,
    order: Option<Order>,
    limit: Option<usize>,
    next_token: Option<String>,
}

#[derive(Clone, Copy, Default, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Order {
    Asc,
    #[default]
    Desc,
}

/// The first version's list: all that run, on one page.
pub(super) async fn running(caisson: Caisson, Params(query): Params<Query>) -> Result<Response> {
    let query = Query { state: Some("running".into()), limit: Some(usize::MAX), ..query };
    sandboxes(caisson, Params(query)).await
}

pub(super) async fn sandboxes(caisson: Caisson, Params(query): Params<Query>) -> Result<Response> {
    let labels = labels(query.metadata.as_deref().unwrap_or_default());
    let row = |terms: &Terms, info: &SandboxInfo| {
        let is_named = |states: &String| states.split(',').any(|it| it == state(terms, info));
        let wanted = labels.iter().all(|(key, value)| info.labels.get(key) == Some(value))
            && query.state.as_ref().is_none_or(is_named)
            && query.template.as_ref().is_none_or(|name| name == template(terms, info))
            && query.started_after.is_none_or(|time| info.created_at >= time);
        wanted.then(|| (place(info.created_at, &info.id), describe(terms, info)))
    };
    let all = caisson.all_sandboxes();
    let rows = all.iter().filter_map(|sandbox| sandbox.terms(row).ok()?).collect();
    page(rows, query.order.unwrap_or_default(), query.limit, query.next_token)
}

/// The SDKs percent-encode each key and value, and then make a query of those.
fn labels(query: &str) -> Vec<(String, String)> {
    let decode = |text: &str| percent_encoding::percent_decode_str(text).decode_utf8_lossy().into();
    let pairs = form_urlencoded::parse(query.as_bytes());
    pairs.map(|(key, value)| (decode(&key), decode(&value))).collect()
}

/// A cursor that sorts by age, and still holds when its item has gone.
pub(super) fn place(created_at: Time, id: &str) -> String {
    format!("{:016}{id}", created_at.unix_ms())
}

/// The page of `rows`, each with its `place`, that follows the cursor `after`.
pub(super) fn page(
    mut rows: Vec<(String, Value)>,
    order: Order,
    limit: Option<usize>,
    after: Option<String>,
) -> Result<Response> {
    let limit = limit.unwrap_or(DEFAULT_PAGE);
    if limit == 0 {
        return Err(Error::invalid("`limit` must be at least 1"));
    }
    let compare = |a: &String, b: &String| if order == Order::Asc { a.cmp(b) } else { b.cmp(a) };
    rows.retain(|(place, _)| after.as_ref().is_none_or(|after| compare(place, after).is_gt()));
    rows.sort_unstable_by(|a, b| compare(&a.0, &b.0));
    let next = (rows.len() > limit).then(|| [("x-next-token", rows[limit - 1].0.clone())]);
    let items: Vec<_> = rows.into_iter().take(limit).map(|(_, item)| item).collect();
    Ok((next, Json(items)).into_response())
}
