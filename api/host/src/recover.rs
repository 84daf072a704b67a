//! Takes over a sandbox that an earlier daemon, or another host, has left.

use std::sync::Arc;

use caisson_catalog::holders;
use caisson_catalog::records::{Chains, SandboxRecord};
use caisson_catalog::sandboxes::{self, Holder, Row};
use caisson_journal::{Ending, Journal};
use caisson_model::{Code, Error, Event, EventKind, Result, SandboxState, Size, Time};
use caisson_telemetry::Subject;
use futures_util::future::join_all;
use tokio_util::sync::CancellationToken;

use crate::host::Host;
use crate::resources::Resources;
use crate::sandbox::{
    Arrival, Disk, LiveSandbox, Phase, Seed, View, follow, go_back, origin, spawn,
};
use crate::vm::Vm;

/// A sandbox whose row names this process.
pub struct Found {
    pub row: Row,
    pub holder: Holder,
    pub term: CancellationToken,
    /// The host that was lost while it held the sandbox.
    pub lost_host: Option<String>,
    pub is_revoked: bool,
}

/// Ends the VMMs that none of this daemon's sandboxes names, and gives those sandboxes.
pub async fn dismiss_strays(resources: &Resources) -> Result<Vec<Row>> {
    let runtime = resources.runtime().to_owned();
    let rows = resources.records().read(move |db| sandboxes::live(db, &runtime)).await?;
    let named = rows.iter().filter_map(|row| row.record.as_ref().ok()?.machine.as_ref());
    let named: Vec<_> = named.map(|machine| &machine.id).collect();
    let mut strays = resources.platform().left_running()?;
    strays.retain(|id| !named.contains(&id));
    join_all(strays.iter().map(|id| resources.machines.dismiss(id))).await;
    Ok(rows)
}

/// Starts the sandbox's task, with its machine if that still runs here.
pub async fn reopen(host: &Host, found: Found) -> Result<Arc<LiveSandbox>> {
    let (resources, row) = (&host.resources, &found.row);
    let journal = resources.journal(&row.id);
    let (view, has_failed) = match load(host, &found, &journal).await {
        Err(error) if error.code() != Code::Unavailable => {
            tracing::error!(sandbox = %row.id, %error, "cannot load a sandbox; it is shown as failed");
            if let Ok(SandboxRecord { machine: Some(machine), .. }) = &row.record {
                resources.machines.dismiss(&machine.id).await;
            }
            (unreadable(row, &error)?, false)
        }
        loaded => loaded?,
    };
    let stored =
        row.record.as_ref().map(|it| SandboxRecord { env: view.record.env.clone(), ..it.clone() });
    let is_readable = !matches!(view.phase, Phase::Unreadable(_));
    let is_changed = is_readable && stored.is_ok_and(|stored| stored != *view.record);
    let Found { row, holder, term, is_revoked, .. } = found;
    let (seq, reservation) = (row.seq, resources.admission.count_sandbox());
    let seed = Seed { seq, view, journal, reservation, holder, term, is_changed };
    let turn = spawn(resources, &host.sandboxes, seed);
    let sandbox = turn.sandbox.clone();
    for run in sandbox.journal.running() {
        follow(&sandbox, run, None);
    }
    if let Err(error) = turn.reopen(Arrival { has_failed, is_revoked }).await {
        tracing::warn!(sandbox = %row.id, %error, "cannot take over a sandbox cleanly");
    }
    if sandbox.record().is_ok_and(|record| record.is_builder) {
        sandbox.delete().await?;
    }
    Ok(sandbox)
}

/// The record of a sandbox that this process does not run, as callers may see it.
pub async fn stored_record(resources: &Resources, row: &Row) -> Result<Arc<SandboxRecord>> {
    match read(resources, row).await {
        Err(error) if error.code() != Code::Unavailable => Ok(unreadable(row, &error)?.record),
        record => record.map(Into::into),
    }
}

async fn read(resources: &Resources, row: &Row) -> Result<SandboxRecord> {
    let mut record = row.record.clone()?;
    if (&record.info.id, &record.owner) != (&row.id, &row.owner) {
        return Err(Error::internal("it is another sandbox's"));
    }
    record.env = resources.catalog.variables(&row.id, &record.variables).await?;
    Ok(record)
}

