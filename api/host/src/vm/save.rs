//! Takes a machine's changes into the store, as new layers.

use std::io;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use caisson_agent_protocol::Request;
use caisson_blobs::{PinGuard, Stored, Urgency};
use caisson_catalog::records::Chains;
use caisson_layer::Kind;
use caisson_model::{Code, Error, Result};
use caisson_vmm_protocol::{Order, Outcome};
use futures_util::future::{OptionFuture, join_all};
use tokio::net::UnixStream;
use tokio::time::{Instant, timeout};
use tokio_util::sync::CancellationToken;

use super::start::Vm;
use crate::resources::Resources;

/// How long a VMM may go without sending any of a layer. Each may wait for the other.
const STALL: Duration = Duration::from_secs(1800);
/// How long a save waits for a flush that it can do without.
const FLUSH_TIMEOUT: Duration = Duration::from_secs(30);
/// How long it waits for an answer, where waiting only shortens its pause.
const BRIEFLY: Duration = Duration::from_secs(1);

/// Whether the guest first writes to its disk what it has only cached.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Flush {
    No,
    /// If the guest does not, the save goes on: its memory holds the writes.
    IfPossible,
    Required,
}

/// What is saved of a machine's volumes.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum VolumeLayers {
    /// Nothing. No `Commit` may follow, if it has any.
    No,
    Changes,
    Whole,
}

/// What to save, and how.
#[derive(Debug, Clone, Copy)]
pub struct Saving {
    pub memory: bool,
    pub whole: bool,
    /// Whether the machine runs on afterwards.
    pub resume: bool,
    pub urgency: Urgency,
    pub volumes: VolumeLayers,
}

impl Saving {
    /// The disk's changes, after which the machine stays stopped.
    pub const DISK: Self = Self {
        memory: false,
        whole: false,
        resume: false,
        urgency: Urgency::Normal,
        volumes: VolumeLayers::No,
    };
    /// The same, with the memory's.
    pub const ALL: Self = Self { memory: true, ..Self::DISK };
}

/// A machine's state in the store. Until a record names it, `pin` keeps its layers.
#[derive(Debug, Clone)]
pub struct Saved {
    pub chains: Chains,
    pub memory_bytes: u64,
    pub disk_bytes: u64,
    /// How long its commands stood still.
    pub stopped: Duration,
    /// Whether its disk holds all that was written before the save.
    pub flushed: bool,
    /// A new layer for each volume, if they were saved.
    pub volumes: Vec<Stored>,
    pub pin: PinGuard,
}

/// The two moments at the end of a running guest's pause.
#[derive(Default)]
struct Pause {
    /// Nothing that the guest does can reach the layers any more.
    fixed: CancellationToken,
    /// Its commands run again, or never will.
    thawed: CancellationToken,
}

impl Pause {
    /// For a guest that nobody thaws.
    fn none() -> Self {
        let pause = Self::default();
        pause.thawed.cancel();
        pause
    }
}

impl Vm {
    /// `saving`, made `whole` if `head` is damaged. See [`super::damage`].
    pub async fn plan(
        &self,
        resources: &Resources,
        head: &Chains,
        saving: Saving,
        reread: bool,
    ) -> Result<Saving> {
        let (in_use, wanted) = (self.in_use.lock().clone(), [saving.memory, saving.whole]);
        let whole = in_use.needs_whole(&resources.layers, head, wanted, reread).await?;
        Ok(Saving { whole, ..saving })
    }

    pub async fn has_intact_memory(&self, resources: &Resources) -> bool {
        let in_use = self.in_use.lock().clone();
        in_use.has_intact_memory(&resources.layers).await
    }

    /// Stops the guest's commands, and with `disk` flushes and freezes its file system.
    pub async fn freeze(&self, disk: bool) -> Result<()> {
        self.call(&Request::Freeze { disk }).await.map(drop)
    }

