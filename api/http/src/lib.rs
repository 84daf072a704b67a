//! The HTTP API: a front on the service, with no logic and no timers of its own.
//!
//! It trusts nothing in a request, and bounds what a client that does not read can make it hold.

#![forbid(unsafe_code)]
#![allow(missing_docs, reason = "only the daemon's own crates use this")]

mod approvals;
pub mod auth;
pub mod backlog;
mod bodies;
mod builds;
mod code;
mod commands;
pub mod extract;
mod files;
pub mod form;
pub mod forward;
mod guest_server;
mod hosts;
pub mod idempotency;
mod images;
mod keys;
mod linger;
pub mod metrics;
mod policy;
mod ports;
pub mod problem;
mod relay;
mod result;
mod resume;
pub mod revocable;
mod routes;
mod sandboxes;
mod secrets;
mod server;
pub mod sites;
mod snapshots;
pub mod spans;
mod spec;
mod sse;
mod terminal;
mod trace;
mod urls;
mod usage;
mod volumes;

pub use server::{api, api_with, for_peers, serve, serve_connection};
pub use spec::document;
