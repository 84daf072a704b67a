//! Brings the schema up to date, while other hosts use it or do the same.

use std::time::Duration;

use caisson_model::{Code, Error, Result};
use tokio_postgres::error::SqlState;

use super::failure::Failure;
use super::session::Session;
use super::values::column;
use crate::values::Column;

pub const NEXT_SEQ: &str = "SELECT caisson_next_seq()";
/// For each step, and for the wait for another host's.
const MIGRATION_TIMEOUT: Duration = Duration::from_secs(600);
/// What this crate itself keeps there.
///
/// `caisson_next_seq` needs a lock between reading the sequence and setting it. Rolling its block
/// back frees the lock at once, and not when the caller commits; a sequence is never rolled back.
const FOUNDATION: &str = "
    CREATE TABLE caisson_schema (version BIGINT NOT NULL);
    INSERT INTO caisson_schema VALUES (0);
    CREATE SEQUENCE caisson_seq;
    CREATE FUNCTION caisson_next_seq() RETURNS BIGINT LANGUAGE plpgsql AS $$
    DECLARE
        seq BIGINT := extract(epoch FROM clock_timestamp()) * 1000000;
    BEGIN
        PERFORM pg_advisory_xact_lock(hashtextextended('caisson_seq', 0));
        seq := setval('caisson_seq', greatest(nextval('caisson_seq'), seq));
        RAISE EXCEPTION 'unlock';
    EXCEPTION WHEN raise_exception THEN
        RETURN seq;
    END $$";

/// Applies the missing steps, within the caller's transaction.
pub fn migrate(session: &Session, migrations: &[&str]) -> Result<()> {
    let explain = |failure: Failure| match failure {
        Failure::Statement(state, reason) if state == SqlState::DUPLICATE_TABLE => {
            Error::conflict(format!(
                "the database holds another program's tables ({reason}); give caisson an empty one"
            ))
        }
        _ => session.explain(failure),
    };
    let number = |sql| match session.query(sql, &[]).map_err(explain)?.first() {
        Some(row) => u64::read(column(row, 0)?),
        None => Err(Error::new(Code::Corrupt, "the database's table caisson_schema is empty")),
    };
    session.allow(MIGRATION_TIMEOUT).map_err(explain)?;
    session.lock("caisson_schema", false)?;
    let exists = "SELECT count(*) FROM pg_tables
                      WHERE schemaname = current_schema() AND tablename = 'caisson_schema'";
    if number(exists)? == 0 {
        session.batch(FOUNDATION).map_err(explain)?;
    }
    let (found, known) = (number("SELECT version FROM caisson_schema")?, migrations.len() as u64);
    // A migration only adds, so that two adjacent releases can run side by side.
    if found > known + 1 {
        let message = format!(
            "the database has version {found}, and this release reads up to {}; upgrade caisson",
            known + 1
        );
        return Err(Error::new(Code::Corrupt, message));
    }
    for (version, step) in (1_u64..).zip(migrations).filter(|(version, _)| *version > found) {
        session.batch(step).map_err(explain)?;
        let record = "UPDATE caisson_schema SET version = $1";
        session.execute(record, &[&version]).map_err(explain)?;
    }
    Ok(())
}
