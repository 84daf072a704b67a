//! What happens with no caller: old things are removed, and changes from outside are noticed.

use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use caisson_catalog::{replies, sandboxes, snapshots};
use caisson_model::{EndReason, Result, SandboxId, Time};
use caisson_sql::Sql;
use tokio::task::spawn_blocking;

use crate::host::Host;
use crate::resources::Resources;
use crate::sandbox::store_deletion;

const TICK: Duration = Duration::from_millis(500);
/// Secrets' files are read again, and old records looked for, once in this many ticks.
const SLOW_TICKS: u64 = 4;
/// How long an `Idempotency-Key` is remembered.
const REPLY_RETENTION_SECONDS: u64 = 86_400;

pub async fn run(host: Arc<Host>) {
    let resources = &host.resources;
    for tick in 0_u64.. {
        tokio::time::sleep(TICK).await;
        resources.layers.collect_if_needed().await;
        if !tick.is_multiple_of(SLOW_TICKS) {
            continue;
        }
        let changed = resources.credentials.changed_elsewhere().await;
        if changed.is_ok_and(|changed| changed | resources.lacks_secrets.swap(false, Relaxed)) {
            let host = host.clone();
            resources.background(async move { host.refresh_secrets().await });
        }
        if let Err(error) = expire_snapshots(resources).await {
            tracing::debug!(%error, "cannot remove expired snapshots yet");
        }
        if resources.fleet.is_some() {
            resources.folder.space().restore_ballast();
            continue;
        }
        let cleared = clear_dead_runtimes(resources).await;
        if let Err(error) = cleared.and(purge(&host).await) {
            tracing::warn!(%error, "cannot remove old records");
        }
    }
}

/// An embedding program's VMMs end with it, so only its records are left to clear.
pub async fn clear_dead_runtimes(resources: &Resources) -> Result<()> {
    for runtime in resources.folder.dead_runtimes()? {
        let dead = runtime.clone();
        let delete_all = move |db: &Sql| {
            for row in sandboxes::live(db, &dead)? {
                store_deletion(db, &row.id)?;
                if let Ok(mut record) = row.record {
                    record.end_reason = Some(EndReason::OwnerDied);
                    sandboxes::update_deleted(db, &record)?;
                }
            }
            Ok(())
        };
        resources.records().write(delete_all).await?;
        resources.catalog.wipe_leftovers().await?;
        resources.layers.release_pins(&runtime).await?;
        resources.folder.forget(&runtime);
    }
    Ok(())
}

pub fn oldest_reply(now: Time) -> Time {
    Time::from_unix_ms(now.unix_ms().saturating_sub(REPLY_RETENTION_SECONDS * 1000))
}

/// Removes the traces, outputs and replies that are past their retention.
async fn purge(host: &Host) -> Result<()> {
    let (resources, now) = (&host.resources, Time::now());
    let oldest = oldest_reply(now);
    let (space, records) = (resources.folder.space().clone(), resources.records());
    let expired = records.write_lazily(move |db| {
        space.restore_ballast();
        replies::remove_before(db, oldest).and_then(|()| sandboxes::past_retention(db, now))
    });
    for id in expired.await? {
        // Its deletion is still under way, and has more to trace.
        if host.sandboxes.get(&id).is_none() {
            purge_sandbox(resources, id).await?;
        }
    }
    Ok(())
}

/// Removes all that is left of a single host's deleted sandbox.
pub async fn purge_sandbox(resources: &Resources, id: SandboxId) -> Result<()> {
    let output = resources.folder.output(&id);
    match spawn_blocking(|| std::fs::remove_dir_all(output)).await? {
        Err(error) if error.kind() != io::ErrorKind::NotFound => Err(error.into()),
        _ => resources.records().write_lazily(move |db| sandboxes::purge(db, &id)).await,
    }
}

async fn expire_snapshots(resources: &Resources) -> Result<()> {
    let (records, now) = (resources.records(), Time::now());
    while records.read(move |db| snapshots::any_expired(db, now)).await? {
        let removed = records.write(move |db| snapshots::remove_expired(db, now)).await?;
        resources.layers.note_garbage();
        for variables in removed {
            resources.catalog.wipe_after(None, &variables).await?;
        }
    }
    Ok(())
}
