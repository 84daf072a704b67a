//! Opens a host, takes over what earlier processes left, and starts its background work.

use std::sync::Arc;

use caisson_catalog::sandboxes::{self, Holder};
use caisson_folder::DAEMON;
use caisson_model::Result;

use crate::host::Host;
use crate::recover::{Found, dismiss_strays, reopen};
use crate::resources::{HostConfig, Resources};
use crate::{fleet, janitor, pressure};

pub async fn open(config: HostConfig) -> Result<Arc<Host>> {
    let host = Host::new(Resources::open(config).await?);
    let resources = &host.resources;
    match resources.fleet {
        Some(_) => fleet::start(&host).await?,
        None => start_alone(&host).await?,
    }
    resources.background(janitor::run(host.clone()));
    resources.background(pressure::run(host.clone()));
    Ok(host)
}

async fn start_alone(host: &Host) -> Result<()> {
    let resources = &host.resources;
    // The janitor or the next start does these, and a full disk must not keep this one from serving.
    if let Err(error) = clear_leftovers(resources).await {
        tracing::warn!(%error, "cannot clear what an earlier process left");
    }
    if resources.config.is_daemon {
        for row in dismiss_strays(resources).await? {
            let (holder, term) = (Holder { runtime: DAEMON.into(), epoch: 0 }, resources.term());
            reopen(host, Found { row, holder, term, lost_host: None, is_revoked: false }).await?;
        }
        resources.layers.collect().await;
        if let Err(error) = resources.layers.sweep().await {
            tracing::warn!(%error, "cannot remove the layers that no record names");
        }
    }
    Ok(())
}

async fn clear_leftovers(resources: &Resources) -> Result<()> {
    janitor::clear_dead_runtimes(resources).await?;
    let (retention, is_daemon) = (resources.retention_seconds(), resources.config.is_daemon);
    let not_ours = (!is_daemon).then_some(DAEMON);
    let records = resources.records();
    records
        .write_lazily(move |db| sandboxes::set_missing_retention(db, retention, not_ours))
        .await?;
    if is_daemon {
        resources.catalog.wipe_leftovers().await?;
        resources.layers.release_pins(DAEMON).await?;
    }
    Ok(())
}
