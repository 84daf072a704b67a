//! Machines that only serve the files of a saved state.

use std::sync::Arc;

use caisson_agent_protocol::{Entry, Request};
use caisson_blobs::PinGuard;
use caisson_catalog::records::Chains;
use caisson_layer::Kind;
use caisson_model::{Code, Result, Size};

use super::save::Saving;
use super::start::Vm;
use crate::resources::Resources;

/// It has no network and is never set up, so its commands stay frozen, and it sees the writes that
/// they had not yet flushed.
#[derive(Debug)]
pub struct TempVm {
    pub vm: Arc<Vm>,
    _pin: PinGuard,
}

impl TempVm {
    /// It boots the disk if it cannot restore the memory.
    pub async fn start(resources: &Resources, chains: &Chains, size: Size) -> Result<Self> {
        let _pin = resources.pin(chains).await?;
        let vm = match Vm::start(resources, size, chains).await {
            Err(error) if error.code() == Code::Incompatible => {
                Vm::start(resources, size, &chains.disk_only()).await?
            }
            vm => vm?,
        };
        Ok(Self { vm, _pin })
    }

    pub fn has_memory(&self) -> bool {
        !self.vm.mapped.memory.is_empty()
    }

    /// Every file in a saved state.
    pub async fn manifest(
        resources: &Resources,
        chains: &Chains,
        size: Size,
    ) -> Result<Vec<Entry>> {
        let reader = Self::start(resources, chains, size).await?;
        let entries = reader.vm.session()?.list(&Request::Manifest).await;
        reader.vm.kill().await;
        entries
    }
}

/// The disk of a saved machine with all that its guest had written, for one that boots from it.
///
/// If the guest had not `flushed` when it was saved, it does so now, in a temporary machine. Where
/// its memory cannot run, the disk is all that there is.
pub async fn bootable_disk(
    resources: &Resources,
    chains: &Chains,
    size: Size,
    flushed: bool,
) -> Result<(Chains, PinGuard)> {
    let pin = resources.pin(chains).await?;
    if flushed || chains.memory.is_empty() {
        return Ok((chains.disk_only(), pin));
    }
    let guest = match TempVm::start(resources, chains, size).await {
        Ok(guest) if guest.has_memory() => guest,
        Err(error) if error.code() != Code::Corrupt => return Err(error),
        _ => {
            let layer = chains.memory.last().map(|id| &**id);
            tracing::warn!(layer, "saved memory cannot run, so its disk is not flushed");
            return Ok((chains.disk_only(), pin));
        }
    };
    let frozen = guest.vm.freeze(true).await;
    frozen.map_err(|error| error.during("the saved guest does not flush its disk"))?;
    let mut saved = guest.vm.save(resources, chains, Saving::DISK).await?;
    guest.vm.kill().await;
    saved.chains.disk = saved.pin.shorten(Kind::Disk, size.disk_mib, &saved.chains.disk).await?;
    Ok((saved.chains, saved.pin))
}
