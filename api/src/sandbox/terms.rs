//! Keeps E2B's terms in a sandbox's record, so that they change together with its lifetime.

use super::Sandbox;
use crate::Caisson;
use crate::error::Result;
use crate::model::{SandboxInfo, Time};
use crate::store::records::Terms;

impl Sandbox {
    /// Looks at its terms and its state, as they are at one instant.
    pub(crate) fn terms<T>(&self, look: impl FnOnce(&Terms, &SandboxInfo) -> T) -> Result<T> {
        let cell = self.cell()?;
        cell.status()?;
        let record = &cell.state.lock().record;
        Ok(look(&record.terms, &record.info))
    }

    /// Changes its terms, and with them its `expires_at`.
    pub(crate) fn amend(&self, change: impl FnOnce(&mut Terms, &mut SandboxInfo)) -> Result<()> {
        self.cell()?.update(|record| {
            let before = record.info.expires_at;
            change(&mut record.terms, &mut record.info);
            if record.info.expires_at != before {
                record.ttl_seconds =
                    record.info.expires_at.map(|end| end.seconds_since(Time::now()));
            }
        })
    }

    /// By the digest of an API key, the seed of the access token that it was given.
    pub(crate) fn token_seeds(&self) -> Result<Vec<(String, String)>> {
        self.cell()?.status()?;
        self.engine().token_seeds(self.id())
    }

    /// One key's seed, which is made at the first call.
    pub(crate) fn token_seed(&self, key: &str) -> Result<String> {
        self.engine().token_seed(self.id(), key)
    }
}

impl Caisson {
    /// Every sandbox that the caller sees, in no order.
    pub(crate) fn all_sandboxes(&self) -> Vec<Sandbox> {
        let cells = self.engine.all_cells().into_iter();
        let seen = cells.filter(|cell| self.caller.sees(&cell.owner()));
        seen.map(|cell| Sandbox::new(self, cell.id.clone())).collect()
    }
}