    /// Like [`Vm::save`], for a guest that runs. Its commands are frozen in what is saved, so
    /// that a restore can set the clock before they go on. Here they stand still only until the
    /// instant is fixed.
    pub async fn save_running(
        self: &Arc<Self>,
        resources: &Resources,
        head: &Chains,
        saving: Saving,
        flush: Flush,
    ) -> Result<Saved> {
        check_room(resources, saving).await?;
        // An older agent flushes only as it freezes the disk.
        let (mut flushed, mut freezes_disk) = (false, !saving.memory);
        if flush != Flush::No {
            if !saving.resume {
                // No command may write, and be seen to end, between the flush and the suspend.
                let _ = Flush::IfPossible.bound(self.freeze(false)).await;
            }
            match flush.bound(self.call(&Request::Flush)).await {
                Err(error) if error.code() == Code::Unsupported => freezes_disk = true,
                answer => flushed = flush.judge(answer)?,
            }
        }
        let stages = saving.memory && saving.resume && !saving.whole;
        let staged = stages.then(|| self.send(Order::Stage, Vec::new()));
        let pin = prepare(resources, head, saving).await?;
        if let Some(staged) = staged {
            self.in_time(staged).await?;
            // Each page's next write is now a fault. This takes the agent's before the pause.
            let _ = timeout(BRIEFLY, self.call(&Request::Stat { path: "/".into() })).await;
        }
        let (began, pause) = (Instant::now(), Pause::default());
        let (machine, awaited) = (self.clone(), pause.fixed.clone());
        let thawing = pause.thawed.clone().drop_guard();
        let thaw = saving.resume.then(|| {
            tokio::spawn(async move {
                let _thawing = thawing;
                awaited.cancelled().await;
                // With many changes, the guest stays stopped until they are all sent.
                machine.demand(&Request::Thaw).await.map(|()| began.elapsed())
            })
        });
        let fixed = pause.fixed.clone().drop_guard();
        let saved = async {
            let _fixed = fixed;
            // Saving memory does not depend on the guest's help.
            let frozen = self.freeze(freezes_disk).await;
            if freezes_disk {
                flushed = flush.judge(frozen)?;
            }
            self.store(pin, head, saving, pause).await
        }
        .await;
        let mut stopped = began.elapsed();
        if let Some(Ok(Ok(until_thawed))) = OptionFuture::from(thaw).await {
            stopped = until_thawed;
        }
        saved.map(|saved| Saved { stopped, flushed, ..saved })
    }

    /// Like [`Vm::save`], for a guest that is paused. To flush, its kernel runs for a moment,
    /// with the commands frozen. The disk stays frozen too, until the guest is set up again.
    pub async fn save_paused(
        &self,
        resources: &Resources,
        head: &Chains,
        saving: Saving,
        flush: Flush,
    ) -> Result<Saved> {
        if flush != Flush::No && !self.flushed.load(Ordering::Relaxed) {
            self.resume().await?;
            let frozen = flush.bound(self.freeze(true)).await;
            self.order(Order::Pause).await?;
            self.flushed.store(flush.judge(frozen)?, Ordering::Relaxed);
        }
        let saved = self.save(resources, head, Saving { resume: false, ..saving }).await?;
        Ok(Saved { flushed: self.flushed.load(Ordering::Relaxed), ..saved })
    }

    /// Stores what changed since `head`. The caller sends `Commit` once a record names the result.
    pub async fn save(
        &self,
        resources: &Resources,
        head: &Chains,
        saving: Saving,
    ) -> Result<Saved> {
        check_room(resources, saving).await?;
        self.store(prepare(resources, head, saving).await?, head, saving, Pause::none()).await
    }

