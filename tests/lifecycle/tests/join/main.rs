//! `caisson fleet join`, on stand-in machines and a real PostgreSQL.

#![allow(clippy::unwrap_used, clippy::panic)]

mod arrival;
mod breaks;
mod fleet;
mod folder;
mod refusals;
