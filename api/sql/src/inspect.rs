//! Looks at a database's file before anything is written to it.

use std::fs;
use std::path::Path;

use caisson_model::{Code, Error, Result};
use rusqlite::Connection;

use crate::sqlite::{BUSY_TIMEOUT, failed, schema_version};

/// The version of the database at `path`; 0 if there is none. `thorough` reads every page.
pub fn inspect(path: &Path, thorough: bool) -> Result<usize> {
    // SQLite would take an empty file for a new database, and delete the log beside it.
    if !path.try_exists()? || fs::metadata(path)?.len() == 0 {
        return Ok(0);
    }
    let db = Connection::open(path).map_err(|error| failed(error).during(path.display()))?;
    db.busy_timeout(BUSY_TIMEOUT).map_err(failed)?;
    let check =
        if thorough { "PRAGMA quick_check(1)" } else { "SELECT 'ok', count(*) FROM sqlite_schema" };
    use rusqlite::ErrorCode::{DatabaseCorrupt, NotADatabase};
    match db.query_row(check, [], |row| row.get::<_, String>(0)) {
        Ok(finding) if finding == "ok" => schema_version(&db),
        Ok(finding) => Err(damaged(path, finding.replace('\n', " "))),
        Err(error) if matches!(error.sqlite_error_code(), Some(DatabaseCorrupt | NotADatabase)) => {
            Err(damaged(path, error))
        }
        Err(error) => Err(failed(error).during(path.display())),
    }
}

pub fn damaged(path: &Path, how: impl std::fmt::Display) -> Error {
    let message = format!(
        "{} is damaged: {how}; restore the data folder from a backup, or choose another with --data-dir",
        path.display()
    );
    Error::new(Code::Corrupt, message)
}
