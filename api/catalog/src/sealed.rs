//! The columns that hold sealed values.

use caisson_keyring::Keyring;
use caisson_model::Result;

#[derive(Clone, Copy)]
pub(crate) struct SealedColumn {
    pub(crate) table: &'static str,
    /// The one or two columns of the primary key.
    pub(crate) key: &'static [&'static str],
    pub(crate) name: &'static str,
}

pub(crate) const SECRETS: SealedColumn = column("secrets", &["owner", "name"], "record");
pub(crate) const VARIABLES: SealedColumn = column("variables", &["id"], "record");
pub(crate) const SEEDS: SealedColumn = column("seeds", &["sandbox", "key"], "seed");
pub(crate) const SHARED_VALUES: SealedColumn = column("shared_values", &["name"], "value");
pub(crate) const REPLIES: SealedColumn = column("replies", &["owner", "key"], "record");
pub(crate) const OBJECTS: SealedColumn = column("objects", &["name"], "key");

const fn column(
    table: &'static str,
    key: &'static [&'static str],
    name: &'static str,
) -> SealedColumn {
    SealedColumn { table, key, name }
}

impl SealedColumn {
    /// `row` is the primary key. The value opens in no other row.
    pub(crate) fn seal(self, keyring: &Keyring, row: &[&str], value: &str) -> Result<String> {
        keyring.seal(&self.context(row), value)
    }

    pub(crate) fn open(self, keyring: &Keyring, row: &[&str], stored: &str) -> Result<String> {
        keyring.open(&self.context(row), stored)
    }

    /// The first of two key columns is an id, which has no slash, so no two rows share a context.
    fn context(self, row: &[&str]) -> String {
        format!("{}/{}", self.table, row.join("/"))
    }
}
