//! Runs queries on a database, away from the async workers. Only this crate knows SQLite
//! and PostgreSQL.
//!
//! A query is written as PostgreSQL reads it, with `$1` for its first value. Several processes may
//! have the database open. A caller's text is only ever a value, never part of a query.

#![forbid(unsafe_code)]
#![allow(missing_docs, reason = "only the daemon's own crates use this")]

mod database;
mod inspect;
mod postgres;
mod queue;
mod sqlite;
mod statements;
mod values;

pub use database::{Blocking, Database, Moment, Pending};
pub use inspect::{damaged, inspect};
pub use statements::{Sql, name_taken};
pub use values::{Column, Json, Row, Value};
