//! Takes a machine's changes into the store, as new layers.

use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use caisson_agent_protocol::Request;
use caisson_layer::Kind;
use caisson_vmm_protocol::Order;
use futures_util::future::OptionFuture;
use rustix::net::{RecvFlags, recv};
use tokio_util::sync::{CancellationToken, DropGuard};

use super::Machine;
use crate::engine::{Engine, Hold, Stored};
use crate::error::{Code, Error, Result};
use crate::store::records::Stack;

/// How long a VMM may go without sending any of a layer. Each may wait for the other.
const STALL: Duration = Duration::from_secs(1800);
/// How long a save waits for a flush that it can do without.
const FLUSH_TIMEOUT: Duration = Duration::from_secs(30);

/// Whether the guest first writes to its disk what it has only cached.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Flush {
    No,
    /// If the guest does not, the save goes on: its memory holds the writes.
    IfPossible,
    Required,
}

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
    /// Whether its disk holds all that was written before the save.
    pub flushed: bool,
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
        flush: Flush,
    ) -> Result<Saved> {
        engine.layers.check_room(0)?;
        // An older agent flushes only as it freezes the disk.
        let (mut flushed, mut freezes_disk) = (false, !saving.memory);
        if flush != Flush::No {
            match flush.bound(self.call(&Request::Flush)).await {
                Err(error) if error.code() == Code::Unsupported => freezes_disk = true,
                answer => flushed = flush.judge(answer)?,
            }
        }
        let stages = saving.memory && saving.resume && !saving.whole;
        let staged = stages.then(|| self.link.order(Order::Stage, Vec::new()));
        let hold = prepare(engine, head, saving).await?;
        if let Some(staged) = staged {
            self.in_time(staged).await?;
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
                Ok::<_, Error>(began.elapsed())
            })
        });
        let fixed = fixed.drop_guard();
        let saved = async {
            // Saving memory does not depend on the guest's help.
            let frozen = self.freeze(freezes_disk).await;
            if freezes_disk {
                flushed = flush.judge(frozen)?;
            }
            self.store(hold, head, saving, Some(fixed)).await
        }
        .await;
        let mut stopped = began.elapsed();
        if let Some(thaw) = thaw {
            match tokio::time::timeout(self.patience, thaw).await {
                Ok(Ok(Ok(until_thawed))) => stopped = until_thawed,
                _ => drop(self.condemn("the guest did not go on after a snapshot").await),
            }
        }
        saved.map(|saved| Saved { stopped, flushed, ..saved })
    }

    /// Like [`Machine::save`], for a guest that is paused. To flush, its kernel runs for a moment,
    /// with the commands frozen. The disk stays frozen too, until the guest is set up again.
    pub async fn save_paused(
        &self,
        engine: &Engine,
        head: &Stack,
        saving: Saving,
        flush: Flush,
    ) -> Result<Saved> {
        if flush != Flush::No && !self.flushed.load(Ordering::Relaxed) {
            self.order(Order::Resume).await?;
            let frozen = flush.bound(self.freeze(true)).await;
            self.order(Order::Pause).await?;
            self.flushed.store(flush.judge(frozen)?, Ordering::Relaxed);
        }
        let saved = self.save(engine, head, Saving { resume: false, ..saving }).await?;
        Ok(Saved { flushed: self.flushed.load(Ordering::Relaxed), ..saved })
    }

    /// Stores what changed since `head`. The caller sends `Commit` once a record names the result.
    pub async fn save(&self, engine: &Engine, head: &Stack, saving: Saving) -> Result<Saved> {
        engine.layers.check_room(0)?;
        self.store(prepare(engine, head, saving).await?, head, saving, None).await
    }

    /// Drops `fixed` once nothing that the guest does can reach the layers.
    async fn store(
        &self,
        hold: Hold,
        head: &Stack,
        saving: Saving,
        fixed: Option<DropGuard>,
    ) -> Result<Saved> {
        let Saving { memory, whole, resume } = saving;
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
            (Err(error), _) | (_, Err(error)) if error.code() != Code::Corrupt => {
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
        Ok(Saved { stack, memory_bytes, disk_bytes, stopped: Duration::ZERO, flushed: false, hold })
    }
}

impl Flush {
    /// Gives up early on a flush that the save can do without.
    async fn bound<T>(self, answer: impl Future<Output = Result<T>>) -> Result<T> {
        if self == Self::Required {
            return answer.await;
        }
        let late = || Error::new(Code::Conflict, "it takes too long");
        tokio::time::timeout(FLUSH_TIMEOUT, answer).await.map_err(|_| late())?
    }

    /// Whether the guest flushed, if the save may go on.
    fn judge<T>(self, answer: Result<T>) -> Result<bool> {
        let Err(error) = answer else { return Ok(true) };
        if self == Self::Required {
            let message = format!("the guest did not flush its disk ({error}); try again");
            return Err(Error::new(Code::Conflict, message));
        }
        tracing::warn!(%error, "a guest did not flush its disk before it was saved");
        Ok(false)
    }
}

/// Does the store's work that must come before the layers, while the guest may still run.
async fn prepare(engine: &Engine, head: &Stack, saving: Saving) -> Result<Hold> {
    let hold = engine.layers.hold(head)?;
    tokio::task::spawn_blocking(move || hold.reserve(1 + usize::from(saving.memory)).map(|()| hold))
        .await?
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
