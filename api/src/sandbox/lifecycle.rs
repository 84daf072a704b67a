//! Starts and stops a sandbox's machine: pause, resume, rollback, failure, deletion, adoption.

use std::sync::Arc;

use caisson_vmm_protocol::Order;
use rusqlite::Connection;
use tokio::sync::OwnedRwLockReadGuard;

use super::cell::{Cell, Use};
use crate::engine::{Engine, detached};
use crate::error::{Code, Error, Result};
use crate::machine::Machine;
use crate::model::{CommandState, SandboxState, Time};
use crate::snapshot::export::bootable_disk;
use crate::store::records::{SandboxRecord, SnapshotRecord};
use crate::store::{accounts, commands, events, sandboxes};

/// A running machine, which nothing pauses, saves or replaces while `life` is held.
pub(super) struct Awake {
    pub machine: Arc<Machine>,
    pub using: Use,
    pub life: OwnedRwLockReadGuard<()>,
}

impl Cell {
    /// Wakes the sandbox if it is paused or suspended.
    pub(super) async fn awake(self: &Arc<Self>) -> Result<Awake> {
        let using = self.use_it();
        let mut life = self.life.clone().read_owned().await;
        if self.status()? != SandboxState::Running {
            drop(life);
            let cell = self.clone();
            life = detached(async move {
                let life = cell.life.clone().write_owned().await;
                cell.resume_locked().await.map(|()| life.downgrade())
            })
            .await?;
        }
        Ok(Awake { machine: self.machine().ok_or_else(|| self.gone())?, using, life })
    }

    pub(super) async fn resume_locked(self: &Arc<Self>) -> Result<()> {
        match (self.status()?, self.machine()) {
            (SandboxState::Running, _) => return Ok(()),
            (SandboxState::Failed, _) => return Err(self.failed()),
            (_, Some(machine)) => {
                self.update(|record| record.info.state = SandboxState::Running)?;
                machine.order(Order::Resume).await?;
                self.set_up(&machine).await?;
            }
            (_, None) => {
                let _open = self.engine.enter()?;
                let SandboxRecord { info, head, .. } = self.state.lock().record.clone();
                let machine = Machine::start(&self.engine, info.size, &head).await?;
                self.claim(&machine, None).await?;
                self.attach(machine, true).await?;
            }
        }
        self.note("resumed", None);
        Ok(())
    }

    /// Boots the disk of a suspended sandbox, and gives up its memory.
    pub(super) async fn boot_locked(self: &Arc<Self>) -> Result<()> {
        match self.status()? {
            SandboxState::Suspended => {}
            SandboxState::Failed => return Err(self.failed()),
            _ => {
                let message = "`disk_only` boots a suspended sandbox, and this one still has its \
                               memory; resume it without, or suspend it first";
                return Err(Error::new(Code::Conflict, message));
            }
        }
        let SandboxRecord { info, head, flushed, .. } = self.state.lock().record.clone();
        let (disk, _hold) = bootable_disk(&self.engine, &head, info.size, flushed).await?;
        let _open = self.engine.enter()?;
        let machine = Machine::start(&self.engine, info.size, &disk).await?;
        self.claim(&machine, None).await?;
        self.lose_runs("the sandbox was resumed without its memory");
        self.note("resumed", Some("without its memory".into()));
        self.attach(machine, true).await
    }

    pub(super) async fn pause_locked(&self) -> Result<()> {
        let machine = match (self.status()?, self.machine()) {
            (SandboxState::Failed, _) => return Err(self.failed()),
            (SandboxState::Running, Some(machine)) => machine,
            _ => return Ok(()),
        };
        self.update(|record| record.info.state = SandboxState::Paused)?;
        // A guest that will not freeze its commands is paused all the same.
        let _ = machine.freeze(false).await;
        machine.order(Order::Pause).await?;
        self.note("paused", None);
        Ok(())
    }

    pub(super) async fn rollback(self: &Arc<Self>, snapshot: &str) -> Result<()> {
        // Even for the operator, whose slip would show one owner's files to another.
        let snapshot = self.engine.snapshot_of(&self.owner(), snapshot)?;
        let _open = self.engine.enter()?;
        let _life = self.life.write().await;
        self.status()?;
        let _hold = self.engine.layers.hold(&snapshot.stack)?;
        // The old machine runs until the new one is known to start, so a failure changes nothing.
        let machine = Machine::start(&self.engine, snapshot.info.machine, &snapshot.stack).await?;
        self.settle().await;
        self.claim(&machine, Some(&snapshot)).await?;
        self.detach().await;
        self.lose_runs("the sandbox was rolled back");
        self.note("rolled_back", Some(format!("to {}", snapshot.info.id)));
        self.attach(machine, true).await
    }

    /// Names a new machine in the record, or ends it if that fails. The machine runs `snapshot`, or
    /// else the sandbox's own saved state, or the disk of that.
    async fn claim(&self, machine: &Machine, snapshot: Option<&SnapshotRecord>) -> Result<()> {
        let change = |record: &mut SandboxRecord| {
            if snapshot.is_some() || machine.running.mapped.memory.is_empty() {
                record.windows.clear();
            }
            record.head = machine.running.mapped.clone();
            if let Some(snapshot) = snapshot {
                record.settings = snapshot.settings.clone();
                record.info.size = snapshot.info.machine;
                record.info.image = snapshot.info.image.clone();
                record.descend_from(snapshot);
            }
            (record.info.state, record.info.error) = (SandboxState::Running, None);
            record.running = Some(machine.running.clone());
        };
        let carry_over = |db: &Connection, record: &SandboxRecord| match snapshot {
            Some(from) => accounts::carry_over(db, &from.ledger, &from.accounts, &record.accounts),
            None => Ok(()),
        };
        let claimed = self.update_in(&mut self.state.lock(), change, carry_over);
        if claimed.is_err() {
            machine.kill().await;
        }
        claimed
    }

