//! Sandboxes' variables and the seeds of their E2B tokens. They are kept with the secrets, and wiped
//! when the last record that needs them goes.
//!
//! Each change is made inside a transaction on the records, so that no process finds a row that is
//! about to be named and takes it for a leftover.

use rusqlite::Connection;

use super::Engine;
use crate::error::{Code, Error, Result};
use crate::id;
use crate::store::records::Variables;
use crate::store::{keys, sandboxes, secrets};

impl Engine {
    /// Stores `env`, unless it is empty, for a record that the transaction `_records` is adding.
    pub fn store_variables(
        &self,
        _records: &Connection,
        id: Option<&str>,
        env: &Variables,
    ) -> Result<()> {
        id.map_or(Ok(()), |id| self.secrets.store.write(|db| secrets::put_variables(db, id, env)))
    }

    /// A name under which to store `env`, unless it is empty.
    pub fn name_variables(env: &Variables) -> Result<Option<String>> {
        (!env.is_empty()).then(|| id::new("env")).transpose()
    }

    /// The variables that the sandbox or snapshot `holder` names.
    pub fn variables(&self, holder: &str, id: Option<&str>) -> Result<Variables> {
        let Some(id) = id else { return Ok(Variables::new()) };
        self.secrets.store.read(|db| secrets::variables(db, id))?.ok_or_else(|| {
            let message =
                format!("secrets.db lacks the `env` of {holder}; restore it with caisson.db");
            Error::new(Code::Corrupt, message)
        })
    }

    /// By the digest of an API key, the seed of the token that it has for this sandbox.
    pub fn token_seeds(&self, sandbox: &str) -> Result<Vec<(String, String)>> {
        self.secrets.store.read(|db| secrets::seeds(db, sandbox))
    }

    /// One key's seed, which is made at the first call.
    pub fn token_seed(&self, sandbox: &str, key: &str) -> Result<String> {
        let stored =
            || Ok::<_, Error>(self.token_seeds(sandbox)?.into_iter().find(|(of, _)| of == key));
        if let Some((_, seed)) = stored()? {
            return Ok(seed);
        }
        let seed = id::hex(&id::random::<32>()?);
        self.store.write_lazily(|records| match sandboxes::is_live(records, sandbox)? {
            true => self.secrets.store.write(|db| secrets::add_seed(db, sandbox, key, &seed)),
            false => Ok(()),
        })?;
        Ok(stored()?.ok_or_else(|| Error::not_found("sandbox", sandbox))?.1)
    }

    /// Wipes what only a sandbox or snapshot that is durably deleted had.
    pub fn wipe_after(&self, holder: &str, variables: Option<&str>) -> Result<()> {
        let seeded = (!self.token_seeds(holder)?.is_empty()).then(|| holder.into());
        self.wipe(&Vec::from_iter(variables.map(Into::into)), seeded.as_slice(), &[])
    }

    /// Wipes all that nothing needs, which a process that died between two databases has left.
    pub fn wipe_leftovers(&self) -> Result<()> {
        let (variables, seeded, mut owners) = self.secrets.store.read(|db| {
            Ok((secrets::variable_ids(db)?, secrets::seeded(db)?, secrets::owners(db)?))
        })?;
        owners.retain(|owner| owner.starts_with("key_"));
        self.wipe(&variables, &seeded, &owners)
    }

    /// Of these rows of variables, these sandboxes' seeds and these keys' secrets, wipes those that
    /// no record needs.
    fn wipe(&self, variables: &[String], seeded: &[String], owners: &[String]) -> Result<()> {
        if variables.is_empty() && seeded.is_empty() && owners.is_empty() {
            return Ok(());
        }
        self.store.write_lazily(|records| {
            self.secrets.store.write(|db| {
                for id in variables {
                    if !sandboxes::uses_variables(records, id)? {
                        secrets::remove_variables(db, id)?;
                    }
                }
                for sandbox in seeded {
                    if !sandboxes::is_live(records, sandbox)? {
                        secrets::remove_seeds(db, sandbox)?;
                    }
                }
                for key in owners {
                    if keys::get(records, key)?.is_none() {
                        secrets::remove_all(db, key)?;
                    }
                }
                Ok(())
            })
        })
    }
}
