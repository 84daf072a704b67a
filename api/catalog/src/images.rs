//! The `images` table, and `bases`: each image's booted snapshots.

use caisson_model::{Error, LayerId, Owner, Result, Time};
use caisson_sql::{Json, Sql};

use crate::records::{BaseRecord, ImageRecord};
use crate::{keys, pins};

/// How many sizes of one image keep their base snapshot. An older one is booted again if needed.
const MAX_BASES: usize = 16;
/// Starts the name of each image's pins.
pub(crate) const HOLDER: &str = "image/";
/// Starts the key of each base, which is also the name of its pins.
pub const BASE: &str = "base/";

/// Keeps others from changing any image or base until the transaction ends. Such changes are rare,
/// so one lock serves all.
pub fn lock(db: &Sql) -> Result<()> {
    db.lock("images")
}

/// Adds the image, in place of any of that name, and gives it as it is stored. A name that was shared
/// stays so.
pub fn put(db: &Sql, owner: &Owner, record: &ImageRecord) -> Result<ImageRecord> {
    keys::check_live(db, owner)?;
    let (name, mut stored) = (&record.info.name, record.clone());
    stored.info.shared = remove(db, owner, name)?.is_some_and(|old| old.info.shared);
    let text = serde_json::to_string(&stored)?;
    db.execute("INSERT INTO images VALUES ($1, $2, $3)", &[owner, name, &text])?;
    pins::set(db, &holder(owner, name), record.chains.layers()).map(|()| stored)
}

pub fn set_shared(db: &Sql, owner: &Owner, name: &str, shared: bool) -> Result<ImageRecord> {
    lock(db)?;
    let mut image = get(db, owner, name)?.ok_or_else(|| Error::not_found("image", name))?;
    image.info.shared = shared;
    let sql = "UPDATE images SET record = $3 WHERE owner = $1 AND name = $2";
    db.execute(sql, &[owner, &name, &serde_json::to_string(&image)?]).map(|_| image)
}

/// An image whose record cannot be read counts as missing, and so can be built again.
pub fn get(db: &Sql, owner: &Owner, name: &str) -> Result<Option<ImageRecord>> {
    let sql = "SELECT record FROM images WHERE owner = $1 AND name = $2";
    Ok(readable(db.rows(sql, &[owner, &name])?).pop())
}

pub fn list(db: &Sql, owner: &Owner) -> Result<Vec<ImageRecord>> {
    Ok(readable(db.rows("SELECT record FROM images WHERE owner = $1 ORDER BY name", &[owner])?))
}

/// Every owner's.
pub fn all(db: &Sql) -> Result<Vec<(Owner, ImageRecord)>> {
    let sql = "SELECT owner, record FROM images ORDER BY owner, name";
    let rows: Vec<(Owner, Result<Json<_>>)> = db.rows(sql, &[])?;
    Ok(rows.into_iter().filter_map(|(owner, record)| Some((owner, record.ok()?.0))).collect())
}

/// The key of each base, with its image's newest layer.
pub fn bases(db: &Sql) -> Result<Vec<(String, LayerId)>> {
    db.rows("SELECT key, image_layer FROM bases ORDER BY key", &[])
}

/// Removes the image, and its bases unless it has another name, and gives what it was.
pub fn remove(db: &Sql, owner: &Owner, name: &str) -> Result<Option<ImageRecord>> {
    lock(db)?;
    let image = get(db, owner, name)?;
    db.execute("DELETE FROM images WHERE owner = $1 AND name = $2", &[owner, &name])?;
    pins::clear(db, &holder(owner, name))?;
    if let Some(image) = &image
        && !list(db, owner)?.iter().any(|other| other.chains == image.chains)
    {
        trim_bases(db, image, 0)?;
    }
    Ok(image)
}

pub fn base(db: &Sql, key: &str) -> Result<Option<BaseRecord>> {
    Ok(readable(db.rows("SELECT record FROM bases WHERE key = $1", &[&key])?).pop())
}

pub fn put_base(db: &Sql, image: &ImageRecord, key: &str, base: &BaseRecord) -> Result<()> {
    remove_base(db, key)?;
    trim_bases(db, image, MAX_BASES - 1)?;
    let (layer, text) = (image.chains.disk.last(), serde_json::to_string(base)?);
    let sql = "INSERT INTO bases VALUES ($1, $2, $3, $4)";
    db.execute(sql, &[&key, &layer, &Time::now().unix_ms(), &text])?;
    pins::set(db, key, base.chains.layers())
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

pub fn holder(owner: &Owner, name: &str) -> String {
    format!("{HOLDER}{owner}/{name}")
}
