//! Sandboxes' variables and the seeds of their E2B tokens. They are kept with the secrets, and wiped
//! when the last record that needs them goes.
//!
//! Each change is made inside a transaction on the records, so that no process finds a row that is
//! about to be named and takes it for a leftover.

use caisson_model::{Code, Error, Owner, Result, SandboxId, VariablesId, random_hex};
use caisson_sql::Sql;

use crate::databases::Catalog;
use crate::records::Variables;
use crate::{keys, sandboxes, secrets};

/// A name under which to store `env`, unless it is empty.
pub fn name(env: &Variables) -> Result<Option<VariablesId>> {
    (!env.is_empty()).then(VariablesId::random).transpose()
}

impl Catalog {
    /// Stores `env`, if it has a name, for a record that the transaction `_records` is adding.
    pub fn store_variables(
        &self,
        _records: &Sql,
        id: &Option<VariablesId>,
        env: &Variables,
    ) -> Result<()> {
        let Some(id) = id else { return Ok(()) };
        self.secrets.blocking().write(|db| secrets::put_variables(db, id, env))
    }

    /// The variables that the sandbox or snapshot `holder` names.
    pub async fn variables(&self, holder: &str, id: &Option<VariablesId>) -> Result<Variables> {
        let Some(id) = id.clone() else { return Ok(Variables::new()) };
        self.secrets.read(move |db| secrets::variables(db, &id)).await?.ok_or_else(|| {
            let message =
                format!("secrets.db lacks the `env` of {holder}; restore it with caisson.db");
            Error::new(Code::Corrupt, message)
        })
    }

    /// By the digest of an API key, the seed of the token that it has for this sandbox.
    pub async fn token_seeds(&self, sandbox: &SandboxId) -> Result<Vec<(String, String)>> {
        let sandbox = sandbox.clone();
        self.secrets.read(move |db| secrets::seeds(db, &sandbox)).await
    }

    /// One key's seed, which is made at the first call.
    pub async fn token_seed(&self, sandbox: &SandboxId, key: &str) -> Result<String> {
        let find = |seeds: Vec<(String, String)>| seeds.into_iter().find(|(of, _)| of == key);
        if let Some((_, seed)) = find(self.token_seeds(sandbox).await?) {
            return Ok(seed);
        }
        let (database, id, digest) = (self.secrets.clone(), sandbox.clone(), key.to_owned());
        let add = move |records: &Sql| {
            let (seed, is_live) = (random_hex::<32>()?, sandboxes::is_live(records, &id)?);
            let add = |db: &Sql| secrets::add_seed(db, &id, &digest, &seed);
            if is_live { database.blocking().write(add) } else { Ok(()) }
        };
        self.records.write_lazily(add).await?;
        let stored = find(self.token_seeds(sandbox).await?);
        Ok(stored.ok_or_else(|| Error::not_found("sandbox", sandbox))?.1)
    }

    /// Wipes what only a snapshot or a `sandbox` that is durably deleted had.
    pub async fn wipe_after(
        &self,
        sandbox: Option<&SandboxId>,
        variables: &Option<VariablesId>,
    ) -> Result<()> {
        let seeded = match sandbox {
            Some(id) if !self.token_seeds(id).await?.is_empty() => vec![id.clone()],
            _ => Vec::new(),
        };
        self.wipe(Vec::from_iter(variables.clone()), seeded, Vec::new()).await
    }

    /// Wipes all that nothing needs: a revoked key's secrets, and what a process that died between
    /// the two databases has left.
    pub async fn wipe_leftovers(&self) -> Result<()> {
        let all =
            |db: &Sql| Ok((secrets::variable_ids(db)?, secrets::seeded(db)?, secrets::owners(db)?));
        let (variables, seeded, mut owners) = self.secrets.read(all).await?;
        owners.retain(|owner| owner.key().is_some());
        self.wipe(variables, seeded, owners).await
    }

    /// Of these rows of variables, these sandboxes' seeds and these keys' secrets, wipes those that
    /// no record needs.
    async fn wipe(
        &self,
        variables: Vec<VariablesId>,
        seeded: Vec<SandboxId>,
        owners: Vec<Owner>,
    ) -> Result<()> {
        if variables.is_empty() && seeded.is_empty() && owners.is_empty() {
            return Ok(());
        }
        let wipe = move |records: &Sql, db: &Sql| {
            for id in &variables {
                if !sandboxes::uses_variables(records, id)? {
                    secrets::remove_variables(db, id)?;
                }
            }
            for sandbox in &seeded {
                if !sandboxes::is_live(records, sandbox)? {
                    secrets::remove_seeds(db, sandbox)?;
                }
            }
            for key in &owners {
                if keys::find(records, key)?.is_none() {
                    secrets::remove_all(db, key)?;
                }
            }
            Ok(())
        };
        let database = self.secrets.clone();
        let both = move |records: &Sql| database.blocking().write(|db| wipe(records, db));
        self.records.write_lazily(both).await
    }
}
