//! One VMM process and the agent in its guest, from the daemon's side.
//!
//! It knows nothing of records or owners, and trusts neither the VMM nor the agent: every message
//! from them is bounded, and every wait for them has a time-out. [`Platform`] is the only way to a
//! process, so a test can put a stand-in behind it.

#![forbid(unsafe_code)]
#![allow(missing_docs, reason = "only the daemon's own crates use this")]

mod failure;
mod health;
mod lease;
mod link;
mod local;
mod machine;
mod machines;
mod memory;
mod platform;
mod prestart;
mod session;
mod spawner;

pub use link::{Handler, Response};
pub use local::Local;
pub use machine::Machine;
pub use machines::Machines;
pub use platform::{Memory, Platform, Spawned};
pub use session::Session;
