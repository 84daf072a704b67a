//! Which object in a fleet's bucket holds each layer, and when both go.

use caisson_model::{LayerId, Result, Time};
use caisson_sql::{Sql, Value};

use crate::{objects, pins};

/// How many layers one query asks about.
const BATCH: usize = 64;
const UNPINNED: &str = "NOT EXISTS (SELECT 1 FROM pins WHERE layer = id)";

/// The object of each of these layers that has a row; `None` until it is uploaded.
pub fn objects(db: &Sql, ids: &[LayerId]) -> Result<Vec<(LayerId, Option<String>)>> {
    let places: Vec<_> = (1..=BATCH).map(|number| format!("${number}")).collect();
    let sql = format!("SELECT id, object FROM layers WHERE id IN ({})", places.join(", "));
    let mut found = Vec::new();
    for batch in ids.chunks(BATCH) {
        // Each batch has the same length, so that one prepared statement serves all.
        let values: Vec<_> = batch.iter().cycle().take(BATCH).map(|id| id as &dyn Value).collect();
        found.extend(db.rows(&sql, &values)?);
    }
    Ok(found)
}

pub fn set_object(db: &Sql, id: &LayerId, object: &str) -> Result<()> {
    let sql = "UPDATE layers SET object = $2 WHERE id = $1 AND object IS NULL";
    if db.execute(sql, &[id, &object])? == 0 { Err(pins::deleted_meanwhile()) } else { Ok(()) }
}

/// Notes which layers have lost their last pin, and which have got one again.
pub fn mark_unpinned(db: &Sql, now: Time) -> Result<()> {
    let again = format!(
        "UPDATE layers SET unpinned_ms = NULL WHERE unpinned_ms IS NOT NULL AND NOT {UNPINNED}"
    );
    db.execute(&again, &[])?;
    let mark = format!(
        "UPDATE layers SET unpinned_ms = $1 WHERE id IN (
             SELECT id FROM layers WHERE unpinned_ms IS NULL AND {UNPINNED} LIMIT 50000)"
    );
    db.execute(&mark, &[&now.unix_ms()]).map(drop)
}

/// Removes some of the layers that have had no pin since `before`, and gives how many. Their objects
/// go next. If one is pinned at this very moment, the foreign key fails the transaction.
pub fn remove_unpinned(db: &Sql, before: Time) -> Result<usize> {
    let sql = format!(
        "DELETE FROM layers WHERE id IN (
             SELECT id FROM layers WHERE unpinned_ms <= $1 AND {UNPINNED} LIMIT 500)
         RETURNING object"
    );
    let removed: Vec<Option<String>> = db.rows(&sql, &[&before.unix_ms()])?;
    removed.iter().flatten().try_for_each(|object| objects::discard(db, object, before))?;
    Ok(removed.len())
}
