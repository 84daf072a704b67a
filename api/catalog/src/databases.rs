//! Opens a data folder's two databases or a fleet's one, or says what is wrong and changes nothing.

use std::fs;
use std::path::Path;
use std::sync::Arc;

use caisson_folder::{Folder, Space};
use caisson_keyring::Keyring;
use caisson_model::{Code, Error, Result};
use caisson_sql::{Database, Sql, damaged, inspect};

use crate::sealing::Sealing;
use crate::{secrets, shared_values, upgrade};

const PRAGMAS: &str = "PRAGMA journal_mode = WAL; PRAGMA foreign_keys = ON";
/// The steps that bring `caisson.db` from nothing to the current version. Only append.
const MIGRATIONS: &[&str] = &[
    include_str!("migrations/1.sql"),
    include_str!("migrations/2.sql"),
    include_str!("migrations/3.sql"),
    include_str!("migrations/4.sql"),
    include_str!("migrations/5.sql"),
    include_str!("migrations/6.sql"),
];
/// The same for a fleet's database. Two releases run side by side, so a step may only add.
const FLEET_MIGRATIONS: &[&str] = &[
    include_str!("migrations/postgres/1.sql"),
    include_str!("migrations/postgres/2.sql"),
    include_str!("migrations/postgres/3.sql"),
];
const RECORD_CONNECTIONS: usize = 8;
/// A pool of their own, as work on the records may wait for the secrets.
const SECRET_CONNECTIONS: usize = 2;

#[derive(Debug, Clone)]
pub struct Catalog {
    /// `caisson.db`, which has the journal's tables too.
    pub records: Database,
    /// `secrets.db`.
    pub secrets: Database,
    pub keyring: Keyring,
}

impl Catalog {
    /// Opens, makes or upgrades them. No other process may be doing the same. A daemon reads every
    /// page first. This blocks, and needs a tokio runtime.
    pub fn open(folder: &Folder, keyring: Keyring) -> Result<Self> {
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
        let catalog = Self { records, secrets, keyring };
        let upgrade = || catalog.upgrade().map_err(|error| error.during(records_path.display()));
        upgrade()?;
        let sealing = catalog.sealing();
        if sealing.is_first()? {
            if folder.has_other_users()? {
                return Err(Error::conflict(format!(
                    "a caisson without `key_file` is using {}; stop it, so that this one can seal \
                     the folder",
                    root.display()
                )));
            }
            sealing.seal_folder()?;
            upgrade()?;
        } else if thorough || !sealing.is_unchanged()? {
            sealing.rotate()?;
        }
        Ok(catalog)
    }

    /// Opens, makes or upgrades a fleet's database, which other hosts may be doing too. This blocks,
    /// and needs a tokio runtime.
    pub fn connect(url: &str, keyring: Keyring) -> Result<Self> {
        let records = Database::connect(url, RECORD_CONNECTIONS)?;
        records.migrate(FLEET_MIGRATIONS)?;
        let secrets = Database::connect(url, SECRET_CONNECTIONS)?;
        let catalog = Self { records, secrets, keyring };
        catalog.sealing().rotate()?;
        Ok(catalog)
    }

    /// A fleet's catalog on SQLite files that its hosts share, for the model test.
    #[doc(hidden)]
    pub fn open_shared(dir: &Path, space: Arc<Space>, keyring: Keyring) -> Result<Self> {
        let open = |name, pragmas, migrations| {
            Database::open(&dir.join(name), pragmas, migrations, space.clone())
        };
        let records = open("caisson.db", PRAGMAS, MIGRATIONS)?;
        let secrets = open("secrets.db", secrets::PRAGMAS, secrets::MIGRATIONS)?;
        let catalog = Self { records, secrets, keyring };
        catalog.upgrade()?;
        catalog.sealing().rotate()?;
        Ok(catalog)
    }

    /// The one value of this name that all hosts get. Whoever is first makes it. This blocks.
    pub fn shared_value(
        &self,
        name: &str,
        make: impl FnOnce() -> Result<String>,
    ) -> Result<String> {
        shared_values::get_or_make(self.secrets.blocking(), &self.keyring, name, make)
    }

    /// Empties the write-ahead log, so that after a clean stop `caisson.db` alone holds everything.
    pub async fn checkpoint(&self) -> Result<()> {
        let sql = "PRAGMA wal_checkpoint(TRUNCATE)";
        self.records.read(|db| if db.is_postgres() { Ok(()) } else { db.batch(sql) }).await
    }

    fn upgrade(&self) -> Result<()> {
        upgrade::finish(self.records.blocking(), self.secrets.blocking())
    }

    fn sealing(&self) -> Sealing<'_> {
        let Self { records, secrets, keyring } = self;
        Sealing { records: records.blocking(), secrets: secrets.blocking(), keyring }
    }
}

fn names_variables(db: &Sql) -> Result<bool> {
    let sql = "SELECT variables FROM sandboxes WHERE variables IS NOT NULL
               UNION ALL SELECT variables FROM snapshots WHERE variables IS NOT NULL LIMIT 1";
    Ok(db.row::<String>(sql, &[])?.is_some())
}
