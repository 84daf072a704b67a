//! Makes the layers that an export holds: what the snapshot shows, and nothing of its past.
//!
//! The host does not read a guest's file system. A throwaway machine erases what deleted files left
//! there, and each chain is then merged, which drops the pages that a later layer overwrote.

mod free_pages;

use std::fs::File;
use std::io::Seek;
use std::sync::Arc;

use caisson_agent_protocol::Request;
use caisson_layer::{Kind, Layer};
use caisson_vmm_protocol::Order;
use tokio::task::spawn_blocking;

use super::Throwaway;
use crate::engine::{Engine, Hold};
use crate::error::{Code, Error, Result};
use crate::machine::{Machine, Saving};
use crate::model::Size;
use crate::store::records::{SnapshotRecord, Stack};

const DISK: Saving = Saving { memory: false, whole: false, resume: false };
const DISK_AND_MEMORY: Saving = Saving { memory: true, ..DISK };

/// The disk's layer and then the memory's, and how many are the disk's. They have no names, and
/// outlive a deletion of the snapshot.
pub(super) async fn layers(
    engine: &Arc<Engine>,
    record: &SnapshotRecord,
) -> Result<(Vec<File>, usize)> {
    let (stack, _hold) = scrubbed(engine, record)
        .await
        .map_err(|error| error.during("cannot clear the export of deleted data"))?;
    let mut files = Vec::new();
    for chain in [&stack.disk, &stack.memory].into_iter().filter(|chain| !chain.is_empty()) {
        let (engine, layers) = (engine.clone(), open(engine, chain).await?);
        let merge = move || {
            engine.layers.check_room(layers.iter().map(Layer::file_size).sum())?;
            let mut file = tempfile::tempfile_in(engine.folder.run())?;
            caisson_layer::merge(&layers, &file)?;
            file.rewind()?;
            Ok::<_, Error>(file)
        };
        files.push(spawn_blocking(merge).await??);
    }
    Ok((files, 1))
}

/// The disk of a saved machine with all that its guest had written, for one that boots from it.
///
/// If the guest had not `flushed` when it was saved, it does so now, in a throwaway machine. Where
/// its memory cannot run, the disk is all that there is.
pub(crate) async fn bootable_disk(
    engine: &Arc<Engine>,
    stack: &Stack,
    size: Size,
    flushed: bool,
) -> Result<(Stack, Hold)> {
    let hold = engine.layers.hold(stack)?;
    if flushed || stack.memory.is_empty() {
        return Ok((stack.disk_only(), hold));
    }
    let guest = match Throwaway::start(engine, stack.clone(), size).await {
        Ok(guest) if has_memory(&guest.machine) => guest,
        Err(error) if error.code() != Code::Corrupt => return Err(error),
        _ => {
            let layer = stack.memory.last();
            tracing::warn!(layer, "saved memory cannot run, so its disk is not flushed");
            return Ok((stack.disk_only(), hold));
        }
    };
    let frozen = guest.machine.freeze(true).await;
    frozen.map_err(|error| error.during("the saved guest does not flush its disk"))?;
    let mut saved = guest.machine.save(engine, stack, DISK).await?;
    guest.machine.kill().await;
    saved.stack.disk = saved.hold.shorten(Kind::Disk, size.disk_mib, &saved.stack.disk).await?;
    Ok((saved.stack, saved.hold))
}

/// The snapshot's layers, under new ones that cover what was deleted.
async fn scrubbed(engine: &Arc<Engine>, record: &SnapshotRecord) -> Result<(Stack, Hold)> {
    let (stack, size) = (&record.stack, record.info.machine);
    let hold = engine.layers.hold(stack)?;
    let disk = open(engine, &stack.disk).await?;
    if disk.iter().flat_map(Layer::runs).all(|run| run.zero) {
        return Ok((stack.clone(), hold));
    }
    let guest = Throwaway::start(engine, stack.clone(), size).await?;
    let machine = &guest.machine;
    let scrubbed = if stack.memory.is_empty() {
        machine.call(&Request::Scrub).await?;
        machine.freeze(true).await?;
        machine.save(engine, stack, DISK).await.map(|saved| (saved.stack, saved.hold))
    } else if has_memory(machine) {
        scrub_with_memory(engine, machine, stack, size).await
    } else if record.origin.is_none() {
        // An import that cannot run here is passed on with no more than its archive held.
        Ok((stack.clone(), hold))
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
    engine: &Engine,
    machine: &Machine,
    stack: &Stack,
    size: Size,
) -> Result<(Stack, Hold)> {
    match machine.call(&Request::Scrub).await {
        // An older agent can only flush, after which its kernel discards the blocks that are free.
        Err(error) if error.code() == Code::Unsupported => machine.freeze(true).await?,
        answer => drop(answer?),
    }
    let before = machine.save(engine, stack, Saving { resume: true, ..DISK_AND_MEMORY }).await?;
    machine.order(Order::Commit).await?;

    // The guest's kernel runs while it lists its free pages, and takes some of them. It also writes
    // to those, so they are in the last layer, which lies over the zeros.
    let mut stack = before.stack;
    stack.memory.push(free_pages::store(&before.hold, machine, size.memory_mib).await?);
    let after = machine.save(engine, &stack, DISK_AND_MEMORY).await?;
    Ok((after.stack, after.hold))
}

/// A throwaway machine boots the disk if it cannot restore the memory.
fn has_memory(machine: &Machine) -> bool {
    !machine.running.mapped.memory.is_empty()
}

async fn open(engine: &Engine, chain: &[String]) -> Result<Vec<Layer>> {
    let mut files = Vec::new();
    for id in chain {
        files.push(engine.layers.open_one(id).await?);
    }
    spawn_blocking(|| files.into_iter().map(|file| Ok(Layer::open(file)?)).collect()).await?
}
