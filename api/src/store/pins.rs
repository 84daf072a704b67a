//! The `layers` and `pins` tables. A layer is kept for as long as some holder pins it.

use std::collections::BTreeSet;

use rusqlite::{Connection, params};

use super::{column, execute};
use crate::error::{Code, Error, Result};

/// Pins the layers whose files are being removed. No other holder can pin those.
const REMOVING: &str = "removing";

/// Makes `holder` pin these layers and no others.
pub(crate) fn set<'a>(
    db: &Connection,
    holder: &str,
    layers: impl IntoIterator<Item = &'a String>,
) -> Result<()> {
    let old: BTreeSet<String> =
        column(db, "SELECT layer FROM pins WHERE holder = ?", [holder])?.into_iter().collect();
    let new: BTreeSet<String> = layers.into_iter().cloned().collect();
    new.difference(&old).try_for_each(|layer| add(db, holder, layer))?;
    for layer in old.difference(&new) {
        execute(db, "DELETE FROM pins WHERE holder = ? AND layer = ?", [holder, layer])?;
    }
    Ok(())
}

pub(crate) fn add(db: &Connection, holder: &str, layer: &str) -> Result<()> {
    if layer_bytes(db, layer)?.is_none() {
        return Err(deleted_meanwhile());
    }
    execute(db, "INSERT OR IGNORE INTO pins VALUES (?, ?)", [holder, layer]).map(drop)
}

pub(crate) fn deleted_meanwhile() -> Error {
    Error::new(Code::Conflict, "the snapshot or image was deleted meanwhile")
}

pub(crate) fn clear(db: &Connection, holder: &str) -> Result<()> {
    execute(db, "DELETE FROM pins WHERE holder = ?", [holder]).map(drop)
}

/// Clears every holder whose name starts with `prefix`.
pub(crate) fn clear_all(db: &Connection, prefix: &str) -> Result<()> {
    execute(db, "DELETE FROM pins WHERE substr(holder, 1, length(?1)) = ?1", [prefix]).map(drop)
}

pub(crate) fn put_layer(db: &Connection, id: &str, bytes: u64) -> Result<()> {
    let sql = "INSERT INTO layers VALUES (?, ?) ON CONFLICT DO UPDATE SET bytes = excluded.bytes";
    execute(db, sql, params![id, bytes]).map(drop)
}

/// The size of a layer, unless it is gone or being removed.
pub(crate) fn layer_bytes(db: &Connection, id: &str) -> Result<Option<u64>> {
    let sql = "SELECT bytes FROM layers
               WHERE id = ? AND NOT EXISTS (SELECT 1 FROM pins WHERE holder = ? AND layer = id)";
    Ok(column(db, sql, [id, REMOVING])?.pop())
}

pub(crate) fn total_bytes(db: &Connection) -> Result<u64> {
    Ok(column(db, "SELECT coalesce(sum(bytes), 0) FROM layers", [])?.pop().unwrap_or(0))
}

/// Marks the layers that nothing pins as being removed, and lists them. Those that a crash left
/// marked are marked anew, so that a commit always has something to sync before a file goes.
pub(crate) fn begin_removal(db: &Connection) -> Result<Vec<String>> {
    clear(db, REMOVING)?;
    let sql = "INSERT INTO pins SELECT ?, id FROM layers
               WHERE NOT EXISTS (SELECT 1 FROM pins WHERE layer = id) RETURNING layer";
    column(db, sql, [REMOVING])
}

/// Forgets a marked layer, whose file is gone.
pub(crate) fn end_removal(db: &Connection, id: &str) -> Result<()> {
    execute(db, "DELETE FROM pins WHERE holder = ? AND layer = ?", [REMOVING, id])?;
    execute(db, "DELETE FROM layers WHERE id = ?", [id]).map(drop)
}
