//! What a sandbox hands on to its snapshots, and takes on from one.

use caisson_catalog::records::{Ledger, SandboxRecord, SnapshotFields, SnapshotRecord};
use caisson_model::{NewSnapshot, SnapshotId, Time};

use crate::vm::Saved;

pub(super) fn snapshot_of(
    id: SnapshotId,
    new: NewSnapshot,
    record: &SandboxRecord,
    saved: &Saved,
) -> SnapshotRecord {
    let sandbox = &record.info;
    SnapshotRecord {
        info: SnapshotFields {
            id,
            name: new.name,
            key: record.owner.key(),
            parent: sandbox.snapshot.clone(),
            sandbox: sandbox.id.clone(),
            kind: new.kind,
            memory_bytes: saved.memory_bytes,
            disk_bytes: saved.disk_bytes,
            paused_us: saved.stopped.as_micros().try_into().unwrap_or(u64::MAX),
            tainted: sandbox.tainted,
            image: sandbox.image.clone(),
            machine: sandbox.size,
            labels: new.labels,
            created_at: Time::now(),
            expires_at: new.ttl_seconds.map(Time::after_seconds),
        },
        owner: record.owner.clone(),
        settings: record.settings.clone(),
        variables: record.variables.clone(),
        taint_reason: sandbox.taint_reason.clone(),
        accounts: record.accounts.clone(),
        ledger: Ledger::new(),
        flushed: saved.flushed,
        chains: saved.chains.clone(),
        origin: Some((record.origin.clone(), record.origin_size)),
        processor: record.processor.clone(),
    }
}

/// Takes on a snapshot's image and taint, and its accounts for the budgets that have none here.
pub fn descend(record: &mut SandboxRecord, snapshot: &SnapshotRecord) {
    record.info.snapshot = Some(snapshot.info.id.clone());
    record.info.image.clone_from(&snapshot.info.image);
    record.settings.clone_from(&snapshot.settings);
    record.processor.clone_from(&snapshot.processor);
    record.taint(snapshot.taint_reason.as_deref());
    for (budget, account) in &snapshot.accounts {
        record.accounts.entry(budget.clone()).or_insert_with(|| account.clone());
    }
}
