//! The real daemon, with its real databases and layers, on machines that are only data.
//!
//! Time is paused, so an hour takes milliseconds, and a test can put a failure at any instant.

#![allow(clippy::unwrap_used, clippy::panic, clippy::expect_used, reason = "only tests use this")]

mod api;
mod fleet;
mod host;
mod member;
mod network;
mod stand_in;

use std::time::Duration;

pub use api::{Api, Reply};
pub use fleet::{Fleet, LEASE_SECONDS, TestFleet};
pub use host::{DataDisk, GUEST_TIMEOUT_SECONDS, TestHost};
pub use member::Member;
pub use network::Faults;
pub use stand_in::{Conditions, StandIn, Vmm};

/// Lets this much time pass.
pub async fn pass(seconds: u64) {
    tokio::time::sleep(Duration::from_secs(seconds)).await;
}
