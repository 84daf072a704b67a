//! Budgets: which account each draws on, and the slices of it that a gateway is lent.
//!
//! A sandbox, its forks and the sandboxes made from its snapshots draw on the same accounts, each up
//! to its own policy's limit. Only a caller opens another account, by giving another limit.

use std::sync::Arc;

use caisson_policy::{Policy, Spend};
use caisson_vmm_protocol::{Order, Outcome};
use futures_util::future::join_all;

use super::Cell;
use crate::error::{Error, Result};
use crate::id;
use crate::store::accounts::{self, combine};
use crate::store::records::{Account, Expanded, Ledger, SandboxRecord};

/// The most that one lease gives beyond what is needed, and so the most that a crash can waste.
const SLICE: Spend = Spend { requests: 256, bytes_out: 4 << 20 };
/// Nor does a lease give more than this share of what is left.
const SLICES_LEFT: u64 = 8;
/// The names of all the budgets that a sandbox and its ancestors have had. An export holds them.
const MAX_NAME_BYTES: usize = 4 << 20;
/// What each budget adds to its name there.
const ENTRY_BYTES: usize = 128;

/// When a budget that has an account gets one of its own.
#[derive(Debug, Clone, Copy)]
pub(super) enum Separate {
    /// For a new policy. A lower limit must not add to what all can spend together.
    IfRaised,
    /// For a new sandbox.
    IfDifferent,
    /// For a new sandbox with `own_budget`.
    Always,
}

impl Expanded {
    /// The limit of each budget.
    pub(super) fn budgets(&self) -> Result<Ledger> {
        Ok(Policy::compile(&self.policy).map_err(Error::policy)?.budgets())
    }
}

impl SandboxRecord {
    /// Gives each of these budgets an account: the one that it has, or else a new one.
    pub(super) fn open_accounts(&mut self, limits: &Ledger, separate: Separate) -> Result<()> {
        let own = Account::id(&self.owner, &id::new("acc")?);
        for (budget, &limit) in limits {
            let is_kept = |account: &Account| match (separate, account.limit) {
                (Separate::Always, _) => false,
                (_, None) => true,
                (Separate::IfRaised, Some(old)) => combine(old, limit, u64::max) == old,
                (Separate::IfDifferent, Some(old)) => old == limit,
            };
            let kept = self.accounts.remove(budget).filter(is_kept);
            let id = kept.map_or_else(|| own.clone(), |account| account.id);
            self.accounts.insert(budget.clone(), Account { id, limit: Some(limit) });
        }
        let bytes: usize = self.accounts.keys().map(|name| name.len() + ENTRY_BYTES).sum();
        if bytes > MAX_NAME_BYTES {
            return Err(Error::policy(
                "the sandbox has had too many different budgets; give rules one `account`",
            ));
        }
        Ok(())
    }
}

impl Cell {
    /// Books a slice of the budget as spent, and only then hands it out: at least `need`, or else
    /// all that is left.
    pub(super) async fn lease(&self, budget: &str, need: Spend) -> Result<Spend> {
        let account = self.account(budget)?;
        if let Some(slice) = self.draw(budget, need, false)? {
            return Ok(slice);
        }
        // Others may hold slices that they have not used. Whoever comes second waits for those too.
        let _turn = self.engine.recalls.lock(account.clone()).await;
        let holds_some = |cell: &Arc<Self>| {
            let mut state = cell.state.lock();
            let shares = state.record.accounts.get(budget).is_some_and(|its| its.id == account);
            cell.id != self.id && shares && std::mem::take(&mut state.may_hold_budget)
        };
        let holders: Vec<_> = self.engine.all_cells().into_iter().filter(holds_some).collect();
        join_all(holders.iter().map(|cell| cell.settle())).await;
        Ok(self.draw(budget, need, true)?.unwrap_or_default())
    }

    /// The account of a budget. That of a command's grant is opened at its first use.
    fn account(&self, budget: &str) -> Result<String> {
        let mut state = self.state.lock();
        if !state.record.accounts.contains_key(budget) {
            let limit = Ledger::from([(budget.into(), limit_of(&state.judge, budget)?)]);
            let mut next = state.record.clone();
            next.open_accounts(&limit, Separate::Always)?;
            self.update_in(&mut state, |record| *record = next, |_, _| Ok(()))?;
        }
        state.record.accounts.get(budget).map(|account| account.id.clone()).ok_or_else(unknown)
    }

    /// Takes a slice from the account. If less than `need` is left, only with `even_if_short`.
    fn draw(&self, budget: &str, need: Spend, even_if_short: bool) -> Result<Option<Spend>> {
        let mut state = self.state.lock();
        let limit = limit_of(&state.judge, budget)?;
        let account = &state.record.accounts.get(budget).ok_or_else(unknown)?.id;
        let given = self.engine.store.write(|db| {
            let left = combine(limit, accounts::spent(db, account, budget)?, u64::saturating_sub);
            if combine(need, left, u64::min) != need && !even_if_short {
                return Ok(None);
            }
            let slice = combine(left, SLICE, |left, slice| slice.min(left / SLICES_LEFT));
            let wanted =
                combine(need, slice, |need, slice| if need == 0 { 0 } else { need.max(slice) });
            let given = combine(wanted, left, u64::min);
            if given != Spend::default() {
                accounts::book(db, account, budget, given, u64::saturating_add)?;
            }
            Ok(Some(given))
        })?;
        if let Some(given) = given.filter(|&given| given != Spend::default()) {
            let leased = state.leased.entry(budget.into()).or_default();
            *leased = combine(*leased, given, u64::saturating_add);
            state.may_hold_budget = true;
        }
        Ok(given)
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
        let state = &mut *self.state.lock();
        let mut refunds = Vec::new();
        for (budget, leased) in &mut state.leased {
            let refund =
                combine(unused.get(budget).copied().unwrap_or_default(), *leased, u64::min);
            if let Some(account) =
                state.record.accounts.get(budget).filter(|_| refund != Spend::default())
            {
                *leased = combine(*leased, refund, u64::saturating_sub);
                refunds.push((&account.id, budget, refund));
            }
        }
        if !refunds.is_empty() {
            // A refund that is not stored only leaves less to spend.
            let _ = self.engine.store.write_lazily(|db| {
                refunds.iter().try_for_each(|(account, budget, refund)| {
                    accounts::book(db, account, budget, *refund, u64::saturating_sub)
                })
            });
        }
    }
}

fn limit_of(policy: &Policy, budget: &str) -> Result<Spend> {
    policy.budgets().get(budget).copied().ok_or_else(unknown)
}

fn unknown() -> Error {
    Error::policy("the policy has no such budget")
}
