//! E2B's templates, which here are snapshots and images.
//!
//! In E2B a new snapshot may take an old one's name. So the name is a label, and means the newest.

mod builds;
mod context;
mod names;
mod steps;
mod tags;

use axum::http::StatusCode;
use axum::response::Response;
use axum::routing::{delete, get, post};
use axum::{Json, Router};
use caisson_http::extract::{Found, Input, Name, Params};
use caisson_http::problem::Answer;
use caisson_model::{Code, Error, ListFilter, NewSnapshot, Result, SnapshotInfo, SnapshotKind};
use caisson_service::{Caisson, Sandbox, Snapshot};
use serde::Deserialize;
use serde_json::{Map, Value, json};

pub(crate) use self::builds::{UPLOAD_PATH, upload_route};
use crate::errors::refuse_rest;
use crate::front::Front;
use crate::listing::{self, Order};

const NAME_LABEL: &str = "e2b.name";

pub(crate) fn routes() -> Router<Front> {
    Router::new()
        .route("/sandboxes/{id}/snapshots", post(take))
        .route("/snapshots", get(list))
        .route("/templates/{name}", delete(remove))
        .route("/templates/aliases/{name}", get(exists))
        .merge(builds::routes())
        .merge(tags::routes())
}

/// What a sandbox is made from.
pub(crate) enum Template {
    Snapshot(Box<Snapshot>),
    Image(String),
}

/// What a name means. Of a snapshot and a built template that both have it, that is the newer.
pub(crate) async fn find(caisson: &Caisson, name: &str) -> Result<Template> {
    let (snapshot, image) = (named(caisson, name).await?.pop(), names::image(name));
    if snapshot.is_none() && name == crate::code::TEMPLATE.0 {
        return Ok(Template::Image(crate::code::TEMPLATE.1.into()));
    }
    if snapshot.is_none() && !image.contains(':') {
        return Ok(Template::Image(image.into()));
    }
    let tagged = names::tagged(caisson, names::split(name).0).await?;
    let built = tagged.iter().find(|built| built.name == image);
    match (snapshot, built) {
        (Some(snapshot), _)
            if built.and_then(|it| it.created_at) < Some(snapshot.info().created_at) =>
        {
            Ok(Template::Snapshot(snapshot.into()))
        }
        // It would be pulled as a stranger's image of that name.
        (_, None) if !tagged.is_empty() => Err(Error::not_found("tag", name)),
        _ => Ok(Template::Image(image.into())),
    }
}

/// The snapshots that have had this name or id, oldest first.
async fn named(caisson: &Caisson, name: &str) -> Result<Vec<Snapshot>> {
    match caisson.snapshot(name).await {
        Err(error) if error.code() == Code::NotFound => {}
        found => return Ok(vec![found?]),
    }
    let filter =
        ListFilter { labels: [(NAME_LABEL.into(), name.into())].into(), ..Default::default() };
    let mut found = Vec::new();
    for info in all(caisson, filter).await? {
        found.extend(caisson.snapshot(&info.id).await.ok());
    }
    // The operator sees everyone's snapshots, and nobody else may decide what its names mean.
    Ok(found.into_iter().filter(Snapshot::is_own).collect())
}

async fn all(caisson: &Caisson, mut filter: ListFilter) -> Result<Vec<SnapshotInfo>> {
    let mut all = Vec::new();
    loop {
        let page = caisson.snapshots(&filter).await?;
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

async fn take(
    Found(sandbox): Found<Sandbox>,
    Input(body): Input<Take>,
) -> Answer<(StatusCode, Json<Value>)> {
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

async fn list(Found(caisson): Found<Caisson>, Params(query): Params<Query>) -> Answer<Response> {
    let wanted = |info: &&SnapshotInfo| {
        query.sandbox.as_ref().is_none_or(|id| **id == *info.sandbox)
            && query.name.as_ref().is_none_or(|it| **it == *info.id || names(info).contains(&it))
    };
    let row = |info: &SnapshotInfo| (listing::place(info.created_at, &info.id), describe(info));
    let rows = all(&caisson, ListFilter::default()).await?.iter().filter(wanted).map(row).collect();
    Ok(listing::page(rows, Order::Desc, query.limit, query.next_token)?)
}

async fn remove(Found(caisson): Found<Caisson>, Name(name): Name) -> Answer<StatusCode> {
    let (snapshots, images) =
        (named(&caisson, &name).await?, names::tagged(&caisson, &name).await?);
    if snapshots.is_empty() && images.is_empty() {
        return Err(Error::not_found("snapshot or template", &name).into());
    }
    for image in images {
        caisson.delete_image(&image.name).await?;
    }
    for snapshot in snapshots {
        snapshot.delete().await?;
    }
    Ok(StatusCode::NO_CONTENT)
}

async fn exists(Found(caisson): Found<Caisson>, Name(name): Name) -> Answer<Json<Value>> {
    let has_name = |image: &str| image == names::image(&name) || names::split(image).0 == name;
    let is_image = caisson.images().await?.iter().any(|image| has_name(&image.name));
    if !is_image && named(&caisson, &name).await?.is_empty() {
        return Err(Error::not_found("template", &name).into());
    }
    Ok(Json(json!({ "templateID": name, "public": false })))
}
