//! The built binary on this machine, with or without KVM, and with clients that need its speed.

#![allow(clippy::unwrap_used, clippy::panic)]

mod audit;
mod base_image;
mod command_line;
mod e2b;
mod keys;
mod mcp;
mod oci;
mod openapi;
mod operators;
#[path = "../direct/standalone.rs"]
mod standalone;
