//! The ways to run one statement.

use std::ops::ControlFlow;
use std::time::{SystemTime, UNIX_EPOCH};

use caisson_model::{Error, Page, Result};
use rusqlite::{CachedStatement, Connection, ErrorCode};
use serde::de::DeserializeOwned;

use crate::values::{Json, Row, Value};

/// A page ends early once its records are this large.
const MAX_PAGE_BYTES: usize = 4 << 20;

type Values<'a> = &'a [&'a dyn Value];

/// A connection, on a thread that may wait for it.
pub struct Sql<'a>(pub(crate) &'a Connection);

impl Sql<'_> {
    /// Gives how many rows it changed.
    pub fn execute(&self, sql: &str, values: Values<'_>) -> Result<usize> {
        self.prepare(sql, values)?.raw_execute().map_err(failed)
    }

    /// Runs a statement that breaks a constraint only if `name` is in use.
    pub fn execute_named(&self, sql: &str, values: Values<'_>, name: &str) -> Result<()> {
        let executed = self.prepare(sql, values)?.raw_execute();
        executed.map(drop).map_err(|error| match error.sqlite_error_code() {
            Some(ErrorCode::ConstraintViolation) => name_taken(name),
            _ => failed(error),
        })
    }

    /// Runs statements that have no values, as a migration has.
    pub fn batch(&self, sql: &str) -> Result<()> {
        self.0.execute_batch(sql).map_err(failed)
    }

    pub fn rows<R: Row>(&self, sql: &str, values: Values<'_>) -> Result<Vec<R>> {
        let mut rows = Vec::new();
        self.each(sql, values, |row| {
            rows.push(row);
            Ok(ControlFlow::Continue(()))
        })?;
        Ok(rows)
    }

    /// The row of a query that has at most one.
    pub fn row<R: Row>(&self, sql: &str, values: Values<'_>) -> Result<Option<R>> {
        Ok(self.rows(sql, values)?.pop())
    }

    /// The JSON record in the first column of each row.
    pub fn records<T: DeserializeOwned>(&self, sql: &str, values: Values<'_>) -> Result<Vec<T>> {
        Ok(self.rows(sql, values)?.into_iter().map(|Json(record)| record).collect())
    }

    pub fn record<T: DeserializeOwned>(&self, sql: &str, values: Values<'_>) -> Result<Option<T>> {
        Ok(self.records(sql, values)?.pop())
    }

    /// A page of the rows that `item` turns into a `seq`, an item and that item's size.
    pub fn page<R: Row, T>(
        &self,
        sql: &str,
        values: Values<'_>,
        mut limit: usize,
        item: impl Fn(R) -> Result<Option<(u64, T, usize)>>,
    ) -> Result<Page<T>> {
        let (mut items, mut bytes) = (Vec::new(), 0);
        self.each(sql, values, |row| {
            if let Some((seq, item, size)) = item(row)? {
                items.push((seq, item));
                bytes += size;
                if bytes > MAX_PAGE_BYTES {
                    limit = limit.min(items.len());
                }
            }
            Ok(if items.len() > limit { ControlFlow::Break(()) } else { ControlFlow::Continue(()) })
        })?;
        Ok(Page::cut(items, limit))
    }

    /// The `seq` of a new row: the time in microseconds. A list's cursor is a `seq`, and a counter
    /// would tell how many rows other owners have made.
    pub fn next_seq(&self, table: &'static str) -> Result<u64> {
        let last = self.row::<Option<u64>>(&format!("SELECT max(seq) FROM {table}"), &[])?;
        let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_micros();
        Ok(u64::try_from(now).unwrap_or(0).max(last.flatten().unwrap_or(0) + 1))
    }

    /// A number that changes when another process commits.
    pub fn data_version(&self) -> Result<u64> {
        Ok(self.row("PRAGMA data_version", &[])?.unwrap_or(0))
    }

    pub(crate) fn schema_version(&self) -> Result<usize> {
        let version: u64 = self.row("PRAGMA user_version", &[])?.unwrap_or(0);
        Ok(version.try_into().unwrap_or(usize::MAX))
    }

    fn each<R: Row>(
        &self,
        sql: &str,
        values: Values<'_>,
        mut visit: impl FnMut(R) -> Result<ControlFlow<()>>,
    ) -> Result<()> {
        let mut statement = self.prepare(sql, values)?;
        let mut rows = statement.raw_query();
        while let Some(row) = rows.next().map_err(failed)?
            && visit(R::of(row)?)?.is_continue()
        {}
        Ok(())
    }

    fn prepare(&self, sql: &str, values: Values<'_>) -> Result<CachedStatement<'_>> {
        // To SQLite `$2` is a name, which is numbered by where it first stands.
        let mut statement = self.0.prepare_cached(&sql.replace('$', "?")).map_err(failed)?;
        debug_assert_eq!(statement.parameter_count(), values.len(), "{sql}");
        for (number, value) in (1_usize..).zip(values) {
            statement.raw_bind_parameter(number, value.value()).map_err(failed)?;
        }
        Ok(statement)
    }
}

pub fn name_taken(name: &str) -> Error {
    Error::conflict(format!("the name {name:?} is in use; choose another"))
}

pub(crate) fn failed(error: rusqlite::Error) -> Error {
    match error.sqlite_error_code() {
        Some(ErrorCode::DiskFull) => Error::disk_full(error),
        _ => Error::internal(error).during("the data folder's database failed"),
    }
}
