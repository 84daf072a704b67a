//! The `events` table: the trace.

use caisson_policy::Verdict;
use rusqlite::{Connection, params};

use super::{column, execute, page, records};
use crate::error::Result;
use crate::model::{Event, Page, TraceFilter};
use crate::text;

/// An event's JSON, with the count that it has now.
const EVENT: &str = "json_set(record, '$.count', count)";

pub(crate) fn add(db: &Connection, sandbox: &str, event: &Event) -> Result<()> {
    let Event { seq, command_id, tool_call_id, count, .. } = event;
    let (verdict, record) = (event.verdict.map(word), serde_json::to_string(event)?);
    let values =
        params![sandbox, seq, verdict, command_id, tool_call_id, count, record, class(event)];
    let sql =
        "INSERT INTO events (sandbox, seq, verdict, command_id, tool_call_id, count, record, class)
               VALUES (?, ?, ?, ?, ?, ?, ?, ?)";
    execute(db, sql, values).map(drop)
}

/// An event's kind and verdict, and whether it is a request that may change something. Events
/// from version 1 have no class, and count as one of their own.
fn class(event: &Event) -> String {
    let writes = event.facts.method.as_deref().is_some_and(|it| !["GET", "HEAD"].contains(&it));
    let (verdict, writes) = (event.verdict.map_or("", word), if writes { "write" } else { "" });
    format!("{} {verdict} {writes}", text::word(&event.kind))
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

/// The class with the most events up to `until`, totals aside.
pub(crate) fn largest_class(db: &Connection, sandbox: &str, until: u64) -> Result<Option<String>> {
    let sql = "SELECT class FROM events WHERE sandbox = ? AND seq <= ? AND total IS NULL
               GROUP BY class ORDER BY count(*) DESC LIMIT 1";
    Ok(column(db, sql, params![sandbox, until])?.pop().flatten())
}

/// The last `count` of those events, newest first.
pub(crate) fn latest_of_class(
    db: &Connection,
    sandbox: &str,
    class: &Option<String>,
    until: u64,
    count: usize,
) -> Result<Vec<Event>> {
    let sql = format!(
        "SELECT {EVENT} FROM events WHERE sandbox = ? AND seq <= ? AND total IS NULL AND class IS ?
         ORDER BY seq DESC LIMIT ?"
    );
    records(db, &sql, params![sandbox, until, class, count])
}

/// The totals of a class, each with its key.
pub(crate) fn totals(
    db: &Connection,
    sandbox: &str,
    class: &Option<String>,
) -> Result<Vec<(String, Event)>> {
    let sql = format!(
        "SELECT json_array(total, {EVENT}) FROM events
         WHERE sandbox = ? AND total IS NOT NULL AND class IS ?"
    );
    records(db, &sql, params![sandbox, class])
}

/// Puts a total in the place of the event that has its `seq`.
pub(crate) fn put_total(db: &Connection, sandbox: &str, key: &str, total: &Event) -> Result<()> {
    let Event { seq, command_id, tool_call_id, count, .. } = total;
    let sql = "UPDATE events SET total = ?, command_id = ?, tool_call_id = ?, count = ?, record = ?
               WHERE sandbox = ? AND seq = ?";
    let record = serde_json::to_string(total)?;
    execute(db, sql, params![key, command_id, tool_call_id, count, record, sandbox, seq]).map(drop)
}

pub(crate) fn remove(db: &Connection, sandbox: &str, seq: u64) -> Result<()> {
    execute(db, "DELETE FROM events WHERE sandbox = ? AND seq = ?", params![sandbox, seq]).map(drop)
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
        "SELECT seq, {EVENT} FROM events {index}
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
