//! What a sandbox hands on to its snapshots.

use crate::machine::Saved;
use crate::model::{NewSnapshot, SnapshotInfo, Time};
use crate::store::records::{SandboxRecord, SnapshotRecord};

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
        env: sandbox.env.clone(),
        taint_reason: sandbox.taint_reason.clone(),
        ledger: record.ledger.clone(),
        stack: saved.stack.clone(),
        origin: Some((record.origin.clone(), record.origin_size)),
    }
}
