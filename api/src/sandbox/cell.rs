//! A live sandbox, as its runtime holds it.
//!
//! Two locks order everything. `life` is written by whatever starts, stops or saves the machine,
//! and read by whatever needs it to stay as it is for a moment. `state` is never held across an
//! await, and is taken before the trace's and the store's locks.

use std::sync::Arc;
use std::time::{Duration, Instant};

use caisson_egress::Relays;
use caisson_policy::{Policy, PolicySpec};
use parking_lot::Mutex;
use rusqlite::Connection;
use tokio::sync::{RwLock, watch};

use super::run::Run;
use super::spool::Allowance;
use super::trace::Trace;
use crate::engine::{Engine, Room};
use crate::error::{Error, Result};
use crate::machine::Machine;
use crate::model::{Event, EventKind, SandboxInfo, SandboxState, Spent, Time};
use crate::store::keys::{self, More};
use crate::store::records::{Ledger, SandboxRecord};
use crate::store::{accounts, sandboxes};

/// The name of the budget that is the whole sandbox's.
const SANDBOX_BUDGET: &str = "";

pub(crate) struct Cell {
    pub id: String,
    pub engine: Arc<Engine>,
    pub(super) life: Arc<RwLock<()>>,
    pub(super) state: Mutex<State>,
    pub(super) trace: Trace,
    pub(super) output: Arc<Allowance>,
    pub(super) relays: Relays,
    /// Rings when the record or the machine changes.
    pub(super) changed: watch::Sender<()>,
}

pub(super) struct State {
    pub record: SandboxRecord,
    pub machine: Option<Arc<Machine>>,
    /// The record's policy with its open windows, by which the VMM's asks are judged.
    pub judge: Arc<Policy>,
    /// Budget that the VMM has been given and could hand back.
    pub leased: Ledger,
    /// It has been given some since another sandbox last asked for that back.
    pub may_hold_budget: bool,
    /// The commands that have not ended, oldest first.
    pub runs: Vec<Arc<Run>>,
    /// How many commands have a record.
    pub commands: usize,
    /// Its place among the host's sandboxes, until it is deleted.
    pub seat: Option<Room>,
    users: usize,
    idle_since: Instant,
    /// The janitor has set a delete or a suspend going.
    tended: bool,
}

/// Keeps a sandbox from counting as idle.
pub(super) struct Use(Arc<Cell>);

impl Drop for Use {
    fn drop(&mut self) {
        let mut state = self.0.state.lock();
        state.users -= 1;
        state.idle_since = Instant::now();
    }
}

impl Cell {
    /// A cell for a record, with no machine. The caller adds it to the engine.
    pub(super) fn new(
        engine: &Arc<Engine>,
        record: SandboxRecord,
        seat: Room,
    ) -> Result<Arc<Self>> {
        let id = record.info.id.clone();
        let state = State {
            judge: compile(&effective(&record))?,
            record,
            machine: None,
            leased: Ledger::new(),
            may_hold_budget: false,
            runs: Vec::new(),
            commands: 0,
            seat: Some(seat),
            users: 0,
            idle_since: Instant::now(),
            tended: false,
        };
        Ok(Arc::new(Self {
            engine: engine.clone(),
            life: Arc::default(),
            state: Mutex::new(state),
            trace: Trace::new(engine.store.clone(), id.clone()),
            output: Allowance::new(engine.config.limits.output_mib.saturating_mul(1 << 20)),
            relays: Relays::default(),
            changed: watch::Sender::new(()),
            id,
        }))
    }

    pub fn info(&self) -> SandboxInfo {
        self.state.lock().record.info.clone()
    }

    /// Like `info`, with what its account has spent by now.
    pub fn current_info(&self) -> Result<SandboxInfo> {
        let (mut info, account) = {
            let record = &self.state.lock().record;
            (record.info.clone(), record.accounts.get(SANDBOX_BUDGET).cloned())
        };
        if let Some(account) = account {
            let spent =
                self.engine.store.read(|db| accounts::spent(db, &account.id, SANDBOX_BUDGET))?;
            info.spent = Spent { requests: spent.requests, bytes_out: spent.bytes_out };
        }
        Ok(info)
    }

    pub fn owner(&self) -> String {
        self.state.lock().record.owner.clone()
    }

    /// Its state, unless it is deleted.
    pub fn status(&self) -> Result<SandboxState> {
        let state = self.state.lock();
        state.seat.as_ref().map(|_| state.record.info.state).ok_or_else(|| self.gone())
    }

