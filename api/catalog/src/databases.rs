//! Opens a data folder's two databases, or says what is wrong with them and changes nothing.

use std::fs;
use std::path::Path;

use caisson_folder::Folder;
use caisson_model::{Code, Error, Result};
use caisson_sql::{Database, Sql, damaged, inspect};

use crate::{secrets, upgrade};

const PRAGMAS: &str = "PRAGMA journal_mode = WAL; PRAGMA foreign_keys = ON";
/// The steps that bring `caisson.db` from nothing to the current version. Only append.
const MIGRATIONS: &[&str] = &[
    include_str!("migrations/1.sql"),
    include_str!("migrations/2.sql"),
    include_str!("migrations/3.sql"),
];

#[derive(Debug, Clone)]
pub struct Catalog {
    /// `caisson.db`, which has the journal's tables too.
    pub records: Database,
    /// `secrets.db`.
    pub secrets: Database,
}

impl Catalog {
    /// Opens, makes or upgrades them. No other process may be doing the same. A daemon reads every
    /// page first. This blocks, and needs a tokio runtime.
    pub fn open(folder: &Folder) -> Result<Self> {
        let (root, thorough) = (folder.root(), folder.is_daemon());
        let [records_path, secrets_path] = ["caisson.db", "secrets.db"].map(|name| root.join(name));
        let (found, secrets_found) =
            (inspect(&records_path, thorough)?, inspect(&secrets_path, thorough)?);
        let is_filled =
            |name: &&str| fs::read_dir(root.join(name)).is_ok_and(|mut all| all.next().is_some());
        if let (0, Some(filled)) = (found, ["layers", "output"].into_iter().find(is_filled)) {
            let how = format!("it is missing or empty, and {filled}/ is not");
            return Err(damaged(&records_path, how));
        }
        if (1..MIGRATIONS.len()).contains(&found) && folder.has_other_users()? {
            return Err(Error::conflict(format!(
                "an older caisson is using {}; stop it, so that this one can upgrade the folder",
                root.display()
            )));
        }
        let open = |path: &Path, pragmas, migrations| {
            let opened = Database::open(path, pragmas, migrations, folder.space().clone());
            opened.map_err(|error| match error.code() {
                Code::Internal => error.during(path.display()),
                _ => error,
            })
        };
        let records = open(&records_path, PRAGMAS, MIGRATIONS)?;
        if secrets_found == 0 && records.blocking().read(names_variables)? {
            let how = "it is missing or empty, and held sandboxes' `env`";
            return Err(damaged(&secrets_path, how));
        }
        let secrets = open(&secrets_path, secrets::PRAGMAS, secrets::MIGRATIONS)?;
        upgrade::finish(records.blocking(), secrets.blocking())
            .map_err(|error| error.during(records_path.display()))?;
        Ok(Self { records, secrets })
    }

    /// Empties the write-ahead log, so that after a clean stop `caisson.db` alone holds everything.
    pub async fn checkpoint(&self) -> Result<()> {
        self.records.read(|db| db.batch("PRAGMA wal_checkpoint(TRUNCATE)")).await
    }
}

fn names_variables(db: &Sql) -> Result<bool> {
    let sql = "SELECT variables FROM sandboxes WHERE variables IS NOT NULL
               UNION ALL SELECT variables FROM snapshots WHERE variables IS NOT NULL LIMIT 1";
    Ok(db.row::<String>(sql, &[])?.is_some())
}
