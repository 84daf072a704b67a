//! Spends budget that was leased from the daemon, which alone knows how much is left.

use std::cell::RefCell;
use std::collections::BTreeMap;

use caisson_policy::{Reason, Spend};
use tokio::sync::Mutex;

use crate::daemon::AnyDaemon;
use crate::fault::Fault;
use crate::limits;

#[derive(Default)]
pub(crate) struct Ledger {
    accounts: RefCell<BTreeMap<String, Account>>,
    /// Leased under a limit that is gone: not to be spent, only given back.
    refunds: RefCell<BTreeMap<String, Spend>>,
    /// With two leases at once, one could be refused the slice that the other has just got.
    leasing: Mutex<()>,
}

struct Account {
    limit: Spend,
    held: Spend,
}

impl Account {
    /// The part of `cost` that this account has a limit on.
    fn share(&self, cost: Spend) -> Spend {
        combine(cost, self.limit, |cost, limit| if limit == u64::MAX { 0 } else { cost })
    }
}

fn combine(a: Spend, b: Spend, with: impl Fn(u64, u64) -> u64) -> Spend {
    Spend { requests: with(a.requests, b.requests), bytes_out: with(a.bytes_out, b.bytes_out) }
}

fn add(to: &mut Spend, more: Spend) {
    *to = combine(*to, more, u64::saturating_add);
}

impl Ledger {
    pub fn set_limits(&self, limits: BTreeMap<String, Spend>) {
        let mut accounts: BTreeMap<_, _> = limits
            .into_iter()
            .map(|(name, limit)| (name, Account { limit, held: Spend::default() }))
            .collect();
        for (name, old) in self.accounts.take() {
            let is_lower = |new: &Account| combine(new.limit, old.limit, u64::min) != old.limit;
            match accounts.get_mut(&name).filter(|new| !is_lower(new)) {
                Some(new) => new.held = old.held,
                None => self.queue_refund(name, old.held),
            }
        }
        self.accounts.replace(accounts);
    }

    /// Takes `cost` from each of `names`, or from none. The error is the first account that holds
    /// too little, and what it lacks.
    pub fn try_charge<'a>(&self, names: &'a [String], cost: Spend) -> Result<(), (&'a str, Spend)> {
        let mut accounts = self.accounts.borrow_mut();
        for (name, account) in names.iter().filter_map(|name| Some((name, accounts.get(name)?))) {
            let lacking = combine(account.share(cost), account.held, u64::saturating_sub);
            if lacking != Spend::default() {
                return Err((name, lacking));
            }
        }
        for name in names {
            if let Some(account) = accounts.get_mut(name) {
                account.held = combine(account.held, account.share(cost), u64::saturating_sub);
            }
        }
        Ok(())
    }

    /// Takes `cost` from each of `names`, leasing what is lacking.
    pub async fn charge(
        &self,
        daemon: &dyn AnyDaemon,
        names: &[String],
        cost: Spend,
    ) -> Result<(), Fault> {
        if self.try_charge(names, cost).is_ok() {
            return Ok(());
        }
        let _turn = self.leasing.lock().await;
        while let Err((name, lacking)) = self.try_charge(names, cost) {
            let slice = daemon.lease(name, lacking).await?;
            match self.accounts.borrow_mut().get_mut(name) {
                Some(account) => add(&mut account.held, slice),
                None => self.queue_refund(name.to_owned(), slice),
            }
            let short = combine(lacking, slice, u64::saturating_sub);
            if short != Spend::default() {
                let unit = if short.requests > 0 { "requests" } else { "bytes_out" };
                let owner = if name.is_empty() { "the sandbox" } else { name };
                // A rule's account is named for all its paths.
                let cut = if owner.chars().count() > 200 { "..." } else { "" };
                let detail = format!(
                    "the budget of {owner:.200}{cut} has too little left; raise its `{unit}`"
                );
                return Err(Fault::denied(Reason::BudgetSpent, detail));
            }
        }
        Ok(())
    }

    /// Empties every account, and tells what each held, as far as one message has room.
    pub fn take_unused(&self) -> BTreeMap<String, Spend> {
        for (name, account) in self.accounts.borrow_mut().iter_mut() {
            self.queue_refund(name.clone(), std::mem::take(&mut account.held));
        }
        let mut room = limits::SETTLED_NAME_BYTES;
        let mut fits =
            |name: &String| room.checked_sub(name.len()).map(|left| room = left).is_some();
        self.refunds.borrow_mut().extract_if(.., |name, _| fits(name)).collect()
    }

    fn queue_refund(&self, name: String, unused: Spend) {
        if unused != Spend::default() {
            add(self.refunds.borrow_mut().entry(name).or_default(), unused);
        }
    }
}
