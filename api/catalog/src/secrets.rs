//! Secrets, sandboxes' variables, and the seeds of E2B's tokens. They have a database of their own,
//! so that the one with the trace can be handed out.

use std::path::PathBuf;

use caisson_model::{Owner, Result, SandboxId, VariablesId};
use caisson_policy::HostPattern;
use caisson_sql::Sql;
use serde::{Deserialize, Serialize};

use crate::records::Variables;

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
pub struct SecretRecord {
    pub name: String,
    pub hosts: Vec<HostPattern>,
    pub source: Source,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Source {
    Value(String),
    File(PathBuf),
    Env(String),
}

pub fn put(db: &Sql, owner: &Owner, record: &SecretRecord) -> Result<()> {
    let sql = "INSERT INTO secrets VALUES ($1, $2, $3)
               ON CONFLICT (owner, name) DO UPDATE SET record = excluded.record";
    db.execute(sql, &[owner, &record.name, &serde_json::to_string(record)?]).map(drop)
}

pub fn get(db: &Sql, owner: &Owner, name: &str) -> Result<Option<SecretRecord>> {
    db.record("SELECT record FROM secrets WHERE owner = $1 AND name = $2", &[owner, &name])
}

pub fn list(db: &Sql, owner: &Owner) -> Result<Vec<SecretRecord>> {
    db.records("SELECT record FROM secrets WHERE owner = $1 ORDER BY name", &[owner])
}

pub fn remove(db: &Sql, owner: &Owner, name: &str) -> Result<bool> {
    Ok(db.execute("DELETE FROM secrets WHERE owner = $1 AND name = $2", &[owner, &name])? > 0)
}

/// Everyone who has a secret.
pub(crate) fn owners(db: &Sql) -> Result<Vec<Owner>> {
    db.rows("SELECT DISTINCT owner FROM secrets", &[])
}

pub(crate) fn remove_all(db: &Sql, owner: &Owner) -> Result<()> {
    db.execute("DELETE FROM secrets WHERE owner = $1", &[owner]).map(drop)
}

pub(crate) fn put_variables(db: &Sql, id: &VariablesId, env: &Variables) -> Result<()> {
    let sql = "INSERT INTO variables VALUES ($1, $2)
               ON CONFLICT (id) DO UPDATE SET record = excluded.record";
    db.execute(sql, &[id, &serde_json::to_string(env)?]).map(drop)
}

pub(crate) fn variables(db: &Sql, id: &VariablesId) -> Result<Option<Variables>> {
    db.record("SELECT record FROM variables WHERE id = $1", &[id])
}

pub(crate) fn variable_ids(db: &Sql) -> Result<Vec<VariablesId>> {
    db.rows("SELECT id FROM variables", &[])
}

pub(crate) fn remove_variables(db: &Sql, id: &VariablesId) -> Result<()> {
    db.execute("DELETE FROM variables WHERE id = $1", &[id]).map(drop)
}

/// Stores the seed for the API key with this digest, unless it has one.
pub(crate) fn add_seed(db: &Sql, sandbox: &SandboxId, key: &str, seed: &str) -> Result<()> {
    let sql = "INSERT INTO seeds VALUES ($1, $2, $3) ON CONFLICT DO NOTHING";
    db.execute(sql, &[sandbox, &key, &seed]).map(drop)
}

/// Each API key's digest, and its seed.
pub(crate) fn seeds(db: &Sql, sandbox: &SandboxId) -> Result<Vec<(String, String)>> {
    db.rows("SELECT key, seed FROM seeds WHERE sandbox = $1", &[sandbox])
}

/// The sandboxes that have seeds.
pub(crate) fn seeded(db: &Sql) -> Result<Vec<SandboxId>> {
    db.rows("SELECT DISTINCT sandbox FROM seeds", &[])
}

pub(crate) fn remove_seeds(db: &Sql, sandbox: &SandboxId) -> Result<()> {
    db.execute("DELETE FROM seeds WHERE sandbox = $1", &[sandbox]).map(drop)
}