    /// Puts a machine that the record names under the sandbox's policy, and then lets it run.
    pub(super) async fn attach(
        self: &Arc<Self>,
        machine: Arc<Machine>,
        set_up: bool,
    ) -> Result<()> {
        self.watch(&machine);
        // A new gateway denies everything already.
        if !self.denies_all() {
            self.enforce_locked().await?;
        }
        if set_up { self.set_up(&machine).await } else { Ok(()) }
    }

    /// Makes `machine` the sandbox's, and fails the sandbox if it stops unasked.
    fn watch(self: &Arc<Self>, machine: &Arc<Machine>) {
        machine.link.set_warden(Arc::downgrade(self));
        self.state.lock().machine = Some(machine.clone());
        self.changed.send_replace(());
        let (cell, machine) = (self.clone(), machine.clone());
        tokio::spawn(async move {
            let failure = machine.failure().await;
            let _life = cell.life.write().await;
            if cell.machine().is_some_and(|current| Arc::ptr_eq(&current, &machine)) {
                cell.detach().await;
                cell.fail(&failure.to_string());
            }
        });
    }

    pub(super) async fn set_up(&self, machine: &Machine) -> Result<()> {
        let keep = self.state.lock().runs.iter().map(|run| run.id.clone()).collect();
        machine.setup(&self.id, self.engine.authority.pem(), keep).await
    }

    /// Ends the machine, if there is one.
    pub(super) async fn detach(&self) {
        let machine = {
            let mut state = self.state.lock();
            state.leased.clear();
            state.machine.take()
        };
        if let Some(machine) = machine {
            machine.kill().await;
        }
        self.engine.layers.note_litter();
    }

    pub(super) fn fail(&self, why: &str) {
        let stored = self.insist(|record| {
            (record.info.state, record.info.error) = (SandboxState::Failed, Some(why.into()));
            record.running = None;
            record.windows.clear();
        });
        if stored.is_err_and(|error| error.code() == Code::NotFound) {
            return;
        }
        tracing::warn!(sandbox = self.id, failed = true, "{why}");
        self.note("failed", Some(why.into()));
        self.lose_runs(why);
    }

    pub(super) fn failed(&self) -> Error {
        let why = self.info().error.unwrap_or_default();
        Error::new(Code::SandboxFailed, format!("{why}\nroll it back to a snapshot, or delete it"))
    }

    pub async fn delete(&self) -> Result<()> {
        // What the gateway has seen belongs in the trace, but a stuck VMM must not hold up its end.
        let _ = tokio::time::timeout(std::time::Duration::from_secs(2), self.settle()).await;
        let variables = {
            let mut state = self.state.lock();
            if state.seat.is_none() {
                return Err(self.gone());
            }
            self.engine.store.write(|db| sandboxes::mark_deleted(db, &self.id))?;
            state.seat = None;
            state.record.variables.clone()
        };
        // Ending the machine first frees whatever holds `life` while it waits for the guest.
        self.detach().await;
        let _life = self.life.write().await;
        self.detach().await;
        self.lose_runs(DELETED);
        self.note("deleted", None);
        self.engine.cells.lock().remove(&self.id);
        self.changed.send_replace(());
        self.trace.wake();
        self.engine.layers.collect().await;
        self.engine.wipe_after(&self.id, variables.as_deref())
    }

    /// Brings back a sandbox that an earlier daemon left, with its machine if that still runs.
    pub async fn reopen(engine: &Arc<Engine>, mut record: SandboxRecord) -> Result<()> {
        record.info.env = engine.variables(&record.info.id, record.variables.as_deref())?;
        let SandboxRecord { info, running, windows, retention_seconds, .. } = record.clone();
        let cell = Self::new(engine, record, engine.admission.seat_taken())?;
        cell.trace.continue_from(engine.store.read(|db| events::extent(db, &cell.id))?);
        let life = cell.life.clone().write_owned().await;
        cell.reopen_runs()?;
        for window in &windows {
            cell.close_window_at(window);
        }
        let retention = Some(engine.retention_seconds());
        if !windows.is_empty() || retention_seconds != retention {
            cell.insist(|record| {
                record.windows.retain(|window| window.until > Time::now());
                record.retention_seconds = retention;
            })?;
        }
        engine.cells.lock().insert(cell.id.clone(), cell.clone());

        let Some(running) = running else { return Ok(()) };
        let Some(machine) = Machine::adopt(engine, &running, info.size, Arc::downgrade(&cell))
        else {
            Machine::dismiss(engine, &running.id).await;
            cell.fail("the sandbox failed: its machine ended while no daemon ran");
            return Ok(());
        };
        cell.watch(&machine);
        cell.note("adopted", None);
        // The last daemon may have died halfway through a pause, a resume or a snapshot. A machine
        // that fails here ends, and so fails its sandbox.
        tokio::spawn(async move {
            let _life = life;
            cell.enforce_locked().await?;
            if info.state == SandboxState::Paused {
                return machine.order(Order::Pause).await.map(drop);
            }
            machine.order(Order::Resume).await?;
            cell.set_up(&machine).await
        });
        Ok(())
    }
}

const DELETED: &str = "the sandbox was deleted";

/// Deletes a sandbox whose runtime is dead, and whose machine has ended with it.
pub(crate) fn end_records(db: &Connection, id: &str) -> Result<()> {
    for mut command in commands::running(db, id)? {
        command.info.state = CommandState::Lost;
        command.info.error = Some(DELETED.into());
        commands::put(db, id, &command)?;
    }
    sandboxes::mark_deleted(db, id)
}
