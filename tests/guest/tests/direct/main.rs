//! The built binary on real KVM.

#![allow(clippy::unwrap_used, clippy::panic)]

mod archives;
mod bad_input;
mod boundary;
mod commands;
mod damage;
mod fleet;
mod full_host;
mod lifetime;
mod long;
mod neighbours;
mod policy;
mod processor;
mod restricted_host;
mod snapshots;
mod stalls;
mod standalone;
mod taken_over;
