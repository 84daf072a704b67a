//! PostgreSQL, through a pool of blocking connections.
//!
//! The thread that runs a job also does its I/O, so no job depends on an async runtime, or on its
//! clock. It trusts the server with the data, but not to answer: every wait has a time-out.

mod connection;
mod failure;
mod pool;
mod schema;
mod session;
mod settings;
mod socket;
mod tls;
mod url;
mod values;

pub(crate) use pool::Pool;
pub(crate) use schema::{NEXT_SEQ, migrate};
pub(crate) use session::Session;
pub(crate) use settings::Settings;
pub(crate) use values::column;
