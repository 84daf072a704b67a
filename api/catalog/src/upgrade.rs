//! Brings the records of version 1 to version 2. Each step can be broken off and done again.
//!
//! Version 1 ran only on SQLite, so these queries alone may use its own functions. It had no key
//! file, so they write unsealed values, which are sealed afterwards.

use caisson_keyring::Keyring;
use caisson_model::{Code, Error, Owner, Result, SandboxId, Time};
use caisson_policy::{Policy, PolicySpec};
use caisson_sql::{Blocking, Json, Sql};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::records::{Account, Accounts, Ledger, Variables};
use crate::{accounts, replies, sandboxes, secrets};

/// Does the steps that the migration has left.
pub fn finish(store: Blocking, secrets: Blocking) -> Result<()> {
    let pending: Vec<String> = store.read(|db| db.rows("SELECT step FROM pending_steps", &[]))?;
    let done =
        |db: &Sql, step: &str| db.execute("DELETE FROM pending_steps WHERE step = $1", &[&step]);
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
        // Freed pages and the log still hold the values that were moved or sealed.
        store.read(|db| db.batch("VACUUM; PRAGMA wal_checkpoint(TRUNCATE)"))?;
        store.write(|db| done(db, "vacuum"))?;
    }
    Ok(())
}

fn rewrite(db: &Sql, table: &str, change: impl Fn(&mut Value) -> Result<()>) -> Result<()> {
    for id in db.rows::<String>(&format!("SELECT id FROM {table}"), &[])? {
        let upgrade = || {
            let select = format!("SELECT record FROM {table} WHERE id = $1");
            let mut record: Value = db.record(&select, &[&id])?.unwrap_or_default();
            change(&mut record)?;
            accounts::hold(db, &id, &field(&record["accounts"])?)?;
            let update = format!("UPDATE {table} SET record = $1, variables = $2 WHERE id = $3");
            db.execute(&update, &[&record.to_string(), &record["variables"].as_str(), &id])
        };
        match upgrade() {
            Err(error) if is_unreadable(&error) => tracing::warn!(id, %error, "cannot upgrade"),
            other => drop(other.map_err(|it| it.during(format_args!("cannot upgrade {id}")))?),
        }
    }
    Ok(())
}

/// Such a record stays as it is, and the rest are upgraded.
fn is_unreadable(error: &Error) -> bool {
    let cause = std::error::Error::source(error);
    error.code() == Code::InvalidPolicy || cause.is_some_and(|it| it.is::<serde_json::Error>())
}

/// Each sandbox keeps the account that it had to itself.
fn upgrade_sandbox(db: &Sql, secrets: &Sql, record: &mut Value) -> Result<()> {
    let (id, owner): (SandboxId, Owner) = (field(&record["info"]["id"])?, field(&record["owner"])?);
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
    if sandboxes::is_live(db, &id)? {
        record["variables"] = move_variables(secrets, &id, &env)?;
        for (key, seed) in seeds.unwrap_or_default() {
            secrets::add_seed(secrets, &Keyring::default(), &id, &key, &seed)?;
        }
    }
    Ok(())
}

/// A snapshot joins the accounts of the sandbox that it was taken of.
fn upgrade_snapshot(db: &Sql, secrets: &Sql, record: &mut Value) -> Result<()> {
    let (id, owner): (String, Owner) = (field(&record["info"]["id"])?, field(&record["owner"])?);
    let (sandbox, ledger): (String, Ledger) =
        (field(&record["info"]["sandbox"])?, field(&record["ledger"])?);
    let sql = "SELECT coalesce(record -> 'accounts', '{}') FROM sandboxes
               WHERE id = $1 AND owner = $2 AND json_valid(record)";
    let mut held = Account::for_ledger(&owner, &sandbox, &ledger);
    held.extend(db.records::<Accounts>(sql, &[&sandbox, &owner])?.into_iter().flatten());
    accounts::carry_over(db, &ledger, &Accounts::new(), &held)?;
    record["accounts"] = json!(held);
    record["variables"] = move_variables(secrets, &id, &record["env"].take())?;
    Ok(())
}

/// Stores `env` with the secrets, and gives the name of its row, or null if it is empty.
fn move_variables(secrets: &Sql, holder: &str, env: &Value) -> Result<Value> {
    let (id, env): (String, Variables) = (format!("env_{holder}"), field(env)?);
    if env.is_empty() {
        return Ok(Value::Null);
    }
    secrets::put_variables(secrets, &Keyring::default(), &id.clone().into(), &env)
        .map(|()| id.into())
}

/// Gives each row the `seq` that [`Sql::next_seq`] would have, in the same order.
fn renumber(db: &Sql, table: &str, time: &str) -> Result<()> {
    let sql = format!(
        "SELECT seq, CASE WHEN json_valid(record) THEN record -> 'info' -> '{time}' END
         FROM {table} ORDER BY seq"
    );
    let mut last = 0;
    for (seq, made) in db.rows::<(u64, Result<Json<Time>>)>(&sql, &[])? {
        last = made.map_or(0, |Json(made)| made.unix_ms() * 1000).max(last + 1);
        db.execute(&format!("UPDATE {table} SET seq = $1 WHERE seq = $2"), &[&last, &seq])?;
    }
    Ok(())
}

fn field<T: DeserializeOwned>(value: &Value) -> Result<T> {
    Ok(serde_json::from_value(value.clone())?)
}
