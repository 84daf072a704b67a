//! The `builds` table, and `build_logs`. Any host reads a build here, and only its own writes it.

use std::collections::HashSet;
use std::time::Duration;

use caisson_model::{
    BuildId, BuildInfo, BuildState, Code, Error, ListFilter, LogPiece, Owner, Page, Result, Time,
};
use caisson_sql::{Json, Sql};

use crate::keys;
use crate::records::BuildRecord;

/// How often a build's process says that it runs, and how long after that it counts as dead.
pub const HEARTBEAT: Duration = Duration::from_secs(5);
const SILENCE: Duration = Duration::from_secs(60);
/// The values of `decision`.
const OPEN: u64 = 0;
const CANCELLED: u64 = 1;
const COMMITTED: u64 = 2;

/// The record, its heartbeat and its decision.
type Row = (Json<BuildRecord>, u64, u64);

/// Also removes the builds that are past their retention.
pub fn add(db: &Sql, record: &BuildRecord, retention_seconds: u64) -> Result<()> {
    keys::check_live(db, &record.owner)?;
    let (now, purge) = (Time::now().unix_ms(), Time::after_seconds(retention_seconds).unix_ms());
    let silent = now.saturating_sub(SILENCE.as_secs() * 1000);
    db.execute("DELETE FROM builds WHERE purge_ms < $1 AND heartbeat_ms < $2", &[&now, &silent])?;
    let (seq, text) = (db.next_seq("builds")?, serde_json::to_string(record)?);
    let sql = "INSERT INTO builds VALUES ($1, $2, $3, $4, $5, $6, $7)";
    db.execute(sql, &[&seq, &record.id, &record.owner, &OPEN, &now, &purge, &text]).map(drop)
}

/// Stores how it is now, with more of its log.
pub fn update(db: &Sql, record: &BuildRecord, piece: Option<&LogPiece>) -> Result<()> {
    let sql = "UPDATE builds SET heartbeat_ms = $2, record = $3 WHERE id = $1";
    let (id, text) = (&record.id, serde_json::to_string(record)?);
    let is_kept = db.execute(sql, &[id, &Time::now().unix_ms(), &text])? > 0;
    if let Some(LogPiece { seq, time, text }) = piece.filter(|_| is_kept) {
        let sql = "INSERT INTO build_logs VALUES ($1, $2, $3, $4) ON CONFLICT DO NOTHING";
        db.execute(sql, &[id, seq, &time.unix_ms(), text])?;
    }
    Ok(())
}

pub fn get(db: &Sql, id: &str) -> Result<Option<BuildRecord>> {
    let sql = "SELECT record, heartbeat_ms, decision FROM builds WHERE id = $1";
    Ok(db.row(sql, &[&id])?.map(as_of_now))
}

/// A page of `owner`'s builds, or of everyone's.
pub fn list(db: &Sql, owner: Option<&Owner>, filter: &ListFilter) -> Result<Page<BuildInfo>> {
    let (after, limit) = filter.window()?;
    let sql = "SELECT seq, record, heartbeat_ms, decision FROM builds
               WHERE owner = coalesce($1, owner) AND seq > $2 ORDER BY seq";
    let item = |(seq, record, heartbeat, decision): (u64, Json<BuildRecord>, u64, u64)| {
        let info = BuildInfo::from(as_of_now((record, heartbeat, decision)));
        let size = info.error.as_ref().map_or(0, String::len);
        Ok(Some((seq, info, size)))
    };
    db.page(sql, &[&owner, &after], limit, item)
}

/// Those who have a build under way.
pub fn owners_of_running(db: &Sql) -> Result<HashSet<Owner>> {
    let silent = Time::now().unix_ms().saturating_sub(SILENCE.as_secs() * 1000);
    let sql = "SELECT record, heartbeat_ms, decision FROM builds WHERE heartbeat_ms >= $1";
    let builds = db.rows(sql, &[&silent])?.into_iter().map(as_of_now);
    Ok(builds.filter(|build| build.state == BuildState::Running).map(|it| it.owner).collect())
}

pub fn log(db: &Sql, id: &BuildId, filter: &ListFilter) -> Result<Page<LogPiece>> {
    let (after, limit) = filter.window()?;
    let sql =
        "SELECT seq, time_ms, text FROM build_logs WHERE build = $1 AND seq > $2 ORDER BY seq";
    db.page(sql, &[id, &after], limit, |(seq, time, text): (u64, u64, String)| {
        let size = text.len();
        Ok(Some((seq, LogPiece { seq, time: Time::from_unix_ms(time), text }, size)))
    })
}

/// Keeps the build from giving its image the name, unless it has done that.
pub fn cancel(db: &Sql, id: &BuildId) -> Result<()> {
    decide(db, id, CANCELLED).map(drop)
}

/// Belongs in the transaction that stores the build's image.
pub fn commit(db: &Sql, id: &BuildId) -> Result<()> {
    decide(db, id, COMMITTED)?.then_some(()).ok_or_else(cancelled)
}

/// A build whose row has gone with its key is cancelled too.
pub fn is_cancelled(db: &Sql, id: &BuildId) -> Result<bool> {
    let decision: Option<u64> = db.row("SELECT decision FROM builds WHERE id = $1", &[id])?;
    Ok(decision.is_none_or(|decision| decision == CANCELLED))
}

pub fn cancelled() -> Error {
    Error::conflict("the build was cancelled")
}

pub fn remove_all(db: &Sql, owner: &Owner) -> Result<()> {
    db.execute("DELETE FROM builds WHERE owner = $1", &[owner]).map(drop)
}

fn decide(db: &Sql, id: &BuildId, decision: u64) -> Result<bool> {
    let sql = "UPDATE builds SET decision = $2 WHERE id = $1 AND decision = $3";
    Ok(db.execute(sql, &[id, &decision, &OPEN])? > 0)
}

/// Gives a build whose process has died the end that it came to.
fn as_of_now((Json(mut record), heartbeat, decision): Row) -> BuildRecord {
    let last = Time::from_unix_ms(heartbeat);
    if record.state == BuildState::Running && Time::now().since(last) > SILENCE {
        let died = Error::new(Code::Unavailable, "the daemon that ran the build has stopped");
        match decision {
            COMMITTED => record.end(BuildState::Succeeded, None, last),
            CANCELLED => record.end(BuildState::Cancelled, Some(&cancelled()), last),
            _ => record.end(BuildState::Failed, Some(&died), last),
        }
    }
    record
}
