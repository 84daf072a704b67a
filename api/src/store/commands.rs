//! The `commands` table.

use rusqlite::{Connection, params};
use serde::{Deserialize, Serialize};

use super::{column, execute, next_seq, page, records};
use crate::error::Result;
use crate::model::{CommandInfo, CommandState, ListFilter, Page};

/// Stored as JSON. A later release must read it: only add defaulted fields.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct CommandRecord {
    /// Without its output and denials, which are stored apart.
    pub info: CommandInfo,
    pub tag: u64,
    pub timeout_seconds: Option<u64>,
    pub terminal: bool,
}

pub(crate) fn put(db: &Connection, sandbox: &str, record: &CommandRecord) -> Result<()> {
    let sql = "INSERT INTO commands (seq, sandbox, id, tag, running, record)
               VALUES (?, ?, ?, ?, ?, ?)
               ON CONFLICT (sandbox, id)
               DO UPDATE SET running = excluded.running, record = excluded.record";
    let running = record.info.state == CommandState::Running;
    let text = serde_json::to_string(record)?;
    let seq = next_seq(db, "commands")?;
    execute(db, sql, params![seq, sandbox, record.info.id, record.tag, running, text]).map(drop)
}

pub(crate) fn get(db: &Connection, sandbox: &str, id: &str) -> Result<Option<CommandRecord>> {
    let sql = "SELECT record FROM commands WHERE sandbox = ? AND id = ?";
    Ok(records(db, sql, [sandbox, id])?.pop())
}

pub(crate) fn by_tag(db: &Connection, sandbox: &str, tag: u64) -> Result<Option<CommandRecord>> {
    let sql = "SELECT record FROM commands WHERE sandbox = ? AND tag = ?";
    Ok(records(db, sql, params![sandbox, tag])?.pop())
}

pub(crate) fn running(db: &Connection, sandbox: &str) -> Result<Vec<CommandRecord>> {
    records(db, "SELECT record FROM commands WHERE sandbox = ? AND running ORDER BY seq", [sandbox])
}

pub(crate) fn count(db: &Connection, sandbox: &str) -> Result<usize> {
    let sql = "SELECT count(*) FROM commands WHERE sandbox = ?";
    Ok(column(db, sql, [sandbox])?.pop().unwrap_or(0))
}

pub(crate) fn list(
    db: &Connection,
    sandbox: &str,
    filter: &ListFilter,
) -> Result<Page<CommandInfo>> {
    let (after, limit) = filter.window()?;
    let sql = "SELECT seq, record FROM commands WHERE sandbox = ? AND seq > ? ORDER BY seq";
    page(db, sql, params![sandbox, after], limit, |record: CommandRecord| Some(record.info))
}

pub(crate) fn remove(db: &Connection, sandbox: &str, id: &str) -> Result<()> {
    execute(db, "DELETE FROM commands WHERE sandbox = ? AND id = ?", [sandbox, id]).map(drop)
}

/// The id of the oldest command that has ended.
pub(crate) fn oldest_ended(db: &Connection, sandbox: &str) -> Result<Option<String>> {
    let sql = "SELECT id FROM commands WHERE sandbox = ? AND NOT running ORDER BY seq LIMIT 1";
    Ok(column(db, sql, [sandbox])?.pop())
}
