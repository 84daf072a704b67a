//! SQLite: one connection to one file.

use std::fs::File;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::time::Duration;

use caisson_model::{Code, Error, Result};
use rusqlite::{CachedStatement, Connection, ErrorCode};

use crate::values::Value;

/// How long a process waits for another's transaction.
pub(crate) const BUSY_TIMEOUT: Duration = Duration::from_secs(60);

pub(crate) fn open(path: &Path, pragmas: &str) -> Result<Connection> {
    // Closing any descriptor of a file drops SQLite's locks on it, so never open one that exists.
    let _ = File::options().write(true).create_new(true).mode(0o600).open(path);
    let connection = Connection::open(path).map_err(failed)?;
    connection.busy_timeout(BUSY_TIMEOUT).map_err(failed)?;
    connection.set_prepared_statement_cache_capacity(128);
    connection.execute_batch(pragmas).map_err(failed)?;
    Ok(connection)
}

/// Applies the missing steps, within the caller's transaction.
pub(crate) fn migrate(connection: &Connection, migrations: &[&str]) -> Result<()> {
    let version = schema_version(connection)?;
    let missing = migrations.get(version..).ok_or_else(|| {
        let message = format!(
            "{} has version {version}, and this release reads up to {}; upgrade caisson",
            connection.path().unwrap_or_default(),
            migrations.len()
        );
        Error::new(Code::Corrupt, message)
    })?;
    for (step, version) in missing.iter().zip(version + 1..) {
        let step = format!("{step}; PRAGMA user_version = {version}");
        connection.execute_batch(&step).map_err(failed)?;
    }
    Ok(())
}

pub(crate) fn schema_version(connection: &Connection) -> Result<usize> {
    let version = connection.query_row("PRAGMA user_version", [], |row| row.get::<_, i64>(0));
    version.map_err(failed)?.try_into().map_err(Error::internal)
}

pub(crate) fn prepare<'a>(
    connection: &'a Connection,
    sql: &str,
    values: &[&dyn Value],
) -> Result<CachedStatement<'a>> {
    // To SQLite `$2` is a name, which is numbered by where it first stands.
    let mut statement = connection.prepare_cached(&sql.replace('$', "?")).map_err(failed)?;
    debug_assert_eq!(statement.parameter_count(), values.len(), "{sql}");
    for (number, value) in (1_usize..).zip(values) {
        statement.raw_bind_parameter(number, value.value()).map_err(failed)?;
    }
    Ok(statement)
}

pub(crate) fn failed(error: rusqlite::Error) -> Error {
    match error.sqlite_error_code() {
        Some(ErrorCode::DiskFull) => Error::disk_full(error),
        _ => Error::internal(error).during("the data folder's database failed"),
    }
}
