//! What all sandboxes of one process share: the data folder, its stores, the VMMs and the network.

use std::path::PathBuf;
use std::sync::Arc;

use caisson_blobs::{Layers, PinGuard};
use caisson_catalog::Catalog;
use caisson_catalog::keys::{self, QuotaDelta};
use caisson_catalog::records::Chains;
use caisson_credentials::Credentials;
use caisson_egress::{Authority, Dialer};
use caisson_folder::{Folder, Level};
use caisson_journal::Journal;
use caisson_launch::{Accel, JailConfig};
use caisson_machine::{Local, Machines, Platform};
use caisson_model::{Code, Error, Limits, Owner, Pool, Result, SandboxId};
use caisson_sql::Database;
use caisson_vmm_protocol::CpuModel;
use futures_util::future::BoxFuture;
use tokio::sync::{RwLock, RwLockReadGuard, watch};
use tokio_util::sync::CancellationToken;

use crate::admission::Admission;
use crate::metrics::Metrics;

pub struct HostConfig {
    pub data_dir: PathBuf,
    /// The folder's one daemon, whose sandboxes outlive it. Any other process's end with it.
    pub is_daemon: bool,
    pub accel: Accel,
    pub jail: JailConfig,
    pub cpu_model: CpuModel,
    pub limits: Limits,
    pub pools: Vec<Pool>,
    pub dialer: Arc<Dialer>,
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
    pub(crate) authority: Authority,
    pub(crate) admission: Admission,
    /// How full the data folder's disk was when it was last looked at.
    pub(crate) disk_level: watch::Sender<Level>,
    /// Read by whatever starts a sandbox, and written once, at the close.
    pub(crate) shutdown_gate: RwLock<()>,
}

impl Resources {
    pub(crate) async fn open(config: HostConfig) -> Result<Arc<Self>> {
        let (root, is_daemon, limits) = (config.data_dir.clone(), config.is_daemon, &config.limits);
        let reserve_mib = limits.free_disk_mib;
        let open = move || {
            let (folder, _opening) = Folder::open(root, is_daemon, reserve_mib)?;
            let catalog = Catalog::open(&folder)?;
            let authority = Authority::open(folder.root()).map_err(Error::internal)?;
            folder.space().restore_ballast();
            Ok::<_, Error>((Arc::new(folder), catalog, authority))
        };
        let (folder, catalog, authority) = tokio::task::spawn_blocking(open).await??;
        let platform = config.platform.clone().unwrap_or_else(|| {
            Arc::new(Local::new(
                folder.clone(),
                config.accel,
                config.jail.clone(),
                limits.cpu_percent,
            ))
        });
        Ok(Arc::new(Self {
            layers: Layers::new(&folder, catalog.records.clone(), limits.disk_mib),
            credentials: Credentials::open(catalog.secrets.clone(), is_daemon).await?,
            admission: Admission::new(limits, platform.memory().total_mib),
            machines: Machines::new(platform, folder.space().clone(), limits.guest_timeout()),
            metrics: Metrics::new(),
            closing: CancellationToken::new(),
            disk_level: watch::Sender::new(folder.space().level()),
            shutdown_gate: RwLock::new(()),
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
        Journal::new(
            &self.folder,
            self.records().clone(),
            id.clone(),
            self.config.limits.output_mib,
        )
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

    /// Keeps the host from closing while a sandbox starts, or refuses if it is closing.
    pub(crate) fn enter(&self) -> Result<RwLockReadGuard<'_, ()>> {
        let guard = self.shutdown_gate.try_read().ok().filter(|_| !self.closing.is_cancelled());
        guard.ok_or_else(shutting_down)
    }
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
