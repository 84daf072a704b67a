//! The jobs that callers ask for. Each runs to its end even if its caller goes away, and gives the
//! record as it left it.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use caisson_catalog::keys::QuotaDelta;
use caisson_catalog::records::{SandboxRecord, SnapshotRecord};
use caisson_catalog::replies::{self, Receipt};
use caisson_catalog::{accounts, snapshots};
use caisson_model::{
    Error, Event, EventKind, NewSnapshot, Result, SnapshotId, SnapshotInfo, SnapshotKind,
};
use caisson_vmm_protocol::Order;
use futures_util::future::OptionFuture;
use tokio::sync::oneshot;
use tokio::time::timeout;

use super::live::{Edit, LiveSandbox, Turn};
use super::phase::{Phase, View};
use super::save::Purpose;
use super::table::Op;
use super::volumes::Afterwards;
use super::{e2b_clock, lineage, policy};
use crate::vm::{Saved, Saving, Vm, bootable_disk};

/// How long a guest whose memory grows gets to freeze its commands.
const EVICTION_FREEZE: Duration = Duration::from_millis(300);
const SHORT_OF_MEMORY: &str = "the host was short of memory";

type Record = Arc<SandboxRecord>;

impl LiveSandbox {
    pub async fn pause(self: &Arc<Self>) -> Result<Record> {
        self.job(Op::Pause, Ok, async |turn| {
            let Phase::Running(vm) = turn.sandbox.view().phase else {
                return turn.sandbox.record();
            };
            let record = turn.enter(Phase::Paused(vm.clone()), Edit::none()).await?;
            // A guest that will not freeze its commands is paused all the same.
            let _ = vm.freeze(false).await;
            vm.order(Order::Pause).await?;
            turn.sandbox.note("paused", None);
            Ok(record)
        })
        .await
    }

    pub async fn resume(self: &Arc<Self>) -> Result<Record> {
        let resume = async |turn: Turn| Ok((turn.will_boot(), turn.resume().await?));
        match self.job(Op::Resume, |record| Ok((false, record)), resume).await? {
            (true, record) => self.then_serve(record).await,
            (false, record) => Ok(record),
        }
    }

    pub async fn suspend(self: &Arc<Self>) -> Result<Record> {
        self.job(Op::Suspend, Ok, async |turn| turn.suspend(|_| ()).await).await
    }

    /// Suspends it, and stops E2B's clock.
    pub async fn suspend_with_clock(self: &Arc<Self>, keeps_memory: bool) -> Result<Record> {
        self.job(Op::Suspend, Ok, async move |turn| turn.suspend_with_clock(keeps_memory).await)
            .await
    }

    /// Suspends it if it has a machine, even if that takes the disk's reserve.
    pub async fn stop(self: &Arc<Self>) -> Result<()> {
        self.job(Op::Stop, |_| Ok(()), async |turn| turn.stop(Purpose::Keep, None, false).await)
            .await
    }

    /// Boots the disk of a suspended or failed sandbox, and gives up its memory.
    pub async fn boot(self: &Arc<Self>) -> Result<Record> {
        let boot = self.job(Op::Boot, Ok, async |turn| {
            let (resources, record) = (&turn.sandbox.resources, turn.sandbox.record()?);
            let size = record.info.size;
            turn.commit_volumes(Afterwards::Restore).await?;
            let (disk, _pin) = bootable_disk(resources, &record.head, size, record.flushed).await?;
            let _open = resources.enter()?;
            let vm = turn.start_vm(size, &disk).await?;
            let processor = resources.boot_processor();
            let edit = Edit::new(|record| {
                (record.head, record.flushed, record.command_grants) = (disk, true, Vec::new());
                record.processor = processor;
                e2b_clock::wake(record);
            });
            let record =
                turn.run_on(vm, edit, Some("the sandbox was resumed without its memory")).await?;
            turn.sandbox.note("resumed", Some("without its memory".into()));
            Ok(record)
        });
        self.then_serve(boot.await?).await
    }

