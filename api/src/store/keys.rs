//! The `keys` table, and what each key holds against its quota.

use rusqlite::{Connection, params};

use super::{column, execute, execute_named, records};
use crate::error::{Code, Error, Result};
use crate::model::KeyInfo;

/// What an owner is about to add to its holdings.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub(crate) struct More {
    sandboxes: u64,
    memory_mib: u64,
    snapshots: u64,
}

impl More {
    pub const SNAPSHOT: Self = Self { sandboxes: 0, memory_mib: 0, snapshots: 1 };

    pub fn sandboxes(count: usize, each_mib: u32) -> Self {
        let sandboxes = count as u64;
        Self { sandboxes, memory_mib: sandboxes * u64::from(each_mib), snapshots: 0 }
    }

    pub fn memory(mib: u32) -> Self {
        Self { memory_mib: mib.into(), ..Self::default() }
    }
}

pub(crate) fn add(db: &Connection, digest: &str, key: &KeyInfo) -> Result<()> {
    let values = params![key.id, key.name, digest, serde_json::to_string(key)?];
    let name = key.name.as_ref().unwrap_or(&key.id);
    execute_named(db, "INSERT INTO keys VALUES (?, ?, ?, ?)", values, name)
}

pub(crate) fn with_digest(db: &Connection, digest: &str) -> Result<Option<KeyInfo>> {
    Ok(records(db, "SELECT record FROM keys WHERE digest = ?", [digest])?.pop())
}

pub(crate) fn get(db: &Connection, id: &str) -> Result<Option<KeyInfo>> {
    Ok(records(db, "SELECT record FROM keys WHERE id = ?", [id])?.pop())
}

/// The key with this id or name.
pub(crate) fn find(db: &Connection, key: &str) -> Result<Option<KeyInfo>> {
    Ok(records(db, "SELECT record FROM keys WHERE id = ?1 OR name = ?1", [key])?.pop())
}

pub(crate) fn list(db: &Connection) -> Result<Vec<KeyInfo>> {
    records(db, "SELECT record FROM keys ORDER BY rowid", [])
}

pub(crate) fn ids(db: &Connection) -> Result<Vec<String>> {
    column(db, "SELECT id FROM keys", [])
}

pub(crate) fn remove(db: &Connection, id: &str) -> Result<()> {
    execute(db, "DELETE FROM keys WHERE id = ?", [id]).map(drop)
}

/// Refuses to add something for a key that has been revoked since its call began.
pub(crate) fn check_live(db: &Connection, id: Option<&str>) -> Result<()> {
    match id {
        Some(id) if get(db, id)?.is_none() => {
            Err(Error::new(Code::Unauthorized, "the key is revoked"))
        }
        _ => Ok(()),
    }
}

/// Refuses what would take `owner` past its quota. Only a call in the transaction that adds the
/// thing is binding; an earlier one saves the work.
pub(crate) fn check_quota(db: &Connection, owner: &str, more: More) -> Result<()> {
    if more == More::default() {
        return Ok(());
    }
    let Some(KeyInfo { quota, .. }) = get(db, owner)? else { return Ok(()) };
    let live = "sandboxes WHERE owner = ? AND deleted_ms IS NULL";
    let memory = "coalesce(sum(record ->> '$.info.memory_mib'), 0)";
    for (field, limit, more, sum, rows) in [
        ("sandboxes", quota.sandboxes, more.sandboxes, "count(*)", live),
        ("memory_mib", quota.memory_mib, more.memory_mib, memory, live),
        ("snapshots", quota.snapshots, more.snapshots, "count(*)", "snapshots WHERE owner = ?"),
    ] {
        let Some(limit) = limit.filter(|_| more > 0) else { continue };
        let sql = format!("SELECT {sum} FROM {rows}");
        let held: u64 = db.prepare_cached(&sql)?.query_row([owner], |row| row.get(0))?;
        if held + more > limit {
            let message = format!(
                "the key's quota.{field} is {limit}: it holds {held}, and asks for {more} more; \
                 delete some, or ask the operator for a larger quota"
            );
            return Err(Error::new(Code::LimitReached, message));
        }
    }
    Ok(())
}
