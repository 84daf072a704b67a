//! What a sandbox hands on to its snapshots, and takes on from one.

use crate::machine::Saved;
use crate::model::{NewSnapshot, SnapshotInfo, Time};
use crate::store::records::{Ledger, SandboxRecord, SnapshotRecord};

pub(super) fn snapshot_of(
    id: String,
    new: NewSnapshot,
    record: &SandboxRecord,
    saved: &Saved,
) -> SnapshotRecord {
    let sandbox = &record.info;
    SnapshotRecord {
        info: SnapshotInfo {
            id,
            name: new.name,
            key: sandbox.key.clone(),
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
        },
        owner: record.owner.clone(),
        settings: record.settings.clone(),
        variables: record.variables.clone(),
        taint_reason: sandbox.taint_reason.clone(),
        accounts: record.accounts.clone(),
        ledger: Ledger::new(),
        flushed: false,
        stack: saved.stack.clone(),
        origin: Some((record.origin.clone(), record.origin_size)),
    }
}

impl SandboxRecord {
    /// Takes on a snapshot's taint, and its accounts for the budgets that have none here.
    pub(super) fn descend_from(&mut self, snapshot: &SnapshotRecord) {
        self.info.snapshot = Some(snapshot.info.id.clone());
        self.taint(snapshot.taint_reason.as_deref());
        for (budget, account) in &snapshot.accounts {
            self.accounts.entry(budget.clone()).or_insert_with(|| account.clone());
        }
    }
}
