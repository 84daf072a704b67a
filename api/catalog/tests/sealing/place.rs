//! Where a catalog is kept, and one value of each kind that is sealed.

use std::fs;

use caisson_catalog::records::Variables;
use caisson_catalog::replies::{self, Receipt, Reply};
use caisson_catalog::secrets::{self, SecretRecord, Source};
use caisson_catalog::{Catalog, objects};
use caisson_folder::Folder;
use caisson_keyring::Keyring;
use caisson_model::{Owner, Result};
use caisson_test_servers::Postgres;
use tempfile::TempDir;

/// In each value that [`fill`] stores.
pub const PLANTED: &str = "planted-value";

pub enum Place {
    Folder(TempDir),
    Fleet(Postgres),
}

impl Place {
    pub fn folder() -> Self {
        Self::Folder(tempfile::tempdir().unwrap())
    }

    pub fn fleet() -> Self {
        Self::Fleet(Postgres::start())
    }

    /// Opens it as a daemon does, with a key for each of the hex digits in `keys`.
    pub fn open(&self, keys: &str) -> Result<Catalog> {
        match self {
            Self::Folder(dir) => {
                Catalog::open(&Folder::open(dir.path().into(), true, 0)?.0, keyring(keys))
            }
            Self::Fleet(postgres) => Catalog::connect(&postgres.url(), keyring(keys)),
        }
    }

    pub fn holds(&self, needle: &str) -> bool {
        match self {
            Self::Fleet(postgres) => postgres.dump().contains(needle),
            Self::Folder(dir) => fs::read_dir(dir).unwrap().any(|entry| {
                let bytes = fs::read(entry.unwrap().path()).unwrap_or_default();
                String::from_utf8_lossy(&bytes).contains(needle)
            }),
        }
    }
}

pub fn keyring(keys: &str) -> Keyring {
    if keys.is_empty() {
        return Keyring::default();
    }
    let file = tempfile::NamedTempFile::with_suffix("fleet.key").unwrap();
    let lines: Vec<_> = keys.chars().map(|digit| digit.to_string().repeat(64)).collect();
    fs::write(&file, lines.join("\n")).unwrap();
    Keyring::load(file.path()).unwrap()
}

pub fn receipt(key: &str) -> Receipt {
    Receipt { owner: Owner::operator(), key: key.into(), request: "digest".into() }
}

pub fn secret(name: &str) -> SecretRecord {
    SecretRecord::new(name, Vec::new(), Source::Value(PLANTED.into()))
}

pub fn env() -> Variables {
    [("A".into(), PLANTED.into())].into()
}

/// A live sandbox's row, which names the variables `env_ID`.
pub fn sandbox_row(id: &str) -> String {
    format!(
        "INSERT INTO sandboxes (seq, id, owner, runtime, variables, record)
         SELECT coalesce(max(seq), 0) + 1, 'sbx_{id}', 'operator', 'r', 'env_{id}', '{{}}'
         FROM sandboxes"
    )
}

pub fn fill(catalog: &Catalog) {
    let (keyring, owner) = (&catalog.keyring, Owner::operator());
    let with_records = catalog.records.blocking().write(|db| {
        let reply = Reply { request: "".into(), status: 200, body: PLANTED.into(), made: vec![] };
        replies::put(db, keyring, &owner, "answered", reply)?;
        replies::put_made(db, &Some(receipt("begun")), &["sbx_a"])?;
        objects::add(db, keyring, "object", PLANTED, 1, "host")?;
        db.batch(&sandbox_row("a"))?;
        catalog.store_variables(db, &Some("env_a".to_owned().into()), &env())
    });
    let with_secrets = catalog.secrets.blocking().write(|db| {
        secrets::put(db, keyring, &Owner::SHARED, &secret("login"))?;
        secrets::add_seed(db, keyring, &"sbx_a".to_owned().into(), "digest", PLANTED)
    });
    with_records.and(with_secrets).unwrap();
    catalog.shared_value("ca", || Ok(PLANTED.into())).unwrap();
}

pub async fn check_filled(catalog: &Catalog) {
    let (keyring, records) = (&catalog.keyring, catalog.records.blocking());
    let reply = |key| records.read(|db| replies::get(db, keyring, &receipt(key))).unwrap().unwrap();
    assert_eq!(reply("answered").body, PLANTED);
    assert_eq!(reply("begun").made, ["sbx_a"]);
    assert_eq!(records.read(|db| objects::get(db, keyring, "object")).unwrap().unwrap().0, PLANTED);
    assert_eq!(catalog.variables("", &Some("env_a".to_owned().into())).await.unwrap(), env());
    assert_eq!(catalog.all_token_seeds().await.unwrap()[0].2, PLANTED);
    assert_eq!(catalog.shared_value("ca", || Ok("another".into())).unwrap(), PLANTED);
    let logins = catalog.secrets.blocking().read(|db| secrets::list(db, keyring, &Owner::SHARED));
    assert!(logins.unwrap() == [secret("login")]);
}

pub fn count(database: &caisson_sql::Database, rows: &str) -> u64 {
    let sql = format!("SELECT count(*) FROM {rows}");
    database.blocking().read(|db| db.row(&sql, &[])).unwrap().unwrap()
}
