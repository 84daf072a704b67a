//! Describes sandboxes in E2B's words, and lists them a page at a time.

use axum::Json;
use axum::response::{IntoResponse, Response};
use caisson_http::extract::{Found, Params};
use caisson_http::problem::Answer;
use caisson_model::{Error, Result, Time, VolumeMount};
use caisson_service::e2b::Status;
use caisson_service::{Caisson, UrlDomain};
use serde::Deserialize;
use serde_json::{Value, json};

/// The version of E2B's in-sandbox server that is reported. The SDKs choose features by it.
const ENVD_VERSION: &str = "0.6.4";
const DEFAULT_PAGE: usize = 100;
/// The `endAt` of a sandbox that has no end: the first day of the year 9000.
const NEVER_MS: u64 = 221_845_392_000_000;

/// Serves for each of E2B's shapes of a sandbox. Its SDKs demand some keys even when they are null.
pub(crate) fn describe(caisson: &Caisson, status: &Status) -> Value {
    let Status { info, options, .. } = status;
    let mount = |it: &VolumeMount| json!({ "name": it.name, "path": it.path });
    json!({
        "sandboxID": info.id,
        "templateID": template(status),
        "alias": template(status),
        "clientID": "caisson",
        // The SDKs build the hosts of sandbox URLs on this. It must never lead to E2B's service.
        "domain": caisson.url_domain().map_or("caisson.invalid".into(), UrlDomain::authority),
        "envdVersion": ENVD_VERSION,
        "state": state(status),
        "startedAt": info.created_at,
        "endAt": status.end.unwrap_or(Time::from_unix_ms(NEVER_MS)),
        "expiresAt": info.expires_at.filter(|_| status.is_paused),
        "pausedRetentionSeconds": options.retention_seconds,
        "cpuCount": info.size.vcpus,
        "memoryMB": info.size.memory_mib,
        "diskSizeMB": info.size.disk_mib,
        "metadata": info.labels,
        "allowInternetAccess": options.network.allow_internet_access,
        "network": {
            "allowOut": options.network.allow_out,
            "denyOut": options.network.deny_out,
            "allowPublicTraffic": options.urls.is_public,
        },
        "lifecycle": {
            "onTimeout": if options.auto_pause { "pause" } else { "kill" },
            "autoResume": options.auto_resume,
        },
        "volumeMounts": info.volumes.iter().map(mount).collect::<Value>(),
    })
}

fn template(status: &Status) -> &str {
    status.options.template.as_deref().unwrap_or(&status.info.image)
}

fn state(status: &Status) -> &'static str {
    if status.is_paused { "paused" } else { "running" }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub(crate) struct Query {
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
pub(crate) enum Order {
    Asc,
    #[default]
    Desc,
}

/// The first version's list: all that run, on one page.
pub(crate) async fn running(
    Found(caisson): Found<Caisson>,
    Params(query): Params<Query>,
) -> Answer<Response> {
    let query = Query { state: Some("running".into()), limit: Some(usize::MAX), ..query };
    sandboxes(Found(caisson), Params(query)).await
}

pub(crate) async fn sandboxes(
    Found(caisson): Found<Caisson>,
    Params(query): Params<Query>,
) -> Answer<Response> {
    let labels = labels(query.metadata.as_deref().unwrap_or_default());
    let wanted = |status: &Status| {
        let info = &status.info;
        let is_named = |states: &String| states.split(',').any(|it| it == state(status));
        labels.iter().all(|(key, value)| info.labels.get(key) == Some(value))
            && query.state.as_ref().is_none_or(is_named)
            && query.template.as_ref().is_none_or(|name| name == template(status))
            && query.started_after.is_none_or(|time| info.created_at >= time)
    };
    let row = |status: &Status| {
        (place(status.info.created_at, &status.info.id), describe(&caisson, status))
    };
    let rows = caisson.e2b_list(wanted).await?.iter().map(row).collect();
    Ok(page(rows, query.order.unwrap_or_default(), query.limit, query.next_token)?)
}

/// The SDKs percent-encode each key and value, and then make a query of those.
fn labels(query: &str) -> Vec<(String, String)> {
    let decode = |text: &str| percent_encoding::percent_decode_str(text).decode_utf8_lossy().into();
    let pairs = form_urlencoded::parse(query.as_bytes());
    pairs.map(|(key, value)| (decode(&key), decode(&value))).collect()
}

/// A cursor that sorts by age, and still holds when its item has gone.
pub(crate) fn place(created_at: Time, id: &str) -> String {
    format!("{:016}{id}", created_at.unix_ms())
}

/// The page of `rows`, each with its `place`, that follows the cursor `after`.
pub(crate) fn page(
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
