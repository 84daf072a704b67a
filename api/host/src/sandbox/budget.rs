//! Budgets: which account each draws on, and the slices of it that a gateway is lent.
//!
//! A sandbox, its forks and the sandboxes made from its snapshots draw on the same accounts, each up
//! to its own policy's limit. Only a caller opens another account, by giving another limit.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use caisson_catalog::accounts::{self, combine};
use caisson_catalog::records::{Account, Ledger, SandboxRecord, UsageRecord};
use caisson_model::{Error, Result, SandboxInfo, Spent, random_hex};
use caisson_policy::{Policy, Spend};
use caisson_sql::Sql;
use caisson_vmm_protocol::{Order, Outcome};
use futures_util::future::join_all;

use super::live::{Edit, LiveSandbox};
use super::registry::Sandboxes;
use super::table::Op;
use crate::resources::Resources;
use crate::vm::Vm;

/// The name of the budget that is the whole sandbox's.
const SANDBOX_BUDGET: &str = "";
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
pub enum Separate {
    /// For a new policy. A lower limit must not add to what all can spend together.
    IfRaised,
    /// For a new sandbox.
    IfDifferent,
    /// For a new sandbox with `own_budget`.
    Always,
}

/// Gives each budget of the record's policy, or `only` this one, an account: the one that it has, or
/// else a new one.
pub fn open_accounts(
    record: &mut SandboxRecord,
    only: Option<(String, Spend)>,
    separate: Separate,
) -> Result<()> {
    let limits = match only {
        Some(budget) => Ledger::from([budget]),
        None => Policy::compile(&record.expanded.policy).map_err(Error::policy)?.budgets(),
    };
    let own = Account::id(&record.owner, &format!("acc_{}", random_hex::<10>()?));
    for (budget, limit) in limits {
        let is_kept = |account: &Account| match (separate, account.limit) {
            (Separate::Always, _) => false,
            (_, None) => true,
            (Separate::IfRaised, Some(old)) => combine(old, limit, u64::max) == old,
            (Separate::IfDifferent, Some(old)) => old == limit,
        };
        let kept = record.accounts.remove(&budget).filter(is_kept);
        let id = kept.map_or_else(|| own.clone(), |account| account.id);
        record.accounts.insert(budget, Account { id, limit: Some(limit) });
    }
    let bytes: usize = record.accounts.keys().map(|name| name.len() + ENTRY_BYTES).sum();
    if bytes > MAX_NAME_BYTES {
        let message = "the sandbox has had too many different budgets; give rules one `account`";
        return Err(Error::policy(message));
    }
    Ok(())
}

/// A record as callers see it, with what its account has spent by now.
pub async fn describe(resources: &Resources, record: &SandboxRecord) -> Result<SandboxInfo> {
    let Some(Account { id, .. }) = record.accounts.get(SANDBOX_BUDGET).cloned() else {
        let UsageRecord { requests, bytes_out, .. } = record.usage;
        return Ok(record.describe(Spent { requests, bytes_out }));
    };
    let spent = resources.records().read(move |db| accounts::spent(db, &id, SANDBOX_BUDGET));
    let Spend { requests, bytes_out } = spent.await?;
    Ok(record.describe(Spent { requests, bytes_out }))
}

impl LiveSandbox {
    /// Books a slice of the budget as spent, and only then hands it out: at least `need`, or else
    /// all that is left.
    pub(super) async fn lease(&self, all: &Sandboxes, budget: &str, need: Spend) -> Result<Spend> {
        let account = self.account(budget).await?;
        if let Some(slice) = self.draw(budget, need, false).await? {
            return Ok(slice);
        }
        // Others may hold slices that they have not used. Whoever comes second waits for those too.
        let _turn = all.recalls.lock(account.clone()).await;
        let holds_some = |other: &Arc<Self>| {
            let shares =
                other.view().record.accounts.get(budget).is_some_and(|it| it.id == account);
            other.id != self.id && shares && other.may_hold_budget.swap(false, Relaxed)
        };
        let holders: Vec<_> = all.all().into_iter().filter(holds_some).collect();
        join_all(holders.iter().map(|other| other.settle())).await;
        Ok(self.draw(budget, need, true).await?.unwrap_or_default())
    }

