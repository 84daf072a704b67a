//! The `sandboxes` table. A deleted sandbox keeps its row for as long as its trace is kept.

use rusqlite::{Connection, params};

use super::records::SandboxRecord;
use super::{accounts, column, execute, execute_named, next_seq, page, pins, records};
use crate::error::Result;
use crate::model::{ListFilter, Page, SandboxInfo, Time};

/// Adds or updates the record, and pins the layers that it names.
pub(crate) fn put(db: &Connection, runtime: &str, record: &SandboxRecord) -> Result<()> {
    let SandboxInfo { id, name, .. } = &record.info;
    let sql = "INSERT INTO sandboxes (seq, id, owner, runtime, name, variables, record)
               VALUES (?, ?, ?, ?, ?, ?, ?)
               ON CONFLICT (id) DO UPDATE SET name = excluded.name, record = excluded.record";
    let (seq, text) = (next_seq(db, "sandboxes")?, serde_json::to_string(record)?);
    let values = params![seq, id, record.owner, runtime, name, record.variables, text];
    execute_named(db, sql, values, name.as_ref().unwrap_or(id))?;
    accounts::hold(db, id, &record.accounts)?;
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

pub(crate) fn is_live(db: &Connection, id: &str) -> Result<bool> {
    let sql = "SELECT id FROM sandboxes WHERE id = ? AND deleted_ms IS NULL";
    Ok(!column::<String>(db, sql, [id])?.is_empty())
}

/// Whether a sandbox or a snapshot names this row of variables.
pub(crate) fn uses_variables(db: &Connection, id: &str) -> Result<bool> {
    let sql = "SELECT id FROM sandboxes WHERE variables = ?1
               UNION ALL SELECT id FROM snapshots WHERE variables = ?1 LIMIT 1";
    Ok(!column::<String>(db, sql, [id])?.is_empty())
}

/// Ends the sandbox, and lets go of its layers and its variables.
pub(crate) fn mark_deleted(db: &Connection, id: &str) -> Result<()> {
    let sql = "UPDATE sandboxes SET deleted_ms = ?1, variables = NULL,
                                    purge_ms = ?1 + 1000 * (record ->> '$.retention_seconds')
               WHERE id = ?2";
    execute(db, sql, params![Time::now().unix_ms(), id])?;
    pins::clear(db, id)
}

/// Gives this retention to the deleted sandboxes of version 1, which stored none, unless they were
/// `other_runtime`'s.
pub(crate) fn set_missing_retention(
    db: &Connection,
    seconds: u64,
    other_runtime: Option<&str>,
) -> Result<()> {
    let sql = "UPDATE sandboxes SET purge_ms = deleted_ms + 1000 * ?
               WHERE deleted_ms IS NOT NULL AND purge_ms IS NULL AND runtime IS NOT ?";
    execute(db, sql, params![seconds, other_runtime]).map(drop)
}

/// Some of the deleted sandboxes whose retention has passed.
pub(crate) fn past_retention(db: &Connection) -> Result<Vec<String>> {
    let sql = "SELECT id FROM sandboxes WHERE deleted_ms IS NOT NULL AND purge_ms < ? LIMIT 256";
    column(db, sql, [Time::now().unix_ms()])
}

/// Removes the row, with its commands and its trace.
pub(crate) fn purge(db: &Connection, id: &str) -> Result<()> {
    execute(db, "DELETE FROM sandboxes WHERE id = ?", [id])?;
    accounts::release(db, id)
}
