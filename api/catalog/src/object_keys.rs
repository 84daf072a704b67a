//! Tells an object's key that is damaged from one that this host cannot open.

use caisson_keyring::{Keyring, is_sealed};
use caisson_model::Result;
use caisson_sql::Sql;

/// Whether the object's key was sealed by a newer release, or under a key that `keyring` lacks.
pub fn is_foreign(db: &Sql, keyring: &Keyring, name: &str) -> Result<bool> {
    let stored = db.row::<String>("SELECT key FROM objects WHERE name = $1", &[&name])?;
    Ok(stored.is_some_and(|it| is_sealed(&it) && keyring.check_label("objects", &it).is_err()))
}
