//! Secrets, sandboxes' variables, and the seeds of E2B's tokens. On a single host they have a
//! database of their own, so that the one with the trace can be handed out.

use caisson_keyring::Keyring;
use caisson_model::{Owner, Result, SandboxId, VariablesId};
use caisson_sql::Sql;

use crate::records::Variables;
pub use crate::records::{Failure, Renewal, SecretRecord, Source, Token};
use crate::sealed::{SECRETS, SEEDS, VARIABLES};

/// No write-ahead log, and freed pages are zeroed: a replaced value leaves no copy in the folder.
pub(crate) const PRAGMAS: &str = "PRAGMA secure_delete = ON";
pub(crate) const MIGRATIONS: &[&str] = &[
    "CREATE TABLE secrets (
    owner TEXT NOT NULL, name TEXT NOT NULL, record TEXT NOT NULL, PRIMARY KEY (owner, name))",
    "CREATE TABLE variables (id TEXT PRIMARY KEY, record TEXT NOT NULL);
     CREATE TABLE seeds (
        sandbox TEXT NOT NULL, key TEXT NOT NULL, seed TEXT NOT NULL, PRIMARY KEY (sandbox, key))",
    // From this version on, values may be sealed.
    "CREATE TABLE shared_values (name TEXT PRIMARY KEY, value TEXT NOT NULL);
     CREATE TABLE secrets_version (version INTEGER NOT NULL);
     INSERT INTO secrets_version VALUES (0)",
];

pub fn put(db: &Sql, keyring: &Keyring, owner: &Owner, record: &SecretRecord) -> Result<()> {
    let sealed = SECRETS.seal(keyring, &[owner, &record.name], &serde_json::to_string(record)?)?;
    let sql = "INSERT INTO secrets VALUES ($1, $2, $3)
               ON CONFLICT (owner, name) DO UPDATE SET record = excluded.record";
    raise_version(db)?;
    db.execute(sql, &[owner, &record.name, &sealed]).map(drop)
}

/// The outer error is the database's, and the inner one is this secret's alone.
pub fn get(
    db: &Sql,
    keyring: &Keyring,
    owner: &Owner,
    name: &str,
) -> Result<Option<Result<SecretRecord>>> {
    let sql = "SELECT record FROM secrets WHERE owner = $1 AND name = $2";
    let stored = db.row::<String>(sql, &[owner, &name])?;
    Ok(stored.map(|stored| open(keyring, owner, name, &stored)))
}

/// The same in a transaction, which keeps others from changing it. One that goes on to [`put`] must
/// have called [`take_turn`].
pub fn get_locked(
    db: &Sql,
    keyring: &Keyring,
    owner: &Owner,
    name: &str,
) -> Result<Option<Result<SecretRecord>>> {
    if db.is_postgres() {
        let sql = "SELECT name FROM secrets WHERE owner = $1 AND name = $2 FOR UPDATE";
        db.row::<String>(sql, &[owner, &name])?;
    }
    get(db, keyring, owner, name)
}

/// Stores a record from [`get_locked`] in which only `renewal` has changed. The version stays, as no
/// gateway need be told.
pub fn put_renewal(
    db: &Sql,
    keyring: &Keyring,
    owner: &Owner,
    record: &SecretRecord,
) -> Result<()> {
    let sealed = SECRETS.seal(keyring, &[owner, &record.name], &serde_json::to_string(record)?)?;
    let sql = "UPDATE secrets SET record = $3 WHERE owner = $1 AND name = $2";
    db.execute(sql, &[owner, &record.name, &sealed]).map(drop)
}

/// Those that can be read, by name.
pub fn list(db: &Sql, keyring: &Keyring, owner: &Owner) -> Result<Vec<SecretRecord>> {
    let sql = "SELECT name, record FROM secrets WHERE owner = $1";
    let mut rows: Vec<(String, String)> = db.rows(sql, &[owner])?;
    rows.sort();
    Ok(rows.iter().filter_map(|(name, it)| readable(open(keyring, owner, name, it))).collect())
}

/// The owner and the name of each secret whose name starts so. The prefix must have no `%`.
pub fn starting_with(db: &Sql, prefix: &str) -> Result<Vec<(Owner, String)>> {
    db.rows("SELECT owner, name FROM secrets WHERE name LIKE $1", &[&format!("{prefix}%")])
}

