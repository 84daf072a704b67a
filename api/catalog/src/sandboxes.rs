//! The `sandboxes` table. A deleted sandbox keeps its row for as long as its trace is kept.

use caisson_model::{
    Error, ListFilter, Owner, Page, Result, SandboxId, SandboxInfo, SandboxState, Spent, Time,
    VariablesId,
};
use caisson_sql::{Json, Sql};

use crate::records::{SandboxFields, SandboxRecord};
use crate::{accounts, pins, volumes};

const COLUMNS: &str = "seq, id, owner, name, variables, record";

/// A sandbox's row. Its own columns can be read even if its record cannot.
#[derive(Debug)]
pub struct Row {
    /// Its place in a list.
    pub seq: u64,
    pub id: SandboxId,
    pub owner: Owner,
    pub name: Option<String>,
    pub variables: Option<VariablesId>,
    pub record: Result<SandboxRecord>,
}

/// Who may write a sandbox's row.
#[derive(Debug, Clone, PartialEq)]
pub struct Holder {
    /// The daemon, an embedding process, or a fleet's host by its id.
    pub runtime: String,
    /// Rises each time that a host takes the sandbox.
    pub epoch: u64,
}

/// Adds the record, pins the layers that it names, and gives its place in a list.
pub fn add(db: &Sql, runtime: &str, record: &SandboxRecord) -> Result<u64> {
    let sql = "INSERT INTO sandboxes (seq, id, owner, runtime, variables, record)
               VALUES ($1, $2, $3, $4, $5, '')";
    let seq = db.next_seq("sandboxes")?;
    db.execute(sql, &[&seq, &record.info.id, &record.owner, &runtime, &record.variables])?;
    volumes::attach(db, record)?;
    update(db, record, &Holder { runtime: runtime.into(), epoch: 0 }).map(|()| seq)
}

/// Replaces the record and its pins, and commits its volumes, unless the sandbox has moved or is
/// deleted.
pub fn update(db: &Sql, record: &SandboxRecord, Holder { runtime, epoch }: &Holder) -> Result<()> {
    let SandboxFields { id, name, size, .. } = &record.info;
    let sql =
        "UPDATE sandboxes SET name = NULL, memory_mib = $2, retention_seconds = $3, record = $4
               WHERE id = $1 AND runtime = $5 AND epoch = $6 AND deleted_ms IS NULL";
    let (memory_mib, text) = (u64::from(size.memory_mib), serde_json::to_string(record)?);
    if db.execute(sql, &[id, &memory_mib, &record.retention_seconds, &text, runtime, epoch])? == 0 {
        return Err(Error::moved());
    }
    if let Some(name) = name {
        db.execute_named("UPDATE sandboxes SET name = $2 WHERE id = $1", &[id, name], name)?;
    }
    accounts::hold(db, id, &record.accounts)?;
    volumes::commit(db, record)?;
    pins::set(db, id, record.layers())
}

/// Fails if the sandbox has moved, and keeps it from moving until the transaction ends.
pub fn fence(db: &Sql, id: &SandboxId, Holder { runtime, epoch }: &Holder) -> Result<()> {
    let sql = "UPDATE sandboxes SET epoch = $3 WHERE id = $1 AND runtime = $2 AND epoch = $3";
    if db.execute(sql, &[id, runtime, epoch])? == 0 { Err(Error::moved()) } else { Ok(()) }
}

pub fn row(db: &Sql, id: &SandboxId) -> Result<Option<Row>> {
    Ok(db.row(&format!("SELECT {COLUMNS} FROM sandboxes WHERE id = $1"), &[id])?.map(into_row))
}

pub fn live_row(db: &Sql, id: &SandboxId) -> Result<Option<Row>> {
    let sql = format!("SELECT {COLUMNS} FROM sandboxes WHERE id = $1 AND deleted_ms IS NULL");
    Ok(db.row(&sql, &[id])?.map(into_row))
}

/// The next `limit` live sandboxes of `owner`, or of everyone.
pub fn list(db: &Sql, owner: Option<&Owner>, after: u64, limit: u64) -> Result<Vec<Row>> {
    let whose = if owner.is_some() { "owner = $1" } else { "CAST($1 AS TEXT) IS NULL" };
    let sql = format!(
        "SELECT {COLUMNS} FROM sandboxes WHERE {whose} AND deleted_ms IS NULL AND seq > $2
         ORDER BY seq LIMIT $3"
    );
    Ok(db.rows(&sql, &[&owner, &after, &limit])?.into_iter().map(into_row).collect())
}

type Columns =
    (u64, SandboxId, Owner, Option<String>, Option<VariablesId>, Result<Json<SandboxRecord>>);

fn into_row((seq, id, owner, name, variables, record): Columns) -> Row {
    Row { seq, id, owner, name, variables, record: record.map(|Json(record)| record) }
}

pub fn get(db: &Sql, id: &SandboxId) -> Result<Option<SandboxRecord>> {
    db.record("SELECT record FROM sandboxes WHERE id = $1", &[id])
}

/// The sandbox with this id, or else `owner`'s with this name: a live one, or the last deleted.
pub fn find(db: &Sql, owner: &Owner, key: &str) -> Result<Option<(SandboxId, Owner)>> {
    if key.starts_with(SandboxId::PREFIX) {
        return db.row("SELECT id, owner FROM sandboxes WHERE id = $1", &[&key]);
    }
    let last = "SELECT id FROM sandboxes WHERE owner = $1 AND name = $2 ORDER BY seq DESC LIMIT 1";
    let id = match named(db, owner, key)? {
        None => db.row(last, &[owner, &key])?,
        live => live,
    };
    Ok(id.map(|id| (id, owner.clone())))
}

