//! What all sandboxes of one process share: the data folder, the launcher, the dialer and the CA.

mod admission;
mod folder;
mod janitor;
mod launcher;
pub(crate) mod layers;
mod metrics;
mod modes;
mod policies;
mod pools;
mod recover;
mod secrets;
mod variables;

use std::collections::HashMap;
use std::fs::File;
use std::io;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::time::Duration;

pub(crate) use admission::Room;
use caisson_egress::{Authority, Dialer};
use caisson_launch::{Launcher, sealed};
use caisson_policy::Grants;
use caisson_registries::Finder;
pub(crate) use folder::Folder;
use futures_util::StreamExt;
pub(crate) use layers::{Hold, Stored};
use parking_lot::Mutex;
pub(crate) use policies::{compile_within_limits, load_grants};
use tokio::sync::{OnceCell, RwLock, RwLockReadGuard};
use tokio_util::sync::CancellationToken;

use crate::config::Config;
use crate::error::{Code, Error, Result};
use crate::keyed::KeyedLock;
use crate::sandbox::Cell;
use crate::store::{Databases, Store};
use crate::{assets, image, keys};

/// How many sandboxes are suspended at once when the daemon stops.
const PARALLEL_STOPS: usize = 8;

pub(crate) struct Engine {
    pub config: Config,
    pub folder: Folder,
    pub store: Arc<Store>,
    pub layers: Arc<layers::Layers>,
    pub secrets: secrets::Secrets,
    pub authority: Authority,
    pub dialer: Arc<Dialer>,
    pub admission: admission::Admission,
    pub builds: image::Builds,
    pub pools: pools::Pools,
    pub admitted: keys::Admitted,
    pub metrics: metrics::Metrics,
    /// This runtime's sandboxes, by id.
    pub cells: Mutex<HashMap<String, Arc<Cell>>>,
    pub closing: CancellationToken,
    /// Those of the requests under way.
    pub idempotency_keys: KeyedLock,
    /// The accounts whose unused budget is being taken back from other sandboxes.
    pub recalls: KeyedLock,
    pub grants: Grants,
    /// A digest of the processor that guests boot with.
    pub processor: OnceCell<String>,
    finder: Finder,
    launcher: OnceCell<Launcher>,
    boot_files: OnceCell<[File; 2]>,
    /// Read by whatever starts a sandbox, and written once, by `close`.
    door: RwLock<()>,
}

impl Engine {
    /// With `daemon_port`, this is the folder's daemon, whose port no guest may reach.
    pub async fn open(config: Config, daemon_port: Option<u16>) -> Result<Arc<Self>> {
        let dialer = match config.stand_in.clone() {
            Some(stand_in) => Dialer::confined(&config.upstream, stand_in),
            None => Dialer::new(&config.upstream),
        };
        let dialer = Arc::new(dialer.map_err(Error::invalid)?);
        daemon_port.iter().for_each(|&port| dialer.forbid_port(port));
        let (folder, opening) = Folder::open(config.data_dir()?, daemon_port.is_some())?;
        let databases =
            Databases::open(folder.root(), folder.is_daemon(), || folder.has_other_users())?;
        drop(opening);
        let root = folder.root();
        // Nor may an embedding program's guests reach a daemon that shares the folder.
        let neighbour =
            Folder::daemon_url(root).and_then(|url| url.rsplit(':').next()?.parse().ok());
        neighbour.iter().for_each(|&port| dialer.forbid_port(port));
        let store = Arc::new(databases.records);
        let grants = load_grants(&config, root)?;
        config.registries.check(&grants).map_err(Error::invalid)?;
        let limits = config.limits.clone();
        let engine = Arc::new(Self {
            secrets: secrets::Secrets::new(databases.secrets, folder.is_daemon())?,
            authority: Authority::open(root).map_err(Error::internal)?,
            grants,
            finder: Finder::new(config.registries.clone(), dialer.clone()),
            admission: admission::Admission::new(&limits),
            layers: layers::Layers::new(folder.layers(), store.clone(), folder.runtime(), limits)
                .into(),
            builds: image::Builds::default(),
            pools: pools::Pools::default(),
            admitted: keys::Admitted::default(),
            metrics: metrics::Metrics::new(),
            cells: Mutex::default(),
            closing: CancellationToken::new(),
            idempotency_keys: KeyedLock::default(),
            recalls: KeyedLock::default(),
            processor: OnceCell::new(),
            launcher: OnceCell::new(),
            boot_files: OnceCell::new(),
            door: RwLock::new(()),
            config,
            folder,
            store,
            dialer,
        });
        engine.recover().await?;
        engine.background(engine.clone().keep_house());
        Ok(engine)
    }

