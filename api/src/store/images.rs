//! The `images` table, and `bases`: each image's booted snapshots.

use rusqlite::{Connection, params};

use super::records::{ImageRecord, Stack};
use super::{column, execute, pins, records};
use crate::error::Result;
use crate::model::Time;

/// How many sizes of one image keep their base snapshot. An older one is booted again if needed.
const MAX_BASES: usize = 16;

/// Adds the image, in place of any of that name.
pub(crate) fn put(db: &Connection, owner: &str, record: &ImageRecord) -> Result<()> {
    let name = &record.info.name;
    remove(db, owner, name)?;
    let values = params![owner, name, serde_json::to_string(record)?];
    execute(db, "INSERT INTO images VALUES (?, ?, ?)", values)?;
    pins::set(db, &holder(owner, name), record.stack.layers())
}

pub(crate) fn get(db: &Connection, owner: &str, name: &str) -> Result<Option<ImageRecord>> {
    Ok(records(db, "SELECT record FROM images WHERE owner = ? AND name = ?", [owner, name])?.pop())
}

pub(crate) fn list(db: &Connection, owner: &str) -> Result<Vec<ImageRecord>> {
    records(db, "SELECT record FROM images WHERE owner = ? ORDER BY name", [owner])
}

/// Removes the image and its bases, and gives what it was.
pub(crate) fn remove(db: &Connection, owner: &str, name: &str) -> Result<Option<ImageRecord>> {
    let Some(image) = get(db, owner, name)? else { return Ok(None) };
    trim_bases(db, &image, 0)?;
    execute(db, "DELETE FROM images WHERE owner = ? AND name = ?", [owner, name])?;
    pins::clear(db, &holder(owner, name))?;
    Ok(Some(image))
}

pub(crate) fn base(db: &Connection, key: &str) -> Result<Option<Stack>> {
    Ok(records(db, "SELECT record FROM bases WHERE key = ?", [key])?.pop())
}

pub(crate) fn put_base(
    db: &Connection,
    image: &ImageRecord,
    key: &str,
    base: &Stack,
) -> Result<()> {
    trim_bases(db, image, MAX_BASES - 1)?;
    let record = serde_json::to_string(base)?;
    let values = params![key, image.stack.disk.last(), Time::now().unix_ms(), record];
    execute(db, "INSERT OR REPLACE INTO bases VALUES (?, ?, ?, ?)", values)?;
    pins::set(db, key, base.layers())
}

pub(crate) fn remove_base(db: &Connection, key: &str) -> Result<()> {
    execute(db, "DELETE FROM bases WHERE key = ?", [key])?;
    pins::clear(db, key)
}

fn trim_bases(db: &Connection, image: &ImageRecord, keep: usize) -> Result<()> {
    let sql = "SELECT key FROM bases WHERE image_layer = ?
               ORDER BY created_ms DESC LIMIT -1 OFFSET ?";
    let keys: Vec<String> = column(db, sql, params![image.stack.disk.last(), keep])?;
    keys.iter().try_for_each(|key| remove_base(db, key))
}

fn holder(owner: &str, name: &str) -> String {
    format!("image/{owner}/{name}")
}
