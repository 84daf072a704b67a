//! Finds which keys a column's values are sealed under, and brings them under the first key.
//!
//! No statement's time or memory grows with a fleet's tables. Other hosts may write meanwhile, and
//! the work may be broken off at any point.

use caisson_keyring::{Keyring, LABEL_LENGTH, SEALED, is_sealed};
use caisson_model::Result;
use caisson_sql::{Blocking, Sql, Value};

use crate::sealed::SealedColumn;

const BATCH: usize = 512;

/// What becomes of a value that is not sealed.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Unsealed {
    Seal,
    /// It stays as it is, so it is still refused when it is read.
    Leave,
}

/// The different labels of the sealed values. PostgreSQL finds each with one step in an index.
pub(crate) fn labels(db: Blocking, column: SealedColumn) -> Result<Vec<String>> {
    let (label, table) = (label_of(column), column.table);
    let sql = format!("SELECT min({label}) FROM {table} WHERE {label} > $1");
    let mut found: Vec<String> = Vec::new();
    loop {
        let after = found.last().map_or(SEALED, String::as_str);
        match db.read(|db| db.row::<Option<String>>(&sql, &[&after]))?.flatten() {
            Some(next) if is_sealed(&next) => found.push(next),
            _ => return Ok(found),
        }
    }
}

pub(crate) fn reseal(
    db: Blocking,
    keyring: &Keyring,
    column: SealedColumn,
    unsealed: Unsealed,
) -> Result<()> {
    let is_due = |label: &str| {
        !keyring.is_current(label) && (is_sealed(label) || unsealed == Unsealed::Seal)
    };
    let mut after = vec![String::new(); column.key.len()];
    loop {
        let batch = db.read(|db| rows_after(db, column, &after))?;
        let Some((last, _)) = batch.last() else { return Ok(()) };
        after.clone_from(last);
        let due: Vec<_> = batch.iter().filter(|(_, label)| is_due(label)).collect();
        if due.is_empty() {
            continue;
        }
        // To wait for one row while holding others could deadlock with another host's writes.
        let mut skipped = Vec::new();
        db.write(|db| {
            let locking = if db.is_postgres() { "FOR UPDATE SKIP LOCKED" } else { "" };
            for (row, _) in &due {
                if !reseal_row(db, keyring, column, row, locking, is_due)? {
                    skipped.push(row);
                }
            }
            Ok(())
        })?;
        for row in skipped {
            db.write(|db| {
                let locking = if db.is_postgres() { "FOR UPDATE" } else { "" };
                reseal_row(db, keyring, column, row, locking, is_due)
            })?;
        }
    }
}

/// The next primary keys, each with its value's label.
fn rows_after(
    db: &Sql,
    column: SealedColumn,
    after: &[String],
) -> Result<Vec<(Vec<String>, String)>> {
    let (key, table, label) = (column.key.join(", "), column.table, label_of(column));
    let (marks, second) = (marks(after), column.key.get(1).unwrap_or(&column.key[0]));
    let sql = format!(
        "SELECT {}, {second} AS second, {label} FROM {table} WHERE ({key}) > ({marks})
         ORDER BY {key} LIMIT {BATCH}",
        column.key[0]
    );
    let rows: Vec<(String, String, String)> = db.rows(&sql, &values(after))?;
    let row =
        |(first, second, label)| ([first, second].into_iter().take(after.len()).collect(), label);
    Ok(rows.into_iter().map(row).collect())
}

/// False if the row is locked or gone.
fn reseal_row(
    db: &Sql,
    keyring: &Keyring,
    column: SealedColumn,
    row: &[String],
    locking: &str,
    is_due: impl Fn(&str) -> bool,
) -> Result<bool> {
    let SealedColumn { table, key, name } = column;
    let (this_row, mut values) = (format!("({}) = ({})", key.join(", "), marks(row)), values(row));
    let select = format!("SELECT {name} FROM {table} WHERE {this_row} {locking}");
    let Some(stored) = db.row::<String>(&select, &values)? else { return Ok(false) };
    if !is_due(&stored) {
        return Ok(true);
    }
    let row: Vec<_> = row.iter().map(String::as_str).collect();
    match if is_sealed(&stored) { column.open(keyring, &row, &stored) } else { Ok(stored) } {
        Ok(value) => {
            let sealed = column.seal(keyring, &row, &value)?;
            values.push(&sealed);
            let update = format!("UPDATE {table} SET {name} = ${} WHERE {this_row}", values.len());
            db.execute(&update, &values)?;
        }
        Err(error) => tracing::warn!(%error, "cannot seal a value under the first key"),
    }
    Ok(true)
}

/// The indexes in `postgres/1.sql` repeat this expression.
fn label_of(column: SealedColumn) -> String {
    format!("substr({}, 1, {LABEL_LENGTH})", column.name)
}

fn marks(row: &[String]) -> &'static str {
    if row.len() == 1 { "$1" } else { "$1, $2" }
}

fn values(row: &[String]) -> Vec<&dyn Value> {
    row.iter().map(|part| part as &dyn Value).collect()
}
