//! Saves a sandbox's state: for a snapshot, a fork or a suspend.

use std::sync::Arc;
use std::time::Duration;

use caisson_layer::Kind;
use caisson_vmm_protocol::Order;

use super::Cell;
use super::lineage::snapshot_of;
use crate::error::{Code, Result};
use crate::id;
use crate::machine::{Flush, Machine, Saved, Saving};
use crate::model::{self, NewSnapshot, SandboxState, SnapshotInfo, SnapshotKind};
use crate::store::keys::More;
use crate::store::records::{SandboxRecord, SnapshotRecord};
use crate::store::{self, snapshots};

/// Why a sandbox is saved.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Purpose {
    /// The copies get its memory, and with that the writes that it has not flushed.
    Fork,
    /// A snapshot or a suspend, whose disk may be used alone.
    Keep,
    /// The machine is about to end, so its changes are saved even over a damaged layer.
    Salvage,
}

impl Cell {
    pub(super) async fn snapshot(self: &Arc<Self>, new: NewSnapshot) -> Result<SnapshotInfo> {
        model::check_labels(&new.labels)?;
        if let Some(name) = &new.name {
            id::check_name("a snapshot", name)?;
            let owner = self.owner();
            if self.engine.store.read(|db| snapshots::find(db, &owner, name))?.is_some() {
                return Err(store::name_taken(name));
            }
        }
        self.engine.check_quota(&self.owner(), More::SNAPSHOT)?;
        let (id, memory) = (id::new("snp")?, new.kind == SnapshotKind::Full);
        let _using = self.use_it();
        let _life = self.life.write().await;

        // Only a guest can flush its disk, and only a VMM can read out every page.
        let (flushed, boots) = {
            let record = &self.state.lock().record;
            (record.flushed, record.head.memory.is_empty())
        };
        let wakes = self.status()? == SandboxState::Suspended
            && (new.whole || if memory { boots } else { !flushed && !boots });
        if wakes {
            self.resume_locked().await?;
        }
        let mut taken = None;
        let saving = Saving { memory, whole: new.whole, resume: true };
        let describe = |record: &SandboxRecord, saved: &Saved| {
            let snapshot = snapshot_of(id.clone(), new, record, saved);
            taken = Some(snapshot.info.clone());
            Some(SnapshotRecord { flushed: saved.flushed, ..snapshot })
        };
        let saved = self.save_for(Purpose::Keep, saving, describe).await;
        if wakes {
            self.suspend_locked().await?;
        }
        saved?;
        self.note("snapshot", Some(id));
        taken.ok_or_else(|| self.gone())
    }

    pub(super) async fn suspend_locked(&self) -> Result<()> {
        if self.status()? != SandboxState::Suspended {
            let saving = Saving { memory: true, whole: false, resume: false };
            self.save_for(Purpose::Keep, saving, |_, _| None).await?;
            self.note("suspended", None);
        }
        Ok(())
    }

    pub(super) async fn suspend_if_idle(&self) -> Result<()> {
        let _life = self.life.write().await;
        let idle = self.state.lock().is_idle();
        if idle { self.suspend_locked().await } else { Ok(()) }
    }

    /// Suspends the sandbox because the daemon is stopping. If its memory is damaged, it keeps its
    /// disk, and boots from that. If its disk is, it wakes once that layer is intact again.
    pub async fn shelve(&self) -> Result<()> {
        let _life = self.life.write().await;
        let Some(machine) = self.machine() else { return Ok(()) };
        let damage = match self.suspend_locked().await {
            Err(error) if error.code() == Code::Corrupt => error,
            other => return other,
        };
        let memory = machine.has_intact_memory(&self.engine).await;
        let saving = Saving { memory, whole: false, resume: false };
        self.save_for(Purpose::Salvage, saving, |_, _| None).await?;
        let kept = if memory { "over a damaged layer" } else { "without its memory" };
        let detail = format!("the sandbox was suspended {kept}: {damage}");
        tracing::error!(sandbox = self.id, "{detail}");
        if !memory {
            self.lose_runs(&detail);
        }
        self.note("suspended", Some(detail));
        Ok(())
    }

    /// [`Cell::save_for`] a fork.
    pub(super) async fn save(
        &self,
        saving: Saving,
        describe: impl FnOnce(&SandboxRecord, &Saved) -> Option<SnapshotRecord>,
    ) -> Result<Saved> {
        self.save_for(Purpose::Fork, saving, describe).await
    }

