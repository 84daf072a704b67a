//! Starts PostgreSQL and an S3 server for a test, and cuts the way to them.
//!
//! Each server has a folder, a port and credentials of its own. It ends when it is dropped, or when
//! the test's process dies. Every call here blocks, and panics if it fails.

#![forbid(unsafe_code)]
#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic, reason = "only tests use this")]

mod port;
mod postgres;
mod process;
mod random;
mod relay;
mod s3;

pub use postgres::Postgres;
pub use relay::{Cut, Relay};
pub use s3::S3;
