//! What a start does about the key file: it refuses a wrong one, seals a folder that had none, and
//! finishes a rotation.

use caisson_keyring::Keyring;
use caisson_model::Result;
use caisson_sql::Blocking;

use crate::reseal::{Unsealed, labels, reseal};
use crate::sealed::{OBJECTS, REPLIES, SECRETS, SEEDS, SHARED_VALUES, SealedColumn, VARIABLES};
use crate::shared_values;

/// A shared value that binds the catalog to its key file, even while nothing else is stored.
const KEY_CHECK: &str = "key_check";

#[derive(Clone, Copy)]
pub(crate) struct Sealing<'a> {
    pub(crate) records: Blocking<'a>,
    pub(crate) secrets: Blocking<'a>,
    pub(crate) keyring: &'a Keyring,
}

impl<'a> Sealing<'a> {
    /// Whether a data folder is about to be sealed for the first time, or was in the midst of that.
    pub(crate) fn is_first(self) -> Result<bool> {
        let sql = "SELECT step FROM pending_steps WHERE step = 'seal'";
        let is_pending = || Ok(self.records.read(|db| db.row::<String>(sql, &[]))?.is_some());
        match self.key_check()? {
            _ if self.keyring.is_empty() => Ok(false),
            Some(_) => is_pending(),
            None => Ok(true),
        }
    }

    /// Whether the last start had the same first key, or like this one had none.
    pub(crate) fn is_unchanged(self) -> Result<bool> {
        Ok(self.keyring.is_current(&self.key_check()?.unwrap_or_default()))
    }

    /// Seals all that a data folder holds, and leaves the upgrade's step that clears freed pages.
    pub(crate) fn seal_folder(self) -> Result<()> {
        self.check()?;
        let add =
            |step| format!("INSERT INTO pending_steps VALUES ('{step}') ON CONFLICT DO NOTHING");
        self.records.write(|db| db.batch(&add("seal")))?;
        self.bind()?;
        for (db, column) in self.columns() {
            reseal(db, self.keyring, column, Unsealed::Seal)?;
        }
        self.secrets.read(|db| db.batch("VACUUM"))?;
        self.records.write(|db| {
            db.batch("DELETE FROM pending_steps WHERE step = 'seal'")?;
            db.batch(&add("vacuum"))
        })
    }

    /// Brings every sealed value under the first key.
    pub(crate) fn rotate(self) -> Result<()> {
        let stale = self.check()?;
        self.bind()?;
        for (db, column) in stale {
            tracing::info!(table = column.table, "sealing under the key file's first key");
            reseal(db, self.keyring, column, Unsealed::Leave)?;
        }
        Ok(())
    }

    /// Refuses a keyring that lacks a key in use. Gives the columns that use any but the first.
    fn check(self) -> Result<Vec<(Blocking<'a>, SealedColumn)>> {
        let mut stale = Vec::new();
        for (db, column) in self.columns() {
            let labels = labels(db, column)?;
            labels.iter().try_for_each(|label| self.keyring.check_label(column.table, label))?;
            if !labels.iter().all(|label| self.keyring.is_current(label)) {
                stale.push((db, column));
            }
        }
        Ok(stale)
    }

    /// Of two hosts that start together with different keys, this lets one through.
    fn bind(self) -> Result<()> {
        if self.keyring.is_empty() {
            return Ok(());
        }
        shared_values::get_or_make(self.secrets, self.keyring, KEY_CHECK, || Ok(String::new()))
            .map(drop)
    }

    fn key_check(self) -> Result<Option<String>> {
        self.secrets.read(|db| shared_values::stored(db, KEY_CHECK))
    }

    /// The key check comes last, so that it is current only when all else has been.
    fn columns(self) -> [(Blocking<'a>, SealedColumn); 6] {
        let Self { records, secrets, .. } = self;
        [
            (secrets, SECRETS),
            (secrets, VARIABLES),
            (secrets, SEEDS),
            (records, REPLIES),
            (records, OBJECTS),
            (secrets, SHARED_VALUES),
        ]
    }
}