    /// The old machine runs until the new one is known to start, so a failure before then changes
    /// nothing. Its volumes do not go back.
    pub async fn rollback(self: &Arc<Self>, snapshot: SnapshotRecord) -> Result<Record> {
        let rollback = self.job(Op::Rollback, Ok, async move |turn| {
            let resources = &turn.sandbox.resources;
            let _open = resources.enter()?;
            let _pin = resources.pin(&snapshot.chains).await?;
            let vm = turn.start_earlier(snapshot.info.machine, &snapshot.chains).await?;
            let (id, ledger, from) =
                (snapshot.info.id.clone(), snapshot.ledger.clone(), snapshot.accounts.clone());
            let edit = Edit::new(move |record| {
                lineage::descend(record, &snapshot);
                (record.head, record.flushed) = (snapshot.chains, snapshot.flushed);
                (record.info.size, record.command_grants) = (snapshot.info.machine, Vec::new());
                // The earlier ones belong to the past that it leaves.
                record.restore_points = vec![record.head_as_point()];
                e2b_clock::wake(record);
            });
            let edit = edit.also(move |db, _, after| {
                accounts::carry_over(db, &ledger, &from, &after.accounts)
            });
            let event = Event::note(EventKind::Lifecycle, "rolled_back", Some(format!("to {id}")));
            turn.roll_back_on(vm, edit.traced(event)).await
        });
        self.then_serve(rollback.await?).await
    }

    /// Starts its image's server if it has just booted.
    async fn then_serve(self: &Arc<Self>, record: Record) -> Result<Record> {
        if record.head.memory.is_empty() {
            let sandbox = self.clone();
            tokio::spawn(async move { sandbox.restart_server().await }).await?;
        }
        Ok(record)
    }

    pub async fn snapshot(
        self: &Arc<Self>,
        new: NewSnapshot,
        receipt: Option<Receipt>,
    ) -> Result<SnapshotInfo> {
        self.resources.check_quota(&self.owner, QuotaDelta::SNAPSHOT).await?;
        let op = if new.kind == SnapshotKind::Full { Op::Save } else { Op::SaveDisk };
        self.job(op, never_skipped, async |turn| turn.snapshot(new, receipt).await).await
    }

    pub(crate) async fn save_for_fork(self: &Arc<Self>) -> Result<(Saved, Record)> {
        let saving = Saving { resume: true, ..Saving::ALL };
        let save = async move |turn: Turn| turn.save(Purpose::Copy, saving, |_| Edit::none()).await;
        self.job(Op::Save, never_skipped, save).await
    }

    /// Its machine, if that could be suspended now.
    pub(crate) fn evictable(&self) -> Option<Arc<Vm>> {
        let view = self.view.borrow();
        view.phase.guest().filter(|_| view.job.is_none()).cloned()
    }

    /// Stops its guest at once, and then frees its memory. If that fails, it stays paused.
    pub(crate) async fn evict(self: &Arc<Self>) -> Result<()> {
        let evict = async |turn: Turn| {
            if let Phase::Running(vm) = turn.sandbox.view().phase {
                turn.sandbox.is_evicted.store(true, Relaxed);
                let _ = timeout(EVICTION_FREEZE, vm.freeze(false)).await;
                vm.order(Order::Pause).await?;
                let _ = turn.enter(Phase::Paused(vm), Edit::none().restricting()).await;
            }
            turn.stop(Purpose::Evict, Some(SHORT_OF_MEMORY.into()), false).await
        };
        self.job(Op::Evict, |_| Ok(()), evict).await
    }

    /// Whether it was evicted with commands to run, and no caller has decided otherwise since.
    pub(crate) fn awaits_memory(&self) -> bool {
        self.is_evicted.load(Relaxed) && !self.journal.running().is_empty()
    }

    /// Whether no call or command uses it.
    pub(crate) fn is_idle(&self) -> bool {
        self.users.zero_since().is_some()
    }

