//! Secrets, sandboxes' variables, and the seeds of E2B's tokens. They have a database of their own,
//! so that the one with the trace can be handed out.

use std::path::PathBuf;

use caisson_policy::HostPattern;
use rusqlite::{Connection, params};
use serde::{Deserialize, Serialize};

use super::records::Variables;
use super::{column, execute, records};
use crate::error::Result;

/// No write-ahead log, and freed pages are zeroed: a replaced value leaves no copy in the folder.
pub(crate) const PRAGMAS: &str = "PRAGMA secure_delete = ON";
pub(crate) const MIGRATIONS: &[&str] = &[
    "CREATE TABLE secrets (
    owner TEXT NOT NULL, name TEXT NOT NULL, record TEXT NOT NULL, PRIMARY KEY (owner, name))",
    "CREATE TABLE variables (id TEXT PRIMARY KEY, record TEXT NOT NULL);
     CREATE TABLE seeds (
        sandbox TEXT NOT NULL, key TEXT NOT NULL, seed TEXT NOT NULL, PRIMARY KEY (sandbox, key))",
];

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct SecretRecord {
    pub name: String,
    pub hosts: Vec<HostPattern>,
    pub source: Source,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Source {
    Value(String),
    File(PathBuf),
    Env(String),
}

pub(crate) fn put(db: &Connection, owner: &str, record: &SecretRecord) -> Result<()> {
    let values = params![owner, record.name, serde_json::to_string(record)?];
    execute(db, "INSERT OR REPLACE INTO secrets VALUES (?, ?, ?)", values).map(drop)
}

pub(crate) fn get(db: &Connection, owner: &str, name: &str) -> Result<Option<SecretRecord>> {
    Ok(records(db, "SELECT record FROM secrets WHERE owner = ? AND name = ?", [owner, name])?.pop())
}

pub(crate) fn list(db: &Connection, owner: &str) -> Result<Vec<SecretRecord>> {
    records(db, "SELECT record FROM secrets WHERE owner = ? ORDER BY name", [owner])
}

pub(crate) fn remove(db: &Connection, owner: &str, name: &str) -> Result<bool> {
    Ok(execute(db, "DELETE FROM secrets WHERE owner = ? AND name = ?", [owner, name])? > 0)
}

/// Everyone who has a secret.
pub(crate) fn owners(db: &Connection) -> Result<Vec<String>> {
    column(db, "SELECT DISTINCT owner FROM secrets", [])
}

pub(crate) fn remove_all(db: &Connection, owner: &str) -> Result<()> {
    execute(db, "DELETE FROM secrets WHERE owner = ?", [owner]).map(drop)
}

/// A number that changes when another process commits.
pub(crate) fn data_version(db: &Connection) -> Result<i64> {
    Ok(db.query_row("PRAGMA data_version", [], |row| row.get(0))?)
}

pub(crate) fn put_variables(db: &Connection, id: &str, env: &Variables) -> Result<()> {
    let values = params![id, serde_json::to_string(env)?];
    execute(db, "INSERT OR REPLACE INTO variables VALUES (?, ?)", values).map(drop)
}

pub(crate) fn variables(db: &Connection, id: &str) -> Result<Option<Variables>> {
    Ok(records(db, "SELECT record FROM variables WHERE id = ?", [id])?.pop())
}

pub(crate) fn variable_ids(db: &Connection) -> Result<Vec<String>> {
    column(db, "SELECT id FROM variables", [])
}

pub(crate) fn remove_variables(db: &Connection, id: &str) -> Result<()> {
    execute(db, "DELETE FROM variables WHERE id = ?", [id]).map(drop)
}

/// Stores the seed for the API key with this digest, unless it has one.
pub(crate) fn add_seed(db: &Connection, sandbox: &str, key: &str, seed: &str) -> Result<()> {
    execute(db, "INSERT OR IGNORE INTO seeds VALUES (?, ?, ?)", [sandbox, key, seed]).map(drop)
}

/// Each API key's digest, and its seed.
pub(crate) fn seeds(db: &Connection, sandbox: &str) -> Result<Vec<(String, String)>> {
    records(db, "SELECT json_array(key, seed) FROM seeds WHERE sandbox = ?", [sandbox])
}

/// The sandboxes that have seeds.
pub(crate) fn seeded(db: &Connection) -> Result<Vec<String>> {
    column(db, "SELECT DISTINCT sandbox FROM seeds", [])
}

pub(crate) fn remove_seeds(db: &Connection, sandbox: &str) -> Result<()> {
    execute(db, "DELETE FROM seeds WHERE sandbox = ?", [sandbox]).map(drop)
}
