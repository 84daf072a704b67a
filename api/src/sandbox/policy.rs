//! What a sandbox may reach: its policy, its commands' grants and its taint.
//!
//! These live in the record, never in a snapshot's memory, so going back in time gives none back.

use std::sync::Arc;

use caisson_policy::{GatewayConfig, PolicySpec};
use caisson_vmm_protocol::Order;
use rusqlite::Connection;
use tokio::task::JoinHandle;

use super::budget::Separate;
use super::cell::{Cell, effective};
use crate::caller::Caller;
use crate::engine::compile_within_limits;
use crate::error::{Code, Error, Result};
use crate::model::{Event, EventKind, Time};
use crate::store::accounts;
use crate::store::records::{Expanded, SandboxRecord, Window};
use crate::text::clip;

const MAX_TAINT_REASON: usize = 1024;

impl Cell {
    pub(super) async fn set_policy(&self, caller: &Caller, policy: PolicySpec) -> Result<()> {
        let expanded = self.engine.admit(caller, &self.owner(), &policy).await?;
        // An account of its own starts at what has been spent, of which no unused slice is a part.
        self.settle().await;
        self.store_policy(policy, expanded)?;
        self.trace.add([Event::note(EventKind::Policy, "replaced", None)]);
        self.enforce().await?;
        // What was leased under the old budget must not outlast it.
        self.settle().await;
        Ok(())
    }

    fn store_policy(&self, policy: PolicySpec, expanded: Expanded) -> Result<()> {
        let mut state = self.state.lock();
        let before = state.record.accounts.clone();
        let mut next = SandboxRecord { policy, expanded, ..state.record.clone() };
        next.check_new_policy()?;
        next.open_accounts(&next.expanded.budgets()?, Separate::IfRaised)?;
        let carry_over = |db: &Connection, record: &SandboxRecord| {
            accounts::carry_over(db, &accounts::ledger(db, &before)?, &before, &record.accounts)
        };
        self.update_in(&mut state, |record| *record = next, carry_over)
    }

    /// Ends the network of a sandbox whose key is not `live`, once. The task suspends it.
    pub fn revoke_unless(self: &Arc<Self>, live: impl Fn(&str) -> bool) -> Option<JoinHandle<()>> {
        {
            let record = &self.state.lock().record;
            if record.revoked || record.info.key.as_deref().is_none_or(live) {
                return None;
            }
        }
        // If this is not stored, the next daemon finds the key missing too.
        let _ = self.insist(|record| record.revoked = true);
        self.trace.add([Event::note(EventKind::Policy, "key_revoked", None)]);
        let cell = self.clone();
        Some(tokio::spawn(async move {
            // A gateway that cannot be told is ended.
            let _ = cell.enforce().await;
            if let Err(error) = cell.shelve().await {
                tracing::warn!(sandbox = cell.id, %error, "cannot suspend a revoked key's sandbox");
            }
        }))
    }

    /// Stores the taint. The caller tells the gateway.
    pub(super) fn taint(&self, reason: String) -> Result<()> {
        if self.state.lock().record.info.tainted {
            return Ok(());
        }
        let reason = clip(reason, MAX_TAINT_REASON);
        self.insist(|record| record.taint(Some(&reason)))?;
        self.trace.add([Event::note(EventKind::Taint, "tainted", Some(reason))]);
        Ok(())
    }

    /// Adds a command's grants to the policy. The caller holds `life`.
    pub(super) async fn open_window(self: &Arc<Self>, window: Window) -> Result<()> {
        {
            let mut state = self.state.lock();
            state.record.check_grants(&window.policy)?;
            self.update_in(
                &mut state,
                |record| record.windows.push(window.clone()),
                |_, _| Ok(()),
            )?;
        }
        self.close_window_at(&window);
        self.note_window("grants_opened", &window.command);
        self.enforce_locked().await
    }

    /// Closes the window when its time has passed on the host's clock, whatever the guest says.
    pub(super) fn close_window_at(self: &Arc<Self>, window: &Window) {
        let (cell, command) = (Arc::downgrade(self), window.command.clone());
        let left = window.until.since(Time::now());
        self.engine.background(async move {
            tokio::time::sleep(left).await;
            if let Some(cell) = cell.upgrade() {
                cell.close_window(&command).await;
            }
        });
    }

    pub(super) async fn close_window(&self, command: &str) {
        let is_its = |window: &Window| window.command == command;
        if self.state.lock().record.windows.iter().any(is_its) {
            // Its time bounds a window that cannot be stored as closed, and a gateway that cannot
            // be told is ended.
            let _ = self.insist(|record| record.windows.retain(|window| !is_its(window)));
            let _ = self.enforce().await;
            self.note_window("grants_closed", command);
        }
    }

    fn note_window(&self, reason: &str, command: &str) {
        let mut event = Event::note(EventKind::Policy, reason, None);
        let runs = self.state.lock().runs.clone();
        event.tool_call_id =
            runs.iter().find(|run| run.id == command).and_then(|run| run.tool_call_id.clone());
        event.command_id = Some(command.into());
        self.trace.add([event]);
    }

    pub fn injects(&self) -> bool {
        self.state.lock().judge.injections().next().is_some()
    }

    pub(super) fn denies_all(&self) -> bool {
        effective(&self.state.lock().record) == PolicySpec::default()
    }

    /// Gives the gateway the present policy, taint and secrets.
    pub async fn enforce(&self) -> Result<()> {
        let _life = self.life.read().await;
        self.enforce_locked().await
    }

    pub(super) async fn enforce_locked(&self) -> Result<()> {
        // The order is queued under the lock, so the last one that the gateway gets is the newest.
        let (machine, outcome) = {
            let state = self.state.lock();
            let Some(machine) = state.machine.clone() else { return Ok(()) };
            let record = &state.record;
            let (secrets, missing) = self.engine.secrets.gather(&record.owner, &state.judge);
            for error in missing {
                tracing::warn!(sandbox = self.id, %error, "requests that need a secret will fail");
            }
            let config =
                GatewayConfig { policy: effective(record), tainted: record.info.tainted, secrets };
            let outcome = machine.link.order(Order::Enforce(config), Vec::new());
            (machine, outcome)
        };
        match machine.in_time(outcome).await {
            Err(error) if error.code() != Code::SandboxFailed => {
                Err(machine.condemn(&format!("its gateway refused the policy: {error}")).await)
            }
            other => other.map(drop),
        }
    }
}

impl SandboxRecord {
    /// Takes on a taint, unless it has one.
    pub(super) fn taint(&mut self, reason: Option<&str>) {
        if let Some(reason) = reason.filter(|_| !self.info.tainted) {
            (self.info.tainted, self.info.taint_reason) = (true, Some(reason.into()));
        }
    }

    /// Refuses a command's grants that the policy cannot take.
    pub(super) fn check_grants(&self, granted: &PolicySpec) -> Result<()> {
        let mut widened = self.clone();
        widened.expanded.policy.allow.extend(granted.allow.iter().cloned());
        widened.check_new_policy()
    }

    /// Refuses to widen the policy of a revoked key's sandbox, or past what a gateway can be sent.
    pub(super) fn check_new_policy(&self) -> Result<()> {
        if self.revoked {
            let message = "the sandbox's key is revoked, so it has no network; take a snapshot, \
                           and create a sandbox from that";
            return Err(Error::new(Code::Conflict, message));
        }
        compile_within_limits(&effective(self)).map(drop)
    }
}
