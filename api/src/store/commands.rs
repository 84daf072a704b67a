//! The `commands` table.

use std::collections::BTreeMap;

use rusqlite::{Connection, params};
use serde::{Deserialize, Serialize};

use super::{column, execute, next_seq, page, records};
use crate::error::{Error, Result};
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

/// What is known of one stream of output apart from its file. Stored as JSON, like the record.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(crate) struct StoredOutput {
    pub length: u64,
    pub ring: u64,
    /// The CRC-32 of each MiB that is kept, by its number.
    pub sums: BTreeMap<u64, u32>,
    /// All of a short stream, in base64.
    pub copy: Option<String>,
    /// The stream has ended. If not, its file may hold more.
    pub sealed: bool,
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

pub(crate) fn put_pid(db: &Connection, sandbox: &str, id: &str, pid: u32) -> Result<()> {
    let sql = "UPDATE commands SET record = json_set(record, '$.info.pid', ?)
               WHERE sandbox = ? AND id = ?";
    execute(db, sql, params![pid, sandbox, id]).map(drop)
}

pub(crate) fn put_output(
    db: &Connection,
    sandbox: &str,
    id: &str,
    output: &[StoredOutput; 2],
) -> Result<()> {
    let sql = "UPDATE commands SET output = ? WHERE sandbox = ? AND id = ?";
    execute(db, sql, [&serde_json::to_string(output)?, sandbox, id]).map(drop)
}

/// What is stored of a command's stdout and stderr, if there is such a command.
pub(crate) fn output(
    db: &Connection,
    sandbox: &str,
    id: &str,
) -> Result<Option<[Option<StoredOutput>; 2]>> {
    let sql = "SELECT coalesce(output, '[null, null]') FROM commands WHERE sandbox = ? AND id = ?";
    Ok(records(db, sql, [sandbox, id])?.pop())
}

pub(crate) fn is_running(db: &Connection, sandbox: &str, id: &str) -> Result<bool> {
    let sql = "SELECT running FROM commands WHERE sandbox = ? AND id = ?";
    Ok(column(db, sql, [sandbox, id])?.pop().unwrap_or(false))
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
    if !filter.labels.is_empty() {
        return Err(Error::invalid("commands have no labels; list them without `label`"));
    }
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
