//! E2B's rules for a sandbox's time. Its time-out kills or pauses it, and runs only while it is not
//! paused; a paused one is kept for its retention, or for ever.

use std::time::Duration;

use futures_util::future::join_all;

use super::Front;
use super::errors::gone;
use crate::Sandbox;
use crate::error::{Error, Result};
use crate::model::{SandboxInfo, SandboxState, Time};
use crate::store::records::Terms;

pub(super) const DEFAULT_TIMEOUT_SECONDS: u64 = 300;
/// E2B's own bound on a retention.
const MAX_SECONDS: u64 = 100 * 366 * 86_400;
const TICK: Duration = Duration::from_millis(500);
/// When a sandbox that could not be paused is tried again.
const RETRY_SECONDS: u64 = 30;

pub(super) fn checked(field: &str, seconds: u64) -> Result<u64> {
    if seconds > MAX_SECONDS {
        return Err(Error::invalid(format!("`{field}` is in seconds, and at most {MAX_SECONDS}")));
    }
    Ok(seconds)
}

pub(super) fn is_paused(terms: &Terms, info: &SandboxInfo) -> bool {
    terms.paused_at.is_some() && info.state != SandboxState::Running
}

/// When its time-out passes, or when it was paused.
pub(super) fn end(terms: &Terms, info: &SandboxInfo) -> Option<Time> {
    terms.paused_at.or(terms.pause_at).or(info.expires_at)
}

/// Lets a sandbox run for `seconds` from now, or with no end.
pub(super) fn begin(terms: &mut Terms, info: &mut SandboxInfo, seconds: Option<u64>) {
    let end = seconds.map(Time::after_seconds);
    (terms.pause_at, info.expires_at) = if terms.auto_pause { (end, None) } else { (None, end) };
    (terms.paused_at, terms.timeout_seconds) = (None, seconds);
}

/// Like `begin`, but never shortens the time of a sandbox that runs.
pub(super) fn extend(terms: &mut Terms, info: &mut SandboxInfo, seconds: u64) {
    if terms.paused_at.is_some() {
        // One that had no end, as another front may make it, does not get one by being woken.
        begin(terms, info, terms.timeout_seconds.map(|_| seconds));
    } else if end(terms, info).is_some_and(|end| end < Time::after_seconds(seconds)) {
        begin(terms, info, Some(seconds));
    }
}

/// Sets how long a sandbox is kept once it is paused.
pub(super) fn retain(terms: &mut Terms, info: &mut SandboxInfo, seconds: Option<u64>) {
    terms.retention_seconds = seconds;
    if let Some(paused_at) = terms.paused_at {
        info.expires_at = seconds.map(|seconds| paused_at.plus(Duration::from_secs(seconds)));
    }
}

/// Saves the sandbox to disk and stops its clock, even if the caller gives up.
pub(super) async fn pause(sandbox: Sandbox) -> Result<()> {
    crate::engine::detached(async move {
        sandbox.suspend().await?;
        sandbox.amend(|terms, info| {
            let left = info.expires_at.map(|end| end.since(Time::now()).as_secs());
            terms.timeout_seconds = terms.timeout_seconds.or(left);
            (terms.paused_at, terms.pause_at) = (Some(Time::now()), None);
            retain(terms, info, terms.retention_seconds);
        })
    })
    .await
}

/// Lets a call into a sandbox proceed, unless that is paused and does not resume by itself.
pub(super) async fn admit_traffic(sandbox: &Sandbox) -> Result<()> {
    let look = |terms: &Terms, info: &SandboxInfo| {
        (info.error.clone(), is_paused(terms, info), terms.auto_resume)
    };
    match sandbox.terms(look)? {
        (Some(failure), ..) => Err(gone(sandbox.id(), &failure)),
        (_, true, false) => Err(gone(sandbox.id(), "it is paused; connect to it first")),
        (_, true, true) => sandbox.resume().await.and_then(|_| restart_clock(sandbox)),
        (_, false, _) => Ok(()),
    }
}

fn restart_clock(sandbox: &Sandbox) -> Result<()> {
    sandbox.amend(|terms, info| {
        if terms.paused_at.is_some() && info.state == SandboxState::Running {
            let seconds = terms.timeout_seconds.map(|last| last.max(DEFAULT_TIMEOUT_SECONDS));
            begin(terms, info, seconds);
        }
    })
}

/// Pauses the sandboxes whose time has come, and forgets those that have ended.
pub(super) async fn keep_time(front: Front) {
    loop {
        tokio::time::sleep(TICK).await;
        front.memos.prune();
        let tend = async |sandbox: Sandbox| {
            if let Err(error) = tend(&sandbox).await
                && sandbox.info().is_ok()
            {
                tracing::warn!(sandbox = sandbox.id(), %error, "cannot pause a sandbox");
                let later = Time::after_seconds(RETRY_SECONDS);
                let _ = sandbox.amend(|terms, _| terms.pause_at = terms.pause_at.map(|_| later));
            }
        };
        join_all(front.host.all_sandboxes().into_iter().map(tend)).await;
    }
}

async fn tend(sandbox: &Sandbox) -> Result<()> {
    let look = |terms: &Terms, info: &SandboxInfo| {
        let due = terms.pause_at.is_some_and(|time| time <= Time::now());
        (due, terms.paused_at.is_some(), info.state)
    };
    match sandbox.terms(look)? {
        (true, _, SandboxState::Failed) => sandbox.delete().await,
        (true, ..) => pause(sandbox.clone()).await,
        // Another front has woken it.
        (_, true, SandboxState::Running) => restart_clock(sandbox),
        _ => Ok(()),
    }
}
