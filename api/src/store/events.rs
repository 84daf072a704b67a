//! The `events` table: the trace.

use caisson_policy::Verdict;
use rusqlite::{Connection, params};

use super::{execute, page};
use crate::error::Result;
use crate::model::{Event, Page, TraceFilter};

pub(crate) fn add(db: &Connection, sandbox: &str, event: &Event) -> Result<()> {
    let Event { seq, command_id, tool_call_id, count, .. } = event;
    let (verdict, record) = (event.verdict.map(word), serde_json::to_string(event)?);
    let values = params![sandbox, seq, verdict, command_id, tool_call_id, count, record];
    execute(db, "INSERT INTO events VALUES (?, ?, ?, ?, ?, ?, ?)", values).map(drop)
}

/// Counts `more` verdicts under an event. False if that event is no longer kept.
pub(crate) fn fold(db: &Connection, sandbox: &str, seq: u64, more: u64) -> Result<bool> {
    let sql = "UPDATE events SET count = min(count + ?, 1 << 60) WHERE sandbox = ? AND seq = ?";
    Ok(execute(db, sql, params![more, sandbox, seq])? > 0)
}

/// The last `seq`, and how many events are kept.
pub(crate) fn extent(db: &Connection, sandbox: &str) -> Result<(u64, usize)> {
    let sql = "SELECT coalesce(max(seq), 0), count(*) FROM events WHERE sandbox = ?";
    Ok(db.prepare_cached(sql)?.query_row([sandbox], |row| Ok((row.get(0)?, row.get(1)?)))?)
}

/// Removes `count` events: the oldest that were allowed, and only then the oldest others.
pub(crate) fn evict(db: &Connection, sandbox: &str, count: usize) -> Result<usize> {
    let sql = "DELETE FROM events WHERE sandbox = ?1 AND seq IN (
                   SELECT seq FROM events WHERE sandbox = ?1 AND (?3 OR verdict = 'allow')
                   ORDER BY seq LIMIT ?2)";
    let allowed = execute(db, sql, params![sandbox, count, false])?;
    Ok(allowed + execute(db, sql, params![sandbox, count - allowed, true])?)
}

pub(crate) fn list(db: &Connection, sandbox: &str, filter: &TraceFilter) -> Result<Page<Event>> {
    let (after, limit) = filter.window()?;
    // A command's result asks for its denials, which must not cost a scan of the whole trace.
    let (index, clause) = match (filter.verdict, &filter.command_id) {
        (Some(Verdict::Deny), Some(_)) => {
            ("INDEXED BY denials", "verdict = 'deny' AND verdict = ?3 AND command_id = ?4")
        }
        _ => ("", "(?3 IS NULL OR verdict = ?3) AND (?4 IS NULL OR command_id = ?4)"),
    };
    let sql = format!(
        "SELECT seq, json_set(record, '$.count', count) FROM events {index}
         WHERE sandbox = ?1 AND seq > ?2 AND {clause} AND (?5 IS NULL OR tool_call_id = ?5)
         ORDER BY seq"
    );
    let verdict = filter.verdict.map(word);
    let values = params![sandbox, after, verdict, filter.command_id, filter.tool_call_id];
    page(db, &sql, values, limit, Some)
}

fn word(verdict: Verdict) -> &'static str {
    if verdict == Verdict::Deny { "deny" } else { "allow" }
}
