//! The control API's calls on one sandbox: make, describe, time, pause, fork and kill it.

use std::collections::BTreeMap;

use axum::http::StatusCode;
use axum::routing::{get, post, put};
use axum::{Extension, Json, Router};
use caisson_http::extract::{Found, Input};
use caisson_http::problem::Answer;
use caisson_model::{Code, Error, NewSandbox, Result, VolumeMount};
use caisson_service::e2b::Options;
use caisson_service::{Caisson, Sandbox};
use serde::Deserialize;
use serde_json::{Map, Value, json};

use crate::access::Key;
use crate::errors::refuse_rest;
use crate::front::Front;
use crate::listing;
use crate::network::Network;
use crate::templates::{self, Template};

pub(crate) fn routes() -> Router<Front> {
    Router::new()
        .route("/sandboxes", post(create).get(listing::running))
        .route("/v2/sandboxes", post(create).get(listing::sandboxes))
        .route("/sandboxes/{id}", get(describe).delete(kill))
        .route("/sandboxes/{id}/connect", post(connect))
        .route("/v2/sandboxes/{id}/connect", post(connect))
        .route("/sandboxes/{id}/timeout", post(set_timeout))
        .route("/sandboxes/{id}/paused-retention", put(set_retention))
        .route("/sandboxes/{id}/pause", post(pause))
        .route("/sandboxes/{id}/fork", post(fork))
        .route("/sandboxes/{id}/network", put(set_network))
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Create {
    #[serde(rename = "templateID")]
    template: String,
    timeout: Option<u64>,
    cpu_count: Option<u32>,
    #[serde(rename = "memoryMB")]
    memory_mb: Option<u32>,
    auto_pause: Option<bool>,
    auto_pause_memory: Option<bool>,
    auto_resume: Option<Switch>,
    paused_retention_seconds: Option<u64>,
    #[serde(rename = "allow_internet_access")]
    allow_internet_access: Option<bool>,
    network: Option<Network>,
    metadata: Option<BTreeMap<String, String>>,
    env_vars: Option<BTreeMap<String, String>>,
    volume_mounts: Option<Vec<VolumeMount>>,
    /// Every sandbox needs its access token, whatever this says.
    #[serde(rename = "secure")]
    _secure: Option<bool>,
    #[serde(flatten)]
    rest: Map<String, Value>,
}

#[derive(Deserialize)]
struct Switch {
    enabled: bool,
}

async fn create(
    Found(caisson): Found<Caisson>,
    Extension(key): Extension<Key>,
    Input(new): Input<Create>,
) -> Answer<(StatusCode, Json<Value>)> {
    refuse_rest("", &new.rest)?;
    let network = new.network.unwrap_or_default().with_internet(new.allow_internet_access);
    let (image, snapshot) = match templates::find(&caisson, &new.template).await? {
        Template::Image(image) => (Some(image), None),
        Template::Snapshot(snapshot) => (None, Some(snapshot.info().id.into())),
    };
    let wanted = NewSandbox {
        image,
        snapshot,
        vcpus: new.cpu_count,
        memory_mib: new.memory_mb,
        env: new.env_vars.unwrap_or_default(),
        labels: new.metadata.unwrap_or_default(),
        volumes: new.volume_mounts.unwrap_or_default(),
        policy: Some(network.policy(&caisson).await?),
        ..NewSandbox::default()
    };
    let options = Options {
        template: Some(new.template),
        auto_pause: new.auto_pause.unwrap_or(false),
        auto_pause_drops_memory: new.auto_pause_memory == Some(false),
        urls: network.urls()?,
        auto_resume: new.auto_resume.is_some_and(|switch| switch.enabled),
        retention_seconds: new.paused_retention_seconds,
        network: network.into(),
    };
    let sandbox = caisson.e2b_create(wanted, options, new.timeout).await?;
    Ok((StatusCode::CREATED, Json(with_token(&caisson, &sandbox, &key).await?)))
}

async fn with_token(caisson: &Caisson, sandbox: &Sandbox, key: &Key) -> Result<Value> {
    let mut described = listing::describe(caisson, &sandbox.e2b_status()?);
    described["envdAccessToken"] = key.token_for(sandbox).await?.into();
    described["trafficAccessToken"] = key.traffic_token_for(sandbox).await?.into();
    Ok(described)
}

async fn describe(
    Found(caisson): Found<Caisson>,
    Found(sandbox): Found<Sandbox>,
    Extension(key): Extension<Key>,
) -> Answer<Json<Value>> {
    Ok(Json(with_token(&caisson, &sandbox, &key).await?))
}

async fn kill(Found(sandbox): Found<Sandbox>) -> Answer<StatusCode> {
    sandbox.delete().await?;
    Ok(StatusCode::NO_CONTENT)
}

#[derive(Deserialize)]
struct Connect {
    timeout: Option<u64>,
    memory: Option<bool>,
    #[serde(flatten)]
    rest: Map<String, Value>,
}

async fn connect(
    Found(caisson): Found<Caisson>,
    Found(sandbox): Found<Sandbox>,
    Extension(key): Extension<Key>,
    Input(body): Input<Connect>,
) -> Answer<(StatusCode, Json<Value>)> {
    refuse_rest("", &body.rest)?;
    let was_paused = sandbox.e2b_connect(body.timeout, body.memory != Some(false)).await?;
    let status = if was_paused { StatusCode::CREATED } else { StatusCode::OK };
    Ok((status, Json(with_token(&caisson, &sandbox, &key).await?)))
}

#[derive(Deserialize)]
struct Timeout {
    timeout: u64,
}

async fn set_timeout(
    Found(sandbox): Found<Sandbox>,
    Input(body): Input<Timeout>,
) -> Answer<StatusCode> {
    sandbox.e2b_set_timeout(body.timeout).await?;
    Ok(StatusCode::NO_CONTENT)
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Retention {
    paused_retention_seconds: Option<u64>,
}

async fn set_retention(
    Found(sandbox): Found<Sandbox>,
    Input(body): Input<Retention>,
) -> Answer<StatusCode> {
    sandbox.e2b_set_retention(body.paused_retention_seconds).await?;
    Ok(StatusCode::NO_CONTENT)
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Pause {
    memory: Option<bool>,
    require_healthy_guest: Option<bool>,
    #[serde(flatten)]
    rest: Map<String, Value>,
}

async fn pause(Found(sandbox): Found<Sandbox>, Input(body): Input<Pause>) -> Answer<StatusCode> {
    refuse_rest("", &body.rest)?;
    // The SDKs read a 409 as "already paused", which a failed sandbox is not.
    let failed = |error: Error| match error.code() {
        Code::SandboxFailed => Error::new(Code::Unavailable, error),
        _ => error,
    };
    let keeps_memory = body.memory != Some(false);
    sandbox
        .e2b_pause(body.require_healthy_guest == Some(true), keeps_memory)
        .await
        .map_err(failed)?;
    Ok(StatusCode::NO_CONTENT)
}

#[derive(Deserialize)]
struct Copies {
    timeout: Option<u64>,
    count: Option<u32>,
    #[serde(flatten)]
    rest: Map<String, Value>,
}

async fn fork(
    Found(caisson): Found<Caisson>,
    Found(sandbox): Found<Sandbox>,
    Extension(key): Extension<Key>,
    Input(body): Input<Copies>,
) -> Answer<(StatusCode, Json<Value>)> {
    refuse_rest("", &body.rest)?;
    let mut forks = Vec::new();
    for fork in sandbox.e2b_fork(body.count, body.timeout).await? {
        forks.push(json!({ "sandbox": with_token(&caisson, &fork, &key).await? }));
    }
    Ok((StatusCode::CREATED, Json(forks.into())))
}

async fn set_network(
    Found(caisson): Found<Caisson>,
    Found(sandbox): Found<Sandbox>,
    Input(network): Input<Network>,
) -> Answer<StatusCode> {
    sandbox.e2b_set_network(network.policy(&caisson).await?, network.into()).await?;
    Ok(StatusCode::NO_CONTENT)
}
