//! The ways to run one statement.

use std::ops::ControlFlow;
use std::time::{SystemTime, UNIX_EPOCH};

use caisson_model::{Error, Page, Result};
use rusqlite::{Connection, ErrorCode};
use serde::de::DeserializeOwned;
use tokio_postgres::error::SqlState;

use crate::postgres::{self, Session};
use crate::sqlite::{failed, prepare};
use crate::values::{Json, Row, Value};

/// A page ends early once its records are this large.
const MAX_PAGE_BYTES: usize = 4 << 20;

type Values<'a> = &'a [&'a dyn Value];

/// A connection, on a thread that may wait for it.
pub struct Sql<'a>(pub(crate) Link<'a>);

#[derive(Clone, Copy)]
pub(crate) enum Link<'a> {
    Sqlite(&'a Connection),
    Postgres(&'a Session),
}

impl Sql<'_> {
    pub fn is_postgres(&self) -> bool {
        matches!(self.0, Link::Postgres(_))
    }

    /// Waits until no other transaction holds `name`, and holds it until this one ends. Later
    /// statements see what its last holder committed. It does nothing outside a transaction, nor on
    /// SQLite, whose writers take turns anyway.
    pub fn lock(&self, name: &str) -> Result<()> {
        match self.0 {
            Link::Sqlite(_) => Ok(()),
            Link::Postgres(session) => session.lock(name, false),
        }
    }

    /// Like [`Self::lock`], but any number may hold `name` in this way at once.
    pub fn lock_shared(&self, name: &str) -> Result<()> {
        match self.0 {
            Link::Sqlite(_) => Ok(()),
            Link::Postgres(session) => session.lock(name, true),
        }
    }

    /// Gives how many rows it changed.
    pub fn execute(&self, sql: &str, values: Values<'_>) -> Result<usize> {
        match self.0 {
            Link::Sqlite(db) => prepare(db, sql, values)?.raw_execute().map_err(failed),
            Link::Postgres(session) => {
                let changed = session.execute(sql, values).map_err(|it| session.explain(it))?;
                changed.try_into().map_err(Error::internal)
            }
        }
    }

    /// Runs a statement that breaks a constraint only if `name` is in use.
    pub fn execute_named(&self, sql: &str, values: Values<'_>, name: &str) -> Result<()> {
        match self.0 {
            Link::Sqlite(db) => {
                let executed = prepare(db, sql, values)?.raw_execute();
                executed.map(drop).map_err(|error| match error.sqlite_error_code() {
                    Some(ErrorCode::ConstraintViolation) => name_taken(name),
                    _ => failed(error),
                })
            }
            Link::Postgres(session) => match session.execute(sql, values) {
                Err(failure) if failure.is(&SqlState::UNIQUE_VIOLATION) => Err(name_taken(name)),
                executed => executed.map(drop).map_err(|failure| session.explain(failure)),
            },
        }
    }

    /// Runs statements that have no values, as a migration has.
    pub fn batch(&self, sql: &str) -> Result<()> {
        match self.0 {
            Link::Sqlite(db) => db.execute_batch(sql).map_err(failed),
            Link::Postgres(session) => session.batch(sql).map_err(|it| session.explain(it)),
        }
    }

    pub fn rows<R: Row>(&self, sql: &str, values: Values<'_>) -> Result<Vec<R>> {
        if let Link::Postgres(session) = self.0 {
            let rows = session.query(sql, values).map_err(|failure| session.explain(failure))?;
            return rows.iter().map(|row| R::of(&|index| postgres::column(row, index))).collect();
        }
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
        if self.is_postgres() {
            return Ok(self.row(postgres::NEXT_SEQ, &[])?.unwrap_or(0));
        }
        let last = self.row::<Option<u64>>(&format!("SELECT max(seq) FROM {table}"), &[])?;
        let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_micros();
        Ok(u64::try_from(now).unwrap_or(0).max(last.flatten().unwrap_or(0) + 1))
    }

    /// A number that changes when another process commits. On PostgreSQL any write changes it.
    pub fn data_version(&self) -> Result<u64> {
        let sql = match self.0 {
            Link::Sqlite(_) => "PRAGMA data_version",
            Link::Postgres(_) => "SELECT CAST(pg_current_wal_insert_lsn() - '0/0' AS BIGINT)",
        };
        Ok(self.row(sql, &[])?.unwrap_or(0))
    }

    fn each<R: Row>(
        &self,
        sql: &str,
        values: Values<'_>,
        mut visit: impl FnMut(R) -> Result<ControlFlow<()>>,
    ) -> Result<()> {
        match self.0 {
            Link::Sqlite(db) => {
                let mut statement = prepare(db, sql, values)?;
                let mut rows = statement.raw_query();
                while let Some(row) = rows.next().map_err(failed)?
                    && visit(R::of(&|index| row.get_ref(index).map_err(Error::internal))?)?
                        .is_continue()
                {}
                Ok(())
            }
            Link::Postgres(session) => session
                .scan(sql, values, &mut |row| visit(R::of(&|index| postgres::column(row, index))?)),
        }
    }
}

pub fn name_taken(name: &str) -> Error {
    Error::conflict(format!("the name {name:?} is in use; choose another"))
}
