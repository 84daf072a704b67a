//! Copies the sealed values, from under the folder's key to under the fleet's.

use caisson_keyring::Keyring;
use caisson_model::{Result, SandboxId, VariablesId};
use caisson_sql::Sql;

use super::contents::Named;
use crate::databases::Catalog;
use crate::replies::{self, Receipt};
use crate::sealed::{REPLIES, SECRETS, SHARED_VALUES};
use crate::secrets;

/// The folder's catalog, and the transaction on the fleet's, with that one's keys.
#[derive(Clone, Copy)]
pub(super) struct SealedRows<'a> {
    pub(super) from: &'a Catalog,
    pub(super) db: &'a Sql<'a>,
    pub(super) keyring: &'a Keyring,
}

impl SealedRows<'_> {
    pub(super) fn copy_variables(self, id: &Option<VariablesId>) -> Result<()> {
        let (Self { from, db, keyring }, Some(id)) = (self, id) else { return Ok(()) };
        let env = from.secrets.blocking().read(|old| secrets::variables(old, &from.keyring, id))?;
        // A row that the fleet has may be about to be wiped. Locks are too few to take one for each.
        if db.row::<String>("SELECT id FROM variables WHERE id = $1", &[id])?.is_some() {
            db.lock_shared(&format!("variables/{id}"))?;
        }
        env.map_or(Ok(()), |env| secrets::put_variables(db, keyring, id, &env))
    }

    pub(super) fn copy_seeds(self, id: &SandboxId) -> Result<()> {
        let Self { from, db, keyring } = self;
        let seeds = from.secrets.blocking().read(|old| secrets::seeds(old, &from.keyring, id))?;
        seeds.iter().try_for_each(|(key, seed)| secrets::add_seed(db, keyring, id, key, seed))
    }

    /// One that another host stores meanwhile fails the transaction, and is not replaced.
    pub(super) fn add_secrets(self, all: &[Named]) -> Result<()> {
        self.db.execute("UPDATE secrets_version SET version = version + 1", &[])?;
        all.iter().try_for_each(|Named { id: name, owner, record, .. }| {
            let sealed = SECRETS.seal(self.keyring, &[owner, name], record)?;
            let sql = "INSERT INTO secrets VALUES ($1, $2, $3)";
            self.db.execute_named(sql, &[owner, name, &sealed], name)
        })
    }

    /// Where the fleet has answered under the same key, its answer stays.
    pub(super) fn copy_replies(self) -> Result<()> {
        let (Self { from, db, keyring }, old) = (self, self.from.records.blocking());
        let all = old.read(|old| old.rows("SELECT owner, key, created_ms FROM replies", &[]))?;
        all.into_iter().try_for_each(|(owner, key, created_ms): (_, _, u64)| {
            let receipt = Receipt { owner, key, request: String::new() };
            let Some(reply) = old.read(|old| replies::get(old, &from.keyring, &receipt))? else {
                return Ok(());
            };
            let Receipt { owner, key, .. } = &receipt;
            let sealed = REPLIES.seal(keyring, &[owner, key], &serde_json::to_string(&reply)?)?;
            let sql = "INSERT INTO replies VALUES ($1, $2, $3, $4) ON CONFLICT DO NOTHING";
            db.execute(sql, &[owner, key, &created_ms, &sealed]).map(drop)
        })
    }
}

/// Stores the value unless the fleet has one of this name, and says whether it now has this one.
pub fn offer_shared_value(db: &Sql, keyring: &Keyring, name: &str, value: &str) -> Result<bool> {
    let sql = "INSERT INTO shared_values VALUES ($1, $2)
               ON CONFLICT (name) DO UPDATE SET name = excluded.name RETURNING value";
    let stored = db.row::<String>(sql, &[&name, &SHARED_VALUES.seal(keyring, &[name], value)?])?;
    Ok(SHARED_VALUES.open(keyring, &[name], &stored.unwrap_or_default())? == value)
}
