//! The `segments` table: the objects from which each sandbox's journal is rebuilt, in order.
//!
//! Whoever changes a sandbox's segments must have locked its row.

use caisson_model::{Result, SandboxId, Time};
use caisson_sql::Sql;

use crate::objects;

pub fn list(db: &Sql, sandbox: &SandboxId) -> Result<Vec<String>> {
    db.rows("SELECT object FROM segments WHERE sandbox = $1 ORDER BY seq", &[sandbox])
}

/// Lists `object` last, and gives the one that was last before.
pub fn append(db: &Sql, sandbox: &SandboxId, object: &str) -> Result<Option<String>> {
    let last = "SELECT seq, object FROM segments WHERE sandbox = $1 ORDER BY seq DESC LIMIT 1";
    let (seq, previous) = db.row::<(u64, String)>(last, &[sandbox])?.unzip();
    let sql = "INSERT INTO segments (sandbox, seq, object) VALUES ($1, $2, $3)";
    db.execute(sql, &[sandbox, &(seq.unwrap_or(0) + 1), &object]).map(|_| previous)
}

/// Their objects go from the bucket at `at`.
pub fn remove_all(db: &Sql, sandbox: &SandboxId, at: Time) -> Result<()> {
    let sql = "DELETE FROM segments WHERE sandbox = $1 RETURNING object";
    let removed: Vec<String> = db.rows(sql, &[sandbox])?;
    removed.iter().try_for_each(|object| objects::discard(db, object, at))
}

/// The size of each sandbox's segments together.
pub fn bytes(db: &Sql) -> Result<Vec<(SandboxId, u64)>> {
    let sql =
        "SELECT sandbox, CAST(sum(bytes) AS BIGINT) FROM segments JOIN objects ON name = object
               GROUP BY sandbox";
    db.rows(sql, &[])
}
