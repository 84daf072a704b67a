//! Sandboxes' variables and the seeds of their E2B tokens. They are kept with the secrets, and wiped
//! when the last record that needs them goes.
//!
//! Each change is made inside a transaction on the records, so that no process finds a row that is
//! about to be named and takes it for a leftover. SQLite runs those one at a time. On PostgreSQL a
//! lock for each row of variables keeps a store and a wipe apart.

use caisson_model::{Code, Error, KeyId, Result, SandboxId, VariablesId, random_hex};
use caisson_sql::Sql;

use crate::databases::Catalog;
use crate::lists::list;
use crate::records::Variables;
use crate::secrets;

/// How many rows are looked at in one query, and so how many locks a transaction may take.
const BATCH: usize = 128;

/// Rows that are wiped when no record needs them.
#[derive(Clone, Copy)]
struct Kind {
    table: &'static str,
    column: &'static str,
    /// Begins each value that may be wiped.
    prefix: &'static str,
    /// Selects those of the values `LIST` that are needed.
    needed: &'static str,
    wipe: fn(&Sql, &str) -> Result<()>,
}

const VARIABLES: Kind = Kind {
    table: "variables",
    column: "id",
    prefix: "",
    needed: "SELECT variables FROM sandboxes WHERE variables IN (LIST)
             UNION SELECT variables FROM snapshots WHERE variables IN (LIST)",
    wipe: secrets::remove_variables,
};
const SEEDS: Kind = Kind {
    table: "seeds",
    column: "sandbox",
    prefix: "",
    needed: "SELECT id FROM sandboxes WHERE id IN (LIST) AND deleted_ms IS NULL",
    wipe: secrets::remove_seeds,
};
const SECRETS: Kind = Kind {
    table: "secrets",
    column: "owner",
    prefix: KeyId::PREFIX,
    needed: "SELECT id FROM keys WHERE id IN (LIST)",
    wipe: secrets::remove_of_key,
};

/// A name under which to store `env`, unless it is empty. What a name holds never changes.
pub fn name(env: &Variables) -> Result<Option<VariablesId>> {
    (!env.is_empty()).then(VariablesId::random).transpose()
}

impl Catalog {
    /// Stores `env`, if it has a name, for a record that the transaction `records` is adding.
    pub fn store_variables(
        &self,
        records: &Sql,
        id: &Option<VariablesId>,
        env: &Variables,
    ) -> Result<()> {
        let Some(id) = id else { return Ok(()) };
        records.lock_shared(&VARIABLES.lock_name(id))?;
        self.write_secrets(records, |db| secrets::put_variables(db, &self.keyring, id, env))
    }

    /// The variables that the sandbox or snapshot `holder` names.
    pub async fn variables(&self, holder: &str, id: &Option<VariablesId>) -> Result<Variables> {
        let Some(id) = id.clone() else { return Ok(Variables::new()) };
        let (holder, keyring) = (holder.to_owned(), self.keyring.clone());
        let read = move |db: &Sql| {
            secrets::variables(db, &keyring, &id)?.ok_or_else(|| {
                let message = if db.is_postgres() {
                    format!("the fleet's database lacks the `env` of {holder}")
                } else {
                    format!("secrets.db lacks the `env` of {holder}; restore it with caisson.db")
                };
                Error::new(Code::Corrupt, message)
            })
        };
        self.secrets.read(read).await
    }

    /// By the digest of an API key, the seed of the token that it has for this sandbox.
    pub async fn token_seeds(&self, sandbox: &SandboxId) -> Result<Vec<(String, String)>> {
        let (sandbox, keyring) = (sandbox.clone(), self.keyring.clone());
        self.secrets.read(move |db| secrets::seeds(db, &keyring, &sandbox)).await
    }

    /// Every seed that can be read, after its sandbox and its API key's digest.
    pub async fn all_token_seeds(&self) -> Result<Vec<(SandboxId, String, String)>> {
        let keyring = self.keyring.clone();
        self.secrets.read(move |db| secrets::all_seeds(db, &keyring)).await
    }

