//! A fleet in one thread: real daemons that share a catalog on SQLite, and a bucket in memory.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::fs;
use std::path::PathBuf;
use std::rc::Rc;
use std::sync::{Arc, OnceLock};
use std::time::Instant;

use caisson_bucket::Bucket;
use caisson_catalog::Catalog;
use caisson_folder::Space;
use caisson_keyring::Keyring;
use caisson_model::Result;
use caisson_service::{Authenticator, Caisson, Config, FleetSettings, Stores};
use caisson_sql::Database;
use futures_util::TryStreamExt;
use object_store::ObjectStore;
use object_store::memory::InMemory;
use object_store::throttle::{ThrottleConfig, ThrottledStore};
use tokio::runtime::Builder;
use tokio::task::{LocalSet, spawn_blocking};
use tokio::time::timeout;

use crate::api::{Api, OPERATOR_TOKEN};
use crate::host::{DataDisk, GUEST_TIMEOUT_SECONDS, LONGEST_LIFE};
use crate::member::Member;
use crate::network::{Listeners, SharedFaults, Wire, outage};
use crate::stand_in::StandIn;

/// How long a silent host keeps its sandboxes.
pub const LEASE_SECONDS: u64 = 12;

/// Everything around one test of a fleet.
pub struct TestFleet {
    fleet: Rc<Fleet>,
    clock: Instant,
}

/// The stores, and the hosts that use them.
pub struct Fleet {
    /// What each new host starts with.
    pub config: RefCell<Config>,
    /// What the hosts share as their bucket.
    pub bucket: Arc<InMemory>,
    /// Every host that was ever added.
    members: RefCell<Vec<Rc<Member>>>,
    listeners: Listeners,
    keyring: Keyring,
    disk: DataDisk,
}

impl TestFleet {
    /// With no host yet, and the default image built.
    #[expect(clippy::new_without_default, reason = "it mounts a disk")]
    pub fn new() -> Self {
        static PREPARED: OnceLock<(InMemory, BTreeMap<PathBuf, Vec<u8>>)> = OnceLock::new();
        let (bucket, files) = PREPARED.get_or_init(|| {
            let mut fleet = Self::with(InMemory::new());
            fleet.run(async |fleet| fleet.stop(&*fleet.start("first").await).await);
            let mut files = fleet.fleet.disk.files();
            files.retain(|name, _| name.starts_with("catalog"));
            (fleet.fleet.bucket.fork(), files)
        });
        let fleet = Self::with(bucket.fork());
        files
            .iter()
            .for_each(|(name, it)| fs::write(fleet.fleet.disk.path().join(name), it).unwrap());
        fleet
    }

    fn with(bucket: InMemory) -> Self {
        let (disk, mut config) = (DataDisk::new(), Config::default());
        fs::create_dir(disk.path().join("catalog")).unwrap();
        fs::write(disk.path().join("key"), "07".repeat(32)).unwrap();
        let keyring = Keyring::load(&disk.path().join("key")).unwrap();
        config.limits.guest_timeout_seconds = GUEST_TIMEOUT_SECONDS;
        let (config, bucket, (members, listeners)) =
            (config.into(), bucket.into(), Default::default());
        let fleet = Fleet { config, bucket, members, listeners, keyring, disk }.into();
        Self { fleet, clock: Instant::now() }
    }

    /// Runs `life`. Then every daemon is killed, and only the VMMs stay.
    pub fn run<T>(&mut self, life: impl AsyncFnOnce(Rc<Fleet>) -> T) -> T {
        let runtime =
            Builder::new_current_thread().enable_all().start_paused(true).build().unwrap();
        let tasks = LocalSet::new();
        let outcome = tasks.block_on(&runtime, async {
            tokio::time::advance(self.clock.saturating_duration_since(Instant::now())).await;
            let outcome = timeout(LONGEST_LIFE, life(self.fleet.clone())).await.expect("it hangs");
            self.clock = tokio::time::Instant::now().into_std();
            outcome
        });
        // In another order, a daemon's last handle would begin a clean stop.
        drop((tasks, runtime));
        self.fleet.listeners.lock().clear();
        self.fleet.members().iter().for_each(|member| drop(member.daemon.take()));
        outcome
    }
}

