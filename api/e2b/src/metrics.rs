//! A sandbox's use of processors, memory and disk. Each call takes a sample, so that a sandbox
//! which nobody asks about is left to idle.

use std::time::Duration;

use axum::extract::State;
use axum::routing::get;
use axum::{Json, Router};
use caisson_http::extract::{Found, Params};
use caisson_http::problem::Answer;
use caisson_model::{Result, SandboxState, Time};
use caisson_service::Sandbox;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::front::Front;
use crate::memo::Sample;

const MAX_SAMPLES: usize = 720;
/// The time over which a sample measures the load.
const WINDOW: Duration = Duration::from_millis(200);

pub(crate) fn routes() -> Router<Front> {
    Router::new().route("/sandboxes/{id}/metrics", get(metrics))
}

/// In seconds since 1970.
#[derive(Deserialize)]
struct Span {
    start: Option<u64>,
    end: Option<u64>,
}

async fn metrics(
    State(front): State<Front>,
    Found(sandbox): Found<Sandbox>,
    Params(span): Params<Span>,
) -> Answer<Json<Value>> {
    let running = sandbox.state()? == SandboxState::Running;
    let fresh = if running { Some(sample(&sandbox).await?) } else { None };
    let memo = front.memos.of(&sandbox);
    let mut samples = memo.samples.lock();
    samples.extend(fresh);
    if samples.len() > MAX_SAMPLES {
        samples.pop_front();
    }
    let span = span.start.unwrap_or(0)..=span.end.unwrap_or(u64::MAX);
    let within = samples.iter().filter(|sample| span.contains(&(sample.time.unix_ms() / 1000)));
    Ok(Json(within.map(describe).collect()))
}

async fn sample(sandbox: &Sandbox) -> Result<Sample> {
    let (time, before) = (Time::now(), sandbox.guest_usage().await?);
    tokio::time::sleep(WINDOW).await;
    let usage = sandbox.guest_usage().await?;
    let total = usage.cpu_total_ms.saturating_sub(before.cpu_total_ms).max(1);
    let busy = usage.cpu_busy_ms.saturating_sub(before.cpu_busy_ms).min(total);
    Ok(Sample { time, usage, load_percent: 100.0 * busy as f64 / total as f64 })
}

fn describe(Sample { time, usage, load_percent }: &Sample) -> Value {
    json!({
        "timestamp": time,
        "timestampUnix": time.unix_ms() / 1000,
        "cpuCount": usage.cpus,
        "cpuUsedPct": load_percent,
        "memTotal": usage.memory_total_bytes,
        "memUsed": usage.memory_used_bytes,
        "memCache": usage.memory_cache_bytes,
        "diskTotal": usage.disk_total_bytes,
        "diskUsed": usage.disk_used_bytes,
    })
}
