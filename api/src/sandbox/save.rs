//! Saves a sandbox's state: for a snapshot, a fork or a suspend.

use std::sync::Arc;
use std::time::Duration;

use caisson_layer::Kind;
use caisson_vmm_protocol::Order;

use super::Cell;
use super::lineage::snapshot_of;
use crate::error::Result;
use crate::id;
use crate::machine::{Machine, Saved, Saving};
use crate::model::{self, NewSnapshot, SandboxState, SnapshotInfo, SnapshotKind};
use crate::store::keys::More;
use crate::store::records::{SandboxRecord, SnapshotRecord};
use crate::store::{self, snapshots};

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

        // Only a running guest can flush its disk, and only a VMM can read out every page.
        let before = self.status()?;
        if !memory || (new.whole && before == SandboxState::Suspended) {
            self.resume_locked().await?;
        }
        let mut taken = None;
        let saving = Saving { memory, whole: new.whole, resume: true };
        let describe = |record: &SandboxRecord, saved: &Saved| {
            let snapshot = snapshot_of(id.clone(), new, record, saved);
            taken = Some(snapshot.info.clone());
            Some(snapshot)
        };
        let saved = self.save(saving, describe).await;
        match before {
            SandboxState::Paused => self.pause_locked().await?,
            SandboxState::Suspended => self.suspend_locked().await?,
            _ => {}
        }
        saved?;
        self.note("snapshot", Some(id));
        taken.ok_or_else(|| self.gone())
    }

    pub(super) async fn suspend_locked(&self) -> Result<()> {
        if self.status()? != SandboxState::Suspended {
            self.save(Saving { memory: true, whole: false, resume: false }, |_, _| None).await?;
            self.note("suspended", None);
        }
        Ok(())
    }

    pub(super) async fn suspend_if_idle(&self) -> Result<()> {
        let _life = self.life.write().await;
        let idle = self.state.lock().is_idle();
        if idle { self.suspend_locked().await } else { Ok(()) }
    }

    /// Suspends the sandbox because the daemon is stopping.
    pub async fn shelve(&self) -> Result<()> {
        let _life = self.life.write().await;
        if self.machine().is_some() { self.suspend_locked().await } else { Ok(()) }
    }

    /// Makes the machine's state the sandbox's head, in one transaction with the snapshot that
    /// `describe` gives. Without `resume` the sandbox is suspended. On failure it is as it was.
    /// The caller holds `life`.
    pub(super) async fn save(
        &self,
        saving: Saving,
        describe: impl FnOnce(&SandboxRecord, &Saved) -> Option<SnapshotRecord>,
    ) -> Result<Saved> {
        let running = match self.status()? {
            SandboxState::Failed => return Err(self.failed()),
            state => state == SandboxState::Running,
        };
        let machine = self.machine();
        let stored = async {
            let saved = self.capture(machine.as_ref(), saving, running).await?;
            self.settle().await;
            let snapshot = describe(&self.state.lock().record, &saved);
            let change = |record: &mut SandboxRecord| {
                record.head.disk.clone_from(&saved.stack.disk);
                if saving.memory {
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

    async fn capture(
        &self,
        machine: Option<&Arc<Machine>>,
        saving: Saving,
        running: bool,
    ) -> Result<Saved> {
        let (head, size) = {
            let record = &self.state.lock().record;
            (record.head.clone(), record.info.size)
        };
        let Some(machine) = machine else {
            let hold = self.engine.layers.hold(&head)?;
            let stopped = Duration::ZERO;
            return Ok(Saved { stack: head, memory_bytes: 0, disk_bytes: 0, stopped, hold });
        };
        let mut saved = match running {
            true => machine.save_running(&self.engine, &head, saving).await?,
            false => machine.save(&self.engine, &head, Saving { resume: false, ..saving }).await?,
        };
        let Saved { stack, hold, .. } = &mut saved;
        stack.disk = hold.shorten(Kind::Disk, size.disk_mib, &stack.disk).await?;
        stack.memory = hold.shorten(Kind::Memory, size.memory_mib, &stack.memory).await?;
        Ok(saved)
    }
}
