//! The `snapshots` table.

use rusqlite::{Connection, params};

use super::keys::{self, More};
use super::records::SnapshotRecord;
use super::{accounts, execute, execute_named, next_seq, page, pins, records};
use crate::error::Result;
use crate::model::{ListFilter, Page, SnapshotInfo};

/// Adds the snapshot, with what its accounts have spent by now as its `ledger`.
pub(crate) fn add(db: &Connection, record: &SnapshotRecord) -> Result<()> {
    keys::check_quota(db, &record.owner, More::SNAPSHOT)?;
    let SnapshotInfo { id, name, .. } = &record.info;
    let sql = "INSERT INTO snapshots (seq, id, owner, name, variables, record)
               VALUES (?, ?, ?, ?, ?, ?)";
    let ledger = accounts::ledger(db, &record.accounts)?;
    let text = serde_json::to_string(&SnapshotRecord { ledger, ..record.clone() })?;
    let values =
        params![next_seq(db, "snapshots")?, id, record.owner, name, record.variables, text];
    execute_named(db, sql, values, name.as_ref().unwrap_or(id))?;
    accounts::hold(db, id, &record.accounts)?;
    pins::set(
        db,
        id,
        record.stack.layers().chain(record.origin.iter().flat_map(|(origin, _)| origin.layers())),
    )
}

/// The snapshot with this id, or `owner`'s with this name.
pub(crate) fn find(db: &Connection, owner: &str, key: &str) -> Result<Option<SnapshotRecord>> {
    let sql = "SELECT record FROM snapshots WHERE id = ?2 OR (owner = ?1 AND name = ?2)";
    Ok(records(db, sql, [owner, key])?.pop())
}

pub(crate) fn list(
    db: &Connection,
    owner: Option<&str>,
    filter: &ListFilter,
) -> Result<Page<SnapshotInfo>> {
    let (after, limit) = filter.window()?;
    let sql = "SELECT seq, record FROM snapshots
               WHERE (?1 IS NULL OR owner = ?1) AND seq > ?2 ORDER BY seq";
    page(db, sql, params![owner, after], limit, |record: SnapshotRecord| {
        filter.admits(&record.info.labels).then_some(record.info)
    })
}

pub(crate) fn remove(db: &Connection, id: &str) -> Result<()> {
    execute(db, "DELETE FROM snapshots WHERE id = ?", [id])?;
    accounts::release(db, id)?;
    pins::clear(db, id)
}
