//! The `build_cache` table: each owner's steps and cache mounts, which pin their layers.

use std::time::Duration;

use caisson_model::{Owner, Result, Time};
use caisson_sql::{Json, Sql};

use crate::records::CachedDisk;
use crate::{keys, pins};

/// The most entries of one owner, however small they are.
const MAX_ENTRIES: usize = 10_000;
/// For how long after its last use an upload counts as waiting for its build.
const UPLOAD_WAIT: Duration = Duration::from_secs(3600);
/// Starts the name of each entry's pins.
pub(crate) const HOLDER: &str = "cache/";

/// Counts it as used. An entry that cannot be read counts as missing.
pub fn take(db: &Sql, owner: &Owner, key: &str) -> Result<Option<CachedDisk>> {
    let sql = "UPDATE build_cache SET used_ms = $3 WHERE owner = $1 AND key = $2 RETURNING record";
    let found: Option<Result<Json<_>>> = db.row(sql, &[owner, &key, &Time::now().unix_ms()])?;
    Ok(found.and_then(Result::ok).map(|Json(entry)| entry))
}

/// Adds an entry whose own layers take `bytes`, in place of any with that key.
pub fn put(db: &Sql, owner: &Owner, key: &str, entry: &CachedDisk, bytes: u64) -> Result<()> {
    keys::check_live(db, owner)?;
    lock(db, owner)?;
    let sql = "INSERT INTO build_cache VALUES ($1, $2, $3, $4, $5) ON CONFLICT (owner, key)
               DO UPDATE SET bytes = $3, used_ms = $4, record = $5";
    let (now, text) = (Time::now().unix_ms(), serde_json::to_string(entry)?);
    db.execute(sql, &[owner, &key, &bytes, &now, &text])?;
    pins::set(db, &holder(owner, key), entry.chains.layers())
}

/// Keeps the entries that were used last, as far as they fit in `limit` bytes. With 0, none stays.
pub fn trim(db: &Sql, owner: &Owner, limit: u64) -> Result<()> {
    lock(db, owner)?;
    let sql = "SELECT key, bytes FROM build_cache WHERE owner = $1 ORDER BY used_ms DESC";
    let (entries, mut total): (Vec<(String, u64)>, u64) = (db.rows(sql, &[owner])?, 0);
    for (count, (key, bytes)) in entries.iter().enumerate() {
        total += (*bytes).max(1);
        if total > limit || count >= MAX_ENTRIES {
            remove(db, owner, key)?;
        }
    }
    Ok(())
}

/// The entries of `owner`, or of everyone, that were not used after `time`, and wait for no build.
pub fn unused_since(db: &Sql, owner: Option<&Owner>, time: Time) -> Result<Vec<(Owner, String)>> {
    let sql = "SELECT owner, key, used_ms, record FROM build_cache
               WHERE owner = coalesce($1, owner) AND used_ms <= $2";
    let unused = |(owner, key, used_ms, record): (_, _, u64, Result<Json<CachedDisk>>)| {
        let is_recent = Time::now().since(Time::from_unix_ms(used_ms)) < UPLOAD_WAIT;
        let waits = is_recent && record.is_ok_and(|Json(entry)| entry.is_upload);
        (!waits).then_some((owner, key))
    };
    Ok(db.rows(sql, &[&owner, &time.unix_ms()])?.into_iter().filter_map(unused).collect())
}

/// Says whether it was there.
pub fn remove(db: &Sql, owner: &Owner, key: &str) -> Result<bool> {
    lock(db, owner)?;
    let removed =
        db.execute("DELETE FROM build_cache WHERE owner = $1 AND key = $2", &[owner, &key])?;
    pins::clear(db, &holder(owner, key)).map(|()| removed > 0)
}

pub fn lock(db: &Sql, owner: &Owner) -> Result<()> {
    db.lock(&format!("cache/{owner}"))
}

pub fn holder(owner: &Owner, key: &str) -> String {
    format!("{HOLDER}{owner}/{key}")
}
