//! The data folder's records, in SQLite. Several processes may have it open at once.
//!
//! Each submodule holds the queries of one table, as functions of a connection, so that a caller
//! can join several in one transaction.

pub(crate) mod accounts;
pub(crate) mod commands;
mod databases;
pub(crate) mod events;
pub(crate) mod images;
pub(crate) mod keys;
pub(crate) mod pins;
pub(crate) mod records;
pub(crate) mod replies;
pub(crate) mod sandboxes;
pub(crate) mod secrets;
pub(crate) mod snapshots;
mod upgrade;

use std::fs::File;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

pub(crate) use databases::Databases;
use parking_lot::Mutex;
use rusqlite::{Connection, Params, TransactionBehavior};
use serde::de::DeserializeOwned;

use crate::error::{Code, Error, Result};

/// The steps that bring the main database from nothing to the current version. Only append.
pub(crate) const MIGRATIONS: &[&str] =
    &[include_str!("schema.sql"), concat!(include_str!("trace.sql"), include_str!("schema_2.sql"))];

/// How long a process waits for another's transaction.
const BUSY_TIMEOUT: Duration = Duration::from_secs(60);

/// A page ends early once its records are this large.
const MAX_PAGE_BYTES: usize = 4 << 20;

/// One database file.
#[derive(Debug)]
pub(crate) struct Store(Mutex<Connection>);

impl Store {
    /// Opens or makes the file, readable by this user only, and applies the missing `migrations`.
    pub fn open(path: &Path, pragmas: &str, migrations: &[&str]) -> Result<Self> {
        // Closing any descriptor of a file drops SQLite's locks on it, so never open one that exists.
        let _ = File::options().write(true).create_new(true).mode(0o600).open(path);
        let db = Connection::open(path)?;
        db.busy_timeout(BUSY_TIMEOUT)?;
        db.set_prepared_statement_cache_capacity(64);
        db.execute_batch(pragmas)?;
        let store = Self(Mutex::new(db));
        store.write(|db| {
            let version = version(db)?;
            let missing = migrations.get(version..).ok_or_else(|| {
                let message = format!(
                    "{} has version {version}, and this release reads up to {}; upgrade caisson",
                    path.display(),
                    migrations.len()
                );
                Error::new(Code::Corrupt, message)
            })?;
            for (step, version) in missing.iter().zip(version + 1..) {
                db.execute_batch(&format!("{step}; PRAGMA user_version = {version}"))?;
            }
            Ok(())
        })?;
        Ok(store)
    }

    pub fn read<T>(&self, work: impl FnOnce(&Connection) -> Result<T>) -> Result<T> {
        work(&self.0.lock())
    }

    /// One transaction, which survives a loss of power, and so do all earlier ones.
    pub fn write<T>(&self, work: impl FnOnce(&Connection) -> Result<T>) -> Result<T> {
        transact(&mut self.0.lock(), "PRAGMA synchronous = EXTRA", work)
    }

    /// One transaction, which survives the death of this process. A loss of power may undo it until
    /// the next [`Store::write`], so no answer and no removal of a file may rest on it.
    pub fn write_lazily<T>(&self, work: impl FnOnce(&Connection) -> Result<T>) -> Result<T> {
        transact(&mut self.0.lock(), "PRAGMA synchronous = NORMAL", work)
    }
}

fn transact<T>(
    db: &mut Connection,
    syncing: &str,
    work: impl FnOnce(&Connection) -> Result<T>,
) -> Result<T> {
    db.execute_batch(syncing)?;
    let transaction = db.transaction_with_behavior(TransactionBehavior::Immediate)?;
    let value = work(&transaction)?;
    transaction.commit()?;
    Ok(value)
}

fn version(db: &Connection) -> Result<usize> {
    Ok(db.query_row("PRAGMA user_version", [], |row| row.get(0))?)
}

fn execute(db: &Connection, sql: &str, params: impl Params) -> Result<usize> {
    Ok(db.prepare_cached(sql)?.execute(params)?)
}

/// Runs a statement that breaks a constraint only if `name` is in use.
fn execute_named(db: &Connection, sql: &str, params: impl Params, name: &str) -> Result<()> {
    match db.prepare_cached(sql)?.execute(params) {
        Err(error) if is_violation(&error) => Err(name_taken(name)),
        other => Ok(other.map(drop)?),
    }
}

pub(crate) fn name_taken(name: &str) -> Error {
    Error::new(Code::Conflict, format!("the name {name:?} is in use; choose another"))
}

fn is_violation(error: &rusqlite::Error) -> bool {
    error.sqlite_error_code() == Some(rusqlite::ErrorCode::ConstraintViolation)
}

/// The `seq` of a new row: the time in microseconds. A list's cursor is a `seq`, and a counter
/// would tell how many rows other owners have made.
fn next_seq(db: &Connection, table: &str) -> Result<u64> {
    let last: Option<u64> =
        column(db, &format!("SELECT max(seq) FROM {table}"), [])?.pop().flatten();
    let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_micros();
    Ok(u64::try_from(now).unwrap_or(0).max(last.unwrap_or(0) + 1))
}

/// The first column of each row.
fn column<T: rusqlite::types::FromSql>(
    db: &Connection,
    sql: &str,
    params: impl Params,
) -> Result<Vec<T>> {
    let mut statement = db.prepare_cached(sql)?;
    Ok(statement.query_map(params, |row| row.get(0))?.collect::<Result<_, _>>()?)
}

/// The JSON record in the first column of each row.
fn records<T: DeserializeOwned>(db: &Connection, sql: &str, params: impl Params) -> Result<Vec<T>> {
    let texts: Vec<String> = column(db, sql, params)?;
    texts.iter().map(|text| Ok(serde_json::from_str(text)?)).collect()
}

/// The first `limit + 1` rows of `(seq, record)` that `keep` turns into an item.
fn page<R: DeserializeOwned, T>(
    db: &Connection,
    sql: &str,
    params: impl Params,
    mut limit: usize,
    keep: impl Fn(R) -> Option<T>,
) -> Result<crate::Page<T>> {
    let mut statement = db.prepare_cached(sql)?;
    let mut rows = statement.query(params)?;
    let (mut items, mut bytes) = (Vec::new(), 0);
    while items.len() <= limit
        && let Some(row) = rows.next()?
    {
        let seq = row.get(0)?;
        let text: String = row.get(1)?;
        let Some(item) = keep(serde_json::from_str(&text)?) else { continue };
        items.push((seq, item));
        bytes += text.len();
        if bytes > MAX_PAGE_BYTES {
            limit = limit.min(items.len());
        }
    }
    Ok(crate::Page::cut(items, limit))
}
