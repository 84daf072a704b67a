//! The `replies` table: what was answered under each `Idempotency-Key`, and which single-use
//! codes have been used. A row is kept for a day.

use caisson_keyring::Keyring;
use caisson_model::{Owner, Result, Time};
use caisson_sql::{Json, Sql};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::records::Variables;
use crate::sealed::REPLIES;

#[derive(Debug, Serialize, Deserialize)]
pub struct Reply {
    /// A digest of the request, so that a key is not reused for another.
    pub request: String,
    pub status: u16,
    pub body: String,
    /// The ids of what the request made, if its answer has not been stored yet.
    #[serde(default)]
    pub made: Vec<String>,
}

/// A request that must take effect only once.
#[derive(Debug, Clone)]
pub struct Receipt {
    pub owner: Owner,
    pub key: String,
    pub request: String,
}

impl Reply {
    /// Replaces the `env` of each sandbox that the body describes. It is stored with none, and
    /// replayed with that of the sandbox, for as long as that lives.
    pub fn set_variables(&mut self, of_sandbox: impl Fn(&str) -> Variables) -> Result<()> {
        // In a command's output the quotes would be escaped.
        if !self.body.contains(r#""env":{"#) {
            return Ok(());
        }
        let mut body: Value = serde_json::from_str(&self.body)?;
        let sandboxes = match body.get_mut("items").and_then(Value::as_array_mut) {
            Some(items) => items,
            None => std::slice::from_mut(&mut body),
        };
        for sandbox in sandboxes.iter_mut().filter(|it| it["env"].is_object()) {
            let env = of_sandbox(sandbox["id"].as_str().unwrap_or_default());
            sandbox["env"] = serde_json::to_value(env)?;
        }
        self.body = body.to_string();
        Ok(())
    }
}

pub fn get(db: &Sql, keyring: &Keyring, receipt: &Receipt) -> Result<Option<Reply>> {
    let Receipt { owner, key, .. } = receipt;
    let sql = "SELECT record FROM replies WHERE owner = $1 AND key = $2";
    let Some(stored) = db.row::<String>(sql, &[owner, key])? else { return Ok(None) };
    match serde_json::from_str::<Reply>(&stored) {
        // What `put_made` notes holds no answer, and is not sealed.
        Ok(note) if note.status == 0 && note.body.is_empty() => Ok(Some(note)),
        _ => Ok(Some(serde_json::from_str(&REPLIES.open(keyring, &[owner, key], &stored)?)?)),
    }
}

pub fn put(db: &Sql, keyring: &Keyring, owner: &Owner, key: &str, mut reply: Reply) -> Result<()> {
    reply.set_variables(|_| Variables::new())?;
    let sql = "INSERT INTO replies VALUES ($1, $2, $3, $4)
               ON CONFLICT (owner, key) DO UPDATE SET record = excluded.record";
    let sealed = REPLIES.seal(keyring, &[owner, key], &serde_json::to_string(&reply)?)?;
    db.execute(sql, &[owner, &key, &Time::now().unix_ms(), &sealed]).map(drop)
}

/// Notes what a request made. Call this in the transaction that makes it, so that no crash can
/// come between the two.
pub fn put_made(db: &Sql, receipt: &Option<Receipt>, ids: &[&str]) -> Result<()> {
    let Some(Receipt { owner, key, request }) = receipt else { return Ok(()) };
    let made = ids.iter().map(|&id| id.into()).collect();
    let note = Reply { request: request.clone(), status: 0, body: String::new(), made };
    put(db, &Keyring::default(), owner, key, note)
}

/// Notes the use of something that works once, such as a sign-in code. False if it was used before.
pub fn mark_used(db: &Sql, owner: &Owner, name: &str) -> Result<bool> {
    let note = Reply { request: String::new(), status: 0, body: String::new(), made: Vec::new() };
    let (key, note) = (used_key(name), serde_json::to_string(&note)?);
    let sql = "INSERT INTO replies VALUES ($1, $2, $3, $4) ON CONFLICT DO NOTHING";
    Ok(db.execute(sql, &[owner, &key, &Time::now().unix_ms(), &note])? > 0)
}

pub fn is_used(db: &Sql, owner: &Owner, name: &str) -> Result<bool> {
    let sql = "SELECT key FROM replies WHERE owner = $1 AND key = $2";
    Ok(db.row::<String>(sql, &[owner, &used_key(name)])?.is_some())
}

/// No header can hold a line break, so no `Idempotency-Key` is the same.
fn used_key(name: &str) -> String {
    format!("used\n{name}")
}

pub fn remove(db: &Sql, Receipt { owner, key, .. }: &Receipt) -> Result<()> {
    db.execute("DELETE FROM replies WHERE owner = $1 AND key = $2", &[owner, key]).map(drop)
}

pub fn remove_before(db: &Sql, time: Time) -> Result<()> {
    db.execute("DELETE FROM replies WHERE created_ms < $1", &[&time.unix_ms()]).map(drop)
}

/// Takes the variables out of the replies that version 1 stored.
pub(crate) fn drop_variables(db: &Sql) -> Result<()> {
    let sql = "SELECT owner, key, record FROM replies WHERE record LIKE '%env%'";
    let found: Vec<(Owner, String, Json<Reply>)> = db.rows(sql, &[])?;
    let unsealed = Keyring::default();
    found
        .into_iter()
        .try_for_each(|(owner, key, Json(reply))| put(db, &unsealed, &owner, &key, reply))
}
