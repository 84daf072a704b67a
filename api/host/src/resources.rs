//! What all sandboxes of one process share: the data folder, its stores, the VMMs and the network.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use caisson_blobs::{Layers, PinGuard};
use caisson_catalog::Catalog;
use caisson_catalog::keys::{self, QuotaDelta};
use caisson_catalog::records::Chains;
use caisson_credentials::{Credentials, Settings};
use caisson_egress::{Authority, Dialer};
use caisson_folder::{Folder, Inventory, Level};
use caisson_journal::{Journal, Run};
use caisson_keyring::Keyring;
use caisson_launch::{Accel, JailConfig};
use caisson_machine::{Local, Machines, Platform};
use caisson_model::{
    Code, ConfiguredSecret, Error, Event, HostState, KeyedLock, Limits, Owner, Pool, Result,
    SandboxId,
};
use caisson_sql::Database;
use caisson_telemetry::{Subject, Telemetry};
use caisson_vmm_protocol::CpuModel;
use futures_util::future::BoxFuture;
use tokio::sync::{OnceCell, RwLock, RwLockReadGuard, watch};
use tokio_util::sync::CancellationToken;

use crate::admission::{Admission, Room};
use crate::membership::{FleetConfig, Membership};
use crate::metrics::Metrics;

/// The name under which a fleet's catalog has the CA that guests trust.
pub const GUESTS_AUTHORITY: &str = "guests' authority";

pub struct HostConfig {
    pub name: String,
    pub data_dir: PathBuf,
    /// Seals a single host's secrets. A fleet's catalog has its own.
    pub keyring: Keyring,
    pub fleet: Option<FleetConfig>,
    /// The folder's one daemon, whose sandboxes outlive it. Any other process's end with it.
    pub is_daemon: bool,
    pub accel: Accel,
    pub jail: JailConfig,
    pub cpu_model: CpuModel,
    pub limits: Limits,
    pub pools: Vec<Pool>,
    pub dialer: Arc<Dialer>,
    pub secrets: BTreeMap<String, ConfiguredSecret>,
    pub telemetry: Telemetry,
    /// Takes the place of this computer's VMMs.
    pub platform: Option<Arc<dyn Platform>>,
}

pub struct Resources {
    pub config: HostConfig,
    pub folder: Arc<Folder>,
    pub catalog: Catalog,
    pub layers: Arc<Layers>,
    pub credentials: Credentials,
    pub machines: Arc<Machines>,
    pub metrics: Metrics,
    pub closing: CancellationToken,
    pub fleet: Option<Membership>,
    pub(crate) authority: Authority,
    pub(crate) locks: KeyedLock,
    /// A gateway was told its policy while its secrets could not be read.
    pub(crate) lacks_secrets: AtomicBool,
    /// The processor that guests boot with, once a VMM has been asked.
    pub(crate) processor: OnceCell<String>,
    pub(crate) admission: Admission,
    /// How full the data folder's disk was when it was last looked at.
    pub(crate) disk_level: watch::Sender<Level>,
    /// Read by whatever starts a sandbox, and written once, at the close.
    pub(crate) shutdown_gate: RwLock<()>,
}

impl Resources {
    pub(crate) async fn open(config: HostConfig) -> Result<Arc<Self>> {
        let (root, is_daemon, limits) = (config.data_dir.clone(), config.is_daemon, &config.limits);
        let (name, keyring, fleet) =
            (config.name.clone(), config.keyring.clone(), config.fleet.clone());
        let reserve_mib = limits.free_disk_mib;
        let open = move || {
            let (folder, _opening) = Folder::open(root, is_daemon, reserve_mib)?;
            folder.check_not_joining()?;
            let folder = Arc::new(folder);
            let fleet = fleet.map(|fleet| Membership::open(&folder, &name, fleet)).transpose()?;
            let (catalog, authority) = match &fleet {
                Some(fleet) => open_fleets_catalog(&fleet.config.catalog)?,
                None => open_own_catalog(&folder, keyring)?,
            };
            folder.space().restore_ballast();
            Ok::<_, Error>((folder, fleet, catalog, authority))
        };
        let (folder, fleet, catalog, authority) = tokio::task::spawn_blocking(open).await??;
        let runtime = fleet.as_ref().map_or(folder.runtime(), |fleet| &fleet.id);
        let remote = fleet.as_ref().map(|fleet| fleet.remote_layers(&folder));
        let platform = config.platform.clone().unwrap_or_else(|| {
            Arc::new(Local::new(
                folder.clone(),
                config.accel,
                config.jail.clone(),
                limits.cpu_percent,
            ))
        });
        let (dialer, configured) = (config.dialer.clone(), config.secrets.clone());
        let secrets = Settings { is_daemon, is_fleets: fleet.is_some(), dialer, configured };
        Ok(Arc::new(Self {
            layers: Layers::new(&folder, catalog.records.clone(), runtime, limits.disk_mib, remote),
            credentials: Credentials::open(&catalog, secrets).await?,
            admission: Admission::new(limits, platform.memory().total_mib),
            machines: Machines::new(platform, folder.space().clone(), limits.guest_timeout()),
            metrics: Metrics::new(),
            closing: CancellationToken::new(),
            disk_level: watch::Sender::new(folder.space().level()),
            shutdown_gate: RwLock::new(()),
            locks: KeyedLock::default(),
            lacks_secrets: false.into(),
            processor: OnceCell::new(),
            fleet,
            config,
            folder,
            catalog,
            authority,
        }))
    }