    /// Makes the machine's state the sandbox's head, in one transaction with the snapshot that
    /// `describe` gives. Without `resume` the sandbox is suspended. On failure it is as it was.
    /// The caller holds `life`.
    async fn save_for(
        &self,
        purpose: Purpose,
        saving: Saving,
        describe: impl FnOnce(&SandboxRecord, &Saved) -> Option<SnapshotRecord>,
    ) -> Result<Saved> {
        let running = match self.status()? {
            SandboxState::Failed => return Err(self.failed()),
            state => state == SandboxState::Running,
        };
        let machine = self.machine();
        let stored = async {
            let saved = match &machine {
                Some(machine) => self.capture(machine, purpose, saving, running).await?,
                None => self.last_saved(saving).await?,
            };
            self.settle().await;
            if purpose != Purpose::Fork {
                self.sync_output().await?;
            }
            let snapshot = describe(&self.state.lock().record, &saved);
            let change = |record: &mut SandboxRecord| {
                record.head.disk.clone_from(&saved.stack.disk);
                record.flushed = saved.flushed;
                if saving.memory || !saving.resume {
                    record.head.memory.clone_from(&saved.stack.memory);
                }
                if let Some(snapshot) = &snapshot {
                    record.info.snapshot = Some(snapshot.info.id.clone());
                }
                if !saving.resume {
                    (record.info.state, record.running) = (SandboxState::Suspended, None);
                }
            };
            self.update_with(change, &|db| {
                snapshot.iter().try_for_each(|s| snapshots::add(db, s))
            })?;
            Ok(saved)
        }
        .await;

        match (&stored, machine) {
            (Ok(_), Some(_)) if !saving.resume => self.detach().await,
            // If this is lost, the next snapshot repeats some pages, which does no harm.
            (Ok(_), Some(machine)) => drop(machine.link.order(Order::Commit, Vec::new())),
            (Err(_), Some(machine)) if running && !saving.resume => {
                machine.order(Order::Resume).await?;
                self.set_up(&machine).await?;
            }
            _ => {}
        }
        self.engine.layers.note_litter();
        stored
    }

    /// The state of a suspended sandbox, if it is intact.
    async fn last_saved(&self, saving: Saving) -> Result<Saved> {
        let (stack, flushed) = {
            let SandboxRecord { head, flushed, .. } = &self.state.lock().record;
            (if saving.memory { head.clone() } else { head.disk_only() }, *flushed)
        };
        let hold = self.engine.layers.hold(&stack)?;
        self.engine.layers.open(&stack).await?;
        Ok(Saved { stack, memory_bytes: 0, disk_bytes: 0, stopped: Duration::ZERO, flushed, hold })
    }

    /// Stores the machine's state as layers that add up to it, and are all intact.
    async fn capture(
        &self,
        machine: &Arc<Machine>,
        purpose: Purpose,
        wanted: Saving,
        running: bool,
    ) -> Result<Saved> {
        let engine = &self.engine;
        let (head, size) = {
            let record = &self.state.lock().record;
            (record.head.clone(), record.info.size)
        };
        let flush = match purpose {
            Purpose::Fork => Flush::No,
            Purpose::Keep if !wanted.memory => Flush::Required,
            Purpose::Keep | Purpose::Salvage => Flush::IfPossible,
        };
        let store = async |saving, running| match running {
            true => machine.save_running(engine, &head, saving, flush).await,
            false => machine.save_paused(engine, &head, saving, flush).await,
        };
        if purpose == Purpose::Salvage {
            let saving = machine.plan(engine, &head, wanted, true).await.unwrap_or(wanted);
            return store(saving, running).await;
        }

        let saving = machine.plan(engine, &head, wanted, false).await?;
        let mut saved = store(saving, running).await?;
        let Saved { stack, hold, .. } = &mut saved;
        let shortened = async {
            stack.disk = hold.shorten(Kind::Disk, size.disk_mib, &stack.disk).await?;
            stack.memory = hold.shorten(Kind::Memory, size.memory_mib, &stack.memory).await?;
            Ok(())
        }
        .await;
        // Damage may have come meanwhile, or the merge may have found some.
        let again = machine.plan(engine, &head, saving, true).await?;
        if again.whole == saving.whole {
            return shortened.map(|()| saved);
        }
        let saved = store(again, running && saving.resume).await?;
        machine.plan(engine, &head, again, true).await.map(|_| saved)
    }
}
