//! What a host does as a member of a fleet: it keeps its lease, takes and hands over sandboxes, and
//! shares in the upkeep.

mod holding;
mod lease;
mod upkeep;

use std::sync::Arc;

use caisson_model::Result;
use futures_util::future::join_all;

pub use self::lease::leave;
use crate::host::Host;
use crate::recover::dismiss_strays;

/// Joins the fleet, and takes over the sandboxes that this folder's last daemon still holds.
pub async fn start(host: &Arc<Host>) -> Result<()> {
    let resources = &host.resources;
    let deadline = lease::join(resources).await?;
    // A VMM whose sandbox another host has taken must never get the new lease.
    let rows = dismiss_strays(resources).await?;
    resources.machines.extend_lease(deadline);
    resources.background(lease::keep(host.clone()));
    host.forbid_fleet().await;
    for taken in join_all(rows.iter().map(|row| host.take(&row.id))).await {
        if let Err(error) = taken {
            tracing::warn!(%error, "cannot take over a sandbox yet");
        }
    }
    upkeep::start(host);
    Ok(())
}
