//! The `replies` table: what was answered under each `Idempotency-Key`.

use rusqlite::{Connection, params};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::records::Variables;
use super::{execute, records};
use crate::error::Result;
use crate::model::Time;

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Reply {
    /// A digest of the request, so that a key is not reused for another.
    pub request: String,
    pub status: u16,
    pub body: String,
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

pub(crate) fn get(db: &Connection, owner: &str, key: &str) -> Result<Option<Reply>> {
    Ok(records(db, "SELECT record FROM replies WHERE owner = ? AND key = ?", [owner, key])?.pop())
}

pub(crate) fn put(db: &Connection, owner: &str, key: &str, mut reply: Reply) -> Result<()> {
    reply.set_variables(|_| Variables::new())?;
    let values = params![owner, key, Time::now().unix_ms(), serde_json::to_string(&reply)?];
    execute(db, "INSERT OR REPLACE INTO replies VALUES (?, ?, ?, ?)", values).map(drop)
}

pub(crate) fn remove_before(db: &Connection, time: Time) -> Result<()> {
    execute(db, "DELETE FROM replies WHERE created_ms < ?", [time.unix_ms()]).map(drop)
}

/// Takes the variables out of the replies that version 1 stored.
pub(super) fn drop_variables(db: &Connection) -> Result<()> {
    let sql = r#"SELECT json_array(owner, key, json(record)) FROM replies
                 WHERE instr(record ->> '$.body', '"env":{"')"#;
    let found: Vec<(String, String, Reply)> = records(db, sql, [])?;
    found.into_iter().try_for_each(|(owner, key, reply)| put(db, &owner, &key, reply))
}
