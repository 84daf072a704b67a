//! What a host of a fleet does with no caller. Each kind of work has a loop of its own, so that a
//! slow bucket holds up no other.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use caisson_catalog::{holders, hosts, images, replies, sandboxes, segments};
use caisson_model::{Code, HostState, Owner, Result, SandboxId, Time};
use caisson_sql::Sql;
use futures_util::{StreamExt, stream};
use tokio::time::sleep;

use super::lease::membership;
use crate::host::Host;
use crate::janitor::oldest_reply;
use crate::sandbox::LiveSandbox;

/// How often journals are uploaded, unused sandboxes released, and a full cache trimmed.
const TICK: Duration = Duration::from_secs(2);
/// How long a journal stays here after its sandbox has gone.
const JOURNAL_CACHE: Duration = Duration::from_secs(300);
/// How long a host that is lost stays on the list.
const LOST_HOST: Duration = Duration::from_secs(86_400);
const SLOW_TICK: Duration = Duration::from_secs(600);
const PARALLEL: usize = 16;

pub(super) fn start(host: &Arc<Host>) {
    let Ok(lease) = membership(&host.resources).map(|fleet| fleet.lease()) else { return };
    repeat(host, TICK, "upload journals", upload_journals);
    repeat(host, TICK, "upload or release sandboxes", upload_and_release);
    repeat(host, TICK, "trim the cache", async |host| {
        match host.resources.layers.is_cache_full() {
            true => trim_cache(&host).await,
            false => Ok(()),
        }
    });
    repeat(host, lease / 3, "look after this host", look_after_host);
    repeat(host, lease, "remove old copies", remove_old_copies);
    repeat(host, lease, "collect garbage", collect_garbage);
    repeat(host, SLOW_TICK, "remove leftovers", remove_leftovers);
}

fn repeat<F: Future<Output = Result<()>> + Send>(
    host: &Arc<Host>,
    pause: Duration,
    what: &'static str,
    work: impl Fn(Arc<Host>) -> F + Send + 'static,
) {
    let (owned, mut is_failing) = (host.clone(), false);
    host.resources.background(async move {
        loop {
            sleep(pause).await;
            let outcome = work(owned.clone()).await;
            match &outcome {
                Err(error) if !is_failing => tracing::warn!(%error, "cannot {what} yet"),
                _ => {}
            }
            is_failing = outcome.is_err();
        }
    });
}

/// Gives the first error that is not just a sandbox's going.
async fn for_each<T, F: Future<Output = Result<()>>>(
    items: Vec<T>,
    work: impl Fn(T) -> F,
) -> Result<()> {
    let all: Vec<_> = items.into_iter().map(work).collect();
    let outcomes: Vec<_> = stream::iter(all).buffer_unordered(PARALLEL).collect().await;
    let mut errors = outcomes.into_iter().filter_map(Result::err);
    errors.find(|error| !error.is_moved() && error.code() != Code::NotFound).map_or(Ok(()), Err)
}

async fn upload_journals(host: Arc<Host>) -> Result<()> {
    let mut all = host.sandboxes.all();
    if all.is_empty() {
        return Ok(());
    }
    let changed = membership(&host.resources)?.archive.changed().await?;
    let changed: HashSet<_> = changed.into_iter().collect();
    all.retain(|sandbox| changed.contains(&sandbox.id) || sandbox.journal.has_new_output());
    for_each(all, async |sandbox: Arc<LiveSandbox>| sandbox.upload_journal().await).await
}

/// A fork waits for no upload, so the state that it began in is uploaded here.
async fn upload_and_release(host: Arc<Host>) -> Result<()> {
    let resources = &host.resources;
    for_each(host.sandboxes.all(), async |sandbox: Arc<LiveSandbox>| {
        resources.upload(&sandbox.record()?.origin).await?;
        sandbox.release_if_unused().await
    })
    .await
}

/// Finds the sandboxes that name this host and have no task, as after a commit that went unheard.
async fn look_after_host(host: Arc<Host>) -> Result<()> {
    host.forbid_fleet().await;
    membership(&host.resources)?.objects.tidy().await;
    let unconfirmed: Vec<_> = host.sandboxes.unconfirmed.lock().keys().cloned().collect();
    let mut held = host.held().await?;
    for id in unconfirmed.iter().filter(|id| !held.contains(id)) {
        host.sandboxes.unconfirmed.lock().remove(id);
    }
    held.retain(|id| host.sandboxes.get(id).is_none());
    for_each(held, async |id: SandboxId| host.take(&id).await.map(drop)).await
}

async fn trim_cache(host: &Host) -> Result<()> {
    let records: Vec<_> = host.sandboxes.all().iter().flat_map(|it| it.record()).collect();
    let in_use = records.iter().flat_map(|record| record.layers()).cloned();
    host.resources.layers.trim_cache(in_use.chain(host.spares.layers()).collect()).await
}

async fn remove_old_copies(host: Arc<Host>) -> Result<()> {
    trim_cache(&host).await?;
    let held: HashSet<_> = host.held().await?.into_iter().collect();
    let keep = |id: &SandboxId| held.contains(id) || host.sandboxes.get(id).is_some();
    membership(&host.resources)?.archive.evict(JOURNAL_CACHE, keep).await
}

async fn collect_garbage(host: Arc<Host>) -> Result<()> {
    let (resources, fleet) = (&host.resources, membership(&host.resources)?);
    if !fleet.is_first() {
        return Ok(());
    }
    let purge = |db: &Sql| {
        db.lock("purge")?;
        let (now, mut count) = (Time::now(), 0);
        replies::remove_before(db, oldest_reply(now))?;
        for id in sandboxes::past_retention(db, now)? {
            // Its host may still be uploading its journal.
            if holders::locate(db, &id)?.is_some_and(|location| location.holder.is_none()) {
                segments::remove_all(db, &id, now)?;
                sandboxes::purge(db, &id)?;
                count += 1;
            }
        }
        Ok(count)
    };
    while resources.records().write(purge).await? > 0 {}
    resources.layers.collect_remote().await?;
    fleet.objects.collect().await
}

/// Forgets the hosts that were lost long ago, and the embedded images of releases that no host runs.
async fn remove_leftovers(host: Arc<Host>) -> Result<()> {
    if !membership(&host.resources)?.is_first() {
        return Ok(());
    }
    let remove = |db: &Sql| {
        let rows = hosts::list(db)?;
        let is_old = |row: &&hosts::Row| {
            row.state == HostState::Lost && Time::now().since(row.record.renewed_at) > LOST_HOST
        };
        rows.iter().filter(is_old).try_for_each(|row| hosts::remove(db, row))?;
        let running: Vec<_> = rows.iter().map(|row| Owner::release(&row.record.assets)).collect();
        for owner in hosts::releases(db)?.iter().filter(|owner| !running.contains(owner)) {
            images::remove(db, owner, crate::images::DEFAULT)?;
        }
        Ok(())
    };
    host.resources.records().write(remove).await?;
    host.resources.catalog.wipe_leftovers().await
}
