//! Brings the records of version 1 to version 2. Each step can be broken off and done again.

use caisson_policy::{Policy, PolicySpec};
use rusqlite::{Connection, params};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::records::{Account, Accounts, Ledger, Variables};
use super::{Store, accounts, column, execute, records, replies, secrets};
use crate::error::{Error, Result};
use crate::model::Time;

/// Does the steps that the migration has left.
pub(super) fn finish(store: &Store, secrets: &Store) -> Result<()> {
    let pending: Vec<String> = store.read(|db| column(db, "SELECT step FROM pending_steps", []))?;
    let done =
        |db: &Connection, step| execute(db, "DELETE FROM pending_steps WHERE step = ?", [step]);
    if pending.iter().any(|step| step == "rewrite_records") {
        store.write(|db| {
            secrets.write(|secrets| {
                rewrite(db, "sandboxes", |record| upgrade_sandbox(db, secrets, record))?;
                rewrite(db, "snapshots", |record| upgrade_snapshot(db, secrets, record))
            })?;
            replies::drop_variables(db)?;
            renumber(db, "sandboxes", "created_at")?;
            renumber(db, "snapshots", "created_at")?;
            renumber(db, "commands", "started_at")?;
            done(db, "rewrite_records")
        })?;
    }
    if pending.iter().any(|step| step == "vacuum") {
        // Freed pages and the log still hold the variables and seeds that were moved.
        store.read(|db| Ok(db.execute_batch("VACUUM; PRAGMA wal_checkpoint(TRUNCATE)")?))?;
        store.write(|db| done(db, "vacuum"))?;
    }
    Ok(())
}

fn rewrite(db: &Connection, table: &str, change: impl Fn(&mut Value) -> Result<()>) -> Result<()> {
    for id in column::<String>(db, &format!("SELECT id FROM {table}"), [])? {
        let upgrade = || {
            let select = format!("SELECT record FROM {table} WHERE id = ?");
            let mut record: Value = records(db, &select, [&id])?.pop().unwrap_or_default();
            change(&mut record)?;
            accounts::hold(db, &id, &field(&record["accounts"])?)?;
            let update = format!("UPDATE {table} SET record = ?, variables = ? WHERE id = ?");
            execute(db, &update, params![record.to_string(), record["variables"].as_str(), id])
        };
        upgrade().map_err(|error| error.during(format_args!("cannot upgrade {id}")))?;
    }
    Ok(())
}

/// Each sandbox keeps the account that it had to itself.
fn upgrade_sandbox(db: &Connection, secrets: &Connection, record: &mut Value) -> Result<()> {
    let (id, owner): (String, String) = (field(&record["info"]["id"])?, field(&record["owner"])?);
    let ledger: Ledger = field(&record["ledger"].take())?;
    let policy: PolicySpec = field(&record["expanded"]["policy"])?;
    let mut held = Account::for_ledger(&owner, &id, &ledger);
    for (budget, limit) in Policy::compile(&policy).map_err(Error::policy)?.budgets() {
        held.insert(budget, Account { id: Account::id(&owner, &id), limit: Some(limit) });
    }
    accounts::carry_over(db, &ledger, &Accounts::new(), &held)?;
    record["accounts"] = json!(held);

    let created: Time = field(&record["info"]["created_at"])?;
    let expires: Option<Time> = field(&record["info"]["expires_at"])?;
    record["ttl_seconds"] = json!(expires.map(|end| end.seconds_since(created)));

    let env = std::mem::replace(&mut record["info"]["env"], json!({}));
    let seeds: Option<Variables> = field(&record["terms"]["seeds"].take())?;
    if super::sandboxes::is_live(db, &id)? {
        record["variables"] = move_variables(secrets, &id, &env)?;
        for (key, seed) in seeds.unwrap_or_default() {
            secrets::add_seed(secrets, &id, &key, &seed)?;
        }
    }
    Ok(())
}

/// A snapshot joins the accounts of the sandbox that it was taken of.
fn upgrade_snapshot(db: &Connection, secrets: &Connection, record: &mut Value) -> Result<()> {
    let (id, owner): (String, String) = (field(&record["info"]["id"])?, field(&record["owner"])?);
    let (sandbox, ledger): (String, Ledger) =
        (field(&record["info"]["sandbox"])?, field(&record["ledger"])?);
    let sql = "SELECT record -> '$.accounts' FROM sandboxes WHERE id = ? AND owner = ?";
    let mut held = Account::for_ledger(&owner, &sandbox, &ledger);
    held.extend(records::<Accounts>(db, sql, [&sandbox, &owner])?.into_iter().flatten());
    accounts::carry_over(db, &ledger, &Accounts::new(), &held)?;
    record["accounts"] = json!(held);
    record["variables"] = move_variables(secrets, &id, &record["env"].take())?;
    Ok(())
}

/// Stores `env` with the secrets, and gives the name of its row, or null if it is empty.
fn move_variables(secrets: &Connection, holder: &str, env: &Value) -> Result<Value> {
    let (id, env): (_, Variables) = (format!("env_{holder}"), field(env)?);
    if env.is_empty() {
        return Ok(Value::Null);
    }
    secrets::put_variables(secrets, &id, &env).map(|()| id.into())
}

/// Gives each row the `seq` that [`super::next_seq`] would have, in the same order.
fn renumber(db: &Connection, table: &str, time: &str) -> Result<()> {
    let sql =
        format!("SELECT json_array(seq, record ->> '$.info.{time}') FROM {table} ORDER BY seq");
    let mut last = 0;
    for (seq, made) in records::<(u64, Time)>(db, &sql, [])? {
        last = (made.unix_ms() * 1000).max(last + 1);
        execute(db, &format!("UPDATE {table} SET seq = ? WHERE seq = ?"), [last, seq])?;
    }
    Ok(())
}

fn field<T: DeserializeOwned>(value: &Value) -> Result<T> {
    Ok(serde_json::from_value(value.clone())?)
}
