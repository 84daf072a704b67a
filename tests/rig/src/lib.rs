//! Real servers on loopback, and the gateway on a TAP device for real clients to go through.
//!
//! This crate is for tests, benchmarks and the sample task, never for the product. Its calls block,
//! need no runtime, and panic with the cause when something cannot be set up. Whatever it starts
//! listens on loopback only, and ends when its value is dropped or this process dies.

#![forbid(unsafe_code)]
#![allow(clippy::expect_used, clippy::panic, clippy::unwrap_used, clippy::missing_panics_doc)]

mod ca;
mod git;
pub mod images;
pub mod pattern;
mod programs;
pub mod registries;
mod scripted;
pub mod services;
mod site;
#[cfg(feature = "tap")]
mod tap;

use std::time::Duration;

pub use ca::TestCa;
pub use git::GitServer;
pub use programs::{Offer, Outcome, Server, python_tools};
pub use scripted::{Scripted, ServerTls, read_head};
pub use site::{Seen, Site};
#[cfg(feature = "tap")]
pub use tap::{ClientTls, LISTED, LISTED_V6, Rig};

/// How long anything is waited for. It only ends a test that has already failed.
pub const TIME_LIMIT: Duration = Duration::from_secs(120);

/// The value of an `Authorization` header for Basic authentication.
pub fn basic(user: &str, password: &str) -> String {
    use base64::Engine;
    let login = base64::engine::general_purpose::STANDARD.encode(format!("{user}:{password}"));
    format!("Basic {login}")
}
