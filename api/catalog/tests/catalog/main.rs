//! The catalog on SQLite and on a real PostgreSQL.

#![allow(clippy::unwrap_used, clippy::panic)]

mod connecting;
mod fixture;
mod fleet;
mod migrations;
mod outages;
mod pruning;
mod races;
mod records;
mod sealed;
mod statements;
