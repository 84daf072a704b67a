//! What a sandbox may reach: its policy, its commands' grants, its taint and its spent budget.
//!
//! These live in the record, never in a snapshot's memory, so going back in time gives none back.

use std::sync::Arc;

use caisson_policy::{PolicySpec, Regime, Spend};
use caisson_vmm_protocol::{Order, Outcome};

use super::cell::{Cell, effective};
use crate::caller::Caller;
use crate::error::{Code, Result};
use crate::model::{Event, EventKind, Spent, Time};
use crate::store::records::{Ledger, SandboxRecord, Window};
use crate::text::clip;

const MAX_TAINT_REASON: usize = 1024;

impl Cell {
    pub(super) async fn set_policy(&self, caller: &Caller, policy: PolicySpec) -> Result<()> {
        let expanded = self.engine.admit(caller, &self.owner(), &policy).await?;
        self.update_with(|record| (record.policy, record.expanded) = (policy, expanded), &|_| {
            Ok(())
        })?;
        self.trace.add([Event::note(EventKind::Policy, "replaced", None)]);
        self.enforce().await?;
        // What was leased under the old budget must not outlast it.
        self.settle().await;
        Ok(())
    }

    /// Stores the taint. The caller tells the gateway.
    pub(super) fn taint(&self, reason: String) -> Result<()> {
        if self.state.lock().record.info.tainted {
            return Ok(());
        }
        let reason = clip(reason, MAX_TAINT_REASON);
        self.insist(|record| record.inherit(Some(&reason), &Ledger::new()))?;
        self.trace.add([Event::note(EventKind::Taint, "tainted", Some(reason))]);
        Ok(())
    }

    /// Adds a command's grants to the policy. The caller holds `life`.
    pub(super) async fn open_window(self: &Arc<Self>, window: Window) -> Result<()> {
        self.update(|record| record.windows.push(window.clone()))?;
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
            let regime =
                Regime { policy: effective(record), tainted: record.info.tainted, secrets };
            let outcome = machine.link.order(Order::Enforce(regime), Vec::new());
            (machine, outcome)
        };
        match machine.in_time(outcome).await {
            Err(error) if error.code() != Code::SandboxFailed => {
                Err(machine.condemn(&format!("its gateway refused the policy: {error}")).await)
            }
            other => other.map(drop),
        }
    }

    /// Brings the trace up to date, and takes back the budget that the gateway has not used.
    pub(super) async fn settle(&self) {
        let Some(machine) = self.machine() else { return };
        let settling = machine.link.order(Order::Settle, Vec::new());
        // It may wait behind a long snapshot, which is no reason to end the machine.
        let Ok(Ok(Outcome::Settled { unused })) =
            tokio::time::timeout(machine.patience(), settling).await
        else {
            return;
        };
        let mut state = self.state.lock();
        let mut refunds = Vec::new();
        for (account, leased) in &mut state.leased {
            let refund = unused.get(account).map(|&unused| combine(unused, *leased, u64::min));
            if let Some(refund) = refund.filter(|&refund| refund != Spend::default()) {
                *leased = combine(*leased, refund, u64::saturating_sub);
                refunds.push((account.clone(), refund));
            }
        }
        let refund = |record: &mut SandboxRecord| {
            for (account, refund) in &refunds {
                record.book(account, *refund, u64::saturating_sub);
            }
        };
        if !refunds.is_empty() {
            // A refund that is not stored only leaves less to spend.
            let _ = self.update_in(&mut state, refund, None);
        }
    }
}

impl SandboxRecord {
    /// Takes on a taint, and whatever `ledger` has spent beyond this record's.
    pub(super) fn inherit(&mut self, taint: Option<&str>, ledger: &Ledger) {
        if let Some(reason) = taint.filter(|_| !self.info.tainted) {
            (self.info.tainted, self.info.taint_reason) = (true, Some(reason.into()));
        }
        for (account, spent) in ledger {
            self.book(account, *spent, u64::max);
        }
    }

    /// Combines `amount` into an account of the ledger.
    pub(super) fn book(&mut self, account: &str, amount: Spend, how: fn(u64, u64) -> u64) {
        let spent = self.ledger.entry(account.into()).or_default();
        *spent = combine(*spent, amount, how);
        if account.is_empty() {
            self.info.spent = Spent { requests: spent.requests, bytes_out: spent.bytes_out };
        }
    }
}

pub(super) fn combine(a: Spend, b: Spend, how: fn(u64, u64) -> u64) -> Spend {
    Spend { requests: how(a.requests, b.requests), bytes_out: how(a.bytes_out, b.bytes_out) }
}
