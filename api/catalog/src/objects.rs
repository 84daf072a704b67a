//! The `objects` table: what the bucket holds. A row exists before its object does, and goes after.
//!
//! A row has an `uploader` until a record names it, and a `delete_ms` once none will again.

use caisson_keyring::Keyring;
use caisson_model::{LayerId, Result, Time};
use caisson_sql::Sql;

use crate::lists::list;
use crate::sealed::OBJECTS;

/// Notes that `host` is about to send an object.
pub fn add(
    db: &Sql,
    keyring: &Keyring,
    name: &str,
    key: &str,
    bytes: u64,
    host: &str,
) -> Result<()> {
    let sql = "INSERT INTO objects (name, key, bytes, uploader) VALUES ($1, $2, $3, $4)";
    db.execute(sql, &[&name, &OBJECTS.seal(keyring, &[name], key)?, &bytes, &host]).map(drop)
}

/// Keeps an object that was sent. False if it has been abandoned.
pub fn commit(db: &Sql, name: &str) -> Result<bool> {
    let sql = "UPDATE objects SET uploader = NULL WHERE name = $1 AND delete_ms IS NULL";
    Ok(db.execute(sql, &[&name])? > 0)
}

/// An object's key, and its size before compression.
pub fn get(db: &Sql, keyring: &Keyring, name: &str) -> Result<Option<(String, u64)>> {
    let row =
        db.row::<(String, u64)>("SELECT key, bytes FROM objects WHERE name = $1", &[&name])?;
    row.map(|(key, bytes)| Ok((OBJECTS.open(keyring, &[name], &key)?, bytes))).transpose()
}

/// An object's size before compression.
pub fn bytes(db: &Sql, name: &str) -> Result<Option<u64>> {
    db.row("SELECT bytes FROM objects WHERE name = $1", &[&name])
}

/// The size of each layer's object.
pub fn of_layers(db: &Sql) -> Result<Vec<(LayerId, u64)>> {
    db.rows("SELECT id, objects.bytes FROM layers JOIN objects ON name = object", &[])
}

/// How many objects no record names, as they are on their way in or out, and their size together.
pub fn unnamed(db: &Sql) -> Result<(u64, u64)> {
    let sql = "SELECT count(*), CAST(coalesce(sum(bytes), 0) AS BIGINT) FROM objects
               WHERE uploader IS NOT NULL OR delete_ms IS NOT NULL";
    Ok(db.row(sql, &[])?.unwrap_or_default())
}

/// Whether the bucket should hold any object.
pub fn any(db: &Sql) -> Result<bool> {
    Ok(db.row::<String>("SELECT name FROM objects LIMIT 1", &[])?.is_some())
}

/// Has the object deleted once `at` has come.
pub fn discard(db: &Sql, name: &str, at: Time) -> Result<()> {
    let sql = "UPDATE objects SET uploader = NULL, delete_ms = $2 WHERE name = $1";
    db.execute(sql, &[&name, &at.unix_ms()]).map(drop)
}

/// Discards the uploads of a host that is lost or has restarted.
pub fn abandon(db: &Sql, host: &str, at: Time) -> Result<()> {
    let sql = "UPDATE objects SET uploader = NULL, delete_ms = $2 WHERE uploader = $1";
    db.execute(sql, &[&host, &at.unix_ms()]).map(drop)
}

/// The objects of `host` that are neither committed nor abandoned.
pub fn uploads(db: &Sql, host: &str) -> Result<Vec<String>> {
    db.rows("SELECT name FROM objects WHERE uploader = $1", &[&host])
}

/// Discards one upload, unless it is committed. This waits for a transaction that is doing that.
pub fn abandon_one(db: &Sql, name: &str, at: Time) -> Result<()> {
    let sql = "UPDATE objects SET uploader = NULL, delete_ms = $2
               WHERE name = $1 AND uploader IS NOT NULL";
    db.execute(sql, &[&name, &at.unix_ms()]).map(drop)
}

/// Discards an upload that was never committed, and that may have reached the bucket only after its
/// row was collected.
pub fn discard_uncommitted(db: &Sql, name: &str, at: Time) -> Result<()> {
    let sql = "INSERT INTO objects (name, key, bytes, delete_ms) VALUES ($1, '', 0, $2)
               ON CONFLICT (name) DO UPDATE SET uploader = NULL, delete_ms = excluded.delete_ms";
    db.execute(sql, &[&name, &at.unix_ms()]).map(drop)
}

/// Some of the objects whose time had come at `now`, oldest first.
pub fn due(db: &Sql, now: Time) -> Result<Vec<String>> {
    let sql = "SELECT name FROM objects WHERE delete_ms <= $1 ORDER BY delete_ms LIMIT 512";
    db.rows(sql, &[&now.unix_ms()])
}

/// Removes the rows of deleted objects, but for those put off since they were [`due`] at `now`.
pub fn remove(db: &Sql, names: &[String], now: Time) -> Result<()> {
    if names.is_empty() {
        return Ok(());
    }
    let (now, (marks, mut values)) = (now.unix_ms(), list(names));
    values.push(&now);
    let sql =
        format!("DELETE FROM objects WHERE name IN ({marks}) AND delete_ms <= ${}", values.len());
    db.execute(&sql, &values).map(drop)
}
