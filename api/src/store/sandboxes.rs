//! The `sandboxes` table. A deleted sandbox keeps its row for as long as its trace is kept.

use rusqlite::{Connection, params};

use super::records::SandboxRecord;
use super::{column, execute, execute_named, page, pins, records};
use crate::error::Result;
use crate::model::{ListFilter, Page, SandboxInfo, Time};

/// Adds or updates the record, and pins the layers that it names.
pub(crate) fn put(db: &Connection, runtime: &str, record: &SandboxRecord) -> Result<()> {
    let SandboxInfo { id, name, .. } = &record.info;
    let sql = "INSERT INTO sandboxes (id, owner, runtime, name, record) VALUES (?, ?, ?, ?, ?)
               ON CONFLICT (id) DO UPDATE SET name = excluded.name, record = excluded.record";
    let values = params![id, record.owner, runtime, name, serde_json::to_string(record)?];
    execute_named(db, sql, values, name.as_ref().unwrap_or(id))?;
    pins::set(db, id, record.layers())
}

/// The sandbox with this id, or else `owner`'s with this name: a live one, or the last deleted.
pub(crate) fn find(db: &Connection, owner: &str, key: &str) -> Result<Option<SandboxRecord>> {
    let by_id = "SELECT record FROM sandboxes WHERE id = ?";
    let live = "SELECT record FROM sandboxes WHERE owner = ? AND name = ? AND deleted_ms IS NULL";
    let deleted = "SELECT record FROM sandboxes WHERE owner = ? AND name = ?
                   ORDER BY seq DESC LIMIT 1";
    if key.starts_with("sbx_") {
        return Ok(records(db, by_id, [key])?.pop());
    }
    match records(db, live, [owner, key])?.pop() {
        None => Ok(records(db, deleted, [owner, key])?.pop()),
        found => Ok(found),
    }
}

pub(crate) fn has_name(db: &Connection, owner: &str, name: &str) -> Result<bool> {
    let sql = "SELECT id FROM sandboxes WHERE owner = ? AND name = ? AND deleted_ms IS NULL";
    Ok(!column::<String>(db, sql, [owner, name])?.is_empty())
}

/// The live sandboxes of `runtime`.
pub(crate) fn live(db: &Connection, runtime: &str) -> Result<Vec<SandboxRecord>> {
    records(db, "SELECT record FROM sandboxes WHERE deleted_ms IS NULL AND runtime = ?", [runtime])
}

/// A page of the live sandboxes of `runtime`, and of `owner` if there is one.
pub(crate) fn list(
    db: &Connection,
    runtime: &str,
    owner: Option<&str>,
    filter: &ListFilter,
) -> Result<Page<SandboxInfo>> {
    let (after, limit) = filter.window()?;
    let sql = "SELECT seq, record FROM sandboxes INDEXED BY sandbox_deaths
               WHERE deleted_ms IS NULL AND runtime = ?1 AND (?2 IS NULL OR owner = ?2) AND seq > ?3
               ORDER BY seq";
    page(db, sql, params![runtime, owner, after], limit, |record: SandboxRecord| {
        filter.admits(&record.info.labels).then_some(record.info)
    })
}

/// Ends the sandbox, and lets go of its layers.
pub(crate) fn mark_deleted(db: &Connection, id: &str) -> Result<()> {
    let sql = "UPDATE sandboxes SET deleted_ms = ? WHERE id = ?";
    execute(db, sql, params![Time::now().unix_ms(), id])?;
    pins::clear(db, id)
}

/// Some of the sandboxes that were deleted before `time`.
pub(crate) fn deleted_before(db: &Connection, time: Time) -> Result<Vec<String>> {
    column(db, "SELECT id FROM sandboxes WHERE deleted_ms < ? LIMIT 256", [time.unix_ms()])
}

/// Removes the row, with its commands and its trace.
pub(crate) fn purge(db: &Connection, id: &str) -> Result<()> {
    execute(db, "DELETE FROM sandboxes WHERE id = ?", [id]).map(drop)
}