    /// Runs `work` until it ends or the engine closes.
    pub fn background(&self, work: impl Future<Output = ()> + Send + 'static) {
        tokio::spawn(self.closing.clone().run_until_cancelled_owned(work));
    }

    /// The kernel and the initramfs.
    pub async fn boot_files(&self) -> Result<Vec<OwnedFd>> {
        let unpack = || -> io::Result<_> {
            let file = |name, packed| sealed(name, &zstd::decode_all(packed)?);
            Ok([file(c"vmlinux", assets::VMLINUX_ZST)?, file(c"initramfs", assets::INITRAMFS_ZST)?])
        };
        let unpack = async || Ok::<_, Error>(tokio::task::spawn_blocking(unpack).await??);
        let files = self.boot_files.get_or_try_init(unpack).await?;
        // A copy of a descriptor would share its file position with every other VMM's.
        let reopen =
            |file| File::open(format!("/proc/self/fd/{}", std::os::fd::AsRawFd::as_raw_fd(file)));
        files.iter().map(|file| Ok(reopen(file)?.into())).collect()
    }

    pub fn patience(&self) -> Duration {
        Duration::from_secs(self.config.limits.guest_timeout_seconds.clamp(1, 86_400))
    }

    /// How long a deleted sandbox's trace and output are kept, as the database can count it.
    pub fn retention_seconds(&self) -> u64 {
        self.config.limits.retention_seconds.min(u32::MAX.into())
    }

    /// Keeps the engine from closing while a sandbox starts, or refuses if it is closing.
    pub fn enter(&self) -> Result<RwLockReadGuard<'_, ()>> {
        let guard = self.door.try_read().ok().filter(|_| !self.closing.is_cancelled());
        guard.ok_or_else(|| Error::new(Code::Unavailable, "caisson is shutting down"))
    }

    pub fn all_cells(&self) -> Vec<Arc<Cell>> {
        self.cells.lock().values().cloned().collect()
    }

    /// Suspends the daemon's sandboxes, or deletes an embedding program's.
    pub async fn close(&self) {
        self.closing.cancel();
        drop(self.door.write().await);
        let stop = async |cell: Arc<Cell>| {
            let result =
                if self.folder.is_daemon() { cell.shelve().await } else { cell.delete().await };
            if let Err(error) = result {
                tracing::error!(sandbox = cell.id, %error, "cannot stop a sandbox cleanly");
            }
        };
        let stops: Vec<_> = self.all_cells().into_iter().map(stop).collect();
        futures_util::stream::iter(stops).buffer_unordered(PARALLEL_STOPS).collect::<()>().await;
        self.cells.lock().clear();
        self.pools.drain(|_| true).await;
        if let Some(launcher) = self.launcher.get() {
            launcher.shutdown().await;
        }
        if let Err(error) = self.release_holds(self.folder.runtime()) {
            tracing::warn!(%error, "cannot release layers until the next start");
        }
        self.layers.collect().await;
        self.folder.release();
    }
}

impl std::fmt::Debug for Engine {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        out.debug_tuple("Engine").field(&self.folder.root()).finish()
    }
}

/// Runs `work` to its end even if the caller goes away, as an HTTP client may at any moment.
pub(crate) async fn detached<T: Send + 'static>(
    work: impl Future<Output = Result<T>> + Send + 'static,
) -> Result<T> {
    tokio::spawn(work).await?
}
