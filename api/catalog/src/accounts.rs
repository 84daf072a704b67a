//! The `spending` and `account_holders` tables: what each budget has been drawn on for.
//!
//! A sandbox and what descends from it name the same accounts, so no copy has more to spend. The
//! rows are read and written in one transaction, since other processes draw on them too.
//!
//! Locks are taken in this order: a key's, `HOLDERS`, one account's, and rows by their budget's name.

use std::collections::BTreeSet;

use caisson_model::Result;
use caisson_policy::Spend;
use caisson_sql::Sql;

use crate::records::{Accounts, Ledger};

/// Shared by all who start to hold an account, and had alone by one who lets go. It is one for all
/// accounts because a transaction may let go of many, in any order.
const HOLDERS: &str = "account_holders";

/// Keeps others from drawing on the account until the transaction ends. Call it before a draw reads
/// [`spent`].
pub fn lock(db: &Sql, account: &str) -> Result<()> {
    db.lock(&format!("account/{account}"))
}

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
    let lock_row = "INSERT INTO spending VALUES ($1, $2, 0, 0) ON CONFLICT (account, budget)
                    DO UPDATE SET requests = spending.requests RETURNING requests, bytes_out";
    let (requests, bytes_out) = db.row(lock_row, &[&account, &budget])?.unwrap_or_default();
    let Spend { requests, bytes_out } = combine(Spend { requests, bytes_out }, amount, how);
    let sql =
        "UPDATE spending SET requests = $3, bytes_out = $4 WHERE account = $1 AND budget = $2";
    db.execute(sql, &[&account, &budget, &requests, &bytes_out]).map(drop)
}

/// Has each account of `to` spend at least what `ledger` shows, unless it is the account of `from`
/// that the ledger was read from.
pub fn carry_over(db: &Sql, ledger: &Ledger, from: &Accounts, to: &Accounts) -> Result<()> {
    for (budget, spent) in ledger {
        if let Some(account) = to.get(budget)
            && from.get(budget).is_none_or(|source| source.id != account.id)
        {
            // The account's holder may be added only later in this transaction.
            db.lock_shared(HOLDERS)?;
            book(db, &account.id, budget, *spent, u64::max)?;
        }
    }
    Ok(())
}

/// Keeps these accounts for as long as `holder` has a row.
pub(crate) fn hold(db: &Sql, holder: &str, accounts: &Accounts) -> Result<()> {
    for id in accounts.values().map(|account| &account.id).collect::<BTreeSet<_>>() {
        let sql = "INSERT INTO account_holders VALUES ($1, $2) ON CONFLICT DO NOTHING";
        if db.execute(sql, &[&holder, id])? > 0 {
            db.lock_shared(HOLDERS)?;
        }
    }
    Ok(())
}

/// Removes the accounts that only `holder` kept.
pub(crate) fn release(db: &Sql, holder: &str) -> Result<()> {
    let release = "DELETE FROM account_holders WHERE holder = $1 RETURNING account";
    let remove = "DELETE FROM spending WHERE account = $1
                  AND NOT EXISTS (SELECT 1 FROM account_holders WHERE account = $1)";
    let released: Vec<String> = db.rows(release, &[&holder])?;
    if !released.is_empty() {
        db.lock(HOLDERS)?;
    }
    released.iter().try_for_each(|account| db.execute(remove, &[account]).map(drop))
}

pub fn combine(a: Spend, b: Spend, how: impl Fn(u64, u64) -> u64) -> Spend {
    Spend { requests: how(a.requests, b.requests), bytes_out: how(a.bytes_out, b.bytes_out) }
}
