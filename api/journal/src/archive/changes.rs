//! What has changed in a local journal since its last segment.
//!
//! Triggers note each row with the copy's *round*. An upload begins a new round, and when it is
//! done forgets the changes of earlier ones, so a row that changes meanwhile is sent again.

use std::collections::VecDeque;
use std::path::Path;
use std::sync::Arc;

use caisson_model::{CommandId, Result, SandboxId};
use caisson_sql::Sql;

use super::rows::Key;
use crate::commands;
use crate::run::Run;
use crate::spool::Spool;

/// The sandboxes that are held and have changes. It steps from one sandbox to the next, so that it
/// costs neither a row for each change nor one for each copy.
const HELD_AND_CHANGED: &str = "
    WITH RECURSIVE traced (sandbox) AS (
        SELECT min(sandbox) FROM changed_events
        UNION ALL
        SELECT (SELECT min(sandbox) FROM changed_events WHERE sandbox > traced.sandbox)
        FROM traced WHERE sandbox IS NOT NULL)
    SELECT sandbox FROM copies WHERE state = 'held' AND sandbox IN (
        SELECT sandbox FROM traced
        UNION SELECT sandbox FROM changed_commands
        UNION SELECT sandbox FROM copies WHERE needs_whole = 1)";

pub fn held_sandboxes(db: &Sql) -> Result<Vec<SandboxId>> {
    db.rows(HELD_AND_CHANGED, &[])
}

/// Counts as changed each running command whose output is not as the segments have it. The files
/// in `folder` tell the lengths of those that are not among `runs`.
pub fn note_output(db: &Sql, id: &SandboxId, folder: &Path, runs: &[Arc<Run>]) -> Result<()> {
    let running = "SELECT id, uploaded_stdout, uploaded_stderr
                   FROM commands INDEXED BY running_commands WHERE sandbox = $1 AND running = 1";
    let note =
        "INSERT INTO changed_commands SELECT sandbox, $2, round FROM copies WHERE sandbox = $1
                ON CONFLICT DO UPDATE SET round = excluded.round";
    for (command, stdout, stderr) in db.rows::<(CommandId, u64, u64)>(running, &[id])? {
        let lengths = match runs.iter().find(|run| run.id == command) {
            Some(run) => run.lengths(),
            None => stored_lengths(db, id, folder, &command),
        };
        if lengths != [stdout, stderr] {
            db.execute(note, &[id, &command])?;
        }
    }
    Ok(())
}

/// A stream that cannot be opened is as good as empty.
fn stored_lengths(db: &Sql, id: &SandboxId, folder: &Path, command: &CommandId) -> [u64; 2] {
    let [stdout, stderr] = commands::output(db, id, command).ok().flatten().unwrap_or_default();
    let [out, err] = Spool::paths(folder, command);
    [Spool::open(out, stdout), Spool::open(err, stderr)]
        .map(|spool| spool.map_or(0, |spool| spool.extent().length))
}

pub fn count(db: &Sql, id: &SandboxId) -> Result<u64> {
    let sql = "SELECT (SELECT count(*) FROM changed_commands WHERE sandbox = $1)
                    + (SELECT count(*) FROM changed_events WHERE sandbox = $1)";
    Ok(db.row(sql, &[id])?.unwrap_or(0))
}

pub fn keys(db: &Sql, id: &SandboxId) -> Result<VecDeque<Key>> {
    let commands = db.rows("SELECT id FROM changed_commands WHERE sandbox = $1", &[id])?;
    let events = db.rows("SELECT seq FROM changed_events WHERE sandbox = $1", &[id])?;
    Ok(Key::all(commands, events))
}

pub fn begin_round(db: &Sql, id: &SandboxId) -> Result<()> {
    db.execute("UPDATE copies SET round = round + 1 WHERE sandbox = $1", &[id]).map(drop)
}

pub fn forget_earlier_rounds(db: &Sql, id: &SandboxId) -> Result<()> {
    ["changed_commands", "changed_events"].into_iter().try_for_each(|table| {
        let sql = format!(
            "DELETE FROM {table}
             WHERE sandbox = $1 AND round < (SELECT round FROM copies WHERE sandbox = $1)"
        );
        db.execute(&sql, &[id]).map(drop)
    })
}

/// How long a command's stdout and stderr are in the segments.
pub fn uploaded(db: &Sql, id: &SandboxId, command: &CommandId) -> Result<[u64; 2]> {
    let sql =
        "SELECT uploaded_stdout, uploaded_stderr FROM commands WHERE sandbox = $1 AND id = $2";
    Ok(db.row::<(u64, u64)>(sql, &[id, command])?.unwrap_or_default().into())
}

pub fn set_uploaded(db: &Sql, id: &SandboxId, lengths: &[(CommandId, usize, u64)]) -> Result<()> {
    lengths.iter().try_for_each(|(command, stream, length)| {
        let column = if *stream == 0 { "uploaded_stdout" } else { "uploaded_stderr" };
        let sql = format!("UPDATE commands SET {column} = $3 WHERE sandbox = $1 AND id = $2");
        db.execute(&sql, &[id, command, length]).map(drop)
    })
}