    /// The account of a budget. That of a command's grant is opened at its first use.
    async fn account(&self, budget: &str) -> Result<String> {
        let view = self.view();
        let mut record = view.record;
        if !record.accounts.contains_key(budget) {
            let new = (budget.to_owned(), limit_of(&view.policy, budget)?);
            let open = |record: &mut SandboxRecord| match record.accounts.contains_key(&new.0) {
                true => Ok(()),
                false => open_accounts(record, Some(new), Separate::Always),
            };
            record = self.edit(Op::Edit, Edit::fallible(open)).await?;
        }
        record.accounts.get(budget).map(|account| account.id.clone()).ok_or_else(unknown)
    }

    /// Takes a slice from the account. If less than `need` is left, only with `even_if_short`.
    async fn draw(&self, budget: &str, need: Spend, even_if_short: bool) -> Result<Option<Spend>> {
        let _drawing = self.budget_lock.lock().await;
        let (view, name) = (self.view(), budget.to_owned());
        let limit = limit_of(&view.policy, budget)?;
        let account = view.record.accounts.get(budget).ok_or_else(unknown)?.id.clone();
        let draw = move |db: &Sql| {
            accounts::lock(db, &account)?;
            let left = combine(limit, accounts::spent(db, &account, &name)?, u64::saturating_sub);
            if combine(need, left, u64::min) != need && !even_if_short {
                return Ok(None);
            }
            let slice = combine(left, SLICE, |left, slice| slice.min(left / SLICES_LEFT));
            let wanted =
                combine(need, slice, |need, slice| if need == 0 { 0 } else { need.max(slice) });
            let given = combine(wanted, left, u64::min);
            if given != Spend::default() {
                accounts::book(db, &account, &name, given, u64::saturating_add)?;
            }
            Ok(Some(given))
        };
        let given = self.resources.records().write(draw).await?;
        if let Some((given, vm)) = given.filter(|&it| it != Spend::default()).zip(view.phase.vm()) {
            let mut leased = vm.leased.lock();
            let leased = leased.entry(budget.into()).or_default();
            *leased = combine(*leased, given, u64::saturating_add);
            self.may_hold_budget.store(true, Relaxed);
        }
        Ok(given)
    }

    /// Like [`Self::settle`], if its gateway may hold budget.
    pub(super) async fn settle_budget(&self) {
        let view = self.view();
        if view.phase.vm().is_some_and(|vm| vm.is_adopted || !vm.leased.lock().is_empty()) {
            self.settle().await;
        }
    }

    /// Brings the trace up to date, and takes back the budget that the gateway has not used.
    pub async fn settle(&self) {
        if let Some(vm) = self.view().phase.vm() {
            self.settle_with(vm).await;
        }
    }

    pub(super) async fn settle_with(&self, vm: &Vm) {
        // An older VMM answers only after a long snapshot, which is no reason to end it.
        let settling = tokio::time::timeout(vm.timeout(), vm.send(Order::Settle, Vec::new()));
        let Ok(Ok(Outcome::Settled { unused })) = settling.await else { return };
        let (record, mut refunds) = (self.view().record, Vec::new());
        for (budget, leased) in vm.leased.lock().iter_mut() {
            let refund =
                combine(unused.get(budget).copied().unwrap_or_default(), *leased, u64::min);
            if let Some(account) =
                record.accounts.get(budget).filter(|_| refund != Spend::default())
            {
                *leased = combine(*leased, refund, u64::saturating_sub);
                refunds.push((account.id.clone(), budget.clone(), refund));
            }
        }
        if !refunds.is_empty() {
            // A refund that is not stored only leaves less to spend.
            refunds.sort_unstable_by(|a, b| a.0.cmp(&b.0));
            let refund = self.resources.records().write_lazily(move |db| {
                refunds.iter().try_for_each(|(account, budget, refund)| {
                    accounts::book(db, account, budget, *refund, u64::saturating_sub)
                })
            });
            // Later queries come after it, unless the database has several connections.
            if self.resources.fleet.is_some() {
                let _ = refund.await;
            }
        }
    }

    /// The same, unless that would have to wait for a job.
    pub async fn settle_unless_busy(&self) {
        if self.view().job.is_none() {
            self.settle().await;
        }
    }
}

fn limit_of(policy: &Policy, budget: &str) -> Result<Spend> {
    policy.budgets().get(budget).copied().ok_or_else(unknown)
}

fn unknown() -> Error {
    Error::policy("the policy has no such budget")
}
