//! The `snapshots` table.

use caisson_model::{ListFilter, Owner, Page, Result, SnapshotId, SnapshotInfo};
use caisson_sql::Sql;

use crate::keys::{self, QuotaDelta};
use crate::records::{SnapshotFields, SnapshotRecord};
use crate::{accounts, pins};

/// Adds the snapshot, with what its accounts have spent by now as its `ledger`.
pub fn add(db: &Sql, record: &SnapshotRecord) -> Result<()> {
    keys::check_quota(db, &record.owner, QuotaDelta::SNAPSHOT)?;
    let SnapshotFields { id, name, .. } = &record.info;
    let sql = "INSERT INTO snapshots (seq, id, owner, name, variables, record)
               VALUES ($1, $2, $3, $4, $5, $6)";
    // Held first, so that no account goes between the reading and the commit.
    accounts::hold(db, id, &record.accounts)?;
    let ledger = accounts::ledger(db, &record.accounts)?;
    let text = serde_json::to_string(&SnapshotRecord { ledger, ..record.clone() })?;
    let (seq, shown) = (db.next_seq("snapshots")?, name.as_deref().unwrap_or(id));
    db.execute_named(sql, &[&seq, id, &record.owner, name, &record.variables, &text], shown)?;
    let origin = record.origin.iter().flat_map(|(origin, _)| origin.layers());
    pins::set(db, id, record.chains.layers().chain(origin))
}

/// The snapshot with this id, or `owner`'s with this name.
pub fn find(db: &Sql, owner: &Owner, key: &str) -> Result<Option<SnapshotRecord>> {
    let sql = "SELECT record FROM snapshots WHERE id = $2 OR (owner = $1 AND name = $2)";
    db.record(sql, &[owner, &key])
}

/// A page of `owner`'s snapshots, or of everyone's. One that cannot be read is logged and left out.
pub fn list(db: &Sql, owner: Option<&Owner>, filter: &ListFilter) -> Result<Page<SnapshotInfo>> {
    let (after, limit) = filter.window()?;
    let sql = "SELECT seq, id, record FROM snapshots
               WHERE owner = coalesce($1, owner) AND seq > $2 ORDER BY seq";
    db.page(sql, &[&owner, &after], limit, |(seq, id, text): (u64, SnapshotId, String)| {
        let warn = |error: &_| tracing::warn!(snapshot = %id, %error, "a record is unreadable");
        let record = serde_json::from_str::<SnapshotRecord>(&text).inspect_err(warn).ok();
        let listed = record.filter(|record| filter.admits(&record.info.labels));
        Ok(listed.map(|record| (seq, record.info.into(), text.len())))
    })
}

pub fn remove(db: &Sql, id: &SnapshotId) -> Result<()> {
    db.execute("DELETE FROM snapshots WHERE id = $1", &[id])?;
    accounts::release(db, id)?;
    pins::clear(db, id)
}
