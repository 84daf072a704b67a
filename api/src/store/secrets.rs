//! Secrets. They have a database of their own, so that the one with the trace can be handed out.

use std::path::PathBuf;

use caisson_policy::HostPattern;
use rusqlite::{Connection, params};
use serde::{Deserialize, Serialize};

use super::{execute, records};
use crate::error::Result;

/// No write-ahead log, and freed pages are zeroed: a replaced value leaves no copy in the folder.
pub(crate) const PRAGMAS: &str = "PRAGMA secure_delete = ON";
pub(crate) const MIGRATIONS: &[&str] = &["CREATE TABLE secrets (
    owner TEXT NOT NULL, name TEXT NOT NULL, record TEXT NOT NULL, PRIMARY KEY (owner, name))"];

#[derive(PartialEq, Serialize, Deserialize)]
pub(crate) struct SecretRecord {
    pub name: String,
    pub hosts: Vec<HostPattern>,
    pub source: Source,
}

#[derive(PartialEq, Serialize, Deserialize)]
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