/// The live sandbox that has this name.
pub fn named(db: &Sql, owner: &Owner, name: &str) -> Result<Option<SandboxId>> {
    let sql = "SELECT id FROM sandboxes WHERE owner = $1 AND name = $2 AND deleted_ms IS NULL";
    db.row(sql, &[owner, &name])
}

/// The live sandboxes of `runtime`.
pub fn live(db: &Sql, runtime: &str) -> Result<Vec<Row>> {
    let sql = format!("SELECT {COLUMNS} FROM sandboxes WHERE deleted_ms IS NULL AND runtime = $1");
    Ok(db.rows(&sql, &[&runtime])?.into_iter().map(into_row).collect())
}

pub fn is_live(db: &Sql, id: &SandboxId) -> Result<bool> {
    let sql = "SELECT id FROM sandboxes WHERE id = $1 AND deleted_ms IS NULL";
    Ok(db.row::<SandboxId>(sql, &[id])?.is_some())
}

/// Ends the sandbox, and lets go of its layers and its variables.
pub fn mark_deleted(db: &Sql, id: &SandboxId) -> Result<()> {
    let sql = "UPDATE sandboxes
               SET deleted_ms = $1, variables = NULL, due_ms = NULL,
                   purge_ms = $1 + 1000 * retention_seconds
               WHERE id = $2";
    db.execute(sql, &[&Time::now().unix_ms(), id])?;
    pins::clear(db, id)
}

/// Replaces the record of a deleted sandbox, with its last use and why it ended. That pins nothing.
pub fn update_deleted(db: &Sql, record: &SandboxRecord) -> Result<()> {
    let sql = "UPDATE sandboxes SET record = $2 WHERE id = $1 AND deleted_ms IS NOT NULL";
    db.execute(sql, &[&record.info.id, &serde_json::to_string(record)?]).map(drop)
}

/// A page of the deleted sandboxes of `owner`, or of everyone. One that cannot be read is left out.
pub fn list_deleted(
    db: &Sql,
    owner: Option<&Owner>,
    filter: &ListFilter,
) -> Result<Page<SandboxInfo>> {
    let (after, limit) = filter.window()?;
    let sql = "SELECT seq, deleted_ms, record FROM sandboxes
               WHERE owner = coalesce($1, owner) AND deleted_ms IS NOT NULL AND seq > $2 ORDER BY seq";
    db.page(sql, &[&owner, &after], limit, |(seq, deleted_ms, text): (u64, u64, String)| {
        let record = serde_json::from_str::<SandboxRecord>(&text).ok();
        let describe = |record: SandboxRecord| SandboxInfo {
            state: SandboxState::Deleted,
            host: None,
            expires_at: None,
            deleted_at: Some(Time::from_unix_ms(deleted_ms)),
            ..record.describe(Spent {
                requests: record.usage.requests,
                bytes_out: record.usage.bytes_out,
            })
        };
        let listed = record.filter(|record| filter.admits(&record.info.labels));
        Ok(listed.map(|record| (seq, describe(record), text.len())))
    })
}

/// Whether the record of one of `owner`'s live sandboxes holds this text, and whether a deleted one's
/// does. The text must have no `%`.
pub fn mention(db: &Sql, owner: &Owner, text: &str) -> Result<(bool, bool)> {
    let sql =
        "SELECT count(*), count(deleted_ms) FROM sandboxes WHERE owner = $1 AND record LIKE $2";
    let (all, deleted): (u64, u64) = db.row(sql, &[owner, &format!("%{text}%")])?.unwrap_or((0, 0));
    Ok((all > deleted, deleted > 0))
}

/// Gives this retention to the deleted sandboxes that stored none, as version 1's did not, unless
/// they were `other_runtime`'s.
pub fn set_missing_retention(db: &Sql, seconds: u64, other_runtime: Option<&str>) -> Result<()> {
    let sql = "UPDATE sandboxes SET purge_ms = deleted_ms + $1
               WHERE deleted_ms IS NOT NULL AND purge_ms IS NULL AND runtime IS DISTINCT FROM $2";
    db.execute(sql, &[&(seconds * 1000), &other_runtime]).map(drop)
}

/// Those that are live, and those whose trace is still kept.
pub fn ids(db: &Sql) -> Result<Vec<SandboxId>> {
    db.rows("SELECT id FROM sandboxes", &[])
}

/// Those that had been deleted at `time`, and whose trace is still kept.
pub fn deleted_by(db: &Sql, time: Time) -> Result<Vec<(SandboxId, Owner)>> {
    let sql = "SELECT id, owner FROM sandboxes WHERE deleted_ms <= $1 ORDER BY seq";
    db.rows(sql, &[&time.unix_ms()])
}

/// Makes a deleted sandbox due for its purge.
pub fn end_retention(db: &Sql, id: &SandboxId) -> Result<()> {
    db.execute("UPDATE sandboxes SET purge_ms = 0 WHERE id = $1", &[id]).map(drop)
}

/// Some of the deleted sandboxes whose retention had passed at `now`.
pub fn past_retention(db: &Sql, now: Time) -> Result<Vec<SandboxId>> {
    let sql = "SELECT id FROM sandboxes WHERE deleted_ms IS NOT NULL AND purge_ms < $1 LIMIT 256";
    db.rows(sql, &[&now.unix_ms()])
}

/// Removes the row, with its commands and its trace.
pub fn purge(db: &Sql, id: &SandboxId) -> Result<()> {
    db.execute("DELETE FROM sandboxes WHERE id = $1", &[id])?;
    accounts::release(db, id)
}
