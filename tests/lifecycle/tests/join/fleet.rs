//! A fleet's stores, and hosts that run on them one at a time. Time is real here.

use std::fs;
use std::path::{Path, PathBuf};

use caisson_catalog::Catalog;
use caisson_keyring::Keyring;
use caisson_lifecycle_tests::TestHost;
use caisson_model::Result;
use caisson_service::join::{Joined, Progress, join_fleet};
use caisson_service::{Caisson, Config};
use caisson_test_servers::Postgres;
use serde_json::json;
use tempfile::TempDir;

pub struct Fleet {
    pub postgres: Postgres,
    pub dir: TempDir,
}

impl Fleet {
    pub fn new() -> Self {
        let dir = tempfile::tempdir().unwrap();
        fs::create_dir(dir.path().join("bucket")).unwrap();
        fs::write(dir.path().join("key"), "11".repeat(32)).unwrap();
        let postgres = Postgres::start();
        postgres.query("ALTER SYSTEM SET fsync = off");
        postgres.query("SELECT pg_reload_conf()");
        Self { postgres, dir }
    }

    /// Makes it a new fleet again.
    pub fn reset(&self) {
        self.postgres.query("DROP SCHEMA public CASCADE; CREATE SCHEMA public");
        let bucket = self.dir.path().join("bucket");
        fs::remove_dir_all(&bucket).and_then(|()| fs::create_dir(bucket)).unwrap();
    }

    pub fn config(&self, host: &TestHost) -> Config {
        let fleet = json!({
            "database": self.postgres.url(),
            "bucket": format!("file://{}/bucket", self.dir.path().display()),
            "key_file": self.dir.path().join("key"),
            "advertise": "127.0.0.1:1",
            "name": "a",
            "lease_seconds": 3600,
        });
        Config { fleet: Some(serde_json::from_value(fleet).unwrap()), ..host.config.clone() }
    }

    pub fn join(&self, host: &TestHost) -> Result<Joined> {
        self.join_watched(host, |_| {})
    }

    pub fn join_watched(
        &self,
        host: &TestHost,
        report: impl Fn(Progress) + Sync,
    ) -> Result<Joined> {
        block_on(join_fleet(&self.config(host), &report))
    }

    /// Runs a host of the fleet on this folder, and stops it cleanly.
    pub fn run<T>(&self, host: &TestHost, life: impl AsyncFnOnce(&Caisson) -> T) -> T {
        block_on(async {
            let caisson = Caisson::open_daemon(self.config(host), 0).await.unwrap();
            let outcome = life(&caisson).await;
            caisson.drain_to_stop().await;
            caisson.close().await;
            outcome
        })
    }

    pub fn count(&self, rows: &str) -> usize {
        self.postgres.query(&format!("SELECT count(*) FROM {rows}")).trim().parse().unwrap()
    }

    pub fn catalog(&self) -> Catalog {
        let keyring = Keyring::load(&self.dir.path().join("key")).unwrap();
        Catalog::connect(&self.postgres.url(), keyring).unwrap()
    }

    /// Each object has a row, and is either named by a record or due to be deleted.
    pub fn check_no_leak(&self) {
        let is_named = "name IN (SELECT object FROM layers UNION SELECT object FROM segments)";
        assert_eq!(self.count(&format!("objects WHERE ({is_named}) = (delete_ms IS NOT NULL)")), 0);
        let rows = self.postgres.query("SELECT name FROM objects");
        for file in files(&self.dir.path().join("bucket/objects")) {
            assert!(rows.contains(&file.file_name().unwrap().to_str().unwrap()[..64]), "{file:?}");
        }
    }
}

pub fn block_on<T>(work: impl Future<Output = T>) -> T {
    tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(work)
}

/// Why a daemon does not start, if it does not.
pub fn refusal(config: &Config) -> Option<String> {
    block_on(async {
        match Caisson::open_daemon(config.clone(), 0).await {
            Ok(caisson) => {
                caisson.close().await;
                None
            }
            Err(error) => Some(error.to_string()),
        }
    })
}

pub fn files(folder: &Path) -> Vec<PathBuf> {
    let paths = fs::read_dir(folder).into_iter().flatten().map(|entry| entry.unwrap().path());
    paths.flat_map(|path| if path.is_dir() { files(&path) } else { vec![path] }).collect()
}
