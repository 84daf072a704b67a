//! The `spending` and `account_holders` tables: what each budget has been drawn on for.
//!
//! A sandbox and what descends from it name the same accounts, so no copy has more to spend. The
//! rows are read and written in one transaction, since other processes draw on them too.

use std::collections::BTreeSet;

use caisson_model::Result;
use caisson_policy::Spend;
use caisson_sql::Sql;

use crate::records::{Accounts, Ledger};

/// What has been drawn from one budget of an account.
pub fn spent(db: &Sql, account: &str, budget: &str) -> Result<Spend> {
    let sql = "SELECT requests, bytes_out FROM spending WHERE account = $1 AND budget = $2";
    let (requests, bytes_out) = db.row(sql, &[&account, &budget])?.unwrap_or_default();
    Ok(Spend { requests, bytes_out })
}

/// What has been drawn from each of these budgets.
pub fn ledger(db: &Sql, accounts: &Accounts) -> Result<Ledger> {
    let mut ledger = Ledger::new();
    for (budget, account) in accounts {
        ledger.insert(budget.clone(), spent(db, &account.id, budget)?);
    }
    ledger.retain(|_, spent| *spent != Spend::default());
    Ok(ledger)
}

/// Combines `amount` into what has been drawn.
pub fn book(
    db: &Sql,
    account: &str,
    budget: &str,
    amount: Spend,
    how: fn(u64, u64) -> u64,
) -> Result<()> {
    let Spend { requests, bytes_out } = combine(spent(db, account, budget)?, amount, how);
    let sql = "INSERT INTO spending VALUES ($1, $2, $3, $4) ON CONFLICT (account, budget)
               DO UPDATE SET requests = excluded.requests, bytes_out = excluded.bytes_out";
    db.execute(sql, &[&account, &budget, &requests, &bytes_out]).map(drop)
}

/// Has each account of `to` spend at least what `ledger` shows, unless it is the account of `from`
/// that the ledger was read from.
pub fn carry_over(db: &Sql, ledger: &Ledger, from: &Accounts, to: &Accounts) -> Result<()> {
    for (budget, spent) in ledger {
        if let Some(account) = to.get(budget)
            && from.get(budget).is_none_or(|source| source.id != account.id)
        {
            book(db, &account.id, budget, *spent, u64::max)?;
        }
    }
    Ok(())
}

/// Keeps these accounts for as long as `holder` has a row.
pub(crate) fn hold(db: &Sql, holder: &str, accounts: &Accounts) -> Result<()> {
    for id in accounts.values().map(|account| &account.id).collect::<BTreeSet<_>>() {
        let sql = "INSERT INTO account_holders VALUES ($1, $2) ON CONFLICT DO NOTHING";
        db.execute(sql, &[&holder, id])?;
    }
    Ok(())
}

/// Removes the accounts that only `holder` kept.
pub(crate) fn release(db: &Sql, holder: &str) -> Result<()> {
    let release = "DELETE FROM account_holders WHERE holder = $1 RETURNING account";
    let remove = "DELETE FROM spending WHERE account = $1
                  AND NOT EXISTS (SELECT 1 FROM account_holders WHERE account = $1)";
    let released: Vec<String> = db.rows(release, &[&holder])?;
    released.iter().try_for_each(|account| db.execute(remove, &[account]).map(drop))
}

pub fn combine(a: Spend, b: Spend, how: impl Fn(u64, u64) -> u64) -> Spend {
    Spend { requests: how(a.requests, b.requests), bytes_out: how(a.bytes_out, b.bytes_out) }
}