    pub(super) fn gone(&self) -> Error {
        Error::not_found("sandbox", &self.id)
    }

    pub(super) fn machine(&self) -> Option<Arc<Machine>> {
        self.state.lock().machine.clone()
    }

    /// Changes the record, durably. If it cannot be stored, nothing changes.
    pub(super) fn update(&self, change: impl FnOnce(&mut SandboxRecord)) -> Result<()> {
        self.update_with(change, &|_| Ok(()))
    }

    /// Like `update`, in one transaction with `also`.
    pub(super) fn update_with(
        &self,
        change: impl FnOnce(&mut SandboxRecord),
        also: &dyn Fn(&Connection) -> Result<()>,
    ) -> Result<()> {
        self.update_in(&mut self.state.lock(), change, |db, _| also(db))
    }

    /// The same, for a caller that holds `state`. `also` sees the changed record.
    pub(super) fn update_in(
        &self,
        state: &mut State,
        change: impl FnOnce(&mut SandboxRecord),
        also: impl FnOnce(&Connection, &SandboxRecord) -> Result<()>,
    ) -> Result<()> {
        if state.seat.is_none() {
            return Err(self.gone());
        }
        let mut record = state.record.clone();
        change(&mut record);
        let policy = effective(&record);
        let judge = (policy != effective(&state.record)).then(|| compile(&policy)).transpose()?;
        // A rollback takes on its snapshot's size.
        let grown = record.info.size.memory_mib.saturating_sub(state.record.info.size.memory_mib);
        self.engine.store.write(|db| {
            keys::check_quota(db, &record.owner, More::memory(grown))?;
            sandboxes::put(db, self.engine.folder.runtime(), &record)?;
            also(db, &record)
        })?;
        state.record = record;
        if let Some(judge) = judge {
            state.judge = judge;
        }
        self.changed.send_replace(());
        Ok(())
    }

    /// Makes a change that takes something away, and so must hold even if it cannot be stored.
    pub(super) fn insist(&self, change: impl Fn(&mut SandboxRecord)) -> Result<()> {
        let mut state = self.state.lock();
        let stored = self.update_in(&mut state, &change, |_, _| Ok(()));
        if stored.is_err() {
            change(&mut state.record);
            state.judge = compile(&effective(&state.record)).unwrap_or_default();
            self.changed.send_replace(());
        }
        stored
    }

    /// Traces something that happened to the sandbox.
    pub(super) fn note(&self, reason: &str, detail: Option<String>) {
        tracing::info!(sandbox = self.id, "{reason}");
        self.trace.add([Event::note(EventKind::Lifecycle, reason, detail)]);
    }

    pub(super) fn use_it(self: &Arc<Self>) -> Use {
        self.state.lock().users += 1;
        Use(self.clone())
    }

    /// Deletes the sandbox if its time is over, or suspends it if it has idled long enough.
    pub fn check_clock(self: &Arc<Self>) {
        let mut state = self.state.lock();
        let expired = state.record.info.expires_at.is_some_and(|end| end <= Time::now());
        if state.tended || !(expired || state.is_idle()) {
            return;
        }
        state.tended = true;
        let cell = self.clone();
        tokio::spawn(async move {
            let result = if expired { cell.delete().await } else { cell.suspend_if_idle().await };
            if let Err(error) = result {
                tracing::warn!(sandbox = cell.id, %error, "cannot end or suspend a sandbox");
            }
            let mut state = cell.state.lock();
            (state.tended, state.idle_since) = (false, Instant::now());
        });
    }
}

impl State {
    pub fn is_idle(&self) -> bool {
        let long_enough = |seconds| self.idle_since.elapsed() >= Duration::from_secs(seconds);
        self.machine.is_some()
            && self.users == 0
            && self.record.info.idle_seconds.is_some_and(long_enough)
    }
}

impl std::fmt::Debug for Cell {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        out.debug_tuple("Cell").field(&self.id).finish()
    }
}

/// The sandbox's policy, followed by the rules that its commands' grants add.
pub(super) fn effective(record: &SandboxRecord) -> PolicySpec {
    if record.revoked {
        return PolicySpec::default();
    }
    let mut policy = record.expanded.policy.clone();
    for window in &record.windows {
        policy.allow.extend(window.policy.allow.iter().cloned());
    }
    policy
}

fn compile(policy: &PolicySpec) -> Result<Arc<Policy>> {
    Ok(Arc::new(Policy::compile(policy).map_err(Error::policy)?))
}
