//! Objects that a process with no lease has uploaded. No host would notice its death, so each has a
//! `delete_ms` from the start, which the uploader puts off for as long as it lives.

use std::time::Duration;

use caisson_model::{Code, Error, Result, Time};
use caisson_sql::Sql;

/// How long an object outlives its uploader.
const LIFE: Duration = Duration::from_secs(3600);
/// How often to call [`renew`].
pub const RENEWAL: Duration = Duration::from_secs(300);
/// An object with less than this to live counts as gone, as a host's clock may be ahead.
const MARGIN: Duration = Duration::from_secs(900);

/// Call this in the transaction that adds the object's row.
pub fn begin(db: &Sql, name: &str) -> Result<()> {
    let sql = "UPDATE objects SET delete_ms = $2 WHERE name = $1";
    db.execute(sql, &[&name, &from_now(LIFE)]).map(drop)
}

/// Puts off the end of some objects. False once none is left that needs it.
pub fn renew(db: &Sql, uploader: &str) -> Result<bool> {
    let sql = "UPDATE objects SET delete_ms = $4 WHERE uploader = $1 AND name IN (
                   SELECT name FROM objects
                   WHERE uploader = $1 AND delete_ms > $2 AND delete_ms < $3 LIMIT 5000)";
    let [gone, old, end] = [MARGIN, LIFE - RENEWAL, LIFE].map(from_now);
    Ok(db.execute(sql, &[&uploader, &gone, &old, &end])? > 0)
}

/// Keeps the object. Call this in the transaction that names it.
pub fn commit(db: &Sql, uploader: &str, name: &str) -> Result<()> {
    let sql = "UPDATE objects SET uploader = NULL, delete_ms = NULL
               WHERE name = $1 AND uploader = $2 AND delete_ms > $3";
    if db.execute(sql, &[&name, &uploader, &from_now(MARGIN)])? == 0 {
        return Err(Error::new(Code::Unavailable, "an upload has expired; try again"));
    }
    Ok(())
}

fn from_now(time: Duration) -> u64 {
    Time::now().plus(time).unix_ms()
}
