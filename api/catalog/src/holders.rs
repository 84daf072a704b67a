//! Which host of a fleet holds each sandbox. One that has no machine is usually held by none.

use caisson_model::{Error, Result, SandboxId, Time};
use caisson_sql::Sql;

use crate::hosts;
use crate::sandboxes::Holder;

/// Where a sandbox is.
#[derive(Debug, Clone)]
pub struct Location {
    pub holder: Option<Holder>,
    pub is_deleted: bool,
    /// The host that was lost while it held the sandbox, if its trace does not say so yet.
    pub lost_host: Option<String>,
}

pub fn locate(db: &Sql, id: &SandboxId) -> Result<Option<Location>> {
    let sql = "SELECT runtime, epoch, deleted_ms, lost_host FROM sandboxes WHERE id = $1";
    let location = |(runtime, epoch, deleted, lost_host): (String, _, Option<u64>, _)| Location {
        holder: (!runtime.is_empty()).then_some(Holder { runtime, epoch }),
        is_deleted: deleted.is_some(),
        lost_host,
    };
    Ok(db.row(sql, &[id])?.map(location))
}

/// Gives a live sandbox to `host`, unless some host has it, and says where it then is.
pub fn claim(db: &Sql, id: &SandboxId, host: &str) -> Result<Location> {
    hosts::check_not_lost(db, host)?;
    let sql = "UPDATE sandboxes SET runtime = $2, epoch = epoch + 1, due_ms = NULL
               WHERE id = $1 AND runtime = '' AND deleted_ms IS NULL";
    db.execute(sql, &[id, &host])?;
    locate(db, id)?.ok_or_else(|| Error::not_found("sandbox", id))
}

/// Lets go of a sandbox that the transaction has fenced. Some host takes it again when it is `due`.
pub fn release(db: &Sql, id: &SandboxId, due: Option<Time>) -> Result<()> {
    let sql = "UPDATE sandboxes SET runtime = '', due_ms = $2, lost_host = NULL WHERE id = $1";
    db.execute(sql, &[id, &due.map(Time::unix_ms)]).map(drop)
}

/// Notes that the trace of a fenced sandbox tells of its lost host.
pub fn clear_loss(db: &Sql, id: &SandboxId) -> Result<()> {
    db.execute("UPDATE sandboxes SET lost_host = NULL WHERE id = $1", &[id]).map(drop)
}

/// Takes all its sandboxes from a host that is lost. The live ones are due at once.
pub fn release_lost(db: &Sql, host: &str) -> Result<usize> {
    let sql = "UPDATE sandboxes SET runtime = '', lost_host = $2,
                                    due_ms = CASE WHEN deleted_ms IS NULL THEN 0 END
               WHERE runtime = $1 AND runtime <> ''";
    db.execute(sql, &[&host, &hosts::name(host)])
}

/// The sandboxes that `host` holds, with the deleted ones whose journal it has yet to upload.
pub fn held_by(db: &Sql, host: &str) -> Result<Vec<SandboxId>> {
    db.rows("SELECT id FROM sandboxes WHERE runtime = $1 AND runtime <> ''", &[&host])
}

/// How many live sandboxes each host holds.
pub fn counts(db: &Sql) -> Result<Vec<(String, u64)>> {
    let sql = "SELECT runtime, count(*) FROM sandboxes WHERE runtime <> '' AND deleted_ms IS NULL
               GROUP BY runtime";
    db.rows(sql, &[])
}

/// Some of the sandboxes that are due. They are not due again until `retry`, so the hosts that ask
/// share them out, and one that no host can take does not hold up the rest.
pub fn take_due(db: &Sql, now: Time, retry: Time) -> Result<Vec<SandboxId>> {
    let sql = "UPDATE sandboxes SET due_ms = $2 WHERE due_ms <= $1 AND id IN (
                   SELECT id FROM sandboxes WHERE due_ms <= $1 ORDER BY due_ms LIMIT 32)
               RETURNING id";
    db.rows(sql, &[&now.unix_ms(), &retry.unix_ms()])
}
