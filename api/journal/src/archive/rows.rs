//! The rows of `commands` and `events` as they travel, with their records left as text.

use std::collections::VecDeque;

use caisson_model::{CommandId, Result, SandboxId};
use caisson_sql::Sql;
use serde::{Deserialize, Serialize};

/// The most rows, and about the most bytes, that take the database's thread at once.
pub const BATCH_ROWS: usize = 500;
pub const BATCH_BYTES: usize = 1 << 20;

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Key {
    Command(CommandId),
    Event(u64),
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Row {
    Command(CommandRow),
    Event(EventRow),
    Removed(Key),
}

#[derive(Debug, Serialize, Deserialize)]
pub struct CommandRow {
    seq: u64,
    pub id: CommandId,
    tag: u64,
    pub running: u64,
    pub record: String,
    pub output: Option<String>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct EventRow {
    seq: u64,
    verdict: Option<String>,
    command_id: Option<String>,
    tool_call_id: Option<String>,
    count: u64,
    record: String,
    class: Option<String>,
    total: Option<String>,
}

impl Key {
    pub fn all(commands: Vec<CommandId>, events: Vec<u64>) -> VecDeque<Self> {
        commands.into_iter().map(Self::Command).chain(events.into_iter().map(Self::Event)).collect()
    }
}

impl Row {
    /// About how many bytes it takes.
    pub fn size(&self) -> usize {
        match self {
            Self::Command(row) => row.record.len() + row.output.as_ref().map_or(0, String::len),
            Self::Event(row) => row.record.len(),
            Self::Removed(_) => 0,
        }
    }
}

pub fn keys(db: &Sql, id: &SandboxId) -> Result<VecDeque<Key>> {
    let commands = db.rows("SELECT id FROM commands WHERE sandbox = $1", &[id])?;
    Ok(Key::all(commands, db.rows("SELECT seq FROM events WHERE sandbox = $1", &[id])?))
}

/// About what all the rows take in a segment.
pub fn bytes(db: &Sql, id: &SandboxId) -> Result<u64> {
    let sql = "SELECT (SELECT coalesce(sum(
                           200 + octet_length(record) + coalesce(octet_length(output), 0)), 0)
                       FROM commands WHERE sandbox = $1)
                    + (SELECT coalesce(sum(200 + octet_length(record)), 0)
                       FROM events WHERE sandbox = $1)";
    Ok(db.row(sql, &[id])?.unwrap_or(0))
}

/// Takes some of the first `keys`, and gives what their rows are now.
pub fn take_batch(db: &Sql, id: &SandboxId, keys: &mut VecDeque<Key>) -> Result<Vec<Row>> {
    let (mut rows, mut bytes) = (Vec::new(), 0);
    while rows.len() < BATCH_ROWS
        && bytes < BATCH_BYTES
        && let Some(key) = keys.pop_front()
    {
        let row = get(db, id, &key)?.unwrap_or(Row::Removed(key));
        bytes += row.size();
        rows.push(row);
    }
    Ok(rows)
}

fn get(db: &Sql, id: &SandboxId, key: &Key) -> Result<Option<Row>> {
    let command = "SELECT json_object('seq', seq, 'id', id, 'tag', tag, 'running', running,
                                      'record', record, 'output', output)
                   FROM commands WHERE sandbox = $1 AND id = $2";
    let event = "SELECT json_object('seq', seq, 'verdict', verdict, 'command_id', command_id,
                                    'tool_call_id', tool_call_id, 'count', count,
                                    'record', record, 'class', class, 'total', total)
                 FROM events WHERE sandbox = $1 AND seq = $2";
    Ok(match key {
        Key::Command(name) => db.record(command, &[id, name])?.map(Row::Command),
        Key::Event(seq) => db.record(event, &[id, seq])?.map(Row::Event),
    })
}

pub fn apply(db: &Sql, sandbox: &SandboxId, row: &Row) -> Result<()> {
    match row {
        Row::Command(CommandRow { seq, id, tag, running, record, output }) => db.execute(
            "INSERT INTO commands (sandbox, seq, id, tag, running, record, output)
             VALUES ($1, $2, $3, $4, $5, $6, $7)
             ON CONFLICT DO UPDATE SET running = $5, record = $6, output = $7",
            &[sandbox, seq, id, tag, running, record, output],
        ),
        Row::Event(row) => {
            let EventRow { seq, verdict, command_id, tool_call_id, count, record, class, total } =
                row;
            db.execute(
                "INSERT OR REPLACE INTO events
                     (sandbox, seq, verdict, command_id, tool_call_id, count, record, class, total)
                 VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9)",
                &[sandbox, seq, verdict, command_id, tool_call_id, count, record, class, total],
            )
        }
        Row::Removed(Key::Command(id)) => {
            db.execute("DELETE FROM commands WHERE sandbox = $1 AND id = $2", &[sandbox, id])
        }
        Row::Removed(Key::Event(seq)) => {
            db.execute("DELETE FROM events WHERE sandbox = $1 AND seq = $2", &[sandbox, seq])
        }
    }
    .map(drop)
}

/// Removes some of a partial copy's rows and changes. False once there are none left.
pub fn remove_some(db: &Sql, id: &SandboxId) -> Result<bool> {
    const AT_ONCE: usize = 2_000;
    let mut is_more = false;
    for (table, key) in [
        ("commands", "id"),
        ("events", "seq"),
        ("changed_commands", "id"),
        ("changed_events", "seq"),
    ] {
        let sql = format!(
            "DELETE FROM {table} WHERE sandbox = $1
             AND {key} IN (SELECT {key} FROM {table} WHERE sandbox = $1 LIMIT {AT_ONCE})"
        );
        is_more |= db.execute(&sql, &[id])? == AT_ONCE;
    }
    Ok(is_more)
}
