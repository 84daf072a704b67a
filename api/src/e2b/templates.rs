//! E2B's templates, which here are snapshots and images.
//!
//! In E2B a new snapshot may take an old one's name. So the name is a label, and means the newest.

use axum::http::StatusCode;
use axum::response::Response;
use axum::routing::{any, delete, get, post};
use axum::{Json, Router};
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::Front;
use super::errors::{refuse_rest, unsupported};
use super::listing::{self, Order};
use crate::error::{Code, Error, Result};
use crate::http::extract::{Input, Name, Params};
use crate::model::{ListFilter, NewSnapshot, SnapshotInfo, SnapshotKind};
use crate::{Caisson, Sandbox, Snapshot};

const NAME_LABEL: &str = "e2b.name";

pub(super) fn routes() -> Router<Front> {
    Router::new()
        .route("/sandboxes/{id}/snapshots", post(take))
        .route("/snapshots", get(list))
        .route("/templates/{name}", delete(remove))
        .route("/templates/tags", any(async || unsupported("the tags of templates")))
        .route("/templates/aliases/{name}", get(exists))
}

/// The snapshot that a template's name means, if it means one.
pub(super) fn snapshot(caisson: &Caisson, name: &str) -> Result<Option<Snapshot>> {
    Ok(named(caisson, name)?.pop())
}

/// The snapshots that have had this name or id, oldest first.
fn named(caisson: &Caisson, name: &str) -> Result<Vec<Snapshot>> {
    match caisson.snapshot(name) {
        Err(error) if error.code() == Code::NotFound => {}
        found => return Ok(vec![found?]),
    }
    let filter =
        ListFilter { labels: [(NAME_LABEL.into(), name.into())].into(), ..Default::default() };
    let found =
        all(caisson, filter)?.into_iter().filter_map(|info| caisson.snapshot(&info.id).ok());
    // The operator sees everyone's snapshots, and nobody else may decide what its names mean.
    Ok(found.filter(|snapshot| snapshot.record.owner == caisson.caller.owner()).collect())
}

fn all(caisson: &Caisson, mut filter: ListFilter) -> Result<Vec<SnapshotInfo>> {
    let mut all = Vec::new();
    loop {
        let page = caisson.snapshots(&filter)?;
        all.extend(page.items);
        filter.after = page.next.and_then(|next| next.parse().ok());
        if filter.after.is_none() {
            return Ok(all);
        }
    }
}

fn names(info: &SnapshotInfo) -> Vec<&String> {
    info.name.iter().chain(info.labels.get(NAME_LABEL)).collect()
}

fn describe(info: &SnapshotInfo) -> Value {
    json!({ "snapshotID": info.id, "names": names(info) })
}

#[derive(Deserialize)]
struct Take {
    name: Option<String>,
    memory: Option<bool>,
    #[serde(flatten)]
    rest: Map<String, Value>,
}

async fn take(sandbox: Sandbox, Input(body): Input<Take>) -> Result<(StatusCode, Json<Value>)> {
    refuse_rest("", &body.rest)?;
    let new = NewSnapshot {
        labels: body.name.into_iter().map(|name| (NAME_LABEL.into(), name)).collect(),
        kind: if body.memory == Some(false) { SnapshotKind::Disk } else { SnapshotKind::Full },
        ..NewSnapshot::default()
    };
    Ok((StatusCode::CREATED, Json(describe(&sandbox.snapshot(new).await?))))
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct Query {
    #[serde(rename = "sandboxID")]
    sandbox: Option<String>,
    name: Option<String>,
    limit: Option<usize>,
    next_token: Option<String>,
}

async fn list(caisson: Caisson, Params(query): Params<Query>) -> Result<Response> {
    let wanted = |info: &&SnapshotInfo| {
        query.sandbox.as_ref().is_none_or(|id| *id == info.sandbox)
            && query.name.as_ref().is_none_or(|it| *it == info.id || names(info).contains(&it))
    };
    let row = |info: &SnapshotInfo| (listing::place(info.created_at, &info.id), describe(info));
    let rows = all(&caisson, ListFilter::default())?.iter().filter(wanted).map(row).collect();
    listing::page(rows, Order::Desc, query.limit, query.next_token)
}

async fn remove(caisson: Caisson, Name(name): Name) -> Result<StatusCode> {
    let snapshots = named(&caisson, &name)?;
    if snapshots.is_empty() {
        return Err(Error::not_found("snapshot", &name));
    }
    for snapshot in snapshots {
        snapshot.delete().await?;
    }
    Ok(StatusCode::NO_CONTENT)
}

async fn exists(caisson: Caisson, Name(name): Name) -> Result<Json<Value>> {
    let is_image = caisson.images()?.iter().any(|image| image.name == name);
    if !is_image && snapshot(&caisson, &name)?.is_none() {
        return Err(Error::not_found("template", &name));
    }
    Ok(Json(json!({ "templateID": name, "public": false })))
}
