//! What each owner holds, and what its sandboxes have used. `None` for an owner means everyone.

use caisson_model::{Owner, Result};
use caisson_sql::{Json, Sql};

use crate::records::SandboxRecord;

/// How many sandboxes one query reads, so that it keeps no other waiting for long.
const BATCH: u64 = 500;

/// A sandbox that is live, or whose trace is still kept.
pub struct Counted {
    pub seq: u64,
    pub owner: Owner,
    pub is_live: bool,
    /// What it counts against a quota.
    pub memory_mib: u64,
    pub record: Option<SandboxRecord>,
}

/// The next few after this place.
pub fn sandboxes(db: &Sql, owner: Option<&Owner>, after: u64) -> Result<Vec<Counted>> {
    let sql = "SELECT seq, owner, deleted_ms, memory_mib, record FROM sandboxes
               WHERE owner = coalesce($1, owner) AND seq > $2 ORDER BY seq LIMIT $3";
    type Row = (u64, Owner, Option<u64>, u64, Result<Json<SandboxRecord>>);
    let counted = |(seq, owner, deleted_ms, memory_mib, record): Row| {
        let record = record.ok().map(|Json(record)| record);
        Counted { seq, owner, is_live: deleted_ms.is_none(), memory_mib, record }
    };
    Ok(db.rows(sql, &[&owner, &after, &BATCH])?.into_iter().map(counted).collect())
}

pub fn snapshots(db: &Sql) -> Result<Vec<(Owner, u64)>> {
    db.rows("SELECT owner, count(*) FROM snapshots GROUP BY owner", &[])
}

pub fn images(db: &Sql) -> Result<Vec<(Owner, u64)>> {
    db.rows("SELECT owner, count(*) FROM images GROUP BY owner", &[])
}

/// How many each has, and their sizes together.
pub fn volumes(db: &Sql) -> Result<Vec<(Owner, u64, u64)>> {
    db.rows(
        "SELECT owner, count(*), CAST(sum(size_mib) AS BIGINT) FROM volumes GROUP BY owner",
        &[],
    )
}