pub fn remove(db: &Sql, owner: &Owner, name: &str) -> Result<bool> {
    raise_version(db)?;
    Ok(db.execute("DELETE FROM secrets WHERE owner = $1 AND name = $2", &[owner, &name])? > 0)
}

/// Rises by one in each transaction that calls [`put`] or [`remove`] once.
pub fn version(db: &Sql) -> Result<u64> {
    Ok(db.row("SELECT version FROM secrets_version", &[])?.unwrap_or(0))
}

/// Waits for the transactions that change secrets, as [`put`] would.
pub fn take_turn(db: &Sql) -> Result<()> {
    db.execute("UPDATE secrets_version SET version = version", &[]).map(drop)
}

/// Each writer does this first, so that on PostgreSQL they take turns and cannot deadlock.
fn raise_version(db: &Sql) -> Result<()> {
    db.execute("UPDATE secrets_version SET version = version + 1", &[]).map(drop)
}

fn open(keyring: &Keyring, owner: &Owner, name: &str, stored: &str) -> Result<SecretRecord> {
    Ok(serde_json::from_str(&SECRETS.open(keyring, &[owner, name], stored)?)?)
}

fn readable<T>(opened: Result<T>) -> Option<T> {
    opened.inspect_err(|error| tracing::warn!(%error, "cannot read a stored value")).ok()
}

/// Removes all secrets of a key that is gone.
pub(crate) fn remove_of_key(db: &Sql, key: &str) -> Result<()> {
    raise_version(db)?;
    db.execute("DELETE FROM secrets WHERE owner = $1", &[&key]).map(drop)
}

pub(crate) fn put_variables(
    db: &Sql,
    keyring: &Keyring,
    id: &VariablesId,
    env: &Variables,
) -> Result<()> {
    let sealed = VARIABLES.seal(keyring, &[id], &serde_json::to_string(env)?)?;
    let sql = "INSERT INTO variables VALUES ($1, $2) ON CONFLICT DO NOTHING";
    db.execute(sql, &[id, &sealed]).map(drop)
}

pub(crate) fn variables(
    db: &Sql,
    keyring: &Keyring,
    id: &VariablesId,
) -> Result<Option<Variables>> {
    let stored = db.row::<String>("SELECT record FROM variables WHERE id = $1", &[id])?;
    stored.map(|it| Ok(serde_json::from_str(&VARIABLES.open(keyring, &[id], &it)?)?)).transpose()
}

pub(crate) fn remove_variables(db: &Sql, id: &str) -> Result<()> {
    db.execute("DELETE FROM variables WHERE id = $1", &[&id]).map(drop)
}

/// Stores the seed for the API key with this digest, unless it has one.
pub fn add_seed(
    db: &Sql,
    keyring: &Keyring,
    sandbox: &SandboxId,
    key: &str,
    seed: &str,
) -> Result<()> {
    let sql = "INSERT INTO seeds VALUES ($1, $2, $3) ON CONFLICT DO NOTHING";
    db.execute(sql, &[sandbox, &key, &SEEDS.seal(keyring, &[sandbox, key], seed)?]).map(drop)
}

/// Each API key's digest, and its seed.
pub(crate) fn seeds(
    db: &Sql,
    keyring: &Keyring,
    sandbox: &SandboxId,
) -> Result<Vec<(String, String)>> {
    let rows = db.rows("SELECT key, seed FROM seeds WHERE sandbox = $1", &[sandbox])?;
    let open = |(key, seed): (String, String)| {
        SEEDS.open(keyring, &[sandbox, &key], &seed).map(|seed| (key, seed))
    };
    rows.into_iter().map(open).collect()
}

pub(crate) fn all_seeds(db: &Sql, keyring: &Keyring) -> Result<Vec<(SandboxId, String, String)>> {
    let open = |(sandbox, key, seed): (SandboxId, String, String)| {
        readable(SEEDS.open(keyring, &[&sandbox, &key], &seed)).map(|seed| (sandbox, key, seed))
    };
    Ok(db.rows("SELECT sandbox, key, seed FROM seeds", &[])?.into_iter().filter_map(open).collect())
}

pub(crate) fn has_seeds(db: &Sql, sandbox: &SandboxId) -> Result<bool> {
    Ok(db.row::<String>("SELECT key FROM seeds WHERE sandbox = $1 LIMIT 1", &[sandbox])?.is_some())
}

pub(crate) fn remove_seeds(db: &Sql, sandbox: &str) -> Result<()> {
    db.execute("DELETE FROM seeds WHERE sandbox = $1", &[&sandbox]).map(drop)
}