impl Fleet {
    /// A new computer, with an empty data folder and no daemon.
    pub fn add(&self, name: &str) -> Rc<Member> {
        let (number, machines) = (self.members.borrow().len(), Arc::new(StandIn::default()));
        let folder = self.disk.path().join(format!("host-{number}"));
        let (data_dir, platform) = (Some(folder.clone()), Some(machines.clone() as _));
        let member = Rc::new(Member {
            name: name.into(),
            address: format!("127.0.0.1:{}", 7000 + number),
            config: Config { data_dir, platform, ..self.config.borrow().clone() },
            faults: SharedFaults::default(),
            bucket: ThrottledStore::new(self.bucket.clone(), ThrottleConfig::default()).into(),
            daemon: RefCell::default(),
            machines,
            folder,
        });
        self.members.borrow_mut().push(member.clone());
        member
    }

    /// A new host that takes work.
    pub async fn start(&self, name: &str) -> Rc<Member> {
        let member = self.add(name);
        self.open(&member).await.unwrap();
        member.caisson().prepare().await.unwrap();
        member
    }

    /// Starts a host's daemon. It takes work once it is prepared.
    pub async fn open(&self, member: &Member) -> Result<()> {
        let (folder, keyring) = (self.disk.path().join("catalog"), self.keyring.clone());
        let open = move || Catalog::open_shared(&folder, Space::open(&folder, 0)?, keyring);
        let catalog = spawn_blocking(open).await??;
        for database in [&catalog.records, &catalog.secrets] {
            database.set_outage(outage(&member.faults));
        }
        let (listeners, faults) = (self.listeners.clone(), member.faults.clone());
        let stores = Stores {
            leases: Database::clone(&catalog.records),
            bucket: Bucket::over(member.bucket.clone()),
            transport: Arc::new(Wire { listeners, faults }),
            identity: None,
            catalog,
        };
        let fleet = Some(FleetSettings {
            database: String::new(),
            bucket: String::new(),
            key_file: None,
            advertise: Some(member.address.clone()),
            name: Some(member.name.clone()),
            lease_seconds: LEASE_SECONDS,
            cache_mib: member.config.fleet.as_ref().and_then(|it| it.cache_mib),
            stand_in: Some(stores),
        });
        let caisson = Caisson::open_daemon(Config { fleet, ..member.config.clone() }, 0).await?;
        let authenticator = Authenticator::new(caisson.clone(), Some(OPERATOR_TOKEN.into()))?;
        let fronts = caisson_daemon::fronts(&caisson, &authenticator);
        let listener = (caisson_http::for_peers(caisson.clone(), fronts), member.faults.clone());
        self.listeners.lock().insert(member.address.clone(), listener);
        *member.daemon.borrow_mut() = Some((caisson.clone(), Api::new(&caisson)));
        Ok(())
    }

    /// As at SIGTERM.
    pub async fn stop(&self, member: &Member) {
        member.caisson().drain_to_stop().await;
        crate::pass(1).await;
        self.listeners.lock().remove(&member.address);
        member.api().exited.cancel();
        member.caisson().close().await;
        member.isolate();
    }

    /// Every host that was ever added.
    pub fn members(&self) -> Vec<Rc<Member>> {
        self.members.borrow().clone()
    }

    /// The hosts on which a guest runs as this sandbox, once for each.
    pub fn running(&self, sandbox: &str) -> Vec<Rc<Member>> {
        let on = |member: Rc<Member>| {
            let mut vmms = member.machines.vmms();
            vmms.retain(|vmm| vmm.is_running() && vmm.sandbox().as_deref() == Some(sandbox));
            vec![member; vmms.len()]
        };
        self.members().into_iter().flat_map(on).collect()
    }

    /// The names of the bucket's objects, sorted.
    pub async fn objects(&self) -> Vec<String> {
        let names = self.bucket.list(None).map_ok(|object| object.location.to_string());
        names.try_collect().await.unwrap()
    }

    /// The file of the catalog, to look at.
    pub fn catalog(&self) -> PathBuf {
        self.disk.path().join("catalog/caisson.db")
    }
}
