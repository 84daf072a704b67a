//! Everything that one process runs.

use std::collections::HashMap;
use std::sync::Arc;

use caisson_catalog::pins;
use caisson_model::{HostState, Owner, Result};
use futures_util::future::join_all;
use parking_lot::Mutex;
use tokio::sync::Semaphore;

use crate::images::{DEFAULT, Images, Wanted};
use crate::metrics::Gauges;
use crate::resources::Resources;
use crate::sandbox::Sandboxes;
use crate::spares::Spares;
use crate::vm::Vm;

pub struct Host {
    pub resources: Arc<Resources>,
    pub images: Arc<Images>,
    pub sandboxes: Arc<Sandboxes>,
    pub(crate) spares: Arc<Spares>,
    /// The builds that each owner may still start here.
    pub(crate) build_slots: Mutex<HashMap<Owner, Arc<Semaphore>>>,
}

impl Host {
    pub(crate) fn new(resources: Arc<Resources>) -> Arc<Self> {
        let spares = Arc::new(Spares::default());
        Arc::new(Self {
            images: Images::new(resources.clone(), spares.clone()),
            sandboxes: Arc::default(),
            build_slots: Mutex::default(),
            resources,
            spares,
        })
    }

    /// Makes the default image and its base, so that the first create is quick.
    pub async fn prepare_default_image(self: &Arc<Self>) -> Result<()> {
        let image = self.images.get(&Owner::operator(), DEFAULT).await?;
        let size = Wanted::default().size_for(&self.resources, &image)?;
        self.base(&image, size).await.map(drop)
    }

    /// Boots a guest and ends it. A create only restores one, which may have booted long ago.
    pub async fn try_boot(&self) -> Result<()> {
        let image = self.images.get(&Owner::operator(), DEFAULT).await?;
        let size = Wanted::default().size_for(&self.resources, &image)?;
        Vm::start(&self.resources, size, &image.chains).await?.kill().await;
        Ok(())
    }

    /// Gives each sandbox that injects secrets their present values.
    pub async fn refresh_secrets(&self) {
        self.resources.credentials.forget();
        // A gateway that cannot be told is ended, which its own sandbox reports.
        join_all(self.sandboxes.all().iter().map(|sandbox| sandbox.refresh_secrets())).await;
    }

    /// The metrics, in Prometheus's text format.
    pub async fn render_metrics(&self) -> Result<String> {
        let resources = &self.resources;
        let (layer_bytes, fetched_bytes) = match resources.layers.cache_bytes() {
            Some(cache) => cache,
            None => (resources.records().read(pins::total_bytes).await?, 0),
        };
        let records = self.sandboxes.all().into_iter().flat_map(|sandbox| sandbox.record());
        resources.metrics.render(Gauges {
            states: records.map(|record| record.info.state).collect(),
            pool_ready: self.spares.count(None),
            pool_size: resources.config.pools.iter().map(|pool| pool.size).sum(),
            layer_bytes,
            fetched_bytes,
            room: resources.room(),
            is_draining: resources
                .fleet
                .as_ref()
                .is_some_and(|it| it.state() == HostState::Draining),
            has_lease: resources.machines.has_lease(),
            emulated: resources.platform().emulated_status(),
        })
    }
}

impl std::fmt::Debug for Host {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        out.debug_tuple("Host").field(&self.resources.folder.root()).finish()
    }
}
