//! The `images` table, and `bases`: each image's booted snapshots.

use caisson_model::{Owner, Result, Time};
use caisson_sql::{Json, Sql};

use crate::pins;
use crate::records::{Chains, ImageRecord};

/// How many sizes of one image keep their base snapshot. An older one is booted again if needed.
const MAX_BASES: usize = 16;

/// Keeps others from changing any image or base until the transaction ends. Such changes are rare,
/// so one lock serves all.
pub fn lock(db: &Sql) -> Result<()> {
    db.lock("images")
}

/// Adds the image, in place of any of that name.
pub fn put(db: &Sql, owner: &Owner, record: &ImageRecord) -> Result<()> {
    let name = &record.info.name;
    remove(db, owner, name)?;
    let text = serde_json::to_string(record)?;
    db.execute("INSERT INTO images VALUES ($1, $2, $3)", &[owner, name, &text])?;
    pins::set(db, &holder(owner, name), record.chains.layers())
}

/// An image whose record cannot be read counts as missing, and so can be built again.
pub fn get(db: &Sql, owner: &Owner, name: &str) -> Result<Option<ImageRecord>> {
    let sql = "SELECT record FROM images WHERE owner = $1 AND name = $2";
    Ok(readable(db.rows(sql, &[owner, &name])?).pop())
}

pub fn list(db: &Sql, owner: &Owner) -> Result<Vec<ImageRecord>> {
    Ok(readable(db.rows("SELECT record FROM images WHERE owner = $1 ORDER BY name", &[owner])?))
}

/// Removes the image and its bases, and gives what it was.
pub fn remove(db: &Sql, owner: &Owner, name: &str) -> Result<Option<ImageRecord>> {
    lock(db)?;
    let image = get(db, owner, name)?;
    image.iter().try_for_each(|image| trim_bases(db, image, 0))?;
    db.execute("DELETE FROM images WHERE owner = $1 AND name = $2", &[owner, &name])?;
    pins::clear(db, &holder(owner, name))?;
    Ok(image)
}

pub fn base(db: &Sql, key: &str) -> Result<Option<Chains>> {
    Ok(readable(db.rows("SELECT record FROM bases WHERE key = $1", &[&key])?).pop())
}

pub fn put_base(db: &Sql, image: &ImageRecord, key: &str, base: &Chains) -> Result<()> {
    remove_base(db, key)?;
    trim_bases(db, image, MAX_BASES - 1)?;
    let (layer, text) = (image.chains.disk.last(), serde_json::to_string(base)?);
    let sql = "INSERT INTO bases VALUES ($1, $2, $3, $4)";
    db.execute(sql, &[&key, &layer, &Time::now().unix_ms(), &text])?;
    pins::set(db, key, base.layers())
}

pub fn remove_base(db: &Sql, key: &str) -> Result<()> {
    lock(db)?;
    db.execute("DELETE FROM bases WHERE key = $1", &[&key])?;
    pins::clear(db, key)
}

fn trim_bases(db: &Sql, image: &ImageRecord, keep: usize) -> Result<()> {
    let sql = "SELECT key FROM bases WHERE image_layer = $1 ORDER BY created_ms DESC";
    let keys: Vec<String> = db.rows(sql, &[&image.chains.disk.last()])?;
    keys.iter().skip(keep).try_for_each(|key| remove_base(db, key))
}

fn readable<T>(rows: Vec<Result<Json<T>>>) -> Vec<T> {
    rows.into_iter().flatten().map(|Json(record)| record).collect()
}

fn holder(owner: &Owner, name: &str) -> String {
    format!("image/{owner}/{name}")
}
