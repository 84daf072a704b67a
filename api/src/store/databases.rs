//! Opens a data folder's two databases, or says what is wrong with them and changes nothing.

use std::fs;
use std::path::Path;

use rusqlite::Connection;

use super::{MIGRATIONS, Store, column, secrets, upgrade, version};
use crate::error::{Code, Error, Result};

const PRAGMAS: &str = "PRAGMA journal_mode = WAL; PRAGMA foreign_keys = ON";

#[derive(Debug)]
pub(crate) struct Databases {
    /// `caisson.db`.
    pub records: Store,
    /// `secrets.db`.
    pub secrets: Store,
}

impl Databases {
    /// Opens, makes or upgrades them. No other process may be doing the same. `thorough` reads every
    /// page first. `in_use` says whether another process has the folder open.
    pub fn open(
        root: &Path,
        thorough: bool,
        in_use: impl FnOnce() -> Result<bool>,
    ) -> Result<Self> {
        let [records_path, secrets_path] = ["caisson.db", "secrets.db"].map(|name| root.join(name));
        let (found, secrets_found) =
            (inspect(&records_path, thorough)?, inspect(&secrets_path, thorough)?);
        let is_filled =
            |name: &&str| fs::read_dir(root.join(name)).is_ok_and(|mut all| all.next().is_some());
        if let (0, Some(folder)) = (found, ["layers", "output"].into_iter().find(is_filled)) {
            return Err(damaged(
                &records_path,
                format!("it is missing or empty, and {folder}/ is not"),
            ));
        }
        if (1..MIGRATIONS.len()).contains(&found) && in_use()? {
            let message = format!(
                "an older caisson is using {}; stop it, so that this one can upgrade the folder",
                root.display()
            );
            return Err(Error::new(Code::Conflict, message));
        }
        let open = |path: &Path, pragmas, migrations| {
            Store::open(path, pragmas, migrations).map_err(|error| match error.code() {
                Code::Internal => error.during(path.display()),
                _ => error,
            })
        };
        let records = open(&records_path, PRAGMAS, MIGRATIONS)?;
        if secrets_found == 0 && records.read(names_variables)? {
            return Err(damaged(
                &secrets_path,
                "it is missing or empty, and held sandboxes' `env`",
            ));
        }
        let secrets = open(&secrets_path, secrets::PRAGMAS, secrets::MIGRATIONS)?;
        upgrade::finish(&records, &secrets)
            .map_err(|error| error.during(records_path.display()))?;
        Ok(Self { records, secrets })
    }
}

/// The version of the database at `path`; 0 if there is none.
fn inspect(path: &Path, thorough: bool) -> Result<usize> {
    // SQLite would take an empty file for a new database, and delete the log beside it.
    if !path.try_exists()? || fs::metadata(path)?.len() == 0 {
        return Ok(0);
    }
    let db = Connection::open(path).map_err(|error| Error::from(error).during(path.display()))?;
    db.busy_timeout(super::BUSY_TIMEOUT)?;
    let check =
        if thorough { "PRAGMA quick_check(1)" } else { "SELECT 'ok', count(*) FROM sqlite_schema" };
    use rusqlite::ErrorCode::{DatabaseCorrupt, NotADatabase};
    match db.query_row(check, [], |row| row.get::<_, String>(0)) {
        Ok(finding) if finding == "ok" => version(&db),
        Ok(finding) => Err(damaged(path, finding.replace('\n', " "))),
        Err(error) if matches!(error.sqlite_error_code(), Some(DatabaseCorrupt | NotADatabase)) => {
            Err(damaged(path, error))
        }
        Err(error) => Err(Error::from(error).during(path.display())),
    }
}

fn names_variables(db: &Connection) -> Result<bool> {
    let sql = "SELECT variables FROM sandboxes WHERE variables IS NOT NULL
               UNION ALL SELECT variables FROM snapshots WHERE variables IS NOT NULL LIMIT 1";
    Ok(!column::<String>(db, sql, [])?.is_empty())
}

fn damaged(path: &Path, how: impl std::fmt::Display) -> Error {
    let message = format!(
        "{} is damaged: {how}; restore the data folder from a backup, or choose another with --data-dir",
        path.display()
    );
    Error::new(Code::Corrupt, message)
}
