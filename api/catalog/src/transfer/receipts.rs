//! What a fleet remembers of the transfers into it, as rows of `shared_values`.

use caisson_keyring::Keyring;
use caisson_model::Result;
use caisson_sql::Sql;

use crate::sealed::SHARED_VALUES;
use crate::shared_values;

/// What was noted under this id. A transfer's transaction asks this first, so the answer waits for
/// one that is under way, as that of a process that has died may be.
pub fn receipt(db: &Sql, keyring: &Keyring, id: &str) -> Result<Option<String>> {
    let name = name(id);
    db.lock(&name)?;
    let stored = shared_values::stored(db, &name)?;
    stored.map(|stored| SHARED_VALUES.open(keyring, &[&name], &stored)).transpose()
}

pub fn put_receipt(db: &Sql, keyring: &Keyring, id: &str, text: &str) -> Result<()> {
    let name = name(id);
    let sealed = SHARED_VALUES.seal(keyring, &[&name], text)?;
    db.execute("INSERT INTO shared_values VALUES ($1, $2)", &[&name, &sealed]).map(drop)
}

pub(super) fn has_receipt(db: &Sql, id: &str) -> Result<bool> {
    Ok(shared_values::stored(db, &name(id))?.is_some())
}

fn name(id: &str) -> String {
    format!("joined/{id}")
}
