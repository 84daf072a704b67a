//! Catalogs to test, and records to put in them.

use std::sync::{Barrier, LazyLock};
use std::thread;
use std::time::{Duration, Instant};

use caisson_catalog::records::{
    Account, BaseRecord, Chains, ImageFields, ImageRecord, KeyRecord, SandboxRecord,
    SnapshotFields, SnapshotRecord,
};
use caisson_catalog::{Catalog, keys};
use caisson_folder::Folder;
use caisson_keyring::Keyring;
use caisson_model::{
    Code, KeyId, LayerId, Owner, Quota, Result, SandboxId, Size, SnapshotId, SnapshotKind, Time,
};
use caisson_policy::Spend;
use caisson_sql::{Database, Sql};
use caisson_test_servers::Postgres;
use tokio::runtime::{Builder, Runtime};

pub static RUNTIME: LazyLock<Runtime> =
    LazyLock::new(|| Builder::new_current_thread().build().unwrap());
const SIZE: Size = Size { vcpus: 1, memory_mib: 64, disk_mib: 1 };

/// Opens a host's catalog under a keyring. All that it opens are one fleet's.
pub type Open<'a> = &'a (dyn Fn(Keyring) -> Result<Catalog> + Sync);

pub fn on_both_with(test: impl Fn(Open)) {
    let root = tempfile::tempdir().unwrap();
    let (folder, _lock) = Folder::open(root.path().into(), true, 0).unwrap();
    eprintln!("on SQLite");
    test(&|keyring| {
        let _entered = RUNTIME.enter();
        Catalog::open_shared(root.path(), folder.space().clone(), keyring)
    });
    eprintln!("on PostgreSQL");
    let postgres = Postgres::start();
    test(&|keyring| {
        let _entered = RUNTIME.enter();
        Catalog::connect(&postgres.url(), keyring)
    });
}

/// Runs `test` with three hosts on SQLite, and then on PostgreSQL.
pub fn on_both(test: impl Fn(&Hosts)) {
    on_both_with(|open| test(&Hosts([(); 3].map(|()| open(keyring(&['1'])).unwrap()))));
}

pub struct Hosts(pub [Catalog; 3]);

impl Hosts {
    pub fn try_write<T>(&self, work: impl FnOnce(&Sql) -> Result<T>) -> Result<T> {
        self.0[0].records.blocking().write(work)
    }

    #[track_caller]
    pub fn write<T>(&self, work: impl FnOnce(&Sql) -> Result<T>) -> T {
        self.try_write(work).unwrap()
    }

    /// On another host than [`Self::write`].
    #[track_caller]
    pub fn read<T>(&self, work: impl FnOnce(&Sql) -> Result<T>) -> T {
        self.0[1].records.blocking().read(work).unwrap()
    }

    #[track_caller]
    pub fn refusal<T>(&self, work: impl FnOnce(&Sql) -> Result<T>) -> Code {
        self.try_write(work).map(drop).unwrap_err().code()
    }

    /// Runs `count` transactions at once, spread over the hosts.
    pub fn race<T: Send>(
        &self,
        count: usize,
        work: impl Fn(&Sql, usize) -> Result<T> + Sync,
    ) -> Vec<Result<T>> {
        at_once(count, |n| self.0[n % 3].records.blocking().write(|db| work(db, n)))
    }

    pub fn add_key(&self, quota: Quota) -> (KeyId, Owner) {
        let (id, created_at) = (KeyId::random().unwrap(), Time::now());
        let key = KeyRecord {
            id: id.clone(),
            name: None,
            quota,
            ceiling: None,
            approves: Vec::new(),
            created_at,
        };
        self.write(|db| keys::add(db, &format!("digest of {id}"), &key));
        (id.clone(), id.into())
    }

    pub fn add_layer(&self) -> LayerId {
        let id = LayerId::random().unwrap();
        self.write(|db| caisson_catalog::pins::put_layer(db, &id, 10));
        id
    }
}

pub fn at_once<T: Send>(count: usize, work: impl Fn(usize) -> T + Sync) -> Vec<T> {
    let (barrier, work) = (&Barrier::new(count), &work);
    let run = move |n| (barrier.wait(), work(n)).1;
    thread::scope(|scope| {
        let threads: Vec<_> = (0..count).map(|n| scope.spawn(move || run(n))).collect();
        threads.into_iter().map(|thread| thread.join().unwrap()).collect()
    })
}

#[track_caller]
pub fn wait_until(mut is_so: impl FnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(60);
    while !is_so() {
        assert!(Instant::now() < deadline, "it never happened");
        thread::sleep(Duration::from_millis(10));
    }
}

pub fn connect(url: &str) -> Result<Database> {
    let _entered = RUNTIME.enter();
    Database::connect(url, 4)
}

/// A key for each digit.
pub fn keyring(digits: &[char]) -> Keyring {
    let file = tempfile::NamedTempFile::new().unwrap();
    let lines: Vec<_> = digits.iter().map(|digit| digit.to_string().repeat(64)).collect();
    std::fs::write(&file, lines.join("\n")).unwrap();
    Keyring::load(file.path()).unwrap()
}

pub fn requests(requests: u64) -> Spend {
    Spend { requests, bytes_out: 0 }
}

pub fn disk(layer: &LayerId) -> Chains {
    Chains::of_disk(vec![layer.clone()])
}

pub fn sandbox(owner: &Owner, name: Option<&str>) -> SandboxRecord {
    let mut record = SandboxRecord::new(SandboxId::random().unwrap(), owner.clone(), SIZE);
    (record.info.name, record.retention_seconds) = (name.map(Into::into), Some(0));
    record
}

/// A sandbox whose own budget draws on `account`.
pub fn spender(account: &str) -> SandboxRecord {
    let mut record = sandbox(&Owner::operator(), None);
    record.accounts.insert(String::new(), Account { id: account.into(), limit: None });
    record
}

pub fn snapshot(of: &SandboxRecord, name: Option<&str>) -> SnapshotRecord {
    let info = SnapshotFields {
        expires_at: None,
        id: SnapshotId::random().unwrap(),
        name: name.map(Into::into),
        key: of.owner.key(),
        parent: None,
        sandbox: of.info.id.clone(),
        kind: SnapshotKind::Disk,
        memory_bytes: 0,
        disk_bytes: 0,
        paused_us: 0,
        tainted: false,
        image: String::new(),
        machine: SIZE,
        labels: of.info.labels.clone(),
        created_at: Time::now(),
    };
    let record = serde_json::json!({
        "info": info, "owner": of.owner, "settings": {}, "variables": of.variables,
        "accounts": of.accounts, "ledger": {}, "stack": of.head,
    });
    serde_json::from_value(record).unwrap()
}

pub fn image(name: &str, layer: &LayerId) -> ImageRecord {
    let info = ImageFields { name: name.into(), ..ImageFields::default() };
    let record =
        serde_json::json!({"info": info, "settings": {}, "stack": disk(layer), "disk_mib": 1});
    serde_json::from_value(record).unwrap()
}

pub fn base(layer: &LayerId) -> BaseRecord {
    BaseRecord { chains: disk(layer), taint_reason: None }
}
