//! Takes a machine's changes into the store, as new layers.

use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::time::Duration;

use caisson_agent_protocol::Request;
use caisson_layer::Kind;
use caisson_vmm_protocol::{Order, Outcome};
use futures_util::future::OptionFuture;

use super::Machine;
use crate::engine::{Engine, Hold, Stored};
use crate::error::Result;
use crate::store::records::Stack;

/// How long a VMM may go without sending any of a layer. The memory's may wait for the disk's.
const STALL: Duration = Duration::from_secs(1800);

/// What to save, and how.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Saving {
    pub memory: bool,
    pub whole: bool,
    /// Whether the machine runs on afterwards.
    pub resume: bool,
}

/// A machine's state in the store. Until a record names it, `hold` keeps its layers.
#[derive(Debug)]
pub(crate) struct Saved {
    pub stack: Stack,
    pub memory_bytes: u64,
    pub disk_bytes: u64,
    pub paused_us: u64,
    pub hold: Hold,
}

impl Machine {
    /// Stops the guest's commands, and with `disk` flushes and freezes its file system.
    pub async fn freeze(&self, disk: bool) -> Result<()> {
        self.call(&Request::Freeze { disk }).await.map(drop)
    }

    /// Stores what changed since `head`. The caller sends `Commit` once a record names the result.
    pub async fn save(&self, engine: &Engine, head: &Stack, saving: Saving) -> Result<Saved> {
        let Saving { memory, whole, resume } = saving;
        engine.layers.check_room(0)?;
        let hold = engine.layers.hold(head)?;
        let mut sockets = Vec::new();
        let disk = receive(&hold, Kind::Disk, self.size.disk_mib, &mut sockets)?;
        let ram = memory.then(|| receive(&hold, Kind::Memory, self.size.memory_mib, &mut sockets));
        let ram = OptionFuture::from(ram.transpose()?);
        let outcome = self.link.order(Order::Snapshot { memory, whole, resume }, sockets);
        let (disk, ram) = tokio::join!(disk, ram);

        // When the store fails, the VMM only sees a closed socket; when the VMM fails, the store
        // only sees a short layer. Report whichever came first.
        let outcome = self.in_time(outcome).await;
        let (disk, ram) = match (disk, ram.transpose()) {
            (Ok(disk), Ok(ram)) => (disk, ram),
            (Err(error), _) | (_, Err(error)) if error.code() != crate::Code::Corrupt => {
                return Err(error);
            }
            (Err(error), _) | (_, Err(error)) => return Err(outcome.err().unwrap_or(error)),
        };
        let paused_us = if let Outcome::Saved { paused_us } = outcome? { paused_us } else { 0 };

        let mut stack = if whole { Stack::default() } else { head.clone() };
        let (disk_bytes, memory_bytes) = (disk.bytes, ram.as_ref().map_or(0, |ram| ram.bytes));
        stack.disk.push(disk.id);
        match ram {
            Some(ram) => stack.memory.push(ram.id),
            None => stack.memory.clear(),
        }
        Ok(Saved { stack, memory_bytes, disk_bytes, paused_us, hold })
    }
}

/// Starts storing the layer that the VMM will write to the socket that is added to `sockets`.
fn receive(
    hold: &Hold,
    kind: Kind,
    size_mib: u32,
    sockets: &mut Vec<OwnedFd>,
) -> Result<impl Future<Output = Result<Stored>> + use<>> {
    let (mut ours, theirs) = UnixStream::pair()?;
    ours.set_read_timeout(Some(STALL))?;
    sockets.push(theirs.into());
    let hold = hold.clone();
    let storing = tokio::task::spawn_blocking(move || {
        hold.store(kind, size_mib, move |file| Ok(io::copy(&mut ours, file).map(drop)?))
    });
    Ok(async { storing.await? })
}
