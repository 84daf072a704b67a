//! The built binary on this machine, with or without KVM, and with clients that need its speed.

#![allow(clippy::unwrap_used, clippy::panic)]

mod advice;
mod approvals;
mod audit;
mod base_image;
mod bodies;
mod builds;
mod chains;
mod checkpoints;
mod command_line;
mod copies;
mod disk;
mod dockerfiles;
mod e2b;
mod evaluations;
mod everyday;
mod file_calls;
mod fleet;
mod fronts;
mod grants;
mod guide;
mod hosts;
mod key_file;
mod keys;
mod limits;
mod mcp;
mod oci;
mod openapi;
mod operators;
mod ordinary;
mod power;
mod records;
mod results;
mod saved_disks;
mod secrets;
#[path = "../direct/standalone.rs"]
mod standalone;
mod upstreams;
mod urls;
mod volumes;
mod workspaces;
