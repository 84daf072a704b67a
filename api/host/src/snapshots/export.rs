//! Makes the layers that an export holds: what the snapshot shows, and nothing of its past.
//!
//! The host does not read a guest's file system. A temporary machine erases what deleted files left
//! there, and each chain is then merged, which drops the pages that a later layer overwrote.

use std::fs::File;
use std::io::Seek;

use caisson_agent_protocol::Request;
use caisson_blobs::{PinGuard, layer_error};
use caisson_catalog::records::{Chains, SnapshotRecord};
use caisson_layer::Layer;
use caisson_model::{Code, Error, LayerId, Result, Size};
use caisson_vmm_protocol::Order;
use tokio::task::spawn_blocking;

use super::free_pages;
use crate::resources::Resources;
use crate::vm::{Saving, TempVm, Vm};

/// The disk's layer and then the memory's, and how many are the disk's. They have no names, and
/// outlive a deletion of the snapshot.
pub(super) async fn layers(
    resources: &Resources,
    record: &SnapshotRecord,
) -> Result<(Vec<File>, usize)> {
    let (chains, _pin) = scrubbed(resources, record)
        .await
        .map_err(|error| error.during("cannot clear the export of deleted data"))?;
    let mut files = Vec::new();
    for chain in [&chains.disk, &chains.memory].into_iter().filter(|chain| !chain.is_empty()) {
        let (folder, layers) = (resources.folder.run(), open(resources, chain).await?);
        resources.layers.check_room(layers.iter().map(Layer::file_size).sum()).await?;
        let merge = move || {
            let mut file = tempfile::tempfile_in(folder)?;
            caisson_layer_tools::merge(&layers, &file).map_err(layer_error)?;
            file.rewind()?;
            Ok::<_, Error>(file)
        };
        files.push(spawn_blocking(merge).await??);
    }
    Ok((files, 1))
}

/// The snapshot's layers, under new ones that cover what was deleted.
async fn scrubbed(resources: &Resources, record: &SnapshotRecord) -> Result<(Chains, PinGuard)> {
    let (chains, size) = (&record.chains, record.info.machine);
    let pin = resources.pin(chains).await?;
    let disk = open(resources, &chains.disk).await?;
    if disk.iter().flat_map(Layer::runs).all(|run| run.zero) {
        return Ok((chains.clone(), pin));
    }
    let guest = TempVm::start(resources, chains, size).await?;
    let machine = &*guest.vm;
    let scrubbed = if chains.memory.is_empty() {
        machine.call(&Request::Scrub).await?;
        machine.freeze(true).await?;
        machine.save(resources, chains, Saving::DISK).await.map(|saved| (saved.chains, saved.pin))
    } else if guest.has_memory() {
        scrub_with_memory(resources, machine, chains, size).await
    } else if record.origin.is_none() {
        // An import that cannot run here is passed on with no more than its archive held.
        Ok((chains.clone(), pin))
    } else {
        let message = "its memory cannot run on this host; create a sandbox from it with \
                       `disk_only`, and export a snapshot of that";
        Err(Error::new(Code::Incompatible, message))
    };
    machine.kill().await;
    scrubbed
}

/// The guest's commands stay frozen throughout, as a restore expects to find them.
async fn scrub_with_memory(
    resources: &Resources,
    machine: &Vm,
    chains: &Chains,
    size: Size,
) -> Result<(Chains, PinGuard)> {
    match machine.call(&Request::Scrub).await {
        // An older agent can only flush, after which its kernel discards the blocks that are free.
        Err(error) if error.code() == Code::Unsupported => machine.freeze(true).await?,
        answer => drop(answer?),
    }
    let before = machine.save(resources, chains, Saving { resume: true, ..Saving::ALL }).await?;
    machine.order(Order::Commit).await?;

    // The guest's kernel runs while it lists its free pages, and takes some of them. It also writes
    // to those, so they are in the last layer, which lies over the zeros.
    let mut chains = before.chains;
    chains.memory.push(free_pages::store(&before.pin, machine, size.memory_mib).await?);
    let after = machine.save(resources, &chains, Saving::ALL).await?;
    Ok((after.chains, after.pin))
}

async fn open(resources: &Resources, chain: &[LayerId]) -> Result<Vec<Layer>> {
    let mut files = Vec::new();
    for id in chain {
        files.push(resources.layers.open_one(id).await?);
    }
    spawn_blocking(|| {
        files.into_iter().map(|file| Layer::open(file).map_err(layer_error)).collect()
    })
    .await?
}
