//! One sandbox's tools, served to an agent over the Model Context Protocol: on stdin and stdout, or as
//! Streamable HTTP.
//!
//! The agent may be hostile. Each tool is a call of the HTTP API, and none can widen the policy.

#![forbid(unsafe_code)]
#![allow(missing_docs, reason = "only the daemon's own crates use this")]

mod arguments;
mod commands;
mod envelope;
mod files;
mod http;
mod outcome;
mod server;
mod snapshots;
mod stdio;
mod target;
mod tools;

pub use crate::http::routes;
pub use crate::server::Server;
pub use crate::snapshots::delete_unnamed_snapshots;
pub use crate::target::Defaults;
pub use crate::tools::{Tools, Workspace};