    pub fn records(&self) -> &Database {
        &self.catalog.records
    }

    pub fn platform(&self) -> &dyn Platform {
        self.machines.platform()
    }

    /// What is stored of a sandbox's commands and trace.
    pub fn journal(&self, id: &SandboxId) -> Arc<Journal> {
        let database = self.fleet.as_ref().map_or(self.records(), |fleet| &fleet.journals);
        Journal::new(&self.folder, database.clone(), id.clone(), self.config.limits.output_mib)
    }

    /// Counts the end of a command, which `event` traces, and ends its span.
    pub(crate) fn command_ended(&self, sandbox: Subject, run: &Run, event: &Event) {
        self.metrics.ended(event);
        if let Some(span) = run.span {
            self.config.telemetry.end_command(span, sandbox, &run.record().describe());
        }
    }

    /// What names this process in the catalog.
    pub fn runtime(&self) -> &str {
        self.fleet.as_ref().map_or(self.folder.runtime(), |fleet| &fleet.id)
    }

    /// Fires if this host loses the sandboxes that it is given from now on.
    pub(crate) fn term(&self) -> CancellationToken {
        self.fleet.as_ref().map(Membership::term).unwrap_or_default()
    }

    /// In a fleet, the processor of a guest that boots here.
    pub fn boot_processor(&self) -> Option<String> {
        self.fleet.as_ref().and(self.processor.get().cloned())
    }

    /// In a fleet, returns once the bucket has these layers.
    pub(crate) async fn upload(&self, chains: &Chains) -> Result<()> {
        self.layers.upload(chains.layers().cloned().collect()).await
    }

    pub(crate) async fn inventory(&self) -> Result<Inventory> {
        let folder = self.folder.clone();
        tokio::task::spawn_blocking(move || folder.inventory()).await?
    }

    pub fn room(&self) -> Room {
        self.admission.room(self.platform().memory())
    }

    /// Refuses, before work is spent on it, what the catalog would refuse in the end.
    pub(crate) async fn check_quota(&self, owner: &Owner, more: QuotaDelta) -> Result<()> {
        let Some(owner) = owner.scope().cloned() else { return Ok(()) };
        self.records().read(move |db| keys::check_quota(db, &owner, more)).await
    }

    pub(crate) async fn pin(&self, chains: &Chains) -> Result<PinGuard> {
        PinGuard::new(&self.layers, chains).await
    }

    /// How long a deleted sandbox's trace and output are kept, as the database can count it.
    pub(crate) fn retention_seconds(&self) -> u64 {
        self.config.limits.retention_seconds.min(u32::MAX.into())
    }

    /// Runs `work` until it ends or the host closes.
    pub fn background(&self, work: impl Future<Output = ()> + Send + 'static) {
        tokio::spawn(self.closing.clone().run_until_cancelled_owned(work));
    }

    /// Like [`detached`], for work that is given up when the host closes.
    pub(crate) fn until_closing<T: Send + 'static>(
        &self,
        work: impl Future<Output = Result<T>> + Send + 'static,
    ) -> BoxFuture<'static, Result<T>> {
        let work = self.closing.clone().run_until_cancelled_owned(work);
        detached(async { work.await.ok_or_else(shutting_down)? })
    }

    /// Keeps the host from closing while a sandbox starts, or refuses if it is closing or draining.
    pub(crate) fn enter(&self) -> Result<RwLockReadGuard<'_, ()>> {
        if self.fleet.as_ref().is_some_and(|fleet| fleet.state() == HostState::Draining) {
            return Err(Error::moved().reworded(format!("host {} is draining", self.config.name)));
        }
        let guard = self.shutdown_gate.try_read().ok().filter(|_| !self.closing.is_cancelled());
        guard.ok_or_else(shutting_down)
    }
}

fn open_own_catalog(folder: &Folder, keyring: Keyring) -> Result<(Catalog, Authority)> {
    if Folder::is_fleets(folder.root()) {
        return Err(Error::conflict(format!(
            "{} belongs to a host of a fleet; give the configuration with [fleet], or choose \
             another --data-dir",
            folder.root().display()
        )));
    }
    let catalog = Catalog::open(folder, keyring)?;
    let authority = Authority::open(folder.root(), &catalog.keyring).map_err(Error::invalid)?;
    Ok((catalog, authority))
}

fn open_fleets_catalog(catalog: &Catalog) -> Result<(Catalog, Authority)> {
    let generate = || Authority::generate().map_err(Error::internal);
    let authority = Authority::from_text(&catalog.shared_value(GUESTS_AUTHORITY, generate)?);
    Ok((catalog.clone(), authority.map_err(Error::internal)?))
}

pub(crate) fn shutting_down() -> Error {
    Error::new(Code::Unavailable, "caisson is shutting down")
}

/// Runs `work` to its end even if the caller goes away, as an HTTP client may at any moment.
pub fn detached<T: Send + 'static>(
    work: impl Future<Output = Result<T>> + Send + 'static,
) -> BoxFuture<'static, Result<T>> {
    // Boxed, so that no caller's future holds this one, and no task's type is compiled twice.
    let task = tokio::spawn(Box::pin(work) as BoxFuture<'static, _>);
    Box::pin(async { task.await? })
}
