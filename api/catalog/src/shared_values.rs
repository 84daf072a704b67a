//! The `shared_values` table: sealed values that are made once, and that every host reads.

use caisson_keyring::Keyring;
use caisson_model::{Error, Result};
use caisson_sql::{Blocking, Sql};

use crate::sealed::SHARED_VALUES;

pub(crate) fn get_or_make(
    secrets: Blocking,
    keyring: &Keyring,
    name: &str,
    make: impl FnOnce() -> Result<String>,
) -> Result<String> {
    let mut found = secrets.read(|db| stored(db, name))?;
    if found.is_none() {
        let ours = SHARED_VALUES.seal(keyring, &[name], &make()?)?;
        let sql = "INSERT INTO shared_values VALUES ($1, $2) ON CONFLICT DO NOTHING";
        found =
            secrets.write(|db| db.execute(sql, &[&name, &ours]).and_then(|_| stored(db, name)))?;
    }
    let found = found.ok_or_else(|| Error::internal(format!("the shared {name} has vanished")))?;
    SHARED_VALUES.open(keyring, &[name], &found)
}

pub(crate) fn stored(db: &Sql, name: &str) -> Result<Option<String>> {
    db.row("SELECT value FROM shared_values WHERE name = $1", &[&name])
}
