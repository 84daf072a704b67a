//! The records that any host must find: sandboxes, snapshots, images, the pins on layers, budgets,
//! keys, secrets and remembered replies.
//!
//! Each module holds the queries of one table, as functions of a connection, so that a caller can
//! join several in one transaction. It knows nothing of processes. It trusts what it stored, but one
//! record that cannot be read harms no other.

#![forbid(unsafe_code)]
#![allow(missing_docs, reason = "only the daemon's own crates use this")]

pub mod accounts;
pub mod build_cache;
pub mod builds;
mod databases;
pub mod holders;
pub mod holdings;
pub mod hosts;
pub mod images;
pub mod keys;
mod lists;
pub mod locks;
pub mod object_keys;
pub mod objects;
pub mod pins;
pub mod records;
pub mod replies;
mod reseal;
pub mod sandboxes;
mod sealed;
mod sealing;
pub mod secrets;
pub mod segments;
mod shared_values;
pub mod snapshots;
pub mod staged;
pub mod transfer;
mod upgrade;
pub mod uploads;
pub mod usage;
pub mod variables;
pub mod volumes;

pub use databases::Catalog;
