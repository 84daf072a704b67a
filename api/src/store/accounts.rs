//! The `spending` and `account_holders` tables: what each budget has been drawn on for.
//!
//! A sandbox and what descends from it name the same accounts, so no copy has more to spend. The
//! rows are read and written in one transaction, since other processes draw on them too.

use std::collections::BTreeSet;

use caisson_policy::Spend;
use rusqlite::{Connection, OptionalExtension, params};

use super::records::{Accounts, Ledger};
use super::{column, execute};
use crate::error::Result;

/// The largest number that SQLite holds.
const MAX_SPENT: u64 = i64::MAX.cast_unsigned();

/// What has been drawn from one budget of an account.
pub(crate) fn spent(db: &Connection, account: &str, budget: &str) -> Result<Spend> {
    let sql = "SELECT requests, bytes_out FROM spending WHERE account = ? AND budget = ?";
    let spend =
        |row: &rusqlite::Row<'_>| Ok(Spend { requests: row.get(0)?, bytes_out: row.get(1)? });
    Ok(db.prepare_cached(sql)?.query_row([account, budget], spend).optional()?.unwrap_or_default())
}

/// What has been drawn from each of these budgets.
pub(crate) fn ledger(db: &Connection, accounts: &Accounts) -> Result<Ledger> {
    let mut ledger = Ledger::new();
    for (budget, account) in accounts {
        ledger.insert(budget.clone(), spent(db, &account.id, budget)?);
    }
    ledger.retain(|_, spent| *spent != Spend::default());
    Ok(ledger)
}

/// Combines `amount` into what has been drawn.
pub(crate) fn book(
    db: &Connection,
    account: &str,
    budget: &str,
    amount: Spend,
    how: fn(u64, u64) -> u64,
) -> Result<()> {
    let Spend { requests, bytes_out } = combine(spent(db, account, budget)?, amount, how);
    let values = params![account, budget, requests.min(MAX_SPENT), bytes_out.min(MAX_SPENT)];
    execute(db, "INSERT OR REPLACE INTO spending VALUES (?, ?, ?, ?)", values).map(drop)
}

/// Has each account of `to` spend at least what `ledger` shows, unless it is the account of `from`
/// that the ledger was read from.
pub(crate) fn carry_over(
    db: &Connection,
    ledger: &Ledger,
    from: &Accounts,
    to: &Accounts,
) -> Result<()> {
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
pub(super) fn hold(db: &Connection, holder: &str, accounts: &Accounts) -> Result<()> {
    for id in accounts.values().map(|account| &account.id).collect::<BTreeSet<_>>() {
        execute(db, "INSERT OR IGNORE INTO account_holders VALUES (?, ?)", [holder, id])?;
    }
    Ok(())
}

/// Removes the accounts that only `holder` kept.
pub(super) fn release(db: &Connection, holder: &str) -> Result<()> {
    let release = "DELETE FROM account_holders WHERE holder = ? RETURNING account";
    let remove = "DELETE FROM spending WHERE account = ?1
                  AND NOT EXISTS (SELECT 1 FROM account_holders WHERE account = ?1)";
    let released: Vec<String> = column(db, release, [holder])?;
    released.iter().try_for_each(|account| execute(db, remove, [account]).map(drop))
}

pub(crate) fn combine(a: Spend, b: Spend, how: impl Fn(u64, u64) -> u64) -> Spend {
    Spend { requests: how(a.requests, b.requests), bytes_out: how(a.bytes_out, b.bytes_out) }
}
