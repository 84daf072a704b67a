//! The `replies` table: what was answered under each `Idempotency-Key`.

use rusqlite::{Connection, params};
use serde::{Deserialize, Serialize};

use super::{execute, records};
use crate::error::Result;
use crate::model::Time;

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Reply {
    /// A digest of the request, so that a key is not reused for another.
    pub request: String,
    pub status: u16,
    pub body: String,
}

pub(crate) fn get(db: &Connection, owner: &str, key: &str) -> Result<Option<Reply>> {
    Ok(records(db, "SELECT record FROM replies WHERE owner = ? AND key = ?", [owner, key])?.pop())
}

pub(crate) fn put(db: &Connection, owner: &str, key: &str, reply: &Reply) -> Result<()> {
    let values = params![owner, key, Time::now().unix_ms(), serde_json::to_string(reply)?];
    execute(db, "INSERT OR REPLACE INTO replies VALUES (?, ?, ?, ?)", values).map(drop)
}

pub(crate) fn remove_before(db: &Connection, time: Time) -> Result<()> {
    execute(db, "DELETE FROM replies WHERE created_ms < ?", [time.unix_ms()]).map(drop)
}
