//! The `hosts` table. A host's id is its name and its data folder's, so a new folder is a new host.

use caisson_model::text::word;
use caisson_model::{Error, HostState, Owner, Result};
use caisson_sql::{Json, Sql};

use crate::records::HostRecord;

#[derive(Debug, Clone)]
pub struct Row {
    pub id: String,
    pub state: HostState,
    pub renewals: u64,
    pub record: HostRecord,
}

pub fn id(name: &str, folder: &str) -> String {
    format!("{name}/{folder}")
}

pub fn name(id: &str) -> &str {
    id.split('/').next().unwrap_or_default()
}

/// By name.
pub fn list(db: &Sql) -> Result<Vec<Row>> {
    let row = |(id, state, renewals, Json(record)): (_, String, _, _)| {
        Ok(Row { id, state: serde_json::from_value(state.into())?, renewals, record })
    };
    let rows = db.rows("SELECT id, state, renewals, record FROM hosts", &[])?;
    let mut rows = rows.into_iter().map(row).collect::<Result<Vec<_>>>()?;
    rows.sort_unstable_by(|a, b| name(&a.id).cmp(name(&b.id)));
    Ok(rows)
}

/// Gives the host a lease, unless another that is not lost has its name.
pub fn join(db: &Sql, id: &str, state: HostState, record: &HostRecord) -> Result<bool> {
    let sql = "INSERT INTO hosts VALUES ($1, $2, $3, 0, $4) ON CONFLICT (name) DO UPDATE
               SET id = $1, state = $3, renewals = hosts.renewals + 1, record = $4
               WHERE hosts.id = $1 OR hosts.state = 'lost'";
    Ok(db.execute(sql, &[&id, &name(id), &word(&state), &serde_json::to_string(record)?])? > 0)
}

/// False if the host has been declared lost.
pub fn renew(db: &Sql, id: &str, state: HostState, record: &HostRecord) -> Result<bool> {
    let sql = "UPDATE hosts SET state = $2, renewals = renewals + 1, record = $3
               WHERE id = $1 AND state <> 'lost'";
    Ok(db.execute(sql, &[&id, &word(&state), &serde_json::to_string(record)?])? > 0)
}

/// Declares a host lost, unless it has renewed its lease since it was `seen`.
pub fn mark_lost(db: &Sql, seen: &Row) -> Result<bool> {
    db.lock(&lock_name(&seen.id))?;
    let sql = "UPDATE hosts SET state = 'lost' WHERE id = $1 AND renewals = $2 AND state <> 'lost'";
    Ok(db.execute(sql, &[&seen.id, &seen.renewals])? > 0)
}

/// Refuses a host that is lost, and keeps it from being declared so until the transaction ends.
pub fn check_not_lost(db: &Sql, id: &str) -> Result<()> {
    db.lock_shared(&lock_name(id))?;
    let found = db.row::<String>("SELECT id FROM hosts WHERE id = $1 AND state <> 'lost'", &[&id]);
    found?
        .map(drop)
        .ok_or_else(|| Error::moved().reworded("this host's lease has ended; try again"))
}

/// Forgets a host, unless it holds a sandbox or has renewed its lease since it was `seen`.
pub fn remove(db: &Sql, seen: &Row) -> Result<()> {
    db.lock(&lock_name(&seen.id))?;
    let sql = "DELETE FROM hosts WHERE id = $1 AND renewals = $2
               AND NOT EXISTS (SELECT 1 FROM sandboxes WHERE runtime = $1 AND runtime <> '')";
    db.execute(sql, &[&seen.id, &seen.renewals]).map(drop)
}

/// The releases whose embedded image has been built.
pub fn releases(db: &Sql) -> Result<Vec<Owner>> {
    let sql = "SELECT owner FROM images WHERE substr(owner, 1, length($1)) = $1";
    db.rows(sql, &[&Owner::release("")])
}

fn lock_name(id: &str) -> String {
    format!("host/{id}")
}
