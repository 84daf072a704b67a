//! The handle to a data folder, from which everything else is reached.

use std::sync::Arc;
use std::time::Instant;

use bytes::Bytes;
use caisson_policy::{Explanation, PolicySpec};
use futures_util::Stream;

use crate::caller::Caller;
use crate::engine::{Engine, detached};
use crate::error::{Error, Result};
use crate::model::*;
use crate::store::{sandboxes, snapshots};
use crate::{Config, Sandbox, Snapshot};

/// Runs sandboxes in this process, with no daemon.
///
/// They end with [`Caisson::close`], when the last handle is dropped, or when the process ends.
/// Images, snapshots, secrets and traces stay in the data folder, which a daemon and other
/// programs may be using at the same time.
#[derive(Debug, Clone)]
pub struct Caisson {
    pub(crate) engine: Arc<Engine>,
    pub(crate) caller: Arc<Caller>,
    _tether: Arc<Tether>,
}

/// Closes the engine when the last handle goes.
#[derive(Debug)]
struct Tether(Arc<Engine>);

impl Drop for Tether {
    fn drop(&mut self) {
        let engine = self.0.clone();
        if let Ok(runtime) = tokio::runtime::Handle::try_current()
            && !engine.closing.is_cancelled()
        {
            runtime.spawn(async move { engine.close().await });
        }
    }
}

impl Caisson {
    /// Opens the data folder, making it if need be. Call this within a tokio runtime.
    pub async fn open(config: Config) -> Result<Self> {
        Ok(Self::on(Engine::open(config, None).await?))
    }

    pub(crate) fn on(engine: Arc<Engine>) -> Self {
        let (caller, tether) = (Caller::operator(), Tether(engine.clone()));
        Self { engine, caller: caller.into(), _tether: tether.into() }
    }

    /// The same data folder, as `caller` sees it.
    pub(crate) fn acting_as(&self, caller: Caller) -> Self {
        Self { caller: caller.into(), ..self.clone() }
    }

    /// Deletes this process's sandboxes, and waits until they are gone.
    pub async fn close(self) {
        self.engine.close().await;
    }

    /// Creates a sandbox that is ready for a command.
    pub async fn create(&self, sandbox: NewSandbox) -> Result<Sandbox> {
        let Self { engine, caller, .. } = self.clone();
        let cell = detached(async move {
            let began = Instant::now();
            let cell = engine.create(&caller, sandbox).await;
            engine.metrics.created(&cell, began.elapsed());
            cell
        })
        .await?;
        Ok(Sandbox::new(self, cell.id.clone()))
    }

    /// The sandbox with this id or name. It may be a deleted one, whose trace is still kept.
    pub fn sandbox(&self, key: &str) -> Result<Sandbox> {
        let cell = self.engine.cells.lock().get(key).cloned();
        let found = match cell {
            Some(cell) => Some((cell.id.clone(), cell.owner())),
            None => (self.engine.store.read(|db| sandboxes::find(db, self.caller.owner(), key))?)
                .map(|record| (record.info.id, record.owner)),
        };
        match found {
            Some((id, owner)) if self.caller.sees(&owner) => Ok(Sandbox::new(self, id)),
            _ => Err(Error::not_found("sandbox", key)),
        }
    }

    /// A page of the sandboxes.
    pub fn sandboxes(&self, filter: &ListFilter) -> Result<Page<SandboxInfo>> {
        let runtime = self.engine.folder.runtime();
        let mut page = self
            .engine
            .store
            .read(|db| sandboxes::list(db, runtime, self.caller.scope(), filter))?;
        // The stored descriptions lack `env` and `spent`.
        let current = |stored: SandboxInfo| {
            let cell = self.engine.cells.lock().get(&stored.id).cloned();
            cell.map(|cell| cell.current_info())
        };
        page.items = page.items.into_iter().filter_map(current).collect::<Result<_>>()?;
        Ok(page)
    }

    /// The snapshot with this id or name.
    pub fn snapshot(&self, key: &str) -> Result<Snapshot> {
        Ok(Snapshot { caisson: self.clone(), record: self.engine.snapshot(&self.caller, key)? })
    }

    /// A page of the snapshots.
    pub fn snapshots(&self, filter: &ListFilter) -> Result<Page<SnapshotInfo>> {
        self.engine.store.read(|db| snapshots::list(db, self.caller.scope(), filter))
    }

    /// Stores what [`Snapshot::export`] wrote, under a new id and the name that it had. If that
    /// fails, as when the name is in use, nothing changes.
    pub async fn import(
        &self,
        archive: impl Stream<Item = Result<Bytes>> + Send + 'static,
    ) -> Result<Snapshot> {
        self.import_as(None, archive).await
    }

    /// The same, under `name` if one is given.
    pub async fn import_as(
        &self,
        name: Option<String>,
        archive: impl Stream<Item = Result<Bytes>> + Send + 'static,
    ) -> Result<Snapshot> {
        let record = self.engine.import(&self.caller, name, archive).await?;
        Ok(Snapshot { caisson: self.clone(), record })
    }

    /// Stores a secret. Running sandboxes use the new value from their next request.
    pub async fn set_secret(&self, name: &str, secret: NewSecret) -> Result<()> {
        self.engine.secrets.put(&self.caller, name, secret)?;
        self.refresh_secrets().await
    }

    /// Removes a secret. Requests that need it fail from now on.
    pub async fn delete_secret(&self, name: &str) -> Result<()> {
        self.engine.secrets.remove(self.caller.owner(), name)?;
        self.refresh_secrets().await
    }

    async fn refresh_secrets(&self) -> Result<()> {
        let engine = self.engine.clone();
        Ok(tokio::spawn(async move { engine.refresh_secrets().await }).await?)
    }

    /// The secrets' names and hosts.
    pub fn secrets(&self) -> Result<Vec<SecretInfo>> {
        self.engine.secrets.list(self.caller.owner())
    }

    /// Builds an image, and waits until it is ready. [`Caisson::images`] shows the progress.
    pub async fn build_image(&self, image: NewImage) -> Result<ImageInfo> {
        self.engine.build_image(&self.caller, image).await
    }

    /// The images, with those that are being built.
    pub fn images(&self) -> Result<Vec<ImageInfo>> {
        self.engine.images(&self.caller)
    }

    /// Deletes an image. Sandboxes and snapshots that descend from it keep what they need.
    pub async fn delete_image(&self, name: &str) -> Result<()> {
        self.engine.delete_image(&self.caller, name).await
    }

    /// The policy with its grants written out as rules, as they are on this host.
    pub async fn expand(&self, policy: &PolicySpec) -> Result<PolicySpec> {
        Ok(self.engine.expand(&self.caller, policy).await?.0.policy)
    }

    /// Whether a request would pass the policy, and by which rule.
    pub async fn explain(
        &self,
        policy: &PolicySpec,
        method: &str,
        url: &str,
        tainted: bool,
    ) -> Result<Explanation> {
        let (_, policy) = self.engine.expand(&self.caller, policy).await?;
        caisson_policy::explain(&policy, url, method, tainted).map_err(Error::invalid)
    }
}