    /// Lets its commands go on, if it awaits memory.
    pub(crate) async fn wake_evicted(self: &Arc<Self>) -> Result<()> {
        if !self.awaits_memory() {
            return Ok(());
        }
        let woken = self.resume().await.map(drop);
        self.is_evicted.store(woken.is_err() && !self.ended.is_cancelled(), Relaxed);
        woken
    }

    /// Moves it from a VMM that has refused its policy to one of this release.
    pub(super) fn replace_vmm(self: &Arc<Self>, vm: Arc<Vm>, refusal: &Error) {
        let detail = Some(format!("its VMM is of an earlier release: {refusal}"));
        let replace = async move |turn: Turn| {
            let View { phase, .. } = turn.sandbox.view();
            if phase.vm().is_some_and(|current| current.id == vm.id) {
                turn.stop(Purpose::Keep, detail, false).await?;
                if matches!(phase, Phase::Running(_)) {
                    turn.resume().await?;
                }
            }
            Ok(())
        };
        let (sandbox, queued) = (self.clone(), self.request(Op::Stop, None));
        tokio::spawn(async move {
            let replaced = async {
                OptionFuture::from(queued.await?.turn.map(|it| it.run(replace))).await.transpose()
            };
            if let Err(error) = replaced.await {
                tracing::error!(sandbox = %sandbox.id, %error, "it has no network until it is restored");
            }
        });
    }
}

fn never_skipped<T>(_: Record) -> Result<T> {
    Err(Error::internal("a save was skipped"))
}

impl Turn {
    /// Puts a new sandbox under its policy, and then lets it run.
    pub(crate) async fn first_run(self, is_set_up: bool) -> Result<()> {
        self.run(async |turn| {
            let View { phase, record, .. } = turn.sandbox.view();
            // A new gateway denies everything already.
            if !policy::denies_all(&record) {
                turn.sandbox.edit(Op::Edit, Edit::none().resending()).await?;
            }
            match phase.vm() {
                Some(vm) if !is_set_up => turn.set_up(vm).await,
                _ => Ok(()),
            }
        })
        .await
    }

    async fn snapshot(&self, new: NewSnapshot, receipt: Option<Receipt>) -> Result<SnapshotInfo> {
        let (id, memory) = (SnapshotId::random()?, new.kind == SnapshotKind::Full);
        let View { phase, record, .. } = self.sandbox.view();
        if new.whole && matches!(phase, Phase::Failed { .. }) {
            return Err(Error::conflict(
                "a failed sandbox cannot be saved `whole`; leave that out",
            ));
        }
        // Only a guest can flush its disk, and only a VMM can read out every page.
        let boots = record.head.memory.is_empty();
        let needs_vm = new.whole || if memory { boots } else { !record.flushed && !boots };
        let wakes = needs_vm && matches!(phase, Phase::Suspended);
        if wakes {
            self.resume_with(|_| ()).await?;
        }
        let saving = Saving { memory, whole: new.whole, resume: true, ..Saving::DISK };
        let (taken, info) = oneshot::channel();
        let add = |saved: &Saved| {
            let (id, saved) = (id.clone(), saved.clone());
            let named = Some(id.clone());
            Edit::new(|record| record.info.snapshot = named).also(move |db, before, _| {
                replies::put_made(db, &receipt, &[&id])?;
                let snapshot = lineage::snapshot_of(id, new, before, &saved);
                snapshots::add(db, &snapshot).map(|()| drop(taken.send(snapshot.info)))
            })
        };
        let saved = self.save(Purpose::Keep, saving, add).await;
        if wakes && let Err(error) = self.suspend(|_| ()).await {
            tracing::warn!(sandbox = %self.sandbox.id, %error, "cannot suspend a sandbox again");
        }
        saved?;
        self.sandbox.note("snapshot", Some(id.into()));
        Ok(info.await.map_err(Error::internal)?.into())
    }
}
