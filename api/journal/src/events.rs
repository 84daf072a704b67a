//! The `events` table: the trace.

use caisson_model::{
    Attribution, CommandId, Event, EventKind, Page, Result, SandboxId, Time, TraceFilter, text,
};
use caisson_policy::{Facts, Verdict};
use caisson_sql::{Json, Sql};
use serde::{Deserialize, Serialize};

/// No count grows past this, so that no sum of two overflows.
pub const MAX_COUNT: u64 = 1 << 60;

/// Stored as JSON that a later release must read: only add defaulted fields. The `seq` and the
/// `count` are columns.
#[derive(Serialize, Deserialize)]
struct EventRecord {
    time: Time,
    kind: EventKind,
    #[serde(skip_serializing_if = "Option::is_none")]
    verdict: Option<Verdict>,
    #[serde(flatten)]
    facts: Facts,
    #[serde(skip_serializing_if = "Option::is_none")]
    command_id: Option<CommandId>,
    #[serde(skip_serializing_if = "Option::is_none")]
    tool_call_id: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    attribution: Option<Attribution>,
}

fn encode(event: &Event) -> Result<String> {
    let Event { time, kind, verdict, facts, command_id, tool_call_id, attribution, .. } =
        event.clone();
    let record = EventRecord { time, kind, verdict, facts, command_id, tool_call_id, attribution };
    Ok(serde_json::to_string(&record)?)
}

fn decode((seq, count, Json(record)): (u64, u64, Json<EventRecord>)) -> Event {
    let EventRecord { time, kind, verdict, facts, command_id, tool_call_id, attribution } = record;
    Event { seq, time, kind, verdict, count, facts, command_id, tool_call_id, attribution }
}

pub fn add(db: &Sql, sandbox: &SandboxId, event: &Event) -> Result<()> {
    let Event { seq, command_id, tool_call_id, count, .. } = event;
    let (verdict, record, class) = (event.verdict.map(word), encode(event)?, class(event));
    let sql =
        "INSERT INTO events (sandbox, seq, verdict, command_id, tool_call_id, count, record, class)
         VALUES ($1, $2, $3, $4, $5, $6, $7, $8)";
    db.execute(sql, &[sandbox, seq, &verdict, command_id, tool_call_id, count, &record, &class])
        .map(drop)
}

/// An event's kind and verdict, and whether it is a request that may change something. Events
/// from version 1 have no class, and count as one of their own.
fn class(event: &Event) -> String {
    let writes = event.facts.method.as_deref().is_some_and(|it| !["GET", "HEAD"].contains(&it));
    let (verdict, writes) = (event.verdict.map_or("", word), if writes { "write" } else { "" });
    format!("{} {verdict} {writes}", text::word(&event.kind))
}

/// Counts `more` verdicts under an event. False if that event is no longer kept.
pub fn fold(db: &Sql, sandbox: &SandboxId, seq: u64, more: u64) -> Result<bool> {
    let sql = "UPDATE events SET count = CASE WHEN count + $1 < $2 THEN count + $1 ELSE $2 END
               WHERE sandbox = $3 AND seq = $4";
    Ok(db.execute(sql, &[&more, &MAX_COUNT, sandbox, &seq])? > 0)
}

/// The last `seq`, and how many events are kept.
pub fn extent(db: &Sql, sandbox: &SandboxId) -> Result<(u64, u64)> {
    let sql = "SELECT coalesce(max(seq), 0), count(*) FROM events WHERE sandbox = $1";
    Ok(db.row(sql, &[sandbox])?.unwrap_or_default())
}

/// The class with the most events up to `until`, totals aside.
pub fn largest_class(db: &Sql, sandbox: &SandboxId, until: u64) -> Result<Option<String>> {
    let sql = "SELECT class FROM events WHERE sandbox = $1 AND seq <= $2 AND total IS NULL
               GROUP BY class ORDER BY count(*) DESC LIMIT 1";
    Ok(db.row(sql, &[sandbox, &until])?.flatten())
}

