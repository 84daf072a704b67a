//! The `snapshots` table.

use caisson_model::{ListFilter, Owner, Page, Result, SnapshotId, SnapshotInfo, Time, VariablesId};
use caisson_sql::{Json, Sql};

use crate::keys::{self, QuotaDelta};
use crate::records::{SnapshotFields, SnapshotRecord};
use crate::{accounts, pins};

/// Adds the snapshot, with what its accounts have spent by now as its `ledger`.
pub fn add(db: &Sql, record: &SnapshotRecord) -> Result<()> {
    keys::check_quota(db, &record.owner, QuotaDelta::SNAPSHOT)?;
    let SnapshotFields { id, name, .. } = &record.info;
    let sql = "INSERT INTO snapshots (seq, id, owner, name, variables, record)
               VALUES ($1, $2, $3, $4, $5, $6)";
    // Held first, so that no account goes between the reading and the commit.
    accounts::hold(db, id, &record.accounts)?;
    let ledger = accounts::ledger(db, &record.accounts)?;
    let text = serde_json::to_string(&SnapshotRecord { ledger, ..record.clone() })?;
    let (seq, shown) = (db.next_seq("snapshots")?, name.as_deref().unwrap_or(id));
    db.execute_named(sql, &[&seq, id, &record.owner, name, &record.variables, &text], shown)?;
    set_expiry(db, &record.info)?;
    let origin = record.origin.iter().flat_map(|(origin, _)| origin.layers());
    pins::set(db, id, record.chains.layers().chain(origin))
}

/// Changes the name or the expiry of a snapshot, if it still exists, and gives its record.
pub fn update(
    db: &Sql,
    id: &SnapshotId,
    change: impl FnOnce(&mut SnapshotFields),
) -> Result<Option<SnapshotRecord>> {
    let sql = "UPDATE snapshots SET name = NULL WHERE id = $1 RETURNING record";
    let Some(mut record) = db.record::<SnapshotRecord>(sql, &[id])? else { return Ok(None) };
    change(&mut record.info);
    let (name, text) = (&record.info.name, serde_json::to_string(&record)?);
    let sql = "UPDATE snapshots SET name = $2, record = $3 WHERE id = $1";
    db.execute_named(sql, &[id, name, &text], name.as_deref().unwrap_or(id))?;
    set_expiry(db, &record.info).map(|()| Some(record))
}

fn set_expiry(db: &Sql, SnapshotFields { id, expires_at, .. }: &SnapshotFields) -> Result<()> {
    let sql = "UPDATE snapshots SET expires_ms = $2 WHERE id = $1";
    db.execute(sql, &[id, &expires_at.map(Time::unix_ms)]).map(drop)
}

/// Whether the TTL of any snapshot had passed at `now`.
pub fn any_expired(db: &Sql, now: Time) -> Result<bool> {
    let sql = "SELECT id FROM snapshots WHERE expires_ms <= $1 LIMIT 1";
    Ok(db.row::<SnapshotId>(sql, &[&now.unix_ms()])?.is_some())
}

/// Removes some of those, and gives the variables that each named. One statement decides, so a renewal
/// comes wholly before or after.
pub fn remove_expired(db: &Sql, now: Time) -> Result<Vec<Option<VariablesId>>> {
    let sql = "DELETE FROM snapshots WHERE expires_ms <= $1 AND id IN (
                   SELECT id FROM snapshots WHERE expires_ms <= $1 LIMIT 256)
               RETURNING id, variables";
    let removed: Vec<(SnapshotId, Option<VariablesId>)> = db.rows(sql, &[&now.unix_ms()])?;
    removed.into_iter().map(|(id, variables)| remove(db, &id).map(|()| variables)).collect()
}

/// Those that have neither a name nor a TTL, oldest first. One that cannot be read is left out.
pub fn unnamed(db: &Sql) -> Result<Vec<SnapshotRecord>> {
    let sql = "SELECT record FROM snapshots WHERE name IS NULL AND expires_ms IS NULL ORDER BY seq";
    let rows: Vec<Result<Json<_>>> = db.rows(sql, &[])?;
    Ok(rows.into_iter().flatten().map(|Json(record)| record).collect())
}

/// Removes one of those, unless it has got a name, a TTL or a live sandbox meanwhile, and gives the
/// variables that it named. One statement decides.
pub fn remove_if_unused(db: &Sql, id: &SnapshotId) -> Result<Option<Option<VariablesId>>> {
    let sql = "DELETE FROM snapshots WHERE id = $1 AND name IS NULL AND expires_ms IS NULL
               AND NOT EXISTS (
                   SELECT 1 FROM sandboxes WHERE deleted_ms IS NULL AND sandboxes.record LIKE $2)
               RETURNING variables";
    let removed = db.row(sql, &[id, &format!(r#"%"snapshot":"{id}"%"#)])?;
    removed.map(|variables| remove(db, id).map(|()| variables)).transpose()
}

/// The snapshot with this id, or `owner`'s with this name.
pub fn find(db: &Sql, owner: &Owner, key: &str) -> Result<Option<SnapshotRecord>> {
    let sql = "SELECT record FROM snapshots WHERE id = $2 OR (owner = $1 AND name = $2)";
    db.record(sql, &[owner, &key])
}

/// A page of `owner`'s snapshots, or of everyone's. One that cannot be read is logged and left out.
pub fn list(db: &Sql, owner: Option<&Owner>, filter: &ListFilter) -> Result<Page<SnapshotInfo>> {
    let (after, limit) = filter.window()?;
    let sql = "SELECT seq, id, record FROM snapshots
               WHERE owner = coalesce($1, owner) AND seq > $2 ORDER BY seq";
    db.page(sql, &[&owner, &after], limit, |(seq, id, text): (u64, SnapshotId, String)| {
        let warn = |error: &_| tracing::warn!(snapshot = %id, %error, "a record is unreadable");
        let record = serde_json::from_str::<SnapshotRecord>(&text).inspect_err(warn).ok();
        let listed = record.filter(|record| filter.admits(&record.info.labels));
        Ok(listed.map(|record| (seq, record.info.into(), text.len())))
    })
}

pub fn remove(db: &Sql, id: &SnapshotId) -> Result<()> {
    db.execute("DELETE FROM snapshots WHERE id = $1", &[id])?;
    accounts::release(db, id)?;
    pins::clear(db, id)
}