/// Also says whether the sandbox has failed since its record was stored.
async fn load(host: &Host, found: &Found, journal: &Arc<Journal>) -> Result<(View, bool)> {
    let (resources, id) = (&*host.resources, &found.row.id);
    let mut record = read(resources, &found.row).await?;
    journal.reopen().await?;
    // No machine is adopted for a record that cannot be used.
    View::new(record.clone(), Phase::Suspended)?;
    let has_head = drop_lost_layers(resources, &mut record).await?;
    if host.sandboxes.unconfirmed.lock().contains_key(id) {
        // Its create failed, so nothing has run in it.
        (record.info.state, record.must_wake) = (SandboxState::Suspended, true);
    }
    let (phase, has_failed) = match stored_phase(resources, found, &record, has_head).await {
        Some(phase) => (phase, false),
        None => {
            let why = match &found.lost_host {
                Some(name) => format!("its host {name} was lost"),
                None => "its machine ended while no daemon ran".into(),
            };
            if rewind(resources, &mut record, journal, &why).await {
                (Phase::Suspended, false)
            } else {
                (
                    Phase::Failed { why: format!("the sandbox failed: {why}"), disk: Disk::Lost },
                    true,
                )
            }
        }
    };
    // The journal must tell of a loss before the record stops showing it.
    if let (Some(fleet), Some(_)) = (&resources.fleet, &found.lost_host) {
        let id = id.clone();
        let clear = move |db: &caisson_sql::Sql| holders::clear_loss(db, &id);
        fleet.archive.upload_with(journal, &found.holder, clear).await?;
    }
    Ok((View::new(record, phase)?, has_failed))
}

/// Forgets the states that only a lost host had, and says whether `head` is still there.
async fn drop_lost_layers(resources: &Resources, record: &mut SandboxRecord) -> Result<bool> {
    let layers = &resources.layers;
    let mut lost = layers.not_uploaded(record.layers().cloned().collect()).await?;
    lost.retain(|id| layers.cached_size(id).is_none());
    let keep = |chains: &mut Chains| {
        let is_whole = !chains.layers().any(|id| lost.contains(id));
        if !is_whole {
            *chains = Chains::default();
        }
        is_whole
    };
    keep(&mut record.origin);
    Ok(keep(&mut record.head))
}

/// None if its guest has gone since the record was stored.
async fn stored_phase(
    resources: &Resources,
    found: &Found,
    record: &SandboxRecord,
    has_head: bool,
) -> Option<Phase> {
    let vm = match record.machine.as_ref().filter(|_| found.lost_host.is_none()) {
        Some(machine) => Vm::adopt(resources, machine, record.info.size).await,
        None => None,
    };
    let failed = |disk| Phase::Failed { why: record.info.error.clone().unwrap_or_default(), disk };
    match (record.info.state, vm) {
        (SandboxState::Failed, Some(vm)) => Some(failed(Disk::InMachine(vm))),
        (SandboxState::Failed, None) if record.disk_saved && has_head => Some(failed(Disk::Saved)),
        (SandboxState::Failed, None) | (SandboxState::Deleted, _) => Some(failed(Disk::Lost)),
        (SandboxState::Suspended, _) => has_head.then_some(Phase::Suspended),
        (SandboxState::Paused, vm) => vm.map(Phase::Paused),
        (SandboxState::Running, vm) => vm.map(Phase::Running),
    }
}

/// Sends a sandbox that takes checkpoints back to its last, and says so. False for any other.
async fn rewind(
    resources: &Resources,
    record: &mut SandboxRecord,
    journal: &Journal,
    why: &str,
) -> bool {
    let point = record.restore_points.last().cloned().or_else(|| origin(record));
    let Some(point) = point.filter(|_| record.info.checkpoint_seconds.is_some()) else {
        return false;
    };
    let detail = format!("to its checkpoint of {}, as {why}", point.at);
    for run in journal.running() {
        let lost = Ending::lost(format!("the sandbox was rolled back {detail}"));
        if let Some(event) = journal.lose(&run, lost).await {
            resources.command_ended(
                Subject { id: &record.info.id, owner: &record.owner },
                &run,
                &event,
            );
        }
    }
    tracing::warn!(sandbox = %record.info.id, "rolled back {detail}");
    journal.trace.add(Event::note(EventKind::Lifecycle, "rolled_back", Some(detail)));
    record.must_wake |= record.info.state == SandboxState::Running;
    record.info.rolled_back_to = Some(point.at);
    go_back(record, point);
    true
}

/// What callers see in the place of a sandbox that cannot be loaded. Its row is never written, so a
/// daemon that can read it finds it and its layers as they were.
fn unreadable(row: &Row, error: &Error) -> Result<View> {
    let size = Size { vcpus: 0, memory_mib: 0, disk_mib: 0 };
    let mut record = SandboxRecord::new(row.id.clone(), row.owner.clone(), size);
    record.info.created_at = Time::from_unix_ms(row.seq / 1000);
    (record.info.name, record.variables) = (row.name.clone(), row.variables.clone());
    View::new(record, Phase::Unreadable(format!("the sandbox cannot be loaded: {error}")))
}