/// The last `count` of those events, newest first.
pub fn latest_of_class(
    db: &Sql,
    sandbox: &SandboxId,
    class: &Option<String>,
    until: u64,
    count: u64,
) -> Result<Vec<Event>> {
    let sql = "SELECT seq, count, record FROM events
               WHERE sandbox = $1 AND seq <= $2 AND total IS NULL AND class IS NOT DISTINCT FROM $3
               ORDER BY seq DESC LIMIT $4";
    Ok(db.rows(sql, &[sandbox, &until, class, &count])?.into_iter().map(decode).collect())
}

/// The totals of a class, each with its key.
pub fn totals(
    db: &Sql,
    sandbox: &SandboxId,
    class: &Option<String>,
) -> Result<Vec<(String, Event)>> {
    let sql = "SELECT total, seq, count, record FROM events
               WHERE sandbox = $1 AND total IS NOT NULL AND class IS NOT DISTINCT FROM $2";
    let total = |(key, seq, count, record)| (key, decode((seq, count, record)));
    Ok(db.rows(sql, &[sandbox, class])?.into_iter().map(total).collect())
}

/// Puts a total in the place of the event that has its `seq`.
pub fn put_total(db: &Sql, sandbox: &SandboxId, key: &str, total: &Event) -> Result<()> {
    let Event { seq, command_id, tool_call_id, count, .. } = total;
    let sql = "UPDATE events
               SET total = $1, command_id = $2, tool_call_id = $3, count = $4, record = $5
               WHERE sandbox = $6 AND seq = $7";
    db.execute(sql, &[&key, command_id, tool_call_id, count, &encode(total)?, sandbox, seq])
        .map(drop)
}

pub fn remove(db: &Sql, sandbox: &SandboxId, seq: u64) -> Result<()> {
    db.execute("DELETE FROM events WHERE sandbox = $1 AND seq = $2", &[sandbox, &seq]).map(drop)
}

pub fn list(db: &Sql, sandbox: &SandboxId, filter: &TraceFilter) -> Result<Page<Event>> {
    let (after, limit) = filter.window()?;
    let sql = match (filter.verdict, &filter.command_id) {
        (Some(Verdict::Deny), Some(_)) => DENIALS,
        _ => {
            "SELECT seq, count, record FROM events
             WHERE sandbox = $1 AND seq > $2 AND (verdict = $3 OR $3 IS NULL)
               AND (command_id = $4 OR $4 IS NULL) AND (tool_call_id = $5 OR $5 IS NULL)
             ORDER BY seq"
        }
    };
    let (verdict, TraceFilter { command_id, tool_call_id, .. }) =
        (filter.verdict.map(word), filter);
    let event = |(seq, count, text): (u64, u64, String)| {
        Ok(Some((seq, decode((seq, count, Json(serde_json::from_str(&text)?))), text.len())))
    };
    db.page(sql, &[sandbox, &after, &verdict, command_id, tool_call_id], limit, event)
}

/// Each command's result asks for its denials, which must not cost a scan of the whole trace. The
/// inner query needs only the index `denials`.
const DENIALS: &str = "
    SELECT seq, count, record FROM events
    WHERE sandbox = $1 AND verdict = $3 AND (tool_call_id = $5 OR $5 IS NULL) AND seq IN (
        SELECT seq FROM events WHERE sandbox = $1 AND command_id = $4 AND verdict = 'deny')
      AND seq + 0 > $2
    ORDER BY seq";

fn word(verdict: Verdict) -> &'static str {
    if verdict == Verdict::Deny { "deny" } else { "allow" }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::log::tests::database;

    #[tokio::test]
    async fn a_commands_denials_are_found_through_their_index() {
        let (database, id, _root) = database();
        let plan = |db: &Sql| {
            let sql = format!("EXPLAIN QUERY PLAN {DENIALS}");
            db.rows::<(u64, u64, u64, String)>(&sql, &[&id, &0, &"deny", &"cmd", &None::<u64>])
        };
        let steps: Vec<_> = database.blocking().read(plan).unwrap();
        let steps: Vec<_> = steps.into_iter().map(|step| step.3).collect();
        let has = |text| steps.iter().any(|step| step.contains(text));
        assert!(has("INDEX denials") && has("(sandbox=? AND seq=?)"), "{steps:?}");
    }
}
