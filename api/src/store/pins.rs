//! The `layers` and `pins` tables. A layer is kept for as long as some holder pins it.

use rusqlite::{Connection, params};

use super::{column, execute, is_violation};
use crate::error::{Code, Error, Result};

/// Makes `holder` pin these layers and no others.
pub(crate) fn set<'a>(
    db: &Connection,
    holder: &str,
    layers: impl IntoIterator<Item = &'a String>,
) -> Result<()> {
    let mut stale: Vec<String> = column(db, "SELECT layer FROM pins WHERE holder = ?", [holder])?;
    for layer in layers {
        stale.retain(|pinned| pinned != layer);
        add(db, holder, layer)?;
    }
    for layer in &stale {
        execute(db, "DELETE FROM pins WHERE holder = ? AND layer = ?", [holder, layer])?;
    }
    Ok(())
}

pub(crate) fn add(db: &Connection, holder: &str, layer: &str) -> Result<()> {
    match db.prepare_cached("INSERT OR IGNORE INTO pins VALUES (?, ?)")?.execute([holder, layer]) {
        Err(error) if is_violation(&error) => Err(deleted_meanwhile()),
        other => Ok(other.map(drop)?),
    }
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

pub(crate) fn layer_bytes(db: &Connection, id: &str) -> Result<Option<u64>> {
    Ok(column(db, "SELECT bytes FROM layers WHERE id = ?", [id])?.pop())
}

pub(crate) fn total_bytes(db: &Connection) -> Result<u64> {
    Ok(column(db, "SELECT coalesce(sum(bytes), 0) FROM layers", [])?.pop().unwrap_or(0))
}

/// Hands each layer that nothing pins to `discard`, and forgets it.
pub(crate) fn take_unpinned(db: &Connection, discard: impl Fn(&str) -> Result<()>) -> Result<()> {
    let sql = "DELETE FROM layers WHERE NOT EXISTS (SELECT 1 FROM pins WHERE layer = id)
               RETURNING id";
    column::<String>(db, sql, [])?.iter().try_for_each(|id| discard(id))
}