    /// One key's seed, which is made at the first call.
    pub async fn token_seed(&self, sandbox: &SandboxId, key: &str) -> Result<String> {
        let find = |seeds: Vec<(String, String)>| seeds.into_iter().find(|(of, _)| of == key);
        if let Some((_, seed)) = find(self.token_seeds(sandbox).await?) {
            return Ok(seed);
        }
        let (this, id, digest) = (self.clone(), sandbox.clone(), key.to_owned());
        let add = move |records: &Sql| {
            // A delete must wait for this, or its wipe could miss the seed.
            let locking = if records.is_postgres() { "FOR SHARE" } else { "" };
            let live =
                format!("SELECT id FROM sandboxes WHERE id = $1 AND deleted_ms IS NULL {locking}");
            if records.row::<SandboxId>(&live, &[&id])?.is_none() {
                return Ok(());
            }
            let seed = random_hex::<32>()?;
            this.write_secrets(records, |db| {
                secrets::add_seed(db, &this.keyring, &id, &digest, &seed)
            })
        };
        self.records.write(add).await?;
        let stored = find(self.token_seeds(sandbox).await?);
        Ok(stored.ok_or_else(|| Error::not_found("sandbox", sandbox))?.1)
    }

    /// Wipes what only a snapshot or a `sandbox` that is durably deleted had.
    pub async fn wipe_after(
        &self,
        sandbox: Option<&SandboxId>,
        variables: &Option<VariablesId>,
    ) -> Result<()> {
        if let Some(id) = variables {
            self.wipe(VARIABLES, vec![id.to_string()]).await?;
        }
        let Some(id) = sandbox else { return Ok(()) };
        let sandbox = id.clone();
        if self.secrets.read(move |db| secrets::has_seeds(db, &sandbox)).await? {
            self.wipe(SEEDS, vec![id.to_string()]).await?;
        }
        Ok(())
    }

    /// Wipes all that nothing needs: a revoked key's secrets, and what a process has left that died
    /// between a delete and its wipe.
    pub async fn wipe_leftovers(&self) -> Result<()> {
        for kind in [SECRETS, VARIABLES, SEEDS] {
            let mut after = String::new();
            loop {
                let ids = self.secrets.read(move |db| kind.ids_after(db, &after)).await?;
                let Some(last) = ids.last() else { break };
                after = last.clone();
                // This first look takes no lock, and nearly always finds nothing.
                let unneeded = self.records.read(move |db| kind.unneeded(db, ids)).await?;
                self.wipe(kind, unneeded).await?;
            }
        }
        Ok(())
    }

    /// Wipes those of `ids` that no record needs. They are in order, so two wipes cannot deadlock.
    async fn wipe(&self, kind: Kind, ids: Vec<String>) -> Result<()> {
        if ids.is_empty() {
            return Ok(());
        }
        let this = self.clone();
        let wipe = move |records: &Sql| {
            ids.iter().try_for_each(|id| records.lock(&kind.lock_name(id)))?;
            let unneeded = kind.unneeded(records, ids)?;
            if unneeded.is_empty() {
                return Ok(());
            }
            this.write_secrets(records, |db| unneeded.iter().try_for_each(|id| (kind.wipe)(db, id)))
        };
        self.records.write_lazily(wipe).await
    }

    /// PostgreSQL has all tables in one database. There the work joins the transaction `records`,
    /// so that it cannot take effect after that has lost its locks.
    fn write_secrets(&self, records: &Sql, work: impl FnOnce(&Sql) -> Result<()>) -> Result<()> {
        if records.is_postgres() { work(records) } else { self.secrets.blocking().write(work) }
    }
}

impl Kind {
    fn lock_name(self, id: &str) -> String {
        format!("{}/{id}", self.table)
    }

    fn ids_after(self, secrets: &Sql, after: &str) -> Result<Vec<String>> {
        let Self { table, column, .. } = self;
        let sql = format!(
            "SELECT DISTINCT {column} FROM {table} WHERE {column} > $1
             ORDER BY {column} LIMIT {BATCH}"
        );
        secrets.rows(&sql, &[&after])
    }

    fn unneeded(self, records: &Sql, mut ids: Vec<String>) -> Result<Vec<String>> {
        let (marks, values) = list(&ids);
        let needed: Vec<String> = records.rows(&self.needed.replace("LIST", &marks), &values)?;
        ids.retain(|id| id.starts_with(self.prefix) && !needed.contains(id));
        Ok(ids)
    }
}
