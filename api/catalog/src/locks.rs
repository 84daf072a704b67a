//! The `locks` table: work that only one host of a fleet may do at a time.

use caisson_model::Result;
use caisson_sql::Sql;

use crate::hosts;

/// Whether `host` now has the lock. It keeps it until it gives it up, restarts or is lost.
pub fn try_take(db: &Sql, name: &str, host: &str) -> Result<bool> {
    hosts::check_not_lost(db, host)?;
    let sql = "INSERT INTO locks VALUES ($1, $2)
               ON CONFLICT (name) DO UPDATE SET host = $2 WHERE locks.host = $2";
    Ok(db.execute(sql, &[&name, &host])? > 0)
}

pub fn release(db: &Sql, name: &str, host: &str) -> Result<()> {
    db.execute("DELETE FROM locks WHERE name = $1 AND host = $2", &[&name, &host]).map(drop)
}

pub fn release_all(db: &Sql, host: &str) -> Result<()> {
    db.execute("DELETE FROM locks WHERE host = $1", &[&host]).map(drop)
}

pub fn with_prefix(db: &Sql, prefix: &str) -> Result<Vec<(String, String)>> {
    db.rows("SELECT name, host FROM locks WHERE substr(name, 1, length($1)) = $1", &[&prefix])
}
