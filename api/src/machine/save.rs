//! Takes a machine's changes into the store, as new layers.

use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::time::{Duration, Instant};

use caisson_agent_protocol::Request;
use caisson_layer::Kind;
use caisson_vmm_protocol::Order;
use futures_util::future::OptionFuture;
use rustix::net::{RecvFlags, recv};
use tokio_util::sync::{CancellationToken, DropGuard};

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
    /// How long its commands stood still.
    pub stopped: Duration,
    pub hold: Hold,
}

impl Machine {
    /// Stops the guest's commands, and with `disk` flushes and freezes its file system.
    pub async fn freeze(&self, disk: bool) -> Result<()> {
        self.call(&Request::Freeze { disk }).await.map(drop)
    }

    /// Like [`Machine::save`], for a guest that runs. Its commands are frozen in what is saved, so
    /// that a restore can set the clock before they go on. Here they stand still only until the
    /// instant is fixed.
    pub async fn save_running(
        self: &Arc<Self>,
        engine: &Engine,
        head: &Stack,
        saving: Saving,
    ) -> Result<Saved> {
        if saving.memory && saving.resume && !saving.whole {
            self.order(Order::Stage).await?;
        }
        let (began, fixed) = (Instant::now(), CancellationToken::new());
        let (machine, awaited) = (self.clone(), fixed.clone());
        let thaw = saving.resume.then(|| {
            tokio::spawn(async move {
                awaited.cancelled().await;
                let mut session = machine.session()?;
                session.send(&Request::Thaw, &[]).await?;
                // With many changes, the guest stays stopped until they are all sent.
                session.receive_eventually().await?;
                machine.keep(session);
                Ok::<_, crate::Error>(began.elapsed())
            })
        });
        let fixed = fixed.drop_guard();
        // Saving memory does not depend on the guest's help, but an unflushed disk lacks writes.
        let saved = match self.freeze(!saving.memory).await {
            Err(error) if !saving.memory => Err(error).inspect_err(|_| drop(fixed)),
            _ => self.store(engine, head, saving, Some(fixed)).await,
        };
        let mut stopped = began.elapsed();
        if let Some(thaw) = thaw {
            match tokio::time::timeout(self.patience, thaw).await {
                Ok(Ok(Ok(until_thawed))) => stopped = until_thawed,
                _ => drop(self.condemn("the guest did not go on after a snapshot").await),
            }
        }
        saved.map(|saved| Saved { stopped, ..saved })
    }

    /// Stores what changed since `head`. The caller sends `Commit` once a record names the result.
    pub async fn save(&self, engine: &Engine, head: &Stack, saving: Saving) -> Result<Saved> {
        self.store(engine, head, saving, None).await
    }

    /// Drops `fixed` once nothing that the guest does can reach the layers.
    async fn store(
        &self,
        engine: &Engine,
        head: &Stack,
        saving: Saving,
        fixed: Option<DropGuard>,
    ) -> Result<Saved> {
        let Saving { memory, whole, resume } = saving;
        engine.layers.check_room(0)?;
        let hold = engine.layers.hold(head)?;
        let mut sockets = Vec::new();
        let disk = receive(&hold, Kind::Disk, self.size.disk_mib, &mut sockets, fixed)?;
        let ram =
            memory.then(|| receive(&hold, Kind::Memory, self.size.memory_mib, &mut sockets, None));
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
        outcome?;

        let mut stack = if whole { Stack::default() } else { head.clone() };
        let (disk_bytes, memory_bytes) = (disk.bytes, ram.as_ref().map_or(0, |ram| ram.bytes));
        stack.disk.push(disk.id);
        match ram {
            Some(ram) => stack.memory.push(ram.id),
            None => stack.memory.clear(),
        }
        Ok(Saved { stack, memory_bytes, disk_bytes, stopped: Duration::ZERO, hold })
    }
}

/// Starts storing the layer that the VMM will write to the socket that is added to `sockets`.
/// `until_first_byte` is dropped then, and nothing is done before, so as not to delay the VMM.
fn receive(
    hold: &Hold,
    kind: Kind,
    size_mib: u32,
    sockets: &mut Vec<OwnedFd>,
    until_first_byte: Option<DropGuard>,
) -> Result<impl Future<Output = Result<Stored>> + use<>> {
    let (mut ours, theirs) = UnixStream::pair()?;
    ours.set_read_timeout(Some(STALL))?;
    sockets.push(theirs.into());
    let hold = hold.clone();
    let storing = tokio::task::spawn_blocking(move || {
        rustix::io::retry_on_intr(|| recv(&ours, &mut [0], RecvFlags::PEEK))
            .map_err(io::Error::from)?;
        drop(until_first_byte);
        hold.store(kind, size_mib, move |file| Ok(io::copy(&mut ours, file).map(drop)?))
    });
    Ok(async { storing.await? })
}
