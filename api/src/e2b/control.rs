//! The control API's calls on one sandbox: make, describe, time, pause, fork and kill it.

use std::collections::BTreeMap;

use axum::http::StatusCode;
use axum::routing::{get, post, put};
use axum::{Extension, Json, Router};
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::access::Key;
use super::errors::{refuse_rest, unsupported};
use super::lifetime::{self, DEFAULT_TIMEOUT_SECONDS};
use super::network::Network;
use super::{Front, listing, templates};
use crate::engine::detached;
use crate::error::{Code, Error, Result};
use crate::http::extract::Input;
use crate::model::{Fork, NewSandbox};
use crate::{Caisson, Sandbox};

type Answer = Result<(StatusCode, Json<Value>)>;

pub(super) fn routes() -> Router<Front> {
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
    caisson: Caisson,
    Extension(key): Extension<Key>,
    Input(new): Input<Create>,
) -> Answer {
    refuse_rest("", &new.rest)?;
    keeps_memory(new.auto_pause_memory)?;
    let timeout = timeout_or_default(new.timeout)?;
    let retention = checked_retention(new.paused_retention_seconds)?;
    let network = new.network.unwrap_or_default().with_internet(new.allow_internet_access);
    let snapshot = templates::snapshot(&caisson, &new.template)?;
    let wanted = NewSandbox {
        image: snapshot.is_none().then(|| new.template.clone()),
        snapshot: snapshot.map(|snapshot| snapshot.info().id.clone()),
        vcpus: new.cpu_count,
        memory_mib: new.memory_mb,
        env: new.env_vars.unwrap_or_default(),
        labels: new.metadata.unwrap_or_default(),
        policy: Some(network.policy(&caisson)?),
        // This ends it if the daemon dies before its terms are stored.
        ttl_seconds: Some(DEFAULT_TIMEOUT_SECONDS),
        ..NewSandbox::default()
    };
    detached(async move {
        let sandbox = caisson.create(wanted).await?;
        sandbox.amend(|terms, info| {
            terms.template = Some(new.template);
            terms.auto_pause = new.auto_pause.unwrap_or(false);
            terms.auto_resume = new.auto_resume.is_some_and(|switch| switch.enabled);
            terms.retention_seconds = retention;
            network.record(terms);
            lifetime::begin(terms, info, Some(timeout));
        })?;
        Ok((StatusCode::CREATED, Json(with_token(&sandbox, &key)?)))
    })
    .await
}

fn with_token(sandbox: &Sandbox, key: &Key) -> Result<Value> {
    let mut described = sandbox.terms(listing::describe)?;
    described["envdAccessToken"] = key.token_for(sandbox)?.into();
    Ok(described)
}

fn timeout_or_default(seconds: Option<u64>) -> Result<u64> {
    lifetime::checked("timeout", seconds.unwrap_or(DEFAULT_TIMEOUT_SECONDS))
}

fn checked_retention(seconds: Option<u64>) -> Result<Option<u64>> {
    seconds.map(|seconds| lifetime::checked("pausedRetentionSeconds", seconds)).transpose()
}

fn keeps_memory(memory: Option<bool>) -> Result<()> {
    match memory {
        Some(false) => Err(unsupported("pausing or resuming without memory (`filesystem` mode)")),
        _ => Ok(()),
    }
}

async fn describe(sandbox: Sandbox, Extension(key): Extension<Key>) -> Result<Json<Value>> {
    with_token(&sandbox, &key).map(Json)
}

async fn kill(sandbox: Sandbox) -> Result<StatusCode> {
    sandbox.delete().await.map(|()| StatusCode::NO_CONTENT)
}

#[derive(Deserialize)]
struct Connect {
    timeout: Option<u64>,
    memory: Option<bool>,
    #[serde(flatten)]
    rest: Map<String, Value>,
}

async fn connect(
    sandbox: Sandbox,
    Extension(key): Extension<Key>,
    Input(body): Input<Connect>,
) -> Answer {
    refuse_rest("", &body.rest)?;
    keeps_memory(body.memory)?;
    let timeout = timeout_or_default(body.timeout)?;
    let was_paused = sandbox.terms(lifetime::is_paused)?;
    sandbox.resume().await?;
    sandbox.amend(|terms, info| match terms.timeout_seconds {
        Some(_) if was_paused => lifetime::begin(terms, info, Some(timeout)),
        _ => lifetime::extend(terms, info, timeout),
    })?;
    let status = if was_paused { StatusCode::CREATED } else { StatusCode::OK };
    Ok((status, Json(with_token(&sandbox, &key)?)))
}

#[derive(Deserialize)]
struct Timeout {
    timeout: u64,
}

async fn set_timeout(sandbox: Sandbox, Input(body): Input<Timeout>) -> Result<StatusCode> {
    let timeout = lifetime::checked("timeout", body.timeout)?;
    refuse_paused(&sandbox)?;
    sandbox.amend(|terms, info| lifetime::begin(terms, info, Some(timeout)))?;
    Ok(StatusCode::NO_CONTENT)
}

fn refuse_paused(sandbox: &Sandbox) -> Result<()> {
    match sandbox.terms(lifetime::is_paused)? {
        true => Err(Error::new(Code::Conflict, "the sandbox is paused; connect to it first")),
        false => Ok(()),
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Retention {
    paused_retention_seconds: Option<u64>,
}

async fn set_retention(sandbox: Sandbox, Input(body): Input<Retention>) -> Result<StatusCode> {
    let seconds = checked_retention(body.paused_retention_seconds)?;
    sandbox.amend(|terms, info| lifetime::retain(terms, info, seconds))?;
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

async fn pause(sandbox: Sandbox, Input(body): Input<Pause>) -> Result<StatusCode> {
    refuse_rest("", &body.rest)?;
    keeps_memory(body.memory)?;
    refuse_paused(&sandbox)?;
    // The SDKs read a 409 as "already paused", which a failed sandbox is not.
    let failed = |error: Error| match error.code() {
        Code::SandboxFailed => Error::new(Code::Unavailable, error),
        _ => error,
    };
    if body.require_healthy_guest == Some(true) {
        sandbox.stat("/").await.map_err(failed)?;
    }
    lifetime::pause(sandbox).await.map_err(failed)?;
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
    sandbox: Sandbox,
    Extension(key): Extension<Key>,
    Input(body): Input<Copies>,
) -> Answer {
    refuse_rest("", &body.rest)?;
    let timeout = timeout_or_default(body.timeout)?;
    let ttl_seconds = Some(DEFAULT_TIMEOUT_SECONDS);
    detached(async move {
        let forks =
            sandbox.fork(Fork { count: body.count, ttl_seconds, ..Fork::default() }).await?;
        let answer = |fork: &Sandbox| {
            fork.amend(|terms, info| lifetime::begin(terms, info, Some(timeout)))?;
            Ok(json!({ "sandbox": with_token(fork, &key)? }))
        };
        Ok((StatusCode::CREATED, Json(forks.iter().map(answer).collect::<Result<_>>()?)))
    })
    .await
}

async fn set_network(
    caisson: Caisson,
    sandbox: Sandbox,
    Input(network): Input<Network>,
) -> Result<StatusCode> {
    if sandbox.terms(|terms, _| terms.template.is_none())? {
        let message = "E2B's API did not make this sandbox; change its policy with caisson's own";
        return Err(Error::new(Code::Conflict, message));
    }
    let policy = network.policy(&caisson)?;
    detached(async move {
        sandbox.set_policy(policy).await?;
        sandbox.amend(|terms, _| network.record(terms))?;
        Ok(StatusCode::NO_CONTENT)
    })
    .await
}