    async fn store(
        &self,
        pin: PinGuard,
        head: &Chains,
        saving: Saving,
        Pause { fixed, thawed }: Pause,
    ) -> Result<Saved> {
        let Saving { memory, whole, resume, .. } = saving;
        let mut sockets = Vec::new();
        let is_fixed = fixed.clone();
        // To store the memory takes every processor, so a guest that runs again is thawed first.
        let after_thaw = async move {
            if is_fixed.is_cancelled() {
                let _ = timeout(BRIEFLY, thawed.cancelled()).await;
            }
        };
        let fixing = fixed.drop_guard();
        let disk =
            receive(
                &pin,
                Kind::Disk,
                self.size.disk_mib,
                &mut sockets,
                async move { drop(fixing) },
            )?;
        let ram = memory
            .then(|| receive(&pin, Kind::Memory, self.size.memory_mib, &mut sockets, after_thaw));
        let ram = OptionFuture::from(ram.transpose()?);
        let volumes = self.volumes.iter().filter(|_| saving.volumes != VolumeLayers::No);
        let volumes =
            volumes.map(|it| receive(&pin, Kind::Disk, it.size_mib, &mut sockets, async {}));
        let volumes = join_all(volumes.collect::<Result<Vec<_>>>()?);
        let whole_volumes = saving.volumes == VolumeLayers::Whole;
        let outcome = self.send(Order::Snapshot { memory, whole, resume, whole_volumes }, sockets);
        let sending = self.saving();
        let (disk, ram, volumes) = tokio::join!(disk, ram, volumes);
        drop(sending);
        check_sent(self.in_time(outcome).await, [&disk].into_iter().chain(&ram).chain(&volumes))?;
        let (disk, ram) = (disk?, ram.transpose()?);
        let volumes = volumes.into_iter().collect::<Result<_>>()?;

        let mut chains = if whole { Chains::default() } else { head.clone() };
        let (disk_bytes, memory_bytes) = (disk.bytes, ram.as_ref().map_or(0, |ram| ram.bytes));
        // Only the caller learns in which states the volumes end up.
        chains.mounts.clear();
        chains.disk.push(disk.id);
        match ram {
            Some(ram) => chains.memory.push(ram.id),
            None => chains.memory.clear(),
        }
        let (stopped, flushed) = (Duration::ZERO, false);
        Ok(Saved { chains, memory_bytes, disk_bytes, stopped, flushed, volumes, pin })
    }
}

impl Flush {
    /// Gives up early on a flush that the save can do without.
    async fn bound<T>(self, answer: impl Future<Output = Result<T>>) -> Result<T> {
        if self == Self::Required {
            return answer.await;
        }
        let late = || Error::new(Code::Conflict, "it takes too long");
        timeout(FLUSH_TIMEOUT, answer).await.map_err(|_| late())?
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

/// When the store fails, the VMM only sees a closed socket; when the VMM fails, the store only sees a
/// short layer. This reports whichever came first.
pub(super) fn check_sent<'a>(
    outcome: Result<Outcome>,
    layers: impl Iterator<Item = &'a Result<Stored>>,
) -> Result<()> {
    let mut errors = layers.filter_map(|layer| layer.as_ref().err());
    match errors.find(|error| error.code() != Code::Corrupt) {
        Some(error) => Err(error.clone()),
        None => outcome.map(drop),
    }
}

async fn check_room(resources: &Resources, saving: Saving) -> Result<()> {
    match saving.urgency {
        Urgency::Normal => resources.layers.check_room(0).await,
        Urgency::Urgent => resources.folder.space().check_urgent(0),
    }
}

/// Does the store's work that must come before the layers, while the guest may still run.
async fn prepare(resources: &Resources, head: &Chains, saving: Saving) -> Result<PinGuard> {
    let count = 1 + usize::from(saving.memory);
    PinGuard::for_saving(&resources.layers, head, count, saving.urgency).await
}

/// Stores the layer that the VMM will write to the socket that is added to `sockets`.
/// `at_first_byte` is awaited then, and nothing is done before, so as not to delay the VMM.
pub(super) fn receive<F: Future<Output = ()>>(
    pin: &PinGuard,
    kind: Kind,
    size_mib: u32,
    sockets: &mut Vec<OwnedFd>,
    at_first_byte: F,
) -> Result<impl Future<Output = Result<Stored>> + use<F>> {
    let ((ours, theirs), pin) = (std::os::unix::net::UnixStream::pair()?, pin.clone());
    sockets.push(theirs.into());
    Ok(async move {
        ours.set_nonblocking(true)?;
        let ours = UnixStream::from_std(ours)?;
        timeout(STALL, ours.readable()).await.map_err(io::Error::from)??;
        at_first_byte.await;
        let mut ours = ours.into_std()?;
        ours.set_nonblocking(false).and_then(|()| ours.set_read_timeout(Some(STALL)))?;
        let store =
            move || pin.store(kind, size_mib, |file| Ok(io::copy(&mut ours, file).map(drop)?));
        tokio::task::spawn_blocking(store).await?
    })
}
