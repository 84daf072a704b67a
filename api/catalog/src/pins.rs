//! The `layers` and `pins` tables. A layer is kept for as long as some holder pins it.

use std::collections::BTreeSet;

use caisson_model::{Error, LayerId, Result};
use caisson_sql::{Sql, Value};

/// Pins the layers whose files are being removed. No other holder can pin those.
pub(crate) const REMOVING: &str = "removing";
const UNPIN: &str = "DELETE FROM pins WHERE holder = $1 AND layer = $2";

/// Makes `holder` pin these layers and no others.
pub fn set<'a>(
    db: &Sql,
    holder: &str,
    layers: impl IntoIterator<Item = &'a LayerId>,
) -> Result<()> {
    let old = db.rows("SELECT layer FROM pins WHERE holder = $1", &[&holder])?;
    let old: BTreeSet<LayerId> = old.into_iter().collect();
    let new: BTreeSet<LayerId> = layers.into_iter().cloned().collect();
    add_all(db, holder, &Vec::from_iter(new.difference(&old)))?;
    old.difference(&new).try_for_each(|layer| db.execute(UNPIN, &[&holder, layer]).map(drop))
}

pub fn add(db: &Sql, holder: &str, layer: &LayerId) -> Result<()> {
    add_all(db, holder, &[layer])
}

/// In one statement, since each is a round trip to a fleet's database.
pub fn add_all(db: &Sql, holder: &str, layers: &[&LayerId]) -> Result<()> {
    if layers.is_empty() {
        return Ok(());
    }
    let places: Vec<_> = (3..).take(layers.len()).map(|place| format!("${place}")).collect();
    let sql = format!(
        "INSERT INTO pins SELECT $1, id FROM layers
         WHERE NOT EXISTS (SELECT 1 FROM pins WHERE holder = $2 AND layer = id) AND id IN ({})
         ON CONFLICT DO NOTHING",
        places.join(", ")
    );
    let mut values: Vec<&dyn Value> = vec![&holder, &REMOVING];
    values.extend(layers.iter().map(|layer| layer as &dyn Value));
    if db.execute(&sql, &values)? < layers.len() {
        for layer in layers {
            layer_bytes(db, layer)?.ok_or_else(deleted_meanwhile)?;
        }
    }
    Ok(())
}

pub fn deleted_meanwhile() -> Error {
    Error::conflict("the snapshot or image was deleted meanwhile")
}

pub fn clear(db: &Sql, holder: &str) -> Result<()> {
    db.execute("DELETE FROM pins WHERE holder = $1", &[&holder]).map(drop)
}

/// What starts the name of each holder that lasts only as long as this process.
pub fn prefix(runtime: &str) -> String {
    format!("hold/{runtime}/")
}

/// Clears every holder whose name starts with `prefix`.
pub fn clear_all(db: &Sql, prefix: &str) -> Result<()> {
    let sql = "DELETE FROM pins WHERE substr(holder, 1, length($1)) = $1";
    db.execute(sql, &[&prefix]).map(drop)
}

pub fn put_layer(db: &Sql, id: &LayerId, bytes: u64) -> Result<()> {
    let sql = "INSERT INTO layers (id, bytes) VALUES ($1, $2)
               ON CONFLICT (id) DO UPDATE SET bytes = excluded.bytes";
    db.execute(sql, &[id, &bytes]).map(drop)
}

/// The size of a layer, unless it is gone or being removed.
pub fn layer_bytes(db: &Sql, id: &LayerId) -> Result<Option<u64>> {
    let sql = "SELECT bytes FROM layers
               WHERE id = $1 AND NOT EXISTS (SELECT 1 FROM pins WHERE holder = $2 AND layer = id)";
    db.row(sql, &[id, &REMOVING])
}

/// Each layer that has a row, and whether its file must exist.
pub fn layers(db: &Sql) -> Result<Vec<(LayerId, bool)>> {
    let sql = "SELECT id, CASE WHEN EXISTS (SELECT 1 FROM pins WHERE holder <> $1 AND layer = id)
                               THEN bytes ELSE 0 END
               FROM layers";
    let rows: Vec<(LayerId, u64)> = db.rows(sql, &[&REMOVING])?;
    Ok(rows.into_iter().map(|(id, bytes)| (id, bytes > 0)).collect())
}

pub fn total_bytes(db: &Sql) -> Result<u64> {
    Ok(db.row("SELECT CAST(coalesce(sum(bytes), 0) AS BIGINT) FROM layers", &[])?.unwrap_or(0))
}

/// Marks the layers that nothing pins as being removed, and lists them. Those that a crash left
/// marked are marked anew, so that a commit always has something to sync before a file goes.
pub fn begin_removal(db: &Sql) -> Result<Vec<LayerId>> {
    clear(db, REMOVING)?;
    let sql = "INSERT INTO pins SELECT $1, id FROM layers
               WHERE NOT EXISTS (SELECT 1 FROM pins WHERE layer = id) RETURNING layer";
    db.rows(sql, &[&REMOVING])
}

/// Forgets a marked layer, whose file is gone.
pub fn end_removal(db: &Sql, id: &LayerId) -> Result<()> {
    db.execute(UNPIN, &[&REMOVING, id])?;
    db.execute("DELETE FROM layers WHERE id = $1", &[id]).map(drop)
}
