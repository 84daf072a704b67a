//! Opens a host, and takes over from earlier processes: adopts their sandboxes, and clears what they
//! half made.

use std::sync::Arc;

use caisson_catalog::records::SandboxRecord;
use caisson_catalog::sandboxes::{self, Row};
use caisson_folder::DAEMON;
use caisson_journal::Journal;
use caisson_model::{Error, Result, SandboxState, Size, Time};
use futures_util::future::join_all;

use crate::host::Host;
use crate::resources::{HostConfig, Resources};
use crate::sandbox::{Disk, Phase, Seed, View, follow, spawn};
use crate::vm::Vm;
use crate::{janitor, pressure};

pub async fn open(config: HostConfig) -> Result<Arc<Host>> {
    let host = Host::new(Resources::open(config).await?);
    let resources = &host.resources;
    // The janitor or the next start does these, and a full disk must not keep this one from serving.
    if let Err(error) = clear_leftovers(resources).await {
        tracing::warn!(%error, "cannot clear what an earlier process left");
    }
    if resources.config.is_daemon {
        let rows = resources.records().read(|db| sandboxes::live(db, DAEMON)).await?;
        let named = rows.iter().filter_map(|row| row.record.as_ref().ok()?.machine.as_ref());
        let named: Vec<_> = named.map(|machine| &machine.id).collect();
        let mut strays = resources.platform().left_running()?;
        strays.retain(|id| !named.contains(&id));
        join_all(strays.iter().map(|id| resources.machines.dismiss(id))).await;
        for row in rows {
            reopen(&host, row).await?;
        }
        resources.layers.collect().await;
        if let Err(error) = resources.layers.sweep().await {
            tracing::warn!(%error, "cannot remove the layers that no record names");
        }
    }
    resources.background(janitor::run(host.clone()));
    resources.background(pressure::run(host.clone()));
    Ok(host)
}

async fn clear_leftovers(resources: &Resources) -> Result<()> {
    janitor::clear_dead_runtimes(resources).await?;
    let (retention, is_daemon) = (resources.retention_seconds(), resources.config.is_daemon);
    let not_ours = (!is_daemon).then_some(DAEMON);
    let records = resources.records();
    records
        .write_lazily(move |db| sandboxes::set_missing_retention(db, retention, not_ours))
        .await?;
    if is_daemon {
        resources.catalog.wipe_leftovers().await?;
        resources.layers.release_pins(DAEMON).await?;
    }
    Ok(())
}

/// Brings back a sandbox that an earlier daemon left, with its machine if that still runs.
async fn reopen(host: &Host, row: Row) -> Result<()> {
    let resources = &host.resources;
    let journal = resources.journal(&row.id);
    let mut was_lost = false;
    let view = match load(resources, &row, &journal).await {
        Ok(mut view) => {
            (view.phase, was_lost) = stored_phase(resources, &view.record).await;
            view
        }
        Err(error) => unreadable(resources, &row, &error).await?,
    };
    let (seq, reservation) = (row.seq, resources.admission.count_sandbox());
    let turn = spawn(resources, &host.sandboxes, Seed { seq, view, journal, reservation });
    for run in turn.sandbox.journal.running() {
        follow(&turn.sandbox, run, None);
    }
    if let Err(error) = turn.reopen(was_lost).await {
        tracing::warn!(sandbox = %row.id, %error, "cannot take over a sandbox cleanly");
    }
    Ok(())
}

async fn load(resources: &Resources, row: &Row, journal: &Arc<Journal>) -> Result<View> {
    let mut record = row.record.clone()?;
    if (&record.info.id, &record.owner) != (&row.id, &row.owner) {
        return Err(Error::internal("it is another sandbox's"));
    }
    record.env = resources.catalog.variables(&row.id, &record.variables).await?;
    journal.reopen().await?;
    // The record stays as it was stored, until its real phase is known.
    Ok(View { record: record.clone().into(), ..View::new(record, Phase::Suspended)? })
}

/// Also says whether its machine has ended since the record was stored.
async fn stored_phase(resources: &Resources, record: &SandboxRecord) -> (Phase, bool) {
    let vm = match &record.machine {
        Some(machine) => Vm::adopt(resources, machine, record.info.size).await,
        None => None,
    };
    let failed = |disk| Phase::Failed { why: record.info.error.clone().unwrap_or_default(), disk };
    let phase = match (record.info.state, vm) {
        (SandboxState::Failed, Some(vm)) => failed(Disk::InMachine(vm)),
        (SandboxState::Failed, None) if record.disk_saved => failed(Disk::Saved),
        (SandboxState::Failed, None) => failed(Disk::Lost),
        (SandboxState::Suspended, _) => Phase::Suspended,
        (SandboxState::Paused, Some(vm)) => Phase::Paused(vm),
        (SandboxState::Running, Some(vm)) => Phase::Running(vm),
        (_, None) => {
            let why = "the sandbox failed: its machine ended while no daemon ran".into();
            return (Phase::Failed { why, disk: Disk::Lost }, true);
        }
    };
    (phase, false)
}

/// What callers see in the place of a sandbox that cannot be loaded. Its row is never written, so a
/// daemon that can read it finds it and its layers as they were.
async fn unreadable(resources: &Resources, row: &Row, error: &Error) -> Result<View> {
    tracing::error!(sandbox = %row.id, %error, "cannot load a sandbox; it is shown as failed");
    if let Ok(SandboxRecord { machine: Some(machine), .. }) = &row.record {
        resources.machines.dismiss(&machine.id).await;
    }
    let size = Size { vcpus: 0, memory_mib: 0, disk_mib: 0 };
    let mut record = SandboxRecord::new(row.id.clone(), row.owner.clone(), size);
    record.info.created_at = Time::from_unix_ms(row.seq / 1000);
    (record.info.name, record.variables) = (row.name.clone(), row.variables.clone());
    View::new(record, Phase::Unreadable(format!("the sandbox cannot be loaded: {error}")))
}
