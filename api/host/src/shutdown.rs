//! Stops everything that a host runs.

use std::sync::Arc;

use futures_util::StreamExt;

use crate::fleet;
use crate::host::Host;
use crate::resources::Resources;
use crate::sandbox::LiveSandbox;

/// How many sandboxes are suspended at once.
const PARALLEL_STOPS: usize = 8;

impl Host {
    /// Suspends a single host's sandboxes, releases those that a fleet's host still holds after its
    /// drain, or deletes an embedding program's. One that cannot be saved or moved keeps its VMM, for
    /// the next daemon to adopt. No other VMM is left.
    pub async fn close(&self) {
        let resources = &self.resources;
        resources.closing.cancel();
        let _closed = resources.shutdown_gate.write().await;
        let stop = async |sandbox: Arc<LiveSandbox>| {
            let stopped = match (&resources.fleet, resources.config.is_daemon) {
                (Some(_), _) => sandbox.release().await,
                (None, true) => sandbox.stop().await,
                (None, false) => sandbox.delete().await,
            };
            if let Err(error) = stopped {
                tracing::error!(sandbox = %sandbox.id, %error, "cannot stop a sandbox cleanly");
            }
            sandbox.close().await;
        };
        let stops: Vec<_> = self.sandboxes.all().into_iter().map(stop).collect();
        futures_util::stream::iter(stops).buffer_unordered(PARALLEL_STOPS).collect::<()>().await;
        resources.credentials.close().await;
        self.spares.drain(|_| true).await;
        resources.machines.close().await;
        match &resources.fleet {
            Some(membership) => {
                if let Err(error) = fleet::leave(membership).await {
                    tracing::warn!(%error, "this host stays listed until its lease ends");
                }
            }
            None => tidy_folder(resources).await,
        }
        resources.folder.release();
        resources.config.telemetry.close().await;
    }
}

async fn tidy_folder(resources: &Resources) {
    if let Err(error) = resources.layers.release_pins(resources.folder.runtime()).await {
        tracing::warn!(%error, "cannot release layers until the next start");
    }
    resources.layers.collect().await;
    if let Err(error) = resources.catalog.checkpoint().await {
        tracing::warn!(%error, "caisson.db-wal keeps the last commits");
    }
}
